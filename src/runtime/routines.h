// The launches that have no generated code of their own.
#pragma once

#include "ir/plan.h"
#include "runtime/code.h"

namespace xlalite::runtime {

// The code of such a launch is a routine's, or is never called.
inline bool has_no_object(const ir::Launch& launch) {
  return launch.kernel.routine || launch.is_inlined || launch.host;
}

inline std::shared_ptr<const Code> code_without_object(const ir::Launch& launch) {
  const auto& routine = launch.kernel.routine;
  return std::make_shared<const Code>(routine ? row_of(routine->first).function(routine->second) : nullptr);
}

}  // namespace xlalite::runtime
