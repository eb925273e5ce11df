// What the emitters of all micro-kernels share: a function of the type runtime::MicroKernel, its fields and its loops.
#pragma once

#include <llvm/IR/Module.h>

#include "cpu/instructions.h"
#include "runtime/multiply.h"

namespace xlalite::cpu {

class TilesFunction {
 protected:
  using Value = llvm::Value;

  TilesFunction(llvm::Module& module, const std::string& name, DType type, const Target& target)
      : b_(module.getContext()),
        instructions_(b_, target),
        type_(type),
        vector_bytes_(target.machine.vector_bytes),
        vector_(llvm::FixedVectorType::get(instructions_.register_type(type_), vector_bytes_ / size_of(type_))),
        argument_(
            instructions_.begin_function(module, llvm::FunctionType::get(b_.getVoidTy(), {b_.getPtrTy()}, false), name)
                ->getArg(0)) {}

  // Volatile, so that a field takes no register while the innermost loop runs.
  Value* field(llvm::Type* type, size_t offset) { return b_.CreateLoad(type, plus(argument_, offset), true); }
  Value* number(size_t offset) { return field(b_.getInt64Ty(), offset); }
  Value* pointer(size_t offset) { return field(b_.getPtrTy(), offset); }
  Value* plus(Value* address, uint64_t bytes) { return b_.CreatePtrAdd(address, b_.getInt64(bytes)); }
  Value* get(llvm::AllocaInst* variable) { return b_.CreateLoad(variable->getAllocatedType(), variable); }
  llvm::Align alignment() const { return llvm::Align(size_of(type_)); }
  int lanes() const { return static_cast<int>(vector_->getNumElements()); }

  llvm::AllocaInst* variable(Value* start) {
    llvm::AllocaInst* place = instructions_.variable(start->getType());
    b_.CreateStore(start, place);
    return place;
  }

  // Returns the value before.
  Value* advance(llvm::AllocaInst* variable, Value* step) {
    Value* before = get(variable);
    b_.CreateStore(before->getType()->isPointerTy() ? b_.CreatePtrAdd(before, step) : b_.CreateAdd(before, step),
                   variable);
    return before;
  }

  void repeat(Value* count, llvm::function_ref<void()> body, bool may_be_zero = false) {
    llvm::AllocaInst* left = variable(count);
    const auto again = [&] { return b_.CreateICmpNE(advance(left, b_.getInt64(-1)), b_.getInt64(1)); };
    instructions_.when(may_be_zero ? b_.CreateIsNotNull(count) : b_.getTrue(), body, again);
  }

  void prefetch(Value* address, int cache_level) {
    b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                       {address, b_.getInt32(0), b_.getInt32(4 - cache_level), b_.getInt32(1)});
  }

  Value* add(Value* a, Value* b) { return instructions_.operation(ir::Op::kAdd, type_, type_, {a, b}); }

  Value* add_product(Value* left, Value* right, Value* sum) {
    return is_float(type_) ? instructions_.operation(ir::Op::kMulAdd, type_, type_, {left, right, sum})
                           : add(sum, b_.CreateMul(left, right));
  }

  // Stores the sums, or adds them to what is there if `Tiles::adds` says so.
  void store_sums(llvm::ArrayRef<llvm::AllocaInst*> sums, llvm::ArrayRef<Value*> places) {
    instructions_.when(b_.CreateIsNotNull(number(offsetof(runtime::Tiles, adds))), [&] {
      for (size_t i = 0; i < places.size(); ++i)
        b_.CreateStore(add(get(sums[i]), b_.CreateAlignedLoad(vector_, places[i], alignment())), sums[i]);
    });
    for (size_t i = 0; i < places.size(); ++i) b_.CreateAlignedStore(get(sums[i]), places[i], alignment());
  }

  llvm::IRBuilder<> b_;
  Instructions instructions_;
  DType type_;
  int vector_bytes_;
  llvm::FixedVectorType* vector_;

 private:
  Value* argument_;
};

}  // namespace xlalite::cpu
