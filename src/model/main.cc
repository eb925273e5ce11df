// The C interface of an exported model. An export copies the library that this makes, and adds its image and its name.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "base/cores.h"
#include "model/model.h"

// NOLINTBEGIN(readability-identifier-naming)
#define NAME_version XLALITE_PADDED(version)
#define NAME_signature XLALITE_PADDED(signature)
#define NAME_load XLALITE_PADDED(load)
#define NAME_run XLALITE_PADDED(run)
#define NAME_list_state XLALITE_PADDED(list_state)
#define NAME_get_state XLALITE_PADDED(get_state)
#define NAME_set_state XLALITE_PADDED(set_state)
#define NAME_reset_state XLALITE_PADDED(reset_state)
#define NAME_free_outputs XLALITE_PADDED(free_outputs)
#define NAME_unload XLALITE_PADDED(unload)
#define NAME_error XLALITE_PADDED(error)
#pragma GCC visibility push(default)
#include "exported.h"
#pragma GCC visibility pop

extern "C" {
const void* xlalite_imports[xlalite::model::kMostImports];
[[gnu::visibility("hidden")]] extern const xlalite::model::ImageHeader xlalite_image;
}
// NOLINTEND(readability-identifier-naming)

// The linker script puts this section last, so that it can grow.
asm(R"(
  .pushsection .xlalite, "ax", %progbits
  .balign 64
  .globl xlalite_image
  .hidden xlalite_image
xlalite_image:
  .quad xlalite_imports - xlalite_image, 0, 0
  .popsection)");

// FarmHash's licence asks for its notice in each copy.
asm(".pushsection .rodata\n.incbin \"" XLALITE_NOTICES "\"\n.byte 0\n.popsection");

