#include "cpu/skip_zeros.h"

#include <cstddef>

#include "cpu/tiles_function.h"

namespace xlalite::cpu {
namespace {

using runtime::Tiles;

class NonzeroFinder : TilesFunction {
 public:
  NonzeroFinder(llvm::Module& module, const Target& target)
      : TilesFunction(module, kFindNonzeros, DType::kF32, target) {}

  void emit() {
    llvm::AllocaInst* table = variable(pointer(offsetof(Tiles, rows)));
    llvm::AllocaInst* out = variable(pointer(offsetof(Tiles, nonzeros)));
    llvm::AllocaInst* count = variable(b_.CreateLoad(b_.getInt64Ty(), pointer(offsetof(Tiles, count))));
    Value* offset = number(offsetof(Tiles, left_offset));
    Value* vectors = b_.CreateUDiv(number(offsetof(Tiles, depth)), b_.getInt64(lanes()));
    repeat(number(offsetof(Tiles, tiles)), [&] {
      Value* row = b_.CreateLoad(b_.getPtrTy(), advance(table, b_.getInt64(sizeof(char*))));
      llvm::AllocaInst* left = variable(b_.CreatePtrAdd(row, offset));
      llvm::AllocaInst* first = variable(b_.getInt64(0));
      llvm::AllocaInst* bits = variable(b_.getInt64(0));
      repeat(vectors, [&] {
        Value* terms = b_.CreateAlignedLoad(vector_, advance(left, b_.getInt64(vector_bytes_)), alignment());
        Value* are_nonzero = b_.CreateFCmpUNE(terms, llvm::Constant::getNullValue(vector_));
        Value* own = b_.CreateZExt(b_.CreateBitCast(are_nonzero, b_.getIntNTy(lanes())), b_.getInt64Ty());
        b_.CreateStore(b_.CreateOr(get(bits), b_.CreateShl(own, advance(first, b_.getInt64(lanes())))), bits);
      });
      b_.CreateStore(get(bits), advance(out, b_.getInt64(sizeof(uint64_t))));
      advance(count, b_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, get(bits)));
    });
    b_.CreateStore(get(count), pointer(offsetof(Tiles, count)));
    b_.CreateRetVoid();
  }
};

class ZeroSkipper : TilesFunction {
 public:
  ZeroSkipper(llvm::Module& module, const runtime::MicroKernels& kernels, const Target& target)
      : TilesFunction(module, kSkipZeros, DType::kF32, target), kernels_(kernels) {}

  void emit() {
    Value* panel_stride = number(offsetof(Tiles, panel_stride));
    for (int panel = 0; panel < kernels_.skipping_panels; ++panel) {
      panel_offsets_.push_back(b_.CreateMul(panel_stride, b_.getInt64(panel)));
      for (int at = 0; at < kernels_.panel_bytes; at += vector_bytes_) sums_.push_back(instructions_.variable(vector_));
    }
    right_ = pointer(offsetof(Tiles, right));
    Value* needed_anyway = terms_that_meet_no_number();
    llvm::AllocaInst* table = variable(pointer(offsetof(Tiles, rows)));
    llvm::AllocaInst* nonzeros = variable(pointer(offsetof(Tiles, nonzeros)));
    llvm::AllocaInst* result = variable(pointer(offsetof(Tiles, result)));
    llvm::AllocaInst* ahead = variable(pointer(offsetof(Tiles, ahead)));
    llvm::AllocaInst* partial_sums = variable(pointer(offsetof(Tiles, partial_sums)));
    repeat(number(offsetof(Tiles, tiles)), [&] {
      repeat(number(offsetof(Tiles, ahead_stride)), [&] {
        Value* line = advance(ahead, b_.getInt64(runtime::kLineBytes));
        for (Value* offset : panel_offsets_) prefetch(b_.CreatePtrAdd(line, offset), 2);
      });
      const std::vector<Value*> places = places_from(advance(result, number(offsetof(Tiles, result_stride))));
      const std::vector<Value*> partial = places_from(advance(partial_sums, b_.getInt64(sums_.size() * vector_bytes_)));
      Value* is_last = b_.CreateIsNotNull(number(offsetof(Tiles, is_last)));
      instructions_.when(is_last, [&] {
        for (size_t i = 0; i < places.size(); i += runtime::kLineBytes / vector_bytes_) prefetch(places[i], 1);
      });
      clear_sums();
      instructions_.when(b_.CreateIsNotNull(number(offsetof(Tiles, resumes))), [&] {
        for (size_t i = 0; i < sums_.size(); ++i)
          b_.CreateStore(b_.CreateAlignedLoad(vector_, partial[i], alignment()), sums_[i]);
      });
      Value* row = b_.CreateLoad(b_.getPtrTy(), advance(table, b_.getInt64(sizeof(char*))));
      Value* own = b_.CreateLoad(b_.getInt64Ty(), advance(nonzeros, b_.getInt64(sizeof(uint64_t))));
      sum_row(b_.CreatePtrAdd(row, number(offsetof(Tiles, left_offset))), b_.CreateOr(own, needed_anyway));
      instructions_.when(is_last, [&] { store_sums(sums_, places); });
      instructions_.when(b_.CreateNot(is_last), [&] {
        for (size_t i = 0; i < sums_.size(); ++i) b_.CreateAlignedStore(get(sums_[i]), partial[i], alignment());
      });
    });
    b_.CreateRetVoid();
  }

