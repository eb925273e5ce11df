#include "cpu/micro_kernel.h"

#include <cstddef>

#include "cpu/dot_instructions.h"
#include "cpu/skip_zeros.h"
#include "cpu/tiles_function.h"

namespace xlalite::cpu {
namespace {

using runtime::Tiles;

class MicroKernelEmitter : TilesFunction {
 public:
  MicroKernelEmitter(llvm::Module& module, const std::string& name, const runtime::TileShape& shape,
                     const Target& target, int rows)
      : TilesFunction(module, name, shape.elements.type, target),
        shape_(shape),
        dot_(dot_instruction_for(shape.elements, target)),
        rows_(rows),
        takes_lanes_(target.multiplies_by_lane() && is_float(type_) && shape.elements.terms == 1) {}

  void emit() {
    for (int i = 0; i < rows_ * shape_.vectors; ++i) sums_.push_back(instructions_.variable(vector_));
    ahead_ = variable(pointer(offsetof(Tiles, ahead)));
    llvm::AllocaInst* table = variable(pointer(offsetof(Tiles, rows)));
    llvm::AllocaInst* result = variable(pointer(offsetof(Tiles, result)));
    repeat(number(offsetof(Tiles, tiles)), [&] {
      for (llvm::AllocaInst* sum : sums_) b_.CreateStore(llvm::Constant::getNullValue(vector_), sum);
      right_ = variable(pointer(offsetof(Tiles, right)));
      llvm::AllocaInst* block = variable(advance(table, b_.getInt64(rows_ * sizeof(char*))));
      repeat(number(offsetof(Tiles, blocks)),
             [&] { add_block(advance(block, number(offsetof(Tiles, block_stride)))); });
      store_tile(result);
    });
    b_.CreateRetVoid();
  }

 private:
  void add_block(Value* table) {
    llvm::SmallVector<Value*, ir::kMostTileRows> rows;
    for (int row = 0; row < rows_; ++row)
      rows.push_back(b_.CreateLoad(b_.getPtrTy(), plus(table, row * sizeof(char*))));
    llvm::AllocaInst* offset = variable(number(offsetof(Tiles, left_offset)));
    const int panel_bytes = shape_.vectors * right_vector_bytes();
    Value* left_stride = shape_.is_dense ? b_.getInt64(size_of(type_)) : number(offsetof(Tiles, left_stride));
    Value* right_stride = shape_.is_dense ? b_.getInt64(panel_bytes) : number(offsetof(Tiles, right_stride));
    const auto one_term = [&] { add_term(rows, advance(offset, left_stride), advance(right_, right_stride)); };
    if (!shape_.is_dense) return repeat(number(offsetof(Tiles, depth)), one_term);

    Value* ahead_stride = number(offsetof(Tiles, ahead_stride));
    const auto unrolled = [&] {
      llvm::SmallVector<Value*, ir::kMostTileRows> lefts;
      for (int term = 0; term < runtime::kTermsPerPrefetch; ++term) {
        if (term * runtime::kLineBytes < panel_bytes) prefetch(advance(ahead_, ahead_stride), 2);
        if (!takes_lanes_) {
          one_term();
          continue;
        }
        if (term % lanes() == 0) lefts = load_lefts(rows, advance(offset, b_.getInt64(vector_bytes_)));
        add_term_by_lane(lefts, term % lanes(), advance(right_, right_stride));
      }
    };
    repeat(b_.CreateUDiv(number(offsetof(Tiles, depth)), b_.getInt64(runtime::kTermsPerPrefetch)), unrolled,
           /*may_be_zero=*/true);
    repeat(b_.CreateURem(number(offsetof(Tiles, depth)), b_.getInt64(runtime::kTermsPerPrefetch)), one_term,
           /*may_be_zero=*/true);
  }

