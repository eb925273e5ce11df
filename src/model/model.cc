#include "model/model.h"

#include <sys/auxv.h>

#include <algorithm>

#include "base/denormals.h"
#include "ir/interpret.h"
#include "runtime/cpu_run.h"
#include "runtime/imports.h"
#include "runtime/routines.h"

namespace xlalite::model {
namespace {

using runtime::Value;

// The check needs each name as a literal.
#define XLALITE_CPU_HAS(wanted, name) ((wanted) == (name) && __builtin_cpu_supports(name) != 0)

// Empty if the CPU has it.
std::string_view name_if_missing(std::string_view wanted) {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (XLALITE_CPU_HAS(wanted, "x86-64-v2") || XLALITE_CPU_HAS(wanted, "x86-64-v3") ||
      XLALITE_CPU_HAS(wanted, "x86-64-v4") || XLALITE_CPU_HAS(wanted, "avx512vnni") ||
      XLALITE_CPU_HAS(wanted, "avxvnni") || XLALITE_CPU_HAS(wanted, "avx512bf16"))
    return "";
  if (wanted.ends_with("vnni")) return "VNNI";
  if (wanted.ends_with("bf16")) return "AVX-512 BF16";
  return wanted.ends_with('4') ? "AVX-512" : (wanted.ends_with('3') ? "AVX2" : "SSE4.2");
#else
  if (wanted == "dotprod") return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? "" : "dot-product instructions";
  return wanted == "bf16" && (getauxval(AT_HWCAP2) & HWCAP2_BF16) == 0 ? "BF16" : "";
#endif
}

void require_cpu(const Contents& contents) {
  const auto require = [](const std::string& wanted) {
    if (const std::string_view name = name_if_missing(wanted); !name.empty())
      throw WrongCpu("the model needs a CPU with {} ({}), which this one lacks; export it for an older target", name,
                     wanted);
  };
  require(contents.level);
  std::ranges::for_each(contents.extensions, require);
}

runtime::Executable executable_of(const StoredProgram& stored, const Library& library) {
  runtime::Executable executable{stored.layout};
  const std::vector<ir::Launch>& launches = stored.layout.plan.launches;
  auto entry = stored.entries.begin();
  for (size_t kernel = 0; kernel < executable.kernel_count(); ++kernel) {
    executable.codes.push_back(
        kernel < launches.size() && runtime::has_no_object(launches[kernel])
            ? runtime::code_without_object(launches[kernel])
            : std::make_shared<const runtime::Code>(library.function_at<runtime::KernelFunction>(*entry++)));
  }
  executable.weight_cache = std::make_unique<runtime::WeightCache>(stored.layout.plan, stored.layout.names,
                                                                   runtime::WeightCache::Scope::kForever);
  return executable;
}

class Outputs : public runtime::OutputAllocator {
 public:
  Outputs(const runtime::Signature& signature, const Dims& symbols, std::span<const void* const> arguments,
          std::span<const Value> weights)
      : values(signature.output_shapes.size()),
        signature_(signature),
        symbols_(symbols),
        arguments_(arguments),
        weights_(weights) {}

  // Another program may write a variable that this one only reads. No write is in place, and no new value can get the
  // address of one that is held, so the change shows.
  runtime::Hold hold_input(int input) override {
    const int64_t weight = input - (std::ssize(arguments_) - std::ssize(weights_));
    return weight < 0 || std::ranges::binary_search(signature_.written, input) ? nullptr : weights_[weight].storage;
  }
  void* allocate(int output, DType /*type*/) override {
    values[output] =
        Value::allocated(signature_.output_types[output], ir::evaluate(signature_.output_shapes[output], symbols_));
    return values[output].data;
  }
  void share_input(int output, int input) override {
    auto* data = static_cast<char*>(allocate(output, {}));
    std::copy_n(static_cast<const char*>(arguments_[input]), values[output].bytes(), data);
  }
  void share_output(int output, int earlier) override {
    values[output] = values[earlier];
    values[output].type = signature_.output_types[output];
    values[output] = values[output].viewed_as(ir::evaluate(signature_.output_shapes[output], symbols_));
  }

  std::vector<Value> values;

