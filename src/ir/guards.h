// What a program assumes about its inputs, in a form that is cheap to test on every call.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/literal.h"
#include "ir/index.h"

namespace xlalite::ir {

// The caller's tensor.
struct Argument {
  Scalar at(int64_t offset) const;

  DType type;
  std::span<const int64_t> dims;
  const void* data;  // Null if it is on a GPU.
  int same_as = -1;  // An earlier argument that is the same variable. Only a program that writes needs to know.
};

// Tensors up to this size may be computed as size expressions, and may set sizes.
inline constexpr int64_t kMostSizeElements = 64;

// What is kept of one argument of a call.
struct Example {
  static Example of(const Argument& argument);
  static bool keeps_values(DType type, int64_t count) { return count <= (is_float(type) ? 1 : kMostSizeElements); }
  // Throws Unsupported if the element was not kept.
  Scalar at(int64_t offset) const;

  DType type;
  Dims dims;
  std::optional<Literal> values;               // Of small integer tensors, and of scalars.
  std::optional<int64_t> last = std::nullopt;  // The last element, which counts the segments of sorted ids.
  int same_as = -1;
};

std::vector<Example> examples_of(std::span<const Argument> arguments);

struct Guards {
  // Where a symbol gets its value: a size of an input, or the bits of one of its elements.
  struct Source {
    static constexpr int kLastElement = -1;
    static constexpr int kNoInput = -1;  // The symbol has a definition, or is not in use.

    int input;
    bool is_element;
    int place;
  };

  // A name for a long size. It may use the symbols of earlier definitions.
  struct Definition {
    int symbol;
    Index value;
  };

  struct Condition {
    enum class Kind : uint8_t { kNonNegative, kZero, kNonZero };
    Kind kind;
    Index index;
    std::string failure = {};  // If there is no fallback, and TensorFlow too refuses a call that breaks it: the op.
  };

  static constexpr int64_t kAnySize = -1;  // But not 0.
  static constexpr int64_t kAnyCount = -2;

  // The values of the symbols, if all guards hold.
  std::optional<Dims> bind(std::span<const Argument> arguments) const;
  bool admit(std::span<const Example> examples) const;
  // The first condition that the arguments break, if their shapes fit and no size overflows. Otherwise null.
  const Condition* broken_by(std::span<const Argument> arguments) const;

  std::vector<Dims> shapes = {};
  std::vector<DType> types = {};  // The graph does not fix that of a variable.
  std::vector<int> same_as = {};
  std::vector<Source> symbols = {};
  std::vector<Definition> definitions = {};
  std::vector<Condition> conditions = {};  // In the order of the ops.
};

}  // namespace xlalite::ir
