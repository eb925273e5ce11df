#include "plan/control.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "ir/rewrite.h"
#include "plan/commits.h"
#include "plan/memory.h"
#include "plan/plan.h"
#include "rewrite/loop_passes.h"

namespace xlalite::plan {
namespace {

using namespace ir;
using Home = Buffer::Home;
using Kind = Control::Kind;
using Controls = std::vector<Control>;

// Drops the copies that do nothing, and joins neighbouring launches, so that threads can share those.
void tidy(Controls& controls, std::vector<Launch>& launches) {
  Controls kept;
  for (Control& control : controls) {
    for (Controls& body : control.bodies) tidy(body, launches);
    if (control.kind == Kind::kCopy && (control.first == control.second || control.first == Control::kNothing))
      continue;
    const auto is_called = [&](const Control& one) {
      return one.kind == Kind::kLaunch && !launches[one.first].is_inlined && !launches[one.first].host;
    };
    if (is_called(control) && !kept.empty() && is_called(kept.back())) {
      kept.back().second = control.second;
      continue;
    }
    if (control.kind == Kind::kLaunch) launches[control.first].joins_previous = false;
    kept.push_back(std::move(control));
  }
  controls = std::move(kept);
}

// The runtime does the sets and the late copies, and sees no Control.
void note_buffers_for_the_runtime(const Controls& controls, Plan& plan) {
  for (const Control& control : controls) {
    for (const Controls& body : control.bodies) note_buffers_for_the_runtime(body, plan);
    if (control.late_copy >= 0) {
      plan.late_copies[control.late_copy].from = control.first;
      plan.late_copies[control.late_copy].to = control.second;
    }
    if (control.kind != Kind::kSet) continue;
    PlannedSet& set = plan.sets[control.second];
    set.source = control.first;
    std::set<int> symbols;
    for (const Index& symbol : set.sizes.symbols) symbols.insert(symbol.as_atom()->id);
    const auto changes = [&](const Index& size) { return uses_any(size, symbols); };
    for (int id = 0; id < std::ssize(plan.buffers) && !symbols.empty(); ++id) {
      if (std::ranges::any_of(plan.buffers[id].sizes, changes)) set.refills.push_back(id);
    }
  }
}

// Puts the plans of a program's graphs together. Each variable is a buffer, and each assignment a copy.
class PlanJoiner {
 public:
  PlanJoiner(const Program& program, const Machine& machine, const GraphPlanner& plan_graph)
      : program_(program), machine_(machine), plan_graph_(plan_graph) {}

  Plan run(std::span<const Alias> alias_requests) {
    plan_ = plan_graph_(program_.graph, alias_requests);
    std::ranges::copy(program_.size_limits, std::back_inserter(plan_.size_limits));
    plan_.has_late_outputs = std::ranges::any_of(program_.graph.outputs, [&](const Tensor& output) {
      return std::ranges::any_of(output.shape(), [&](const Index& size) { return is_set(size); });
    });
    std::vector<int> copied_outputs;
    for (int id = 0; id < std::ssize(plan_.buffers); ++id) {
      Buffer& buffer = plan_.buffers[id];
      if (buffer.overwrites >= program_.first_variable) buffer.overwrites = -1;
      const bool is_input = buffer.home == Home::kInput;
      const bool is_variable = is_input && buffer.index >= program_.first_variable;
      if (is_variable) buffer.home = std::ranges::count(plan_.outputs, id) > 0 ? Home::kOutput : Home::kTemporary;
      buffer.is_late = is_late(buffer);
      if (is_variable && buffer.home == Home::kOutput && buffer.is_late) {
        copied_outputs.push_back(id);
      } else if (is_input) {
        buffer_of_input_[buffer.index] = id;
      }
    }
    std::vector<Launch> last = std::exchange(plan_.launches, {});
    for (Launch& launch : last) note_late_sizes(launch);
    plan_.control = controls_for(program_.statements, nullptr);
    for (const int id : copied_outputs) {
      const Buffer output = plan_.buffers[id];
      const int variable = add_buffer({Home::kInput, output.type, output.elements, output.index});
      plan_.control.push_back(copy(variable, id, output.elements));
    }
    choose_inlined();
    number(plan_.control);
    plan_.controlled = plan_.launches.size();
    plan_.commit += plan_.controlled;
    std::ranges::move(last, std::back_inserter(plan_.launches));
    return std::move(plan_);
  }

