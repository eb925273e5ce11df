// Writes statements that have no loop between them as CUDA C++. Neighbouring loads and stores become wide ones.
//
//   b1.f32[2 * i0] = b0.f32[2 * i0 + 1]
//   b1.f32[2 * i0 + 1] = b0.f32[2 * i0]
// becomes
//   const i32 v0 = 2 * (i32)x0;
//   const Pack<f32, 2> v1 = load_pack<2, true>(b0 + v0);
//   const f32 v2 = v1.at[1];
//   const f32 v3 = v1.at[0];
//   store_pack<2, true>(b1 + v0, {{v2, v3}});
#pragma once

#include <span>
#include <string>

#include "ir/loop.h"

namespace xlalite::gpu {

// The text of one function.
class Lines {
 public:
  void add(const std::string& line) { text_ += std::string(2 * depth_, ' ') + line + '\n'; }
  void open(const std::string& head);
  void close();
  // Declares a constant, and returns its name.
  std::string define(std::string_view type, const std::string& value);
  const std::string& content() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 0;
  int names_ = 0;
};

// Writes a constant. The element types have the IR's names in CUDA C++ too (prelude.h).
std::string constant_text(Scalar value);
// Writes an operation. `operands` are names, and `type` is that of the last.
std::string operation_text(ir::Op op, DType type, DType result, std::span<const std::string> operands);

// Returns `i32` where the index is sure to fit, and otherwise `i64`.
std::string_view index_type(const ir::Index& index);
// These return the name of a loop's axis, of a symbol, or of a buffer.
std::string name_of(const ir::Atom& atom);
inline std::string name_of(const ir::Tensor& buffer) { return text("b{}", buffer->id); }

// Computes each value once, and loads all values before it stores any. So an object must not be used after its stores.
class StraightCode {
 public:
  explicit StraightCode(Lines& lines) : lines_(lines) {}

  // Looks for neighbours among the loads of the values that will be asked for.
  void prepare(std::span<const ir::Expr> values);
  // These return a name, or a literal.
  std::string value(const ir::Expr& expr);
  std::string index(const ir::Index& index);
  // Writes the stores. Each place comes with the name of its value.
  void store(const std::vector<std::pair<ir::Place, std::string>>& stores);

 private:
  // Accesses to `count` elements from `first` on.
  struct Pack {
    ir::Place first;
    int count;
    bool is_aligned;
  };

  static std::vector<Pack> packs_among(const std::vector<ir::Place>& places);
  std::string atom(const ir::Atom& atom);
  std::string definition(const ir::Expr& expr);
  std::string loaded(const ir::Expr& read);
  std::string address_for(const Pack& pack);

  Lines& lines_;
  HashMap<std::string> names_;
  HashSet loads_;
  HashMap<Pack> packs_;  // By load.
};

}  // namespace xlalite::gpu
