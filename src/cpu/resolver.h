// What linking into this process and linking into an image share.
#pragma once

#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/ObjectFile.h>

#include "base/error.h"
#include "cpu/generate.h"

namespace xlalite::cpu {

class Resolver : public llvm::LegacyJITSymbolResolver {
 public:
  explicit Resolver(std::function<uint64_t(const std::string&)> address_of) : address_of_(std::move(address_of)) {}

  llvm::JITSymbol findSymbolInLogicalDylib(const std::string& /*name*/) override { return nullptr; }
  llvm::JITSymbol findSymbol(const std::string& name) override {
    return {address_of_(name), llvm::JITSymbolFlags::Exported};
  }

 private:
  std::function<uint64_t(const std::string&)> address_of_;
};

// `place_sections` may give them other addresses than those that they were loaded to.
inline void link_with(llvm::RuntimeDyld& loader, const std::string& object, llvm::function_ref<void()> place_sections) {
  auto file = llvm::object::ObjectFile::createObjectFile(llvm::MemoryBufferRef(object, kEntry));
  if (!file) throw InternalError("a bad object file: {}", llvm::toString(file.takeError()));
  loader.loadObject(**file);
  if (!loader.hasError()) {
    place_sections();
    loader.finalizeWithMemoryManagerLocking();
  }
  ensure(!loader.hasError(), "a kernel does not link: {}", loader.getErrorString().str());
}

}  // namespace xlalite::cpu
