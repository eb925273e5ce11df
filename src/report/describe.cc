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

// The scope that the op was made in, which for Keras is its layer; or else the op.
std::string_view layer_of(std::string_view op) {
  const std::string_view scope = op.substr(0, op.rfind('/'));
  const std::string_view layer = scope.substr(scope.rfind('/') + 1);
  const bool is_tensorflows = layer.find("PartitionedCall") != std::string_view::npos || layer.starts_with("while") ||
                              layer.starts_with("cond") || layer == "gradient_tape";
  return is_tensorflows ? op.substr(op.rfind('/') + 1) : layer;
}

std::string listed(std::vector<std::string> names) {
  std::set<std::string> seen;
  std::erase_if(names, [&](const std::string& name) { return name.empty() || !seen.insert(name).second; });
  if (names.size() <= kMostListed) return join(names);
  return text("{} and {} more", join(std::span(names).first(kMostListed)), names.size() - kMostListed);
}

}  // namespace

std::string describe(const ir::Launch& launch, const ir::Plan& plan) {
  if (launch.host) return "";
  Survey survey;
  survey.visit(launch.kernel.body);
  if (launch.kernel.routine) survey.note(row_of(launch.kernel.routine->first).name);
  std::vector<std::string> layers;
  std::vector<std::string> results;
  for (size_t left = launch.labels.size(); const std::shared_ptr<const ir::Label>& label : launch.labels) {
    if (label) layers.emplace_back(layer_of(label->op));
    if (left-- > launch.results) continue;
    const ir::Buffer& buffer = plan.buffers[launch.buffers.end()[-1 - static_cast<int>(left)]];
    const bool is_known = label && !label->result.empty() && !launch.is_preparation;
    results.push_back(is_known ? label->result : text("{}[{}]", buffer.type, example(buffer.elements)));
  }
  return text("{}: {} -> {}", layers.empty() ? "inputs" : listed(layers),
              survey.operations.empty() ? "copy" : join(survey.operations), listed(results));
}

}  // namespace xlalite::report
