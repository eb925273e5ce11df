// Whether anyone can change a tensor's elements behind TensorFlow's back.
#pragma once

#include "tensorflow/convert.h"

namespace xlalite::plugin {

// False for an array that was fed to a session, a tensor that came through DLPack, and any slice of those.
bool owns_memory(const tf::Tensor& tensor);

}  // namespace xlalite::plugin
