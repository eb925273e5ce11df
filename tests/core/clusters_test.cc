// Whole clusters, from the text of a dump: loops, updates in place, the disk cache and the speed check.
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "base/scanner.h"
#include "compiler/serialize.h"
#include "dumps.h"
#include "harness.h"
#include "jit/cluster.h"
#include "jit/disk_cache.h"
#include "plan/plan.h"
#include "replay/replay.h"
#include "tensorflow/kernels/caller_runs_executor.h"

namespace xlalite::jit {
namespace {

namespace fs = std::filesystem;
using compiler::decode;
using compiler::encode;
using report::ClusterDump;
using report::parse_dump;
using report::parse_dumps;
using runtime::Value;
using testing::HasSubstr;

std::string replaced(std::string_view source, std::string_view from, std::string_view to) {
  std::string result(source);
  for (size_t at = 0; (at = result.find(from, at)) != std::string::npos; at += to.size())
    result.replace(at, from.size(), to);
  return result;
}

std::string verdict_on(std::string_view source, const std::string& flag_text = "",
                       Context& context = harness::context()) {
  try {
    ClusterDump dump = parse_dump(source);
    flags::parse(dump.flags, flag_text);
    return replay::replay(dump, {.threads = 2, .runs = 1}, context).verdict;
  } catch (const Error& error) {
    return error.what();
  }
}

constexpr const char* kAgrees = "it agrees with TensorFlow";

TEST(Dumps, OfVersionOneRunAsPeopleSaveThem) {
  for (const std::string_view dump : {harness::kLoopDump, harness::kUpdateDump}) {
    EXPECT_EQ(verdict_on(dump), kAgrees);
    EXPECT_EQ(verdict_on("\xEF\xBB\xBF\r\n" + replaced(dump, "\n", "\r\n\r\n")), kAgrees);
  }
}

TEST(Dumps, ThatAreWrongSayWhy) {
  const std::string_view dump = harness::kUpdateDump;
  EXPECT_THAT(verdict_on(replaced(dump, "00008040", "0000803F")),
              HasSubstr("variable 1: element 0 is 4, and should be 1"));
  EXPECT_THAT(verdict_on(replaced(dump, "dump 1", "dump 3")), HasSubstr("version 3"));
  EXPECT_THAT(verdict_on(replaced(dump, "input same 1", "")), HasSubstr("inputs do not fit"));
  EXPECT_THAT(verdict_on(replaced(dump, "AssignAdd", "Frobnicate")), HasSubstr("not supported"));
  EXPECT_THAT(verdict_on(replaced(dump, "input f32[2]", "input f32[99999999999]")), HasSubstr("do not make"));
  for (size_t length = 0; length + 1 < dump.size(); length += 7) EXPECT_NE(verdict_on(dump.substr(0, length)), kAgrees);
}

struct OneVector : runtime::CallInputs {
  explicit OneVector(Literal elements) : x(std::move(elements)) {}
  std::vector<Value> arguments(std::deque<runtime::Variable>& /*variables*/) const override { return {Value::of(x)}; }
  Literal x;
};

TEST(Clusters, ManyThreadsCompileAndRunOneAtOnce) {
  Context context;
  flags::Flags flags;
  flags.enable_lazy_compilation = false;
  const auto cluster = std::make_shared<Cluster>(context, "abs", parse_dump(harness::kSeededDump).function, flags);
  const auto call_often = [&](int64_t size) {
    std::mt19937_64 random(size);
    for (int left = 200; left > 0; --left) {
      OneVector call(harness::random_literal(DType::kI8, {size}, random));
      std::deque<runtime::Variable> variables;
      Value y;
      ASSERT_EQ(cluster->run(call, {harness::backend_for()}, variables, {&y, 1}).ending, Cluster::Ending::kDone);
      for (int64_t at = 0; at < size; ++at) ASSERT_EQ(y.argument().at(at).as_int(), std::abs(call.x.at(at).as_int()));
    }
  };
  std::vector<std::jthread> threads;
  for (int64_t size = 30; size < 38; ++size) threads.emplace_back(call_often, size);
  threads.clear();
  EXPECT_EQ(context.stats.compiles, 2);  // For the first size, and then for any.
}

class Cache : public testing::Test {
 protected:
  Cache() { fs::remove_all(folder_); }
  ~Cache() override { fs::remove_all(folder_); }

