#include "ops/control/node_order.h"

#include <algorithm>

#include "ops/control/lower.h"
#include "ops/core/host_calls.h"
#include "ops/core/table.h"

namespace xlalite::ops {

bool begins_a_statement(const graph::Node& node) {
  return !node.functions.empty() || node.attributes.contains(kIsData) || finds_sizes(node) ||
         host_kernel_of(node) != HostKernel::kNone;
}

std::vector<int> order_of(const graph::Graph& function) {
  std::vector<int> order;
  std::vector<bool> is_listed(function.size());
  for (int id = 0; id < function.size(); ++id) {
    if (!begins_a_statement(function[id])) continue;
    const auto first = std::ssize(order);
    for (std::vector<int> open = {id}; !open.empty();) {
      const int next = open.back();
      open.pop_back();
      if (is_listed[next]) continue;
      is_listed[order.emplace_back(next)] = true;
      std::ranges::copy(predecessors(function[next]), std::back_inserter(open));
    }
    std::sort(order.begin() + first, order.end());
  }
  for (int id = 0; id < function.size(); ++id) {
    if (!is_listed[id]) order.push_back(id);
  }
  return order;
}

}  // namespace xlalite::ops
