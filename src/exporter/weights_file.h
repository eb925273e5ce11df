// Writes an export's file of weights: the arguments of its programs, its tables and its constant strings.
#pragma once

#include "exporter/export.h"

namespace xlalite::exporter {

// `code` names the library that the file belongs to. `contents` learns where each part lies.
void write_weights_file(const Request& request, const std::string& path, const Hash& code, model::Contents& contents);

}  // namespace xlalite::exporter
