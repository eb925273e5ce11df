// Bounds on the magnitudes of large tensors in a loop, such as a key-value cache, that do not take reading them. Each
// variable that is needed for that gets a scalar beside it:
//
//   while { cache[i] = row }   becomes   most = max |cache|; while { cache[i] = row; most = max(most, max |row|) }
#pragma once

#include <map>

#include "ir/program.h"

namespace xlalite::rewrite {

class Magnitudes {
 public:
  // `before` has the statements in front of the loop. The scalars take their ids from `next_variable`. No tensor of
  // over `most_elements` is read for a first bound.
  Magnitudes(ir::While& loop, ir::Statements& before, int& next_variable, double most_elements);

  // An f32 scalar that no element's magnitude exceeds, and that is NaN if any element is. Null if the loop computes
  // much of the tensor anew in each iteration.
  ir::Expr bound_of(const ir::Tensor& tensor);

  // Adds the assignments that the bounds need.
  void add_to_loop();

 private:
  struct Scalar {
    ir::Tensor variable;  // The one that it bounds.
    ir::Tensor bound;
    std::vector<std::pair<ir::Assign*, ir::Expr>> updates = {};
  };
  struct State {
    std::map<int, Scalar> scalars;  // By the ids of their variables.
    HashMap<ir::Expr> bounds;
  };

  ir::Expr find(const ir::Tensor& tensor);
  ir::Expr find(const ir::Expr& element);
  ir::Expr find_for_variable(const ir::Tensor& variable);

  ir::While& loop_;
  ir::Statements& before_;
  int& next_variable_;
  double most_elements_;
  std::set<int> assigned_;
  double few_elements_ = 0;  // A tensor of up to this many is simply read.
  int depth_ = 0;
  State state_;
};

}  // namespace xlalite::rewrite
