// Carries the bridge's result over to TensorFlow's graph.
#pragma once

#include "flags/flags.h"
#include "tensorflow/convert.h"
#include "tensorflow/core/framework/function.h"

namespace xlalite::plugin {

// Does nothing, but has state: TensorFlow keeps a run op that this waits for, even if nothing reads its results.
inline constexpr const char* kKeepOp = "_XlaliteKeep";

// `module` is what the bridge made of `target`, a function with `parameters` arguments or, with -1, a session's graph.
// If this throws, `target` is as it was.
void export_module(const graph::Module& module, const flags::Flags& flags, int parameters, tf::Graph& target,
                   tf::FunctionLibraryDefinition& library);

}  // namespace xlalite::plugin