  // Volatile loads stay in this order. LLVM would move some ahead, and spill accumulators for them.
  void add_term(llvm::ArrayRef<Value*> rows, Value* offset, Value* right) {
    llvm::SmallVector<Value*, 4> vectors;
    for (int v = 0; v < shape_.vectors; ++v)
      vectors.push_back(load_right(plus(right, int64_t{v} * right_vector_bytes())));
    for (int row = 0; row < rows_; ++row) {
      Value* element =
          b_.CreateAlignedLoad(vector_->getElementType(), b_.CreatePtrAdd(rows[row], offset), llvm::Align(1), true);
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

  int right_vector_bytes() const { return lanes() * shape_.elements.terms * size_of(shape_.elements.right); }

  llvm::FixedVectorType* terms_of(DType type) const {
    return llvm::FixedVectorType::get(instructions_.memory_type(type), lanes() * shape_.elements.terms);
  }

  Value* widened(Value* narrow, DType from, DType to) {
    if (from != DType::kBF16) return instructions_.operation(ir::Op::kCast, from, to, {narrow});
    return b_.CreateBitCast(b_.CreateShl(b_.CreateZExt(narrow, terms_of(DType::kI32)), 16), terms_of(to));
  }

  // Its terms get the size of the left ones.
  Value* load_right(Value* address) {
    const auto& [type, left, right, terms] = shape_.elements;
    const bool widens = size_of(right) < size_of(left);
    // A load that is not volatile can be one instruction with its widening.
    Value* loaded = b_.CreateAlignedLoad(terms_of(right), address, llvm::Align(size_of(right)), !widens);
    return widens ? widened(loaded, right, left) : loaded;
  }

  Value* multiply_add(Value* left, Value* right, Value* sum) {
    const ir::Elements& elements = shape_.elements;
    if (dot_ != nullptr) {
      llvm::Type* element = dot_->operand == DType::kBF16 ? b_.getBFloatTy() : instructions_.memory_type(dot_->operand);
      auto* operand = llvm::FixedVectorType::get(element, vector_bytes_ / size_of(dot_->operand));
      return b_.CreateIntrinsic(vector_, dot_->intrinsic,
                                {sum, b_.CreateBitCast(left, operand), b_.CreateBitCast(right, operand)});
    }
    left = b_.CreateBitCast(left, terms_of(elements.left));
    if (elements == ir::kBytePairs) return add(sum, instructions_.multiply_pairs(left, right));
    if (elements.terms == 1) return add_product(left, right, sum);
    // This is what the instructions of the table do, for any processor.
    left = widened(left, elements.left, type_);
    right = widened(right, elements.right, type_);
    for (int term = 0; term < elements.terms; ++term) {
      sum = add_product(instructions_.pick_lanes(left, term, elements.terms, lanes()),
                        instructions_.pick_lanes(right, term, elements.terms, lanes()), sum);
    }
    return sum;
  }

  void store_tile(llvm::AllocaInst* result) {
    Value* step = number(offsetof(Tiles, result_stride));
    std::vector<Value*> places;
    for (int row = 0; row < rows_; ++row) {
      Value* start = advance(result, step);
      for (int v = 0; v < shape_.vectors; ++v) places.push_back(plus(start, int64_t{v} * vector_bytes_));
    }
    store_sums(sums_, places);
  }

  runtime::TileShape shape_;
  const DotInstruction* dot_;
  int rows_;
  bool takes_lanes_;
  std::vector<llvm::AllocaInst*> sums_;
  llvm::AllocaInst* right_ = nullptr;
  llvm::AllocaInst* ahead_ = nullptr;
};

}  // namespace

std::vector<std::string> micro_kernel_names(const runtime::TileShape& shape, const ir::Machine& machine) {
  const runtime::MicroKernels kernels = runtime::micro_kernels_for(shape, machine);
  std::vector<std::string> names;
  for (int rows = 1; rows <= kernels.most_rows; ++rows) names.push_back(text("tiles_of_{}_rows", rows));
  if (kernels.skipping_panels > 0) names.insert(names.end(), {kFindNonzeros, kSkipZeros});
  return names;
}

void emit_micro_kernels(llvm::Module& module, const runtime::TileShape& shape, const Target& target) {
  const runtime::MicroKernels kernels = runtime::micro_kernels_for(shape, target.machine);
  const std::vector<std::string> names = micro_kernel_names(shape, target.machine);
  for (int rows = 1; rows <= kernels.most_rows; ++rows)
    MicroKernelEmitter(module, names[rows - 1], shape, target, rows).emit();
  if (kernels.skipping_panels > 0) emit_skipping_kernels(module, kernels, target);
}

}  // namespace xlalite::cpu
