#include "runtime/imports.h"

#include <cstring>

#include "base/error.h"
#include "ir/scalar_op.h"
#include "runtime/multiply.h"

namespace xlalite::runtime {
namespace {

template <typename Float>
void apply_each(ir::Op op, int lanes, Float* values, const Float* second) {
  for (int i = 0; i < lanes; ++i) values[i] = static_cast<Float>(ir::compute_float(op, values[i], second[i], 0));
}

void apply_library(int op, int type, int lanes, void* values, const void* second) noexcept {
  if (static_cast<DType>(type) == DType::kF32) {
    apply_each(static_cast<ir::Op>(op), lanes, static_cast<float*>(values), static_cast<const float*>(second));
  } else {
    apply_each(static_cast<ir::Op>(op), lanes, static_cast<double*>(values), static_cast<const double*>(second));
  }
}

}  // namespace

const void* function_named(std::string_view symbol) {
  if (symbol == kLibrarySymbol) return reinterpret_cast<const void*>(&apply_library);
  if (symbol == "memmove" || symbol == "memcpy") return reinterpret_cast<const void*>(&std::memmove);
  if (symbol == kMultiplySymbol) return reinterpret_cast<const void*>(&multiply);
  throw Unsupported("generated code needs '{}'; the processor is too old", symbol);
}

}  // namespace xlalite::runtime
