#include "tensorflow/api/start.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/log.h"
#include "tensorflow/api/functions.h"
#include "tensorflow/kernels/cluster_ops.h"
#include "tensorflow/random_streams.h"
#include "tensorflow/rewrite/passes.h"

namespace xlalite::plugin {
namespace {

// Python keeps the library with the C API out of the global scope. An application that hides it everywhere gets no
// check.
std::string loaded_version() {
  void* function = dlsym(RTLD_DEFAULT, "TF_Version");
  for (const char* name : {"libtensorflow_cc.so.2", "libtensorflow.so.2"}) {
    if (void* library = function == nullptr ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : nullptr)
      function = dlsym(library, "TF_Version");
  }
  return function == nullptr ? XLALITE_TENSORFLOW_VERSION : reinterpret_cast<const char* (*)()>(function)();
}

std::string_view minor_release(std::string_view version) {
  return version.substr(0, version.find('.', version.find('.') + 1));
}

bool start() {
  if (!version_problem().empty()) {
    warn(version_problem());
    return false;
  }
  register_cluster_ops();
  register_random_streams();
  register_passes();
  if (const char* problem = std::getenv("XLALITE_FLAGS") == nullptr ? nullptr : xlalite_enable(nullptr, 0))
    warn(text("it stays off: {}", problem));
  return true;
}

[[maybe_unused]] const bool has_started = start();

}  // namespace

const std::string& version_problem() {
  static const std::string& problem = *new std::string([]() -> std::string {
    const std::string version = loaded_version();
    if (minor_release(version) == minor_release(XLALITE_TENSORFLOW_VERSION)) return "";
    return text("this build is for TensorFlow {}, but the process has TensorFlow {}; build xlalite again for that one",
                XLALITE_TENSORFLOW_VERSION, version);
  }());
  return problem;
}

}  // namespace xlalite::plugin
