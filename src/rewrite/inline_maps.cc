#include <algorithm>
#include <ranges>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// What storing one vector of a large tensor and loading it again costs, in vector instructions.
constexpr double kCostOfStoring = 16;
// Bounds on one body. LLVM's time grows faster than the size of a block, and each load needs an address register.
constexpr int kMostCost = 600;
constexpr int kMostLoads = 48;
// Tests of indices cost nothing in a loop's interior, but its border has them all. A pad has two for each axis.
constexpr int kMostTests = 128;
// Indices of reshapes and transposes in turn, or of gathers of gathers, grow exponentially. A view is copied into
// all of its users, so it has the lower bound.
constexpr size_t kMostAtomsOfView = 24;
constexpr size_t kMostAtomsOfLoad = 128;

struct Size {
  int cost = 0;
  int loads = 0;
  int tests = 0;
};

Size size_of_body(const Tensor& tensor) {
  Size size{.cost = cost_of(std::span(&tensor->body, 1))};
  for (const Expr& node : nodes_in(tensor->body)) {
    size.loads += node->op == Op::kLoad ? 1 : 0;
    size.tests += node->op == Op::kHolds ? 1 : 0;
  }
  return size;
}

bool has_long_indices(const Expr& body) {
  return std::ranges::any_of(nodes_in(body), [](const Expr& node) {
    size_t atoms = 0;
    for (const Index& index : node->indices) atoms += index.atom_count();
    return atoms > kMostAtomsOfLoad;
  });
}

// A place where an element is computed: in the body of `root`, which is stored.
struct Site {
  Tensor root;
  Indices position;
  Expr guard;

  Hash hash() const { return Hash::of(root, position, guard); }
};

// What must be stored: results, and the arguments of calls and products.
HashSet roots_of(const Graph& graph) {
  HashSet roots;
  for (const Tensor& output : graph.outputs) roots.insert(output.hash());
  for (const Tensor& check : graph.checks) roots.insert(check.hash());
  for (const Tensor& tensor : tensors_in_order(graph)) {
    // A scatter can work in place only if it reads nothing of its base on the way.
    if (tensor->kind == TensorKind::kScatter && scatter_start(tensor)->reads_data) {
      for (const Expr& read : loads_in(scatter_value(tensor))) roots.insert(read->source.hash());
    }
    if (tensor->body && !has_own_schedule(tensor)) continue;
    for (const Tensor& argument : tensor->operands) roots.insert(argument.hash());
  }
  return roots;
}

bool is_view(const Tensor& tensor) { return tensor->kind == TensorKind::kMap && tensor->body->op == Op::kLoad; }

// The stored tensor that a map shows unchanged, in this or another shape.
Tensor aliased_by(const Tensor& tensor) {
  return is_view(tensor) && reads_in_order(tensor, tensor->body) ? tensor->body->source : Tensor();
}

// Whether the map is best computed once for all calls. One that is larger than what it reads would waste memory, and
// undo a quantisation.
bool is_worth_keeping(const Tensor& tensor) {
  constexpr double kFewBytes = 1 << 16;
  const auto elements = [](const Tensor& t) { return typical(element_count(t.shape())); };
  return tensor->varies == Varies::kWithWeights && !is_view(tensor) && elements(tensor) > 1 &&
         elements(tensor) <= elements(std::ranges::max(tensor->operands, {}, elements)) &&
         bytes_of(tensor) <= std::max(bytes_of(std::ranges::max(tensor->operands, {}, bytes_of)), kFewBytes);
}

// Such a map is vectorised by splitting that axis. In a pad, whose axis has another length, it could not be.
bool divides_its_last_axis(const Tensor& map) {
  return map.rank() > 0 && divisor_of(map->axes[map.rank() - 1], map->body).has_value();
}

// The maps that can run on each block of a product while it is in cache. Storing one takes the place of storing the
// product.
HashSet epilogues_of(const Graph& graph) {
  HashSet attached;
  for (const Tensor& tensor : tensors_in_order(graph)) {
    const auto follows = [&](const Expr& read) {
      return attached.contains(read->source.hash()) && reads_in_order(tensor, read);
    };
    if (product_of(tensor) ||
        (tensor->kind == TensorKind::kMap && !attached.empty() && std::ranges::any_of(loads_in(tensor->body), follows)))
      attached.insert(tensor.hash());
  }
  return attached;
}

// Rebuilds the graph from the inputs on, with `choose` deciding for each rebuilt map whether its users compute it.
Graph inline_forward(const Graph& graph, const std::function<bool(const Tensor&, const Tensor& original)>& choose) {
  HashSet chosen;
  const auto load_or_inline = [&](const Tensor& source, const Indices& position, const Expr& guard) {
    return chosen.contains(source.hash()) ? body_at(source, position, guard) : load(source, position, guard);
  };
  return rewrite_tensors(graph, [&](Tensor tensor, const Tensor& original) {
    if (std::ranges::any_of(tensor->operands, [&](const Tensor& t) { return chosen.contains(t.hash()); }) &&
        !has_own_schedule(tensor)) {
      tensor = with_body(tensor, Rewriter({.load = load_or_inline})(tensor->body));
    }
    if (tensor->kind == TensorKind::kMap && choose(tensor, original)) chosen.insert(tensor.hash());
    return tensor;
  });
}