 private:
  struct Loop {
    int depth;
    bool commits;
    std::set<int> assigned = {};
    Controls before = {};
  };

  bool is_set(const Index& size) const { return uses_any(size, set_symbols_); }
  bool is_late(const Buffer& buffer) const {
    return buffer.home == Home::kOutput ? plan_.has_late_outputs
                                        : buffer.home == Home::kTemporary && is_set(buffer.elements);
  }

  // Buffers of different sizes may become one, so each launch keeps its own needs.
  void note_late_sizes(Launch& launch) const {
    const auto is_late_buffer = [&](int id) { return plan_.buffers[id].is_late; };
    if (std::ranges::any_of(launch.buffers, is_late_buffer)) {
      for (const int id : launch.buffers)
        launch.late_bytes.push_back(plan_.buffers[id].elements * size_of(plan_.buffers[id].type));
    }
    launch.is_resized =
        !launch.late_bytes.empty() || is_set(launch.work) || is_set(launch.tasks) ||
        std::ranges::any_of(launch.kernel.scratch_bytes, [&](const Index& size) { return is_set(size); });
    launch.joins_previous &= !launch.is_resized;
  }

  Controls controls_for(const Statements& statements, Loop* loop) {
    Controls controls;
    for (const Statement& statement : statements) {
      if (const auto* assign = std::get_if<Assign>(&statement.what)) {
        const auto next_loop =
            std::find_if(&statement, statements.data() + statements.size(),
                         [](const Statement& later) { return std::holds_alternative<While>(later.what); });
        const bool is_before_a_loop = loop == nullptr && next_loop != statements.data() + statements.size();
        is_before_a_loop ? add_entry(*assign, std::get<While>(next_loop->what), controls)
                         : add_assignment(*assign, loop, controls);
      } else if (const auto* repeated = std::get_if<While>(&statement.what)) {
        Loop inner{loop == nullptr ? 1 : loop->depth + 1, repeated->commits, assigned_in(repeated->body)};
        Control control{
            Kind::kWhile, buffer_of(repeated->condition), 0, {controls_for(repeated->body, &inner)}, repeated->commits};
        std::ranges::move(inner.before, std::back_inserter(controls));
        controls.push_back(std::move(control));
      } else if (const auto* host = std::get_if<Host>(&statement.what)) {
        Launch launch{
            .kernel = {}, .buffers = {}, .tasks = 1, .work = 1, .results = host->variables.size(), .host = host->call};
        for (const Tensor& operand : host->reads)
          launch.buffers.push_back(add_buffer(buffer_for(operand, /*is_output=*/false)));
        for (const Tensor& variable : host->variables) launch.buffers.push_back(buffer_of(variable));
        add_launch(std::move(launch), 0, controls);
      } else if (const auto* set = std::get_if<Set>(&statement.what)) {
        controls.push_back({Kind::kSet, set->source ? buffer_of(set->source) : Control::kNothing,
                            static_cast<int>(plan_.sets.size())});
        plan_.sets.push_back({set->sizes, static_cast<int>(plan_.failures.size())});
        std::ranges::copy(set->failures, std::back_inserter(plan_.failures));
      } else {
        const auto& [choice, cases] = std::get<Branch>(statement.what);
        Control control{Kind::kBranch, buffer_of(choice)};
        for (const Statements& inner : cases) control.bodies.push_back(controls_for(inner, loop));
        controls.push_back(std::move(control));
      }
    }
    return controls;
  }

