// Generated CUDA against the interpreter, on the stand-in for a GPU.
#include <gmock/gmock.h>

#include <filesystem>
#include <limits>
#include <regex>

#include "dumps.h"
#include "gpu/backend.h"
#include "harness.h"
#include "jit/cluster.h"
#include "programs.h"
#include "replay/first_gpu.h"
#include "replay/replay.h"
#include "runtime/gpu/run.h"
#include "stand_in.h"

namespace xlalite {
namespace {

using runtime::Value;
using stand_in::stand_in_launches;
using stand_in::stand_in_waits;
using testing::HasSubstr;
using testing::Not;

struct Outputs : runtime::OutputAllocator {
  void* allocate(int output, DType type) override {
    return (values[output] = Value::allocated(type, Dims(dims[output]), &replay::first_gpu())).data;
  }
  void share_input(int output, int input) override { values[output] = inputs[input]; }
  void share_output(int output, int earlier) override { values[output] = values[earlier]; }

  std::vector<Value> inputs;
  std::vector<Dims> dims;
  std::map<int, Value> values;
};

class OnGpu {
 public:
  explicit OnGpu(std::string_view source)
      : parsed_(ir::parse(source)),
        executable_(
            gpu::Backend(replay::first_gpu().target)
                .compile(parsed_.graph, {.on_stage = [this](std::string_view stage, const std::string& content) {
                           if (stage == "cuda") cuda_ = content.substr(content.find("INLINE void f"));
                         }})) {}

  const std::string& cuda() const { return cuda_; }
  int64_t launches() const { return launches_; }

  std::string difference_from_interpreter(const harness::Sizes& sizes = {}) {
    const Dims symbols = harness::symbols_for(parsed_, sizes);
    const std::vector<Literal> inputs = harness::inputs_for(parsed_, symbols);
    Outputs outputs;
    std::vector<ir::Argument> arguments;
    std::vector<const void*> addresses;
    for (const Literal& input : inputs) {
      const Value& value = outputs.inputs.emplace_back(replay::uploaded(Value::of(input)));
      arguments.push_back(value.argument());
      addresses.push_back(value.data);
    }
    for (const ir::Tensor& output : parsed_.graph.outputs)
      outputs.dims.push_back(ir::evaluate(output.shape(), symbols));
    stand_in_launches = stand_in_waits = 0;
    run_on_gpu(executable_, replay::first_gpu(), arguments, addresses, symbols, outputs);
    launches_ = stand_in_launches;
    EXPECT_EQ(stand_in_waits, 0);
    ir::Results actual;
    for (const auto& [place, value] : outputs.values)
      actual.outputs.emplace_back(value.type, outputs.dims[place], replay::downloaded(value).data);
    return harness::difference(actual, ir::interpret(parsed_.graph, symbols, inputs));
  }

