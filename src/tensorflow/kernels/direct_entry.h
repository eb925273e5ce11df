// Leads from a function, as Python calls it with one set of options, to its direct calls.
#pragma once

#include <mutex>

#include "tensorflow/kernels/direct_call.h"
#include "tensorflow/kernels/warm_start.h"
#include "tensorflow/settings.h"
#include "tensorflow/usage.h"

namespace xlalite::plugin {

class DirectEntry : public DirectFunction, public std::enable_shared_from_this<DirectEntry> {
 public:
  // Null if xlalite is off for the function, or a flag needs the run op. It lasts until it is closed.
  static DirectEntry* open(CalledFunction function);
  void close();
  // Null once it is closed.
  static std::shared_ptr<DirectEntry> with_id(int64_t id);
  // Null unless this thread is in TensorFlow's call of that function. TensorFlow builds the graph on that thread.
  static DirectEntry* of_this_thread(const std::string& function);
  // TensorFlow is dropping its kernels, as it does when a seed is set. Those of warm starts go with them.
  static void drop_warm_starts();

  int64_t id() const { return id_; }
  const std::shared_ptr<const Settings>& settings() const { return settings_; }

  bool is_whole() const noexcept override { return current() != nullptr; }
  bool may_start_warm() const noexcept override { return may_start_warm_; }
  void try_warm_start() noexcept override;
  DirectOutcome call(std::span<const DirectInput> arguments, std::span<TF_Tensor*> results,
                     bool may_spare_copies) const noexcept override;
  void note_call_in_tensorflow(bool has_begun) noexcept override;

  // TensorFlow has run the op that is all of the function. The first such op serves for as long as it lives.
  void offer(const std::shared_ptr<const DirectCall>& call, const tf::NodeDef& op);
  void withdraw(const DirectCall& call);
  // That of the warm start, if it runs the same cluster. A run op shares it, and with it the state of host calls.
  std::shared_ptr<ClusterRunner> runner_of_warm_start(const std::string& cluster) const;

 private:
  std::shared_ptr<const DirectCall> current() const;
  void drop_warm_start();

  int64_t id_ = 0;
  CalledFunction function_;
  std::shared_ptr<const Settings> settings_;
  Usage* usage_ = nullptr;
  std::atomic<bool> may_start_warm_ = false;
  OnePerProcess<std::mutex> starting_;

  mutable Mutex mutex_;
  std::weak_ptr<const DirectCall> call_;
  std::optional<FunctionKey> key_;  // Until the cache has the function.
  std::shared_ptr<const DirectCall> warm_call_;
};

}  // namespace xlalite::plugin
