#include "cpu/linker.h"

#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Support/Memory.h>

#include "base/error.h"
#include "cpu/generate.h"
#include "cpu/micro_kernel.h"
#include "cpu/resolver.h"
#include "runtime/imports.h"

namespace xlalite::cpu {
namespace {

// Code and constants share one mapping, so that 32-bit offsets always reach. It is never writable and executable at
// once.
class Pages : public llvm::RuntimeDyld::MemoryManager {
 public:
  explicit Pages(size_t bytes) {
    std::error_code error;
    block_ = llvm::sys::OwningMemoryBlock(llvm::sys::Memory::allocateMappedMemory(
        bytes, nullptr, llvm::sys::Memory::MF_READ | llvm::sys::Memory::MF_WRITE, error));
    if (error) throw Unsupported("no memory for code: {}", error.message());
  }

  uint8_t* allocateCodeSection(uintptr_t size, unsigned alignment, unsigned /*id*/, llvm::StringRef /*name*/) override {
    const size_t start = llvm::alignTo(used_, std::max(alignment, 1U));
    used_ = start + size;
    ensure(used_ <= block_.allocatedSize(), "the sections of a kernel outgrow its pages");
    return static_cast<uint8_t*>(block_.base()) + start;
  }

  uint8_t* allocateDataSection(uintptr_t size, unsigned alignment, unsigned id, llvm::StringRef name,
                               bool /*read_only*/) override {
    return allocateCodeSection(size, alignment, id, name);
  }

  void registerEHFrames(uint8_t* /*address*/, uint64_t /*load_address*/, size_t /*size*/) override {}
  void deregisterEHFrames() override {}

  bool finalizeMemory(std::string* /*error*/) override {
    const std::error_code error = llvm::sys::Memory::protectMappedMemory(
        block_.getMemoryBlock(), llvm::sys::Memory::MF_READ | llvm::sys::Memory::MF_EXEC);
    if (error) throw Unsupported("the system refuses executable memory: {}", error.message());
    return false;
  }

  std::span<const char> used() const { return {static_cast<const char*>(block_.base()), used_}; }

 private:
  llvm::sys::OwningMemoryBlock block_;
  size_t used_ = 0;
};

}  // namespace

struct Linker::Linked : runtime::Code {
  std::unique_ptr<Pages> pages;
  std::map<std::string, void*> symbols;
  runtime::MicroKernels micro_kernels = {};  // If that is what it holds.
};

std::shared_ptr<const runtime::Code> Linker::link(std::string object, const Target& target,
                                                  const compiler::Objects& at_hand) {
  return link_object(std::move(object), target, at_hand);
}

bool Linker::has_micro_kernels(const std::string& name, const Target& target) {
  const std::scoped_lock lock(mutex_);
  return micro_kernels_.contains(Hash::of(name, target.machine.vector_bytes));
}

std::shared_ptr<Linker::Linked> Linker::link_object(std::string object, const Target& target,
                                                    const compiler::Objects& at_hand) {
  initialize_llvm();
  auto code = std::make_shared<Linked>();
  code->object = std::move(object);
  // The file's own headers and relocations are larger than the stubs and padding that loading adds.
  code->pages = std::make_unique<Pages>(2 * code->object.size());
  Resolver resolver([&](const std::string& name) {
    if (!runtime::tile_shape_named(name)) return reinterpret_cast<uint64_t>(runtime::function_named(name));
    const std::shared_ptr<Linked> callee = micro_kernels(name, target, at_hand);
    code->callees[name] = callee;
    return reinterpret_cast<uint64_t>(&callee->micro_kernels);
  });
  llvm::RuntimeDyld loader(*code->pages, resolver);
  link_with(loader, code->object, [] {});
  for (const auto& [name, symbol] : loader.getSymbolTable())
    code->symbols[name.str()] = loader.getSymbolLocalAddress(name);
  code->function = reinterpret_cast<runtime::KernelFunction*>(loader.getSymbolLocalAddress(kEntry));
  code->memory = code->pages->used();
  return code;
}

std::shared_ptr<Linker::Linked> Linker::micro_kernels(const std::string& name, const Target& target,
                                                      const compiler::Objects& at_hand) {
  const Hash key = Hash::of(name, target.machine.vector_bytes);
  std::unique_lock lock(mutex_);
  if (const auto found = micro_kernels_.find(key); found != micro_kernels_.end()) return found->second;
  lock.unlock();
  const runtime::TileShape shape = runtime::tile_shape_named(name).value();
  const std::shared_ptr<Linked> code = link_object(at_hand.at(name), target, {});
  runtime::MicroKernels& kernels = code->micro_kernels;
  kernels = runtime::micro_kernels_for(shape, target.machine);
  for (size_t at = 0; const std::string& function : micro_kernel_names(shape, target.machine))
    kernels.functions.at(at++) = reinterpret_cast<runtime::MicroKernel*>(code->symbols.at(function));
  lock.lock();
  return micro_kernels_.try_emplace(key, code).first->second;  // Another thread may have been faster.
}

}  // namespace xlalite::cpu
