#include "ir/verify.h"
#include "rewrite/passes.h"

namespace xlalite::rewrite {
namespace {

struct Pass {
  std::string_view name;
  ir::Graph (*run)(const ir::Graph&, const ir::Machine&);
  bool is_for_gpus_too = false;
};

constexpr Pass kPasses[] = {
    {"find-skinny-products", find_skinny_products},
    {"thin-products", thin_products},  // Before the border of a window is looked through.
    {"find-products", find_products},  // Inlining would hide the product of two loads.
    {"use-dot-instructions", use_dot_instructions},
    {"decode-in-panels", decode_in_panels},
    {"use-winograd", use_winograd},
    {"split-depth", split_depth},
    {"unroll-reductions", unroll_reductions, true},  // What it makes can be inlined.
    {"inline-maps", inline_maps, true},
    {"store-updates", store_updates},  // Inlining brings the loads of the base.
    {"reshape-products", reshape_products},
    {"simplify-axes", simplify_axes, true},  // Inlining brings the divisions of a reshape to the loops that cause them.
    {"overlap-bands", overlap_bands},
    {"skip-masked-keys", skip_masked_keys},        // Its conditions must stay outermost in their bodies.
    {"pack-operands", pack_operands},              // Its quotients and remainders must stay.
    {"split-reductions", split_reductions, true},  // Needs the final strides.
    {"repack-operands", repack_operands},          // Inlining would undo its copies.
};

}  // namespace

ir::Graph optimize(ir::Graph graph, const ir::Machine& machine, const Trace& trace) {
  ir::verify(graph);
  for (const auto& [name, run, is_for_gpus_too] : kPasses) {
    if (machine.is_gpu && !is_for_gpus_too) continue;
    ir::Graph next = run(graph, machine);
    if (next.outputs == graph.outputs && next.checks == graph.checks) continue;
    graph = std::move(next);
    ir::verify(graph);
    if (trace) trace(name, graph);
  }
  return graph;
}

}  // namespace xlalite::rewrite
