// The functions that generated code calls.
#pragma once

#include <string_view>

namespace xlalite::runtime {

// Rare math functions, lane by lane, through the C library: (op, type, lanes, values, second) sets
// values[i] = op(values[i], second[i]), for an ir::Op and a float DType.
inline constexpr const char* kLibrarySymbol = "xlalite_library";

// Throws Unsupported if there is no such function.
const void* function_named(std::string_view symbol);

}  // namespace xlalite::runtime
