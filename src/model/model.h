// An exported model at run time.
#pragma once

#include <deque>
#include <set>

#include "base/forks.h"
#include "model/contents.h"
#include "runtime/value.h"
#include "runtime/workers.h"

namespace xlalite::model {

class WrongCpu : public Error {
  using Error::Error;
};

// The contents of a library, with its table of imports filled. All its models share one.
class Library {
 public:
  explicit Library(const ImageHeader& image);

  const Contents& contents() const { return contents_; }
  template <typename Function>
  Function* function_at(int64_t offset) const {
    return reinterpret_cast<Function*>(image_ + offset);
  }

 private:
  char* image_;
  Contents contents_;
  std::deque<runtime::MicroKernels> micro_kernels_;
};

// Any number of threads may run one, and so may a forked child.
class Model {
 public:
  // Throws WrongCpu or BadWeights.
  Model(const Library& library, const std::string& weights, int threads, Weights::Options options);

  // Throws InvalidInput where TensorFlow fails too, and Unsupported for sizes that have no code. Nothing has changed
  // then. No result refers to an input that has no storage.
  std::vector<runtime::Value> run(std::vector<runtime::Value> inputs, Strings& strings);
  // Each call starts its strings from these.
  const ConstantStrings& constant_strings() const { return strings_; }

  // The values of `Contents::state`. A call copies a variable before it writes to one that is still held.
  std::vector<runtime::Value> state();
  // Copies the values, and leaves a variable as it is if its value is no tensor. It changes all or nothing.
  void set_state(std::vector<runtime::Value> values);
  void reset_state();

 private:
  class Caller;

  [[noreturn]] void refuse(std::span<const ir::Argument> arguments) const;

  const Contents& contents_;
  int threads_;
  std::shared_ptr<runtime::Storage> file_ = std::make_shared<runtime::Storage>();
  std::vector<runtime::Value> weights_;      // They have no storage, whose count all calls would have to write.
  std::deque<runtime::Variable> variables_;  // In the place of the weights that calls write.
  std::set<int> passed_on_;                  // The arguments that some program gives back as they came.
  std::vector<Table> tables_;
  ConstantStrings strings_;
  OnePerProcess<std::mutex> state_mutex_;
  runtime::WeightStore packed_;
  std::vector<runtime::CompiledProgram> programs_;
  OnePerProcess<runtime::Workers> workers_;
};

}  // namespace xlalite::model
