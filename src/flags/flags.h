// The flags, their one table, and their parser. Every error is an InvalidInput that names the flag.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace xlalite::flags {

using Names = std::vector<std::string>;

// -1 is off, 0 follows the session, 1 takes what is very likely to gain, and 2 all that is supported.
struct JitLevels {
  int single_gpu = 1;
  int general = 1;
  bool general_was_set = false;
};

enum class Precision : uint8_t { kFloat32, kBFloat16 };
inline constexpr std::string_view kPrecisionNames[] = {"float32", "bfloat16"};

struct Flags {
  JitLevels auto_jit = {};
  bool cpu_global_jit = true;
  Names ops_to_cluster = {};
  Names cluster_exclude_ops = {};
  bool fusion_only = false;
  int64_t min_cluster_size = -1;  // Not set.
  int64_t max_cluster_size = INT32_MAX;
  int64_t clustering_fuel = INT64_MAX;
  bool clustering_debug = false;
  bool disable_deadness_checks = false;
  bool enable_lazy_compilation = true;
  bool always_defer_compilation = false;
  bool compile_on_demand = false;
  bool print_cluster_outputs = false;
  bool check_cluster_input_numerics = false;
  bool check_cluster_output_numerics = false;
  bool disable_constant_folding = false;
  bool noresolve_compile_time_constants = false;
  Names jitter_tensors = {};
  double jitter_amount = 1e-5;
  std::string cache_directory = {};
  bool cache_read_only = false;
  int64_t cache_megabytes = 1024;
  double max_compile_seconds = 120;
  int64_t max_compile_megabytes = 2048;
  std::string dump_directory = {};
  bool perf_map = false;
  Precision product_precision = Precision::kFloat32;
  bool host_calls = true;
  bool direct_calls = true;
  bool keras_hooks = true;
  bool replace_xla = false;
  bool gpu = false;
  double collective_timeout = 1000;
  bool disable_variable_checks = false;
  bool async_compilation = true;
  bool deterministic_cluster_names = true;
};

struct Flag {
  // The name without `tf_xla_`, `tf_` or `xlalite_`, as Python takes it.
  std::string_view short_name() const;
  std::string_view type() const;
  std::string value_in(const Flags& flags) const;

  std::string_view name;
  std::variant<bool Flags::*, int64_t Flags::*, double Flags::*, Names Flags::*, JitLevels Flags::*,
               std::string Flags::*, Precision Flags::*>
      member;
  std::string_view help;
};

std::span<const Flag> table();
std::string help();

// `name` may be the short one. Letter case does not matter.
void set(Flags& flags, std::string_view name, std::string_view value);

enum class Unknown : uint8_t { kIsError, kIsSkipped };

// Applies `--name=value --name ...`.
void parse(Flags& flags, std::string_view source, Unknown unknown = Unknown::kIsError);

// Applies the flags on a tool's command line that are ours, and returns the other arguments.
std::vector<std::string> take_from(Flags& flags, std::span<const char* const> arguments);

// Applies an environment variable, which holds flags or the path of a file of them.
void parse_variable(Flags& flags, const char* variable, Unknown unknown);

// TF_XLA_FLAGS and then XLALITE_FLAGS, as they were at the first call that succeeded.
const Flags& from_environment();

// The flags that differ from their defaults, in the form that `parse` reads.
std::string to_text(const Flags& flags);

}  // namespace xlalite::flags
