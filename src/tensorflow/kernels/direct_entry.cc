#include "tensorflow/kernels/direct_entry.h"

#include "absl/cleanup/cleanup.h"
#include "tensorflow/process.h"

namespace xlalite::plugin {
namespace {

struct OpenEntries {
  Mutex mutex;
  std::map<int64_t, std::shared_ptr<DirectEntry>> by_id;
  int64_t latest_id = 0;
};

// It is never destroyed, since TensorFlow's threads outlive static destructors.
OpenEntries& open_entries() {
  static auto& only = *new OpenEntries;
  return only;
}

thread_local DirectEntry* entry_in_tensorflow = nullptr;

bool needs_the_run_op(const flags::Flags& flags) {
  return !flags.direct_calls || flags.check_cluster_input_numerics || flags.check_cluster_output_numerics ||
         flags.print_cluster_outputs || flags.always_defer_compilation || !flags.dump_directory.empty();
}

}  // namespace

DirectEntry* DirectEntry::open(CalledFunction function) {
  const std::shared_ptr<const Settings> settings = process().settings.of_function(function.name);
  if (!settings || settings->capture || needs_the_run_op(settings->flags)) return nullptr;
  const auto entry = std::make_shared<DirectEntry>();
  // A function that has run may have kernels with state, of which no entry knows.
  entry->may_start_warm_ = allows_warm_starts(*settings) && !process().settings.has_run(function.name);
  entry->usage_ = usage_of_function(function.name);
  entry->function_ = std::move(function);
  entry->settings_ = settings;
  const std::scoped_lock lock(open_entries().mutex);
  entry->id_ = ++open_entries().latest_id;
  return (open_entries().by_id[entry->id_] = entry).get();
}

void DirectEntry::close() {
  const std::shared_ptr<DirectEntry> self = shared_from_this();  // It ends outside the lock.
  const std::scoped_lock lock(open_entries().mutex);
  open_entries().by_id.erase(id_);
}

std::shared_ptr<DirectEntry> DirectEntry::with_id(int64_t id) {
  const std::scoped_lock lock(open_entries().mutex);
  const auto found = open_entries().by_id.find(id);
  return found == open_entries().by_id.end() ? nullptr : found->second;
}

DirectEntry* DirectEntry::of_this_thread(const std::string& function) {
  return entry_in_tensorflow != nullptr && entry_in_tensorflow->function_.name == function ? entry_in_tensorflow
                                                                                           : nullptr;
}

void DirectEntry::drop_warm_starts() {
  std::vector<std::shared_ptr<DirectEntry>> entries;
  {
    const std::scoped_lock lock(open_entries().mutex);
    for (const auto& [id, entry] : open_entries().by_id) entries.push_back(entry);
  }
  for (const std::shared_ptr<DirectEntry>& entry : entries) {
    entry->drop_warm_start();
    entry->may_start_warm_ = allows_warm_starts(*entry->settings_);
  }
}

void DirectEntry::drop_warm_start() {
  std::shared_ptr<const DirectCall> dropped;  // It ends outside the lock.
  const std::scoped_lock lock(mutex_);
  dropped.swap(warm_call_);
}

void DirectEntry::try_warm_start() noexcept try {
  const std::scoped_lock only_one(starting_.get());
  const absl::Cleanup end = [this] { may_start_warm_ = false; };
  if (!may_start_warm_) return;
  const Tally::Time start = Tally::start_if(usage_ != nullptr);
  const std::optional<FunctionKey> key = key_of(function_, settings_->flags);
  std::shared_ptr<const DirectCall> call = key ? start_warm(function_, *key, settings_->flags) : nullptr;
  if (usage_ != nullptr && call) usage_->warm_starts.add_since(start);
  const std::scoped_lock lock(mutex_);
  key_ = call ? std::nullopt : key;
  warm_call_.swap(call);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): TensorFlow builds the function, as with no cache.
}

DirectOutcome DirectEntry::call(std::span<const DirectInput> arguments, std::span<TF_Tensor*> results,
                                bool may_spare_copies) const noexcept try {
  const std::shared_ptr<const DirectCall> call = current();
  if (!call) return {};
  const Tally::Time start = Tally::start_if(usage_ != nullptr);
  DirectOutcome outcome = call->run(arguments, results, may_spare_copies);
  if (usage_ != nullptr && outcome.has_run) usage_->direct_calls.add_since(start);
  return outcome;
} catch (const std::bad_alloc&) {
  return {true, static_cast<int>(absl::StatusCode::kResourceExhausted), "no memory"};
} catch (const std::exception& error) {
  return {true, static_cast<int>(absl::StatusCode::kInternal), text("xlalite: {}", error.what())};
}

void DirectEntry::note_call_in_tensorflow(bool has_begun) noexcept {
  entry_in_tensorflow = has_begun ? this : nullptr;
  if (!has_begun) return;
  may_start_warm_ = false;
  if (const std::shared_ptr<const DirectCall> call = current(); call && call->has_other_names()) drop_warm_start();
}

void DirectEntry::offer(const std::shared_ptr<const DirectCall>& call, const tf::NodeDef& op) {
  std::unique_lock lock(mutex_);
  if (!call_.expired()) return;
  call_ = call;
  const std::optional<FunctionKey> key = std::exchange(key_, std::nullopt);
  lock.unlock();
  if (key) keep_for_warm_starts(*key, op, *call, settings_->flags);
}

void DirectEntry::withdraw(const DirectCall& call) {
  const std::scoped_lock lock(mutex_);
  if (!call_.owner_before(call.weak_from_this()) && !call.weak_from_this().owner_before(call_)) call_.reset();
}

std::shared_ptr<ClusterRunner> DirectEntry::runner_of_warm_start(const std::string& cluster) const {
  const std::scoped_lock lock(mutex_);
  const bool is_the_same = warm_call_ && jit::function_of_cluster(warm_call_->runner()->cluster()->name()) ==
                                             jit::function_of_cluster(cluster);
  return is_the_same ? warm_call_->runner() : nullptr;
}

std::shared_ptr<const DirectCall> DirectEntry::current() const {
  const std::scoped_lock lock(mutex_);
  return warm_call_ ? warm_call_ : call_.lock();
}

}  // namespace xlalite::plugin
