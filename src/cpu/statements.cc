#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <utility>

#include "cpu/emitter.h"
#include "cpu/math.h"
#include "runtime/multiply.h"

namespace xlalite::cpu {
namespace {

using llvm::Value;

const ir::Loop* vector_loop_in(const ir::Block& block) {
  for (const ir::KernelStatement& statement : block) {
    if (const auto* loop = std::get_if<ir::Loop>(&statement.what))
      return loop->lanes > 1 ? loop : vector_loop_in(loop->body);
  }
  return nullptr;
}

// The lanes that the masked body has, if it runs once and their number is a constant. Otherwise 0.
int64_t known_tail(const ir::Loop& loop) {
  const ir::Index& extent = loop.axis.as_atom()->extent();
  if (!extent.is_constant() || (!loop.interior.empty() && (loop.interior_begin != 0 || loop.interior_end != extent)))
    return 0;
  const int64_t rest =
      loop.interior.empty() ? extent.constant_term() : extent.constant_term() % (int64_t{loop.unroll} * loop.lanes);
  return rest < loop.lanes ? rest : 0;
}

Value* first_lanes(llvm::IRBuilder<>& builder, int64_t count, int lanes) {
  llvm::SmallVector<llvm::Constant*, 16> mask;
  for (int lane = 0; lane < lanes; ++lane) mask.push_back(builder.getInt1(lane < count));
  return llvm::ConstantVector::get(mask);
}

}  // namespace

Emitter::Emitter(llvm::Module& module, const Target& target)
    : module_(module),
      target_(target),
      b_(module.getContext()),
      instructions_(b_, target),
      expand_math_({.node = [&target](const ir::Expr& node) { return expand_math(node, target); }}) {}

llvm::Function* Emitter::begin_function(int buffer_count, const std::string& name) {
  auto* type =
      llvm::FunctionType::get(b_.getVoidTy(), {b_.getPtrTy(), b_.getPtrTy(), b_.getInt64Ty(), b_.getInt64Ty()}, false);
  llvm::Function* function = instructions_.begin_function(module_, type, name);

  // Each buffer gets an alias type of its own, so that LLVM may move loads out of loops that store.
  llvm::MDBuilder metadata(b_.getContext());
  llvm::MDNode* root = metadata.createTBAARoot("buffers");
  for (int id = 0; id < buffer_count; ++id) {
    buffers_.push_back(b_.CreateLoad(b_.getPtrTy(), b_.CreateConstGEP1_64(b_.getPtrTy(), function->getArg(0), id)));
    llvm::MDNode* alias_type = metadata.createTBAAScalarTypeNode(std::to_string(id), root);
    buffer_tags_.push_back(metadata.createTBAAStructTagNode(alias_type, alias_type, 0));
  }
  symbols_ = function->getArg(1);
  scopes_.emplace_back();
  return function;
}

void Emitter::emit(const ir::Kernel& kernel, const std::string& name) {
  llvm::Function* function = begin_function(kernel.buffer_count(), name);
  for (const auto& [result, operand] : kernel.overwrites) {
    buffer_tags_[result] = buffer_tags_[operand];
    overwritten_.insert(operand);
  }
  grid(kernel, function->getArg(2), function->getArg(3));
  b_.CreateRetVoid();
}

// Finds the first point of the grid by division, and the next ones by counting.
void Emitter::grid(const ir::Kernel& kernel, Value* begin, Value* end) {
  llvm::Type* i64 = b_.getInt64Ty();
  Value* task = instructions_.variable(i64);
  b_.CreateStore(begin, task);
  const size_t rank = kernel.grid.size();
  std::vector<Value*> counters(rank);
  std::vector<Value*> extents(rank);
  Value* rest = begin;
  for (size_t k = rank; k-- > 0;) {
    extents[k] = index(kernel.grid[k].as_atom()->extent());
    counters[k] = instructions_.variable(i64);
    b_.CreateStore(k == 0 ? rest : b_.CreateURem(rest, extents[k]), counters[k]);
    rest = b_.CreateUDiv(rest, extents[k]);
  }
  const auto one_task = [&] {
    for (size_t k = 0; k < rank; ++k) axes_[k] = b_.CreateLoad(i64, counters[k]);
    block(kernel.body);
    Value* carry = b_.getTrue();
    for (size_t k = rank; k-- > 0;) {
      Value* next = b_.CreateNSWAdd(axes_[k], b_.CreateZExt(carry, i64));
      carry = k == 0 ? b_.getFalse() : b_.CreateICmpEQ(next, extents[k]);
      b_.CreateStore(b_.CreateSelect(carry, b_.getInt64(0), next), counters[k]);
    }
    b_.CreateStore(b_.CreateNSWAdd(b_.CreateLoad(i64, task), b_.getInt64(1)), task);
  };
  const auto more = [&] { return b_.CreateICmpSLT(b_.CreateLoad(i64, task), end); };
  when(more(), one_task, more);
}

void Emitter::when(Value* condition, llvm::function_ref<void()> body, llvm::function_ref<Value*()> again) {
  const auto in_own_scope = [&] {
    scopes_.emplace_back();
    body();
    scopes_.pop_back();
  };
  instructions_.when(condition, in_own_scope, again);
}

void Emitter::block(const ir::Block& block) {
  load_transposed(block);
  load_overwritten(block);
  interleave_sums(block);
  for (size_t at = 0; at < block.size(); ++at) {
    const auto& statement = block[at].what;
    if (const auto* one = std::get_if<ir::Store>(&statement)) {
      if (const size_t count = store_interleaved(std::span(block).subspan(at)); count > 0) {
        at += count - 1;
      } else {
        store(one->target, value(expand_math_(one->value)));
      }
    } else if (const auto* nested = std::get_if<ir::Loop>(&statement)) {
      loop(*nested);
    } else if (const auto* fold = std::get_if<ir::Reduction>(&statement)) {
      reduction(*fold);
    } else if (const auto* wanted = std::get_if<ir::Prefetch>(&statement)) {
      prefetch(*wanted);
    } else if (const auto* product = std::get_if<ir::Multiply>(&statement)) {
      multiply(*product);
    } else {
      update(std::get<ir::Update>(statement));
    }
  }
}

void Emitter::loop(const ir::Loop& loop) {
  const ir::Atom& axis = *loop.axis.as_atom();
  Value* extent = index(axis.extent());
  Value* counter = instructions_.variable(b_.getInt64Ty());
  b_.CreateStore(b_.getInt64(0), counter);
  const auto position = [&] { return b_.CreateLoad(b_.getInt64Ty(), counter); };
  const auto unfinished = [&] { return b_.CreateICmpSLT(position(), extent); };
  const int64_t tail = known_tail(loop);
  const auto step = [&](const ir::Block& body, int parts, bool masked) {
    axes_[axis.id] = position();
    const Vectors outer = vectors_;
    const ir::AxisSet outer_axis = std::exchange(innermost_axis_, ir::axis_bit(axis.id));
    scopes_.emplace_back();  // The next step has other values under the same names.
    if (loop.lanes > 1) vectors_ = {loop.axis, loop.lanes, parts, nullptr, parts == 1 || loop.interior_begin == 0};
    if (masked) vectors_.mask = tail > 0 ? first_lanes(b_, tail, loop.lanes) : holds(axis.extent() - 1 - loop.axis)[0];
    block(body);
    scopes_.pop_back();
    vectors_ = outer;
    innermost_axis_ = outer_axis;
    b_.CreateStore(b_.CreateNSWAdd(axes_[axis.id], b_.getInt64(int64_t{parts} * loop.lanes)), counter);
  };
  const auto one_step = [&] { step(loop.body, 1, !exact_quotient(axis.extent(), loop.lanes)); };
  // LLVM does not look for loops that run once.
  const auto repeat = [&](int64_t most, auto more, auto body) {
    if (!axis.extent().is_constant() || axis.extent().constant_term() > most) return when(more(), body, more);
    when(more(), body);
  };
  if (loop.interior.empty()) return repeat(loop.lanes, unfinished, one_step);

  Value* last_start = index(loop.interior_end - int64_t{loop.unroll} * loop.lanes);
  const auto fits = [&] { return b_.CreateICmpSLE(position(), last_start); };
  const auto interior_step = [&] { step(loop.interior, loop.unroll, false); };
  if (loop.interior_begin == 0) {
    repeat(2 * int64_t{loop.unroll} * loop.lanes - 1, fits, interior_step);
    if (!loop.body.empty()) repeat(tail > 0 ? INT64_MAX : 0, unfinished, one_step);
    return;
  }
  // One copy of the masked body serves the borders on both sides.
  Value* first_start = index(loop.interior_begin);
  const auto border_then_interior = [&] {
    one_step();
    when(b_.CreateAnd(b_.CreateICmpSGE(position(), first_start), fits()), interior_step, fits);
  };
  when(unfinished(), border_then_interior, unfinished);
}

void Emitter::reduction(const ir::Reduction& reduction) {
  const ir::Loop* inner = vector_loop_in(reduction.body);
  const int lanes = inner != nullptr ? inner->lanes : vectors_.lanes;
  const int parts = inner != nullptr ? inner->unroll : vectors_.parts;
  reduction_ = &reduction;
  accumulators_.clear();
  for (const ir::Accumulator& accumulator : reduction.accumulators) {
    Value* start = instructions_.constant(identity_of(accumulator.fold, accumulator.target.buffer.type()).value());
    if (lanes > 1) start = b_.CreateVectorSplat(lanes, start);
    accumulators_.emplace_back();
    for (int part = 0; part < parts; ++part) {
      b_.CreateStore(start, accumulators_.back().emplace_back(instructions_.variable(start->getType())));
    }
  }
  block(reduction.body);
  for (size_t i = 0; i < accumulators_.size(); ++i) {
    const auto& [fold, target] = reduction.accumulators[i];
    const DType type = target.buffer.type();
    Values totals;
    for (llvm::AllocaInst* part : accumulators_[i]) totals.push_back(b_.CreateLoad(part->getAllocatedType(), part));
    if (inner != nullptr) {
      for (size_t next = 0; next + 1 < totals.size(); next += 2) {
        totals.push_back(instructions_.operation(fold, type, type, {totals[next], totals[next + 1]}));
      }
      totals = {instructions_.fold_lanes(fold, type, totals.back())};
    }
    store(target, totals);
  }
}

void Emitter::multiply(const ir::Multiply& product) {
  llvm::SmallVector<Value*, 16> fields;  // Those of a Multiplication.
  for (const ir::Place& place : {product.left, product.starts, product.right, product.result})
    fields.push_back(address(place));
  for (const ir::Index& size : product.sizes()) fields.push_back(index(size));
  Value* call = instructions_.variable(llvm::ArrayType::get(b_.getInt64Ty(), fields.size()));
  for (size_t at = 0; at < fields.size(); ++at)
    b_.CreateStore(fields[at], b_.CreateConstGEP1_64(b_.getInt64Ty(), call, at));
  b_.CreateCall(
      module_.getOrInsertFunction(runtime::kMultiplySymbol, b_.getVoidTy(), b_.getPtrTy(), b_.getPtrTy()),
      {module_.getOrInsertGlobal(symbol_for(runtime::tile_shape_of(product, target_.machine)), b_.getInt8Ty()), call});
}

void Emitter::update(const ir::Update& update) {
  const ir::Op fold = reduction_->accumulators[update.accumulator].fold;
  const DType type = update.value.type();
  const ir::Expr term = expand_math_(update.value);
  const bool fuses = term->op == ir::Op::kTerm && fold == ir::Op::kAdd && is_float(type);
  const Values values = vectors(fuses ? term->operands[0] : term);
  const Values factors = fuses ? vectors(term->operands[1]) : Values();
  for (size_t part = 0; part < values.size(); ++part) {
    llvm::AllocaInst* accumulator = accumulators_[update.accumulator][part];
    Value* before = b_.CreateLoad(accumulator->getAllocatedType(), accumulator);
    Value* after = fuses ? instructions_.operation(ir::Op::kMulAdd, type, type, {values[part], factors[part], before})
                         : instructions_.operation(fold, type, type, {before, values[part]});
    b_.CreateStore(vectors_.mask != nullptr ? b_.CreateSelect(vectors_.mask, after, before) : after, accumulator);
  }
}

}  // namespace xlalite::cpu
