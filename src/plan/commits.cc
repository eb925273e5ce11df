#include "plan/commits.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "schedule/cost.h"

namespace xlalite::plan {
namespace {

using namespace ir;

void for_each_control(const Control& control, const std::function<void(const Control&)>& visit) {
  visit(control);
  for (const std::vector<Control>& body : control.bodies) {
    for (const Control& inner : body) for_each_control(inner, visit);
  }
}

}  // namespace

void carry_in_the_inputs(Plan& plan, std::span<const Alias> alias_requests) {
  std::set<int> needed_later(plan.outputs.begin(), plan.outputs.end());
  const auto add_launches = [&](size_t begin, size_t end) {
    for (const Launch& launch : std::span(plan.launches).subspan(begin, end - begin))
      needed_later.insert(launch.buffers.begin(), launch.buffers.end());
  };
  add_launches(plan.controlled, plan.launches.size());
  for (auto control = plan.control.rbegin(); control != plan.control.rend(); ++control) {
    if (control->kind == Control::Kind::kCopy && control->first >= 0 && !needed_later.contains(control->first)) {
      const Buffer& from = plan.buffers[control->first];
      const auto is_this = [&](const Alias& alias) {
        return alias.input == from.index && plan.outputs[alias.output] == control->second;
      };
      if (from.home == Buffer::Home::kInput && std::ranges::any_of(alias_requests, is_this))
        plan.buffers[control->second].overwrites = from.index;
    }
    for_each_control(*control, [&](const Control& one) {
      one.kind == Control::Kind::kLaunch ? add_launches(one.first, one.second) : (void)needed_later.insert(one.first);
    });
  }
}

void require_small_writes_in_place(const Plan& plan, const Program& program, std::span<const Alias> alias_requests) {
  constexpr int64_t kMostCopiedBytes = 1 << 16;  // They take as long as a step.
  Indices scattered;
  for_each_assign(program.statements, [&](const Assign& assign) {
    for (const Tensor& tensor : tensors_in_order(assign.graph)) {
      if (tensor->kind == TensorKind::kScatter) scattered.push_back(element_count(tensor.shape()));
    }
  });
  const auto require_small = [&](const Buffer& copied) {
    const auto is_as_large = [&](const Alias& alias) {
      return plan.buffers[plan.outputs[alias.output]].elements == copied.elements;
    };
    if (schedule::typical(copied.elements) * size_of(copied.type) > kMostCopiedBytes &&
        std::ranges::count(scattered, copied.elements) > 0 && std::ranges::any_of(alias_requests, is_as_large))
      throw CopiesToWrite("it would copy a large tensor to write a part of it");
  };
  if (plan.commits_iterations()) {
    return for_each_control(plan.control.back(), [&](const Control& control) {
      if (control.kind == Control::Kind::kCopy && control.first >= 0) require_small(plan.buffers[control.first]);
    });
  }
  for (const Launch& launch : std::span(plan.launches).first(plan.controlled)) {
    const Buffer* base = launch.base < 0 ? nullptr : &plan.buffers[launch.base];
    if (base != nullptr && base->home == Buffer::Home::kInput &&
        std::ranges::count(alias_requests, base->index, &Alias::input) > 0)
      require_small(*base);
  }
}

}  // namespace xlalite::plan
