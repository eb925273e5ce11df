#include <ranges>

#include "ir/rewrite.h"
#include "schedule/live_part.h"
#include "schedule/schedule.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

Block inside(const Indices& loops, Block block) {
  for (const Index& axis : loops | std::views::reverse) {
    if (axis.as_atom()->extent() != 1) block = {{Loop{axis, std::move(block), {}}}};
  }
  return block;
}

// The number of the point that the loops are at.
Index count_along(Indices loops) {
  const Shape extents = extents_of(loops);
  for (size_t k = 0; k < loops.size(); ++k) loops[k] = extents[k] == 1 ? 0 : loops[k];
  return flat_offset(loops, extents);
}

}  // namespace

Block schedule_product(const Product& product, const TaskLoops& task, const Buffers& buffers, const Machine& machine) {
  const Tensor& tensor = product.tensor;
  const Indices rows = part(task.loops, product.first_row, product.end_of_rows);
  const Indices columns = part(task.loops, product.first_column, tensor.rank());
  const Indices blocks = part(task.loops, tensor.rank(), product.first_of_depth);
  const Indices depth = part(task.loops, product.first_of_depth, product.end_of_depth());
  const Indices group = tail(task.loops, product.end_of_depth());
  Rewriter to_flat = buffers.flattening(tensor->axes, task.position);
  const auto at_start = [](Index offset, std::initializer_list<Indices> runs) {
    for (Indices run : runs) {
      // A loop of one step is in no index, and the grid may use its id.
      std::erase_if(run, [](const Index& axis) { return axis.as_atom()->extent() == 1; });
      offset = Rewriter({.leaf = replacing(run, Indices(run.size()))})(offset);
    }
    return offset;
  };

  const Place left = buffers.place_of(product.left->source, to_flat(product.left->indices));
  const Place right = buffers.place_of(product.right->source, to_flat(product.right->indices));
  const Place result = buffers.place_of(tensor, part(task.position, 0, tensor.rank()));
  Indices next_row = part(task.position, 0, tensor.rank());
  next_row[product.end_of_rows - 1] = next_row[product.end_of_rows - 1] + 1;

  const Indices table_loops = joined({blocks, rows});
  const Index block_count = element_count(extents_of(blocks));
  const Tensor starts = buffers.add_scratch(
      DType::kI64, block_count * element_count(part(task.room, product.first_row, product.end_of_rows)));
  const Expr start =
      select(to_flat(product.left->operands[0]), index_value(at_start(left.offset, {depth, group})), -1.0);
  Block block = inside(table_loops, {{Store{{starts, count_along(table_loops)}, start}}});

  // The iterations of a run of loops that some row needs, in whole units.
  const auto needed_of = [&](const Indices& run, int unit) {
    const Index all = element_count(extents_of(run));
    const std::optional<Index> count = run.size() == 1 ? live_count(to_flat(product.is_live), run[0]) : std::nullopt;
    const auto has_axis = [&](const Index& axis) { return (count->axes() & axis.axes()) != 0; };
    if (!count || !blocks.empty() || std::ranges::any_of(joined({columns, depth, group}), has_axis)) return all;
    const Place most{buffers.add_scratch(DType::kI64, 1), 0};
    block.push_back({Reduction{{{Op::kMax, most}}, inside(rows, {{Update{0, index_value(*count)}}})}});
    return min(ceil_div(max(Index::of_value(most.buffer({0})), 1), unit) * unit, all);
  };
  const int panel = panel_of(product, machine);
  const Index live_columns = needed_of(columns, panel);
  const Index live_depth = needed_of(depth, 1);
  const RightStrides steps = right_strides(product, panel).value();
  block.push_back({Multiply{.elements = product.elements,
                            .left = {left.buffer, 0},
                            .starts = {starts, 0},
                            .right = {right.buffer, at_start(right.offset, {columns, blocks, depth, group})},
                            .result = {result.buffer, at_start(result.offset, {rows, columns})},
                            .panel = panel,
                            .rows = element_count(extents_of(rows)),
                            .columns = live_columns,
                            .blocks = block_count,
                            .depth = element_count(extents_of(depth)),
                            .live_depth = live_depth,
                            .left_stride = product.left_stride,
                            .right_stride = steps.term,
                            .panel_stride = steps.panel,
                            .result_stride = buffers.place_of(tensor, next_row).offset - result.offset}});
  return inside(part(task.loops, 0, product.first_row),
                inside(part(task.loops, product.end_of_rows, product.first_column), block));
}

}  // namespace xlalite::schedule
