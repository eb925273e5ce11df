#include "model/served.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "model/draws.h"
#include "model/hashes.h"

namespace xlalite::model {
namespace {

using runtime::Value;

void look_up(const Table& table, const Value& keys, const Value& defaults, const Value& result) {
  const size_t width = size_of(result.type);
  const bool has_one_default = defaults.bytes() == width;
  if (!has_one_default && !std::ranges::equal(defaults.dims, keys.dims))
    throw InvalidInput("the default has the shape [{}], and the keys have [{}]", join(defaults.dims), join(keys.dims));
  for (size_t offset = 0; const int64_t key : elements_of<int64_t>(keys)) {
    const std::optional<size_t> place = find_in_slots(table.slots, table.keys.size(), fingerprint_of(key),
                                                      [&](size_t other) { return table.keys[other] == key; });
    const char* value = place ? table.values + *place * width : defaults.data + (has_one_default ? 0 : offset);
    std::memcpy(result.data + offset, value, width);
    offset += width;
  }
}

void print(const std::string& pattern, const Value& numbers, const Value& result, Strings& strings) {
  std::string line(32, '\0');
  std::ranges::transform(elements_of<int64_t>(numbers), elements_of<int64_t>(result).begin(), [&](long long number) {
    for (;;) {
      const int length = std::snprintf(line.data(), line.size(), pattern.c_str(), number);
      if (length < 0) throw std::bad_alloc();
      if (length < std::ssize(line)) return strings.id_of_copy(std::string_view(line).substr(0, length));
      line.resize(length + 1);
    }
  });
}

void join_strings(const std::string& separator, std::span<const Value> operands, const Value& result,
                  Strings& strings) {
  std::string line;
  for (size_t place = 0; int64_t& id : elements_of<int64_t>(result)) {
    line = strings.at(elements_of<int64_t>(operands[0])[place]);
    for (const Value& operand : operands.subspan(1))
      line.append(separator).append(strings.at(elements_of<int64_t>(operand)[place]));
    id = strings.id_of_copy(line);
    ++place;
  }
}

// The alphabet that starts at `from` becomes the one that starts at `to`.
std::string with_letters(std::string_view bytes, char from, char to) {
  std::string line(bytes);
  for (char& byte : line)
    byte = byte >= from && byte <= from + ('z' - 'a') ? static_cast<char>(byte - from + to) : byte;
  return line;
}

std::string_view without_outer_space(std::string_view bytes) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  bytes.remove_prefix(std::min(bytes.find_first_not_of(kSpace), bytes.size()));
  return bytes.substr(0, bytes.find_last_not_of(kSpace) + 1);
}

void fill_result(const ServedOp& op, std::span<const Value> operands, std::span<const Table> tables, Strings& strings,
                 const Value& result) {
  using enum ServedOp::Kind;
  using Bytes = std::string_view;
  const auto for_each_string = [&](const auto& function) {
    std::ranges::transform(elements_of<int64_t>(operands[0]), elements_of<decltype(function(""))>(result).begin(),
                           [&](int64_t id) { return function(strings.at(id)); });
  };
  switch (op.kind) {
    case kFind: return look_up(tables[op.numbers[0]], operands[0], operands[1], result);
    case kFingerprint: return for_each_string([](Bytes one) { return fingerprint_of(one); });
    case kSipHash: return for_each_string([&](Bytes one) { return sip_hash_of(one, op.numbers[0], op.numbers[1]); });
    case kPrint: return print(op.text, operands[0], result, strings);
    case kJoin: return join_strings(op.text, operands, result, strings);
    case kLength: return for_each_string([](Bytes one) { return static_cast<int32_t>(one.size()); });
    case kLowerCase: return for_each_string([&](Bytes one) { return strings.id_of_copy(with_letters(one, 'A', 'a')); });
    case kUpperCase: return for_each_string([&](Bytes one) { return strings.id_of_copy(with_letters(one, 'a', 'A')); });
    case kStrip: return for_each_string([&](Bytes one) { return strings.id_of(without_outer_space(one)); });
    case kTruncatedNormal: return draw_truncated_normals(operands[1], operands[2], result);
    case kPermutation: return draw_permutation(operands[0], result);
  }
}

}  // namespace

Value serve(const ServedOp& op, std::span<const Value> operands, std::span<const Table> tables, Strings& strings) {
  Value result = Value::allocated(op.type, {operands[0].dims.begin(), operands[0].dims.end()});
  try {
    fill_result(op, operands, tables, strings, result);
  } catch (const InvalidInput& error) {
    throw InvalidInput("{}: {}", op.name, error.what());
  }
  return result;
}

}  // namespace xlalite::model
