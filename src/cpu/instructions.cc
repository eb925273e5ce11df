#include "cpu/instructions.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include <cmath>

#include "base/error.h"
#include "runtime/imports.h"

namespace xlalite::cpu {
namespace {

using ir::Op;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

int lanes_of(Value* value) {
  const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return type == nullptr ? 1 : static_cast<int>(type->getNumElements());
}

llvm::Type* shaped_like(Value* value, llvm::Type* element) { return value->getType()->getWithNewType(element); }

}  // namespace

llvm::Type* Instructions::register_type(DType type) const {
  if (type == DType::kF32) return b_.getFloatTy();
  if (type == DType::kF64) return b_.getDoubleTy();
  return b_.getIntNTy(type == DType::kBool ? 1 : bits_of(type));
}

llvm::Constant* Instructions::constant(Scalar value) const {
  llvm::Type* type = register_type(value.type());
  return llvm::ConstantExpr::getBitCast(b_.getIntN(type->getScalarSizeInBits(), value.bits()), type);
}

bool Instructions::calls_library(Op op, DType type) { return op >= Op::kExp || (op == Op::kRem && is_float(type)); }

Value* Instructions::operation(Op op, DType type, DType result, llvm::ArrayRef<Value*> operands) {
  switch (op) {
    case Op::kCast: return convert(type, result, operands[0]);
    case Op::kBitcast: return b_.CreateBitCast(operands[0], shaped_like(operands[0], register_type(result)));
    case Op::kSelect: return b_.CreateSelect(operands[0], operands[1], operands[2]);
    default:
      if (calls_library(op, type)) return library_call(op, type, operands);
      return is_float(type) ? float_operation(op, type, operands)
                            : integer_operation(op, type, operands[0], operands.back());
  }
}

Value* Instructions::convert(DType from, DType to, Value* value) {
  llvm::Type* type = shaped_like(value, register_type(to));
  if (from == DType::kF16) return b_.CreateFPExt(b_.CreateBitCast(value, shaped_like(value, b_.getHalfTy())), type);
  if (to == DType::kF16) return b_.CreateBitCast(b_.CreateFPTrunc(value, shaped_like(value, b_.getHalfTy())), type);
  if (to == DType::kBool) {
    return operation(Op::kNotEqual, from, to, {value, llvm::Constant::getNullValue(value->getType())});
  }
  if (is_float(from)) return is_float(to) ? b_.CreateFPCast(value, type) : truncate_to_integer(to, value);
  if (is_float(to)) return is_signed(from) ? b_.CreateSIToFP(value, type) : b_.CreateUIToFP(value, type);
  return b_.CreateIntCast(value, type, is_signed(from));
}

// As Scalar::cast. LLVM's own conversion leaves values out of range undefined.
Value* Instructions::truncate_to_integer(DType to, Value* value) {
  const int width = size_of(to) == 8 || to == DType::kU32 ? 64 : 32;
  llvm::Type* wide = shaped_like(value, b_.getIntNTy(width));
  const auto power_of_two = [&](int n) { return llvm::ConstantFP::get(value->getType(), std::ldexp(1.0, n)); };
  Value* fits = b_.CreateFCmpOLT(b_.CreateUnaryIntrinsic(intrinsic::fabs, value), power_of_two(width - 1));
  Value* lowest = llvm::ConstantInt::get(wide, llvm::APInt::getSignedMinValue(width));
  Value* result = b_.CreateSelect(fits, b_.CreateFPToSI(value, wide), lowest);
  if (to == DType::kU64) {
    Value* is_high = b_.CreateAnd(b_.CreateFCmpOGE(value, power_of_two(63)), b_.CreateFCmpOLT(value, power_of_two(64)));
    result = b_.CreateSelect(is_high, b_.CreateFPToUI(value, wide), result);
  }
  return b_.CreateTrunc(result, shaped_like(value, register_type(to)));
}

Value* Instructions::float_operation(Op op, DType type, llvm::ArrayRef<Value*> operands) {
  Value* a = operands[0];
  Value* b = operands.size() > 1 ? operands[1] : a;
  const auto or_nan_in_b = [&](Value* number) { return b_.CreateSelect(b_.CreateFCmpUNO(b, b), b, number); };
  switch (op) {
    case Op::kEqual: return b_.CreateFCmpOEQ(a, b);
    case Op::kNotEqual: return b_.CreateFCmpUNE(a, b);
    case Op::kLess: return b_.CreateFCmpOLT(a, b);
    case Op::kLessEqual: return b_.CreateFCmpOLE(a, b);
    case Op::kNeg: return b_.CreateFNeg(a);
    case Op::kAbs: return b_.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case Op::kAdd: return b_.CreateFAdd(a, b);
    case Op::kSub: return b_.CreateFSub(a, b);
    case Op::kMul:
    case Op::kTerm: return b_.CreateFMul(a, b);
    case Op::kDiv: return b_.CreateFDiv(a, b);
    case Op::kMaxNumber: return b_.CreateSelect(b_.CreateFCmpOLT(a, b), b, a);
    case Op::kMinNumber: return b_.CreateSelect(b_.CreateFCmpOLT(b, a), b, a);
    case Op::kMax: return or_nan_in_b(float_operation(Op::kMaxNumber, type, operands));
    case Op::kMin: return or_nan_in_b(float_operation(Op::kMinNumber, type, operands));
    case Op::kMulAdd:
      if (!target_.has_fma()) return b_.CreateFAdd(b_.CreateFMul(a, b), operands[2]);
      return b_.CreateIntrinsic(intrinsic::fma, {a->getType()}, operands);
    case Op::kFloor: return b_.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Op::kCeil: return b_.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Op::kRint: return b_.CreateUnaryIntrinsic(intrinsic::roundeven, a);
    case Op::kSqrt: return b_.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    default: return x86_operation(op, type, operands);
  }
}

Value* Instructions::integer_operation(Op op, DType type, Value* a, Value* b) {
  const bool has_sign = is_signed(type);
  const auto number = [&](int64_t value) { return llvm::ConstantInt::get(a->getType(), value, true); };
  const auto clamped_count = [&] {
    return integer_operation(Op::kMin, type, integer_operation(Op::kMax, type, b, number(0)),
                             number(bits_of(type) - 1));
  };
  switch (op) {
    case Op::kEqual: return b_.CreateICmpEQ(a, b);
    case Op::kNotEqual: return b_.CreateICmpNE(a, b);
    case Op::kLess: return has_sign ? b_.CreateICmpSLT(a, b) : b_.CreateICmpULT(a, b);
    case Op::kLessEqual: return has_sign ? b_.CreateICmpSLE(a, b) : b_.CreateICmpULE(a, b);
    case Op::kNot: return b_.CreateNot(a);
    case Op::kAnd: return b_.CreateAnd(a, b);
    case Op::kOr: return b_.CreateOr(a, b);
    case Op::kXor: return b_.CreateXor(a, b);
    case Op::kShiftLeft: return b_.CreateShl(a, clamped_count());
    case Op::kShiftRight: return has_sign ? b_.CreateAShr(a, clamped_count()) : b_.CreateLShr(a, clamped_count());
    case Op::kNeg: return b_.CreateNeg(a);
    case Op::kAbs: return has_sign ? b_.CreateBinaryIntrinsic(intrinsic::abs, a, b_.getFalse()) : a;
    case Op::kAdd: return b_.CreateAdd(a, b);
    case Op::kSub: return b_.CreateSub(a, b);
    case Op::kMul:
    case Op::kTerm: return b_.CreateMul(a, b);
    case Op::kMax:
    case Op::kMaxNumber: return b_.CreateBinaryIntrinsic(has_sign ? intrinsic::smax : intrinsic::umax, a, b);
    case Op::kMin:
    case Op::kMinNumber: return b_.CreateBinaryIntrinsic(has_sign ? intrinsic::smin : intrinsic::umin, a, b);
    case Op::kDiv: {
      // The instruction traps on 0, and on the lowest number over -1. For both, a * b is the answer.
      Value* traps = b_.CreateICmpEQ(b, number(0));
      if (has_sign) traps = b_.CreateOr(traps, b_.CreateICmpEQ(b, number(-1)));
      Value* divisor = b_.CreateSelect(traps, number(1), b);
      return b_.CreateSelect(traps, b_.CreateMul(a, b),
                             has_sign ? b_.CreateSDiv(a, divisor) : b_.CreateUDiv(a, divisor));
    }
    case Op::kRem: {
      Value* rest = b_.CreateSub(a, b_.CreateMul(integer_operation(Op::kDiv, type, a, b), b));
      return b_.CreateSelect(b_.CreateICmpEQ(b, number(0)), number(0), rest);
    }
    default: throw InternalError("no instruction for {} on {}", op, type);
  }
}

// These intrinsics take exactly one register, so operands are cut or padded to that width.
Value* Instructions::x86_operation(Op op, DType type, llvm::ArrayRef<Value*> operands) {
  const bool is_estimate = op == Op::kRsqrtEstimate && type == DType::kF32 && target_.has("avx2");
  if (!is_estimate && !(op == Op::kScale && target_.has_avx512()))
    throw Unsupported("the target has no {} on {}", op, type);
  const int native = (target_.has_avx512() ? 64 : 32) / size_of(type);
  const int lanes = lanes_of(operands[0]);
  llvm::SmallVector<Value*> results;
  for (int first = 0; first < lanes; first += native) {
    llvm::SmallVector<Value*> arguments;
    for (Value* operand : operands) {
      arguments.push_back(lanes == 1 ? b_.CreateVectorSplat(native, operand) : pick_lanes(operand, first, 1, native));
    }
    intrinsic::ID id = intrinsic::x86_avx_rsqrt_ps_256;
    if (target_.has_avx512()) {
      arguments.append({arguments[0], llvm::Constant::getAllOnesValue(b_.getIntNTy(native))});
      id = intrinsic::x86_avx512_rsqrt14_ps_512;
    }
    if (op == Op::kScale) {
      constexpr int kCurrentRounding = 4;
      arguments.push_back(b_.getInt32(kCurrentRounding));
      id = type == DType::kF32 ? intrinsic::x86_avx512_mask_scalef_ps_512 : intrinsic::x86_avx512_mask_scalef_pd_512;
    }
    results.push_back(b_.CreateIntrinsic(id, {}, arguments));
  }
  return lanes == 1 ? b_.CreateExtractElement(results[0], uint64_t{0}) : pick_lanes(concatenate(results), 0, 1, lanes);
}

Value* Instructions::library_call(Op op, DType type, llvm::ArrayRef<Value*> operands) {
  Value* first = variable(operands[0]->getType());
  Value* second = operands.size() > 1 ? variable(operands[1]->getType()) : first;
  b_.CreateStore(operands[0], first);
  b_.CreateStore(operands.back(), second);
  llvm::Type* number = b_.getInt32Ty();
  const llvm::FunctionCallee callee = b_.GetInsertBlock()->getModule()->getOrInsertFunction(
      runtime::kLibrarySymbol, b_.getVoidTy(), number, number, number, b_.getPtrTy(), b_.getPtrTy());
  b_.CreateCall(callee, {b_.getInt32(static_cast<int>(op)), b_.getInt32(static_cast<int>(type)),
                         b_.getInt32(lanes_of(operands[0])), first, second});
  return b_.CreateLoad(operands[0]->getType(), first);
}

Value* Instructions::multiply_pairs(Value* a, Value* b) {
  const int pairs = lanes_of(a) / 2;
  if (target_.is_x86() && pairs == 4) return b_.CreateIntrinsic(intrinsic::x86_sse2_pmadd_wd, {}, {a, b});
  if (target_.has("avx2") && pairs == 8) return b_.CreateIntrinsic(intrinsic::x86_avx2_pmadd_wd, {}, {a, b});
  if (target_.has_avx512() && pairs == 16) return b_.CreateIntrinsic(intrinsic::x86_avx512_pmaddw_d_512, {}, {a, b});
  llvm::Type* wide = shaped_like(a, b_.getInt32Ty());
  Value* products = b_.CreateMul(b_.CreateSExt(a, wide), b_.CreateSExt(b, wide));
  return b_.CreateAdd(pick_lanes(products, 0, 2, pairs), pick_lanes(products, 1, 2, pairs));
}

Value* Instructions::fold_lanes(Op op, DType type, Value* vector) {
  for (int half = lanes_of(vector) / 2; half > 0; half /= 2) {
    vector = operation(op, type, type, {pick_lanes(vector, 0, 1, half), pick_lanes(vector, half, 1, half)});
  }
  return b_.CreateExtractElement(vector, uint64_t{0});
}

Value* Instructions::any_lane(Value* mask) { return mask->getType()->isVectorTy() ? b_.CreateOrReduce(mask) : mask; }

Value* Instructions::pick_lanes(Value* vector, int first, int step, int count) {
  llvm::SmallVector<int> picks;
  for (int i = 0; i < count; ++i) picks.push_back((first + i * step) % lanes_of(vector));
  return b_.CreateShuffleVector(vector, picks);
}

Value* Instructions::concatenate(llvm::ArrayRef<Value*> vectors) {
  return vectors.size() == 1 ? vectors[0] : llvm::concatenateVectors(b_, vectors);
}

llvm::Function* Instructions::begin_function(llvm::Module& module, llvm::FunctionType* type, const std::string& name) {
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  function->addFnAttr("no-builtins");
  function->addFnAttr("denormal-fp-math", "preserve-sign,preserve-sign");
  for (const char* width : {"prefer-vector-width", "min-legal-vector-width"}) {
    function->addFnAttr(width, std::to_string(8 * target_.machine.vector_bytes));
  }
  b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", function));
  return function;
}

void Instructions::when(Value* condition, llvm::function_ref<void()> body, llvm::function_ref<Value*()> again) {
  llvm::Function* function = b_.GetInsertBlock()->getParent();
  auto* inside = llvm::BasicBlock::Create(b_.getContext(), "", function);
  auto* after = llvm::BasicBlock::Create(b_.getContext());
  b_.CreateCondBr(condition, inside, after);
  b_.SetInsertPoint(inside);
  body();
  again ? b_.CreateCondBr(again(), inside, after) : b_.CreateBr(after);
  after->insertInto(function);
  b_.SetInsertPoint(after);
}

llvm::AllocaInst* Instructions::variable(llvm::Type* type) {
  llvm::BasicBlock& entry = b_.GetInsertBlock()->getParent()->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

}  // namespace xlalite::cpu
