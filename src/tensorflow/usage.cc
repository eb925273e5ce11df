#include "tensorflow/usage.h"

#include <map>
#include <nlohmann/json.hpp>

#include "bridge/bridge.h"
#include "report/graph_record.h"

namespace xlalite::plugin {
namespace {

using Json = nlohmann::json;

struct HostCall {
  std::string op;
  std::string reason;
  Tally runs;
};

struct Function : Usage {
  Tally::Time clustered_at;
  Json ops_outside = Json::array();
  std::map<std::string, HostCall> host_calls;  // By the path of their node.
};

struct Table {
  std::atomic<bool> is_kept = false;
  Mutex mutex;
  std::map<std::string, Function> functions;
  std::map<std::string, Function*> by_cluster;
};

// It is never destroyed, since TensorFlow's threads outlive static destructors.
Table& table() {
  static auto& only = *new Table;
  return only;
}

Function* function_with(const std::string& cluster) {
  if (!table().is_kept) return nullptr;
  const std::scoped_lock lock(table().mutex);
  const auto found = table().by_cluster.find(cluster);
  return found == table().by_cluster.end() ? nullptr : found->second;
}

Json json_of(const Tally& tally) {
  return {{"count", tally.count.load()}, {"seconds", 1e-9 * static_cast<double>(tally.nanoseconds)}};
}

}  // namespace

void keep_usage() { table().is_kept = true; }

Usage* usage_of_function(const std::string& function) {
  if (!table().is_kept) return nullptr;
  const std::scoped_lock lock(table().mutex);
  return &table().functions[function];
}

Usage* usage_of_cluster(const std::string& cluster) { return function_with(cluster); }

Tally* usage_of_host_call(const std::string& cluster, const std::string& path, const std::string& op,
                          const std::string& reason) {
  Function* function = function_with(cluster);
  if (function == nullptr) return nullptr;
  const std::scoped_lock lock(table().mutex);
  HostCall& call = function->host_calls[path];
  call.op = op;
  call.reason = reason;
  return &call.runs;
}

void note_graph_in_usage(const std::string& function, const graph::Graph& graph, const bridge::Outcome& outcome,
                         std::span<const std::string> clusters) {
  if (!table().is_kept) return;
  for (const std::string& cluster : clusters) note_cluster_in_usage(function, cluster);
  if (outcome.clustering.reasons.empty()) return;
  report::GraphRecord record;
  record.note_clustering(graph, outcome.clustering, clusters);
  Json outside = Json::array();
  for (const report::GraphRecord::Node& node : record.content().nodes) {
    if (node.is_counted && !node.cluster)
      outside.push_back({{"name", node.name}, {"type", node.type}, {"reason", node.reason}});
  }
  const std::scoped_lock lock(table().mutex);
  table().functions[function].ops_outside = std::move(outside);
  table().functions[function].clustered_at = std::chrono::steady_clock::now();
}

void note_cluster_in_usage(const std::string& function, const std::string& cluster) {
  if (!table().is_kept) return;
  const std::scoped_lock lock(table().mutex);
  table().by_cluster[cluster] = &table().functions[function];
}

Json usage_as_json(const std::string& function) {
  const std::scoped_lock lock(table().mutex);
  Json all = Json::object();
  for (auto at = table().functions.lower_bound(function); at != table().functions.end(); ++at) {
    const auto& [name, usage] = *at;
    if (!function.empty() && name != function) break;
    Json host_calls = Json::array();
    for (const auto& [path, call] : usage.host_calls)
      host_calls.push_back({{"name", path}, {"type", call.op}, {"reason", call.reason}, {"runs", json_of(call.runs)}});
    all[name] = {{"direct_calls", json_of(usage.direct_calls)},
                 {"warm_starts", json_of(usage.warm_starts)},
                 {"runs_with_code", json_of(usage.runs_with_code)},
                 {"runs_before_code", json_of(usage.runs_before_code)},
                 {"runs_handed_back", json_of(usage.runs_handed_back)},
                 {"steps_in_tensorflow", json_of(usage.steps_in_tensorflow)},
                 {"clustered_at", std::chrono::duration<double>(usage.clustered_at.time_since_epoch()).count()},
                 {"ops_outside", usage.ops_outside},
                 {"host_calls", host_calls}};
  }
  return all;
}

}  // namespace xlalite::plugin