  // What each iteration gives to the variable. It is null if that happens in a branch, an inner loop or a host call.
  static Tensor next_value(const While& loop, const Tensor& variable) {
    for (const Statement& statement : loop.body) {
      const auto* assign = std::get_if<Assign>(&statement.what);
      if (Tensor next = assign == nullptr ? Tensor() : rewrite::value_of(*assign, variable)) return next;
    }
    return {};
  }

  // Whether the key moves on in each iteration, and so is unlikely to name one row twice. It must be plain arithmetic
  // on a variable that counts. Earlier statements of the loop may have done a part of that arithmetic.
  static bool follows_a_counter(const Expr& key, const While& loop) {
    constexpr std::array kPlain{Op::kConstant, Op::kIndex, Op::kLoad, Op::kCast, Op::kAdd, Op::kSub, Op::kMul};
    const auto is_plain = [&](const Expr& node) { return std::ranges::count(kPlain, node->op) > 0; };
    std::set<int> unvisited = assigned_in(loop.body);
    std::vector<std::pair<Tensor, Tensor>> pending{{Tensor(), map({}, [&](const Indices&) { return key; })}};
    bool has_counter = false;
    while (!pending.empty()) {
      const auto [variable, value] = pending.back();
      pending.pop_back();
      if (!value) return false;
      for (const Tensor& tensor : tensors_in_order({{value}, {}})) {
        if (element_count(tensor.shape()) != 1) return false;
        if (tensor->body && !std::ranges::all_of(nodes_in(tensor->body), is_plain)) return false;
        has_counter |= variable && tensor == variable && tensor != value;
        if (tensor->kind == TensorKind::kInput && unvisited.erase(tensor->id) > 0)
          pending.emplace_back(tensor, next_value(loop, tensor));
      }
    }
    return has_counter;
  }

  static bool fills_each_row(const While& loop, const Tensor& list) {
    const Tensor next = next_value(loop, list);
    if (!next || !rewrite::iterates_once_for_each_row(loop, list)) return false;
    const Tensor write = viewed_by(next);
    if (!scatter_base(write)) return write->is_computed();
    return extents_of(write->axes)[2] != 1 || follows_a_counter(scatter_key(write), loop);
  }

  // Large zeros for a list that the loop may fill only in part. No kernel writes those, since it would touch every
  // page.
  static bool is_mostly_zeros(const Tensor& variable, const Tensor& value, const While& loop) {
    if (value.rank() == 0 || fills_each_row(loop, variable)) return false;
    const Tensor zeros = viewed_by(value);
    const Index bytes = element_count(value.shape()) * size_of(value.type());
    return zeros->kind == TensorKind::kMap && zeros->body.is_constant() && zeros->body->constant.bits() == 0 &&
           (!bytes.is_constant() || bytes.constant_term() >= kLeastUntouchedBytes);
  }

  void add_entry(const Assign& all, const While& loop, Controls& controls) {
    Assign computed{{{}, all.graph.checks}, {}};
    Controls clears;
    for (size_t output = 0; const Tensor& variable : all.variables) {
      const Tensor& value = all.graph.outputs[output++];
      if (!is_set(element_count(variable.shape())) && is_mostly_zeros(variable, value, loop)) {
        clears.push_back({Kind::kCopy, Control::kZeros, buffer_of(variable)});
      } else {
        computed.graph.outputs.push_back(value);
        computed.variables.push_back(variable);
      }
    }
    if (!computed.variables.empty() || !computed.graph.checks.empty()) add_assignment(computed, nullptr, controls);
    std::ranges::move(clears, std::back_inserter(controls));
  }

