#include "cpu/micro_kernel.h"

#include <cstddef>

#include "cpu/instructions.h"

namespace xlalite::cpu {
namespace {

using llvm::Value;

using runtime::Tiles;

class MicroKernelEmitter {
 public:
  MicroKernelEmitter(llvm::Module& module, const runtime::TileShape& shape, const Target& target, int rows)
      : b_(module.getContext()),
        instructions_(b_, target),
        shape_(shape),
        type_(shape.elements.type),
        rows_(rows),
        vector_bytes_(target.machine.vector_bytes),
        takes_lanes_(target.multiplies_by_lane() && is_float(type_)),
        vector_(llvm::FixedVectorType::get(instructions_.register_type(type_), vector_bytes_ / size_of(type_))),
        argument_(instructions_
                      .begin_function(module, llvm::FunctionType::get(b_.getVoidTy(), {b_.getPtrTy()}, false),
                                      micro_kernel_name(rows))
                      ->getArg(0)) {}

  void emit() {
    for (int i = 0; i < rows_ * shape_.vectors; ++i) sums_.push_back(instructions_.variable(vector_));
    ahead_ = variable(pointer(offsetof(Tiles, ahead)));
    llvm::AllocaInst* table = variable(pointer(offsetof(Tiles, rows)));
    llvm::AllocaInst* result = variable(pointer(offsetof(Tiles, result)));
    repeat(number(offsetof(Tiles, tiles)), [&] {
      for (llvm::AllocaInst* sum : sums_) b_.CreateStore(llvm::Constant::getNullValue(vector_), sum);
      right_ = variable(pointer(offsetof(Tiles, right)));
      llvm::AllocaInst* block = variable(advance(table, b_.getInt64(rows_ * sizeof(char*))));
      repeat(number(offsetof(Tiles, blocks)), [&] { add_block(advance(block, number(offsetof(Tiles, block_step)))); });
      store_tile(result);
    });
    b_.CreateRetVoid();
  }

 private:
  // Volatile, so that a field takes no register while the innermost loop runs.
  Value* field(llvm::Type* type, size_t offset) { return b_.CreateLoad(type, plus(argument_, offset), true); }
  Value* number(size_t offset) { return field(b_.getInt64Ty(), offset); }
  Value* pointer(size_t offset) { return field(b_.getPtrTy(), offset); }
  Value* plus(Value* address, uint64_t bytes) { return b_.CreatePtrAdd(address, b_.getInt64(bytes)); }
  Value* get(llvm::AllocaInst* variable) { return b_.CreateLoad(variable->getAllocatedType(), variable); }
  llvm::Align alignment() const { return llvm::Align(size_of(type_)); }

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

  void add_block(Value* table) {
    llvm::SmallVector<Value*, ir::kMostTileRows> rows;
    for (int row = 0; row < rows_; ++row)
      rows.push_back(b_.CreateLoad(b_.getPtrTy(), plus(table, row * sizeof(char*))));
    llvm::AllocaInst* offset = variable(number(offsetof(Tiles, left_offset)));
    const int panel_bytes = shape_.vectors * right_vector_bytes();
    Value* left_step = shape_.is_dense ? b_.getInt64(size_of(type_)) : number(offsetof(Tiles, left_step));
    Value* right_step = shape_.is_dense ? b_.getInt64(panel_bytes) : number(offsetof(Tiles, right_step));
    const auto one_term = [&] { add_term(rows, advance(offset, left_step), advance(right_, right_step)); };
    if (!shape_.is_dense) return repeat(number(offsetof(Tiles, depth)), one_term);

    Value* ahead_step = number(offsetof(Tiles, ahead_step));
    const auto unrolled = [&] {
      llvm::SmallVector<Value*, ir::kMostTileRows> lefts;
      for (int term = 0; term < runtime::kTermsPerPrefetch; ++term) {
        constexpr int kIntoSecondLevel = 2;
        if (term * runtime::kLineBytes < panel_bytes) {
          b_.CreateIntrinsic(
              llvm::Intrinsic::prefetch, {b_.getPtrTy()},
              {advance(ahead_, ahead_step), b_.getInt32(0), b_.getInt32(kIntoSecondLevel), b_.getInt32(1)});
        }
        if (!takes_lanes_) {
          one_term();
          continue;
        }
        if (term % lanes() == 0) lefts = load_lefts(rows, advance(offset, b_.getInt64(vector_bytes_)));
        add_term_by_lane(lefts, term % lanes(), advance(right_, right_step));
      }
    };
    repeat(b_.CreateUDiv(number(offsetof(Tiles, depth)), b_.getInt64(runtime::kTermsPerPrefetch)), unrolled, true);
    repeat(b_.CreateURem(number(offsetof(Tiles, depth)), b_.getInt64(runtime::kTermsPerPrefetch)), one_term, true);
  }

