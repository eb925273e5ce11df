#include "base/text.h"
#include "flags/flags.h"

namespace xlalite::flags {
namespace {

constexpr Flag kFlags[] = {
    {"tf_xla_auto_jit", &Flags::auto_jit,
     "-1 is off. 0 follows the session's global_jit_level. 1 clusters what is very likely to gain. 2 clusters all that "
     "is supported. `fusible` is level 1 with tf_xla_ops_to_cluster=FUSIBLE. `single-gpu(N)` sets the level only for "
     "graphs that use exactly one GPU; the level of other graphs is then 0, unless it was set before."},
    {"tf_xla_cpu_global_jit", &Flags::cpu_global_jit, "Lets the level apply to ops on the CPU."},
    {"tf_xla_ops_to_cluster", &Flags::ops_to_cluster, "If set, only these ops and categories may be clustered."},
    {"tf_xla_cluster_exclude_ops", &Flags::cluster_exclude_ops, "Ops and categories that are never clustered."},
    {"tf_xla_fusion_only", &Flags::fusion_only, "When a level is on, clusters element-wise ops alone."},
    {"tf_xla_min_cluster_size", &Flags::min_cluster_size,
     "Smaller clusters are dropped, unless they are under jit_scope. Const and Identity do not count. Unless it is "
     "set, an estimate of the time that a cluster saves decides."},
    {"tf_xla_max_cluster_size", &Flags::max_cluster_size, "No cluster grows past this many ops."},
    {"tf_xla_clustering_fuel", &Flags::clustering_fuel,
     "Only this many ops become candidates, over the whole process or since another amount was set. It is spent in a "
     "fixed order, so that it can be bisected."},
    {"tf_xla_clustering_debug", &Flags::clustering_debug,
     "Writes the graph before and after each pass of the bridge, and each stage of each compilation, to the folder "
     "TF_DUMP_GRAPH_PREFIX."},
    {"tf_xla_disable_deadness_safety_checks_for_debugging", &Flags::disable_deadness_checks,
     "Joins ops that are not alive under the same conditions. Unsound."},
    {"tf_xla_enable_lazy_compilation", &Flags::enable_lazy_compilation,
     "True: a cluster runs in TensorFlow until its code is ready. False: the first call waits for the code, and a "
     "failure to compile is a warning."},
    {"tf_xla_always_defer_compilation", &Flags::always_defer_compilation,
     "Clusters are built but never compiled: they always run in TensorFlow."},
    {"tf_xla_compile_on_demand", &Flags::compile_on_demand, "No clustering: each supported op is compiled on its own."},
    {"tf_xla_print_cluster_outputs", &Flags::print_cluster_outputs,
     "Prints every value that a cluster produces, to the standard error stream."},
    {"tf_xla_check_cluster_input_numerics", &Flags::check_cluster_input_numerics,
     "Raises an error on NaN or infinity in a cluster's inputs, naming the cluster and the tensor."},
    {"tf_xla_check_cluster_output_numerics", &Flags::check_cluster_output_numerics, "The same for its outputs."},
    {"tf_xla_disable_constant_folding", &Flags::disable_constant_folding,
     "No constant tensor is built at compile time. Grappler is not affected."},
    {"tf_xla_noresolve_compile_time_constants", &Flags::noresolve_compile_time_constants,
     "Folds no constants, and computes even constant outputs with a kernel."},
    {"tf_introduce_floating_point_jitter_to_tensors", &Flags::jitter_tensors,
     "Tensors, as node:output. Adds the amount below to each of their elements, to show how sensitive a model is to "
     "rounding."},
    {"tf_introduce_floating_point_jitter_amount", &Flags::jitter_amount, "That amount."},
    {"tf_xla_persistent_cache_directory", &Flags::cache_directory,
     "Keeps compiled programs in this folder, across processes. It is refused if other users can write to it."},
    {"tf_xla_persistent_cache_read_only", &Flags::cache_read_only, "Reads that cache and never writes it."},
    {"xlalite_cache_megabytes", &Flags::cache_megabytes,
     "The most that the cache may hold. The programs that have gone unused for longest are deleted first."},
    {"xlalite_max_compile_seconds", &Flags::max_compile_seconds,
     "The processor time that one compilation may take. Past it, the cluster stays with TensorFlow."},
    {"xlalite_max_compile_megabytes", &Flags::max_compile_megabytes, "The same for its memory."},
    {"xlalite_dump_directory", &Flags::dump_directory,
     "Writes each cluster to this folder, with its inputs and TensorFlow's results, for the replay tool."},
    {"xlalite_perf_map", &Flags::perf_map,
     "Lists each kernel in /tmp/perf-<process>.map, where `perf` finds its name."},
    {"xlalite_product_precision", &Flags::product_precision,
     "With bfloat16, large matrix products and convolutions of float32 round their operands to bfloat16, and sum in "
     "float32. It does nothing on a CPU that would gain nothing."},
    {"xlalite_host_calls", &Flags::host_calls,
     "Lets TensorFlow's own kernels run the ops that are not compiled inside a cluster, so that none ends it."},
    {"xlalite_direct_calls", &Flags::direct_calls,
     "Calls from Python skip TensorFlow's executor where the whole function can be one cluster."},
    {"xlalite_keras_hooks", &Flags::keras_hooks,
     "Removes Python's work around compiled code in Keras: in fit, evaluate and predict, and in eager calls of its own "
     "layers."},
    {"xlalite_replace_xla", &Flags::replace_xla,
     "Functions with jit_compile=True, and Keras models that ask for XLA, run as any other graph does, with plain "
     "TensorFlow's answers."},
    {"xlalite_gpu", &Flags::gpu, "Compiles ops on NVIDIA's GPUs too. This has not run in TensorFlow on a GPU yet."},
    {"xlalite_collective_timeout", &Flags::collective_timeout,
     "How many seconds a collective under jit_scope waits for its group to form."},
    {"tf_xla_disable_resource_variable_safety_checks_for_debugging", &Flags::disable_variable_checks,
     "Accepted; a cluster always keeps the order of its reads and writes, so there is no check to skip."},
    {"tf_xla_async_compilation", &Flags::async_compilation, "Accepted; compilation is always in the background."},
    {"tf_xla_deterministic_cluster_names", &Flags::deterministic_cluster_names,
     "Accepted; a cluster is always named after its content."},
};

struct ValuePrinter {
  std::string operator()(const Names& names) const { return join(names, ","); }
  std::string operator()(const JitLevels& levels) const { return text("{}", levels.general); }
  std::string operator()(Precision precision) const {
    return std::string(kPrecisionNames[static_cast<int>(precision)]);
  }
  std::string operator()(int64_t number) const { return number < 0 ? "unset" : text("{}", number); }
  std::string operator()(const auto& other) const { return text("{}", other); }
};

}  // namespace

std::span<const Flag> table() { return kFlags; }

std::string_view Flag::short_name() const {
  return name.substr(name.find('_', name.starts_with("tf_xla_") ? 3 : 0) + 1);
}

std::string_view Flag::type() const {
  constexpr std::string_view kTypes[] = {"bool", "integer", "number", "list", "level", "path", "type"};
  return kTypes[member.index()];
}

std::string Flag::value_in(const Flags& flags) const {
  return std::visit([&](auto pointer) { return ValuePrinter()(flags.*pointer); }, member);
}

std::string help() {
  return join(table(), "", [](const Flag& flag) {
    return text("--{}={} ({})\n    {}\n", flag.name, flag.value_in({}), flag.type(), flag.help);
  });
}

}  // namespace xlalite::flags
