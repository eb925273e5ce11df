#include "exporter/string_ops.h"

#include "exporter/crosses.h"

namespace xlalite::exporter {
namespace {

using graph::Port;
using Served = model::ServedOp::Kind;

std::optional<Ports> hashed(NodeEditor& edit, Served kind, Port strings) {
  const auto key = edit.node().attribute<Dims>("key", Dims(2));
  if (key.size() != 2) return std::nullopt;
  const Port hashes = edit.serve({kind, DType::kU64, key}, {strings});
  const Port buckets = edit.integer(DType::kU64, edit.node().attribute<int64_t>("num_buckets"));
  return Ports{edit.cast(edit.apply("FloorMod", {hashes, buckets}), DType::kI64)};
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
  if (edit.holds_strings(value)) return width <= 0 ? std::optional(Ports{value}) : std::nullopt;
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

}  // namespace

std::optional<Ports> string_op_results(NodeEditor& edit, model::Strings& strings) {
  const graph::Node& node = edit.node();
  const auto served = [&](Served kind) { return Ports{edit.serve({kind, edit.output_type()}, {edit.input(0)})}; };
  const auto is_ascii = [&] { return node.attribute<std::string>("encoding", "").empty(); };
  if (node.op == "AsString") return as_string(edit, strings);
  if (node.op == "SparseCross") return hashed_cross(edit);
  if (node.op == "StringJoin") return joined_strings(edit, node.attribute<std::string>("separator", ""));
  if (node.op == "Add" && edit.holds_strings(edit.input(0))) return joined_strings(edit, "");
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
