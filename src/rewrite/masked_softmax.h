// Finds the keys at the end of each row of a softmax that its mask hides:
//
//   scores = reduce add [i, j] [d] q * k
//   logits = map [i, j] select(mask, scores, -1e9)
//   peak   = reduce max [i] [j] logits
//   powers = map [i, j] exp(logits - peak)
//
// A key is hidden if its power is 0 for any scores within a bound.
#pragma once

#include <functional>

#include "ir/tensor.h"

namespace xlalite::rewrite {

// Fewer keys are only a few panels, and would not pay for the tests.
inline constexpr int64_t kLeastKeys = 256;

// Its keys are the last axis.
struct MaskedSoftmax {
  const ir::Tensor& scores() const { return logits.back(); }
  // For each row, if no score has a larger magnitude than the f32 scalar.
  ir::Expr hidden_keys(const ir::Expr& largest_score) const;
  // Whether the key at this position of `powers` comes before the skipped ones.
  ir::Expr is_live(const ir::Expr& skipped_keys, const ir::Indices& position) const;

  ir::Tensor powers;
  ir::Tensor peak;
  std::vector<ir::Tensor> logits;  // The maps from the softmax back to the scores, and then those.
  ir::Expr logit;                  // As a function of `score`.
  ir::Expr score;
};

// `behind_scores` has the scores, and all that follows from them.
std::optional<MaskedSoftmax> masked_softmax_of(const ir::Tensor& powers, const HashSet& behind_scores,
                                               const std::function<bool(const ir::Tensor&)>& is_scores);

// As an f32. It is NaN if any element is.
ir::Expr largest_magnitude(const ir::Tensor& tensor);

}  // namespace xlalite::rewrite