// Vectors along such a view, as along a mirrored border, are gathered lane by lane.
bool is_gathered(const Tensor& view) {
  const auto last = std::ranges::find_if(view->axes | std::views::reverse,
                                         [](const Index& axis) { return axis.as_atom()->extent() != 1; });
  bool found = false;
  for (const Index& index : last == view->axes.rend() ? Indices() : view->body->indices) {
    for_each_atom(index, [&](const Atom& atom) {
      const bool bends = atom.kind == Atom::Kind::kMin || atom.kind == Atom::Kind::kMax || atom.value;
      found |= bends && (atom.axes & last->axes()) != 0;
    });
  }
  return found;
}

// Whether an index divides data by a size, as a gather from a reshaped tensor does. That is a real division for each
// element, which no second user should repeat.
bool divides_data(const Tensor& map) {
  bool found = false;
  for (const Expr& node : nodes_in(map->body)) {
    for (const Index& index : node->indices) {
      for_each_atom(index, [&](const Atom& atom) {
        const bool divides = atom.kind == Atom::Kind::kDiv || atom.kind == Atom::Kind::kMod;
        found |= divides && atom.a.reads_data() && !atom.b.is_constant();
      });
    }
  }
  return found;
}

Graph inline_views(const Graph& graph) {
  // Through other views too.
  HashMap<double> most_iterations;
  for (const std::vector<Tensor> order = tensors_in_order(graph); const Tensor& user : std::views::reverse(order)) {
    const double own = std::max(user->body ? iterations_of(user) : 0, is_view(user) ? most_iterations[user.hash()] : 0);
    for (const Tensor& operand : user->operands)
      most_iterations[operand.hash()] = std::max(most_iterations[operand.hash()], own);
  }
  Graph result = inline_forward(graph, [&](const Tensor& tensor, const Tensor& original) {
    constexpr double kMostGathers = 4;  // Of each element.
    if (is_view(tensor) && most_iterations[original.hash()] > kMostGathers * iterations_of(tensor) &&
        is_gathered(tensor))
      return false;
    return tensor->body.is_constant() ||
           (is_view(tensor) && count_atoms(tensor->body) <= kMostAtomsOfView && !divides_data(tensor));
  });
  for (Tensor& output : result.outputs) {
    if (const Tensor source = aliased_by(output)) output = source;
  }
  return result;
}

// Whether the site's loops reach each element at most once, as far as counting tells.
bool reads_once(const Site& site, const Tensor& tensor) {
  if (iterations_of(site.root) <= iterations_of(tensor)) return true;
  // A pad or a concatenation has more iterations, but its guard turns the extra ones off.
  AxisSet used = 0;
  for (const Index& index : site.position) used |= index.axes();
  const auto is_used = [&](const Index& axis) {
    return (axis.axes() & used) != 0 || typical(axis.as_atom()->extent()) == 1;
  };
  return !site.guard.is_true() && std::ssize(site.root->axes) == tensor.rank() &&
         std::ranges::all_of(site.root->axes, is_used);
}

// Going from the outputs back, finds the maps that are needed at one site only.
HashSet single_site_maps(const Graph& graph) {
  const HashSet roots = roots_of(graph);
  const HashSet epilogues = epilogues_of(graph);
  HashMap<HashMap<Site>> sites;
  HashMap<Size> sizes;
  HashSet chosen;
  for (const std::vector<Tensor> order = tensors_in_order(graph); const Tensor& tensor : std::views::reverse(order)) {
    if (!tensor->body) continue;
    const HashMap<Site>& needed_at = sites[tensor.hash()];
    const Size own = size_of_body(tensor);
    Tensor home = tensor;
    Expr body = tensor->body;
    if (tensor->kind == TensorKind::kMap && !roots.contains(tensor.hash()) && needed_at.size() == 1) {
      const Site& only = needed_at.begin()->second;
      const Size& root = sizes[only.root.hash()];
      const bool fits = root.cost + own.cost <= kMostCost && (own.loads < 2 || root.loads + own.loads <= kMostLoads) &&
                        (own.tests == 0 || root.tests + own.tests <= kMostTests);
      // As a lookup does in a quantised table.
      constexpr double kSmallPart = 1.0 / 16;
      const bool reads_a_small_part =
          own.cost <= kCostOfStoring && iterations_of(only.root) <= kSmallPart * iterations_of(tensor);
      const bool stays =
          (is_worth_keeping(tensor) && !reads_a_small_part && only.root->varies == Varies::kWithCalls) ||
          (!only.guard.is_true() && (epilogues.contains(tensor.hash()) || divides_its_last_axis(tensor)));
      if (fits && !stays && reads_once(only, tensor) &&
          (reads_a_small_part || !std::ranges::any_of(only.position, &Index::reads_data))) {
        if (const Expr at_site = body_at(tensor, only.position, only.guard); !has_long_indices(at_site)) {
          home = only.root;
          body = at_site;
          chosen.insert(tensor.hash());
        }
      }
    }
    Size& root = sizes[home.hash()];
    root.cost += std::max(own.cost - own.loads, 1);
    root.tests += own.tests;
    for (const Expr& read : loads_in(body)) {
      const Site read_at{home, read->indices, read->operands[0]};
      root.loads += sites[read->source.hash()].emplace(read_at.hash(), read_at).second ? 1 : 0;
    }
    if (home != tensor) --root.loads;
  }
  return chosen;
}