 private:
  std::string cuda_;
  int64_t launches_ = 0;
  ir::ParsedGraph parsed_;
  runtime::Executable executable_;
};

std::string fixed(std::string_view name, int n, int m) {
  return harness::with_fixed_sizes(std::ranges::find(harness::kPrograms, name, &harness::Example::name)->source, n, m);
}

class GpuKernels : public testing::TestWithParam<harness::Example> {};

// Teams of a few threads, of a warp and of a block, with and without tails.
TEST_P(GpuKernels, MatchTheInterpreterOrAreRefused) {
  const std::string source(GetParam().source);
  if (GetParam().name == "dense_layer" || GetParam().name.starts_with("two_products"))
    GTEST_SKIP() << "On a GPU, the bridge leaves products to TensorFlow.";
  if (std::regex_search(source, std::regex("scan|scatter|check"))) {
    EXPECT_THROW(OnGpu{source}, Unsupported);
    return;
  }
  OnGpu open(source);
  for (const auto& [n, m] : {std::pair(1, 1), {3, 7}, {9, 8}, {33, 67}, {2, 5000}, {300, 130}})
    EXPECT_EQ(open.difference_from_interpreter({{"n", n}, {"m", m}}), "") << n << " x " << m;
  for (const auto& [n, m] : {std::pair(1, 1), {70, 33}, {600, 24}, {3, 3001}})
    EXPECT_EQ(OnGpu(fixed(GetParam().name, n, m)).difference_from_interpreter(), "") << n << " x " << m;
}

INSTANTIATE_TEST_SUITE_P(All, GpuKernels, testing::ValuesIn(harness::kPrograms),
                         [](const auto& each) { return std::string(each.param.name); });

TEST(GpuSchedules, ARowStaysOnTheChipOfAWarpOrOfABlock) {
  for (const auto& [n, m, fold] :
       {std::tuple(600, 256, "fold_team<16>"), {520, 768, "fold_team<32>"}, {2, 8000, "fold_team<512>"}}) {
    OnGpu program(fixed("layer_norm", n, m));
    EXPECT_EQ(program.difference_from_interpreter(), "");
    EXPECT_EQ(program.launches(), 1);
    EXPECT_THAT(program.cuda(), AllOf(HasSubstr(fold), HasSubstr("shared_memory"), HasSubstr("load_pack<4, true>(b0")));
  }
}

TEST(GpuSchedules, OpenRowsThatOutgrowSharedMemoryTakeTurnsInGlobalMemory) {
  OnGpu program(R"(
    x    = input f64[m]
    a    = map [i < n, j < m] sin(x[j] * cast(f64, index(i)))
    b    = map [i < n, j < m] exp(a[i, j])
    peak = reduce max [i < n] [j < m] b[i, j]
    sum  = reduce add [i < n] [j < m] a[i, j] * (b[i, j] - peak[i]))");
  EXPECT_EQ(program.difference_from_interpreter({{"n", 2060}, {"m", 1030}}), "");
  EXPECT_THAT(program.cuda(), HasSubstr("overflow ?"));
  EXPECT_EQ(program.launches(), 1);
}

TEST(GpuSchedules, PointwiseKernelsMove128BitsAtATime) {
  for (const auto& [type, count] : {std::pair("f64", 2), {"f32", 4}, {"bf16", 8}, {"i8", 16}}) {
    OnGpu program(text("x = input {0}[5, 1003]  y = map [i < 5, j < 1003] x[i, j] * x[i, j]", type));
    EXPECT_EQ(program.difference_from_interpreter(), "");
    EXPECT_THAT(program.cuda(),
                AllOf(HasSubstr(text("load_pack<{}, true>", count)), HasSubstr(text("store_pack<{}, true>", count))));
  }
}

TEST(GpuSchedules, ATransposeGoesThroughSharedMemory) {
  OnGpu program(
      "x = input f32[3, 45, 70]  y = input f32[3, 70, 45]  z = map [b < 3, j < 70, i < 45] x[b, i, j] - y[b, j, i]");
  EXPECT_EQ(program.difference_from_interpreter(), "");
  EXPECT_THAT(program.cuda(), AllOf(HasSubstr("shared_memory"), HasSubstr("meet<256>")));
}

TEST(GpuSchedules, LongSumsGoInStagesWithNoAtomics) {
  OnGpu program(fixed("column_and_full_sums", 5000, 36));
  EXPECT_EQ(program.difference_from_interpreter(), "");
  EXPECT_EQ(program.launches(), 2);
  EXPECT_THAT(program.cuda(), Not(HasSubstr("atomic")));
}

TEST(GpuSchedules, ManySmallUpdatesShareLaunches) {
  std::string source;
  for (int k = 0; k < 150; ++k)
    source += text("w{0} = input f32[{1}]  v{0} = map [i < {1}] w{0}[i] * 0.5  output v{0}\n", k, 1 + k % 3 * 700);
  OnGpu program(source);
  EXPECT_EQ(program.difference_from_interpreter(), "");
  EXPECT_EQ(program.launches(), 2);
}

TEST(GpuSchedules, IndicesOfLargeTensorsHave64Bits) {
  EXPECT_THAT(OnGpu("x = input u8[3000000000]  y = map [i < 3000000000] x[i] + 1").cuda(), HasSubstr("const i64 v"));
  EXPECT_THAT(OnGpu("x = input u8[2000000000]  y = map [i < 2000000000] x[i] + 1").cuda(),
              Not(HasSubstr("const i64 v")));
}

TEST(GpuClusters, UpdateVariablesAndComeBackFromTheDiskCache) {
  report::ClusterDump dump = report::parse_dump(harness::kUpdateDump);
  dump.flags.cache_directory = std::filesystem::path(testing::TempDir()) / text("xlalite-gpu-cache-{}", getpid());
  const int64_t hits = harness::context().stats.disk_hits;
  stand_in_launches = 0;
  for (int process = 0; process < 2; ++process)
    EXPECT_EQ(replay::replay(dump, {.runs = 0, .is_on_gpu = true}, harness::context()).verdict,
              "it agrees with TensorFlow");
  EXPECT_EQ(harness::context().stats.disk_hits, hits + 1);
  EXPECT_EQ(stand_in_launches, 2);
  std::filesystem::remove_all(dump.flags.cache_directory);
}

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// As a dump has it. Without `dims`, it is a vector.
template <typename T = float>
std::string tensor(std::initializer_list<T> values, std::string_view dims = "") {
  const char kind = std::is_floating_point_v<T> ? 'f' : (std::is_signed_v<T> ? 'i' : 'u');
  std::string digits;
  for (const std::byte byte : std::as_bytes(std::span(values))) digits += text("{:02x}", static_cast<int>(byte));
  return text(R"({}{}[{}] "{}")", kind, 8 * sizeof(T), dims.empty() ? std::to_string(values.size()) : dims, digits);
}

// `ops` read the inputs as a, b and c, and name their result y.
std::string verdict_on(std::string_view ops, const std::vector<std::string>& inputs, const std::string& result) {
  std::string arguments;
  std::string values;
  for (int place = 0; const std::string& input : inputs) {
    arguments += text("{} = _Arg() {{index = {}}} : {}\n", "abc"[place], place, input.substr(0, input.find('"')));
    values += text("input {}\n", input);
    ++place;
  }
  const report::ClusterDump dump = report::parse_dump(
      text("xlalite dump 1 cluster op flags \"\" function ({}{} r = _Retval(y) {{index = 0}}) {} result {} end",
           arguments, ops, values, result));
  return replay::replay(dump, {.runs = 0, .is_on_gpu = true}, harness::context()).verdict;
}

// The results below are those of TensorFlow's kernels for GPUs, by their source. Its kernels for CPUs give others.
void expect_result(std::string_view ops, const std::vector<std::string>& inputs, const std::string& result) {
  EXPECT_EQ(verdict_on(ops, inputs, result), "it agrees with TensorFlow") << ops;
}

TEST(GpuOps, CastsSaturateAndRoundOnce) {
  expect_result("y = Cast(a) : i32", {tensor({kNan, kInfinity, -kInfinity})}, tensor({0, INT32_MAX, INT32_MIN}));
  constexpr double kTie = 1 + 0x1p-11;
  expect_result("half = Cast(a) : f16   y = Bitcast(half) : u16",
                {tensor({kTie + 0x1p-40, kTie, kTie + 0x1p-10 - 0x1p-40, -1e300, -1e-300})},
                tensor<uint16_t>({0x3c01, 0x3c00, 0x3c01, 0xfc00, 0x8000}));
}

TEST(GpuOps, ABadLabelFillsItsRowWithNan) {
  expect_result("y = SparseSoftmaxCrossEntropyWithLogits(a, b) : f32, f32",
                {tensor({0.0F, 0.0F}, "2, 1"), tensor({0, 1})}, tensor({0.0F, kNan}));
}

TEST(GpuOps, ABatchNormPassesItsPrecisionOnAndNeedsTwoValues) {
  constexpr std::string_view kOps = R"(
    norm = FusedBatchNorm(a, b, b, b, b) {data_format = "NHWC", epsilon = float(0), is_training = true} :
        f32, f32, f32, f32, f32
    y = Identity(norm:4) : f32)";
  expect_result(kOps, {tensor({0.0F, 4.0F}, "2, 1, 1, 1"), tensor({1.0F})}, tensor({0.5F}));
  EXPECT_THAT(verdict_on(kOps, {tensor({4.0F}, "1, 1, 1, 1"), tensor({1.0F})}, tensor({kInfinity})),
              HasSubstr("it is handed back"));
}

TEST(GpuOps, ACountOutOfRangeShiftsAllBitsOut) {
  const std::string counts = tensor({-1, 32, 1, 31});
  expect_result("y = LeftShift(a, b) : i32", {tensor({3, 3, 3, 3}), counts}, tensor({0, 0, 6, INT32_MIN}));
  expect_result("y = RightShift(a, b) : i32", {tensor({3, -8, -8, 3}), counts}, tensor({0, -1, -4, 0}));
  expect_result("y = RightShift(a, b) : u8", {tensor<uint8_t>({255, 255}), tensor<uint8_t>({8, 7})},
                tensor<uint8_t>({0, 1}));
}

TEST(GpuOps, ZerosHaveTheSignsOfTheGeneratedKernels) {
  const auto expect_inverse = [](std::string_view op, const std::string& result) {
    expect_result(text("zero = {} : f32   y = Reciprocal(zero) : f32", op),
                  {tensor({-0.0F, 0.0F, kNan}), tensor({0.0F, -0.0F, 1.0F})}, result);
  };
  for (const char* op : {"Relu(a)", "Round(a)", "Rint(a)", "Maximum(a, b)"})
    expect_inverse(op, tensor({kInfinity, kInfinity, kNan}));
  expect_inverse("Minimum(a, b)", tensor({-kInfinity, -kInfinity, kNan}));
  expect_inverse("Sign(a)", tensor({-kInfinity, kInfinity, kNan}));
}

TEST(GpuOps, FormulasAreThoseOfTheirKernels) {
  expect_result("y = Elu(a) : f32", {tensor({-1e-10F})}, tensor({-1e-10F}));
  expect_result("y = Selu(a) : f32", {tensor({-1e-10F})}, tensor({-1.7580993e-10F}));
  expect_result("y = Digamma(a) : f32", {tensor({0.0F, 1.0F})}, tensor({kNan, -0.5772157F}));
  expect_result("y = ClipByValue(a, b, c) : f32", {tensor({kNan, 0.0F}), tensor({1.0F, 1.0F}), tensor({2.0F, 2.0F})},
                tensor({2.0F, 1.0F}));
  expect_result(R"(start = Const() {value = f32[] {-1}} : f32[]   limit = Const() {value = f32[] {0.05}} : f32[]
                   step = Const() {value = f32[] {0.1}} : f32[]   range = Range(start, limit, step) : f32
                   sum = AddV2(range, a) : f32   signs = Sign(sum) : f32   axis = Const() {value = i32[] {0}} : i32[]
                   y = Max(signs, axis) {keep_dims = true} : f32)",
                {tensor({0.0F})}, tensor({1.0F}));
}

