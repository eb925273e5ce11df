#include <llvm/IR/Module.h>

#include <bit>
#include <map>
#include <numeric>

#include "cpu/emitter.h"
#include "ir/range.h"
#include "runtime/multiply.h"

namespace xlalite::cpu {
namespace {

using ir::Expr;
using ir::Index;
using ir::kWidestShuffle;
using ir::Place;
using llvm::Value;

llvm::Align alignment_of(const Place& place) { return llvm::Align(size_of(place.buffer.type())); }

// How many lanes a constant mask begins with, if it has no others. Otherwise 0. Without AVX-512, a few plain accesses
// beat a masked one, by far on AMD's processors and for narrow types.
int plain_lanes(Value* mask, const Target& target) {
  auto* constant = llvm::dyn_cast<llvm::ConstantVector>(mask);
  if (constant == nullptr || target.has_avx512()) return 0;
  const auto is_set = [](const llvm::Use& lane) { return llvm::cast<llvm::Constant>(lane)->isOneValue(); };
  if (!llvm::is_sorted(constant->operands(), [&](auto& a, auto& b) { return is_set(a) > is_set(b); })) return 0;
  return static_cast<int>(llvm::count_if(constant->operands(), is_set));
}

const Expr* value_of(const ir::KernelStatement& statement) {
  if (const auto* store = std::get_if<ir::Store>(&statement.what)) return &store->value;
  const auto* update = std::get_if<ir::Update>(&statement.what);
  return update == nullptr ? nullptr : &update->value;
}

}  // namespace

Emitter::Values Emitter::load(const Expr& load) {
  const Place place{load->source, load->indices[0]};
  const Expr& guard = load->operands[0];
  if (!varies(place.offset.axes())) {
    Values masks = guard.is_true() ? Values() : value(guard);
    if (!masks.empty() && !is_uniform(masks) && vectors_.mask != nullptr)
      masks[0] = b_.CreateAnd(masks[0], vectors_.mask);
    const Values scalar = {load_scalar(place, masks.empty() ? nullptr : instructions_.any_lane(b_.CreateOr(masks)))};
    return varies(load->axes) ? widened(scalar) : scalar;
  }
  Values values;
  if (!guard.is_true() && stride_along(place.offset, vectors_.axis) == Index(1) && is_uniform(value(guard))) {
    Value* first = b_.CreateSelect(value(guard)[0], address(place), zeros());
    for (int part = 0; part < vectors_.parts; ++part) {
      Value* pointer =
          b_.CreateConstGEP1_64(instructions_.memory_type(load.type()), first, int64_t{part} * vectors_.lanes);
      values.push_back(from_memory(load.type(), load_run(place, pointer, vectors_.lanes, vectors_.mask)));
    }
    return values;
  }
  for (int part = 0; part < vectors_.parts; ++part) {
    Value* mask = guard.is_true() ? vectors_.mask : vectors(guard)[part];
    if (!guard.is_true() && vectors_.mask != nullptr) mask = b_.CreateAnd(mask, vectors_.mask);
    // In the arm of a branch, the guard is known to hold.
    if (const auto* known = llvm::dyn_cast_or_null<llvm::Constant>(mask); known != nullptr && known->isAllOnesValue())
      mask = nullptr;
    values.push_back(from_memory(load.type(), load_vector(place, part, mask)));
  }
  return values;
}

// Where all lanes choose the same one of two runs, only its address is chosen. Returns nothing for other choices.
Emitter::Values Emitter::load_either(const Expr& choice) {
  const Expr& condition = choice->operands[0];
  const auto is_run = [&](const Expr& arm, const Expr& guard) {
    return arm->op == ir::Op::kLoad && (arm->operands[0].is_true() || arm->operands[0] == guard) &&
           !overwritten_.contains(arm->source->id) && stride_along(arm->indices[0], vectors_.axis) == Index(1);
  };
  const Expr& a = choice->operands[1];
  const Expr& b = choice->operands[2];
  if (vectors_.lanes == 1 || vectors_.mask != nullptr || varies(condition->axes) || !is_run(a, condition) ||
      !is_run(b, ~condition))
    return {};
  const auto start = [&](const Expr& arm) { return address({arm->source, arm->indices[0]}); };
  Value* first = b_.CreateSelect(value(condition)[0], start(a), start(b));
  auto* type = llvm::FixedVectorType::get(instructions_.memory_type(a.type()), vectors_.lanes);
  Values values;
  for (int part = 0; part < vectors_.parts; ++part) {
    Value* pointer = b_.CreateConstGEP1_64(type->getElementType(), first, int64_t{part} * vectors_.lanes);
    values.push_back(from_memory(a.type(), b_.CreateAlignedLoad(type, pointer, alignment_of({a->source, 0}))));
  }
  return values;
}

Value* Emitter::load_scalar(const Place& place, Value* guard) {
  const DType type = place.buffer.type();
  Value* pointer = address(place);
  if (guard != nullptr) pointer = b_.CreateSelect(guard, pointer, zeros());
  return from_memory(
      type, tagged(b_.CreateAlignedLoad(instructions_.memory_type(type), pointer, alignment_of(place)), place));
}

Value* Emitter::load_vector(const Place& place, int part, Value* mask) {
  const int lanes = vectors_.lanes;
  if (const std::optional<Index> stride = stride_along(place.offset, vectors_.axis)) {
    const Index first = *stride * (int64_t{part} * lanes);
    if (*stride == 1) return load_run(place, address(place, first), lanes, mask);
    if (*stride == -1) {
      Value* reversed_mask = mask == nullptr ? nullptr : b_.CreateVectorReverse(mask);
      return b_.CreateVectorReverse(load_run(place, address(place, first - (lanes - 1)), lanes, reversed_mask));
    }
    if (mask == nullptr && stride->is_constant() && is_within(*stride, kWidestShuffle + 1)) {
      return load_strided(place, address(place, first), static_cast<int>(stride->constant_term()));
    }
    if (mask == nullptr && is_within(*stride, 2)) {  // An axis that may turn out to be broadcast.
      Value* walks = b_.CreateIsNotNull(index(*stride));
      Value* pointer = address(place, first);
      Value* one =
          b_.CreateVectorSplat(lanes, b_.CreateExtractElement(load_run(place, pointer, 1, nullptr), uint64_t{0}));
      return b_.CreateSelect(walks, load_run(place, b_.CreateSelect(walks, pointer, zeros()), lanes, nullptr), one);
    }
  }
  auto* type = llvm::FixedVectorType::get(instructions_.memory_type(place.buffer.type()), lanes);
  return tagged(b_.CreateMaskedGather(type, addresses(place, part), alignment_of(place), mask,
                                      llvm::Constant::getNullValue(type)),
                place);
}

Value* Emitter::load_run(const Place& place, Value* first, int count, Value* mask) {
  auto* type = llvm::FixedVectorType::get(instructions_.memory_type(place.buffer.type()), count);
  if (mask == nullptr) return tagged(b_.CreateAlignedLoad(type, first, alignment_of(place)), place);
  if (const int lanes = plain_lanes(mask, target_); lanes > 0) {
    Value* run = load_run(place, first, lanes, nullptr);
    llvm::SmallVector<int, 16> picks;
    for (int lane = 0; lane < count; ++lane) picks.push_back(std::min(lane, lanes));
    return b_.CreateShuffleVector(run, llvm::Constant::getNullValue(run->getType()), picks);
  }
  return tagged(b_.CreateMaskedLoad(type, first, alignment_of(place), mask, llvm::Constant::getNullValue(type)), place);
}

Value* Emitter::load_strided(const Place& place, Value* first, int stride) {
  const int lanes = vectors_.lanes;
  llvm::Type* element = instructions_.memory_type(place.buffer.type());
  const int span = (lanes - 1) * stride + 1;
  Value* result = nullptr;
  for (int lane = 0; lane < lanes;) {
    // The last run moves back, so that nothing past the last lane is read.
    const int start = std::min(lane * stride, span - lanes);
    Value* run = load_run(place, b_.CreateConstGEP1_64(element, first, start), lanes, nullptr);
    llvm::SmallVector<int, 16> picks(lanes, llvm::PoisonMaskElem);
    std::iota(picks.begin(), picks.begin() + lane, 0);
    for (; lane < lanes && lane * stride < start + lanes; ++lane) picks[lane] = lanes + lane * stride - start;
    result = b_.CreateShuffleVector(result == nullptr ? run : result, run, picks);
  }
  return result;
}

// Of the tile that has a row for each lane. Without AVX-512, a shuffle of two registers is one instruction only within
// 16 bytes. So the rows are loaded in pieces of that size, and each group of lanes is transposed by itself.
Emitter::Values Emitter::load_columns(const Place& place, int count) {
  const int lanes = vectors_.lanes;
  const int width = target_.has_avx512() ? count : std::min(count, 16 / size_of(place.buffer.type()));
  const int group = target_.has_avx512() ? lanes : width;
  const Index stride = stride_along(place.offset, vectors_.axis).value();
  Values columns;
  for (int column = 0; column < count; column += width) {
    Values tile;
    for (int i = 0; i < width; ++i) {
      Values rows;
      for (int lane = 0; lane < lanes; lane += width) {
        const int row = lane - lane % group + (i * group + lane % group) / width;
        rows.push_back(load_run(place, address(place, stride * row + column), width, nullptr));
      }
      tile.push_back(instructions_.concatenate(rows));
    }
    // Each round parts even elements from odd ones, and so moves one bit of the column number to the front.
    for (int round = 1; round < width; round *= 2) {
      Values next(width);
      for (int i = 0; i < width; ++i) {
        llvm::SmallVector<int, 16> picks;
        for (int lane = 0; lane < lanes; ++lane) {
          const int of_pair = 2 * (lane % group) + i % 2;
          picks.push_back(of_pair / group * lanes + lane - lane % group + of_pair % group);
        }
        next[i / 2 + i % 2 * width / 2] = b_.CreateShuffleVector(tile[i / 2 * 2], tile[i / 2 * 2 + 1], picks);
      }
      tile = next;
    }
    columns.append(tile);
  }
  return columns;
}

// Where a block loads neighbouring elements with one large stride, loads the rows of that tile, transposes it in
// registers, and records the columns as the values of those loads.
void Emitter::load_transposed(const ir::Block& block) {
  if (vectors_.lanes == 1 || vectors_.parts > 1 || vectors_.mask != nullptr) return;
  std::vector<Expr> roots;
  for (const ir::KernelStatement& statement : block) {
    if (const Expr* root = value_of(statement)) roots.push_back(expand_math_(*root));
  }
  std::map<Hash, std::map<int64_t, Expr>> neighbours;
  for (const Expr& node : nodes_in(roots)) {
    if (node->op != ir::Op::kLoad || !node->operands[0].is_true()) continue;
    const Index& offset = node->indices[0];
    const std::optional<Index> stride = stride_along(offset, vectors_.axis);
    if (!stride || is_within(*stride + 1, 3)) continue;
    neighbours[Hash::of(node->source, offset - offset.constant_term())].emplace(offset.constant_term(), node);
  }

  for (auto& [key, loads] : neighbours) {
    while (!loads.empty()) {
      const auto [start, first] = *loads.begin();
      int run = 1;
      while (run < std::min(kWidestShuffle, vectors_.lanes) && loads.contains(start + run)) ++run;
      if (run < 4) {
        loads.erase(start);
        continue;
      }
      const int most = static_cast<int>(std::bit_floor(static_cast<unsigned>(run)));
      for (int column = 0; Value * values : load_columns({first->source, first->indices[0]}, most))
        scopes_.back().values[loads.extract(start + column++).mapped().hash()] = {from_memory(first.type(), values)};
    }
  }
}

// Before any store of the block can change them.
void Emitter::load_overwritten(const ir::Block& block) {
  for (const ir::KernelStatement& statement : block) {
    const Expr* root = overwritten_.empty() ? nullptr : value_of(statement);
    for (const Expr& read : root == nullptr ? std::vector<Expr>() : loads_in(expand_math_(*root))) {
      if (overwritten_.contains(read->source->id)) value(read);
    }
  }
}

// Emits the first term of each chain of multiply-adds, then the second, and so on. The chains then overlap, and what
// they share is loaded right before all of its uses.
void Emitter::interleave_sums(const ir::Block& block) {
  std::vector<Expr> roots;
  for (const ir::KernelStatement& statement : block) {
    if (std::holds_alternative<ir::Prefetch>(statement.what)) continue;
    if (value_of(statement) == nullptr) return;
    roots.push_back(*value_of(statement));
  }
  const std::vector<Expr> nodes = nodes_in(roots);
  if (std::ranges::any_of(nodes, ir::chooses_piece)) return;  // Only one of the pieces is computed.
  HashMap<int> depths;
  std::multimap<int, Expr> by_depth;
  for (const Expr& node : nodes) {
    if (node->op != ir::Op::kMulAdd) continue;
    const int before = depths[node->operands[2].hash()];
    by_depth.emplace(depths[node.hash()] = before + 1, node);
  }
  for (const auto& [depth, node] : by_depth) value(expand_math_(node));
}

void Emitter::prefetch(const ir::Prefetch& prefetch) {
  constexpr int kIntoSecondLevel = 2;
  const Place& place = prefetch.place;
  for (int ahead = 0; ahead < vectors_.parts * vectors_.lanes;
       ahead += runtime::kLineBytes / size_of(place.buffer.type())) {
    b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                       {address(place, ahead), b_.getInt32(prefetch.is_for_writing ? 1 : 0),
                        b_.getInt32(kIntoSecondLevel), b_.getInt32(1)});
  }
}

