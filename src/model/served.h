// Served ops: the host calls of an export, which its library runs in TensorFlow's place. They are what needs the bytes
// of a string, a hash table, or a loop that depends on random numbers.
#pragma once

#include "model/strings.h"
#include "runtime/value.h"

namespace xlalite::model {

// It has one result, in the shape of its first operand, and no effect. A string is an id (model/strings.h).
struct ServedOp {
  enum class Kind : uint8_t {
    kFind,         // The values of int64 keys in the table `numbers[0]`. The second operand has the defaults.
    kFingerprint,  // FarmHash's, of each string.
    kSipHash,      // Of each string, with the key `numbers`.
    kPrint,        // Each int64 as a string, by printf's pattern `text`.
    kJoin,         // The strings of operands of one shape, with `text` between them.
    kLength,       // Of each string, in bytes.
    kLowerCase,    // These three know only ASCII.
    kUpperCase,
    kStrip,
    kTruncatedNormal,  // The other operands are Philox's key and counter.
    kPermutation,      // Of the places of a vector of random 32-bit words.
  };

  Kind kind;
  DType type;  // Of the result.
  Dims numbers = {};
  std::string text = {};
  std::string name = {};  // Of the user's op, with its type.
};

struct Table {
  std::span<const int64_t> keys;
  const char* values;
  std::span<const Slot> slots;
};

// Throws InvalidInput where TensorFlow's kernel fails.
runtime::Value serve(const ServedOp& op, std::span<const runtime::Value> operands, std::span<const Table> tables,
                     Strings& strings);

template <typename T>
std::span<T> elements_of(const runtime::Value& value) {
  return {reinterpret_cast<T*>(value.data), value.bytes() / sizeof(T)};
}

}  // namespace xlalite::model
