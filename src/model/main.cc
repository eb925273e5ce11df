// The C interface of an exported model. An export copies the library that this makes, and adds its image and its name.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/cores.h"
#include "model/model.h"

// NOLINTBEGIN(readability-identifier-naming)
#define NAME_version XLALITE_PADDED(version)
#define NAME_signature XLALITE_PADDED(signature)
#define NAME_load XLALITE_PADDED(load)
#define NAME_run XLALITE_PADDED(run)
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

// What all models of the library share.
struct Shared {
  Shared() {
    for (const auto* own : {&library.contents().inputs, &library.contents().outputs}) {
      for (const auto& [name, type, dims] : *own)
        ports.push_back({name.c_str(), number_of(type), dims ? static_cast<int32_t>(dims->size()) : -1,
                         dims ? dims->data() : nullptr});
    }
    const auto inputs = static_cast<int32_t>(library.contents().inputs.size());
    signature = {inputs, static_cast<int32_t>(ports.size()) - inputs, ports.data(), ports.data() + inputs};
  }

  Library library{xlalite_image};
  std::vector<xlalite_port> ports;
  xlalite_signature signature = {};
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

// It has the caller's elements, unless kernels cannot read those as they are.
Value value_of(const xlalite_tensor& tensor, const Port& port) {
  const Dims& wanted = port.dims.value();
  if (tensor.type != number_of(port.type))
    throw InvalidInput("the input {} has type {}, but must have type {} ({})", port.name, tensor.type,
                       number_of(port.type), port.type);
  if (tensor.rank != std::ssize(wanted))
    throw InvalidInput("the input {} has rank {}, but must have the shape [{}]", port.name, tensor.rank, join(wanted));
  if (tensor.rank > 0 && tensor.sizes == nullptr) throw InvalidInput("the sizes of the input {} are null", port.name);
  const std::span dims(tensor.sizes, wanted.size());
  if (!std::ranges::equal(dims, wanted,
                          [](int64_t size, int64_t fixed) { return fixed < 0 ? size >= 0 : size == fixed; }))
    throw InvalidInput("the input {} has the shape [{}], but must have [{}]", port.name, join(dims), join(wanted));
  const int64_t count = element_count(dims);
  if (count > 0 && tensor.data == nullptr) throw InvalidInput("the data of the input {} is null", port.name);
  const Value lent{.type = port.type, .dims = dims, .data = static_cast<char*>(const_cast<void*>(tensor.data))};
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
    std::vector<Value> arguments;
    for (const Port& port : ports) arguments.push_back(value_of(inputs[arguments.size()], port));
    auto results = std::make_unique<Results>();
    results->values = reinterpret_cast<LoadedModel*>(model)->model.run(std::move(arguments));
    for (const Value& value : results->values)
      results->tensors.push_back(
          {number_of(value.type), static_cast<int32_t>(value.dims.size()), value.dims.data(), value.data});
    *outputs = results.release()->tensors.data() + 1;
  });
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
