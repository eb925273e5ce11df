#include "report/cluster_dump.h"

#include <charconv>
#include <cmath>
#include <cstring>
#include <random>

#include "graph/text.h"

namespace xlalite::report {
namespace {

using runtime::List;
using runtime::Value;

constexpr int64_t kNewestVersion = 2;
constexpr int64_t kWrittenVersion = 1;  // A recorded call needs nothing newer.

size_t bytes_in(const Value& value) {
  if (value.variable != nullptr) return bytes_in(value.variable->value);
  size_t bytes = value.is_tensor() ? value.bytes() : 0;
  for (const Value& item : value.list ? std::span(value.list->items) : std::span<Value>()) bytes += bytes_in(item);
  return bytes;
}

void require_small(std::span<const Value> values) {
  size_t bytes = 0;
  for (const Value& value : values) bytes += bytes_in(value);
  if (2 * bytes > kMostDumpBytes) throw Unsupported("its dump would be larger than 1 GiB");
}

std::string describe(const Value& value) {
  if (value.is_tensor()) {
    std::string line = text("{}[{}] \"", value.type, join(value.dims));
    for (const char byte : std::span(value.data, value.bytes())) {
      for (const int shift : {4, 0}) line += "0123456789abcdef"[byte >> shift & 0xf];
    }
    return line += '"';
  }
  if (!value.list) return "unset";
  const List& list = *value.list;
  const std::string items = join(list.items, ", ", describe);
  if (list.form != List::Form::kList)
    return list.form == List::Form::kOptional ? text("optional {{{}}}", items) : "nothing";
  const std::string shape = list.element_shape ? text("[{}]", join(*list.element_shape)) : "";
  return text("list {}{} {} {{{}}}", list.type, shape, list.most_items, items);
}

// The standard fixes the numbers of this engine, so every release makes the same tensor.
void fill_at_random(std::span<char> bytes, uint64_t seed, Scalar low, Scalar high, bool has_special_values) {
  constexpr double kSpecial[] = {NAN, INFINITY, -INFINITY, 0.0, -0.0, 1, -1, 100};
  const DType type = low.type();
  const uint64_t choices = static_cast<uint64_t>(high.as_int()) - low.as_int() + 1;
  std::mt19937_64 engine(seed);
  for (size_t at = 0; at < bytes.size(); at += size_of(type)) {
    const uint64_t drawn = engine();
    uint64_t bits = low.as_int() + (choices == 0 ? drawn : drawn % choices);
    if (is_float(type)) {
      const double plain = std::lerp(low.as_double(), high.as_double(), static_cast<double>(drawn >> 11) * 0x1p-53);
      bits = Scalar::from_double(type,
                                 has_special_values && drawn % 64 < std::size(kSpecial) ? kSpecial[drawn % 64] : plain)
                 .bits();
    }
    bits = Scalar::from_bits(type, bits).bits();
    std::memcpy(&bytes[at], &bits, size_of(type));
  }
}

class DumpParser {
 public:
  DumpParser(std::string_view source, int64_t scale, int64_t random_megabytes)
      : in_(source), scale_(scale), most_random_bytes_(random_megabytes << 20) {}

  std::vector<ClusterDump> run() {
    std::vector<ClusterDump> dumps = {one()};
    while (in_.peek() == "xlalite") dumps.push_back(one());
    if (!in_.at_end()) in_.fail("there is more after 'end'");
    return dumps;
  }

 private:
  ClusterDump one() {
    if (!in_.accept("xlalite") || !in_.accept("dump")) in_.fail("it does not begin with 'xlalite dump'");
    if (const int64_t version = in_.integer(); version < 1 || version > kNewestVersion)
      in_.fail(text("the dump has version {}, and this release reads versions 1 to {}", version, kNewestVersion));
    ClusterDump dump;
    in_.expect("cluster");
    dump.name = in_.name();
    in_.expect("flags");
    flags::parse(dump.flags, in_.name(), flags::Unknown::kIsSkipped);
    in_.expect("function");
    dump.function = graph::parse_function(in_);
    const std::vector<int> parameters = border_of(dump.function, "_Arg");
    while (in_.accept("input")) {
      const size_t place = dump.inputs.size();
      const std::optional<Dims> shape =
          place < parameters.size() ? dump.function[parameters[place]].outputs.at(0).shape : std::nullopt;
      grows_ = !shape || (!shape->empty() && shape->front() == graph::ValueType::kOpen);
      dump.inputs.push_back(input(dump.inputs));
    }
    grows_ = false;
    dump.is_interpreted = in_.accept("interpreted");
    if (dump.is_interpreted && in_.peek() != "end") in_.expect("end");
    if (in_.accept("error")) dump.error = in_.name();
    while (in_.accept("result")) dump.results.push_back(value());
    while (in_.accept("variable")) {
      const int place = variable_among(dump.inputs);
      dump.variables.emplace_back(place, tensor());
    }
    in_.expect("end");
    return dump;
  }

  int variable_among(const std::vector<ClusterDump::Input>& inputs) {
    const int64_t place = in_.integer();
    if (place < 0 || place >= std::ssize(inputs) || inputs[place].variable < 0)
      in_.fail(text("input {} is no variable", place));
    return inputs[place].variable;
  }

