#include "exporter/string_ops.h"

#include <algorithm>

namespace xlalite::exporter {
namespace {

using graph::Port;
using Served = model::ServedOp::Kind;

bool holds_strings(const NodeEditor& edit, Port port) { return edit.graph()[port].host_type == model::kStringType; }

Port bucket_of(NodeEditor& edit, Port hashes, int64_t buckets) {
  return edit.cast(edit.apply("FloorMod", {hashes, edit.integer(DType::kU64, buckets)}), DType::kI64);
}

std::optional<Ports> hashed(NodeEditor& edit, Served kind, Port strings) {
  const auto key = edit.node().attribute<Dims>("key", Dims(2));
  if (key.size() != 2) return std::nullopt;
  const Port hashes = edit.serve({kind, DType::kU64, key}, {strings});
  return Ports{bucket_of(edit, hashes, edit.node().attribute<int64_t>("num_buckets"))};
}

std::optional<Ports> as_string(NodeEditor& edit, model::Strings& strings) {
  constexpr int64_t kMostWidth = 1 << 16;
  const graph::Node& node = edit.node();
  const Port value = edit.input(0);
  const DType type = edit.type_of(value);
  const auto width = node.attribute<int64_t>("width", -1);
  const auto fill = node.attribute<std::string>("fill", "");
  const bool is_known_flag =
      fill.empty() || (fill.size() == 1 && std::string_view(" +-0").find(fill) != std::string::npos);
  if (node.attribute<int64_t>("precision", -1) >= 0 || node.attribute<bool>("scientific", false) ||
      node.attribute<bool>("shortest", false) || width > kMostWidth || !is_known_flag)
    return std::nullopt;
  if (holds_strings(edit, value)) return width <= 0 ? std::optional(Ports{value}) : std::nullopt;
  if (type == DType::kBool) {
    const auto word = [&](std::string_view letters) { return edit.integer(DType::kI64, strings.id_of(letters)); };
    return Ports{edit.add("SelectV2", {value, word("true"), word("false")}, DType::kI64)};
  }
  if (!is_integer(type)) return std::nullopt;
  const std::string pattern = text("%{}{}ll{}", fill, width > 0 ? text("{}", width) : "", is_signed(type) ? "d" : "u");
  return Ports{edit.serve({Served::kPrint, DType::kI64, {}, pattern}, {edit.cast(value, DType::kI64)})};
}

// Adding zeros in the shapes of all operands broadcasts each.
Ports joined_strings(NodeEditor& edit, const std::string& separator) {
  Ports operands = edit.node().inputs;
  Port zeros = edit.integer(DType::kI64, 0);
  for (const Port operand : operands) zeros = edit.apply("AddV2", {zeros, edit.apply("ZerosLike", {operand})});
  for (Port& operand : operands) operand = edit.apply("AddV2", {operand, zeros});
  return {edit.serve({Served::kJoin, DType::kI64, {}, separator}, operands)};
}

// The hash of a cross so far, with one more feature. These are the rounds of Murmur's 64-bit hash, with the constant
// that TensorFlow's crosses use.
Port with_feature(NodeEditor& edit, Port hash, Port feature) {
  const Port factor = edit.integer(DType::kU64, static_cast<int64_t>(0xc6a4a7935bd1e995));
  const auto times = [&](Port x) { return edit.apply("Mul", {x, factor}); };
  const auto mixed = [&](Port x, Port y) { return edit.apply("BitwiseXor", {x, y}); };
  const auto folded = [&](Port x) { return mixed(x, edit.apply("RightShift", {x, edit.integer(DType::kU64, 47)})); };
  return folded(times(folded(times(mixed(mixed(hash, factor), times(folded(times(feature))))))));
}

// Of dense matrices. Each row then has as many crosses, so no size comes from data.
std::optional<Ports> hashed_cross(NodeEditor& edit) {
  const graph::Node& node = edit.node();
  const auto is_column = [&](Port input) { return edit.type_of(input) == DType::kI64; };
  if (node.attribute<int64_t>("N") != 0 || !node.attribute<bool>("hashed_output") || node.inputs.empty() ||
      !std::ranges::all_of(node.inputs, is_column))
    return std::nullopt;
  const auto number = [&](int64_t value) { return edit.integer(DType::kI64, value); };
  const auto sizes_of = [&](Port matrix) {
    return edit.add_several("Unpack", {edit.shape_of(matrix)}, {DType::kI64, DType::kI64}, {{"num", int64_t{2}}});
  };
  const Port rows = sizes_of(node.inputs[0])[0];
  Port crosses = number(1);
  const auto shaped = [&](Port value, const Ports& sizes) {
    return edit.apply("Reshape", {value, edit.apply("Pack", sizes)});
  };
  const Port key = edit.integer(DType::kU64, node.attribute<int64_t>("hash_key"));
  Port hashes = edit.add("Fill", {edit.apply("Pack", {rows}), key}, DType::kU64);
  for (const Port column : node.inputs) {
    const Port width = sizes_of(column)[1];
    const Port features = holds_strings(edit, column) ? edit.serve({Served::kFingerprint, DType::kU64}, {column})
                                                      : edit.cast(column, DType::kU64);
    hashes = with_feature(edit, shaped(hashes, {rows, crosses, number(1)}), shaped(features, {rows, number(1), width}));
    crosses = edit.apply("Mul", {crosses, width});
  }
  const auto buckets = node.attribute<int64_t>("num_buckets");
  const Port count = edit.apply("Mul", {rows, crosses});
  const Port values = shaped(bucket_of(edit, hashes, buckets > 0 ? buckets : INT64_MAX), {count});

  const Port places = edit.apply("Range", {number(0), count, number(1)});
  const Port divisor = edit.apply("Maximum", {crosses, number(1)});
  const Port indices =
      edit.add("Pack", {edit.apply("FloorDiv", {places, divisor}), edit.apply("FloorMod", {places, divisor})},
               DType::kI64, {{"axis", int64_t{1}}});
  // The width is that of the longest row, and so 0 if there is none.
  return Ports{indices, values, edit.apply("Pack", {rows, edit.apply("Minimum", {crosses, count})})};
}

}  // namespace

std::optional<Ports> string_op_results(NodeEditor& edit, model::Strings& strings) {
  const graph::Node& node = edit.node();
  const auto served = [&](Served kind) { return Ports{edit.serve({kind, edit.output_type()}, {edit.input(0)})}; };
  const auto is_ascii = [&] { return node.attribute<std::string>("encoding", "").empty(); };
  if (node.op == "AsString") return as_string(edit, strings);
  if (node.op == "SparseCross") return hashed_cross(edit);
  if (node.op == "StringJoin") return joined_strings(edit, node.attribute<std::string>("separator", ""));
  if (node.op == "Add" && holds_strings(edit, edit.input(0))) return joined_strings(edit, "");
  if (node.op == "StringLength" && node.attribute<std::string>("unit", "BYTE") == "BYTE")
    return served(Served::kLength);
  if (node.op == "StringLower" && is_ascii()) return served(Served::kLowerCase);
  if (node.op == "StringUpper" && is_ascii()) return served(Served::kUpperCase);
  if (node.op == "StringStrip") return served(Served::kStrip);
  if (node.op == "StringToHashBucketFast") return hashed(edit, Served::kFingerprint, edit.input(0));
  if (node.op == "StringToHashBucketStrong") return hashed(edit, Served::kSipHash, edit.input(0));
  // Grappler makes this of AsString on integers and the hash behind it.
  if (node.op == "_TensorToHashBucketFast")
    return hashed(edit, Served::kFingerprint, as_string(edit, strings).value()[0]);
  return std::nullopt;
}

}  // namespace xlalite::exporter
