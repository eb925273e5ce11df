#include "rewrite/decoding.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "schedule/cost.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;

// Keras's int4 takes some two dozen maps, and some 25 operations for the two fields of a byte.
constexpr int kMostMaps = 48;
constexpr int kMostDecodingCost = 48;
constexpr size_t kMostDecodingAtoms = 128;

// Nothing unless `value` follows from the byte `read` alone.
std::optional<int64_t> value_for(const Expr& value, const Expr& read, int byte) {
  const auto given = [&](const Tensor&, const Indices&, const Expr&) {
    return cast(read.type(), constant(DType::kI32, byte));
  };
  const Expr result = Rewriter({.load = given})(cast(DType::kI64, value));
  return result.is_constant() ? std::optional(result->constant.as_int()) : std::nullopt;
}

// Null unless the integer is a field of one stored byte.
Expr as_field(const Expr& value) {
  const std::vector<Expr> reads = loads_in(value);
  if (reads.size() != 1 || value == reads[0] || size_of(reads[0].type()) != 1 || !is_integer(reads[0].type()))
    return {};
  const Expr& read = reads[0];
  // The lowest bit that changes the value starts the field, and each bit that does is part of it.
  int first = 0;
  int width = 0;
  for (int bit = 7; bit >= 0; --bit) {
    if (value_for(value, read, 1 << bit) == 0) continue;
    first = bit;
    ++width;
  }
  if (width == 0 || first + width > 8) return {};
  const bool has_sign = value_for(value, read, 1 << (first + width - 1)) < 0;
  const Expr wide = cast(DType::kI32, read);
  Expr field = (wide >> first) & ((1 << width) - 1);
  if (has_sign) field = wide << (32 - first - width) >> (32 - width);
  for (int byte = 0; byte < 256; ++byte) {
    if (value_for(value, read, byte) != value_for(field, read, byte)) return {};
  }
  return field;
}

}  // namespace

std::vector<Expr> decodings_of(const Expr& read) {
  constexpr double kMostFieldsOfAByte = 8;
  const double least = schedule::bytes_of(read->source) / size_of(read.type()) / kMostFieldsOfAByte;
  const auto look_through = [&](const Tensor& source, const Indices& position, const Expr& guard) {
    const bool is_large = source->kind == TensorKind::kMap && schedule::iterations_of(source) >= least;
    return is_large ? body_at(source, position, guard) : load(source, position, guard);
  };
  std::vector<Expr> decodings = {read};
  while (decodings.size() < kMostMaps) {
    const Expr next = Rewriter({.load = look_through})(decodings.back());
    if (next == decodings.back() || !next->reads_data || cost_of(std::span(&next, 1)) > kMostDecodingCost ||
        count_atoms(next) > kMostDecodingAtoms)
      break;
    decodings.push_back(next);
  }
  return decodings;
}

double bytes_behind(const Expr& element) {
  HashSet seen;
  double bytes = 0;
  for (const Expr& read : loads_in(element))
    bytes += seen.insert(read->source.hash()) ? schedule::bytes_of(read->source) : 0;
  return bytes;
}

Expr with_plain_fields(const Expr& element) {
  const std::function<Expr(DType, const Expr&)> widened = [&](DType type, const Expr& value) {
    if (value->op == Op::kSelect && !value->operands[0]->reads_data)
      return select(value->operands[0], widened(type, value->operands[1]), widened(type, value->operands[2]));
    const Expr field = as_field(value);
    return cast(type, field ? field : value);
  };
  const auto rewrite = [&](const Expr& node) {
    const bool widens_a_byte =
        node->op == Op::kCast && is_integer(node->operands[0].type()) && size_of(node->operands[0].type()) == 1;
    return widens_a_byte && size_of(node.type()) >= 4 ? widened(node.type(), node->operands[0]) : node;
  };
  return Rewriter({.node = rewrite})(element);
}

}  // namespace xlalite::rewrite
