// Our own form of a TensorFlow graph, so that the bridge and the lowerings need no TensorFlow.
#pragma once

#include <compare>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/literal.h"

namespace xlalite::graph {

// An empty list of any kind is an empty Dims.
using Attribute = std::variant<bool, int64_t, double, std::string, DType, Dims, std::vector<std::string>, Literal>;

// One output of one node.
struct Port {
  int node = 0;
  int index = 0;

  auto operator<=>(const Port&) const = default;
};

// What is known of a tensor before the graph runs.
struct ValueType {
  enum class Kind : uint8_t { kTensor, kHandle, kReference, kVariant };  // A variant is a list or an optional.
  static constexpr int64_t kOpen = -1;

  DType type = DType::kOpaque;
  std::optional<Dims> shape = std::nullopt;  // Nothing if even the rank is open. For a handle, the variable's.
  Kind kind = Kind::kTensor;
  int tensorflow_type = 0;  // Of an opaque tensor, in the numbers of TensorFlow.
};

struct Graph;
inline constexpr int kMostNesting = 16;  // Of functions in nodes.

struct Node {
  // Throws InvalidInput if the attribute is of another kind, or is missing and has no `otherwise`.
  template <typename T>
  T attribute(std::string_view key, const std::optional<T>& otherwise = std::nullopt) const {
    const auto found = attributes.find(key);
    if (found == attributes.end() && otherwise) return *otherwise;
    if (found == attributes.end()) throw InvalidInput("{} has no attribute '{}'", name, key);
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    if (found->second == Attribute(Dims()) && std::is_same_v<T, std::vector<std::string>>) return T();
    throw InvalidInput("the attribute '{}' of {} is of the wrong kind", key, name);
  }

  std::string name;
  std::string op;
  std::vector<Port> inputs = {};
  std::vector<int> control_inputs = {};
  std::vector<ValueType> outputs = {};
  std::map<std::string, Attribute, std::less<>> attributes = {};
  std::string device = {};  // As assigned; empty stands for the first CPU.
  std::string requested_device = {};
  bool is_stateful = false;
  // The condition and the body of a loop, the branches of If (then, else) or Case, or what a call calls.
  std::vector<std::shared_ptr<const Graph>> functions = {};
  const void* origin = nullptr;  // TensorFlow's node, for as long as the importer keeps that.
};

// Each node comes after its inputs, apart from the edges from NextIteration to Merge. A function is a graph whose
// `_Arg` and `_Retval` nodes have an attribute `index`.
struct Graph {
  const Node& operator[](int id) const { return nodes[id]; }
  const ValueType& operator[](Port port) const { return nodes[port.node].outputs[port.index]; }
  int size() const { return static_cast<int>(nodes.size()); }

  std::vector<Node> nodes;
};

struct Module {
  Graph main;
  std::map<std::string, Graph> functions = {};
};

inline bool is_gpu(std::string_view device) { return device.find("device:GPU:") != std::string_view::npos; }

// Of all that a function consists of. Devices do not count.
Hash hash_of(const Graph& function);
// The same but for its names, which differ between two builds of one Keras model.
Hash hash_of_work(const Graph& function);

// The nodes that `node` waits for, through data and control edges.
std::vector<int> predecessors(const Node& node);
// For each node, the nodes that wait for it.
std::vector<std::vector<int>> successors(const Graph& graph);

// Positions in an order where every edge goes forward, earlier ones first. Throws InvalidInput on a cycle.
std::vector<int> topological_order(const std::vector<std::vector<int>>& successors);

// The same nodes, in the order that Graph promises.
Graph sorted(Graph graph);

// The `_Arg` or the `_Retval` nodes of a function, by their index.
std::vector<int> border_of(const Graph& function, std::string_view op);

// What TensorFlow puts before the names in one of the node's functions as it inlines that.
std::string scope_of_function(const Node& node, size_t place);

// The number of elements, if all sizes are known.
std::optional<int64_t> element_count(const ValueType& value);

}  // namespace xlalite::graph
