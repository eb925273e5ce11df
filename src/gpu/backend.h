// The back end for NVIDIA's GPUs.
#pragma once

#include "compiler/backend.h"

namespace xlalite::gpu {

// It refuses scans, scatters, and checks, whose outcome could be read only by waiting for the device.
class Backend : public compiler::Backend {
 public:
  explicit Backend(runtime::cuda::Target target) : target_(target) {}

  const ir::Machine& machine() const override;
  Hash hash() const override;
  compiler::Objects save(const runtime::Executable& executable) const override;
  runtime::Executable load(runtime::ProgramLayout layout, const compiler::Objects& objects) const override;

 private:
  runtime::Executable generate(const ir::Program& program, const compiler::CodeOptions& options,
                               const rewrite::Trace& trace) const override;
  runtime::Executable with_code(runtime::ProgramLayout layout, runtime::cuda::Binary binary) const;

  runtime::cuda::Target target_;
};

}  // namespace xlalite::gpu
