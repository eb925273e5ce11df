// From a kernel of the loop IR to an object file.
#pragma once

#include <cstdint>
#include <string>

#include "cpu/target.h"
#include "ir/plan.h"
#include "runtime/multiply.h"

namespace xlalite::cpu {

// The symbol of a kernel in its file.
inline constexpr const char* kEntry = "kernel";

void initialize_llvm();

enum class Format : uint8_t { kObject, kAssembly };

// The native back end is always there. A tool that wants another initialises it in LLVM first.
std::string generate(const ir::Kernel& kernel, const Target& target, Format format = Format::kObject);

// The function of `Plan::control`.
std::string generate(const ir::Plan& plan, const Target& target, Format format = Format::kObject);

std::string generate(const runtime::TileShape& shape, const Target& target, Format format = Format::kObject);

}  // namespace xlalite::cpu
