// The back end for CPUs.
#pragma once

#include "base/weak_cache.h"
#include "compiler/backend.h"
#include "cpu/linker.h"

namespace xlalite::cpu {

class Backend : public compiler::Backend {
 public:
  explicit Backend(Target target = native_target()) : target_(std::move(target)) {}

  const ir::Machine& machine() const override { return target_.machine; }
  Hash hash() const override;
  compiler::Objects save(const runtime::Executable& executable) const override;
  runtime::Executable load(runtime::ProgramLayout layout, const compiler::Objects& objects) const override;

 private:
  using Codes = std::vector<std::shared_ptr<const runtime::Code>>;

  runtime::Executable generate(const ir::Program& program, const compiler::CodeOptions& options,
                               const rewrite::Trace& trace) const override;
  // Makes the code that no program holds, on several threads. `held` gets the rest, by launch.
  compiler::Objects objects_for(runtime::ProgramLayout& layout, const Target& target, Codes& held) const;
  runtime::Executable link(runtime::ProgramLayout layout, const Target& target, const compiler::Objects& objects) const;

  Target target_;
  mutable Linker linker_;
  // Kernels are named by their content, so equal ones compile once while any program still holds them.
  mutable WeakCache<const runtime::Code> kernels_;
};

}  // namespace xlalite::cpu