 private:
  std::vector<Value*> places_from(Value* start) {
    std::vector<Value*> places;
    for (size_t at = 0; at < sums_.size() * vector_bytes_; at += vector_bytes_) places.push_back(plus(start, at));
    return places;
  }

  void clear_sums() {
    for (llvm::AllocaInst* sum : sums_) b_.CreateStore(llvm::Constant::getNullValue(vector_), sum);
  }

  void add_term(Value* left, Value* term) {
    Value* first = b_.CreatePtrAdd(right_, b_.CreateMul(term, b_.getInt64(kernels_.panel_bytes)));
    for (size_t next = 0; Value * offset : panel_offsets_) {
      Value* panel = b_.CreatePtrAdd(first, offset);
      for (int at = 0; at < kernels_.panel_bytes; at += vector_bytes_) {
        llvm::AllocaInst* sum = sums_[next++];
        b_.CreateStore(add_product(left, b_.CreateAlignedLoad(vector_, plus(panel, at), alignment()), get(sum)), sum);
      }
    }
  }

  // A row of zeros gives NaN if any weight is not finite, and then all terms count. It also fetches the weights.
  Value* terms_that_meet_no_number() {
    Value* depth = number(offsetof(Tiles, depth));
    llvm::AllocaInst* term = variable(b_.getInt64(0));
    clear_sums();
    repeat(depth, [&] { add_term(llvm::Constant::getNullValue(vector_), advance(term, b_.getInt64(1))); });
    Value* total = get(sums_[0]);
    for (llvm::AllocaInst* sum : llvm::ArrayRef(sums_).drop_front()) total = add(total, get(sum));
    Value* all = b_.CreateLShr(b_.getInt64(-1), b_.CreateSub(b_.getInt64(64), depth));
    return b_.CreateSelect(instructions_.any_lane(b_.CreateFCmpUNO(total, total)), all, b_.getInt64(0));
  }

  void sum_row(Value* row, Value* terms) {
    llvm::AllocaInst* rest = variable(terms);
    const auto has_more = [&] { return b_.CreateIsNotNull(get(rest)); };
    const auto one_term = [&] {
      Value* bits = get(rest);
      Value* term = b_.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, bits, b_.getTrue());
      Value* element = b_.CreateLoad(b_.getFloatTy(), b_.CreateGEP(b_.getFloatTy(), row, term));
      add_term(b_.CreateVectorSplat(lanes(), element), term);
      b_.CreateStore(b_.CreateAnd(bits, b_.CreateSub(bits, b_.getInt64(1))), rest);
    };
    instructions_.when(has_more(), one_term, has_more);
  }

  const runtime::MicroKernels& kernels_;
  Value* right_ = nullptr;
  std::vector<Value*> panel_offsets_;
  std::vector<llvm::AllocaInst*> sums_;
};

}  // namespace

void emit_skipping_kernels(llvm::Module& module, const runtime::MicroKernels& kernels, const Target& target) {
  NonzeroFinder(module, target).emit();
  ZeroSkipper(module, kernels, target).emit();
}

}  // namespace xlalite::cpu
