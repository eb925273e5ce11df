#include "runtime/call.h"

#include <algorithm>
#include <utility>

#include "ir/interpret.h"
#include "runtime/gpu/run.h"

namespace xlalite::runtime {

bool Call::call_host(int id, bool is_for_program, std::span<Value> operands, std::span<Value> results) {
  constexpr size_t kLeastSharedBytes = 1 << 16;  // The kernel may then want the threads that our helpers hold.
  if (std::ranges::any_of(operands, [](const Value& operand) { return operand.bytes() >= kLeastSharedBytes; }))
    team.dismiss();
  return inputs.call_host(id, is_for_program, variables, operands, results);
}

bool Call::offer_turn() {
  if (!turns.is_wanted()) return true;
  if (!is_dry) turns.give();
  return !is_dry;
}

bool SegmentRun::run(std::span<Value> arguments, std::span<Value> results) {
  if (segment_.writes) call_.turns.prepare_to_write();
  values_ = arguments;
  note_arguments();
  if (!try_program(call_.programs.find(segment_.id, arguments_, symbols_)) &&
      !(has_failed_check_ && try_program(call_.programs.find_for_rare_values(segment_.id, arguments_, symbols_))))
    return false;
  const CompiledProgram* const program = program_;
  for (int output = 0; output < std::ssize(outputs_); ++output) {
    if (outputs_[output].type == program->output_types[output]) continue;
    // Pairs of parts are a real tensor and a complex one at once, but TensorFlow needs a tensor for each.
    const Value other = std::exchange(outputs_[output], {});
    std::copy_n(other.data, other.bytes(), static_cast<char*>(allocate_on(nullptr, output)));
  }
  for (size_t output = 0; Value & result : results) {
    result = std::move(outputs_[output++]);
    if (is_lent_by_copied_variable(result)) result = result.copied();
  }
  for (size_t output = results.size(); const int input : program->written) {
    arguments[input].variable->value = std::move(outputs_[output++]);
    arguments[input].variable->is_written = true;
  }
  for (size_t output = results.size() + program->written.size(); const int input : program->perhaps_sparse)
    arguments[input].variable->has_met_sparse_op |= *std::exchange(outputs_[output++], {}).data != 0;
  repeat_abandoned_iterations();
  call_.has_run_code = true;
  if (call_.on_run) call_.on_run(*program, kernel_seconds_);
  return true;
}

void SegmentRun::throw_failure() const {
  if (error_) std::rethrow_exception(error_);
  throw InvalidInput("{}", program_->executable.layout.plan.failures.at(cpu_run_.value().failure()));
}

bool SegmentRun::try_program(const CompiledProgram* program) {
  has_failed_check_ = false;
  if (program == nullptr) return false;
  if (std::exchange(program_, program) != program) cpu_run_.reset();
  const auto is_variable = [](const Value& value) { return value.variable != nullptr; };
  const int64_t releases = call_.inputs.releases();
  if (std::exchange(releases_, releases) != releases && cpu_run_ && std::ranges::any_of(values_, is_variable))
    cpu_run_->forget_packed_inputs();
  overwrites_ = has_committed_ = false;
  error_ = nullptr;

  outputs_.resize(program->output_shapes.size());
  if (call_.on_run) kernel_seconds_.assign(program->executable.kernel_count(), 0);
  const bool has_results = run_program();
  if (host_call_values_)
    has_results&& ending() != Launcher::Ending::kInterrupted ? commit_host_calls() : call_.inputs.rewind_host_calls();
  if (!has_results) {
    outputs_.clear();
    repeat_abandoned_iterations();
  }
  return has_results;
}

bool SegmentRun::run_program() {
  try {
    if (const Gpu* device = call_.inputs.device()) {
      run_on_gpu(program_->executable, *device, arguments_, addresses_, symbols_, *this);
      return true;
    }
    if (!cpu_run_) cpu_run_.emplace(program_->executable, call_.team, call_.weights);
    const bool has_results = cpu_run_->run(addresses_, symbols_, *this);
    call_.turns.count(cpu_run_->kept_iterations());
    has_failed_check_ = !has_results && !cpu_run_->abandoned_iterations() && !is_cancelled();
    if (!cpu_run_->abandoned_iterations() && (!has_results || ending() == Launcher::Ending::kInterrupted))
      call_.programs.note_failure(
          segment_.id, is_cancelled() ? "the step was cancelled"
                                      : "a check on its data failed, such as for a bad index or a zero divisor");
    return has_results;
  } catch (const std::exception& error) {
    // No memory, or a size that overflows. TensorFlow has its own words for each.
    if (has_committed_) throw;
    error_ = std::current_exception();
    call_.programs.note_failure(segment_.id, error.what());
    return false;
  }
}

// A GPU's call has one segment, whose results the caller copies.
bool SegmentRun::is_lent_by_copied_variable(const Value& value) const {
  return value.storage && value.live_input() >= 0 && !value.is_on_gpu &&
         std::ranges::any_of(values_, [&](const Value& argument) {
           return argument.variable != nullptr && argument.variable->is_copied_on_read &&
                  argument.variable->input == value.input;
         });
}

void SegmentRun::commit() {
  has_committed_ = overwrites_;
  call_.inputs.begin_writes();
}

void SegmentRun::commit_host_calls() {
  if (host_call_values_) call_.inputs.commit_host_calls();
}

void SegmentRun::repeat_abandoned_iterations() {
  const std::optional<int64_t> lost = cpu_run_ ? cpu_run_->abandoned_iterations() : std::nullopt;
  if (lost && !call_.is_dry) call_.turns.repeat(*lost);
}

void SegmentRun::watch(size_t kernel, const std::function<void()>& launch) {
  const auto start = Clock::now();
  const double before = watched_seconds_;
  call_.inputs.trace(program_->executable.layout.descriptions[kernel], launch);
  if (!call_.on_run) return;
  // The function of the loops does not count the kernels that it calls.
  const double own = seconds_since(start) - (watched_seconds_ - before);
  kernel_seconds_[kernel] += own;
  watched_seconds_ += own;
}

bool SegmentRun::call_host(const ir::HostCall& host, std::span<void* const> buffers, const Dims& symbols) {
  HostCallValues& values = host_call_values_ ? *host_call_values_ : host_call_values_.emplace();
  const Clock::Time start = call_.on_run ? Clock::now() : Clock::Time();
  const std::span<Value> operands = values.operands_of(host, buffers, symbols, values_);
  const bool has_results = call_.call_host(host.id, /*is_for_program=*/true, operands, values.results());
  if (call_.on_run) watched_seconds_ += seconds_since(start);
  return has_results && values.store_results(host, buffers, symbols);
}

const Value& SegmentRun::value_of(int input) const {
  return values_[input].variable != nullptr ? values_[input].variable->value : values_[input];
}

void SegmentRun::note_arguments() {
  arguments_.resize(values_.size());
  addresses_.resize(values_.size());
  for (int input = 0; input < std::ssize(values_); ++input) {
    arguments_[input] = value_of(input).argument();
    addresses_[input] = value_of(input).data;
    Variable* variable = values_[input].variable;
    if (variable == nullptr || !segment_.writes) continue;
    if (variable->last_seen_at < input && values_[variable->last_seen_at].variable == variable) {
      arguments_[input].same_as = variable->last_seen_at;
    } else {
      variable->last_seen_at = input;
    }
  }
}

Dims SegmentRun::dims_of(int output) const { return ir::evaluate(program_->output_shapes[output], symbols_); }

Hold SegmentRun::hold_input(int input) {
  const Value& value = value_of(input);
  if (value.live_input() >= 0) return call_.inputs.hold(value.input);
  return value.storage && value.storage->owner().is_constant ? value.storage : nullptr;
}

// What has no storage is the caller's, and nothing overwrites it.
Hold SegmentRun::hold_input_for_call(int input) {
  if (values_[input].variable != nullptr && values_[input].variable->is_writable) return nullptr;
  const std::shared_ptr<Storage>& storage = value_of(input).storage;
  return storage ? storage : std::make_shared<Storage>();
}

void* SegmentRun::allocate_on(const Gpu* device, int output) {
  outputs_[output] = Value::allocated(program_->output_types[output], dims_of(output), device);
  return outputs_[output].data;
}

// Whether the input is the caller's variable, as the call found it, and nothing but that variable has its elements.
bool SegmentRun::is_free_variable(int input) const {
  const Variable* variable = values_[input].variable;
  return variable != nullptr && variable->value.live_input() == variable->input && !variable->value.storage->base &&
         call_.inputs.may_overwrite(variable->input);
}

void* SegmentRun::overwrite(int output, DType /*type*/, int input) {
  const Value& value = value_of(input);
  const bool fits =
      value.type == program_->output_types[output] && value.is_on_gpu == (call_.inputs.device() != nullptr);
  // A variable still needs its value, unless this program gives it a new one.
  const bool is_needed_later =
      value.storage.use_count() != 1 ||
      (values_[input].variable != nullptr && !std::ranges::binary_search(program_->written, input));
  if (!fits || is_needed_later) return nullptr;
  const bool is_own = value.storage->memory != nullptr;
  if (!is_own && (call_.is_dry || !is_free_variable(input))) return nullptr;
  Dims dims = dims_of(output);
  if (element_count(dims) != element_count(value.dims)) return nullptr;
  overwrites_ = true;
  outputs_[output] = value.viewed_as(std::move(dims));
  return value.data;
}

void SegmentRun::share(int output, const Value& value) {
  outputs_[output] = value.type == program_->output_types[output] ? value.viewed_as(dims_of(output)) : value;
}

}  // namespace xlalite::runtime
