#include "exporter/crosses.h"

#include <ranges>

namespace xlalite::exporter {
namespace {

using graph::Port;

class Crosser {
 public:
  explicit Crosser(NodeEditor& edit) : edit_(edit) {}

  // The inputs are the indices of all sparse matrices, their values, their shapes, and then the dense matrices.
  Ports run() {
    const graph::Node& node = edit_.node();
    const auto sparse = static_cast<int>(node.attribute<int64_t>("N"));
    rows_ = pair_in(sparse > 0 ? edit_.input(2 * sparse) : edit_.shape_of(edit_.input(0)))[0];
    for (int place = 0; place < sparse; ++place) add_sparse(edit_.input(place), edit_.input(sparse + place));
    for (const Port matrix : std::span(node.inputs).subspan(3 * sparse)) add_dense(matrix);

    const auto [row, in_row, width] = sparse > 0 ? places_by_counts() : places_by_sizes();
    const auto buckets = node.attribute<int64_t>("num_buckets");
    const Port values = apply("FloorMod", {hashes(row, in_row), bits(buckets > 0 ? buckets : INT64_MAX)});
    return {edit_.add("Pack", {row, in_row}, DType::kI64, {{"axis", int64_t{1}}}), edit_.cast(values, DType::kI64),
            apply("Pack", {rows_, width})};
  }

 private:
  // Vectors: the features of all rows, and for each row the place of its first one and their number.
  struct Column {
    Port features;
    Port starts;
    Port counts;
  };

  // For each cross its row and its place in that, and the most crosses of any row.
  struct Places {
    Port row;
    Port in_row;
    Port width;
  };

  Port apply(std::string op, const Ports& inputs) { return edit_.apply(std::move(op), inputs); }
  Port number(int64_t value) { return edit_.integer(DType::kI64, value); }
  Port bits(uint64_t value) { return edit_.integer(DType::kU64, static_cast<int64_t>(value)); }
  Port axis_zero() { return edit_.integer(DType::kI32, 0); }
  Port numbers_below(Port end) { return apply("Range", {number(0), end, number(1)}); }
  Port flat(Port tensor) { return apply("Reshape", {tensor, edit_.integers(DType::kI32, {-1})}); }

  Ports pair_in(Port tensor, int64_t axis = 0) {
    return edit_.add_several("Unpack", {tensor}, {DType::kI64, DType::kI64}, {{"num", int64_t{2}}, {"axis", axis}});
  }

  Port searched(std::string op, Port sorted, Port wanted) {
    return flat(
        apply(std::move(op), {apply("ExpandDims", {sorted, axis_zero()}), apply("ExpandDims", {wanted, axis_zero()})}));
  }

  Port features_of(Port values) {
    return flat(edit_.holds_strings(values) ? edit_.serve({model::ServedOp::Kind::kFingerprint, DType::kU64}, {values})
                                            : edit_.cast(values, DType::kU64));
  }

  void add_sparse(Port indices, Port values) {
    const Port own_rows = pair_in(indices, 1)[0];
    const Port starts = searched("LowerBound", own_rows, numbers_below(rows_));
    const Port ends = searched("UpperBound", own_rows, numbers_below(rows_));
    columns_.push_back({features_of(values), starts, apply("Sub", {ends, starts})});
  }

  // The reshape fails unless the matrix has as many rows as the first.
  void add_dense(Port matrix) {
    const Port width = pair_in(edit_.shape_of(matrix))[1];
    const Port features = flat(apply("Reshape", {features_of(matrix), apply("Pack", {rows_, width})}));
    const Port counts = edit_.add("Fill", {apply("Pack", {rows_}), width}, DType::kI64);
    columns_.push_back({features, apply("Mul", {numbers_below(rows_), width}), counts});
    dense_crosses_ = apply("Mul", {dense_crosses_, width});
  }

  Places places_by_counts() {
    Port crosses = columns_[0].counts;
    for (const Column& column : std::span(columns_).subspan(1)) crosses = apply("Mul", {crosses, column.counts});
    const Port ends = apply("Cumsum", {crosses, axis_zero()});
    const Port places = numbers_below(apply("Sum", {crosses, axis_zero()}));
    const Port row = searched("UpperBound", ends, places);
    return {row, apply("Sub", {places, apply("Gather", {apply("Sub", {ends, crosses}), row})}),
            apply("Maximum", {apply("Max", {crosses, axis_zero()}), number(0)})};
  }

  // Dense matrices give each row as many crosses, so no size comes from data.
  Places places_by_sizes() {
    const Port count = apply("Mul", {rows_, dense_crosses_});
    const Port places = numbers_below(count);
    const Port divisor = apply("Maximum", {dense_crosses_, number(1)});
    return {apply("FloorDiv", {places, divisor}), apply("FloorMod", {places, divisor}),
            apply("Minimum", {dense_crosses_, count})};
  }

  // A cross's place in its row has one digit for each column.
  Port hashes(Port row, Port in_row) {
    Ports features;
    for (const Column& column : columns_ | std::views::reverse) {
      const Port base = apply("Gather", {column.counts, row});
      const Port place = apply("AddV2", {apply("Gather", {column.starts, row}), apply("FloorMod", {in_row, base})});
      features.push_back(apply("Gather", {column.features, place}));
      in_row = apply("FloorDiv", {in_row, base});
    }
    Port hash = bits(edit_.node().attribute<int64_t>("hash_key"));
    for (const Port feature : features | std::views::reverse) hash = with_feature(hash, feature);
    return hash;
  }

  // The steps of MurmurHash64A for one word, by which TensorFlow joins two fingerprints.
  Port with_feature(Port hash, Port feature) {
    const Port factor = bits(0xc6a4a7935bd1e995);
    const auto times = [&](Port x) { return apply("Mul", {x, factor}); };
    const auto mixed = [&](Port x, Port y) { return apply("BitwiseXor", {x, y}); };
    const auto folded = [&](Port x) { return mixed(x, apply("RightShift", {x, bits(47)})); };
    return folded(times(folded(times(mixed(mixed(hash, factor), times(folded(times(feature))))))));
  }

  NodeEditor& edit_;
  Port rows_;
  Port dense_crosses_ = number(1);
  std::vector<Column> columns_;
};

}  // namespace

std::optional<Ports> hashed_cross(NodeEditor& edit) {
  if (!edit.node().attribute<bool>("hashed_output") || edit.node().inputs.empty()) return std::nullopt;
  return Crosser(edit).run();
}

}  // namespace xlalite::exporter
