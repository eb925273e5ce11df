#include "tensorflow/kernels/device_assignment.h"

#include <gmock/gmock.h>

#include <thread>

namespace xlalite::plugin {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;
using Cause = AssignmentError::Cause;

// With no group, it answers only when the test does.
class StandInExecutor : public GroupExecutor {
 public:
  explicit StandInExecutor(std::optional<CollectiveGroup> group = std::nullopt) {
    if (group) answer.set_value(*group);
  }
  std::future<CollectiveGroup> complete(GroupName name) override {
    asked = name;
    return answer.get_future();
  }

  std::promise<CollectiveGroup> answer;
  GroupName asked;
};

DeviceAssignment assigned(GroupExecutor* executor, double seconds = 60, bool is_cancelled = false) {
  return assign_devices(executor, {17, 3}, seconds, [=] { return is_cancelled; });
}

auto fails_with(Cause cause, const std::string& words) {
  return testing::Throws<AssignmentError>(
      testing::AllOf(testing::Field(&AssignmentError::cause, testing::Eq(cause)),
                     testing::Property(&AssignmentError::what, testing::HasSubstr(words)),
                     testing::Property(&AssignmentError::what, testing::HasSubstr("key 17 and size 3"))));
}

TEST(DeviceAssignment, TheIdOfACpuIsItsRank) {
  StandInExecutor executor(CollectiveGroup{{{"a/CPU:0", false, 0}, {"a/CPU:1", false, 1}, {"b/CPU:0"}}, "unused"});
  const DeviceAssignment assignment = assigned(&executor);
  EXPECT_EQ(executor.asked, (GroupName{17, 3}));
  EXPECT_THAT(assignment.replicas, ElementsAre(0, 1, 2));
  EXPECT_THAT(assignment.local_to_global, IsEmpty());
  EXPECT_THAT(assignment.communicator_key, IsEmpty());
}

TEST(DeviceAssignment, GpusHaveGlobalIdsAndACommunicator) {
  StandInExecutor executor(CollectiveGroup{
      {{"a/GPU:0", true, std::nullopt, 70}, {"b/GPU:2", true, 2, 0}, {"b/GPU:0", true, 0, 50}}, "nccl"});
  const DeviceAssignment assignment = assigned(&executor);
  EXPECT_THAT(assignment.replicas, ElementsAre(70, 0, 50));
  EXPECT_THAT(assignment.local_to_global, ElementsAre(Pair(0, 50), Pair(2, 0)));
  EXPECT_EQ(assignment.communicator_key, "nccl");
}

TEST(DeviceAssignment, EachErrorSaysWhichItIs) {
  EXPECT_THAT([] { assigned(nullptr); }, fails_with(Cause::kNoExecutor, "needs a collective executor"));
  const auto with_no_id = [] {
    StandInExecutor executor(CollectiveGroup{{{"a/GPU:0", true, 0, 1}, {"b/GPU:1", true}}});
    assigned(&executor);
  };
  EXPECT_THAT(with_no_id, fails_with(Cause::kNoGlobalId, "b/GPU:1"));
  const auto cancelled = [] {
    StandInExecutor executor;
    assigned(&executor, 60, /*is_cancelled=*/true);
  };
  EXPECT_THAT(cancelled, fails_with(Cause::kCancelled, "the step was cancelled"));
  StandInExecutor failing;
  failing.answer.set_exception(std::make_exception_ptr(std::range_error("a peer is down")));
  EXPECT_THROW(assigned(&failing), std::range_error);
}

TEST(DeviceAssignment, AnAnswerMayComeAfterTheTimeOut) {
  std::promise<CollectiveGroup> late;
  const auto timed_out = [&] {
    struct Handing : GroupExecutor {
      explicit Handing(std::promise<CollectiveGroup>& own) : answer(own) {}
      std::future<CollectiveGroup> complete(GroupName /*name*/) override { return (answer = {}).get_future(); }
      std::promise<CollectiveGroup>& answer;
    } executor(late);
    assigned(&executor, 0.02);
  };
  EXPECT_THAT(timed_out, fails_with(Cause::kTimeOut, "did not form within 0.02 seconds"));
  std::thread([&] { EXPECT_NO_THROW(late.set_value(CollectiveGroup{{{"a/CPU:0"}}})); }).join();
}

}  // namespace
}  // namespace xlalite::plugin
