#include "runtime/control_flow.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "runtime/heap_trimmer.h"
#include "runtime/loop_entry.h"

namespace xlalite::runtime {
namespace {

using Step = ControlFlow::Step;
using Use = ControlFlow::Use;

// Nothing if it is no scalar.
std::optional<int64_t> scalar_in(const Value& value) {
  if (!value.dims.empty() || (value.type != DType::kBool && value.type != DType::kI32)) return std::nullopt;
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

  bool run(std::span<Value> arguments, std::span<Value> results) {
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
      if (!run_step(step, state)) return false;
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
    std::unique_ptr<LoopEntry> entry;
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

  bool run_step(const Step& step, State& state) {
    if (step.kind == Step::Kind::kList) return run_list_op(step, state) || run_in_tensorflow(step, state);
    if (step.kind == Step::Kind::kHostCall) {
      const bool has_results = call_.call_host(step.host_call, /*is_for_program=*/false, state.inputs, state.outputs);
      call_.inputs.commit_host_calls();
      return has_results;
    }
    if (step.segment && !state.segment) state.segment = std::make_unique<SegmentRun>(*step.segment, call_);
    if (step.kind == Step::Kind::kSegment)
      return state.segment->run(state.inputs, state.outputs) || run_in_tensorflow(step, state);
    if (step.kind == Step::Kind::kLoop) return run_loop(step, state);
    return (step.segment && run_as_one_program(step, state)) || run_branch(step, state);
  }

  bool run_list_op(const Step& step, State& state) {
    for (const Value& input : state.inputs) {
      if (repeats_ && call_.has_run_in_tensorflow && input.is_tensor()) trimmer_.note_item(input.bytes());
    }
    try {
      step.list_op.run(step.list_op, state.inputs, state.outputs);
      return true;
    } catch (const InvalidInput& error) {
      std::ranges::fill(state.outputs, Value());
      call_.programs.note_failure(-1, error.what());
      return false;
    }
  }

  bool run_in_tensorflow(const Step& step, State& state) {
    if (call_.is_dry || call_.inputs.is_cancelled()) return false;
    call_.has_run_in_tensorflow = true;
    call_.team.dismiss();
    return call_.inputs.run_in_tensorflow(step.piece, call_.variables, state.inputs, state.outputs);
  }

  bool run_as_one_program(const Step& step, State& state) {
    size_t tensors = std::ranges::count(step.handles, -1);
    if (call_.programs.count(step.segment.value().id) == ProgramSource::kNever || call_.programs.is_contended() ||
        !state.segment->run(state.inputs, std::span(state.outputs).first(tensors)))
      return false;
    for (size_t output = step.handles.size(); output > tensors;) {
      const int handle = step.handles[--output];
      state.outputs[output] = handle >= 0 ? state.inputs[handle] : std::move(state.outputs[--tensors]);
    }
    return true;
  }

  Activation& body(const Step& step, State& state, size_t place) {
    while (state.inner.size() < step.bodies.size())
      state.inner.emplace_back(step.bodies[state.inner.size()], call_, repeats_ || step.kind == Step::Kind::kLoop);
    return state.inner[place];
  }

  bool run_loop(const Step& step, State& state) {
    std::vector<Value>& values = state.inputs;
    const size_t carried = values.size();
    if (step.segment && !state.entry) state.entry = std::make_unique<LoopEntry>(step, *state.segment, call_);
    if (state.entry) state.entry->begin(values, repeats_);
    Value condition;
    while (!state.entry || !state.entry->finishes(values)) {
      if (!condition.is_set()) {
        std::vector<Value> arguments = values;
        if (!body(step, state, 0).run(arguments, {&condition, 1})) return false;
      }
      const std::optional<int64_t> goes_on = scalar_in(condition);
      if (!goes_on) return run_in_tensorflow(step, state);
      if (*goes_on == 0) break;
      values.emplace_back();
      if (call_.inputs.is_cancelled() || !body(step, state, 1).run(std::span(values).first(carried), values))
        return false;
      condition = std::move(values.back());
      values.pop_back();
      call_.turns.count(1);
      if (scalar_in(condition) == 0) break;
      if (!call_.offer_turn()) return false;
    }
    std::ranges::move(values, state.outputs.begin());
    return call_.offer_turn();
  }

  bool run_branch(const Step& step, State& state) {
    const std::optional<int64_t> given = step.first_passed == 0 ? 0 : scalar_in(state.inputs[0]);
    if (!given) return run_in_tensorflow(step, state);
    int64_t chosen = *given;
    if (step.first_passed > 0 && state.inputs[0].type == DType::kBool) chosen = chosen != 0 ? 0 : 1;
    if (chosen < 0 || chosen >= std::ssize(step.bodies)) chosen = std::ssize(step.bodies) - 1;
    return body(step, state, chosen).run(std::span(state.inputs).subspan(step.first_passed), state.outputs);
  }

  const ControlFlow& control_flow_;
  Call& call_;
  bool repeats_;
  std::vector<Value> slots_;
  std::vector<State> states_;
  HeapTrimmer trimmer_;
};

}  // namespace

bool ControlFlow::run(Call& call, std::span<Value> arguments, std::span<Value> outputs) const {
  if (is_one_segment) return SegmentRun(steps[0].segment.value(), call).run(arguments, outputs);
  return Activation(*this, call, /*repeats=*/false).run(arguments, outputs);
}

}  // namespace xlalite::runtime