TEST(GpuOps, ANanNeverWinsAMaxPool) {
  const std::string images = tensor({kNan, 1.0F, kNan, kNan, 2.0F, 2.0F}, "1, 1, 6, 1");
  const std::string windows = tensor({3.0F, 4.0F, 5.0F}, "1, 1, 3, 1");
  expect_result(R"(y = MaxPoolGrad(a, b, b)
                       {data_format = "NHWC", ksize = [1, 1, 2, 1], padding = "VALID", strides = [1, 1, 2, 1]} : f32)",
                {images, windows}, tensor({0.0F, 3.0F, 0.0F, 0.0F, 5.0F, 0.0F}, "1, 1, 6, 1"));
}

TEST(GpuOps, TopKPutsANanBeyondTheInfinityOfItsSign) {
  expect_result("k = Const() {value = i32[] {5}} : i32[]   top = TopKV2(a, k) : f32, i32   y = Identity(top:1) : i32",
                {tensor({-kNan, -0.0F, 0.0F, kInfinity, kNan})}, tensor({4, 3, 1, 2, 0}));
}

TEST(GpuOps, AnOpWhoseRuleIsNotKnownStaysWithTensorFlow) {
  for (const char* ops :
       {"y = MaxPool3DGrad(a, a, a) : f32", "y = LRN(a) {depth_radius = 8} : f32", "y = LRNGrad(a, a, a) : f32",
        "y = Cast(a) {Truncate = true} : f16", "n = Const() {value = i64[] {64}} : i64[]   y = Pow(b, n) : i64"}) {
    EXPECT_THAT(verdict_on(ops, {tensor({1.0F}), tensor<int64_t>({3})}, tensor({1.0F})),
                HasSubstr("stays with TensorFlow"))
        << ops;
  }
}

}  // namespace
}  // namespace xlalite
