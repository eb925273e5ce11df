// Which replica of a collective's group sits on which device.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace xlalite::plugin {

struct GroupName {
  int32_t key = 0;
  int32_t size = 0;

  auto operator<=>(const GroupName&) const = default;
};

struct CollectiveGroup {
  struct Member {
    std::string device;
    bool is_gpu = false;
    std::optional<int> local_ordinal = std::nullopt;  // Among the devices of its kind, if it is in this process.
    std::optional<int64_t> global_id = std::nullopt;
  };

  std::vector<Member> members;  // By rank.
  std::string communicator_key = {};
};

class GroupExecutor {
 public:
  virtual ~GroupExecutor() = default;
  // The answer may come after everyone has stopped waiting, so what gives it must own all that it touches.
  virtual std::future<CollectiveGroup> complete(GroupName name) = 0;
};

struct DeviceAssignment {
  std::vector<int64_t> replicas;  // The id of each one's device. A CPU's is its rank.
  // For NCCL, and so empty on CPUs.
  std::map<int, int64_t> local_to_global = {};
  std::string communicator_key = {};
};

struct AssignmentError : std::runtime_error {
  enum class Cause : uint8_t { kNoExecutor, kNoGlobalId, kCancelled, kTimeOut };

  AssignmentError(Cause own_cause, const std::string& message) : runtime_error(message), cause(own_cause) {}
  Cause cause;
};

// Blocks until the group has formed. Throws AssignmentError, or what the executor has put in its answer.
DeviceAssignment assign_devices(GroupExecutor* executor, GroupName name, double most_seconds,
                                const std::function<bool()>& is_cancelled);

}  // namespace xlalite::plugin
