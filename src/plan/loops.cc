#include "plan/loops.h"

#include <algorithm>

#include "schedule/cost.h"
#include "schedule/vectorize.h"

namespace xlalite::plan {
namespace {

using namespace ir;
using namespace schedule;
using Home = Buffer::Home;

Index size_in_bytes(const Buffer& buffer) { return buffer.elements * size_of(buffer.type); }

class LoopPlanner {
 public:
  LoopPlanner(const Plan& body, const Machine& machine) : body_(body), machine_(machine) {}

  std::optional<LoopPlan> run(const Carry& carry) {
    for (const Buffer& buffer : body_.buffers)
      add_buffer(buffer.home == Home::kInput || buffer.home == Home::kConstant ? 0 : size_in_bytes(buffer));
    std::ranges::for_each(body_.launches, std::bind_front(&LoopPlanner::add_launch, this));
    // An output that is an input is saved before any input gets its next value.
    for (const int id : body_.outputs) {
      const Buffer& buffer = body_.buffers[id];
      layout_.outputs.push_back(buffer.home == Home::kInput ? add_buffer(size_in_bytes(buffer)) : id);
      if (buffer.home == Home::kInput) add_copy(buffer, id, layout_.outputs.back());
    }
    for (const auto& [output, input] : carry.feeds) {
      const auto is_fed = [&](const Buffer& buffer) { return buffer.home == Home::kInput && buffer.index == input; };
      const auto fed = std::ranges::find_if(body_.buffers, is_fed);
      if (fed == body_.buffers.end()) continue;
      const auto id = static_cast<int>(fed - body_.buffers.begin());
      layout_.bytes[id] = size_in_bytes(*fed);
      add_copy(*fed, layout_.outputs[output], id);
    }
    if (cycles_ > most_repeated_cycles(machine_.costs)) return std::nullopt;

    const auto is_set = [](int id) { return input(id, DType::kBool, {1})({0}); };
    layout_.condition = layout_.outputs[carry.condition];
    repetition_.goes_on = is_set(layout_.condition);
    for (const int check : body_.checks) repetition_.goes_on = repetition_.goes_on & is_set(check);
    return LoopPlan{std::move(layout_), std::move(repetition_)};
  }

 private:
  int add_buffer(const Index& bytes) {
    layout_.bytes.push_back(bytes);
    return repetition_.buffer_count++;
  }

  void add_launch(const Launch& launch) {
    const bool runs_once = launch.is_preparation;
    if (launch.base >= 0) add_copy(body_.buffers[launch.base], launch.base, launch.buffers.back(), runs_once);
    Repetition::Step step{launch.kernel, launch.buffers};
    for (const Index& bytes : launch.kernel.scratch_bytes) step.buffers.push_back(add_buffer(bytes));
    add_step(std::move(step), typical_cycles(launch), runs_once);
  }

  void add_step(Repetition::Step step, double cycles, bool runs_once) {
    (runs_once ? repetition_.start : repetition_.body).push_back(std::move(step));
    cycles_ += runs_once ? 0 : cycles;
  }

  void add_copy(const Buffer& like, int from, int to, bool runs_once = false) {
    if (like.elements == 0) return;
    const Indices axes = like.elements == 1 ? Indices() : axes_of({like.elements});
    const Index offset = axes.empty() ? 0 : axes[0];
    const auto buffer = [&](int id) { return input(id, like.type, {like.elements}); };
    const FlatNest nest{
        axes, static_cast<int>(axes.size()), {{{buffer(1), offset}, buffer(0)({offset}), std::nullopt}}};
    add_step({{2, {}, {}, vectorize(nest, {}, machine_)}, {from, to}},
             static_cast<double>(typical(size_in_bytes(like))) * machine_.costs.copied_byte, runs_once);
  }

  const Plan& body_;
  const Machine& machine_;
  LoopLayout layout_;
  Repetition repetition_;
  double cycles_ = 0;
};

}  // namespace

std::optional<LoopPlan> plan_loop(const Plan& body, const Carry& carry, const Machine& machine) {
  // LLVM's time grows faster than a function, and the cycles do not bound the number of tiny kernels and copies.
  constexpr size_t kMostSteps = 256;
  if (body.launches.size() + carry.feeds.size() > kMostSteps) return std::nullopt;
  const auto is_routine = [](const Launch& launch) { return launch.kernel.routine.has_value(); };
  return std::ranges::any_of(body.launches, is_routine) ? std::nullopt : LoopPlanner(body, machine).run(carry);
}

}  // namespace xlalite::plan
