// The steps of our passes over TensorFlow's graph, in the order in which they run.
#pragma once

#include "flags/flags.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/protobuf/config.pb.h"
#include "tensorflow/rewrite/devices.h"

namespace xlalite::plugin {

// tf_introduce_floating_point_jitter_to_tensors: adds a constant to the tensors that it names.
absl::Status add_jitter(tf::Graph& graph, const flags::Flags& flags);

// Whether the name of a graph's function shows it to be one that Keras gives to XLA because TensorFlow's kernels lack a
// case or get it wrong, or the gradient of one.
bool is_keras_workaround(std::string_view function);

// xlalite_replace_xla: makes each other call that asks for XLA a plain one, at any depth. It leaves alone the
// nodes of the graph whose ops we would not compile.
void take_calls_from_xla(tf::Graph& graph, tf::FunctionLibraryDefinition& library,
                         const std::function<bool(const tf::Node&)>& is_ours);

// Grappler swaps a function for the one of its group that prefers the CPU, but not within a whole loop, and such a
// function is never inlined. So this makes the choice first, for the calls of a tf.function that run on a CPU.
void choose_implementations(const tf::Graph& graph, tf::FunctionLibraryDefinition& library,
                            const tf::ConfigProto& config, const Devices& devices);

struct Surroundings {
  const flags::Flags& flags;
  int level;
  const Devices& devices;
  bool is_session;  // Each run may then ask for any part of the graph.
  bool is_exported;
};

// TensorFlow takes loops and branches apart before the bridge sees them, unless they are marked not to be. This marks
// those that can be compiled as a whole, in the graph and in the functions that TensorFlow will inline. The graph still
// places as it would have, and prune_control has it run the same ops.
void keep_control_whole(tf::Graph& graph, tf::FunctionLibraryDefinition& library, const Surroundings& surroundings);

// Undoes that, for a cluster that TensorFlow runs: it is faster on the parts.
void release_control(tf::Graph& graph, tf::FunctionLibraryDefinition& library);

// Gives the frame of each inner loop that TensorFlow runs a name under which its executor cannot mix up two runs of it.
// It can under about one name in a thousand, and our rewrites change the names that TensorFlow generates.
void name_inner_frames(tf::Graph& graph);

// In a tf.function, Grappler simplifies a loop or a branch only once TensorFlow has taken it apart. That changes
// values: log(1 + x) becomes log1p(x), and x * 0 becomes 0. So for those that were kept whole, this folds constants and
// rewrites arithmetic in their functions, for one round and as far as `config` lets Grappler do so.
void simplify_control(const tf::Graph& graph, tf::FunctionLibraryDefinition& library, const tf::ConfigProto& config,
                      tf::Device* cpu);

// Once TensorFlow has taken a loop or a branch apart, it runs only the parts that a used result needs. This does the
// same for those that were kept whole: they lose their unused results, and the ops and inputs that only those need.
// Without it, a session would miss a placeholder that its fetch does not need, or take an element from an iterator.
// The graph's fetches must be known. A function runs all its stateful ops, and a session only those that it needs.
void prune_control(tf::Graph& graph, tf::FunctionLibraryDefinition& library, bool is_session);

// A constant stays outside clusters if it is too large to copy, is no number, or has an op wait for it. If it waited
// for an op of a cluster, as Grappler has many do, it would cut that in two. So its readers wait in its place.
void free_constants(tf::Graph& graph, bool also_on_gpus);

// A cluster gets a large constant as an argument, and knows nothing of its value. So a loop or a branch that was kept
// whole gets its large zeros from a Fill instead (ops/control/totals.h).
void fill_large_zeros(tf::Graph& graph);

// Marks what only the running TensorFlow can tell the bridge: the ops that must stay with it (ops/core/table.h).
void apply_tensorflow_policy(graph::Graph& graph, const Devices& devices);
// Makes host calls of the products that oneDNN runs faster.
void call_onednn_for_amx(graph::Graph& graph, tf::Graph& source, tf::Device& cpu);

// Keeps TensorFlow's own auto-clustering from the ops that are ours. Those on a GPU are so only with xlalite_gpu.
void keep_xla_off(tf::Graph& graph, const flags::Flags& flags);

// Does nothing, but has state: TensorFlow keeps a run op that this waits for, even if nothing reads its results.
inline constexpr const char* kKeepOp = "_XlaliteKeep";

// Carries over `module`, which the bridge made of `target`: a function with `parameters` arguments or, with -1, a
// session's graph. If its one cluster is all of a function, `entry` is the id of its DirectEntry, and otherwise 0. If
// this throws, `target` is as it was.
void export_module(const graph::Module& module, const flags::Flags& flags, int parameters, tf::Graph& target,
                   const tf::FunctionLibraryDefinition& library, int64_t entry);

void register_passes();

}  // namespace xlalite::plugin