void Emitter::store(const Place& place, const Values& values) {
  const DType type = place.buffer.type();
  if (vectors_.lanes == 1) return store_run(place, address(place), to_memory(type, values[0]), nullptr);
  const bool is_contiguous = stride_along(place.offset, vectors_.axis) == Index(1);
  const Values parts = widened(values);
  for (int part = 0; part < vectors_.parts; ++part) {
    Value* stored = to_memory(type, parts[part]);
    if (is_contiguous) {
      store_run(place, address(place, int64_t{part} * vectors_.lanes), stored, vectors_.mask);
    } else {
      tagged(b_.CreateMaskedScatter(stored, addresses(place, part), alignment_of(place), vectors_.mask), place);
    }
  }
}

// If the first n statements store neighbouring elements with a stride of n, stores them as one run. Returns n, or 0.
size_t Emitter::store_interleaved(std::span<const ir::KernelStatement> statements) {
  if (vectors_.lanes == 1 || vectors_.parts > 1 || vectors_.mask != nullptr) return 0;
  const Place& place = std::get<ir::Store>(statements[0].what).target;
  const std::optional<Index> stride = stride_along(place.offset, vectors_.axis);
  const int64_t count = stride && stride->is_constant() ? stride->constant_term() : 0;
  if (count < 2 || count > std::ssize(statements)) return 0;
  for (int64_t i = 1; i < count; ++i) {
    const auto* next = std::get_if<ir::Store>(&statements[i].what);
    if (next == nullptr || next->target.buffer != place.buffer || next->target.offset != place.offset + i) return 0;
  }
  Values columns;
  for (const ir::KernelStatement& statement : statements.first(count)) {
    columns.push_back(to_memory(place.buffer.type(), vectors(expand_math_(*value_of(statement)))[0]));
  }
  llvm::SmallVector<int, 128> picks;
  for (int i = 0; i < count * vectors_.lanes; ++i)
    picks.push_back(static_cast<int>(i % count * vectors_.lanes + i / count));
  store_run(place, address(place), b_.CreateShuffleVector(instructions_.concatenate(columns), picks), nullptr);
  return count;
}

