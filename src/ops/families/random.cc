// Stateless random ops, with TensorFlow's stream: Philox 4x32 with ten rounds (Salmon et al., 2011).
#include <array>
#include <numbers>

#include "ops/core/helpers.h"
#include "ops/core/kernel_behaviour.h"

namespace xlalite::ops {
namespace {

constexpr int kPhilox = 1;
constexpr int kAnyAlgorithm = 3;

// Four words, each in the low half of a u64 whose high half is arbitrary. Vector units multiply words in that form.
using Block = std::array<Expr, 4>;
// The numbers that a distribution makes of one block.
using Samples = std::vector<Expr>;

Expr u64(uint64_t bits) { return ir::constant(Scalar::from_bits(DType::kU64, bits)); }
Expr low_word(const Expr& x) { return x & u64(0xffffffff); }
Expr two_words(const Expr& low, const Expr& high) { return low_word(low) | (high << 32); }

Block philox(const Expr& key, const Expr& counter_low, const Expr& counter_high) {
  Block x = {counter_low, counter_low >> 32, counter_high, counter_high >> 32};
  for (uint64_t round = 0; round < 10; ++round) {
    const Expr first = low_word(x[0]) * u64(0xd2511f53);
    const Expr second = low_word(x[2]) * u64(0xcd9e8d57);
    x = {(second >> 32) ^ x[1] ^ (key + u64(round * 0x9e3779b9)), second,
         (first >> 32) ^ x[3] ^ ((key >> 32) + u64(round * 0xbb67ae85)), first};
  }
  return x;
}

struct Stream {
  Block block(const Index& place) const {
    const Expr low = counter({0}) + number(DType::kU64, place);
    return philox(key({0}), low, counter({1}) + cast(DType::kU64, low < counter({0})));
  }