  // The programs that a new process compiles, and those that it reads.
  std::pair<int64_t, int64_t> run(std::string_view dump, std::string_view more_flags = "") const {
    Context context;
    EXPECT_EQ(verdict_on(dump, text("{} {}", folder_flag(), more_flags), context), kAgrees);
    return {context.stats.compiles, context.stats.disk_hits};
  }

  std::string folder_flag() const { return "--tf_xla_persistent_cache_directory=" + quoted_text(folder_.string()); }

  static constexpr std::pair<int64_t, int64_t> kMiss = {1, 0};
  static constexpr std::pair<int64_t, int64_t> kHit = {0, 1};
  const fs::path folder_ = fs::path(testing::TempDir()) / text("xlalite_cache_{}", getpid());
};

TEST_F(Cache, ServesTheNextClusterWithTheSameContent) {
  for (const std::string_view dump : {harness::kLoopDump, harness::kUpdateDump}) {
    EXPECT_EQ(run(dump), kMiss);
    EXPECT_EQ(run(dump), kHit);
    EXPECT_EQ(run(dump, "--tf_xla_disable_constant_folding"), kMiss);
  }
}

TEST_F(Cache, GetsWhatTheProcessHasCompiledBeforeUnderOtherNames) {
  Context context;
  EXPECT_EQ(verdict_on(harness::kUpdateDump, "", context), kAgrees);
  const std::string renamed = replaced(harness::kUpdateDump, "second = ", "another = ");
  ASSERT_NE(renamed, harness::kUpdateDump);
  EXPECT_EQ(verdict_on(renamed, folder_flag(), context), kAgrees);
  EXPECT_EQ(context.stats.compiles, 1);
  EXPECT_EQ(run(harness::kUpdateDump), kHit);
}

TEST(MemoryCaches, DropWhatHasGoneUnusedForLongest) {
  MemoryCache cache(10);
  for (const int key : {1, 2}) cache.write(Hash::of(key), "four");
  cache.touch(Hash::of(1));
  cache.write(Hash::of(3), "more");
  cache.write(Hash::of(4), "more than fits");
  EXPECT_EQ(cache.read(Hash::of(1)), "four");
  EXPECT_EQ(cache.read(Hash::of(3)), "more");
  EXPECT_FALSE(cache.read(Hash::of(2)) || cache.read(Hash::of(4)));
}

TEST_F(Cache, TakesADamagedEntryForAMissAndReplacesIt) {
  const std::function<void(const fs::path&)> harms[] = {
      [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) - 1); },
      [](const fs::path& file) { fs::resize_file(file, 3); },
      [](const fs::path& file) { std::fstream(file).seekp(100) << "damage"; },
      [](const fs::path& file) { fs::permissions(file, fs::perms::others_write, fs::perm_options::add); }};
  run(harness::kUpdateDump);
  for (const auto& harm : harms) {
    harm(fs::directory_iterator(folder_)->path());
    EXPECT_EQ(run(harness::kUpdateDump), kMiss);
    EXPECT_EQ(run(harness::kUpdateDump), kHit);
  }
}

TEST_F(Cache, TakesAnEntryOfAnotherClusterForAMiss) {
  run(harness::kUpdateDump);
  const fs::path other = fs::directory_iterator(folder_)->path();
  run(harness::kLoopDump);
  for (const fs::path& file : fs::directory_iterator(folder_)) {
    if (file != other) fs::copy_file(other, file, fs::copy_options::overwrite_existing);
  }
  EXPECT_EQ(run(harness::kLoopDump), kMiss);
}

TEST_F(Cache, IsRefusedIfOthersCanWriteToIt) {
  run(harness::kUpdateDump);
  fs::permissions(folder_, fs::perms::group_write, fs::perm_options::add);
  testing::internal::CaptureStderr();
  EXPECT_EQ(run(harness::kUpdateDump), kMiss);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("other users can write to it"));
}

TEST_F(Cache, DeletesItsOldestEntriesAndNoOtherFiles) {
  run(harness::kUpdateDump);
  for (const char* name : {"xlalite_program_old", "other"}) {
    std::ofstream(folder_ / name) << std::string(1 << 20, ' ');
    fs::last_write_time(folder_ / name, fs::file_time_type::clock::now() - std::chrono::hours(1));
  }
  EXPECT_EQ(run(harness::kLoopDump, "--xlalite_cache_megabytes=1 --tf_xla_persistent_cache_read_only"), kMiss);
  EXPECT_TRUE(fs::exists(folder_ / "xlalite_program_old"));
  EXPECT_EQ(run(harness::kLoopDump, "--xlalite_cache_megabytes=1"), kMiss);
  EXPECT_FALSE(fs::exists(folder_ / "xlalite_program_old"));
  EXPECT_TRUE(fs::exists(folder_ / "other"));
  EXPECT_EQ(run(harness::kUpdateDump), kHit);
}