namespace xlalite::model {
namespace {

using runtime::Value;

// In the order of DType.
constexpr std::array<int32_t, 16> kTypes = {XLALITE_BOOL,      XLALITE_INT8,
                                            XLALITE_INT16,     XLALITE_INT32,
                                            XLALITE_INT64,     XLALITE_UINT8,
                                            XLALITE_UINT16,    XLALITE_UINT32,
                                            XLALITE_UINT64,    XLALITE_FLOAT16,
                                            XLALITE_BFLOAT16,  XLALITE_FLOAT32,
                                            XLALITE_FLOAT64,   0,
                                            XLALITE_COMPLEX64, XLALITE_COMPLEX128};
constexpr int kMostThreads = 1024;

int32_t number_of(DType type) { return kTypes.at(static_cast<size_t>(type)); }

int32_t number_of(const Port& port) { return port.holds_strings ? XLALITE_STRING : number_of(port.type); }

std::vector<xlalite_port> c_ports(std::span<const Port> ports) {
  std::vector<xlalite_port> all;
  for (const Port& port : ports)
    all.push_back({port.name.c_str(), number_of(port), port.dims ? static_cast<int32_t>(port.dims->size()) : -1,
                   port.dims ? port.dims->data() : nullptr});
  return all;
}

std::vector<Port> ports_of_state(const Contents& contents) {
  std::vector<Port> ports;
  for (const StateVariable& variable : contents.state) {
    const Weight& weight = contents.weights[variable.weight];
    ports.push_back({variable.name, weight.type, weight.dims});
  }
  return ports;
}

// What all models of the library share.
struct Shared {
  Library library{xlalite_image};
  std::vector<Port> state = ports_of_state(library.contents());
  std::vector<xlalite_port> c_state = c_ports(state);
  std::vector<xlalite_port> c_inputs = c_ports(library.contents().inputs);
  std::vector<xlalite_port> c_outputs = c_ports(library.contents().outputs);
  xlalite_signature signature = {static_cast<int32_t>(c_inputs.size()), static_cast<int32_t>(c_outputs.size()),
                                 c_inputs.data(), c_outputs.data()};
};

Mutex shared_mutex;
std::atomic<Shared*> shared_state = nullptr;
std::atomic<int> loaded_models = 0;
std::atomic<bool> is_exiting = false;

Shared& shared() {
  if (Shared* made = shared_state) return *made;
  const std::scoped_lock lock(shared_mutex);
  if (shared_state == nullptr) {
    // `exit` runs this before `free_shared`, and `dlclose` after it.
    std::atexit([] { is_exiting = true; });
    shared_state = new Shared;
  }
  return *shared_state;
}

// A library that is closed leaves nothing behind. At exit it frees nothing, since the host's threads may still run.
[[gnu::destructor]] void free_shared() {
  if (is_exiting || loaded_models > 0) return;
  delete shared_state.exchange(nullptr);
  runtime::release_idle_memory();
}

// Keeps the library in the process, whatever the host closes, since a model's threads run its code.
std::unique_ptr<void, int (*)(void*)> this_library() {
  Dl_info self = {};
  const bool is_known = dladdr(&xlalite_image, &self) != 0;
  return {is_known ? dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr, dlclose};
}

struct LoadedModel {
  std::unique_ptr<void, int (*)(void*)> library;
  Model model;
};

// The caller gets the tensors from the second on. The first leads back here.
struct Results {
  std::vector<Value> values;
  std::vector<xlalite_tensor> tensors = {{0, 0, nullptr, this}};
};

Model& model_at(xlalite_model* model) {
  if (model == nullptr) throw InvalidInput("the model is null");
  return reinterpret_cast<LoadedModel*>(model)->model;
}

// One block with an xlalite_string for each id, and then their bytes.
Value c_strings(const Value& ids, const Strings& strings) {
  const std::span all = elements_of<int64_t>(ids);
  size_t bytes = all.size() * sizeof(xlalite_string);
  for (const int64_t id : all) bytes += strings.at(id).size() + 1;
  Value block = Value::allocated(DType::kU8, {static_cast<int64_t>(bytes)});
  char* next = block.data + all.size() * sizeof(xlalite_string);
  for (auto* string = reinterpret_cast<xlalite_string*>(block.data); const int64_t id : all) {
    const std::string_view own = strings.at(id);
    if (std::ssize(own) >= block.data + bytes - next) throw BadWeights("the weights have changed during a call");
    *string++ = {next, std::ssize(own)};
    next = std::ranges::copy(own, next).out;
    *next++ = '\0';
  }
  return block;
}

// The caller must free them.
const xlalite_tensor* c_tensors(std::vector<Value> values, std::span<const Port> ports, const Strings& strings) {
  auto results = std::make_unique<Results>();
  results->values = std::move(values);
  for (size_t place = 0; const Port& port : ports) {
    const Value value = results->values[place++];
    const char* data = port.holds_strings ? results->values.emplace_back(c_strings(value, strings)).data : value.data;
    results->tensors.push_back({number_of(port), static_cast<int32_t>(value.dims.size()), value.dims.data(), data});
  }
  return results.release()->tensors.data() + 1;
}

thread_local std::array<char, 2048> latest_error;

xlalite_status status_of(const auto& work) noexcept {
  const auto failed = [](xlalite_status status, std::string_view message) {
    latest_error[message.copy(latest_error.data(), latest_error.size() - 1)] = '\0';
    return status;
  };
  try {
    work();
    return XLALITE_OK;
  } catch (const InvalidInput& error) {
    return failed(XLALITE_BAD_INPUT, error.what());
  } catch (const BadWeights& error) {
    return failed(XLALITE_BAD_WEIGHTS, error.what());
  } catch (const WrongCpu& error) {
    return failed(XLALITE_WRONG_CPU, error.what());
  } catch (const Unsupported& error) {
    return failed(XLALITE_UNSUPPORTED, error.what());
  } catch (const std::bad_alloc&) {
    return failed(XLALITE_NO_MEMORY, "there is no memory for this call");
  } catch (const std::exception& error) {
    return failed(XLALITE_FAILED, error.what());
  }
}

// `role` is "input" or "variable".
void require_fit(const xlalite_tensor& tensor, const Port& port, std::string_view role) {
  const Dims& wanted = port.dims.value();
  if (tensor.type != number_of(port))
    throw InvalidInput("the {} {} has type {}, but must have type {} ({})", role, port.name, tensor.type,
                       number_of(port), port.holds_strings ? "string" : to_text(port.type));
  if (tensor.rank != std::ssize(wanted))
    throw InvalidInput("the {} {} has rank {}, but must have the shape [{}]", role, port.name, tensor.rank,
                       join(wanted));
  if (tensor.rank > 0 && tensor.sizes == nullptr)
    throw InvalidInput("the sizes of the {} {} are null", role, port.name);
  const std::span dims(tensor.sizes, wanted.size());
  if (!std::ranges::equal(dims, wanted,
                          [](int64_t size, int64_t fixed) { return fixed < 0 ? size >= 0 : size == fixed; }))
    throw InvalidInput("the {} {} has the shape [{}], but must have [{}]", role, port.name, join(dims), join(wanted));
  if (element_count(dims) > 0 && tensor.data == nullptr)
    throw InvalidInput("the data of the {} {} is null", role, port.name);
}

Value lent_value(const xlalite_tensor& tensor, DType type) {
  return {.type = type,
          .dims = {tensor.sizes, static_cast<size_t>(tensor.rank)},
          .data = static_cast<char*>(const_cast<void*>(tensor.data))};
}

Value ids_of(const Value& lent, const Port& port, Strings& strings) {
  if (element_count(lent.dims) > INT32_MAX) throw Unsupported("the input {} has 2^31 strings or more", port.name);
  Value ids = Value::allocated(DType::kI64, {lent.dims.begin(), lent.dims.end()});
  for (size_t place = 0; int64_t& id : elements_of<int64_t>(ids)) {
    xlalite_string string;
    std::memcpy(&string, lent.data + place * sizeof(string), sizeof(string));
    if (string.size < 0 || (string.size > 0 && string.data == nullptr))
      throw InvalidInput("string {} of the input {} has a negative size, or its data is null", place, port.name);
    id = string.size == 0 ? 0 : strings.id_of({string.data, static_cast<size_t>(string.size)});
    ++place;
  }
  return ids;
}

// It has the caller's elements, unless kernels cannot read those as they are.
Value input_value(const xlalite_tensor& tensor, const Port& port, Strings& strings) {
  require_fit(tensor, port, "input");
  const Value lent = lent_value(tensor, port.type);
  if (port.holds_strings) return ids_of(lent, port, strings);
  return reinterpret_cast<uintptr_t>(tensor.data) % size_of(part_type(port.type)) == 0 ? lent : lent.copied();
}

}  // namespace
}  // namespace xlalite::model

