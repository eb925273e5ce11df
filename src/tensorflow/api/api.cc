// The C functions of xlalite.h, and those that only python/xlalite calls. One that can fail returns a message, or null.
#include <nlohmann/json.hpp>

#include "bridge/candidates.h"
#include "gpu/nvrtc.h"
#include "ops/core/effects.h"
#include "ops/core/table.h"
#include "tensorflow/api/functions.h"
#include "tensorflow/api/op_times.h"
#include "tensorflow/api/start.h"
#include "tensorflow/c/eager/immediate_execution_context.h"
#include "tensorflow/kernels/direct_entry.h"
#include "tensorflow/kernels/lent_memory.h"
#include "tensorflow/process.h"
#include "tensorflow/rewrite/passes.h"
#include "tensorflow/usage.h"

namespace xlalite::plugin {
namespace {

using Json = nlohmann::json;

// `arguments` are names and values in turn.
flags::Flags with_arguments(flags::Flags flags, const char* const* arguments, int count) {
  for (int at = 0; at + 1 < count; at += 2) flags::set(flags, arguments[at], arguments[at + 1]);
  bridge::allowed_ops(flags);
  try {
    if (flags.gpu) runtime::cuda::driver_version();
    if (flags.gpu) gpu::nvrtc_version();
  } catch (const Unsupported& error) {
    throw InvalidInput("xlalite_gpu is set, but {}", error.what());
  }
  return flags;
}

// The categories are null if the row neither names one nor says that it has none.
Json json_of(const ops::OpRule* rule) {
  std::vector<std::string_view> categories;
  for (const auto& [name, bits] : ops::category_names()) {
    if ((rule->categories & bits) != 0 && name != "FUSIBLE") categories.push_back(name);
  }
  // TensorFlow's names, in the order of DType.
  constexpr std::string_view kTypeNames[] = {"bool",   "int8",   "int16",   "int32",    "int64",   "uint8",  "uint16",
                                             "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};
  std::vector<std::string_view> types;
  for (size_t type = 0; type < std::size(kTypeNames); ++type) {
    if (rule->types.contains(static_cast<DType>(type))) types.push_back(kTypeNames[type]);
  }
  if (rule->lower == nullptr && ops::complex_rule_for(rule->name)) types.clear();
  if (ops::complex_rule_for(rule->name)) types.insert(types.end(), {"complex64", "complex128"});
  return {{"name", rule->name}, {"categories", rule->categories == 0 ? Json() : Json(categories)}, {"types", types}};
}

Json json_of(const report::ClusterRecord& cluster) {
  const report::ClusterRecord::Content record = cluster.content();
  Json programs = Json::array();
  for (const auto& [kernels, compile_seconds, runs, kernel_seconds] : record.programs) {
    programs.push_back({{"kernels", kernels},
                        {"compile_seconds", compile_seconds},
                        {"runs", runs},
                        {"kernel_seconds", kernel_seconds}});
  }
  Json host_calls = Json::array();
  for (const auto& [path, call] : record.host_calls)
    host_calls.push_back({{"name", path}, {"type", call.op}, {"reason", call.reason}, {"seconds", call.seconds}});
  return {{"programs", programs},
          {"host_calls", host_calls},
          {"setup_phases", cluster.setup_phases.totals()},
          {"compile_phases", cluster.compile_phases.totals()},
          {"seconds", record.seconds},
          {"hand_backs", record.fallbacks},
          {"seconds_in_tensorflow", record.seconds_in_tensorflow}};
}

Json json_of(const report::GraphRecord& graph) {
  const report::GraphRecord::Content record = graph.content();
  Json json = {
      {"nodes", Json::array()}, {"unjoined", Json::array()}, {"refusal", record.refusal}, {"clusters", Json::array()}};
  json["setup_phases"] = graph.setup_phases.totals();
  for (const auto& [name, type, inputs, is_counted, reason, cluster, body] : record.nodes) {
    json["nodes"].push_back({{"name", name},
                             {"type", type},
                             {"inputs", inputs},
                             {"is_counted", is_counted},
                             {"cluster", cluster ? Json(*cluster) : Json()},
                             {"body", body},
                             {"reason", reason}});
  }
  for (const auto& [from, to, reason] : record.unjoined) json["unjoined"].push_back(Json::array({from, to, reason}));
  for (const auto& [name, cluster] : record.clusters)
    json["clusters"].push_back(Json::array({name, json_of(*cluster)}));
  return json;
}

}  // namespace

XLALITE_EXPORT const char* xlalite_enable(const char* const* flags, int count) {
  if (!version_problem().empty()) return version_problem().c_str();
  try {
    process().settings.enable(with_arguments(flags::from_environment(), flags, count));
    return nullptr;
  } catch (const std::exception& error) {
    return for_caller(error.what());
  }
}

// The text of a flag's value in the latest enable(). Null if there is no such flag.
XLALITE_EXPORT const char* xlalite_flag_value(const char* name) {
  const auto flag = std::ranges::find(flags::table(), std::string_view(name), &flags::Flag::name);
  return flag == flags::table().end() ? nullptr : for_caller(flag->value_in(process().settings.latest_flags()));
}

XLALITE_EXPORT bool xlalite_is_keras_workaround(const char* function) { return is_keras_workaround(function); }

// Takes a TFE_Context.
XLALITE_EXPORT void xlalite_keep_settings(tf::ImmediateExecutionContext* context) {
  process().settings.keep_for_functions(context->GetCacheStats().func_kernel_cache_entries);
}

XLALITE_EXPORT void xlalite_disable() { process().settings.disable(); }

// The function, which has not run yet, gets the latest flags with these on top, fuel of its own, and a record.
XLALITE_EXPORT const char* xlalite_begin_trial(const char* const* arguments, int count, const char* function) {
  try {
    process().settings.set_own(function, {.flags = with_arguments(process().settings.latest_flags(), arguments, count),
                                          .record = std::make_shared<report::GraphRecord>()});
    return nullptr;
  } catch (const std::exception& error) {
    return for_caller(error.what());
  }
}

XLALITE_EXPORT const char* xlalite_trial_record(const char* function) {
  const std::shared_ptr<const Settings> settings = process().settings.of_function(function);
  return json_for_caller(settings && settings->record ? json_of(*settings->record) : Json());
}

// The function, which has not run yet, gets the latest flags, also if xlalite is off.
XLALITE_EXPORT const char* xlalite_keep_latest_flags(const char* const* arguments, int count, const char* function) {
  try {
    process().settings.set_own(function,
                               {.flags = with_arguments(process().settings.latest_flags(), arguments, count)});
    return nullptr;
  } catch (const std::exception& error) {
    return for_caller(error.what());
  }
}

// Takes a TFE_Context. Null if the function can have no direct calls.
XLALITE_EXPORT DirectFunction* xlalite_open_entry(tf::ImmediateExecutionContext* context, const char* function,
                                                  const char* options, size_t size) {
  return DirectEntry::open({context, function, std::string(options, size)});
}

XLALITE_EXPORT void xlalite_close_entry(DirectFunction* entry) { static_cast<DirectEntry*>(entry)->close(); }
XLALITE_EXPORT void xlalite_drop_warm_starts() { DirectEntry::drop_warm_starts(); }

XLALITE_EXPORT void xlalite_drop_settings(const char* function) { process().settings.drop_own(function); }

XLALITE_EXPORT bool xlalite_begin_timing() { return begin_timing_ops(); }
XLALITE_EXPORT const char* xlalite_end_timing() { return json_for_caller(end_timing_ops()); }

XLALITE_EXPORT void xlalite_keep_usage() { keep_usage(); }
XLALITE_EXPORT const char* xlalite_usage(const char* function) { return json_for_caller(usage_as_json(function)); }

XLALITE_EXPORT bool xlalite_wait(int milliseconds) {
  return process().context.queue.wait_for_all(std::chrono::milliseconds(milliseconds));
}

// For tests: later graphs get nothing of what earlier ones have left.
XLALITE_EXPORT void xlalite_forget_graphs() {
  process().context.programs.clear();
  process().context.losers.clear();
}

// For tests too.
XLALITE_EXPORT void xlalite_replace_clock(Clock::Source source) { Clock::replace(source); }

XLALITE_EXPORT void xlalite_watch_dlpack(bool has_missed_exports) { lent_memory().begin(has_missed_exports); }
XLALITE_EXPORT void xlalite_note_dlpack_export(DLManagedTensor* tensor) { lent_memory().note_export(*tensor); }

XLALITE_EXPORT void xlalite_shut_down() { process().context.queue.shut_down(); }

XLALITE_EXPORT const char* xlalite_flags() {
  Json json;
  for (const flags::Flag& flag : flags::table()) {
    json.push_back({{"name", flag.name},
                    {"argument", flag.short_name()},
                    {"type", flag.type()},
                    {"default", flag.value_in({})},
                    {"help", flag.help}});
  }
  return json_for_caller(json);
}

XLALITE_EXPORT const char* xlalite_ops() {
  Json json;
  // An op that finds its sizes is compiled only in a cluster that is one program.
  for (const ops::OpRule* rule : ops::all_rules()) {
    if (!rule->finds_sizes) json.push_back(json_of(rule));
  }
  return json_for_caller(json);
}

// For tests.
XLALITE_EXPORT const char* xlalite_ops_with_listed_effects() { return json_for_caller(ops::ops_with_listed_effects()); }

XLALITE_EXPORT const char* xlalite_stats() {
  const jit::Stats& stats = process().context.stats;
  return json_for_caller({{"clusters", stats.clusters.load()},
                          {"ops_clustered", stats.ops_clustered.load()},
                          {"ops_left", stats.ops_left.load()},
                          {"compiles", stats.compiles.load()},
                          {"disk_hits", stats.disk_hits.load()},
                          {"compiled_runs", stats.compiled_runs.load()},
                          {"fallback_runs", stats.fallback_runs.load()},
                          {"compile_seconds", 1e-9 * static_cast<double>(stats.compile_nanoseconds)},
                          {"kept_bytes", process().context.weights.bytes.load()},
                          {"clusters_returned", stats.clusters_returned.load()},
                          {"direct_calls", stats.direct_calls.load()},
                          {"warm_starts", stats.warm_starts.load()}});
}

}  // namespace xlalite::plugin
