// Graphs whose expressions would grow without bound, and compilations that are stopped.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "base/checkpoint.h"
#include "base/error.h"
#include "base/memory_room.h"
#include "base/threads.h"
#include "graph/text.h"
#include "harness.h"
#include "jit/budget.h"
#include "jit/queue.h"
#include "ops/control/lower.h"

namespace xlalite {
namespace {

// `step` once for each k from 1 on, with k in the place of {1}, and k - 1 in that of {0}.
std::string chain_of(int depth, const char* step) {
  std::string lines;
  for (int last = 0, k = 1; k <= depth; last = k++)
    lines += format_arguments(step, fmt::make_format_args(last, k)) + "\n";
  return lines;
}

size_t longest_kernel_text(const std::string& source) {
  size_t longest = 0;
  const auto measure = [&](std::string_view stage, const std::string& content) {
    if (stage == "kernel") longest = std::max(longest, content.size());
  };
  harness::backend_for().compile(ir::parse(source).graph, {.on_stage = measure});
  return longest;
}

ir::Guards guards_of(const std::string& function, ops::Generality generality) {
  const ir::Example example{DType::kF32, {5000}, std::nullopt};
  ops::Assumptions assumptions(std::span(&example, 1), generality);
  ops::lower(graph::parse(function).main, assumptions);
  return assumptions.guards();
}

// Each layer drops a third of the rows.
std::string shrinking_layers(int depth) {
  return "x0 = _Arg() {index = 0} : f32[?]  zero = Const() {value = i32[1] {0}} : i32[1]\n"
         "one = Const() {value = i32[1] {1}} : i32[1]  three = Const() {value = i32[1] {3}} : i32[1]\n" +
         chain_of(depth,
                  "n{1} = Shape(x{0}) : i32  d{1} = Div(n{1}, three) : i32  m{1} = Sub(n{1}, d{1}) : i32 "
                  "x{1} = StridedSlice(x{0}, zero, m{1}, one) : f32") +
         text("r = _Retval(x{}) {{index = 0}}", depth);
}

TEST(Bounded, AnIndexThatKeepsDoublingIsRefused) {
  ir::Index n = ir::Index::size_symbol(0, 1000);
  const auto double_it = [&] {
    for (int k = 0; k < 60; ++k) n = n - floor_div(n, 10);
  };
  EXPECT_THROW(double_it(), Unsupported);
}

TEST(Bounded, GathersOfGathersCompile) {
  const harness::Compiled program("p0 = input i32[n]\n" + chain_of(60, "p{1} = map [i < n] p{0}[value(p{0}[i]) % n]"));
  EXPECT_EQ(program.difference_from_interpreter({{"n", 11}}), "");
}

TEST(Bounded, ShufflesOfShufflesCompile) {
  const harness::Compiled program("x0 = input f32[35]\n" +
                                  chain_of(60, "x{1} = map [i < 35] x{0}[(i % 5 * 7 + i / 5 + 3) % 35]"));
  EXPECT_EQ(program.difference_from_interpreter(), "");
}

TEST(Bounded, ALadderOfDiamondsCanBeTheKeyOfAScatter) {
  const harness::Compiled program("k0 = input i64[9]  v = input f32[9]\n" +
                                  chain_of(60, "k{1} = map [i < 9] max(k{0}[i] - 1, k{0}[i])") +
                                  "y = scatter add [row < 7, j < 1] [k < 9] put(k60[k], v[k], 0)");
  EXPECT_EQ(program.difference_from_interpreter(), "");
}

TEST(Bounded, KernelsDoNotGrowWithAChainOfFreeOperations) {
  const auto shifts = [](int depth) {
    return "x0 = input f32[n]\n" +
           chain_of(depth, "x{1} = map [i < n] select(holds(i - 1), x{0}[i - 1] if(holds(i - 1)), {1})");
  };
  EXPECT_LT(longest_kernel_text(shifts(450)), 2 * longest_kernel_text(shifts(150)));
}

TEST(Bounded, GuardsGrowInProportionToAChainOfSizes) {
  const auto atoms = [](int depth, ops::Generality generality) {
    const ir::Guards guards = guards_of(shrinking_layers(depth), generality);
    size_t count = 0;
    for (const auto& definition : guards.definitions) count += definition.value.atom_count();
    for (const auto& condition : guards.conditions) count += condition.index.atom_count();
    return count;
  };
  for (const ops::Generality generality : {ops::Generality::kOpenSizes, ops::Generality::kAnySizes})
    EXPECT_LT(atoms(600, generality), 11 * atoms(60, generality));
}

TEST(Bounded, LoweringCanBeStopped) {
  const Supervision supervision([] { throw Stopped("enough"); });
  EXPECT_THROW(guards_of(shrinking_layers(600), ops::Generality::kOpenSizes), Stopped);
}

TEST(Bounded, ABudgetCountsMemoryThatIsInUse) {
  jit::Budget budget(1000, 32);
  EXPECT_NO_THROW(budget.check());
  const std::string ballast(size_t{64} << 20, 'x');
  EXPECT_THAT([&] { budget.check(); }, testing::ThrowsMessage<Stopped>(testing::HasSubstr("32 MiB"))) << ballast[0];
}

TEST(Bounded, ABudgetEndsBeforeTheFreeMemoryDoes) {
  const std::filesystem::path root = text("{}budget-{}", testing::TempDir(), getpid());
  std::filesystem::create_directories(root / "proc");
  std::ofstream(root / "proc/meminfo") << "MemTotal: 1048576 kB\nMemAvailable: 20480 kB\n";
  read_memory_room_from(root.c_str());
  jit::Budget budget(1000, 2048);
  EXPECT_NO_THROW(budget.check());
  const std::string ballast(size_t{64} << 20, 'x');
  EXPECT_THAT([&] { budget.check(); }, testing::ThrowsMessage<Stopped>(testing::HasSubstr("20 MiB"))) << ballast[0];
  read_memory_room_from("/");
  std::filesystem::remove_all(root);
}

TEST(Bounded, HelpersAreStoppedAndSpendTheBudget) {
  jit::Budget budget(0.05, 1000);
  const Supervision supervision([&] { budget.check(); });
  const auto work_for_ever = [](size_t /*task*/) {
    for (;;) checkpoint();
  };
  EXPECT_THROW(in_parallel(100, 1, work_for_ever), Stopped);
}

TEST(Bounded, ParallelTasksRunOnceAndTheFirstErrorCounts) {
  std::vector<int> runs(500);
  const auto run = [&](size_t task) {
    ++runs[task];
    if (task == 300) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (task >= 300) throw InvalidInput("task {}", task);
  };
  EXPECT_THAT([&] { in_parallel(runs.size(), 1, run); }, testing::ThrowsMessage<InvalidInput>("task 300"));
  EXPECT_EQ(std::count(runs.begin(), runs.begin() + 301, 1), 301);
  EXPECT_EQ(runs.back(), 0);
}

TEST(Bounded, TheQueueKeepsTheSubjectsOfItsLatestJobsUntilTheyHaveRun) {
  jit::CompileQueue queue;
  std::promise<void> all_are_added;
  queue.add({[] { return 2; }, [&](const std::atomic<bool>&) { all_are_added.get_future().wait(); }});
  std::vector<std::weak_ptr<int>> subjects;
  std::vector<int> met;
  for (int number = 0; number < 20; ++number) {
    const auto subject = std::make_shared<int>(number);
    const auto run = [&met, weak = subjects.emplace_back(subject)](const std::atomic<bool>&) {
      if (const std::shared_ptr<int> alive = weak.lock()) met.push_back(*alive);
    };
    queue.add({[] { return 1; }, run, subject});
  }
  all_are_added.set_value();
  ASSERT_TRUE(queue.wait_for_all(std::chrono::minutes(1)));
  EXPECT_THAT(met, testing::ElementsAre(12, 13, 14, 15, 16, 17, 18, 19));
  EXPECT_TRUE(std::ranges::all_of(subjects, &std::weak_ptr<int>::expired));
}

[[noreturn]] void exit_during_an_endless_job() {
  std::atexit([] { std::fputs("the handler has run", stderr); });
  std::promise<void> started;
  const auto run = [&](const std::atomic<bool>&) {
    started.set_value();
    std::this_thread::sleep_for(std::chrono::hours(1));
  };
  static auto& queue = *new jit::CompileQueue;
  queue.last_until_exit();
  queue.add({[] { return 1; }, run});
  started.get_future().wait();
  std::exit(7);  // NOLINT(concurrency-mt-unsafe)
}

TEST(Bounded, ExitRunsItsHandlersAndDoesNotWaitForALongCall) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_during_an_endless_job(), testing::ExitedWithCode(7), "the handler has run");
}

}  // namespace
}  // namespace xlalite
