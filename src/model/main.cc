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
// It includes the same header, which would then declare the functions without their names.
#include "model/c_tensors.h"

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

constexpr int kMostThreads = 1024;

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

// A library that is closed leaves nothing behind. At exit it frees nothing, since the application's threads may still
// run.
[[gnu::destructor]] void free_shared() {
  if (is_exiting || loaded_models > 0) return;
  delete shared_state.exchange(nullptr);
  runtime::release_idle_memory();
}

// Keeps the library in the process, whatever the application closes, since a model's threads run its code.
std::unique_ptr<void, int (*)(void*)> this_library() {
  Dl_info self = {};
  const bool is_known = dladdr(&xlalite_image, &self) != 0;
  return {is_known ? dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr, dlclose};
}

struct LoadedModel {
  std::unique_ptr<void, int (*)(void*)> library;
  Model model;
};

Model& model_at(xlalite_model* model) {
  if (model == nullptr) throw InvalidInput("the model is null");
  return reinterpret_cast<LoadedModel*>(model)->model;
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
    return failed(XLALITE_BAD_INPUT, error.what());  // A size has overflowed.
  } catch (const std::bad_alloc&) {
    return failed(XLALITE_NO_MEMORY, "there is no memory for this call");
  } catch (const std::exception& error) {
    return failed(XLALITE_FAILED, error.what());
  }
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
    std::vector<Value> lent;
    for (const Port& port : ports) lent.push_back(variable_value(values[lent.size()], port));
    model_at(model).set_state(std::move(lent));
  });
}

xlalite_status NAME_reset_state(xlalite_model* model) {
  return status_of([&] { model_at(model).reset_state(); });
}

void NAME_free_outputs(const xlalite_tensor* outputs) { free_c_tensors(outputs); }

void NAME_unload(xlalite_model* model) {
  delete reinterpret_cast<LoadedModel*>(model);
  if (model != nullptr && --loaded_models == 0) runtime::release_idle_memory();
}

const char* NAME_error() { return latest_error.data(); }
