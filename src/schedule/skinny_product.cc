#include "schedule/skinny_product.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "schedule/schedule.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

constexpr int64_t kColumnsOfALine = 64;  // Even of bytes.

int64_t length_of(const Index& axis) { return extent_of(axis).constant_term(); }

class SkinnyScheduler {
 public:
  SkinnyScheduler(const Tensor& product, const TaskLoops& task, const Buffers& buffers, const Indices& grid,
                  const Machine& machine)
      : product_(product), task_(task), buffers_(buffers), grid_(grid), machine_(machine) {}

  // The sums are in memory. Each step adds a few rows of the matrix to them.
  Block sweep() const {
    const Index& column = task_.loops[3];
    const Index& step = task_.loops[6];
    const Index own_column = Index::axis(step.as_atom()->id + 1, extent_of(column));
    FlatNest clear{{own_column}, 1, {}};
    FlatNest add = clear;
    for (Indices at : unrolled_positions(product_->axes, {1, 2})) {
      at[0] = task_.position[0];
      at[3] = task_.position[3] - column + own_column;
      at[6] = step;
      std::vector<Expr> terms;
      for (const Indices& own : unrolled_positions(product_->axes, {4, 5})) {
        at[4] = own[4];
        at[5] = own[5];
        terms.push_back(term_at(at));
      }
      const Place sum = buffers_.place_of(product_, part(at, 0, product_.rank()));
      clear.assignments.push_back({sum, constant(product_.type(), 0), std::nullopt});
      add.assignments.push_back({sum, added(sum.buffer({sum.offset}), terms), std::nullopt});
    }
    Block block = vectorize_last(clear, grid_, machine_, 1);
    const int unroll = add.assignments.size() == 1 || is_integer(product_.type()) ? 2 : 1;
    block.push_back({Loop{step, vectorize_last(add, joined({grid_, {step}}), machine_, unroll), {}}});
    return block;
  }

  // A register tile has all rows, and one column from each part of the task's.
  Block dots() const {
    constexpr int kOtherRegisters = 4;
    const int64_t rows = length_of(product_->axes[1]);
    const int64_t runs = std::clamp<int64_t>((machine_.vector_registers - kOtherRegisters) / rows, 1, kRunsOfACore);
    const Index columns = extent_of(task_.loops[0]);
    const Index each = floor_div(columns, runs);
    Block block = dots_from(0, each, runs);
    std::ranges::move(dots_from(each * runs, floor_mod(columns, runs), 1), std::back_inserter(block));
    return block;
  }

 private:
  Expr term_at(const Indices& position) const { return buffers_.flattening(product_->axes, position)(product_->body); }

  // Integers are added in pairs, for which processors have an instruction.
  static Expr added(Expr sum, const std::vector<Expr>& terms) {
    for (size_t at = 0; at < terms.size(); ++at) {
      const Expr& term = terms[at];
      if (is_float(sum.type())) {
        sum = term->op == Op::kTerm ? apply(Op::kMulAdd, {term->operands[0], term->operands[1], sum}) : sum + term;
      } else {
        sum = sum + (at + 1 < terms.size() ? term + terms[++at] : term);
      }
    }
    return sum;
  }

  Block dots_from(const Index& first, const Index& count, int64_t runs) const {
    if (count == 0) return {};
    const Index start = task_.position[0] - (extent_of(task_.loops[0]) == 1 ? 0 : task_.loops[0]) + first;
    const int64_t depth = length_of(product_->axes[3]);
    const bool has_pairs = is_integer(product_.type()) && depth % 2 == 0;
    const Indices loops = axes_of({count, has_pairs ? depth / 2 : depth}, task_.loops[0].as_atom()->id);
    FlatNest nest{loops, 1, {}};
    for (int64_t run = 0; run < runs; ++run) {
      for (int64_t row = 0; row < length_of(product_->axes[1]); ++row) {
        const Index column = start + run * count + loops[0];
        const auto term = [&](const Index& k) { return term_at({column, row, 0, k}); };
        nest.assignments.push_back({buffers_.place_of(product_, {column, row}),
                                    has_pairs ? term(2 * loops[1]) + term(2 * loops[1] + 1) : term(loops[1]),
                                    Op::kAdd});
      }
    }
    return vectorize_last(nest, grid_, machine_, nest.assignments.size() <= kRunsOfACore ? 2 : 1);
  }

