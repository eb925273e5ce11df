// Ops with no lowering of their own. Loops, branches, calls and lists become steps of a program (ops/control/lower.cc).
// Where they cannot, the runtime does them (runtime/control_flow.h, runtime/lists.h), and the
// plug-in does collectives (bridge/collectives.h).
#include "ops/core/table.h"

namespace xlalite::ops {
namespace {

std::string refuse_other_conditions(const graph::Node& node) {
  return node.attribute<DType>("Tcond", DType::kBool) == DType::kBool ? "" : "its condition is no boolean";
}

constexpr OpRule rule(std::string_view name) {
  return {.name = name, .categories = kNoCategory, .work = Work::kControlFlow, .refusal = refuse_other_conditions};
}

constexpr OpRule collective(std::string_view name, TypeSet types) {
  return {
      .name = name, .categories = kNoCategory, .types = types, .work = Work::kCollective, .handles = InputSet::all()};
}

constexpr TypeSet kCollectiveTypes = {DType::kF16, DType::kF32, DType::kF64, DType::kI32, DType::kI64};

constexpr OpRule kControlFlowOps[] = {
    collective("CollectiveGatherV2", kCollectiveTypes),
    collective("CollectiveReduceV2", kCollectiveTypes | TypeSet{DType::kBF16}),
    rule("Case"),
    rule("EmptyTensorList"),
    rule("If"),
    rule("OptionalFromValue"),
    rule("OptionalGetValue"),
    rule("OptionalNone"),
    rule("PartitionedCall"),
    rule("StatefulPartitionedCall"),
    rule("StatelessCase"),
    rule("StatelessIf"),
    rule("StatelessWhile"),
    rule("TensorListElementShape"),
    rule("TensorListFromTensor"),
    rule("TensorListGather"),
    rule("TensorListGetItem"),
    rule("TensorListLength"),
    rule("TensorListPopBack"),
    rule("TensorListPushBack"),
    rule("TensorListReserve"),
    rule("TensorListResize"),
    rule("TensorListScatterIntoExistingList"),
    rule("TensorListScatterV2"),
    rule("TensorListSetItem"),
    rule("TensorListStack"),
    rule("While"),
};

}  // namespace

std::span<const OpRule> control_flow_ops() { return kControlFlowOps; }

}  // namespace xlalite::ops
