// F(2 x 2, 3 x 3): a tile of 2 x 2 results takes 16 multiplications for each pair of channels, and not 36. Its
// transforms only add and halve, so it rounds no worse than the direct sum. Larger tiles do.
#include <algorithm>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// A window of 3 that slides along a row axis by steps of 1. Both are places among the product's axes.
struct Slide {
  int row;
  int tap;
};

std::vector<Slide> slides_of(const Product& product) {
  const Indices& axes = product.tensor->axes;
  Indices used;
  for (const Expr& node : nodes_in(product.left_factor))
    used.insert(used.end(), node->indices.begin(), node->indices.end());
  std::vector<Slide> slides;
  for (int row = product.first_row; row < product.end_of_rows; ++row) {
    for (int tap = product.tensor.rank(); tap + 1 < std::ssize(axes); ++tap) {
      const auto moves_alike = [&](const Index& index) {
        const std::optional<Index> stride = stride_along(index, axes[row]);
        return stride && !index.reads_data() && stride == stride_along(index, axes[tap]);
      };
      if (axes[tap].as_atom()->extent() == 3 && std::ranges::all_of(used, moves_alike)) slides.push_back({row, tap});
    }
  }
  return slides;
}

// values[place], for a place that becomes a constant once its loop is unrolled.
Expr pick(const Index& place, const std::vector<Expr>& values) {
  Expr picked = values.back();
  for (auto at = std::ssize(values) - 2; at >= 0; --at) picked = select(holds(at - place), values[at], picked);
  return picked;
}

using Line = std::function<Expr(int)>;
using Transform = Expr (*)(const Index& place, const Line& line);

Expr transform_input(const Index& place, const Line& d) {
  return pick(place, {d(0) - d(2), d(1) + d(2), d(2) - d(1), d(1) - d(3)});
}

Expr transform_filter(const Index& place, const Line& g) {
  return pick(place, {g(0), ((g(0) + g(2)) + g(1)) * 0.5, ((g(0) + g(2)) - g(1)) * 0.5, g(2)});
}

Expr transform_result(const Index& place, const Line& m) {
  return pick(place, {m(0) + (m(1) + m(2)), (m(1) - m(2)) - m(3)});
}

Expr along_both(Transform transform, const Index& y, const Index& x, const std::function<Expr(int, int)>& element) {
  return transform(x, [&](int column) { return transform(y, [&](int row) { return element(row, column); }); });
}

class Winograd {
 public:
  Winograd(const Product& product, Slide y, Slide x)
      : product_(product), axes_(product.tensor->axes), rows_(product.first_column), y_(y), x_(x) {
    tiles_ = extents_of(product.axes(0, product.first_column));
    for (const Slide& slide : {y, x}) tiles_[slide.row] = ceil_div(tiles_[slide.row], 2);
    for (int at = product.tensor.rank(); at < std::ssize(axes_); ++at) {
      if (at != y.tap && at != x.tap) terms_.push_back(axes_[at]);
    }
  }

  bool is_faster(const Machine& machine) const {
    constexpr double kClearWin = 0.85;  // It rounds differently and takes longer to compile.
    const Costs& costs = machine.costs;
    const auto lanes = static_cast<double>(machine.vector_bytes) / size_of(product_.tensor.type());
    const auto tiles = static_cast<double>(typical(element_count(tiles_)));
    const auto terms = static_cast<double>(points_of(terms_));
    const auto columns = static_cast<double>(points_of(product_.columns()));
    const double filter_bytes = terms * columns * size_of(product_.tensor.type());
    const auto multiplying = [&](double rows, double taps) {
      return taps * std::max(rows * terms * columns / lanes * costs.operation, filter_bytes * costs.streamed_byte);
    };
    double transforms = tiles * (costs.winograd_input * terms + costs.winograd_output * columns) / lanes;
    if (product_.right->source->varies == Varies::kWithCalls)
      transforms += costs.winograd_filter * terms * columns / lanes;
    const auto rows = static_cast<double>(points_of(product_.axes(0, product_.first_column)));
    return multiplying(tiles, 16) + transforms < kClearWin * multiplying(rows, 9);
  }

