#include "report/describe.h"

#include <algorithm>
#include <set>

#include "ir/print.h"
#include "ir/rewrite.h"

namespace xlalite::report {
namespace {

constexpr size_t kMostListedBuffers = 6;

struct Survey {
  void visit(const ir::Block& block) {
    for (const ir::Statement& statement : block) std::visit(*this, statement.what);
  }

  void operator()(const ir::Loop& loop) { visit(loop.body.empty() ? loop.interior : loop.body); }
  void operator()(const ir::Update& update) { note(update.value); }
  void operator()(const ir::Prefetch&) {}

  void operator()(const ir::Store& store) {
    note(store.value);
    written.insert(store.target.buffer->id);
  }

  void operator()(const ir::Multiply& product) {
    note("matrix product");
    written.insert(product.result.buffer->id);
  }

  void operator()(const ir::Reduction& reduction) {
    visit(reduction.body);
    for (const ir::Accumulator& accumulator : reduction.accumulators) {
      note(text("reduce {}", accumulator.fold));
      written.insert(accumulator.target.buffer->id);
    }
  }

  void note(const ir::Expr& value) {
    for (const ir::Expr& node : ir::nodes_in(value)) {
      if (node->reads_data && node->op != ir::Op::kLoad) note(to_text(node->op));
    }
  }

  void note(std::string_view operation) {
    if (std::ranges::find(operations, operation) == operations.end()) operations.emplace_back(operation);
  }

  std::vector<std::string> operations;
  std::set<int> written;
};

std::string listed(const std::vector<std::string>& buffers) {
  if (buffers.empty()) return "nothing";
  return buffers.size() > kMostListedBuffers ? text("{} tensors", buffers.size()) : join(buffers);
}

}  // namespace

std::string describe(const ir::Launch& launch, const ir::Plan& plan) {
  Survey survey;
  survey.visit(launch.kernel.body);
  std::vector<std::string> read;
  std::vector<std::string> written;
  for (int argument = 0; const int id : launch.buffers) {
    const ir::Buffer& buffer = plan.buffers[id];
    (survey.written.contains(argument++) ? written : read).push_back(text("{}[{}]", buffer.type, buffer.elements));
  }
  if (survey.written.empty()) return "a routine of the runtime on " + listed(read);
  return text("{}: {} -> {}", survey.operations.empty() ? "copy" : join(survey.operations), listed(read),
              listed(written));
}

}  // namespace xlalite::report