// Expands each stored tensor from the top, so that a chain of n maps takes n steps and not n * n.
Graph inline_single_site_maps(const Graph& graph) {
  const HashSet chosen = single_site_maps(graph);
  HashMap<Tensor> rebuilt;
  const auto current = [&](const Tensor& tensor) { return tensor->is_computed() ? rebuilt.at(tensor.hash()) : tensor; };
  for (const Tensor& tensor : tensors_in_order(graph)) {
    if (!tensor->is_computed() || chosen.contains(tensor.hash())) continue;
    if (!tensor->body) {
      const auto stored = [&](const Tensor& argument) {
        return aliased_by(current(argument)) ? aliased_by(current(argument)) : current(argument);
      };
      rebuilt[tensor.hash()] = with_arguments(tensor, stored);
      continue;
    }
    HashMap<Expr> expanded;
    std::function<Expr(const Tensor&, const Indices&, const Expr&)> expand;
    const auto expand_body = [&](const Tensor& owner, const Indices& position, const Expr& guard) {
      const auto guarded = [&](const Tensor& source, const Indices& at, const Expr& own) {
        return expand(source, at, guard & own);
      };
      const bool same_axes = position == owner->axes;
      return Rewriter({.leaf = same_axes ? nullptr : replacing(owner->axes, position), .load = guarded})(owner->body);
    };
    expand = [&](const Tensor& source, const Indices& position, const Expr& guard) {
      if (guard.is_false()) return constant(source.type(), 0);
      if (!chosen.contains(source.hash())) return load(current(source), position, guard);
      const Hash key = Site{source, position, guard}.hash();
      if (!expanded.contains(key)) expanded[key] = expand_body(source, position, guard);
      return expanded.at(key);
    };
    rebuilt[tensor.hash()] = with_body(tensor, expand_body(tensor, tensor->axes, boolean(true)));
  }
  Graph result = graph;
  for (Tensor& output : result.outputs) output = current(output);
  for (Tensor& check : result.checks) check = current(check);
  return result;
}

Graph inline_cheap_maps(const Graph& graph, const Machine& machine) {
  struct Demand {
    double elements = 0;
    int most_per_user = 0;
    bool is_guarded = false;
  };
  HashMap<Demand> demands;
  for (const Tensor& user : tensors_in_order(graph)) {
    if (!user->body) continue;
    HashMap<int> counts;
    for (const Expr& read : loads_in(user->body)) {
      Demand& demand = demands[read->source.hash()];
      demand.is_guarded |= !read->operands[0].is_true();
      demand.elements += iterations_of(user);
      demand.most_per_user = std::max(demand.most_per_user, ++counts[read->source.hash()]);
    }
  }
  const HashSet roots = roots_of(graph);
  const HashSet epilogues = epilogues_of(graph);
  return inline_forward(graph, [&](const Tensor& tensor, const Tensor& original) {
    if (roots.contains(original.hash()) || epilogues.contains(original.hash()) || is_worth_keeping(tensor))
      return false;
    const Demand& demand = demands[original.hash()];
    if ((demand.is_guarded && divides_its_last_axis(tensor)) || divides_data(tensor)) return false;
    const auto [cost, loads, tests] = size_of_body(tensor);
    // Each repetition takes the place of one load.
    const double repetitions = demand.elements / std::max(iterations_of(tensor), 1.0) - 1;
    // Some operations are free, so the cost does not bound a chain of them.
    constexpr size_t kMostNodes = 256;
    const bool stays_small = cost <= kCostOfStoring && loads * demand.most_per_user <= kMostLoads &&
                             tests * demand.most_per_user <= kMostTests &&
                             nodes_in(tensor->body).size() <= kMostNodes && !has_long_indices(tensor->body);
    const bool saves_a_launch = machine.is_gpu && iterations_of(tensor) <= 1;
    return stays_small && (saves_a_launch || (cost - 1) * repetitions <= kCostOfStoring) &&
           (cost > 1 || loads == 0 || !is_view(tensor));
  });
}

}  // namespace

Graph inline_maps(const Graph& graph, const Machine& machine) {
  return inline_cheap_maps(inline_single_site_maps(inline_views(graph)), machine);
}

}  // namespace xlalite::rewrite
