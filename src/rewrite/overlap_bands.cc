#include <algorithm>
#include <cmath>

#include "ir/range.h"
#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// Row y of the reader needs the rows from stride * y + first to stride * y + last of the source.
struct Reach {
  int64_t rows_for(int64_t band) const { return (band - 1) * stride + last - first + 1; }

  int axis = -1;
  int64_t stride = 0;
  int64_t first = INT64_MAX;
  int64_t last = INT64_MIN;
};

// Along the first axis on which the two differ.
std::optional<Reach> reach_of(const Tensor& reader, const Tensor& source) {
  Reach reach;
  for (const Expr& read : loads_in(reader->body)) {
    if (read->source != source) continue;
    const auto axis = static_cast<int>(std::ranges::mismatch(read->indices, reader->axes).in1 - read->indices.begin());
    reach.axis = reach.axis < 0 ? axis : std::min(reach.axis, axis);
  }
  if (reach.axis + 1 >= std::min(reader.rank(), source.rank())) return std::nullopt;
  for (const Expr& read : loads_in(reader->body)) {
    if (read->source != source) continue;
    const Index& row = read->indices[reach.axis];
    const std::optional<Index> stride = stride_along(row, reader->axes[reach.axis]);
    if (!stride || !stride->is_constant() || (reach.stride != 0 && *stride != reach.stride)) return std::nullopt;
    reach.stride = stride->constant_term();
    const Index tap = row - *stride * reader->axes[reach.axis];
    const std::optional<Index> least = least_over(tap, tap.axes());
    const std::optional<Index> most = least_over(-tap, tap.axes());
    if (reach.stride < 1 || !least || !most || !least->is_constant() || !most->is_constant()) return std::nullopt;
    reach.first = std::min(reach.first, least->constant_term());
    reach.last = std::max(reach.last, -most->constant_term());
  }
  return reach;
}

// The rows of the reader in a band; 0 if storing the source is better.
int64_t best_band(const Tensor& reader, const Tensor& product, const Reach& reach, const Machine& machine) {
  const Index& rows = reader.dim(reach.axis);
  const double bytes = bytes_of(product);
  if (!rows.is_constant() || bytes <= static_cast<double>(machine.l2_bytes) / 2) return 0;
  const auto images = static_cast<double>(typical(element_count(part(reader.shape(), 0, reach.axis))));
  const double row_bytes = bytes / images / static_cast<double>(typical(product.dim(reach.axis)));
  const double computing = iterations_of(product) * size_of(product.type()) / machine.vector_bytes / 2;
  int64_t best = 0;
  double least_cycles = computing + 2 * bytes * machine.costs.memory_byte;
  for (int64_t band = 1; band <= rows.constant_term(); ++band) {
    const auto held = static_cast<double>(reach.rows_for(band));
    if (held * row_bytes > static_cast<double>(machine.l2_bytes) / 2) break;
    if (rows.constant_term() % band != 0) continue;
    const double tasks = images * static_cast<double>(rows.constant_term()) / static_cast<double>(band);
    constexpr int kTasksPerCore = 2;
    const double idle = std::ceil(tasks / machine.cores) * machine.cores / tasks;
    const double cycles = computing * idle * held / static_cast<double>(band * reach.stride);
    if (tasks < kTasksPerCore * machine.cores || cycles >= least_cycles) continue;
    best = band;
    least_cycles = cycles;
  }
  return best;
}

class Bands {
 public:
  Bands(const Reach& reach, int64_t band, const Index& rows)
      : reach_(reach), axis_(reach.axis), band_(band), count_(floor_div(rows, band)) {}

  // `source` is a map that reads `product` in place.
  Tensor rebuilt(const Tensor& reader, const Tensor& source, const Tensor& product) const {
    const Tensor banded_source = banded(source, product, banded(product, {}, {}));
    return reduce(reader->fold, shape_with(reader, band_), extents_of(reduced_axes(reader)),
                  [&](const Indices& i, const Indices& r) {
                    const auto read = [&](const Tensor& from, Indices at, const Expr& guard) {
                      if (from != source) return load(from, at, guard);
                      at[axis_] = at[axis_] - first_row(i[axis_]);
                      at.insert(at.begin() + axis_, i[axis_]);
                      return load(banded_source, at, guard);
                    };
                    const Indices position = with_row(joined({i, r}), i[axis_] * band_ + i[axis_ + 1]);
                    return Rewriter({.leaf = replacing(reader->axes, position), .load = read})(reader->body);
                  });
  }

 private:
  Index first_row(const Index& band) const { return band * (band_ * reach_.stride) + reach_.first; }

  Shape shape_with(const Tensor& tensor, int64_t rows) const {
    return joined({part(tensor.shape(), 0, axis_), {count_, rows}, tail(tensor.shape(), axis_ + 1)});
  }

  Indices with_row(const Indices& i, const Index& row) const {
    return joined({part(i, 0, axis_), {row}, tail(i, axis_ + 2)});
  }

  // Rows beyond the edge repeat the last one. Their readers select them away.
  Tensor banded(const Tensor& tensor, const Tensor& operand, const Tensor& banded_operand) const {
    return reduce(tensor->fold, shape_with(tensor, reach_.rows_for(band_)), extents_of(reduced_axes(tensor)),
                  [&](const Indices& i, const Indices& r) {
                    const auto read = [&](const Tensor& from, const Indices& at, const Expr& guard) {
                      return operand && from == operand ? load(banded_operand, i, guard) : load(from, at, guard);
                    };
                    const Index row = min(max(first_row(i[axis_]) + i[axis_ + 1], 0), tensor.dim(axis_) - 1);
                    const auto leaf = replacing(tensor->axes, with_row(joined({i, r}), row));
                    return Rewriter({.leaf = leaf, .load = read})(tensor->body);
                  });
  }

  Reach reach_;
  int axis_;
  int64_t band_;
  Index count_;
};

}  // namespace

Graph overlap_bands(const Graph& graph, const Machine& machine) {
  const HashMap<int> counts = count_readers(graph);
  HashSet read_once;  // In the rebuilt graph.
  const auto product_behind = [&](const Tensor& source) {
    for (const Tensor& operand : source->kind == TensorKind::kMap ? source->operands : std::vector<Tensor>()) {
      if (read_once.contains(operand.hash()) && reads_in_place(source, operand) && product_of(operand)) return operand;
    }
    return Tensor();
  };
  const Graph result = rewrite_tensors(graph, [&](const Tensor& reader, const Tensor& original) {
    if (counts.at(original.hash()) == 1) read_once.insert(reader.hash());
    if (!reader->has_free_loops() || bounding_axes(reader->axes) != 0) return reader;
    for (const Tensor& source : reader->operands) {
      const Tensor product = read_once.contains(source.hash()) ? product_behind(source) : Tensor();
      const std::optional<Reach> reach = product ? reach_of(reader, source) : std::nullopt;
      if (!reach || reach->rows_for(1) <= reach->stride || reach->axis >= product_of(product).value().end_of_rows ||
          part(reader.shape(), 0, reach->axis) != part(source.shape(), 0, reach->axis))
        continue;
      if (const int64_t band = best_band(reader, product, *reach, machine); band > 0)
        return Bands(*reach, band, reader.dim(reach->axis)).rebuilt(reader, source, product);
    }
    return reader;
  });
  return result.outputs == graph.outputs ? result : simplify_axes(result, machine);
}

}  // namespace xlalite::rewrite
