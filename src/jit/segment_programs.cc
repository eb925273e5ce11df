#include "jit/segment_programs.h"

#include <algorithm>

#include "base/checkpoint.h"
#include "bridge/variables.h"
#include "compiler/serialize.h"
#include "ir/interpret.h"
#include "jit/disk_cache.h"
#include "schedule/gain.h"

namespace xlalite::runtime {
namespace {

constexpr size_t kMostRememberedFailures = 16;

constexpr size_t kShapesOfAServer = 4;

struct SizesVary {};

bool is_empty(const ops::Argument& argument) { return element_count(argument.dims) == 0; }

// The programs of one segment in the disk cache. Processes that met other sizes each add their own.
class Shelf {
 public:
  Shelf(const DiskCache& cache, const Hash& key, ops::Generality generality, const Hash& origin)
      : cache_(cache), key_(key), generality_(generality), origin_(origin) {}

  // A program that is less general than wanted would take the place of the one that later calls need.
  std::unique_ptr<Program> find(std::span<const ops::Example> examples, const Segment::Options& options) {
    using enum ops::Generality;
    for (const ops::Generality generality : {kFixedSizes, kOpenSizes, kAnySizes}) {
      if (generality < generality_) continue;
      if (std::unique_ptr<Program> program = find(generality, examples, options)) return program;
    }
    return nullptr;
  }

  void add(const Program& program) const {
    const size_t place = free_place_.value_or(Hash::Bucket()(origin_) % kPlaces);
    const Executable& executable = program.executable;
    cache_.write(Hash::of(key_, generality_, place),
                 encode({origin_, program, executable.image(), executable.objects()}));
  }

 private:
  static constexpr size_t kPlaces = 2 * Segment::kMostPrograms;  // For each generality.

  std::unique_ptr<Program> find(ops::Generality generality, std::span<const ops::Example> examples,
                                const Segment::Options& options) {
    for (size_t place = 0; place < kPlaces; ++place) {
      const Hash key = Hash::of(key_, generality, place);
      try {
        const std::optional<std::string> bytes = cache_.read(key);
        if (!bytes && !free_place_ && generality == generality_) free_place_ = place;
        if (!bytes) continue;
        CacheEntry entry = decode(*bytes);
        if (!entry.signature.guards.admit(examples) || (options.is_deterministic && entry.origin != origin_)) continue;
        cache_.touch(key);
        return std::make_unique<Program>(std::move(entry.signature),
                                         Executable(std::move(entry.image), entry.objects, options.compile));
      } catch (const std::exception&) {
        if (generality == generality_) free_place_ = place;
      }
    }
    return nullptr;
  }

