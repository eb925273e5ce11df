// Included first in every file of the plug-in. TensorFlow is built as C++17, where Abseil has types of its own in the
// place of these from C++20, and they are part of the names that it exports.
#pragma once

#include "absl/base/options.h"

#undef ABSL_OPTION_USE_STD_SOURCE_LOCATION
#define ABSL_OPTION_USE_STD_SOURCE_LOCATION 0
#undef ABSL_OPTION_USE_STD_ORDERING
#define ABSL_OPTION_USE_STD_ORDERING 0
