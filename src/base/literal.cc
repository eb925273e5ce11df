#include "base/literal.h"

#include <cstring>

#include "base/error.h"

namespace xlalite {

int64_t element_count(std::span<const int64_t> dims) {
  int64_t count = 1;
  for (const int64_t dim : dims) {
    if (__builtin_mul_overflow(count, dim, &count)) throw Unsupported("the shape [{}] is too large", join(dims));
  }
  return count;
}

bool next_position(Dims& position, std::span<const int64_t> dims) {
  for (size_t axis = dims.size(); axis-- > 0;) {
    if (++position[axis] < dims[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

Literal::Literal(DType type, Dims dims, const void* data)
    : type_(type), dims_(std::move(dims)), bytes_(element_count(dims_) * size_of(type)) {
  if (data != nullptr && !bytes_.empty()) std::memcpy(bytes_.data(), data, bytes_.size());
}

Scalar Literal::at(int64_t offset) const {
  ensure(offset >= 0 && offset < size(), "element {} of a literal of {}", offset, size());
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes_[offset * size_of(type_)], size_of(type_));
  return Scalar::from_bits(type_, bits);
}

void Literal::set(int64_t offset, Scalar value) {
  ensure(value.type() == type_ && offset >= 0 && offset < size(), "a {} for element {} of {} {}s", value.type(), offset,
         size(), type_);
  const uint64_t bits = value.bits();
  std::memcpy(&bytes_[offset * size_of(type_)], &bits, size_of(type_));
}

bool Literal::is_splat() const {
  return size() > 0 && std::equal(bytes_.begin() + size_of(type_), bytes_.end(), bytes_.begin());
}

Literal Literal::reshaped(Dims dims) const {
  if (element_count(dims) != size()) throw InvalidInput("cannot reshape [{}] to [{}]", join(dims_), join(dims));
  return {type_, std::move(dims), bytes_.data()};
}

std::string to_text(const Literal& literal) {
  std::vector<Scalar> elements(literal.size());
  for (int64_t i = 0; i < literal.size(); ++i) elements[i] = literal.at(i);
  return text("{}[{}] {{{}}}", literal.type(), join(literal.dims()), join(elements));
}

}  // namespace xlalite
