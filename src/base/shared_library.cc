#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace xlalite {

SharedLibrary::SharedLibrary(const std::vector<std::string>& files, std::string_view remedy) {
  for (const std::string& file : files) {
    if (handle_ == nullptr) handle_ = dlopen(file.c_str(), RTLD_LAZY);
  }
  if (handle_ == nullptr) throw Unsupported("{} cannot be loaded: {}", join(files, " or "), remedy);
}

bool SharedLibrary::has(const char* function) const { return dlsym(handle_, function) != nullptr; }

void* SharedLibrary::address_of(const char* function) const {
  void* address = dlsym(handle_, function);
  if (address == nullptr) throw Unsupported("CUDA's libraries lack {}", function);
  return address;
}

}  // namespace xlalite
