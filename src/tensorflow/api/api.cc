// The C functions that python/xlalite calls. One that can fail returns a message, or null.
#include <optional>
#include <span>

#include "base/json.h"
#include "bridge/candidates.h"
#include "gpu/nvrtc.h"
#include "jit/queue.h"
#include "jit/stats.h"
#include "ops/core/table.h"
#include "runtime/cuda_driver.h"
#include "tensorflow/api/op_times.h"
#include "tensorflow/settings.h"

#define XLALITE_EXPORT extern "C" __attribute__((visibility("default")))

namespace xlalite::plugin {
namespace {

// Lasts until the thread's next call.
const char* for_python(std::string content) {
  thread_local std::string kept;
  kept = std::move(content);
  return kept.c_str();
}

// Fuel is spent over the whole process, until another amount is set.
std::shared_ptr<std::atomic<int64_t>> fuel_counter(int64_t fuel) {
  static auto& latest = *new std::pair<int64_t, std::shared_ptr<std::atomic<int64_t>>>(-1, nullptr);
  if (latest.first != fuel) latest = {fuel, std::make_shared<std::atomic<int64_t>>()};
  return latest.second;
}

// Those of the latest enable(), which outlast disable(). Python reads and writes them under a lock.
std::optional<flags::Flags>& latest_flags() {
  static auto& latest = *new std::optional<flags::Flags>;
  return latest;
}

// `arguments` are names and values in turn.
flags::Flags with_arguments(flags::Flags flags, const char* const* arguments, int count) {
  for (int at = 0; at + 1 < count; at += 2) flags::set(flags, arguments[at], arguments[at + 1]);
  bridge::allowed_ops(flags);
  try {
    if (flags.gpu) gpu::driver_version();
    if (flags.gpu) gpu::nvrtc_version();
  } catch (const Unsupported& error) {
    throw InvalidInput("xlalite_gpu is set, but {}", error.what());
  }
  return flags;
}

// The categories are null if the row neither names one nor says that it has none.
std::string describe(const ops::OpRule* rule) {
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
  return text(R"({{"name": "{}", "categories": {}, "types": {}}})", rule->name,
              rule->categories == 0 ? "null" : json_list(categories, json_string), json_list(types, json_string));
}

}  // namespace

XLALITE_EXPORT const char* xlalite_enable(const char* const* arguments, int count) {
  try {
    const flags::Flags flags = with_arguments(flags::from_environment(), arguments, count);
    latest_flags() = flags;
    set_settings(std::make_shared<const Settings>(flags, fuel_counter(flags.clustering_fuel)));
    return nullptr;
  } catch (const std::exception& error) {
    return for_python(error.what());
  }
}

XLALITE_EXPORT void xlalite_disable() { set_settings(nullptr); }

// The function, which has not run yet, gets the latest flags with these on top, fuel of its own, and a record.
XLALITE_EXPORT const char* xlalite_begin_trial(const char* const* arguments, int count, const char* function) {
  try {
    const flags::Flags& base = latest_flags() ? *latest_flags() : flags::from_environment();
    begin_trial(function, std::make_shared<const Settings>(with_arguments(base, arguments, count),
                                                           std::make_shared<std::atomic<int64_t>>(),
                                                           std::make_shared<runtime::GraphRecord>()));
    return nullptr;
  } catch (const std::exception& error) {
    return for_python(error.what());
  }
}

XLALITE_EXPORT const char* xlalite_trial_record(const char* function) {
  const std::shared_ptr<const Settings> settings = settings_for(function);
  return for_python(settings && settings->record ? settings->record->to_json() : "null");
}

XLALITE_EXPORT void xlalite_end_trial(const char* function) { end_trial(function); }

XLALITE_EXPORT bool xlalite_begin_timing() { return begin_timing_ops(); }
XLALITE_EXPORT const char* xlalite_end_timing() { return for_python(end_timing_ops()); }

XLALITE_EXPORT bool xlalite_wait(int milliseconds) {
  return runtime::queue::wait_for_all(std::chrono::milliseconds(milliseconds));
}

XLALITE_EXPORT void xlalite_shut_down() { runtime::queue::shut_down(); }

XLALITE_EXPORT const char* xlalite_flags() {
  return for_python(json_list(flags::table(), [](const flags::Flag& flag) {
    return text(R"({{"name": "{}", "argument": "{}", "type": "{}", "default": {}, "help": {}}})", flag.name,
                flag.short_name(), flag.type(), json_string(flag.value_in({})), json_string(flag.help));
  }));
}

XLALITE_EXPORT const char* xlalite_ops() { return for_python(json_list(ops::all_rules(), describe)); }

XLALITE_EXPORT const char* xlalite_stats() {
  const runtime::Stats& stats = runtime::stats;
  return for_python(text(
      R"({{"clusters": {}, "ops_clustered": {}, "ops_left": {}, "compiles": {}, "disk_hits": {}, "compiled_runs": {}, )"
      R"("fallback_runs": {}, "compile_seconds": {:.9f}, "kept_bytes": {}, "clusters_returned": {}}})",
      stats.clusters.load(), stats.ops_clustered.load(), stats.ops_left.load(), stats.compiles.load(),
      stats.disk_hits.load(), stats.compiled_runs.load(), stats.fallback_runs.load(),
      1e-9 * static_cast<double>(stats.compile_nanoseconds), stats.kept_bytes.load(), stats.clusters_returned.load()));
}

}  // namespace xlalite::plugin
