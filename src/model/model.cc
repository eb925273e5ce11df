#include "model/model.h"

#include <sys/auxv.h>

#include <algorithm>
#include <random>

#include "base/denormals.h"
#include "ir/interpret.h"
#include "runtime/call.h"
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

runtime::CompiledProgram program_of(const StoredProgram& stored, const Library& library) {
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
  return {stored.signature, std::move(executable)};
}

// Adds the arguments that the plan gives back as they came, as a result or as the new value of a variable.
void add_passed_on(const ir::Plan& plan, std::set<int>& arguments) {
  for (const int id : plan.outputs) {
    if (plan.buffers[id].home == ir::Buffer::Home::kInput) arguments.insert(plan.buffers[id].index);
  }
}

// The seeds follow the low half of a stream's counter.
Value with_new_seeds(const Value& stream) {
  Value seeded = stream.copied();
  std::random_device entropy;
  for (uint64_t& seed : elements_of<uint64_t>(seeded).subspan(1)) seed = uint64_t{entropy()} << 32 | entropy();
  return seeded;
}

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

// The model's side of one call.
class Model::Caller : public runtime::CallInputs, public runtime::ProgramSource {
 public:
  Caller(const Model& model, std::vector<Value> inputs, Strings& strings)
      : model_(model), inputs_(std::move(inputs)), strings_(strings) {}

  // What a program passes on outlasts the call, and so needs an owner.
  std::vector<Value> arguments(std::deque<runtime::Variable>& variables) const override {
    std::vector<Value> all = inputs_;
    all.insert(all.end(), model_.weights_.begin(), model_.weights_.end());
    for (const int place : model_.passed_on_) {
      if (place >= std::ssize(inputs_)) {
        all[place].storage = model_.file_;
      } else if (!all[place].storage) {
        all[place] = all[place].copied();
      }
    }
    for (runtime::Variable& variable : variables) all[variable.input] = {.variable = &variable};
    return all;
  }

  runtime::Hold hold(int input) const override { return input < std::ssize(inputs_) ? nullptr : model_.file_; }

  // A child gets all of a call's writes, or none.
  void begin_writes() override {
    if (!model_.variables_.empty() && !no_fork_) no_fork_.emplace();
  }

  bool call_host(int id, bool /*is_for_program*/, std::deque<runtime::Variable>& /*variables*/,
                 std::span<Value> operands, std::span<Value> results) override {
    results[0] = serve(model_.contents_.served.at(id), operands, model_.tables_, strings_);
    return true;
  }

  const runtime::CompiledProgram* find(int /*segment*/, std::span<const ir::Argument> arguments,
                                       Dims& symbols) override {
    for (const runtime::CompiledProgram& program : model_.programs_) {
      if (std::optional<Dims> bound = program.guards.bind(arguments)) {
        symbols = *std::move(bound);
        return latest_ = &program;
      }
    }
    model_.refuse(arguments);
  }

  // A fast program may fail a check where the general one, which is the last to fit, has an answer.
  const runtime::CompiledProgram* find_for_rare_values(int /*segment*/, std::span<const ir::Argument> arguments,
                                                       Dims& symbols) override {
    for (const runtime::CompiledProgram* program = &model_.programs_.back(); program != latest_; --program) {
      if (std::optional<Dims> bound = program->guards.bind(arguments)) {
        symbols = *std::move(bound);
        return program;
      }
    }
    return nullptr;
  }

 private:
  const Model& model_;
  std::vector<Value> inputs_;
  const runtime::CompiledProgram* latest_ = nullptr;
  Strings& strings_;
  std::optional<NoFork> no_fork_;
};

Model::Model(const Library& library, const std::string& weights, int threads, Weights::Options options)
    : contents_(library.contents()), threads_(threads) {
  require_cpu(contents_);
  const auto file = std::make_shared<const Weights>(weights, contents_.weights_header, options);
  file_->tensor = file;
  file_->is_constant = true;
  const auto stored = [&](const Weight& weight, int input = -1) {
    return Value{weight.type, input, weight.dims, const_cast<char*>(file->bytes().data() + weight.offset)};
  };
  for (auto input = static_cast<int>(contents_.inputs.size()); const Weight& weight : contents_.weights)
    weights_.push_back(stored(weight, input++));
  for (const auto& [keys, values, slots] : contents_.tables)
    tables_.push_back({elements_of<int64_t>(stored(keys)), stored(values).data, elements_of<Slot>(stored(slots))});
  const auto& [bytes, ends, slots] = contents_.strings;
  strings_ = {{stored(bytes).data, stored(bytes).bytes()},
              elements_of<uint64_t>(stored(ends)),
              elements_of<Slot>(stored(slots))};
  for (const StoredProgram& program : contents_.programs) {
    programs_.push_back(program_of(program, library));
    add_passed_on(program.layout.plan, passed_on_);
  }
  for (const StateVariable& variable : contents_.state)
    variables_.push_back({.value = {}, .input = weights_[variable.weight].input, .is_writable = true});
  reset_state();
  workers_.get(threads_);
}

std::vector<Value> Model::state() {
  const std::scoped_lock lock(state_mutex_.get());
  std::vector<Value> values;
  for (const runtime::Variable& variable : variables_) values.push_back(variable.value);
  return values;
}

void Model::set_state(std::vector<Value> values) {
  for (Value& value : values) value = value.is_tensor() ? value.copied() : Value();
  const std::scoped_lock lock(state_mutex_.get());
  const NoFork whole;
  for (size_t place = 0; place < variables_.size(); ++place) {
    if (values.at(place).is_tensor()) std::swap(variables_[place].value, values[place]);
  }
}

void Model::reset_state() {
  std::vector<Value> values;
  for (const StateVariable& variable : contents_.state) {
    const Value& first = weights_[variable.weight];
    values.push_back(variable.needs_seeds ? with_new_seeds(first) : first);
  }
  set_state(std::move(values));
}

std::vector<Value> Model::run(std::vector<Value> inputs, Strings& strings) {
  const bool writes = !variables_.empty();
  const std::unique_lock lock = writes ? std::unique_lock(state_mutex_.get()) : std::unique_lock<std::mutex>();
  Caller caller(*this, std::move(inputs), strings);
  std::vector<Value> arguments = caller.arguments(variables_);
  std::vector<Value> results(contents_.outputs.size());
  const FlushDenormals flush;
  runtime::Team team(workers_.get(threads_).pool());
  runtime::Call call{caller, team, packed_, caller, variables_};
  runtime::SegmentRun segment({.writes = writes}, call);
  if (!segment.run(arguments, results)) segment.throw_failure();
  return results;
}

// The general programs leave out only the calls that TensorFlow refuses, and those that are too large.
void Model::refuse(std::span<const ir::Argument> arguments) const {
  size_t input = 0;
  const std::string shapes = join(contents_.inputs, ", ", [&](const Port& port) {
    return text("{} [{}]", port.name, join(arguments[input++].dims));
  });
  if (std::ranges::any_of(arguments.first(input), is_too_large))
    throw InvalidInput("one of the inputs {} is too large, with 2^31 elements or more", shapes);
  for (const ir::Guards& guards : contents_.requirements) {
    const ir::Guards::Condition* broken = guards.broken_by(arguments);
    if (broken != nullptr && !broken->failure.empty())
      throw InvalidInput("{}: the sizes do not fit this op, with the inputs {}", broken->failure, shapes);
  }
  throw InvalidInput("a size overflows with the inputs {}", shapes);
}

}  // namespace xlalite::model
