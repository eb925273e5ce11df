// A large tensor with a few rows replaced, as a key-value cache is for each token, has two forms. Readers take a map
// that chooses between the old element and the new one, so that nothing is copied. What stores it takes a scatter,
// which works in place.
#pragma once

#include "ir/tensor.h"

namespace xlalite::ops {

// The parts of a scatter that replaces rows.
struct Update {
  ir::Tensor scatter() const;

  ir::Tensor base;  // [rows, columns]
  ir::Tensor keys;
  ir::Tensor values;  // [keys, columns]
};

class Updates {
 public:
  // Both have the same elements.
  void add(const ir::Tensor& for_reading, const ir::Tensor& scatter);
  std::optional<Update> find(const ir::Tensor& tensor) const;
  ir::Tensor for_storing(const ir::Tensor& tensor) const;

 private:
  ir::Tensor scatter_of(ir::Tensor tensor) const;

  HashMap<ir::Tensor> scatters_;
};

// Whether the tensor shows a part of one that is stored, and not all of it.
bool is_slice(const ir::Tensor& tensor);
// Where `tensor` starts in `source`, if it shows a run of whole rows of that.
std::optional<ir::Index> first_row_in(const ir::Tensor& source, const ir::Tensor& tensor);

// The view that the pieces make side by side, if they are neighbouring slices of one tensor. Otherwise null.
ir::Tensor rejoined(std::span<const ir::Tensor> pieces, int axis, const ir::Shape& shape);

}  // namespace xlalite::ops
