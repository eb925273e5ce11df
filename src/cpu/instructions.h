// Scalar operations of the IR as LLVM instructions, on one scalar or one vector.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "cpu/target.h"
#include "ir/scalar_op.h"

namespace xlalite::cpu {

class Instructions {
 public:
  Instructions(llvm::IRBuilder<>& builder, const Target& target) : b_(builder), target_(target) {}

  // In registers a bool is one bit, and a half type is its 16 bits as an integer.
  llvm::Type* register_type(DType type) const;
  llvm::Type* memory_type(DType type) const { return type == DType::kBool ? b_.getInt8Ty() : register_type(type); }
  llvm::Constant* constant(Scalar value) const;

  // `type` is that of the last operand.
  llvm::Value* operation(ir::Op op, DType type, DType result, llvm::ArrayRef<llvm::Value*> operands);
  static bool calls_library(ir::Op op, DType type);

  // Multiplies two vectors of i16, and adds neighbouring products into half as many i32. With the addition after it,
  // LLVM makes this one instruction of VNNI.
  llvm::Value* multiply_pairs(llvm::Value* a, llvm::Value* b);

  // Folds the lanes of a vector into a scalar.
  llvm::Value* fold_lanes(ir::Op op, DType type, llvm::Value* vector);
  llvm::Value* any_lane(llvm::Value* mask);
  // Lanes first, first + step, and so on.
  llvm::Value* pick_lanes(llvm::Value* vector, int first, int step, int count);
  llvm::Value* concatenate(llvm::ArrayRef<llvm::Value*> vectors);

  // Adds a function, and goes on at its start.
  llvm::Function* begin_function(llvm::Module& module, llvm::FunctionType* type, const std::string& name);
  // if (condition) do body while (again).
  void when(llvm::Value* condition, llvm::function_ref<void()> body,
            llvm::function_ref<llvm::Value*()> again = nullptr);
  // A variable on the stack, which LLVM moves to a register if it can.
  llvm::AllocaInst* variable(llvm::Type* type);

 private:
  llvm::Value* convert(DType from, DType to, llvm::Value* value);
  llvm::Value* truncate_to_integer(DType to, llvm::Value* value);
  llvm::Value* float_operation(ir::Op op, DType type, llvm::ArrayRef<llvm::Value*> operands);
  llvm::Value* integer_operation(ir::Op op, DType type, llvm::Value* a, llvm::Value* b);
  llvm::Value* x86_operation(ir::Op op, DType type, llvm::ArrayRef<llvm::Value*> operands);
  llvm::Value* library_call(ir::Op op, DType type, llvm::ArrayRef<llvm::Value*> operands);

  llvm::IRBuilder<>& b_;
  const Target& target_;
};

}  // namespace xlalite::cpu
