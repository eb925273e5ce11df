#include "tensorflow/kernels/warm_start.h"

#include "bridge/candidates.h"
#include "tensorflow/core/common_runtime/eager/context.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/util/determinism.h"
#include "tensorflow/core/util/util.h"
#include "tensorflow/kernels/import_cluster.h"
#include "tensorflow/process.h"
#include "tensorflow/usage.h"
#include "tsl/platform/cpu_info.h"

namespace xlalite::plugin {
namespace {

// An entry is the run op, with these attributes too.
constexpr const char* kNames = "_names";
constexpr const char* kConstants = "_constants";
constexpr const char* kGraphVersion = "_graph_version";

std::optional<tf::NodeDef> kept_op(const Hash& key, const flags::Flags& flags) {
  std::optional<jit::DiskCache> disk = jit::DiskCache::open(flags);
  std::optional<std::string> bytes = disk ? disk->read(key) : std::nullopt;
  if (bytes) disk->touch(key);
  if (!bytes && (bytes = process().context.programs.read(key))) {
    process().context.programs.touch(key);
    if (disk) disk->write(key, *bytes);
  }
  tf::NodeDef op;
  return bytes && op.ParseFromString(*bytes) ? std::optional(std::move(op)) : std::nullopt;
}

}  // namespace

bool allows_warm_starts(const Settings& settings) {
  const flags::Flags& flags = settings.flags;
  return !settings.record && !flags.clustering_debug && flags.clustering_fuel == INT64_MAX &&
         flags.jitter_tensors.empty();
}

std::optional<FunctionKey> key_of(const CalledFunction& function, const flags::Flags& flags) {
  tf::EagerContext& context = *tf::ContextFromInterface(function.context);
  std::optional<FunctionKey> key = key_of(function.name, *context.FuncLibDef());
  if (!key) return key;
  // Grappler's choices also follow from the processor.
  key->work.add(Hash::of(function.options, to_text(flags), std::string_view(XLALITE_TENSORFLOW_VERSION),
                         tf::IsMKLEnabled(), tf::OpDeterminismRequired(), tsl::port::CPUFamily(),
                         tsl::port::CPUModelNum()));
  for (const tf::Device* device : context.ListAllTfDevices()) key->work.add(device->name());
  return key;
}

std::shared_ptr<const DirectCall> start_warm(const CalledFunction& function, const FunctionKey& key,
                                             const flags::Flags& flags) {
  std::optional<tf::NodeDef> op = kept_op(key.work, flags);
  if (!op) return nullptr;
  tf::EagerContext& context = *tf::ContextFromInterface(function.context);
  std::string& name = *op->mutable_attr()->at("cluster").mutable_s();
  name = process().settings.name_call(jit::function_of_cluster(name));
  note_cluster_in_usage(function.name, name);
  const std::shared_ptr<jit::Cluster> cluster = cluster_of(*op, context.HostCPU(), attribute<int>(*op, kGraphVersion));
  if (!cluster) return nullptr;
  auto runner = std::make_shared<ClusterRunner>(cluster, *op);
  // Such a cluster cannot hand a call back once it has begun.
  const bool has_other_names = attribute<std::string>(*op, kNames) != to_text(key.names);
  if (has_other_names && (runner->has_host_calls() || !cluster->is_one_segment())) return nullptr;
  jit::Stats& stats = process().context.stats;
  ++stats.warm_starts;
  ++stats.clusters;
  for (const graph::Node& node : cluster->function().nodes) stats.ops_clustered += bridge::size_of(node);
  return std::make_shared<DirectCall>(*op, std::move(runner), attribute<std::vector<tf::Tensor>>(*op, kConstants),
                                      *context.func_lib(context.HostCPU()), has_other_names);
}

void keep_for_warm_starts(const FunctionKey& key, const tf::NodeDef& op, const DirectCall& call,
                          const flags::Flags& flags) {
  constexpr size_t kMostBytes = 8 << 20;  // A frozen model's weights would push the programs out of the cache.
  size_t bytes = op.ByteSizeLong();
  for (const tf::Tensor& constant : call.constants()) bytes += constant.TotalBytes();
  if (bytes > kMostBytes) return;
  tf::NodeDef entry = op;
  tf::AddNodeAttr(kNames, to_text(key.names), &entry);
  tf::AddNodeAttr(kConstants, absl::MakeConstSpan(call.constants()), &entry);
  tf::AddNodeAttr(kGraphVersion, static_cast<const Origins*>(call.runner()->cluster()->origins())->graph_version,
                  &entry);
  const std::string content = entry.SerializeAsString();
  process().context.programs.write(key.work, content);
  if (std::optional<jit::DiskCache> disk = jit::DiskCache::open(flags)) disk->write(key.work, content);
}

}  // namespace xlalite::plugin
