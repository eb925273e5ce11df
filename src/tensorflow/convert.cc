#include "tensorflow/convert.h"

#include <algorithm>

#include "ops/core/table.h"
#include "tensorflow/control.h"
#include "tensorflow/core/common_runtime/function_def_utils.h"
#include "tensorflow/core/common_runtime/shape_refiner.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/host_candidates.h"
#include "tensorflow/random_streams.h"

namespace xlalite::plugin {
namespace {

// Larger constants are inputs: a copy would buy nothing but memory.
constexpr int64_t kMostCopiedElements = 1024;

constexpr std::pair<tf::DataType, DType> kTypes[] = {
    {tf::DT_FLOAT, DType::kF32},  {tf::DT_INT32, DType::kI32},     {tf::DT_INT64, DType::kI64},
    {tf::DT_BOOL, DType::kBool},  {tf::DT_DOUBLE, DType::kF64},    {tf::DT_HALF, DType::kF16},
    {tf::DT_INT8, DType::kI8},    {tf::DT_BFLOAT16, DType::kBF16}, {tf::DT_INT16, DType::kI16},
    {tf::DT_UINT8, DType::kU8},   {tf::DT_UINT16, DType::kU16},    {tf::DT_UINT32, DType::kU32},
    {tf::DT_UINT64, DType::kU64}, {tf::DT_COMPLEX64, DType::kC64}, {tf::DT_COMPLEX128, DType::kC128}};

constexpr std::pair<tf::DataType, DType> kQuantisedTypes[] = {{tf::DT_QINT8, DType::kI8},
                                                              {tf::DT_QUINT8, DType::kU8},
                                                              {tf::DT_QINT16, DType::kI16},
                                                              {tf::DT_QUINT16, DType::kU16},
                                                              {tf::DT_QINT32, DType::kI32}};

std::optional<graph::Attribute> small_literal(const tf::TensorProto& proto,
                                              int64_t most_elements = kMostCopiedElements) {
  tf::TensorShape shape;
  const bool is_small =
      tf::TensorShape::BuildTensorShape(proto.tensor_shape(), &shape).ok() && shape.num_elements() <= most_elements;
  tf::Tensor tensor;
  if (dtype_of(proto.dtype()) == DType::kOpaque || !is_small || !tensor.FromProto(proto)) return std::nullopt;
  const DType type = dtype_of(proto.dtype());
  const auto sizes = shape.dim_sizes();
  Dims dims(sizes.begin(), sizes.end());
  if (is_complex(type)) dims.push_back(2);
  return Literal(part_type(type), std::move(dims), tensor.data());
}

std::optional<graph::Attribute> known_rank_dims(const tf::TensorShapeProto& shape) {
  if (shape.unknown_rank()) return std::nullopt;
  Dims dims;
  for (const auto& dim : shape.dim()) dims.push_back(dim.size());
  return dims;
}

// Nothing for the kinds that no lowering reads.
std::optional<graph::Attribute> import_attribute(const tf::AttrValue& value) {
  switch (value.value_case()) {
    case tf::AttrValue::kB: return value.b();
    case tf::AttrValue::kI: return int64_t{value.i()};
    case tf::AttrValue::kF: return double{value.f()};
    case tf::AttrValue::kS: return std::string(value.s());
    case tf::AttrValue::kType: return dtype_of(value.type());
    case tf::AttrValue::kTensor: return small_literal(value.tensor());
    case tf::AttrValue::kShape: return known_rank_dims(value.shape());
    case tf::AttrValue::kList:
      if (value.list().s_size() > 0) return std::vector<std::string>(value.list().s().begin(), value.list().s().end());
      if (value.list().f_size() > 0) return Literal(DType::kF32, {value.list().f_size()}, value.list().f().data());
      if (value.list().i_size() == 0 && value.list().ByteSizeLong() > 0) return std::nullopt;
      return Dims(value.list().i().begin(), value.list().i().end());
    default: return std::nullopt;
  }
}

graph::Node import_node(const tf::Node& source, const std::vector<int>& ids) {
  graph::Node node{.name = source.name(),
                   .op = source.type_string(),
                   .inputs = std::vector<graph::Port>(source.num_inputs(), {-1, 0}),
                   .device = source.assigned_device_name(),
                   .requested_device = source.requested_device(),
                   .is_stateful = source.op_def().is_stateful(),
                   .origin = &source};
  for (const tf::Edge* edge : source.in_edges()) {
    if (!edge->IsControlEdge()) {
      node.inputs.at(edge->dst_input()) = {ids[edge->src()->id()], edge->src_output()};
    } else if (edge->src()->IsOp()) {
      node.control_inputs.push_back(ids[edge->src()->id()]);
    }
  }
  if (std::ranges::count(node.inputs, -1, &graph::Port::node) > 0) throw InvalidInput("{} lacks an input", node.name);
  std::ranges::sort(node.control_inputs);
  for (const tf::DataType type : source.output_types()) {
    graph::ValueType& output = node.outputs.emplace_back(graph::ValueType{dtype_of(type)});
    if (type == tf::DT_RESOURCE) output.kind = graph::ValueType::Kind::kHandle;
    if (type == tf::DT_VARIANT) output.kind = graph::ValueType::Kind::kVariant;
    if (tf::IsRefType(type)) output.kind = graph::ValueType::Kind::kReference;
    if (output.type == DType::kOpaque) output.tensorflow_type = type;
  }
  for (const auto& [key, value] : source.def().attr()) {
    if (key == "_class") continue;
    if (std::optional<graph::Attribute> attribute = import_attribute(value))
      node.attributes[key] = *std::move(attribute);
  }
  if (const tf::AttrValue* items = source.attrs().Find("element_dtype");
      items != nullptr && items->type() != tf::DT_VARIANT && dtype_of(items->type()) == DType::kOpaque)
    node.attributes[ops::kHostRefusal] = std::string("its list holds no numbers or booleans");
  if (const auto stored = node.op == "Dequantize" ? stored_type_of(source.input_type(0)) : std::nullopt)
    node.attributes["T"] = node.attributes[ops::kStoredType] = *stored;
  return node;
}

// Keras sends a grouped convolution to XLA, since TensorFlow lacks its gradients. The call stays as it is, for
// fallbacks.
bool is_grouped_convolution(const tf::Node& call) {
  const tf::AttrValue* function = call.attrs().Find("f");
  return function != nullptr && function->func().name().starts_with("__inference__conv_xla_");
}

// Grappler swaps such a function for the one of its group that prefers the device, but not within a whole loop.
void require_final_choice(const std::string& name, const tf::FunctionLibraryDefinition& library) {
  const tf::FunctionDef* function = library.Find(name);
  if (function == nullptr || !function->attr().contains("api_implements")) return;
  const auto device = function->attr().find("api_preferred_device");
  if (device == function->attr().end() || device->second.s() != tf::DEVICE_CPU)
    throw Unsupported("Grappler may choose another implementation of {}, which it calls", name);
}

// Shapes are hints: guards test every one that a program relies on.
void infer_shapes(const tf::Graph& source, const std::vector<const tf::Node*>& originals, graph::Graph& graph) {
  tf::ShapeRefiner refiner(source.versions(), source.op_registry());
  refiner.set_require_shape_inference_fns(false);
  refiner.set_disable_constant_propagation(true);  // It would run kernels.
  std::vector<bool> is_inferred(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    graph::Node& node = graph.nodes[id];
    const tf::Node* original = originals[id];
    const auto is_known = [&](graph::Port input) { return input.node > id || is_inferred[input.node]; };
    is_inferred[id] = std::ranges::all_of(node.inputs, is_known) && refiner.AddNode(original).ok();
    tf::shape_inference::InferenceContext* context = is_inferred[id] ? refiner.GetContext(original) : nullptr;
    for (int output = 0; context != nullptr && output < context->num_outputs(); ++output) {
      tf::shape_inference::ShapeHandle shape = context->output(output);
      if (node.outputs[output].kind == graph::ValueType::Kind::kHandle) {
        const auto* variables = context->output_handle_shapes_and_types(output);
        if (variables == nullptr || variables->empty()) continue;
        shape = variables->front().shape;
      }
      if (!context->RankKnown(shape)) continue;
      Dims& dims = node.outputs[output].shape.emplace();
      for (int axis = 0; axis < context->Rank(shape); ++axis) dims.push_back(context->Value(context->Dim(shape, axis)));
    }
  }
}

void import_inner_parts(const tf::Node& source, const tf::FunctionLibraryDefinition& library,
                        const ImportOptions& options, int depth, graph::Node& node) {
  constexpr int64_t kMostInnerElements = 1 << 22;  // No input can stand for a constant in a function.
  if (depth > 0 && source.IsConstant()) {
    if (auto value = small_literal(source.attrs().Find("value")->tensor(), kMostInnerElements))
      node.attributes["value"] = *std::move(value);
  }
  if (source.IsPartitionedCall() && is_grouped_convolution(source)) node.attributes.erase("_XlaMustCompile");
  if (depth > 0 && graph::is_gpu(source.requested_device())) node.device = source.requested_device();
  // A call that TensorFlow has not inlined is a graph of its own to the bridge, unless it is in a loop or a branch.
  if (source.IsPartitionedCall() && depth == 0 && !is_grouped_convolution(source)) return;
  try {
    for (const tf::NameAttrList* function : functions_of(source.def())) {
      if (depth == graph::kMostNesting) throw Unsupported("its functions nest more than {} deep", depth);
      require_final_choice(function->name(), library);
      auto body = body_of(function->name(), library, tf::AttrSlice(&function->attr()));
      if (options.kept != nullptr) split_off_random_streams(*body->graph);
      node.functions.push_back(
          std::make_shared<const graph::Graph>(import_graph(*body->graph, library, options, depth + 1)));
      if (options.kept != nullptr) options.kept->push_back(std::move(body));
    }
  } catch (const Error& error) {
    if (depth > 0) throw;
    node.functions.clear();
    node.attributes[ops::kHostRefusal] = std::string(error.what());
  }
}

}  // namespace

DType dtype_of(tf::DataType type) {
  const auto* found = std::ranges::find(kTypes, type, &std::pair<tf::DataType, DType>::first);
  return found == std::end(kTypes) ? DType::kOpaque : found->second;
}

std::optional<DType> stored_type_of(tf::DataType type) {
  const auto* found = std::ranges::find(kQuantisedTypes, type, &std::pair<tf::DataType, DType>::first);
  return found == std::end(kQuantisedTypes) ? std::nullopt : std::optional(found->second);
}

tf::DataType tensorflow_type(DType type) {
  const auto* found = std::ranges::find(kTypes, type, &std::pair<tf::DataType, DType>::second);
  ensure(found != std::end(kTypes), "an opaque tensor is on a cluster's border");
  return found->first;
}

std::optional<Dims> known_dims(const tf::PartialTensorShape& shape) {
  if (shape.unknown_rank()) return std::nullopt;  // To list its sizes would never end.
  const auto sizes = shape.dim_sizes();
  return Dims(sizes.begin(), sizes.end());
}

graph::Graph import_graph(const tf::Graph& source, const tf::FunctionLibraryDefinition& library,
                          const ImportOptions& options, int depth) {
  // By name first, so that the order does not depend on how TensorFlow has numbered the nodes.
  std::vector<std::pair<std::string_view, const tf::Node*>> by_name;
  for (const tf::Node* node : source.op_nodes()) by_name.emplace_back(node->name(), node);
  std::ranges::sort(by_name);
  const auto twin = std::ranges::adjacent_find(by_name, {}, [](const auto& entry) { return entry.first; });
  if (twin != by_name.end()) throw Unsupported("two nodes are named {}", twin->first);
  std::vector<int> ids(source.num_node_ids());
  for (int id = 0; const auto& [name, node] : by_name) ids[node->id()] = id++;
  std::vector<std::vector<int>> users(by_name.size());
  for (const tf::Edge* edge : source.edges()) {
    const bool is_back_edge = edge->src()->IsNextIteration() && edge->dst()->IsMerge();
    if (edge->src()->IsOp() && edge->dst()->IsOp() && !is_back_edge) {
      users[ids[edge->src()->id()]].push_back(ids[edge->dst()->id()]);
    }
  }
  std::vector<const tf::Node*> originals;
  for (const int id : graph::topological_order(users)) {
    ids[by_name[id].second->id()] = static_cast<int>(originals.size());
    originals.push_back(by_name[id].second);
  }

  graph::Graph graph;
  graph.nodes.reserve(originals.size());
  for (const tf::Node* node : originals)
    import_inner_parts(*node, library, options, depth, graph.nodes.emplace_back(import_node(*node, ids)));
  if (options.shapes == Shapes::kInfer) infer_shapes(source, originals, graph);
  if (options.cpu != nullptr) mark_host_calls(graph, *options.cpu, source.versions().producer(), options.is_session);
  return graph;
}

bool is_copied_into_clusters(const tf::Node& constant) {
  return small_literal(constant.attrs().Find("value")->tensor()).has_value();
}

tf::Node* add_node(tf::Graph& graph, tf::NodeDef definition) {
  absl::StatusOr<tf::Node*> node = graph.AddNode(std::move(definition));
  throw_if_failed(node.status());
  return *node;
}

std::unique_ptr<tf::FunctionBody> body_of(const std::string& function, const tf::FunctionLibraryDefinition& library,
                                          tf::AttrSlice attributes) {
  const tf::FunctionDef* definition = library.Find(function);
  ensure(definition != nullptr, "the function {} is missing", function);
  std::unique_ptr<tf::FunctionBody> body;
  throw_if_failed(tf::FunctionDefToBodyHelper(*definition, attributes, &library, &body));
  return body;
}

}  // namespace xlalite::plugin
