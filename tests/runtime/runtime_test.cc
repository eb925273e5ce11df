// This links the runtime, `ir` and `base` alone, as an exported model would: no LLVM, no compiler, no TensorFlow.
#include <gmock/gmock.h>

#include <fstream>
#include <numeric>
#include <thread>
#include <utility>

#include "base/cores.h"
#include "runtime/code.h"
#include "runtime/control_flow.h"
#include "runtime/routines.h"
#include "runtime/workers.h"

namespace xlalite::runtime {
namespace {

TEST(Teams, CallEachHelperOnceThoughAllQuitAtOnce) {
  int scheduled = 0;
  const ThreadPool pool{64, [&](const std::function<void()>& help) {
                          if (++scheduled > 1000) throw std::logic_error("the team calls helpers without end");
                          help();
                        }};
  std::vector<int> runs(1000);
  Team(pool).parallel_for(64, 1000, 7, [&](int /*worker*/, int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) ++runs[task];
  });
  EXPECT_EQ(scheduled, 63);
  EXPECT_THAT(runs, testing::Each(1));
}

TEST(Teams, RunEachTaskOnceWithMoreThreadsThanCores) {
  Workers workers(64);
  const auto run_loops = [&] {
    for (int loop = 0; loop < 200; ++loop) {
      Team team(workers.pool());
      std::vector<int> runs(1 + loop * 7 % 500);
      for (int again = 0; again < 5; ++again) {
        team.parallel_for(std::min(1 + (loop + 13 * again) % 64, static_cast<int>(runs.size())), std::ssize(runs), 2,
                          [&](int /*worker*/, int64_t begin, int64_t end) {
                            for (int64_t task = begin; task < end; ++task) ++runs[task];
                          });
      }
      EXPECT_THAT(runs, testing::Each(5));
    }
  };
  const std::jthread other(run_loops);
  run_loops();
}

TEST(Cores, FollowTheLeastQuotaOfEitherVersion) {
  const std::filesystem::path root = testing::TempDir() + "quota-" + std::to_string(getpid());
  const auto write = [&](const std::string& name, const char* content) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  };
  EXPECT_EQ(cores_in_quota(root), std::nullopt);
  write("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/hidden\n0::/pod/box\n");
  write("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cores_in_quota(root), std::nullopt);
  write("sys/fs/cgroup/pod/cpu.max", "450000 100000\n");
  EXPECT_EQ(cores_in_quota(root), 5);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(cores_in_quota(root), 1);
  std::filesystem::remove_all(root);
}

TEST(Teams, ShareAPoolAmongItsRunsAtTheSameTime) {
  int scheduled = 0;
  std::atomic<int> busy = 0;
  std::atomic<int> busy_elsewhere = 0;
  const ThreadPool pool{4, [&](const std::function<void()>& /*help*/) { ++scheduled; }, &busy};
  const ThreadPool other_pool{4, pool.schedule, &busy_elsewhere};
  const auto helpers_of = [&](Team& team) {
    team.parallel_for(4, 100, 1, [](int /*worker*/, int64_t /*begin*/, int64_t /*end*/) {});
    return std::exchange(scheduled, 0);
  };
  Team first(pool);
  Team second(pool);
  Team third(pool);
  EXPECT_EQ(helpers_of(first), 3);
  EXPECT_EQ(helpers_of(second), 1);
  EXPECT_EQ(helpers_of(third), 0);
  Team stranger(other_pool);
  EXPECT_EQ(helpers_of(stranger), 3);
  first.dismiss();
  second.dismiss();
  EXPECT_EQ(helpers_of(third), 3);
}

TEST(Pool, GivesALargeBlockOutAgain) {
  Memory block = allocate(kLeastPooledBytes);
  const void* first = block.get();
  block.reset();
  const Memory again = allocate(kLeastPooledBytes);
  EXPECT_EQ(static_cast<void*>(again.get()), first);
  EXPECT_NE(static_cast<void*>(allocate(kLeastPooledBytes).get()), first);
}

struct Tensors : CallInputs {
  std::vector<Value> arguments(std::deque<Variable>& /*variables*/) const override { return values; }
  std::vector<Value> values;
};

struct OneProgram : ProgramSource {
  explicit OneProgram(CompiledProgram only) : program(std::move(only)) {}
  const CompiledProgram* find(int /*segment*/, std::span<const ir::Argument> /*arguments*/,
                              Dims& /*symbols*/) override {
    return &program;
  }
  CompiledProgram program;
};

// The places of the two largest in each row. It takes the rows, and the maxima of their blocks.
CompiledProgram top_two(int64_t rows, int64_t length) {
  using Home = ir::Buffer::Home;
  const ir::Indices sizes = {length, 2};
  ir::Plan plan;
  plan.buffers = {{Home::kOutput, DType::kI32, 2 * rows},
                  {Home::kInput, DType::kF32, rows * length, 0},
                  {Home::kInput, DType::kF32, rows, 1},
                  {.home = Home::kTemporary, .type = DType::kI64, .elements = 2, .sizes = sizes}};
  plan.slots = {{16}};
  plan.outputs = {0};
  ir::Kernel kernel;
  kernel.arguments = 4;
  kernel.scratch_bytes = {row_of(ir::Routine::kTopK).scratch_bytes(sizes)};
  plan.launches = {{.kernel = kernel, .buffers = {1, 2, 3, 0}, .tasks = rows, .work = rows, .cycles_per_work = 1e5}};
  const std::vector<Hash> names(1);
  const auto code = std::make_shared<const Code>(row_of(ir::Routine::kTopK).function(DType::kF32));
  return {{{}, {{rows, 2}}, {DType::kI32}, {}},
          {{.plan = plan, .names = names}, {code}, std::make_unique<WeightCache>(plan, names)}};
}

TEST(Programs, RunARoutineOnATeam) {
  constexpr int kRows = 50;
  constexpr int kLength = 100;
  Tensors inputs;
  inputs.values = {Value::zeros(DType::kF32, {kRows, kLength}), Value::zeros(DType::kF32, {kRows, 1})};
  std::vector<int32_t> expected;
  for (int row = 0; row < kRows; ++row) {
    float* elements = reinterpret_cast<float*>(inputs.values[0].data) + ptrdiff_t{row} * kLength;
    elements[expected.emplace_back(row + 7)] = reinterpret_cast<float*>(inputs.values[1].data)[row] = 2;
    elements[expected.emplace_back(row)] = 1;
  }
  OneProgram programs(top_two(kRows, kLength));
  std::vector<std::jthread> helpers;
  const ThreadPool pool{3, [&](std::function<void()> work) { helpers.emplace_back(std::move(work)); }};
  Team team(pool);
  WeightStore weights;
  std::deque<Variable> variables;
  Call call{inputs, team, weights, programs, variables};
  Value places;
  ASSERT_TRUE(
      (ControlFlow{.is_one_segment = true, .steps = {{.segment = Segment()}}}.run(call, inputs.values, {&places, 1})));
  EXPECT_THAT(std::span(reinterpret_cast<const int32_t*>(places.data), expected.size()),
              testing::ElementsAreArray(expected));
  EXPECT_EQ(helpers.size(), 2U);
}

}  // namespace
}  // namespace xlalite::runtime
