#include "runtime/control_flow.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace xlalite::runtime {
namespace {

using Step = ControlFlow::Step;
using Use = ControlFlow::Use;

// The first iteration may have shapes of its own, and the second shows which sizes change.
constexpr int64_t kPrecompiledIterations = 3;

int64_t scalar_in(const Value& value) {
  if (!value.dims.empty() || (value.type != DType::kBool && value.type != DType::kI32))
    throw InvalidInput("a condition is no scalar");
  return value.type == DType::kBool ? *value.data : *reinterpret_cast<const int32_t*>(value.data);
}

// The memory of a function while it runs. A loop keeps that of its body for all iterations.
class Activation {
 public:
  Activation(const ControlFlow& control_flow, Call& call, bool repeats)
      : control_flow_(control_flow),
        call_(call),
        repeats_(repeats),
        slots_(control_flow.slot_count),
        states_(control_flow.steps.size()) {}

  bool run(std::span<Value> arguments, std::span<Value> results, bool is_final) {
    put(arguments, control_flow_.parameters);
    for (size_t at = 0; at < states_.size(); ++at) {
      const Step& step = control_flow_.steps[at];
      if (step.kind == Step::Kind::kConstant) {
        if (step.outputs[0] >= 0) slots_[step.outputs[0]] = step.constant;
        continue;
      }
      State& state = states_[at];
      state.inputs.resize(step.inputs.size());
      state.outputs.resize(step.outputs.size());
      take(step.inputs, state.inputs);
      if (!run_step(step, state, is_final && step.is_final)) return false;
      std::ranges::fill(state.inputs, Value());
      put(state.outputs, step.outputs);
      if (!repeats_) state = {};
    }
    take(control_flow_.results, results);
    return true;
  }

 private:
  struct State {
    std::vector<Value> inputs;
    std::vector<Value> outputs;
    std::unique_ptr<SegmentRun> segment;
    std::vector<Activation> inner;
  };

  void take(const std::vector<Use>& uses, std::span<Value> values) {
    for (size_t at = 0; at < uses.size(); ++at) {
      if (uses[at].is_last) {
        values[at] = std::move(slots_[uses[at].slot]);
      } else {
        values[at] = slots_[uses[at].slot];
      }
    }
  }

  void put(std::span<Value> values, const std::vector<int>& slots) {
    for (size_t at = 0; at < slots.size(); ++at) {
      if (slots[at] >= 0) {
        slots_[slots[at]] = std::move(values[at]);
      } else {
        values[at] = {};
      }
    }
  }

  bool run_step(const Step& step, State& state, bool is_final) {
    if (step.kind == Step::Kind::kList) {
      step.list_op.run(step.list_op, state.inputs, state.outputs);
      return true;
    }
    if (step.segment && !state.segment) state.segment = std::make_unique<SegmentRun>(*step.segment, call_);
    if (step.kind == Step::Kind::kSegment) return state.segment->run(state.inputs, state.outputs, is_final);
    if (step.segment) {
      if (run_as_one_program(step, state, is_final)) return true;
      if (!std::exchange(call_.takes_steps, false)) return false;
    }
    if (state.inner.empty()) {
      for (const ControlFlow& body : step.bodies)
        state.inner.emplace_back(body, call_, repeats_ || step.kind == Step::Kind::kLoop);
    }
    return step.kind == Step::Kind::kLoop ? run_loop(state) : run_branch(step, state, is_final);
  }

  static bool run_as_one_program(const Step& step, State& state, bool is_final) {
    size_t tensors = std::ranges::count(step.handles, -1);
    if (!state.segment->run(state.inputs, std::span(state.outputs).first(tensors), is_final)) return false;
    for (size_t output = step.handles.size(); output > tensors;) {
      const int handle = step.handles[--output];
      state.outputs[output] = handle >= 0 ? state.inputs[handle] : std::move(state.outputs[--tensors]);
    }
    return true;
  }

  bool run_loop(State& state) {
    const size_t carried = state.inputs.size();
    std::vector<Value> values = state.inputs;
    values.emplace_back();
    if (!state.inner[0].run(std::span(values).first(carried), std::span(values).last(1), false)) return false;
    std::ranges::move(state.inputs, values.begin());
    for (int64_t done = 0; scalar_in(values.back()) != 0 || (call_.is_precompiling && done == 0); ++done) {
      if (call_.is_precompiling && done == kPrecompiledIterations) break;
      if (call_.inputs.is_cancelled()) return call_.refuse("the step was cancelled");
      if (!state.inner[1].run(std::span(values).first(carried), values, false)) return false;
    }
    std::ranges::move(std::span(values).first(carried), state.outputs.begin());
    return true;
  }

  bool run_branch(const Step& step, State& state, bool is_final) {
    const std::span<Value> passed = std::span(state.inputs).subspan(step.first_passed);
    int64_t chosen = step.first_passed == 0 ? 0 : scalar_in(state.inputs[0]);
    if (step.first_passed > 0 && state.inputs[0].type == DType::kBool) chosen = chosen != 0 ? 0 : 1;
    if (chosen < 0 || chosen >= std::ssize(state.inner)) chosen = std::ssize(state.inner) - 1;
    if (call_.is_precompiling) {
      for (Activation& other : state.inner) {
        if (&other != &state.inner[chosen]) precompile(other, {passed.begin(), passed.end()}, state.outputs);
      }
    }
    return state.inner[chosen].run(passed, state.outputs, is_final);
  }

  static void precompile(Activation& branch, std::vector<Value> arguments, std::span<Value> results) {
    try {
      branch.run(arguments, results, false);
    } catch (const InvalidInput&) {  // NOLINT(bugprone-empty-catch): the branch is not for these arguments.
    }
  }

  const ControlFlow& control_flow_;
  Call& call_;
  bool repeats_;
  std::vector<Value> slots_;
  std::vector<State> states_;
};

}  // namespace

bool ControlFlow::run(Call& call, std::span<Value> arguments, std::span<Value> outputs) const {
  if (is_one_segment) return SegmentRun(steps[0].segment.value(), call).run(arguments, outputs, true);
  return Activation(*this, call, false).run(arguments, outputs, true);
}

}  // namespace xlalite::runtime