void Emitter::store_run(const Place& place, Value* first, Value* values, Value* mask) {
  if (mask == nullptr) {
    tagged(b_.CreateAlignedStore(values, first, alignment_of(place)), place);
  } else if (const int lanes = plain_lanes(mask, target_); lanes > 0) {
    store_run(place, first, instructions_.pick_lanes(values, 0, 1, lanes), nullptr);
  } else {
    tagged(b_.CreateMaskedStore(values, first, alignment_of(place), mask), place);
  }
}

// A pointer that the innermost loop does not change, plus what it does change, plus a constant. The first leaves the
// loop, and the processor's addressing adds the others.
Value* Emitter::address(const Place& place, const Index& ahead) {
  const Index offset = place.offset + ahead;
  Value* pointer = buffers_[place.buffer->id];
  const Hash key = Hash::of(reinterpret_cast<uintptr_t>(pointer), place.buffer.type(), offset - offset.constant_term());
  if (Value* known = known_scalar(key)) return advanced(place, known, b_.getInt64(offset.constant_term()));
  std::vector<ir::Term> outer;
  std::vector<ir::Term> inner;
  for (const ir::Term& term : offset.terms()) {
    const auto moves = [&](const ir::AtomPtr& factor) { return (factor->axes & innermost_axis_) != 0; };
    (std::ranges::any_of(term.factors, moves) ? inner : outer).push_back(term);
  }
  pointer = advanced(place, pointer, index(Index(0, std::move(outer))));
  pointer = scopes_.back().scalars[key] = advanced(place, pointer, index(Index(0, std::move(inner))));
  return advanced(place, pointer, b_.getInt64(offset.constant_term()));
}

