#include "report/describe.h"

#include <algorithm>
#include <set>

#include "ir/print.h"
#include "ir/rewrite.h"

namespace xlalite::report {
namespace {

constexpr size_t kMostListed = 4;

struct Survey {
  void visit(const ir::Block& block) {
    for (const ir::KernelStatement& statement : block) std::visit(*this, statement.what);
  }

  void operator()(const ir::Loop& loop) { visit(loop.body.empty() ? loop.interior : loop.body); }
  void operator()(const ir::Update& update) { note(update.value); }
  void operator()(const ir::Prefetch&) {}

  void operator()(const ir::Store& store) { note(store.value); }
  void operator()(const ir::Multiply&) { note("matrix product"); }

  void operator()(const ir::Reduction& reduction) {
    visit(reduction.body);
    for (const ir::Accumulator& accumulator : reduction.accumulators) note(text("reduce {}", accumulator.fold));
  }

  void note(const ir::Expr& value) {
    for (const ir::Expr& node : ir::nodes_in(value)) {
      if (node->reads_data && node->op != ir::Op::kLoad) note(node->op == ir::Op::kTerm ? "mul" : to_text(node->op));
    }
  }

  void note(std::string_view operation) {
    if (std::ranges::find(operations, operation) == operations.end()) operations.emplace_back(operation);
  }

  std::vector<std::string> operations;
};

// Without the calls of functions that TensorFlow has inlined, whose names say nothing.
std::string_view without_calls(std::string_view op) {
  const size_t call = op.rfind("PartitionedCall");
  return call == std::string_view::npos ? op : op.substr(op.find('/', call) + 1);
}

std::string listed(std::vector<std::string> names) {
  std::set<std::string> seen;
  std::erase_if(names, [&](const std::string& name) { return name.empty() || !seen.insert(name).second; });
  if (names.size() <= kMostListed) return join(names);
  return text("{} and {} more", join(std::span(names).first(kMostListed)), names.size() - kMostListed);
}

std::string lines_of_ops(const ir::Launch& launch) {
  return join(launch.labels, "", [](const auto& label) { return label ? text("\n{}", label->op) : std::string(); });
}

}  // namespace

std::string describe(const ir::Launch& launch, const ir::Plan& plan) {
  if (launch.host) return "";
  Survey survey;
  survey.visit(launch.kernel.body);
  if (launch.kernel.routine) survey.note(row_of(launch.kernel.routine->first).name);
  std::vector<std::string> ops;
  std::vector<std::string> results;
  for (size_t left = launch.labels.size(); const std::shared_ptr<const ir::Label>& label : launch.labels) {
    if (label) ops.emplace_back(without_calls(label->op));
    if (left-- > launch.results) continue;
    const ir::Buffer& buffer = plan.buffers[launch.buffers.end()[-1 - static_cast<int>(left)]];
    if (label && !label->result.empty() && !launch.is_preparation) {
      results.push_back(label->result);
    } else if (launch.is_resized && !buffer.elements.is_constant()) {
      results.push_back(text("{}[?]", buffer.type));
    } else {
      results.push_back(text("{}[{}]", buffer.type, example(buffer.elements)));
    }
  }
  return text("{}: {} -> {}", ops.empty() ? "inputs" : listed(ops),
              survey.operations.empty() ? "copy" : join(survey.operations), listed(results));
}

std::vector<std::string> with_their_ops(std::vector<std::string> descriptions, const ir::Plan& plan) {
  for (size_t at = 0; at < plan.launches.size(); ++at) {
    const ir::Launch& launch = plan.launches[at];
    if (!launch.host) (launch.is_inlined ? descriptions.back() : descriptions[at]) += lines_of_ops(launch);
  }
  return descriptions;
}

}  // namespace xlalite::report
