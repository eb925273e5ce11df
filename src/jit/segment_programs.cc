#include "jit/segment_programs.h"

#include <algorithm>

#include "base/checkpoint.h"
#include "base/threads.h"

namespace xlalite::jit {
namespace {

using runtime::CompiledProgram;

constexpr size_t kMostRememberedFailures = 16;

struct SizesVary {};

bool is_empty(const ir::Argument& argument) { return element_count(argument.dims) == 0; }

}  // namespace

const CompiledProgram* SegmentPrograms::find(std::span<const ir::Argument> arguments, Dims& symbols) const {
  for (const std::unique_ptr<const CompiledProgram>& program : all()) {
    if (std::optional<Dims> values = program->guards.bind(arguments)) {
      symbols = *std::move(values);
      return program.get();
    }
  }
  return nullptr;
}

bool SegmentPrograms::takes_sizes_from_values() const {
  return std::ranges::any_of(all(), [](const std::unique_ptr<const CompiledProgram>& program) {
    return std::ranges::any_of(program->guards.symbols, &ir::Guards::Source::is_element);
  });
}

std::optional<Failure> SegmentPrograms::failure_for(std::span<const ir::Argument> arguments) const {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(failures_, [&](const Failure& one) { return one.guards.bind(arguments).has_value(); });
  return found == failures_.end() ? std::nullopt : std::optional(*found);
}

std::optional<Failure> SegmentPrograms::failure_for(std::span<const ir::Example> examples) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(failures_, [&](const Failure& one) { return one.guards.admit(examples); });
  return found == failures_.end() ? std::nullopt : std::optional(*found);
}

bool SegmentPrograms::may_compile(std::span<const ir::Argument> arguments) const {
  if (failure_for(arguments)) return false;
  const std::scoped_lock lock(mutex_);
  // The last program is the most general one, and an empty example would make it good for little else.
  const bool is_last = ready_ == kMostPrograms - 1;
  return ready_ < kMostPrograms && own_failures_ < kMostPrograms &&
         !(is_last && std::ranges::any_of(arguments, is_empty));
}

bool SegmentPrograms::has_program_for(std::span<const ir::Example> examples) const {
  return std::ranges::any_of(all(), [&](const auto& program) { return program->guards.admit(examples); });
}

bool SegmentPrograms::has_met(std::span<const ir::Example> examples) const {
  if (failure_for(examples)) return true;
  const std::scoped_lock lock(mutex_);
  return ready_ == kMostPrograms || own_failures_ >= kMostPrograms || has_program_for(examples);
}

void SegmentPrograms::note_miss(std::span<const ir::Argument> arguments) {
  if (source_.is_part || ready_ > 0) return;
  Hash shapes;
  for (const ir::Argument& argument : arguments) shapes.add(argument.dims);
  const std::scoped_lock lock(mutex_);
  if (!first_shapes_) first_shapes_ = shapes;
  lead_of_first_shapes_ += shapes == first_shapes_ ? 1 : -1;
  if (lead_of_first_shapes_ < 0) expect_many_shapes();
}

ops::Generality SegmentPrograms::next_generality() const {
  const std::scoped_lock lock(mutex_);
  if (ready_ == 0 && failures_.size() < 2 && !sizes_vary_) return ops::Generality::kFixedSizes;
  return ready_ >= kMostPrograms - 1 ? ops::Generality::kAnySizes : ops::Generality::kOpenSizes;
}

// In a part of a cluster, sizes of which the graph says nothing count as fixed until they change.
compiler::SegmentSource SegmentPrograms::source_for(ops::Generality generality) const {
  compiler::SegmentSource source = source_;
  if (!source.is_part || ready_ == 0 || generality != ops::Generality::kOpenSizes) return source;
  graph::Graph& function = source.function;
  for (size_t input = 0; const int id : border_of(function, "_Arg")) {
    const Dims& before = programs_[ready_ - 1]->guards.shapes.at(input++);
    if (!function[id].outputs.at(0).shape) function.nodes[id].outputs[0].shape = before;
  }
  return source;
}