  void add_assignment(const Assign& assign, Loop* loop, Controls& controls) {
    // Elsewhere a failure voids all variables, so no overwrite has to wait for a check.
    Graph graph = assign.graph;
    if (loop == nullptr || !loop->commits)
      std::ranges::copy(std::exchange(graph.checks, {}), std::back_inserter(graph.outputs));
    // To the passes, what the loop leaves alone is a weight. They then make preparations of what follows from it.
    const auto for_passes = [&](const Tensor& input) {
      return loop->assigned.contains(input->id) ? input : weight(input->id, input.type(), input.shape());
    };
    if (loop != nullptr) graph = with_inputs(graph, for_passes);
    std::vector<Alias> requests;
    for (int output = 0; const Tensor& variable : assign.variables) requests.push_back({output++, variable->id});
    Plan part = plan_graph_(graph, requests);
    std::ranges::copy(part.size_limits, std::back_inserter(plan_.size_limits));

    std::vector<int> ids;
    for (const Buffer& buffer : part.buffers) ids.push_back(add_buffer(buffer));
    const auto add_check = [&](int id, const std::string& failure) {
      controls.push_back({Kind::kCheck, ids[id], static_cast<int>(plan_.failures.size())});
      plan_.failures.push_back(failure);
    };
    const auto add_checks = [&] {
      for (size_t at = 0; const int id : std::exchange(part.checks, {})) add_check(id, part.failures[at++]);
    };
    for (size_t at = 0; Launch & launch : part.launches) {
      if (at++ == part.commit) add_checks();
      for (int& id : launch.buffers) id = ids[id];
      if (launch.base >= 0) launch.base = ids[launch.base];
      const bool is_hoisted = loop != nullptr && launch.is_preparation;
      const int depth = loop == nullptr ? 0 : loop->depth;
      add_launch(std::move(launch), is_hoisted ? depth - 1 : depth, is_hoisted ? loop->before : controls);
    }
    for (size_t at = 0; const int id : std::span(part.outputs).subspan(assign.variables.size()))
      add_check(id, failure_of(assign.graph.checks[at++]));
    add_checks();

    // One variable may get the old value of another, so all are read before any is written.
    Controls writes;
    for (size_t output = 0; const Tensor& variable : assign.variables) {
      const Index elements = element_count(assign.graph.outputs[output].shape());
      const int from = ids[part.outputs[output++]];
      const int to = buffer_of(variable);
      if (from == to) continue;
      const int saved = add_buffer({Home::kTemporary, variable.type(), plan_.buffers[to].elements});
      controls.push_back(copy(from, saved, elements));
      writes.push_back(copy(saved, to, elements));
    }
    std::ranges::move(writes, std::back_inserter(controls));
  }

  void add_launch(Launch launch, int depth, Controls& controls) {
    const auto lasts = [&](int id) {
      return plan_.buffers[id].home == Home::kInput || plan_.buffers[id].home == Home::kConstant ||
             prepared_.contains(id);
    };
    note_late_sizes(launch);
    const auto results = launch.buffers.end() - static_cast<int>(launch.results);
    launch.is_preparation = launch.is_preparation && std::all_of(launch.buffers.begin(), results, lasts);
    if (launch.is_preparation) prepared_.insert(results, launch.buffers.end());
    // The copy of a scatter's base becomes a statement, which goes away if nothing else needs the base.
    if (launch.base >= 0 && !launch.reads_base && !lasts(launch.base)) {
      controls.push_back(copy(launch.base, launch.buffers.back(), plan_.buffers[launch.base].elements));
      std::ranges::replace(launch.buffers, std::exchange(launch.base, -1), int{launch.buffers.back()});
    }
    controls.push_back({Kind::kLaunch, static_cast<int>(launches_.size())});
    launches_.emplace_back(std::move(launch), depth);
  }

  Control copy(int from, int to, const Index& elements) {
    Control control{Kind::kCopy, unassigned_.contains(from) ? Control::kNothing : from, to};
    if (plan_.buffers[from].is_late || plan_.buffers[to].is_late) {
      control.late_copy = static_cast<int>(plan_.late_copies.size());
      plan_.late_copies.push_back({elements * size_of(plan_.buffers[to].type)});
    }
    return control;
  }

  int buffer_of(const Tensor& variable) {
    return add_buffer({Home::kInput, variable.type(), element_count(variable.shape()), variable->id});
  }

