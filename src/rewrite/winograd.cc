// F(2 x 2, 3 x 3): a tile of 2 x 2 results takes 16 multiplications for each pair of channels, and not 36.
//
// Its transforms mix each pixel of a window with each tap, and the unwanted products cancel only up to their rounding.
// So a huge pixel would show through a tap that is 0. A result is therefore kept only if it is not far smaller than
// the numbers that it was made of. The others, about one in 3,000 on ordinary data, are computed as direct sums.
#include <algorithm>
#include <cmath>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"
#include "schedule/rare_sum.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// How much larger than a result the numbers behind it may be. A result is no larger than the sum of its own terms'
// magnitudes, so these bound its error by that sum, about as the 576 to 4,608 roundings of a direct sum do at worst.
constexpr double kMostOverProducts = 1 << 12;  // For the nine sums over the channels that the result is made of.
constexpr double kMostOverTerms = 1 << 15;     // For the largest input times the largest tap, which may never meet.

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

// The larger of two magnitudes. A null one does not count.
Expr larger(const Expr& a, const Expr& b) { return b ? apply(Op::kMaxNumber, {a, b}) : a; }

// The largest of the three magnitudes that the result at `place` is made of.
Expr largest_behind(const Index& place, const Line& m) {
  const Expr middle = larger(m(1), m(2));
  return pick(place, {larger(middle, m(0)), larger(middle, m(3))});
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
      return taps * std::max(rows * terms * columns / lanes * costs.operation, filter_bytes * costs.byte_from_memory);
    };
    double transforms = tiles * (costs.winograd_input * terms + costs.winograd_output * columns) / lanes;
    if (product_.right->source->varies == Varies::kWithCalls)
      transforms += costs.winograd_filter * terms * columns / lanes;
    const auto rows = static_cast<double>(points_of(product_.axes(0, product_.first_column)));
    return multiplying(tiles, 16) + transforms < kClearWin * multiplying(rows, 9);
  }

  Tensor result() const {
    const Tensor filter = by_column();
    const Tensor mended = with_direct_sums(trusted_results(filter), filter);
    return map(product_.tensor.shape(), [&](Indices i) {
      for (const int at : {x_.row, y_.row}) {
        i.insert(i.begin() + at + 1, floor_mod(i[at], 2));
        i[at] = floor_div(i[at], 2);
      }
      return mended(i);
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
        return left_factor(axes, at, inside);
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
  Tensor multiplied(const Tensor& left) const {
    const Tensor right = filters();
    const Shape shape = joined({tiles_, {4, 4}, extents_of(product_.columns())});
    return reduce(Op::kAdd, shape, extents_of(terms_), [&](const Indices& i, const Indices& k) {
      return left(joined({part(i, 0, rows_ + 2), k})) *
             right(joined({part(i, rows_, rows_ + 2), k, tail(i, rows_ + 2)}));
    });
  }

  // The axes before the columns, with each of the two sliding ones as a tile and a place in it.
  Shape pixels() const {
    Shape shape = tiles_;
    for (const int at : {x_.row, y_.row}) shape.insert(shape.begin() + at + 1, 2);
    return shape;
  }

  // Folds the 4 x 4 numbers that `element` gives for the tile of a pixel. `i` is the pixel, and then further axes.
  Expr from_tile(Transform transform, Indices i, const std::function<Expr(const Indices&)>& element) const {
    const Index y = i[y_.row + 1];
    const Index x = i[x_.row + 2];
    for (const int at : {x_.row + 2, y_.row + 1}) i.erase(i.begin() + at);
    return along_both(transform, y, x, [&](int row, int column) {
      return element(joined({part(i, 0, rows_), {row, column}, tail(i, rows_)}));
    });
  }

  // The largest of those that reach the pixel. A tile's corners need no look: a corner's own pixel meets only its own
  // tap there, and the other pixels in it show at the sides too.
  Expr largest_in_tile(const Tensor& source, const Indices& i) const {
    return from_tile(largest_behind, i, [&](const Indices& at) {
      const auto is_end = [](const Index& place) { return place == 0 || place == 3; };
      return is_end(at[rows_]) && is_end(at[rows_ + 1]) ? Expr() : abs(source(at));
    });
  }

  // The filter as [columns..., terms...], so that one direct sum reads few cache lines.
  Tensor by_column() const {
    const Indices axes = joined({product_.columns(), product_.terms()});
    return map(extents_of(axes),
               [&](const Indices& i) { return Rewriter({.leaf = replacing(axes, i)})(product_.right); });
  }

  // [pixels..., columns...], with NaN for each result that is too small to trust, or that is not finite.
  Tensor trusted_results(const Tensor& filter) const {
    const Tensor left = inputs();
    const Tensor products = multiplied(left);
    const Shape columns = extents_of(product_.columns());
    const Tensor largest_input =
        reduce(Op::kMaxNumber, pixels(), extents_of(terms_),
               [&](const Indices& i, const Indices& k) { return largest_in_tile(left, joined({i, k})); });
    const Tensor tap_factor =
        reduce(Op::kMaxNumber, columns, extents_of(product_.terms()), [&](const Indices& i, const Indices& k) {
          return abs(cast(left.type(), filter(joined({i, k})))) * (kMostOverProducts / kMostOverTerms);
        });
    return map(joined({pixels(), columns}), [&](const Indices& i) {
      const Expr result = from_tile(transform_result, i, products);
      const Expr behind =
          larger(largest_in_tile(products, i), largest_input(part(i, 0, rows_ + 2)) * tap_factor(tail(i, rows_ + 2)));
      // Two infinities give NaN, which fails the test.
      return select(apply(Op::kMulAdd, {behind, constant(left.type(), -1 / kMostOverProducts), abs(result)}) >= 0.0,
                    result, NAN);
    });
  }

  // The same, with a direct sum in the place of each NaN.
  Tensor with_direct_sums(const Tensor& trusted, const Tensor& filter) const {
    const int last = trusted.rank() - 1;
    const Tensor has_nan =
        reduce(Op::kOr, part(trusted.shape(), 0, last), {trusted.dim(last)},
               [&](const Indices& i, const Indices& column) { return is_nan(trusted(joined({i, column}))); });
    return reduce(Op::kAdd, trusted.shape(), extents_of(product_.terms()), [&](const Indices& i, const Indices& k) {
      Indices at = i;
      Expr inside = boolean(true);
      for (const int row : {y_.row, x_.row}) {
        at[row] = at[row] * 2 + at[row + 1];
        at.erase(at.begin() + row + 1);
        inside = inside & holds(product_.tensor.dim(row) - 1 - at[row]);
      }
      const Expr tap = cast(trusted.type(), filter(joined({tail(at, rows_), k})));
      const Expr term = apply(Op::kTerm, {left_factor(axes_, joined({at, k}), inside), tap});
      return RareSum{has_nan(part(i, 0, last)), term, trusted(i)}.body(k);
    });
  }

  // The product's left factor with `axes` at `position`, or 0 unless that is `inside` the input.
  Expr left_factor(const Indices& axes, const Indices& position, const Expr& inside) const {
    const auto guarded = [&](const Tensor& source, const Indices& at, const Expr& own) {
      return load(source, at, inside & own);
    };
    return select(inside, Rewriter({.leaf = replacing(axes, position), .load = guarded})(product_.left_factor), 0.0);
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
  return rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor&) {
    const std::optional<Product> product = product_of(tensor);
    if (!product || !is_float(product->elements.left) || product->elements.terms > 1 || product->first_row > 0 ||
        product->end_of_rows < product->first_column)
      return tensor;
    const std::vector<Slide> slides = slides_of(*product);
    if (slides.size() < 2) return tensor;
    const Winograd winograd(*product, slides[slides.size() - 2], slides.back());
    return winograd.is_faster(machine) ? winograd.result() : tensor;
  });
}

}  // namespace xlalite::rewrite
