#include "model/c_tensors.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace xlalite::model {
namespace {

using runtime::Value;

static_assert(XLALITE_STRING == kStringType);

// In the order of DType.
constexpr std::array<int32_t, 16> kTypes = {XLALITE_BOOL,      XLALITE_INT8,
                                            XLALITE_INT16,     XLALITE_INT32,
                                            XLALITE_INT64,     XLALITE_UINT8,
                                            XLALITE_UINT16,    XLALITE_UINT32,
                                            XLALITE_UINT64,    XLALITE_FLOAT16,
                                            XLALITE_BFLOAT16,  XLALITE_FLOAT32,
                                            XLALITE_FLOAT64,   0,
                                            XLALITE_COMPLEX64, XLALITE_COMPLEX128};

int32_t number_of(DType type) { return kTypes.at(static_cast<size_t>(type)); }

int32_t number_of(const Port& port) { return port.holds_strings ? XLALITE_STRING : number_of(port.type); }

// The caller gets the tensors from the second on. The first leads back here.
struct Results {
  std::vector<Value> values;
  std::vector<xlalite_tensor> tensors = {{0, 0, nullptr, this}};
};

// One block with an xlalite_string for each id, and then their bytes.
Value c_strings(const Value& ids, const Strings& strings) {
  const std::span all = elements_of<int64_t>(ids);
  size_t bytes = all.size() * sizeof(xlalite_string);
  for (const int64_t id : all) bytes += strings.at(id).size() + 1;
  Value block = Value::allocated(DType::kU8, {static_cast<int64_t>(bytes)});
  char* next = block.data + all.size() * sizeof(xlalite_string);
  for (auto* string = reinterpret_cast<xlalite_string*>(block.data); const int64_t id : all) {
    const std::string_view own = strings.at(id);
    if (std::ssize(own) >= block.data + bytes - next) throw BadWeights("the weights have changed during a call");
    *string++ = {next, std::ssize(own)};
    next = std::ranges::copy(own, next).out;
    *next++ = '\0';
  }
  return block;
}

// `role` is "input" or "variable".
void require_fit(const xlalite_tensor& tensor, const Port& port, std::string_view role) {
  const Dims& wanted = port.dims.value();
  if (tensor.type != number_of(port))
    throw InvalidInput("the {} {} has type {}, but must have type {} ({})", role, port.name, tensor.type,
                       number_of(port), port.holds_strings ? "string" : to_text(port.type));
  if (tensor.rank != std::ssize(wanted))
    throw InvalidInput("the {} {} has rank {}, but must have the shape [{}]", role, port.name, tensor.rank,
                       join(wanted));
  if (tensor.rank > 0 && tensor.sizes == nullptr)
    throw InvalidInput("the sizes of the {} {} are null", role, port.name);
  const std::span dims(tensor.sizes, wanted.size());
  if (!std::ranges::equal(dims, wanted,
                          [](int64_t size, int64_t fixed) { return fixed < 0 ? size >= 0 : size == fixed; }))
    throw InvalidInput("the {} {} has the shape [{}], but must have [{}]", role, port.name, join(dims), join(wanted));
  if (element_count(dims) > 0 && tensor.data == nullptr)
    throw InvalidInput("the data of the {} {} is null", role, port.name);
}

Value lent_value(const xlalite_tensor& tensor, DType type) {
  return {.type = type,
          .dims = {tensor.sizes, static_cast<size_t>(tensor.rank)},
          .data = static_cast<char*>(const_cast<void*>(tensor.data))};
}

Value ids_of(const Value& lent, const Port& port, Strings& strings) {
  if (element_count(lent.dims) > INT32_MAX) throw Unsupported("the input {} has 2^31 strings or more", port.name);
  Value ids = Value::allocated(DType::kI64, {lent.dims.begin(), lent.dims.end()});
  for (size_t place = 0; int64_t& id : elements_of<int64_t>(ids)) {
    xlalite_string string;
    std::memcpy(&string, lent.data + place * sizeof(string), sizeof(string));
    if (string.size < 0 || (string.size > 0 && string.data == nullptr))
      throw InvalidInput("string {} of the input {} has a negative size, or its data is null", place, port.name);
    id = string.size == 0 ? 0 : strings.id_of({string.data, static_cast<size_t>(string.size)});
    ++place;
  }
  return ids;
}

}  // namespace

std::vector<xlalite_port> c_ports(std::span<const Port> ports) {
  std::vector<xlalite_port> all;
  for (const Port& port : ports)
    all.push_back({port.name.c_str(), number_of(port), port.dims ? static_cast<int32_t>(port.dims->size()) : -1,
                   port.dims ? port.dims->data() : nullptr});
  return all;
}

Value input_value(const xlalite_tensor& tensor, const Port& port, Strings& strings) {
  require_fit(tensor, port, "input");
  const Value lent = lent_value(tensor, port.type);
  if (port.holds_strings) return ids_of(lent, port, strings);
  return reinterpret_cast<uintptr_t>(tensor.data) % size_of(part_type(port.type)) == 0 ? lent : lent.copied();
}

Value variable_value(const xlalite_tensor& tensor, const Port& port) {
  if (tensor.type == XLALITE_UNCHANGED) return {};
  require_fit(tensor, port, "variable");
  return lent_value(tensor, port.type);
}

const xlalite_tensor* c_tensors(std::vector<Value> values, std::span<const Port> ports, const Strings& strings) {
  auto results = std::make_unique<Results>();
  results->values = std::move(values);
  for (size_t place = 0; const Port& port : ports) {
    const Value value = results->values[place++];
    const char* data = port.holds_strings ? results->values.emplace_back(c_strings(value, strings)).data : value.data;
    results->tensors.push_back({number_of(port), static_cast<int32_t>(value.dims.size()), value.dims.data(), data});
  }
  return results.release()->tensors.data() + 1;
}

void free_c_tensors(const xlalite_tensor* tensors) {
  // The address lies in what is deleted. GCC would read it again afterwards if it stood in the `delete` itself.
  const auto* results = tensors == nullptr ? nullptr : static_cast<const Results*>(tensors[-1].data);
  delete results;
}

}  // namespace xlalite::model