  int add_buffer(Buffer buffer) {
    const auto id = static_cast<int>(plan_.buffers.size());
    const bool is_variable = buffer.home == Home::kInput && buffer.index >= program_.first_variable;
    if (buffer.home == Home::kInput) {
      const auto [known, is_new] = buffer_of_input_.try_emplace(buffer.index, id);
      if (is_variable && !assigned_.contains(buffer.index)) unassigned_.insert(known->second);
      if (!is_new) return known->second;
    }
    if (buffer.literal) {
      if (const auto [known, is_new] = constants_.try_emplace(buffer.content, id); !is_new) return known->second;
      buffer.home = Home::kConstant;
    }
    if (is_variable || buffer.home == Home::kOutput) buffer.home = Home::kTemporary;
    buffer.overwrites = -1;
    buffer.is_late = is_late(buffer);
    plan_.buffers.push_back(std::move(buffer));
    return id;
  }

  // A call of a kernel costs more than a small one's work, and keeps its operands out of registers.
  void choose_inlined() {
    constexpr size_t kMostInlined = 256;         // LLVM's time grows faster than a function.
    constexpr int64_t kMostScratchBytes = 1024;  // It is on the stack.
    std::multimap<int, Launch*, std::greater<>> by_depth;
    for (auto& [launch, depth] : launches_) {
      const auto is_small = [](const Index& bytes) {
        return bytes.is_constant() && bytes.constant_term() <= kMostScratchBytes;
      };
      const bool is_plain = !launch.kernel.routine && !launch.is_preparation && launch.base < 0 && !launch.is_resized;
      const bool is_short = launch.work.is_constant() && typical_cycles(launch) < 10 * machine_.costs.kernel;
      if (depth > 0 && is_plain && is_short && std::ranges::all_of(launch.kernel.scratch_bytes, is_small))
        by_depth.emplace(depth, &launch);
    }
    for (size_t count = 0; const auto& [depth, launch] : by_depth) launch->is_inlined = count++ < kMostInlined;
  }

  void number(Controls& controls) {
    for (Control& control : controls) {
      for (Controls& body : control.bodies) number(body);
      if (control.kind != Kind::kLaunch) continue;
      plan_.launches.push_back(std::move(launches_[control.first].first));
      control.second = static_cast<int>(plan_.launches.size());
      control.first = control.second - 1;
    }
  }

  const Program& program_;
  const Machine& machine_;
  const GraphPlanner& plan_graph_;
  Plan plan_;
  std::vector<std::pair<Launch, int>> launches_;               // With the number of loops around each.
  std::set<int> assigned_ = assigned_in(program_.statements);  // Variables.
  std::set<int> set_symbols_ = symbols_set_in(program_.statements);
  std::map<int, int> buffer_of_input_;
  HashMap<int> constants_;
  // Buffers.
  std::set<int> unassigned_;
  std::set<int> prepared_;
};

}  // namespace

Plan plan_program(const Program& program, const Machine& machine, std::span<const Alias> alias_requests,
                  const GraphPlanner& plan_graph) {
  if (program.statements.empty()) return plan_graph(program.graph, alias_requests);
  Plan plan = PlanJoiner(program, machine, plan_graph).run(alias_requests);
  const std::multimap<size_t, int> uses = coalesce_buffers(plan);
  form_batches(plan, machine);
  tidy(plan.control, plan.launches);
  if (plan.commits_iterations()) carry_in_the_inputs(plan, alias_requests);
  require_small_writes_in_place(plan, program, alias_requests);
  if (plan.controlled < plan.launches.size()) plan.launches[plan.controlled].joins_previous = false;
  plan.slots.clear();
  for (Buffer& buffer : plan.buffers) buffer.index = buffer.home == Home::kTemporary ? 0 : buffer.index;
  assign_slots(plan, uses);
  note_buffers_for_the_runtime(plan.control, plan);
  return plan;
}

}  // namespace xlalite::plan
