// Cuts one kernel into tasks, by an estimate of cycles.
#pragma once

#include "schedule/stitch.h"

namespace xlalite::schedule {

// Nothing if no tiling keeps what the members share in cache.
std::optional<Estimate> best_tiling(std::vector<Stage>& stages, const Members& members, const ir::Machine& machine);

}  // namespace xlalite::schedule
