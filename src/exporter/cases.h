// The programs of an export: a few fast ones for common sizes, and behind those a general one for every call.
//
// A rank can depend on a size, as that of tf.squeeze(x) does. The general program then comes once for each answer.
#pragma once

#include "compiler/compile.h"
#include "model/contents.h"

namespace xlalite::exporter {

class NeedsTensorFlow : public Error {
 public:
  explicit NeedsTensorFlow(std::vector<std::string> blockers)
      : Error("{}", join(blockers)), blockers_(std::move(blockers)) {}
  // Each starts with an op's name and type.
  const std::vector<std::string>& blockers() const { return blockers_; }

 private:
  std::vector<std::string> blockers_;
};

struct Cases {
  std::vector<runtime::CompiledProgram> programs;  // The first that fits a call is the best for it.
  std::vector<ir::Guards> requirements;            // As in model::Contents.
};

// The function's arguments are the inputs and then the weights. Each of `usual_shapes` has the sizes of one call, which
// gets a program of its own. Throws NeedsTensorFlow or InvalidInput.
Cases find_cases(const graph::Graph& function, std::span<const model::Port> inputs,
                 std::span<const ir::Argument> weights, std::span<const std::vector<Dims>> usual_shapes,
                 const compiler::Backend& backend, const ops::HostShapes* host_shapes = nullptr);

}  // namespace xlalite::exporter