Value* Emitter::advanced(const Place& place, Value* pointer, Value* elements) {
  if (elements == b_.getInt64(0)) return pointer;
  return b_.CreateGEP(instructions_.memory_type(place.buffer.type()), pointer, elements);
}

Value* Emitter::addresses(const Place& place, int part) {
  constexpr int64_t kSmallStride = 1 << 20;  // Its lane offsets fit 32 bits, which halves the cost of a gather.
  const std::optional<Index> stride = stride_along(place.offset, vectors_.axis);
  if (!stride || !stride->is_constant() || std::abs(stride->constant_term()) > kSmallStride) {
    return advanced(place, buffers_[place.buffer->id], index_vectors(place.offset, b_.getInt64Ty())[part]);
  }
  return advanced(place, address(place), steps(b_.getInt32Ty(), part, stride->constant_term()));
}

// Memory that is safe to read in the place of a load that must not happen.
Value* Emitter::zeros() {
  constexpr int kWidestStepBytes = 8 * 128;
  auto* type = llvm::ArrayType::get(b_.getInt8Ty(), kWidestStepBytes);
  return module_.getOrInsertGlobal("zeros", type, [&] {
    auto* global = new llvm::GlobalVariable(module_, type, true, llvm::GlobalValue::PrivateLinkage,
                                            llvm::Constant::getNullValue(type), "zeros");
    global->setAlignment(llvm::Align(sizeof(double)));
    return global;
  });
}

Value* Emitter::from_memory(DType type, Value* value) {
  return type == DType::kBool ? b_.CreateIsNotNull(value) : value;
}

Value* Emitter::to_memory(DType type, Value* value) {
  return type == DType::kBool ? b_.CreateZExt(value, value->getType()->getWithNewBitWidth(8)) : value;
}

Value* Emitter::tagged(llvm::Instruction* access, const Place& place) const {
  access->setMetadata(llvm::LLVMContext::MD_tbaa, buffer_tags_[place.buffer->id]);
  return access;
}

}  // namespace xlalite::cpu
