#include <set>

#include "bridge/candidates.h"
#include "tensorflow/control.h"
#include "tensorflow/core/grappler/optimizers/meta_optimizer.h"
#include "tensorflow/core/grappler/utils/functions.h"
#include "tensorflow/rewrite/passes.h"

namespace xlalite::plugin {
namespace {

namespace grappler = tf::grappler;
using tf::RewriterConfig;

// Grappler's other passes leave values as they are.
tf::ConfigProto with_arithmetic_alone(const tf::ConfigProto& given) {
  const RewriterConfig& wanted = given.graph_options().rewrite_options();
  tf::ConfigProto config;
  RewriterConfig& own = *config.mutable_graph_options()->mutable_rewrite_options();
  const auto add_unless_off = [&](const char* pass, RewriterConfig::Toggle toggle) {
    const bool is_on =
        wanted.optimizers().empty() ? toggle != RewriterConfig::OFF : absl::c_linear_search(wanted.optimizers(), pass);
    if (is_on && !wanted.disable_meta_optimizer()) own.add_optimizers(pass);
  };
  add_unless_off("constfold", wanted.constant_folding());
  add_unless_off("arithmetic", wanted.arithmetic_optimization());
  own.set_constant_folding(wanted.constant_folding());
  own.set_arithmetic_optimization(wanted.arithmetic_optimization());
  own.set_min_graph_nodes(-1);
  own.set_use_plugin_optimizers(RewriterConfig::OFF);
  own.set_disable_tfg_optimizer(true);
  return config;
}

// As with Grappler itself, a function on which it fails stays as it was.
void simplify_function(const std::string& name, tf::FunctionLibraryDefinition& library, const tf::ConfigProto& config,
                       int graph_version) {
  grappler::GrapplerFunctionItem item;
  if (!grappler::MakeGrapplerFunctionItem(*library.Find(name), library, graph_version, &item).ok()) return;
  // Most rewrites need shapes, and Grappler trusts none of what is fed.
  for (const auto& [argument, value] : std::exchange(item.feed, {})) item.keep_ops.push_back(argument);
  item.optimization_options().optimize_function_library = false;
  item.optimization_options().allow_pruning_stateful_and_dataset_ops = false;
  tf::GraphDef body;
  if (!grappler::RunMetaOptimizer(grappler::GrapplerItem(item), config, nullptr, nullptr, &body).ok()) return;
  item.SwapFunctionBody(std::move(body));
  tf::FunctionDef simpler;
  if (!grappler::MakeFunctionDef(item, library, &simpler).ok()) return;
  // Its rewrite of argmax(-x) leaves a dead node of the wrong type, for a later pass to drop.
  const auto signature_of = [&](const std::string& op, const tf::OpDef** found) {
    return library.LookUpOpDef(op, found);
  };
  if (tf::InstantiationResult nodes; tf::InstantiateFunction(simpler, {}, signature_of, &nodes).ok())
    replace_function(library, simpler);
}

}  // namespace

void simplify_control(const tf::Graph& graph, tf::FunctionLibraryDefinition& library, const tf::ConfigProto& config) {
  std::set<std::string> names;
  for (const tf::Node* node : graph.op_nodes()) {
    if (!has_mark(node->def(), bridge::kKeptWhole)) continue;
    for_each_inner_function(node->def(), library,
                            [&](const tf::FunctionDef& function) { names.insert(function.signature().name()); });
  }
  if (names.empty()) return;
  const tf::ConfigProto own = with_arithmetic_alone(config);
  if (own.graph_options().rewrite_options().optimizers().empty()) return;
  for (const std::string& name : names) simplify_function(name, library, own, graph.versions().producer());
}

}  // namespace xlalite::plugin