TEST_F(Cache, ThatIsFullOfFixedSizesLeavesRoomForAnySize) {
  flags::Flags flags;
  flags.cache_directory = folder_;
  std::optional<DiskCache> cache = DiskCache::open(flags);
  const std::array<int8_t, 9> data = {};
  const auto calls_served = [&](const Dims& sizes) {
    SegmentPrograms segment({parse_dump(harness::kSeededDump).function});
    return std::ranges::count_if(sizes, [&](const int64_t& size) {
      const std::array arguments = {ir::Argument{DType::kI8, {&size, 1}, &data}};
      Dims symbols;
      if (segment.find(arguments, symbols) == nullptr && segment.may_compile(arguments)) {
        segment.compile(examples_of(arguments), {.compile = {harness::backend_for()}, .disk = &cache.value()});
      }
      return segment.find(arguments, symbols) != nullptr;
    });
  };
  for (const int64_t size : {2, 3, 4, 5}) calls_served({size});
  EXPECT_EQ(calls_served({2, 3, 4, 5, 6, 7}), 6);
}

TEST(CacheEntries, HoldAProgramWithOpenSizesAndProducts) {
  const ir::Graph graph = ir::parse(R"(
    x = input f32[n, 40]   w = weight f32[40, 33]
    y = reduce add [i < n, j < 33] [k < 40] x[i, k] * w[k, j]
    z = reduce max [i < (n + 2) / 3] [j < 33] y[3 * i, j])")
                              .graph;
  const cpu::Backend first;
  const runtime::Executable compiled = first.compile(graph);
  const std::string bytes = encode({{}, {}, compiled.layout, first.save(compiled)});
  compiler::CacheEntry entry = decode(bytes);
  EXPECT_EQ(encode(entry), bytes);
  std::mt19937_64 random(1);
  const Literal inputs[] = {harness::random_literal(DType::kF32, {50, 40}, random),
                            harness::random_literal(DType::kF32, {40, 33}, random)};
  const runtime::Executable loaded = cpu::Backend().load(std::move(entry.layout), entry.objects);
  EXPECT_EQ(harness::difference(harness::run(loaded, graph, Dims{50}, inputs), ir::interpret(graph, Dims{50}, inputs)),
            "");
  EXPECT_THROW(decode(bytes.substr(0, bytes.size() / 2)), InvalidInput);
}

// The calls of 200 that run in TensorFlow.
int calls_in_tensorflow(SpeedCheck& speed_check, int64_t elements, int64_t ours, int64_t theirs,
                        bool has_company = false) {
  const int size_class = SpeedCheck::class_of(elements, has_company);
  int calls = 0;
  for (int left = 200; left > 0; --left) {
    const bool is_theirs = speed_check.wants_tensorflow(size_class);
    speed_check.note(size_class, is_theirs ? SpeedCheck::Path::kProbe : SpeedCheck::Path::kCompiled,
                     is_theirs ? theirs : ours);
    calls += is_theirs ? 1 : 0;
  }
  return calls;
}

