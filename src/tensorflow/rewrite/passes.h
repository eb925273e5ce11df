// The parts of our passes over TensorFlow's graph. passes.cc calls them. The examples use the notation for graphs of
// docs/ir.md, with each function shortened to an expression in braces.
#pragma once

#include "flags/flags.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/protobuf/config.pb.h"
#include "tensorflow/rewrite/devices.h"

namespace xlalite::plugin {

// Adds a constant to each tensor that tf_introduce_floating_point_jitter_to_tensors names.
//
//   y = Tanh(x);  z = Neg(y)
// becomes, for the name y,
//   y = Tanh(x);  jittered = AddV2(y, amount);  z = Neg(jittered)
absl::Status add_jitter(tf::Graph& graph, const flags::Flags& flags);

// Tells by its name whether Keras gives a function to XLA only because TensorFlow's kernels lack a case or get it
// wrong. The gradient of such a function counts too.
bool is_keras_workaround(std::string_view function);

// Turns each call that asks for XLA into a plain call, at any depth, for the flag xlalite_replace_xla. It leaves alone
// Keras's workarounds, and the nodes for which `is_ours` is false.
//
//   y = PartitionedCall(x) {_XlaMustCompile = true}
// becomes
//   y = PartitionedCall(x)
void take_calls_from_xla(tf::Graph& graph, tf::FunctionLibraryDefinition& library,
                         const std::function<bool(const tf::Node&)>& is_ours);

// Replaces each function that has several implementations by the one that prefers the CPU, in the calls of a
// tf.function that run on a CPU. Grappler would make that choice later, but not inside a loop that is kept whole, and a
// function that still has a choice is never inlined.
//
//   @f {api_implements = "lstm", api_preferred_device = "GPU"} { for_gpus(x) }
//   @g {api_implements = "lstm", api_preferred_device = "CPU"} { for_cpus(x) }
// becomes, if the graph calls f on a CPU,
//   @f { for_cpus(x) }      and g as it was
void choose_implementations(const tf::Graph& graph, tf::FunctionLibraryDefinition& library,
                            const tf::ConfigProto& config, const Devices& devices);

// Keeps Grappler from replacing the gather of a pooled lookup in an inner function, if the graph writes any variable.
// Grappler would put a read of the whole variable in its place, and that read would not wait for earlier writes.
//
//   u = Unique(keys);  rows = ResourceGather(v, u:0, ^write);  y = SparseSegmentSum(rows, u:1, ids)
// stays as it is, but for a mark that stops that rewrite:
//   u = Unique(keys) {_grappler_do_not_remove = true}
void keep_lookups_in_order(tf::Graph& graph, tf::FunctionLibraryDefinition& library);

struct Surroundings {
  const flags::Flags& flags;
  int level;
  const Devices& devices;
  bool is_session;  // Each run may then ask for any part of the graph.
  bool is_exported;
};

// Marks the loops and branches that can be compiled as a whole, so that TensorFlow does not take them apart before the
// bridge sees them. It covers the graph and the functions that TensorFlow will inline. The graph is still placed as it
// would have been, and prune_control makes it run the same ops.
//
//   y = While(x) {_lower_using_switch_merge = true}
// becomes
//   y = While(x) {_XlaliteKeptWhole = true}
void keep_control_whole(tf::Graph& graph, tf::FunctionLibraryDefinition& library, const Surroundings& surroundings);

// Undoes those marks in a cluster that falls back, since TensorFlow is faster on a loop that it has taken apart.
//
//   y = While(x) {_XlaliteKeptWhole = true}
// becomes
//   y = While(x) {_lower_using_switch_merge = true}
void release_control(tf::Graph& graph, tf::FunctionLibraryDefinition& library);

// Renames the frame of each inner loop that TensorFlow runs, so that its executor cannot confuse two runs of the loop.
// That happens under about one name in a thousand, and our rewrites change the names that TensorFlow generates.
//
//   Enter(x) {frame_name = "inner"}
// becomes, with the first suffix that is safe,
//   Enter(x) {frame_name = "inner/17"}
void name_inner_frames(tf::Graph& graph);

// Folds constants and rewrites arithmetic in the loops and branches that were kept whole, for one round and as far as
// `config` allows. In a tf.function, Grappler does that only for those that were taken apart, and it changes values.
//
//   y = While(x) { Log(AddV2(x, 1)) }
// becomes
//   y = While(x) { Log1p(x) }
void simplify_control(const tf::Graph& graph, tf::FunctionLibraryDefinition& library, const tf::ConfigProto& config,
                      tf::Device* cpu);

// Removes the unused results of the loops and branches that were kept whole, with the ops and inputs that only those
// need. TensorFlow does the same to the ones that it takes apart. Without this, a session would ask for a placeholder
// that its fetch does not need, or would take an element from an iterator.
//
//   y = If(c, a, b) { Neg(a), Exp(b) } { a, b }
// becomes, if nothing reads y:1,
//   y = If(c, a) { Neg(a) } { a }
//
// The graph's fetches must be known. A function runs all its stateful ops, and a session only those that it needs.
void prune_control(tf::Graph& graph, tf::FunctionLibraryDefinition& library, bool is_session);

// Moves the control inputs of each constant that stays outside clusters to that constant's readers. A constant stays
// outside if it is too large to copy, holds no numbers, or has an op wait for it. Grappler makes many constants wait
// for an op, and such a constant would cut that op's cluster in two.
//
//   a = Tanh(x);  w = Const(^a);  y = MatMul(a, w)
// becomes
//   a = Tanh(x);  w = Const();    y = MatMul(a, w, ^a)
void free_constants(tf::Graph& graph, bool also_on_gpus);

// Replaces a large constant of zeros by a Fill, where a loop or a branch that was kept whole reads it. A cluster gets a
// large constant as an argument, and so would not know that a total starts as zeros (ops/control/totals.h).
//
//   zeros = Const() : f32[1000, 1000];  y = While(zeros)
// becomes
//   zeros = Fill([1000, 1000], 0);      y = While(zeros)
void fill_large_zeros(tf::Graph& graph);

// Marks the ops that must stay with TensorFlow for a reason that only the running TensorFlow knows. The attribute is
// kHostRefusal of ops/core/table.h.
//
//   y = Tanh(x) @"/job:worker/task:1/device:CPU:0"
// becomes, if that device is another process's,
//   y = Tanh(x) {_host_refusal = "it runs in another process, ..."} @"/job:worker/task:1/device:CPU:0"
void apply_tensorflow_policy(graph::Graph& graph, const Devices& devices);

// Turns the products that oneDNN runs faster into host calls.
//
//   y = MatMul(a, b) : bf16[512, 512]
// becomes, on a CPU with AMX and with oneDNN switched on,
//   y = MatMul(a, b) {_host_reason = "oneDNN runs it on AMX, which is faster", ...} : bf16[512, 512]
void call_onednn_for_amx(graph::Graph& graph, tf::Graph& source, tf::Device& cpu);

// Keeps TensorFlow's own auto-clustering away from our ops. Ops on a GPU are ours only with xlalite_gpu. If all ops are
// ours, one mark on the graph's source node does that. Otherwise each of our ops gets a mark:
//
//   a = Tanh(x) @"/device:CPU:0";                        b = Exp(a) @"/device:GPU:0"
// becomes
//   a = Tanh(x) {_XlaCompile = false} @"/device:CPU:0";  b = Exp(a) @"/device:GPU:0"
void keep_xla_off(tf::Graph& graph, const flags::Flags& flags);

// A stateful op that does nothing. TensorFlow keeps a run op that this op waits for, even if nothing reads its results.
inline constexpr const char* kKeepOp = "_XlaliteKeep";

// Replaces the clustered nodes of `target` by our ops, as in `module`, which the bridge made of it. Each op carries its
// cluster's function in an attribute, and a cluster with effects also gets a kKeepOp.
//
//   a = Tanh(x);  AssignVariableOp(v, a)
// becomes
//   compile = _XlaliteCompile(x, v) {definition = "...", ...}
//   run = _XlaliteRun(x, v, compile) {definition = "...", ...}
//   keep = _XlaliteKeep(^run)
//
// `target` is a function with `parameters` arguments, or a session's graph if that is -1. If one cluster is the whole
// function, `entry` is the id of its DirectEntry, and otherwise 0. If this throws, `target` is unchanged.
void export_module(const graph::Module& module, const flags::Flags& flags, int parameters, tf::Graph& target,
                   const tf::FunctionLibraryDefinition& library, int64_t entry);

void register_passes();

}  // namespace xlalite::plugin