  const Tensor& product_;
  const TaskLoops& task_;
  const Buffers& buffers_;
  const Indices& grid_;
  const Machine& machine_;
};

}  // namespace

bool is_skinny_product(const Tensor& tensor) {
  if (!contraction_of(tensor) || tensor->body->op != Op::kTerm) return false;
  const Shape extents = extents_of(tensor->axes);
  const auto is_at_most = [&](int axis, int64_t most) {
    return extents[axis].is_constant() && extents[axis].constant_term() > 0 && extents[axis].constant_term() <= most;
  };
  if (tensor.rank() == 2 && extents.size() == 4)
    return is_at_most(0, INT64_MAX) && is_at_most(1, kMostSkinnyRows) && extents[2] == 1 && is_at_most(3, INT64_MAX);
  return is_sweep(tensor) && extents.size() == 7 && is_at_most(0, INT64_MAX) && is_at_most(1, kMostSkinnyRows) &&
         is_at_most(2, kMostFields) && is_at_most(3, INT64_MAX) && extents[3] != 1 && extents[4] == kRunsOfACore &&
         is_at_most(5, kMostFields) && (extents[6].axes() & ~axis_bit(0)) == 0;
}

int64_t strip_of_sweep(int64_t columns, int64_t sum_bytes, bool has_fields, const Machine& machine) {
  // A run that jumps every few lines is not prefetched, so the sums of many rows go to the second-level cache. But
  // fields take longer to decode than to read, and their scales must stay in the first.
  const int64_t most =
      has_fields ? machine.l1_bytes / 32 : std::max(machine.l1_bytes / 2 / sum_bytes, machine.l1_bytes / 8);
  return std::min(divided_up(divided_up(columns, divided_up(columns, most)), kColumnsOfALine) * kColumnsOfALine,
                  columns);
}

std::optional<Estimate> tiling_of_skinny_products(const std::vector<Stage>& stages, const Members& members,
                                                  const Machine& machine) {
  if (!std::ranges::all_of(members, [&](int id) { return stages[id].is_skinny; })) return std::nullopt;
  const Tensor& first = stages[members[0]].tensor;
  Tiling tiling{.depth = 1};
  int64_t tasks = first.dim(0).constant_term();
  for (const int id : members) {
    const Tensor& product = stages[id].tensor;
    const auto is_member = [&](const Read& read) { return contains(members, read.stage); };
    if (std::ranges::any_of(stages[id].reads, is_member)) return std::nullopt;
    double bytes = 0;
    for (const Tensor& operand : product->operands) bytes += bytes_of(operand);
    const double vectors = iterations_of(product) * size_of(product.type()) / machine.vector_bytes;
    tiling.cycles += std::max(bytes * machine.costs.memory_byte, vectors * machine.costs.operation);

    if (!is_sweep(product)) {
      if (members.size() > 1) return std::nullopt;
      constexpr int64_t kWholeTiles = 12;  // For up to four runs.
      const int64_t shares = divided_up(static_cast<int64_t>(bytes), machine.l2_bytes * machine.cores) * machine.cores;
      tiling.tile = std::min(divided_up(divided_up(tasks, shares), kWholeTiles) * kWholeTiles, tasks);
      tasks = divided_up(tasks, tiling.tile);
      continue;
    }
    const int64_t columns = product.dim(3).constant_term();
    const int64_t sum_bytes = (product.dim(1) * product.dim(2)).constant_term() * size_of(product.type());
    const int64_t strip =
        strip_of_sweep(columns, sum_bytes, product.dim(2) * length_of(product->axes[5]) != 1, machine);
    if (product.dim(0) != first.dim(0) || (strip < columns && members.size() > 1)) return std::nullopt;
    if (strip == columns) continue;
    tiling.strip_axis = 3;
    tiling.strip = strip;
    tasks *= divided_up(columns, strip);
  }
  return Estimate{tiling,
                  machine.costs.kernel + machine.elapsed(tiling.cycles, tiling.cycles,
                                                         static_cast<double>(std::min<int64_t>(tasks, machine.cores)))};
}

Block schedule_skinny_product(const Tensor& product, const TaskLoops& task, const Buffers& buffers, const Indices& grid,
                              const Machine& machine) {
  const SkinnyScheduler scheduler(product, task, buffers, grid, machine);
  return is_sweep(product) ? scheduler.sweep() : scheduler.dots();
}

}  // namespace xlalite::schedule
