#include <algorithm>

#include "ir/rewrite.h"
#include "rewrite/loop_passes.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;

// Whether the key is 0 in the first iteration, and one more in each next.
bool counts_up(const Expr& key, const Assign& entry, const Assign& body) {
  const Expr& read = key->op == Op::kCast ? key->operands[0] : key;
  const auto never_wraps = [](const Expr& value) { return is_integer(value.type()) && size_of(value.type()) >= 4; };
  if (read->op != Op::kLoad || read->source.rank() != 0 || !never_wraps(read) || !never_wraps(key)) return false;
  const Tensor first = value_of(entry, read->source);
  const Tensor next = value_of(body, read->source);
  if (!first || !next || next->kind != TensorKind::kMap || next->body != read + 1.0) return false;
  return first->kind == TensorKind::kSizes ? first->sizes[0] == 0 : first({}) == constant(read.type(), 0);
}

bool is_overwritten(const Tensor& list, const Assign& entry, const While& loop, const Assign& body) {
  const Tensor next = value_of(body, list);
  const Tensor write = next ? viewed_by(next) : next;
  if (!write || !scatter_base(write) || viewed_by(scatter_base(write)) != list || write->fold != Op::kPut ||
      extents_of(write->axes)[2] != 1 || reads_its_base(write) || !iterates_once_for_each_row(loop, write))
    return false;
  // The list goes through views to the write, and through views on to its variable. Nothing else may read those.
  HashMap<int> readers = count_readers(body.graph);
  for (const auto& [last, first] : {std::pair(next, write), std::pair(scatter_base(write), list)}) {
    for (Tensor link = last;; link = Tensor(link->operands[0])) {
      if (readers[link.hash()] != 1) return false;
      if (link == first) break;
    }
  }
  return counts_up(scatter_key(write), entry, body);
}

}  // namespace

Program skip_overwritten_zeros(Program program) {
  int next_variable = first_unused_variable(program);
  rewrite_loops(program.statements, [&](While& loop, Statements& before, Statements& /*after*/) {
    auto* entry = before.empty() ? nullptr : std::get_if<Assign>(&before.back().what);
    const auto* body = loop.body.size() == 1 ? std::get_if<Assign>(&loop.body[0].what) : nullptr;
    if (entry == nullptr || body == nullptr || loop.commits) return;
    for (size_t at = 0; at < entry->variables.size(); ++at) {
      const Tensor& list = entry->variables[at];
      if (entry->graph.outputs[at]->is_computed() && is_overwritten(list, *entry, loop, *body))
        entry->graph.outputs[at] = input(next_variable++, list.type(), list.shape());
    }
  });
  return program;
}

}  // namespace xlalite::rewrite
