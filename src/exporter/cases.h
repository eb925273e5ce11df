// Finds programs for every call that a signature allows.
//
// Lowering one call gives a program or a failure, with the guards under which it would do the same again. From each
// such case, this moves the open sizes until the guards fail, and lowers that call too. It ends when no move finds a
// new case.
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
  std::vector<runtime::Program> programs;  // The first that fits a call is the best for it.
  std::vector<model::Refusal> refusals;
  std::vector<std::string> warnings;
};

// The function's arguments are the inputs and then the weights. Each of `usual_shapes` has the sizes of one call, which
// gets a program of its own. Throws NeedsTensorFlow or InvalidInput.
Cases find_cases(const graph::Graph& function, std::span<const model::Port> inputs,
                 std::span<const ir::Argument> weights, std::span<const std::vector<Dims>> usual_shapes,
                 const compiler::Backend& backend, const ops::HostShapes* host_shapes = nullptr);

}  // namespace xlalite::exporter
