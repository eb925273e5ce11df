// A yardstick: a function with no loops, with a program of its own for each op.
#pragma once

#include <map>

#include "runtime/call.h"

namespace xlalite::replay {

class OpByOp {
 public:
  OpByOp(const graph::Graph& function, const gpu::Target& target);

  // The first run compiles. Throws Unsupported if an op does not.
  void run(const runtime::Host& host, std::span<const runtime::Value> arguments);

 private:
  graph::Module module_;
  std::map<std::string, runtime::Segment> segments_;
  // Small int32 results, from the first run. TensorFlow computes those on the host.
  std::map<const graph::Node*, std::vector<runtime::Value>> sizes_;
  gpu::Target target_;
};

}  // namespace xlalite::replay
