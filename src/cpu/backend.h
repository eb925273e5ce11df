// The back end for CPUs.
#pragma once

#include "base/weak_cache.h"
#include "compiler/backend.h"
#include "cpu/linker.h"

namespace xlalite::cpu {

class Backend : public compiler::Backend {
 public:
  explicit Backend(Target target = host_target()) : target_(std::move(target)) {}

  const ir::Machine& machine() const override { return target_.machine; }
  Hash hash() const override;
  compiler::Objects save(const runtime::Executable& executable) const override;
  runtime::Executable load(runtime::ProgramLayout layout, const compiler::Objects& objects) const override;

 private:
  runtime::Executable generate(const ir::Program& program, const compiler::CodeOptions& options,
                               const rewrite::Trace& trace) const override;

  Target target_;
  mutable Linker linker_;
  // Kernels are named by their content, so equal ones compile once while any program still holds them.
  mutable WeakCache<const runtime::Code> kernels_;
};

}  // namespace xlalite::cpu
