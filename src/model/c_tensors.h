// Between the tensors of the C interface and the runtime's values.
#pragma once

#include "exported.h"
#include "model/contents.h"

namespace xlalite::model {

// They point into `ports`.
std::vector<xlalite_port> c_ports(std::span<const Port> ports);

// These two throw InvalidInput unless the tensor fits the port. The value has the caller's elements, unless kernels
// cannot read those as they are.
runtime::Value input_value(const xlalite_tensor& tensor, const Port& port, Strings& strings);
// It is no tensor if the variable is to stay as it is. Its elements may lie at any address.
runtime::Value variable_value(const xlalite_tensor& tensor, const Port& port);

// One for each port. They own the values and a copy of their strings, until they are freed.
const xlalite_tensor* c_tensors(std::vector<runtime::Value> values, std::span<const Port> ports,
                                const Strings& strings);
void free_c_tensors(const xlalite_tensor* tensors);

}  // namespace xlalite::model
