// Emits the loop IR as LLVM IR with explicit vectors. Statements are in statements.cc, expressions and indices in
// values.cc, loads and stores in access.cc, and a program's loops and branches in control.cc.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <set>

#include "cpu/instructions.h"
#include "ir/plan.h"
#include "ir/rewrite.h"

namespace xlalite::cpu {

class Emitter {
 public:
  Emitter(llvm::Module& module, const Target& target);

  // Adds a function of the type KernelFunction (runtime/code.h).
  void emit(const ir::Kernel& kernel, const std::string& name);
  // The same for `Plan::control`. A runtime::Launcher follows the buffers.
  void emit(const ir::Plan& plan, const std::string& name);

 private:
  // One scalar if all lanes agree, and otherwise one vector for each unrolled part.
  using Values = llvm::SmallVector<llvm::Value*, 4>;

  class ControlEmitter;

  // The vector loop that the code is in.
  struct Vectors {
    ir::Index axis = 0;
    int lanes = 1;
    int parts = 1;
    llvm::Value* mask = nullptr;
    bool is_aligned = false;  // The axis is a multiple of the lanes of all parts.
  };

  // What a basic block has computed; it serves the blocks that it dominates.
  struct Scope {
    HashMap<Values> values;
    HashMap<llvm::Value*> scalars;
  };

  llvm::Function* begin_function(int buffer_count, const std::string& name);
  void block(const ir::Block& block);
  void grid(const ir::Kernel& kernel, llvm::Value* begin, llvm::Value* end);
  void loop(const ir::Loop& loop);
  void reduction(const ir::Reduction& reduction);
  void update(const ir::Update& update);
  void multiply(const ir::Multiply& product);
  void when(llvm::Value* condition, llvm::function_ref<void()> body,
            llvm::function_ref<llvm::Value*()> again = nullptr);

  Values value(const ir::Expr& expr);
  Values compute(const ir::Expr& expr);
  Values vectors(const ir::Expr& expr) { return widened(value(expr)); }
  Values widened(const Values& values);
  Values lazily(const ir::Expr& expr, const Values& needed);
  Values select(const ir::Expr& expr);
  Values two_terms(const ir::Expr& first, const ir::Expr& second);
  Values interleaved_halves(const ir::Expr& even, const ir::Expr& odd);
  Values branch(const ir::Expr& choice, llvm::Value* condition);
  Values holds(const ir::Index& index);
  Values index_vectors(const ir::Index& index, llvm::Type* element);
  llvm::Value* index(const ir::Index& index, int part = kFirstLane);
  llvm::Value* atom(const ir::Atom& atom, int part);
  llvm::Constant* steps(llvm::Type* element, int part, int64_t stride) const;
  llvm::Value* known_scalar(const Hash& key) const;
  static bool is_uniform(const Values& values) { return !values[0]->getType()->isVectorTy(); }
  bool varies(ir::AxisSet axes) const { return (axes & vectors_.axis.axes()) != 0; }

  Values load(const ir::Expr& load);
  Values load_either(const ir::Expr& choice);
  llvm::Value* load_scalar(const ir::Place& place, llvm::Value* guard);
  llvm::Value* load_vector(const ir::Place& place, int part, llvm::Value* mask);
  llvm::Value* load_run(const ir::Place& place, llvm::Value* first, int count, llvm::Value* mask);
  llvm::Value* load_strided(const ir::Place& place, llvm::Value* first, int stride);
  Values load_columns(const ir::Place& place, int count);
  void load_transposed(const ir::Block& block);
  void load_overwritten(const ir::Block& block);
  void interleave_sums(const ir::Block& block);
  void prefetch(const ir::Prefetch& prefetch);
  void store(const ir::Place& place, const Values& values);
  size_t store_interleaved(std::span<const ir::KernelStatement> statements);
  void store_run(const ir::Place& place, llvm::Value* first, llvm::Value* values, llvm::Value* mask);
  llvm::Value* address(const ir::Place& place, const ir::Index& ahead = 0);
  llvm::Value* advanced(const ir::Place& place, llvm::Value* pointer, llvm::Value* elements);
  llvm::Value* addresses(const ir::Place& place, int part);
  llvm::Value* zeros();
  llvm::Value* from_memory(DType type, llvm::Value* value);
  llvm::Value* to_memory(DType type, llvm::Value* value);
  llvm::Value* tagged(llvm::Instruction* access, const ir::Place& place) const;

  static constexpr int kFirstLane = -1;

  llvm::Module& module_;
  const Target& target_;
  llvm::IRBuilder<> b_;
  Instructions instructions_;
  ir::Rewriter expand_math_;

  llvm::Value* symbols_ = nullptr;
  std::set<int> set_symbols_;  // They change while the function runs.
  std::vector<llvm::Value*> buffers_;
  std::vector<llvm::MDNode*> buffer_tags_;
  std::set<int> overwritten_;  // Buffers.
  std::array<llvm::Value*, ir::kMaxAxes> axes_ = {};
  ir::AxisSet innermost_axis_ = 0;
  std::deque<Scope> scopes_;
  Vectors vectors_;
  const ir::Reduction* reduction_ = nullptr;
  std::vector<llvm::SmallVector<llvm::AllocaInst*, 4>> accumulators_;
};

}  // namespace xlalite::cpu
