// From a kernel of the loop IR to machine code in this process.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "cpu/target.h"
#include "ir/loop.h"
#include "runtime/multiply.h"

namespace xlalite::cpu {

// Runs the points [begin, end) of the kernel's grid, counted in row-major order.
using KernelFunction = void(void* const* buffers, const int64_t* symbols, int64_t begin, int64_t end);

enum class Format : uint8_t { kObject, kAssembly };

// The native back end is always there. A program that wants another initialises it in LLVM first.
std::string generate(const ir::Kernel& kernel, const Target& target, Format format = Format::kObject);

// Its function runs at least one iteration, and at most `end - begin`.
std::string generate(const ir::Repetition& repetition, const Target& target, Format format = Format::kObject);

std::string generate(const TileShape& shape, const Target& target, Format format = Format::kObject);

// Object files, by name.
using Objects = std::map<std::string, std::string>;

// Executable memory that holds one kernel, or the micro-kernels of one shape.
class Code {
 public:
  // Generates the micro-kernels that the object needs, unless the process has them or they are at hand.
  Code(std::string object, const Target& target, const Objects& at_hand = {});
  // Stands for a routine that is part of this library.
  explicit Code(KernelFunction* routine);
  ~Code();
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;

  KernelFunction* function() const { return function_; }
  void* address_of(const std::string& symbol) const { return symbols_.at(symbol); }
  // A routine has neither.
  const std::string& object() const { return object_; }
  std::span<const char> memory() const;
  // The micro-kernels that it calls, by name.
  const std::map<std::string, const Code*>& callees() const { return callees_; }

 private:
  class Pages;
  std::string object_;
  std::map<std::string, const Code*> callees_;
  std::unique_ptr<Pages> pages_;
  std::map<std::string, void*> symbols_;
  KernelFunction* function_ = nullptr;
};

}  // namespace xlalite::cpu
