// Matrix products, as plain reductions. They fuse with their neighbours, but have no blocking for the caches.
#include "ops/helpers.h"

namespace xlalite::ops {
namespace {

Results matrix_product(OpContext& op) {
  const auto factor = [&](int place, const char* flips) {
    const Tensor wide = converted(op.input(place, 2), accumulation_type(op.output_type()));
    return op.attribute<bool>(flips, false) ? transposed(wide, {1, 0}) : wide;
  };
  const Tensor a = factor(0, "transpose_a");
  const Tensor b = factor(1, "transpose_b");
  op.require_equal({a.dim(1)}, {b.dim(0)}, "the inner sizes");
  const auto term = [&](const Indices& i, const Indices& k) { return a({i[0], k[0]}) * b({k[0], i[1]}); };
  return converted(ir::reduce(Op::kAdd, {a.dim(0), b.dim(1)}, {a.dim(1)}, term), op.output_type());
}

constexpr OpRule kRules[] = {
    {.name = "MatMul", .categories = kNoCategory, .types = kNumbers, .lower = matrix_product, .only_by_name = true},
};

}  // namespace

std::span<const OpRule> product_ops() { return kRules; }

}  // namespace xlalite::ops
