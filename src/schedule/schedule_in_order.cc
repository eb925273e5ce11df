// Kernels with one loop that must run in order. The loops inside it are vectorised as usual.
#include <algorithm>

#include "ir/rewrite.h"
#include "ir/verify.h"
#include "schedule/cost.h"
#include "schedule/schedule.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

class OrderedKernel {
 public:
  OrderedKernel(const Tensor& tensor, const Machine& machine) : tensor_(tensor), machine_(machine) {
    result_.arguments = tensor->operands;
    result_.arguments.push_back(tensor);
    result_.kernel.arguments = static_cast<int>(result_.arguments.size());
  }

  Scheduled run() {
    if (tensor_->kind == TensorKind::kScan) scan();
    if (tensor_->kind == TensorKind::kScatter) scatter();
    if (tensor_->kind == TensorKind::kCall) call();
    verify(result_.kernel);
    return std::move(result_);
  }

 private:
  // A task has a few rows, whose chains overlap, or a strip of columns.
  void scan() {
    const int64_t rows_per_task = typical(tensor_.dim(2)) < 8 ? 4 : 1;
    constexpr int64_t kColumnsPerTask = 512;
    const Indices grid = axes_of({ceil_div(tensor_.dim(0), rows_per_task), ceil_div(tensor_.dim(2), kColumnsPerTask)});
    const Index first_row = grid[0] * rows_per_task;
    const Index first_column = grid[1].as_atom()->extent() == 1 ? 0 : grid[1] * kColumnsPerTask;
    const Index step = Index::axis(2, tensor_.dim(1) - 1);
    const Indices inner = axes_of(
        {min(rows_per_task, tensor_.dim(0) - first_row), min(kColumnsPerTask, tensor_.dim(2) - first_column)}, 3);
    const auto at = [&](const Index& k) { return Indices{first_row + inner[0], k, first_column + inner[1]}; };
    const auto element = [&](const Index& k) { return flat(tensor_->body, at(k)); };

    result_.kernel.grid = grid;
    result_.kernel.body = vectorize({inner, 2, {{place(tensor_, at(0)), element(0), std::nullopt}}}, grid, machine_);
    const Expr next = apply(tensor_->fold, {stored(at(step)), element(step + 1)});
    const FlatNest later{inner, 2, {{place(tensor_, at(step + 1)), next, std::nullopt}}};
    result_.kernel.body.push_back({Loop{step, vectorize(later, {grid[0], grid[1], step}, machine_), {}}});
  }

  // Each task owns a range of rows and reads all keys, so the order of a sum does not depend on the threads.
  void scatter() {
    const Index& rows = tensor_.dim(0);
    const Index& columns = tensor_.dim(1);
    constexpr int64_t kColumnsForATask = 8;  // With fewer for each, reading the keys is most of the work.
    const int64_t tasks = std::clamp<int64_t>(typical(columns) / kColumnsForATask, 1, machine_.cores);
    const Indices grid = axes_of({tasks});
    const Index share = ceil_div(rows, tasks);
    const Index first = tasks == 1 ? 0 : min(grid[0] * share, rows);
    const Index count = min(share, rows - first);

    result_.kernel.grid = grid;
    const Indices own = axes_of({count, columns}, 1);
    if (!scatter_base(tensor_)) {  // Else the runtime copies that, unless the result takes its place.
      const Expr start = flat(scatter_start(tensor_), {first + own[0], own[1], 0});
      result_.kernel.body =
          vectorize({own, 2, {{place(tensor_, {first + own[0], own[1]}), start, std::nullopt}}}, grid, machine_);
    }

    const Index updates = tensor_->axes[2].as_atom()->extent();
    const Index k = Index::axis(1, updates);
    const auto key = [&](const Index& update) { return flat(scatter_key(tensor_), {0, 0, update}); };
    const auto if_own = [&](const Index& update, Block body) -> KernelStatement {
      const Expr is_own = (key(update) >= index_value(first)) & (key(update) < index_value(first + count));
      return {Loop{Index::axis(2, Index::of_value(is_own)), std::move(body), {}}};
    };
    const Index column = Index::axis(3, columns);
    const Indices at = {Index::of_value(key(k)), column};
    const Expr sum = scattered(tensor_->fold, stored(at), flat(scatter_value(tensor_), {0, column, k}));
    Block body = {
        if_own(k, vectorize({{column}, 1, {{place(tensor_, at), sum, std::nullopt}}}, {grid[0], k}, machine_))};
    constexpr int64_t kUpdatesAhead = 16;  // They take about as long as a row from memory.
    const Index later = min(k + kUpdatesAhead, updates - 1);
    if (Block prefetches = prefetches_of_rows(key(later), later);
        !prefetches.empty() && typical(updates) > 4 * kUpdatesAhead)
      body.insert(body.begin(), if_own(later, std::move(prefetches)));
    result_.kernel.body.push_back({Loop{k, std::move(body), {}}});
  }

  // For the start of each row of a large table that the update reads or writes at a place from data.
  Block prefetches_of_rows(const Expr& key, const Index& update) const {
    constexpr int64_t kLineBytes = 64;
    constexpr int64_t kMostLines = 4;  // The processor finds the rest.
    std::vector<Prefetch> starts = {{place(tensor_, {Index::of_value(key), 0}), true}};
    for (const Expr& read : loads_in(flat(scatter_value(tensor_), {0, 0, update}))) {
      if (read->indices[0].reads_data() && read->operands[0].is_true())
        starts.push_back({{read->source, read->indices[0]}, false});
    }
    Block prefetches;
    for (const auto& [start, is_for_writing] : starts) {
      if (bytes_of(start.buffer) <= static_cast<double>(machine_.l2_bytes)) continue;
      const int64_t line = kLineBytes / size_of(start.buffer.type());
      for (int64_t ahead = 0; ahead < std::min(typical(tensor_.dim(1)), kMostLines * line); ahead += line)
        prefetches.emplace_back().what = Prefetch{{start.buffer, start.offset + ahead}, is_for_writing};
    }
    return prefetches;
  }

  void call() {
    result_.kernel.grid = axes_of({tensor_.dim(0)});
    result_.kernel.routine = {tensor_->routine, tensor_->operands[0].type()};
    result_.kernel.scratch_bytes = {row_of(tensor_->routine).scratch_bytes(tensor_->operands.back()->sizes)};
  }

  Place place(const Tensor& tensor, const Indices& position) const {
    const auto id = std::ranges::find(result_.arguments, tensor) - result_.arguments.begin();
    return {input(static_cast<int>(id), tensor.type(), {element_count(tensor.shape())}),
            flat_offset(position, tensor.shape())};
  }

  Expr stored(const Indices& position) const {
    const auto [buffer, offset] = place(tensor_, position);
    return buffer({offset});
  }

  Expr flat(const Expr& expr, const Indices& position) const {
    const auto read = [&](const Tensor& source, const Indices& at, const Expr& guard) {
      const auto [buffer, offset] = place(source, at);
      return load(buffer, {offset}, guard);
    };
    return Rewriter({.leaf = replacing(tensor_->axes, position), .load = read})(expr);
  }

  const Tensor& tensor_;
  const Machine& machine_;
  Scheduled result_;
};

}  // namespace

Scheduled schedule_in_order(const Tensor& tensor, const Machine& machine) {
  return OrderedKernel(tensor, machine).run();
}

}  // namespace xlalite::schedule