  const DiskCache& cache_;
  Hash key_;
  ops::Generality generality_;
  Hash origin_;
  std::optional<size_t> free_place_;
};

Hash hash_of(const CompileOptions& options) {
  if (options.gpu) return Hash::of(options.gpu->architecture, gpu::nvrtc_version());
  const cpu::Target& target = options.target;
  const passes::Machine& machine = target.machine;
  return Hash::of(target.triple, target.cpu, target.features, machine.vector_bytes, machine.l1_bytes, machine.l2_bytes,
                  machine.cores);
}

}  // namespace

Segment::Segment(graph::Graph function, bool is_part, bool is_in_loop)
    : function_(std::move(function)),
      is_part_(is_part),
      is_in_loop_(is_in_loop),
      writes_(!bridge::written_arguments(function_).empty()) {}

const Program* Segment::find(std::span<const ops::Argument> arguments, Dims& symbols) const {
  for (const std::unique_ptr<const Program>& program : std::span(programs_).first(ready_)) {
    if (std::optional<Dims> values = program->guards.bind(arguments)) {
      symbols = *std::move(values);
      return program.get();
    }
  }
  return nullptr;
}

bool Segment::takes_sizes_from_values() const {
  return std::ranges::any_of(std::span(programs_).first(ready_), [](const std::unique_ptr<const Program>& program) {
    return std::ranges::any_of(program->guards.symbols, &ops::Guards::Source::is_element);
  });
}

std::optional<Failure> Segment::failure_for(std::span<const ops::Argument> arguments) const {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(failures_, [&](const Failure& one) { return one.guards.bind(arguments).has_value(); });
  return found == failures_.end() ? std::nullopt : std::optional(*found);
}

bool Segment::may_compile(std::span<const ops::Argument> arguments) const {
  if (failure_for(arguments)) return false;
  const std::scoped_lock lock(mutex_);
  // The last program is the most general one, and an empty example would make it good for little else.
  const bool is_last = ready_ == kMostPrograms - 1;
  return ready_ < kMostPrograms && own_failures_ < kMostPrograms &&
         !(is_last && std::ranges::any_of(arguments, is_empty));
}

void Segment::note_miss(std::span<const ops::Argument> arguments) {
  const std::scoped_lock lock(mutex_);
  if (is_part_ || ready_ > 0 || first_shapes_.size() == kShapesOfAServer) return;
  Hash& shapes = first_shapes_.emplace_back();
  for (const ops::Argument& argument : arguments) shapes.add(argument.dims);
  if (HashSet(first_shapes_.begin(), first_shapes_.end()).size() == kShapesOfAServer) expect_many_shapes();
}

ops::Generality Segment::next_generality() const {
  const std::scoped_lock lock(mutex_);
  if (ready_ == 0 && failures_.size() < 2 && !sizes_vary_) return ops::Generality::kFixedSizes;
  return ready_ == kMostPrograms - 1 ? ops::Generality::kAnySizes : ops::Generality::kOpenSizes;
}

graph::Graph Segment::function_for(ops::Generality generality) const {
  graph::Graph function = function_;
  if (!is_part_ || ready_ == 0 || generality != ops::Generality::kOpenSizes) return function;
  for (size_t input = 0; const int id : border_of(function, "_Arg")) {
    const Dims& before = programs_[ready_ - 1]->guards.shapes.at(input++);
    if (!function[id].outputs.at(0).shape) function.nodes[id].outputs[0].shape = before;
  }
  return function;
}

std::unique_ptr<Program> Segment::build(ops::Assumptions& assumptions, ops::Generality generality,
                                        Options options) const {
  const Supervision supervision([&] {
    options.look();
    if (generality == ops::Generality::kFixedSizes && sizes_vary_) throw SizesVary();
  });
  options.lower.is_for_gpu = options.compile.gpu.has_value();
  ops::Lowered lowered = ops::lower(function_for(generality), assumptions, options.lower);
  if (options.must_gain && passes::expected_gain(lowered.graph) < 0)
    throw Unsupported("TensorFlow is likely to be faster");
  Signature signature{assumptions.guards(), std::move(lowered.output_shapes), std::move(lowered.written), {}, {}};
  for (const ir::Shape& shape : signature.output_shapes) {
    if (signature.guards.symbols.empty()) signature.fixed_dims.push_back(ir::evaluate(shape, {}));
  }
  CompileOptions& compile = options.compile;
  compile.is_in_loop = is_in_loop_;
  compile.overwrites = overwrites_of(signature.output_shapes.size(), signature.written);
  if (carry_) {
    signature.feeds = carry_->feeds;
    std::ranges::copy(compile.overwrites, std::back_inserter(signature.feeds));
    // Only the runtime tests guards, so none may look at an element that changes.
    const auto changes = [&](const ops::Guards::Source& source) {
      return source.is_element && std::ranges::count(signature.feeds, source.input, &passes::Overwrite::input) > 0;
    };
    if (std::ranges::none_of(signature.guards.symbols, changes) && signature.output_shapes[carry_->condition].empty())
      compile.carry = {signature.feeds, carry_->condition};
  }
  Executable executable(lowered.graph, compile);
  for (const ir::Index& limit : executable.image().plan.size_limits)
    signature.guards.conditions.push_back({ops::Guards::Condition::Kind::kNonNegative, limit});
  return std::make_unique<Program>(std::move(signature), std::move(executable));
}

void Segment::compile(const std::vector<ops::Example>& examples, const Options& options) noexcept {
  const ops::Generality generality = next_generality();
  ops::Assumptions assumptions(examples, generality);
  std::optional<Failure> failure;
  try {
    std::optional<Shelf> shelf;
    if (options.cache != nullptr) {
      Hash key = Hash::of(graph::hash_of(function_), is_part_, is_in_loop_, options.lower.fold_constants,
                          hash_of(options.compile));
      for (const auto& [output, input] : carry_.value_or(passes::Carry()).feeds) key.add(Hash::of(output, input));
      Hash origin = Hash::of(generality);
      for (const ops::Example& example : examples) origin.add(example.dims);
      shelf.emplace(*options.cache, Hash::of(key, carry_ ? carry_->condition : -1), generality, origin);
    }
    std::unique_ptr<Program> program = shelf ? shelf->find(examples, options) : nullptr;
    const bool is_from_disk = program != nullptr;
    if (!is_from_disk) program = build(assumptions, generality, options);
    if (!is_from_disk && shelf) shelf->add(*program);
    options.on_ready(*program, is_from_disk);
    programs_.at(ready_) = std::move(program);
    ++ready_;
    return;
  } catch (const SizesVary&) {
    return compile(examples, options);
  } catch (const Stopped& error) {
    failure = {ops::Guards(), error.what(), false};  // With no guards, it is the failure of every call.
  } catch (const InvalidInput& error) {
    failure = {assumptions.guards(), error.what(), true};
  } catch (const std::exception& error) {
    failure = {assumptions.guards(), error.what(), false};
  }
  const std::scoped_lock lock(mutex_);
  // Bad calls must not use up the compilations that good ones need.
  own_failures_ += failure->is_invalid_input ? 0 : 1;
  failures_.push_back(*std::move(failure));
  if (failures_.size() > kMostRememberedFailures) failures_.pop_front();
}

}  // namespace xlalite::runtime