 private:
  const runtime::Signature& signature_;
  const Dims& symbols_;
  std::span<const void* const> arguments_;
  std::span<const Value> weights_;
};

bool is_too_large(const ir::Argument& argument) {
  double elements = 1;
  for (const int64_t size : argument.dims) elements *= static_cast<double>(size);
  return elements > INT32_MAX;
}

}  // namespace

Library::Library(const ImageHeader& image)
    : image_(const_cast<char*>(reinterpret_cast<const char*>(&image))),
      contents_(decode({image_ + image.contents_offset, static_cast<size_t>(image.contents_bytes)})) {
  std::vector<const void*> addresses;
  for (const auto& [symbol, offsets] : contents_.imports) {
    const std::optional<runtime::TileShape> shape = runtime::tile_shape_named(symbol);
    addresses.push_back(shape ? &micro_kernels_.emplace_back(runtime::micro_kernels_for(*shape, contents_.machine))
                              : runtime::function_named(symbol));
    for (size_t at = 0; const int64_t offset : offsets)
      micro_kernels_.back().functions.at(at++) = function_at<runtime::MicroKernel>(offset);
  }
  auto* table = reinterpret_cast<const void**>(image_ + image.table_offset);
  for (const int64_t import : contents_.table) *table++ = addresses.at(import);
}

Model::Model(const Library& library, const std::string& weights, int threads, Weights::Options options)
    : contents_(library.contents()), threads_(threads) {
  require_cpu(contents_);
  const auto file = std::make_shared<const Weights>(weights, contents_.weights_header, options);
  const auto storage = std::make_shared<runtime::Storage>();
  storage->tensor = file;
  for (const auto& [type, dims, offset] : contents_.weights)
    weights_.push_back(
        {.type = type, .dims = dims, .data = const_cast<char*>(file->bytes().data() + offset), .storage = storage});
  for (const StoredProgram& program : contents_.programs) {
    executables_.push_back(executable_of(program, library));
    has_state_ |= !program.signature.written.empty();
  }
  workers_.get(threads_);
}

std::vector<Value> Model::run(std::span<const ir::Argument> inputs) {
  const std::unique_lock lock = has_state_ ? std::unique_lock(state_mutex_.get()) : std::unique_lock<std::mutex>();
  std::vector<ir::Argument> arguments(inputs.begin(), inputs.end());
  std::ranges::transform(weights_, std::back_inserter(arguments), &Value::argument);
  std::vector<const void*> addresses;
  std::ranges::transform(arguments, std::back_inserter(addresses), &ir::Argument::data);
  const FlushDenormals flush;
  runtime::Team team(workers_.get(threads_).pool());
  for (size_t number = 0; number < executables_.size(); ++number) {
    const runtime::Signature& signature = contents_.programs[number].signature;
    const std::optional<Dims> symbols = signature.guards.bind(arguments);
    if (!symbols) continue;
    Outputs outputs(signature, *symbols, addresses, weights_);
    runtime::CpuRun cpu_run(executables_[number], team, packed_);
    if (!cpu_run.run(addresses, *symbols, outputs))
      throw InvalidInput("{}", executables_[number].layout.plan.failures.at(cpu_run.failure()));
    const NoFork commit;  // A child gets all of a call's writes, or none.
    for (size_t output = contents_.outputs.size(); const int input : signature.written)
      weights_[input - inputs.size()] = std::move(outputs.values[output++]);
    outputs.values.resize(contents_.outputs.size());
    return std::move(outputs.values);
  }
  refuse(arguments);
}

// It names a cause only where it knows one. The export's search may have missed a call, valid or not.
void Model::refuse(std::span<const ir::Argument> arguments) const {
  const std::vector<Refusal>& refusals = contents_.refusals;
  const auto found =
      std::ranges::find_if(refusals, [&](const Refusal& one) { return one.guards.bind(arguments).has_value(); });
  size_t input = 0;
  const std::string shapes = join(contents_.inputs, ", ", [&](const Port& port) {
    return text("{} [{}]", port.name, join(arguments[input++].dims));
  });
  if (found == refusals.end())
    throw Unsupported("the export has no code for the inputs {}{}", shapes,
                      std::ranges::any_of(arguments.first(input), is_too_large)
                          ? ": one is too large, with 2^31 elements or more"
                          : "");
  if (found->is_bad_input)
    throw InvalidInput("{}: the sizes do not fit this op, with the inputs {}", found->message, shapes);
  throw Unsupported("the export has no code for the inputs {}: {}", shapes, found->message);
}

}  // namespace xlalite::model