CachedPrograms SegmentPrograms::cached_in(EntryStore& cache, std::span<const ir::Example> examples,
                                          const Options& options, ops::Generality generality) {
  std::call_once(is_hashed_, [&] { hash_ = source_.hash(); });
  return {cache, hash_, options.compile, generality, examples};
}

// Several calls may load one while the compiler makes another.
void SegmentPrograms::add(CompiledProgram program, std::span<const ir::Example> examples, const Options& options) {
  auto ready = std::make_unique<CompiledProgram>(std::move(program));
  const std::scoped_lock lock(mutex_);
  if (has_program_for(examples) || ready_ == kMostPrograms) return;
  options.on_ready(*ready);
  programs_.at(ready_) = std::move(ready);
  ++ready_;
}

bool SegmentPrograms::load(const std::vector<ir::Example>& examples, const Options& options) noexcept try {
  const ops::Generality generality = next_generality();
  for (EntryStore* cache : {options.disk, options.memory}) {
    if (cache == nullptr) continue;
    std::optional<CompiledProgram> program =
        cached_in(*cache, examples, options, generality).find(options.is_deterministic);
    if (!program) continue;
    program->source = cache == options.disk ? CompiledProgram::Source::kDisk : CompiledProgram::Source::kMemory;
    if (options.disk != nullptr && cache != options.disk)
      cached_in(*options.disk, examples, options, generality).add(*program);
    add(*std::move(program), examples, options);
    return true;
  }
  return false;
} catch (const std::exception&) {
  return false;
}

void SegmentPrograms::compile(const std::vector<ir::Example>& examples, const Options& options) noexcept {
  // All but the compilation itself takes locks that calls take too.
  std::optional<ops::Generality> wanted;
  run_at_usual_priority([&] {
    if (!load(examples, options)) wanted = next_generality();  // An equal cluster may have been ahead in the queue.
  });
  if (!wanted) return;
  const ops::Generality generality = *wanted;
  ops::Assumptions assumptions(examples, generality);
  std::optional<Failure> failure;
  try {
    const Supervision supervision([&] {
      options.look();
      if (generality == ops::Generality::kFixedSizes && sizes_vary_) throw SizesVary();
    });
    CompiledProgram program = compiler::compile(source_for(generality), assumptions, options.compile);
    return run_at_usual_priority([&] {
      for (EntryStore* cache : {options.disk, options.memory}) {
        if (cache != nullptr) cached_in(*cache, examples, options, generality).add(program);
      }
      add(std::move(program), examples, options);
    });
  } catch (const SizesVary&) {
    return compile(examples, options);
  } catch (const NotWanted&) {
    return;
  } catch (const Stopped& error) {
    failure = {ir::Guards(), error.what(), false};  // With no guards, it is the failure of every call.
  } catch (const InvalidInput& error) {
    failure = {assumptions.guards(), error.what(), true};
  } catch (const std::exception& error) {
    // What keeps control flow from being one program seldom depends on the call.
    failure = {source_.has_control_flow ? ir::Guards() : assumptions.guards(), error.what(), false};
  }
  if (options.compile.on_stage) options.compile.on_stage("failure", failure->message + "\n");
  run_at_usual_priority([&] { add(*std::move(failure)); });
}

void SegmentPrograms::add(Failure failure) {
  const std::scoped_lock lock(mutex_);
  // Bad calls must not use up the compilations that good ones need.
  own_failures_ += failure.is_invalid_input ? 0 : 1;
  if (source_.has_control_flow && !failure.is_invalid_input && ready_ == 0) is_hopeless_ = true;
  failures_.push_back(std::move(failure));
  if (failures_.size() > kMostRememberedFailures) failures_.pop_front();
}

}  // namespace xlalite::jit