  // Where the direct sum meets an infinity, this one may subtract it from itself. `check` fails then.
  Tensor result(Tensor& check) const {
    const Tensor tiled = transformed_back(multiplied());
    const Shape outer = part(tiled.shape(), 0, y_.row + 1);
    const Shape inner = tail(tiled.shape(), y_.row + 1);
    const Tensor zeros =
        reduce(Op::kAdd, outer, inner, [&](const Indices& i, const Indices& r) { return tiled(joined({i, r})) * 0.0; });
    check = ir::reduce(Op::kAnd, {}, outer, [&](const Indices&, const Indices& i) { return equal(zeros(i), 0.0); });
    return map(product_.tensor.shape(), [&](Indices i) {
      for (const int at : {x_.row, y_.row}) {
        i.insert(i.begin() + at + 1, floor_mod(i[at], 2));
        i[at] = floor_div(i[at], 2);
      }
      return tiled(i);
    });
  }

 private:
  // [tiles..., 4, 4, terms...]
  Tensor inputs() const {
    return map(joined({tiles_, {4, 4}, extents_of(terms_)}), [&](const Indices& i) {
      const Indices axes = joined({product_.axes(0, product_.first_column), {axes_[y_.tap], axes_[x_.tap]}, terms_});
      return along_both(transform_input, i[rows_], i[rows_ + 1], [&](int row, int column) {
        Indices at = i;
        at[rows_] = at[rows_ + 1] = 0;
        Expr inside = boolean(true);  // The last tile of an odd size reaches past the input.
        for (const auto& [slide, step] : {std::pair(y_, row), std::pair(x_, column)}) {
          at[slide.row] = i[slide.row] * 2 + step;
          inside = inside & holds(product_.tensor.dim(slide.row) + 1 - at[slide.row]);
        }
        const auto guarded = [&](const Tensor& source, const Indices& position, const Expr& own) {
          return load(source, position, inside & own);
        };
        return select(inside, Rewriter({.leaf = replacing(axes, at), .load = guarded})(product_.left_factor), 0.0);
      });
    });
  }

  // [4, 4, terms..., columns...]
  Tensor filters() const {
    const Indices axes = joined({{axes_[y_.tap], axes_[x_.tap]}, terms_, product_.columns()});
    return map(joined({{4, 4}, extents_of(tail(axes, 2))}), [&](const Indices& i) {
      return along_both(transform_filter, i[0], i[1], [&](int row, int column) {
        return cast(product_.tensor.type(),
                    Rewriter({.leaf = replacing(axes, joined({{row, column}, tail(i, 2)}))})(product_.right));
      });
    });
  }

  // [tiles..., 4, 4, columns...]
  Tensor multiplied() const {
    const Tensor left = inputs();
    const Tensor right = filters();
    const Shape shape = joined({tiles_, {4, 4}, extents_of(product_.columns())});
    return reduce(Op::kAdd, shape, extents_of(terms_), [&](const Indices& i, const Indices& k) {
      return left(joined({part(i, 0, rows_ + 2), k})) *
             right(joined({part(i, rows_, rows_ + 2), k, tail(i, rows_ + 2)}));
    });
  }

  // The result, with each of the two row axes as a tile and a place in it.
  Tensor transformed_back(const Tensor& products) const {
    Shape shape = joined({tiles_, extents_of(product_.columns())});
    for (const int at : {x_.row, y_.row}) shape.insert(shape.begin() + at + 1, 2);
    return map(shape, [&](Indices i) {
      const Index y = i[y_.row + 1];
      const Index x = i[x_.row + 2];
      for (const int at : {x_.row + 2, y_.row + 1}) i.erase(i.begin() + at);
      return along_both(transform_result, y, x, [&](int row, int column) {
        return products(joined({part(i, 0, rows_), {row, column}, tail(i, rows_)}));
      });
    });
  }

  const Product& product_;
  const Indices& axes_;
  int rows_;  // The number of row axes.
  Slide y_;
  Slide x_;
  Shape tiles_;    // The axes before the columns, with the two sliding ones halved.
  Indices terms_;  // The reduced axes but the two taps.
};

}  // namespace

Graph use_winograd(const Graph& graph, const Machine& machine) {
  if (!machine.may_give_up) return graph;
  std::vector<Tensor> checks;
  Graph result = rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor&) {
    const std::optional<Product> product = product_of(tensor);
    if (!product || !is_float(tensor.type()) || product->first_row > 0 || product->end_of_rows < product->first_column)
      return tensor;
    const std::vector<Slide> slides = slides_of(*product);
    if (slides.size() < 2) return tensor;
    const Winograd winograd(*product, slides[slides.size() - 2], slides.back());
    return winograd.is_faster(machine) ? winograd.result(checks.emplace_back()) : tensor;
  });
  result.checks.insert(result.checks.end(), checks.begin(), checks.end());
  return result;
}

}  // namespace xlalite::rewrite