  Tensor key;
  Tensor counter;
};

// One block under a fixed key spreads the bits of the seed over the key and the high half of the counter.
Stream seeded_stream(OpContext& op, const Tensor& seed) {
  op.require_equal(seed.shape(), {2}, "the shape of the seed and [2]");
  op.require(is_signed(seed.type()), "the seed is of {}", seed.type());
  const Block mixed = philox(u64(0x02461e293ec8f720), cast(DType::kU64, seed({0})), cast(DType::kU64, seed({1})));
  const Expr counter_high = two_words(mixed[2], mixed[3]);
  return {filled({1}, two_words(mixed[0], mixed[1])),
          ir::map({2}, [&](const Indices& i) { return select(holds(i[0] - 1), counter_high, 0.0); })};
}

// After the shape, the first ops take a seed, and their V2 a key, a counter and an algorithm.
Stream stream_of(OpContext& op) {
  if (!op.node().op.ends_with("V2")) return seeded_stream(op, op.input(1));
  op.require_equal(op.input(1).shape(), {1}, "the shape of the key and [1]");
  op.require(op.assume_non_negative(op.input(2, 1).dim(0) - 2), "the counter has fewer than two elements");
  op.input(3, 0);
  const int64_t algorithm = op.constant(3);
  op.require(algorithm == kPhilox || algorithm == kAnyAlgorithm, "the algorithm {} is not Philox", algorithm);
  return {op.input(1), op.input(2)};
}

Samples integers(DType type, const Block& x) {
  if (size_of(type) == 8) return {cast(type, two_words(x[0], x[1])), cast(type, two_words(x[2], x[3]))};
  return {cast(type, x[0]), cast(type, x[1]), cast(type, x[2]), cast(type, x[3])};
}

// Random bits in the fraction of 1 give a number in [1, 2). A double has the earlier word in its high half.
Samples uniforms(DType type, const Block& x) {
  const DType bits = unsigned_type(type);
  const Expr one = bitcast(bits, ir::constant(type, 1));
  const Expr fraction = bitcast(bits, ir::constant(type, 2)) - one - 1.0;
  Samples samples = integers(bits, type == DType::kF64 ? Block{x[1], x[0], x[3], x[2]} : x);
  for (Expr& sample : samples) sample = bitcast(type, (sample & fraction) | one) - 1.0;
  return samples;
}

// The samples of a block get an axis of their own. Once that is unrolled, they share the block's ten rounds.
Tensor blocks_for(OpContext& op, const std::function<Samples(const Block&)>& distribution) {
  const Stream stream = stream_of(op);
  const int per_block = size_of(op.output_type()) == 8 ? 2 : 4;
  return ir::map({op.dimension(ceil_div(element_count(op.shape(0)), per_block)), per_block}, [&](const Indices& i) {
    const Samples samples = distribution(stream.block(i[0]));
    Expr sample = samples[0];
    for (int k = 1; k < per_block; ++k) sample = select(holds(i[1] - k), samples[k], sample);
    return sample;
  });
}

// The last block may have samples to spare.
Tensor first_samples(OpContext& op, const Tensor& blocks) {
  const Shape shape = op.shape(0);
  return ir::map(shape, [&](const Indices& i) { return blocks(unflatten(flat_offset(i, shape), blocks.shape())); });
}

template <Samples (*kDistribution)(DType, const Block&)>
Results random(OpContext& op) {
  return first_samples(op, blocks_for(op, [&](const Block& block) { return kDistribution(op.output_type(), block); }));
}

// The transform of Box and Muller, which makes two normal numbers of two uniform ones.
Results random_normal(OpContext& op) {
  const DType wide = accumulation_type(op.output_type());
  const Tensor blocks = blocks_for(op, [&](const Block& block) { return uniforms(wide, block); });
  if (op.attribute<bool>(kNeedsExactBits, false) && !ir::is_empty(blocks.shape()))
    return first_samples(op, ir::call(ir::Routine::kBoxMuller, blocks.shape(), {blocks}));
  const Tensor pairs = reshaped(blocks, {floor_div(element_count(blocks.shape()), 2), 2});
  // As if the product with 2 pi were made in f64.
  constexpr double kTurn = 2 * std::numbers::pi;
  const Expr turn = ir::constant(wide, kTurn);
  const Tensor normals = ir::map(pairs.shape(), [&](const Indices& i) {
    const Expr radius = ir::apply(Op::kSqrt, {-2.0 * log(max(pairs({i[0], 0}), 1e-7))});
    const Expr share = pairs({i[0], 1});
    const Expr angle = ir::apply(Op::kMulAdd, {share, turn, share * (kTurn - turn->constant.as_double())});
    return cast(op.output_type(),
                select(holds(i[1] - 1), ir::apply(Op::kCos, {angle}), ir::apply(Op::kSin, {angle})) * radius);
  });
  return first_samples(op, normals);
}

Results random_between(OpContext& op) {
  const auto count = static_cast<int>(op.inputs().size());
  const Expr low = op.input(count - 2, 0)({});
  const Expr high = op.input(count - 1, 0)({});
  op.check("its range is empty", {}, [&](const Indices&) { return low < high; });
  const Expr span = cast(unsigned_type(low.type()), high - low);
  const auto distribution = [&](const Block& block) {
    Samples samples = integers(span.type(), block);
    for (Expr& sample : samples) sample = low + cast(low.type(), ir::apply(Op::kRem, {sample, span}));
    return samples;
  };
  return first_samples(op, blocks_for(op, distribution));
}

Results algorithm(OpContext& op) { return size_tensor(op, DType::kI32, {}, {kPhilox}); }

Results key_counter(OpContext& op) {
  const auto [key, counter] = seeded_stream(op, op.input(0));
  return {key, counter};
}

Results key_counter_algorithm(OpContext& op) {
  Results results = key_counter(op);
  results.push_back(algorithm(op)[0]);
  return results;
}

// The ops that take a seed call the type of their shape T.
constexpr OpRule kRandomOps[] = {
    {"StatelessRandomGetAlg", kNoCategory, {DType::kI32}, algorithm, Work::kShapeOnly},
    {"StatelessRandomGetKeyCounter", kNoCategory, kSizeTypes, key_counter},
    {"StatelessRandomGetKeyCounterAlg", kNoCategory, kSizeTypes, key_counter_algorithm},
    {"StatelessRandomNormal", kNoCategory, kFloats | kSizeTypes, random_normal, Work::kData, {0}},
    {"StatelessRandomNormalV2", kNoCategory, kFloats, random_normal, Work::kData, {0}, {3}},
    {"StatelessRandomUniform", kNoCategory, kFloats | kSizeTypes, random<uniforms>, Work::kData, {0}},
    {"StatelessRandomUniformFullInt", kNoCategory, kIntegers, random<integers>, Work::kData, {0}},
    {"StatelessRandomUniformFullIntV2", kNoCategory, kIntegers, random<integers>, Work::kData, {0}, {3}},
    {"StatelessRandomUniformInt", kNoCategory, kSizeTypes, random_between, Work::kData, {0}},
    {"StatelessRandomUniformIntV2", kNoCategory, kSizeTypes, random_between, Work::kData, {0}, {3}},
    {"StatelessRandomUniformV2", kNoCategory, kFloats, random<uniforms>, Work::kData, {0}, {3}},
};

}  // namespace

std::span<const OpRule> random_ops() { return kRandomOps; }

}  // namespace xlalite::ops