TEST(SpeedChecks, EndWithFewProbesForAWinnerAndAReasonForALoser) {
  std::string reason;
  SpeedCheck speed_check(10, [&](const std::string& given) { reason = given; });
  EXPECT_EQ(calls_in_tensorflow(speed_check, 10, 2'000, 1'000), 0);
  EXPECT_EQ(calls_in_tensorflow(speed_check, 1'000, 100'000, 400'000), 2);
  EXPECT_EQ(calls_in_tensorflow(speed_check, 1'900, 100'000, 400'000), 0);
  EXPECT_EQ(calls_in_tensorflow(speed_check, 100'000, 100'000, 120'000), 3);
  EXPECT_EQ(calls_in_tensorflow(speed_check, 100'000'000, 100'000, 400'000'000), 1);
  EXPECT_EQ(reason, "");
  EXPECT_EQ(calls_in_tensorflow(speed_check, 1'000'000, 10'000, 11'000), 172);  // With our ops, it takes longer.
  EXPECT_EQ(calls_in_tensorflow(speed_check, 10'000'000, 100'000, 80'000), 172);
  EXPECT_THAT(reason, HasSubstr("80 microseconds there, and 102 as compiled code"));
}

TEST(SpeedChecks, ChargeADirectCallNothingForTheOps) {
  SpeedCheck speed_check(1, [](const std::string& reason) { ADD_FAILURE() << reason; });
  speed_check.expect_direct_calls();
  EXPECT_EQ(calls_in_tensorflow(speed_check, 16, 1'000, 2'000), 3);
}

TEST(SpeedChecks, JudgeACallerAloneApartFromOneAmongOthers) {
  std::string reason;
  SpeedCheck speed_check(10, [&](const std::string& given) { reason = given; });
  EXPECT_EQ(calls_in_tensorflow(speed_check, 1'024, 100'000, 400'000, true), 2);
  EXPECT_EQ(calls_in_tensorflow(speed_check, 1'024, 100'000, 50'000), 172);
  EXPECT_EQ(calls_in_tensorflow(speed_check, 1'024, 100'000, 400'000, true), 0);
  EXPECT_EQ(calls_in_tensorflow(speed_check, 16, 100'000, 50'000, true), 172);
  EXPECT_THAT(reason, HasSubstr("about 16 elements"));
}

TEST(SpeedChecks, AreNotMisledByOnePausedRunOfTensorFlow) {
  for (const SpeedCheck::Path path : {SpeedCheck::Path::kNoCode, SpeedCheck::Path::kProbe}) {
    bool has_lost = false;
    SpeedCheck speed_check(10, [&](const std::string&) { has_lost = true; });
    speed_check.note(0, SpeedCheck::Path::kNoCode, 50'000'000);  // It builds the kernels.
    while (path == SpeedCheck::Path::kProbe && !speed_check.wants_tensorflow(0))
      speed_check.note(0, SpeedCheck::Path::kCompiled, 100'000);
    speed_check.note(0, path, 4'000'000);
    calls_in_tensorflow(speed_check, 0, 100'000, 50'000);
    EXPECT_TRUE(has_lost);
  }
}

TEST(SpeedChecks, CompareTheTwoPathsOfOneCallWhereCallsDifferInWork) {
  const auto loses = [](int64_t ours, int64_t theirs) {
    bool has_lost = false;
    SpeedCheck speed_check(10, [&](const std::string&) { has_lost = true; });
    while (!speed_check.wants_tensorflow(0)) speed_check.note(0, SpeedCheck::Path::kCompiled, 5'000'000);
    while (speed_check.is_open(0)) speed_check.note_probe_on_both_paths(0, ours, theirs);
    return has_lost;
  };
  EXPECT_FALSE(loses(3'000'000, 4'000'000));
  EXPECT_TRUE(loses(9'000'000, 7'000'000));
  EXPECT_FALSE(loses(20'000, 9'000));  // Such short calls say nothing of the long ones.
}

std::string updates(int count, int64_t size) {
  std::string source = text("g = input f32[{}, {}]\n", count, size);
  for (int k = 0; k < count; ++k) source += text("v{0} = input f32[{1}]\n", k, size - k);
  for (int k = 0; k < count; ++k)
    source += text("w{0} = map [i < {1}] v{0}[i] - sin(g[{0}, i])  output w{0}\n", k, size - k);
  return source;
}

TEST(Plan, SmallUpdatesWorkInPlaceAfterTheChecksAndShareALaunch) {
  const ir::Graph graph =
      ir::parse(updates(30, 200) + "c = input i32[5]  ok = reduce and [] [i < 5] less(c[i], i32(9))  check ok").graph;
  std::vector<ir::Alias> alias_requests(30);
  for (int k = 0; k < 30; ++k) alias_requests[k] = {k, k + 1};
  const ir::Plan plan = plan::make_plan(graph, {}, alias_requests);
  const auto late = std::span(plan.launches).subspan(plan.commit);
  EXPECT_EQ(plan.commit, 1U);
  EXPECT_EQ(std::ranges::count_if(plan.buffers, [](const ir::Buffer& buffer) { return buffer.overwrites >= 0; }), 30);
  EXPECT_EQ(std::ranges::count(late, false, &ir::Launch::joins_previous), 1);
  EXPECT_EQ(harness::Compiled(updates(60, 2000)).difference_from_interpreter(), "");
}

TEST(Plan, ASwapOverwritesOnlyWhatNothingElseReads) {
  for (const auto& [of_b, of_a, free_inputs] : {std::tuple("i", "i", 2), {"89 - i", "i", 1}, {"89 - i", "89 - i", 0}}) {
    const ir::Graph graph = ir::parse(text(R"(
      a = input f32[90]   b = input f32[90]
      next_a = map [i < 90] a[i] + b[{}]   next_b = map [i < 90] b[i] * a[{}]   output next_a   output next_b)",
                                           of_b, of_a))
                                .graph;
    const runtime::Executable swap = harness::backend_for().compile(graph, {.alias_requests = {{0, 0}, {1, 1}}});
    const auto overwrites = [](const ir::Buffer& buffer) { return buffer.overwrites >= 0; };
    EXPECT_EQ(std::ranges::count_if(swap.layout.plan.buffers, overwrites), free_inputs) << of_b << ", " << of_a;
    std::mt19937_64 random(1);
    const Literal inputs[] = {harness::random_literal(DType::kF32, {90}, random),
                              harness::random_literal(DType::kF32, {90}, random)};
    EXPECT_EQ(harness::difference(harness::run(swap, graph, {}, inputs), ir::interpret(graph, {}, inputs)), "");
  }
}

TEST(CallerRunsExecutor, EachRunsOnceWhetherOrNotThePoolHasAThread) {
  for (const bool has_threads : {false, true}) {
    std::mutex mutex;
    std::vector<std::function<void()>> offered;
    const auto executor = std::make_shared<plugin::CallerRunsExecutor>([&](std::function<void()> task) {
      const std::scoped_lock lock(mutex);
      offered.push_back(std::move(task));
    });
    std::atomic<int> runs = 0;
    const std::jthread helper([&](const std::stop_token& stop) {
      for (size_t next = 0; has_threads && !stop.stop_requested();) {
        std::unique_lock lock(mutex);
        const std::function<void()> task = next < offered.size() ? offered[next++] : [] {};
        lock.unlock();
        task();
      }
    });
    for (int count = 0; count < 1000; ++count) {
      executor->add([&] {
        if (++runs == 1000) executor->finish();
      });
    }
    executor->work_until_finished();
    EXPECT_EQ(runs, 1000);
  }
}

TEST(Dumps, OfVersion2MakeTheirInputsFromSeeds) {
  const std::string twice = std::string(harness::kSeededDump) + std::string(harness::kSeededDump);
  const std::vector<ClusterDump> dumps = parse_dumps(twice, 3);
  ASSERT_EQ(dumps.size(), 2U);
  const Value& x = dumps[1].inputs[0].value;
  EXPECT_EQ(to_text(Literal(x.type, {x.dims.begin(), x.dims.end()}, x.data)), "i8[6] {5, -47, 5, -47, 5, -47}");
  EXPECT_EQ(verdict_on(harness::kSeededDump), "it agrees with the interpreter");
  EXPECT_THAT(verdict_on(replaced(harness::kSeededDump, "i8[2] random", "i8[99999999] random")), HasSubstr("64 MiB"));
}

TEST(Dumps, AnOpOnListsMayLackAnInput) {
  const std::string source = replaced(harness::kSeededDump, "Abs(x) : i8", "TensorListGetItem(x) : i8");
  EXPECT_THAT(verdict_on(source), HasSubstr("lacks an input"));
}

TEST(Dumps, AnArgumentOrAResultMayLackItsValue) {
  const std::string untyped = replaced(harness::kSeededDump, "y = Abs(x)", "z = _Arg() {index = 1} y = Abs(x)");
  EXPECT_EQ(verdict_on(untyped), "z passes no value");
  EXPECT_EQ(verdict_on(replaced(harness::kSeededDump, "_Retval(y)", "_Retval()")), "r passes no value");
}

TEST(Segments, TheFirstProgramIsForAnySizeIfMostCallsDifferFromTheFirst) {
  for (const auto& [sizes, is_for_any] :
       {std::pair(Dims{2, 3, 2, 4}, false), {{2, 2, 3, 3, 4}, true}, {{2, 3, 3}, true}}) {
    SegmentPrograms segment({parse_dump(harness::kSeededDump).function});
    const std::array<int8_t, 9> data = {};
    const auto arguments_of = [&](const int64_t& size) {
      return std::array{ir::Argument{DType::kI8, {&size, 1}, &data}};
    };
    for (const int64_t size : sizes) segment.note_miss(arguments_of(size));
    segment.compile(examples_of(arguments_of(2)), {.compile = {harness::backend_for()}});
    Dims symbols;
    EXPECT_NE(segment.find(arguments_of(2), symbols), nullptr);
    EXPECT_EQ(segment.find(arguments_of(9), symbols) != nullptr, is_for_any);
  }
}

}  // namespace
}  // namespace xlalite::jit