  // Volatile loads stay in this order. LLVM would move some ahead, and spill accumulators for them.
  void add_term(llvm::ArrayRef<Value*> rows, Value* offset, Value* right) {
    llvm::SmallVector<Value*, 4> vectors;
    for (int v = 0; v < shape_.vectors; ++v)
      vectors.push_back(load_right(plus(right, int64_t{v} * right_vector_bytes())));
    for (int row = 0; row < rows_; ++row) {
      Value* element = b_.CreateLoad(vector_->getElementType(), b_.CreatePtrAdd(rows[row], offset), true);
      Value* left = b_.CreateVectorSplat(vector_->getNumElements(), element);
      for (int v = 0; v < shape_.vectors; ++v) {
        llvm::AllocaInst* sum = sums_[row * shape_.vectors + v];
        b_.CreateStore(multiply_add(left, vectors[v], get(sum)), sum);
      }
    }
  }

  // As many terms of each row as a register holds.
  llvm::SmallVector<Value*, ir::kMostTileRows> load_lefts(llvm::ArrayRef<Value*> rows, Value* offset) {
    llvm::SmallVector<Value*, ir::kMostTileRows> lefts;
    for (Value* row : rows)
      lefts.push_back(b_.CreateAlignedLoad(vector_, b_.CreatePtrAdd(row, offset), alignment(), true));
    return lefts;
  }

  // Six rows of four vectors take 24 of NEON's registers, and their left terms 6. The right ones pass through the
  // last 2.
  void add_term_by_lane(llvm::ArrayRef<Value*> lefts, int lane, Value* right) {
    for (int v = 0; v < shape_.vectors; ++v) {
      Value* vector = load_right(plus(right, int64_t{v} * right_vector_bytes()));
      for (int row = 0; row < rows_; ++row) {
        llvm::AllocaInst* sum = sums_[row * shape_.vectors + v];
        b_.CreateStore(multiply_add(instructions_.pick_lanes(lefts[row], lane, 0, lanes()), vector, get(sum)), sum);
      }
    }
  }

  int lanes() const { return static_cast<int>(vector_->getNumElements()); }
  int right_vector_bytes() const { return lanes() * size_of(shape_.elements.right); }

  // Pairs of bytes come as twice as many lanes of i16.
  Value* load_right(Value* address) {
    const bool are_pairs = shape_.elements.are_pairs;
    const DType stored = are_pairs ? DType::kI8 : shape_.elements.right;
    auto* type = llvm::FixedVectorType::get(instructions_.memory_type(stored), lanes() * (are_pairs ? 2 : 1));
    // A load that is not volatile can be one instruction with its widening.
    Value* loaded = b_.CreateAlignedLoad(type, address, llvm::Align(size_of(stored)), stored == type_);
    if (stored == DType::kBF16)
      return b_.CreateBitCast(b_.CreateShl(b_.CreateZExt(loaded, type->getWithNewBitWidth(32)), 16), vector_);
    return instructions_.operation(ir::Op::kCast, stored, are_pairs ? DType::kI16 : type_, {loaded});
  }

  Value* add(Value* a, Value* b) { return instructions_.operation(ir::Op::kAdd, type_, type_, {a, b}); }

  Value* multiply_add(Value* left, Value* right, Value* sum) {
    if (is_float(type_)) return instructions_.operation(ir::Op::kMulAdd, type_, type_, {left, right, sum});
    if (!shape_.elements.are_pairs) return add(sum, b_.CreateMul(left, right));
    return add(sum, instructions_.multiply_pairs(b_.CreateBitCast(left, right->getType()), right));
  }

  void store_tile(llvm::AllocaInst* result) {
    Value* step = number(offsetof(Tiles, result_step));
    std::vector<Value*> places;
    for (int row = 0; row < rows_; ++row) {
      Value* start = advance(result, step);
      for (int v = 0; v < shape_.vectors; ++v) places.push_back(plus(start, int64_t{v} * vector_bytes_));
    }
    instructions_.when(b_.CreateIsNotNull(number(offsetof(Tiles, adds))), [&] {
      for (size_t i = 0; i < places.size(); ++i)
        b_.CreateStore(add(get(sums_[i]), b_.CreateAlignedLoad(vector_, places[i], alignment())), sums_[i]);
    });
    for (size_t i = 0; i < places.size(); ++i) b_.CreateAlignedStore(get(sums_[i]), places[i], alignment());
  }

  llvm::IRBuilder<> b_;
  Instructions instructions_;
  runtime::TileShape shape_;
  DType type_;
  int rows_;
  int vector_bytes_;
  bool takes_lanes_;
  llvm::FixedVectorType* vector_;
  Value* argument_;
  std::vector<llvm::AllocaInst*> sums_;
  llvm::AllocaInst* right_ = nullptr;
  llvm::AllocaInst* ahead_ = nullptr;
};

}  // namespace

std::string micro_kernel_name(int rows) { return text("tiles_of_{}_rows", rows); }

void emit_micro_kernels(llvm::Module& module, const runtime::TileShape& shape, const Target& target) {
  for (int rows = 1; rows <= target.machine.tile_rows(shape.vectors); ++rows)
    MicroKernelEmitter(module, shape, target, rows).emit();
}

}  // namespace xlalite::cpu
