// Between TensorFlow's graphs and types, and ours.
#pragma once

#include "absl/status/status.h"
#include "graph/graph.h"
#include "tensorflow/core/common_runtime/function_body.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/graph/graph.h"

namespace xlalite::plugin {

namespace tf = ::tensorflow;

DType dtype_of(tf::DataType type);
// The integer type with the bits of a quantised one. Nothing for any other.
std::optional<DType> stored_type_of(tf::DataType type);
// Of a type that is not opaque.
tf::DataType tensorflow_type(DType type);
inline tf::DataType tensorflow_type(const graph::ValueType& value) {
  if (value.kind == graph::ValueType::Kind::kVariant) return tf::DT_VARIANT;
  if (value.tensorflow_type != 0) return static_cast<tf::DataType>(value.tensorflow_type);
  return value.kind == graph::ValueType::Kind::kHandle ? tf::DT_RESOURCE : tensorflow_type(value.type);
}

// Our ops have these inputs in the CPU's memory on a GPU too, as the arguments of TensorFlow's functions do.
inline bool is_kept_on_cpu(tf::DataType type) { return type == tf::DT_INT32 || tf::DataTypeAlwaysOnHost(type); }

// With -1 for an open size. Nothing if even the rank is open.
std::optional<Dims> known_dims(const tf::PartialTensorShape& shape);

enum class Shapes : uint8_t { kInfer, kLeaveOpen };

using FunctionBodies = std::vector<std::unique_ptr<tf::FunctionBody>>;

struct ImportOptions {
  Shapes shapes = Shapes::kLeaveOpen;
  tf::Device* cpu = nullptr;  // With one, the nodes that its kernels can run are marked as host calls.
  bool is_session = false;    // A session shares the kernels that have state among its graphs, so none of those is.
  // Keeps the origins of the nodes in functions. Those are then the ones that will run, and get our last rewrites.
  FunctionBodies* kept = nullptr;
};

// The order of the nodes depends on their names and edges alone. A Const keeps its value only if that is small, and a
// complex one as pairs of parts. Loops and branches come with their functions, which are imported at a greater `depth`.
graph::Graph import_graph(const tf::Graph& source, const tf::FunctionLibraryDefinition& library,
                          const ImportOptions& options, int depth = 0);

bool is_copied_into_clusters(const tf::Node& constant);

std::unique_ptr<tf::FunctionBody> body_of(const std::string& function, const tf::FunctionLibraryDefinition& library,
                                          tf::AttrSlice attributes = {});

tf::Node* add_node(tf::Graph& graph, tf::NodeDef definition);

inline void throw_if_failed(const absl::Status& status) {
  if (!status.ok()) throw InternalError("{}", std::string(status.message()));
}

}  // namespace xlalite::plugin