using namespace xlalite;
using namespace xlalite::model;

int NAME_version() { return XLALITE_INTERFACE_VERSION; }

const xlalite_signature* NAME_signature() { return status_of(shared) == XLALITE_OK ? &shared().signature : nullptr; }

xlalite_status NAME_load(const char* weights_path, int threads, int flags, xlalite_model** model) {
  return status_of([&] {
    if (model != nullptr) *model = nullptr;
    if (model == nullptr || weights_path == nullptr) throw InvalidInput("the path or the place for the model is null");
    if (threads < 0 || threads > kMostThreads)
      throw InvalidInput("threads is {}, but must be 0 to {}", threads, kMostThreads);
    if ((flags & ~(XLALITE_SKIP_CHECKSUM | XLALITE_MAP_WEIGHTS)) != 0)
      throw InvalidInput("the flags {} are unknown", flags);
    const Weights::Options options{.is_mapped = (flags & XLALITE_MAP_WEIGHTS) != 0,
                                   .tests_checksum = (flags & XLALITE_SKIP_CHECKSUM) == 0};
    const int usable = std::min(threads == 0 ? kMostThreads : threads, usable_cores());
    *model = reinterpret_cast<xlalite_model*>(
        new LoadedModel{this_library(), {shared().library, weights_path, usable, options}});
    ++loaded_models;
  });
}

xlalite_status NAME_run(xlalite_model* model, const xlalite_tensor* inputs, int input_count,
                        const xlalite_tensor** outputs) {
  return status_of([&] {
    if (outputs != nullptr) *outputs = nullptr;
    if (model == nullptr || outputs == nullptr || (inputs == nullptr && input_count > 0))
      throw InvalidInput("the model, the inputs or the place for the outputs is null");
    const std::vector<Port>& ports = shared().library.contents().inputs;
    if (input_count != std::ssize(ports))
      throw InvalidInput("the model takes {} inputs, and not {}", ports.size(), input_count);
    Strings strings(model_at(model).constant_strings());
    std::vector<Value> arguments;
    for (const Port& port : ports) arguments.push_back(input_value(inputs[arguments.size()], port, strings));
    *outputs =
        c_tensors(model_at(model).run(std::move(arguments), strings), shared().library.contents().outputs, strings);
  });
}

const xlalite_port* NAME_list_state(int* count) {
  const bool is_known = status_of(shared) == XLALITE_OK;
  if (count != nullptr) *count = is_known ? static_cast<int>(shared().c_state.size()) : -1;
  return is_known ? shared().c_state.data() : nullptr;
}

xlalite_status NAME_get_state(xlalite_model* model, const xlalite_tensor** values) {
  return status_of([&] {
    if (values == nullptr) throw InvalidInput("the place for the values is null");
    *values = nullptr;
    *values = c_tensors(model_at(model).state(), shared().state, Strings());
  });
}

xlalite_status NAME_set_state(xlalite_model* model, const xlalite_tensor* values, int count) {
  return status_of([&] {
    const std::vector<Port>& ports = shared().state;
    if (count != std::ssize(ports)) throw InvalidInput("the state has {} variables, and not {}", ports.size(), count);
    if (values == nullptr && count > 0) throw InvalidInput("the values are null");
    std::vector<Value> lent(count);
    for (int place = 0; place < count; ++place) {
      if (values[place].type == XLALITE_UNCHANGED) continue;
      require_fit(values[place], ports[place], "variable");
      lent[place] = lent_value(values[place], ports[place].type);
    }
    model_at(model).set_state(std::move(lent));
  });
}

xlalite_status NAME_reset_state(xlalite_model* model) {
  return status_of([&] { model_at(model).reset_state(); });
}

void NAME_free_outputs(const xlalite_tensor* outputs) {
  // The address lies in what is deleted. GCC would read it again afterwards if it stood in the `delete` itself.
  const auto* results = outputs == nullptr ? nullptr : static_cast<const Results*>(outputs[-1].data);
  delete results;
}

void NAME_unload(xlalite_model* model) {
  delete reinterpret_cast<LoadedModel*>(model);
  if (model != nullptr && --loaded_models == 0) runtime::release_idle_memory();
}

const char* NAME_error() { return latest_error.data(); }
