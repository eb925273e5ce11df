// A call of a cluster, of which TensorFlow may run some steps.
#pragma once

#include "tensorflow/kernels/arguments.h"
#include "tensorflow/kernels/fallback.h"

namespace xlalite::plugin {

class ResumableCall : public Arguments {
 public:
  ResumableCall(tf::OpKernelContext* context, const Inputs& inputs, std::span<const int> written,
                std::span<const int64_t> weights, Pieces& pieces)
      : Arguments(context, inputs, written, weights), context_(context), pieces_(pieces) {}

  void give_turn(std::deque<runtime::Variable>& variables) override;
  // A failure becomes the status of the op.
  bool run_in_tensorflow(int piece, std::deque<runtime::Variable>& variables, std::span<runtime::Value> arguments,
                         std::span<runtime::Value> results) override;

  int64_t nanoseconds_in_tensorflow() const { return nanoseconds_in_tensorflow_; }

 private:
  tf::Tensor operand_of(const runtime::Value& value);

  tf::OpKernelContext* context_;
  Pieces& pieces_;
  std::map<const char*, tf::Tensor> constants_;  // Copied once in a call.
  int64_t nanoseconds_in_tensorflow_ = 0;
};

}  // namespace xlalite::plugin