  ClusterDump::Input input(const std::vector<ClusterDump::Input>& earlier) {
    if (in_.accept("same")) return {{}, variable_among(earlier)};
    if (in_.accept("handle")) return {tensor(), static_cast<int>(earlier.size())};
    return {value()};
  }

  Dims dims() {
    return in_.list("[", "]", [&] { return in_.integer(); });
  }

  Value value(int depth = 0) {
    if (depth > graph::kMostNesting) in_.fail(text("lists nest more than {} deep", graph::kMostNesting));
    if (in_.accept("unset")) return {};
    List list;
    if (in_.accept("list")) {
      list.type = in_.dtype();
      if (in_.peek() == "[") list.element_shape = dims();
      list.most_items = in_.integer();
    } else if (in_.peek() == "optional" || in_.peek() == "nothing") {
      list.form = in_.next() == "optional" ? List::Form::kOptional : List::Form::kEmptyOptional;
    } else {
      return tensor();
    }
    if (list.form != List::Form::kEmptyOptional) list.items = in_.list("{", "}", [&] { return value(depth + 1); });
    return {.list = std::make_shared<List>(std::move(list))};
  }

  Value tensor() {
    const DType type = in_.dtype();
    Dims sizes = dims();
    if (in_.accept("random")) return random_tensor(type, std::move(sizes));
    const std::string_view digits = in_.next();
    const bool is_valid =
        is_real(type) && digits.starts_with('"') && std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; });
    if (!is_valid || (digits.size() - 2) % (2 * size_of(type)) != 0 ||
        element_count(sizes) != (std::ssize(digits) - 2) / (2 * size_of(type)))
      in_.fail(text("the digits do not make a {}[{}]", type, join(sizes)));
    Value result = Value::allocated(type, std::move(sizes));
    const char* pair = digits.data() + 1;
    for (uint8_t& byte : std::span(reinterpret_cast<uint8_t*>(result.data), result.bytes())) {
      if (std::from_chars(pair, pair + 2, byte, 16).ptr != pair + 2)
        in_.fail("a tensor holds more than hexadecimal digits");
      pair += 2;
    }
    return result;
  }

  Value random_tensor(DType type, Dims sizes) {
    const auto is_size = [&](int64_t size) { return size >= 0 && size <= most_random_bytes_; };
    if (!is_real(type) || !std::ranges::all_of(sizes, is_size) ||
        element_count(sizes) > (most_random_bytes_ - random_bytes_) / size_of(type))
      in_.fail(text("random tensors must hold numbers, and at most {} MiB in all", most_random_bytes_ >> 20));
    const size_t bytes = element_count(sizes) * size_of(type);
    random_bytes_ += static_cast<int64_t>(bytes);
    if (grows_ && !sizes.empty()) sizes[0] *= scale_;
    const int64_t seed = in_.integer();
    const Scalar low = in_.scalar(type);
    const Scalar high = in_.scalar(type);
    Value result = Value::allocated(type, std::move(sizes));
    fill_at_random({result.data, bytes}, seed, low, high, in_.accept("special"));
    for (size_t at = bytes; at < result.bytes(); at += bytes) std::copy_n(result.data, bytes, result.data + at);
    return result;
  }

  Scanner in_;
  int64_t scale_;
  int64_t most_random_bytes_;
  bool grows_ = false;
  int64_t random_bytes_ = 0;
};

}  // namespace

std::vector<ClusterDump> parse_dumps(std::string_view source, int64_t scale, int random_megabytes) {
  return DumpParser(without_byte_order_mark(source), scale, random_megabytes).run();
}

std::string call_text(std::string_view name, const flags::Flags& flags, const graph::Graph& function,
                      std::span<const Value> inputs) {
  require_small(inputs);
  // The others hold the user's paths, or choose clusters.
  flags::Flags of_the_compiler;
  of_the_compiler.disable_constant_folding = flags.disable_constant_folding;
  of_the_compiler.noresolve_compile_time_constants = flags.noresolve_compile_time_constants;
  std::string lines = text("xlalite dump {}\ncluster {}\nflags {}\nfunction (\n{})\n", kWrittenVersion,
                           quoted_text(name), quoted_text(to_text(of_the_compiler)), function);
  std::map<const runtime::Variable*, int> places;
  for (int place = 0; const Value& input : inputs) {
    const auto [first, is_new] = places.try_emplace(input.variable, place++);
    if (input.variable == nullptr) {
      lines += text("input {}\n", describe(input));
    } else {
      lines +=
          is_new ? text("input handle {}\n", describe(input.variable->value)) : text("input same {}\n", first->second);
    }
  }
  return lines;
}

std::string outcome_text(std::span<const Value> results, std::span<const Value> inputs_afterwards,
                         std::span<const int> written) {
  require_small(results);
  std::string lines = join(results, "", [](const Value& result) { return text("result {}\n", describe(result)); });
  for (const int place : written)
    lines += text("variable {} {}\n", place, describe(inputs_afterwards[place].variable->value));
  return lines + "end\n";
}

std::string error_text(std::string_view message) { return text("error {}\nend\n", quoted_text(message)); }

}  // namespace xlalite::report
