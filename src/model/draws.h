// The served ops that draw random numbers. Each uses its stream as TensorFlow's kernel does, and fills `result`.
#pragma once

#include "runtime/value.h"

namespace xlalite::model {

// Floats or doubles, less than 2 from 0.
void draw_truncated_normals(const runtime::Value& key, const runtime::Value& counter, const runtime::Value& result);
void draw_permutation(const runtime::Value& words, const runtime::Value& result);

}  // namespace xlalite::model
