// The ops that stand for a cluster.
#pragma once

namespace xlalite::plugin {

void register_cluster_ops();

}  // namespace xlalite::plugin
