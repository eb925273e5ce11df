#include <algorithm>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// Below this depth a block costs more to enter than to sum. A stored border often makes blocks deeper.
constexpr int64_t kLeastDepth = 12;
// A padded convolution behind a transpose takes two views and some 30 atoms. Each view may multiply the atoms.
constexpr int kMostViews = 16;
constexpr size_t kMostAtomsOfProduct = 256;

bool only_moves_data(const Tensor& tensor) {
  if (tensor->kind != TensorKind::kMap) return false;
  Expr value = tensor->body;
  while (value->op == Op::kSelect && !value->operands[0]->reads_data && value->operands[2].is_constant())
    value = value->operands[1];
  return value->op == Op::kLoad && (value == tensor->body || !std::ranges::any_of(value->indices, &Index::reads_data));
}

// Without F16C, which came with wider vectors, x86 cannot widen an f16.
bool widens(const Tensor& tensor, const Machine& machine) {
  if (tensor->kind != TensorKind::kMap || tensor->body->op != Op::kCast) return false;
  const Expr& stored = tensor->body->operands[0];
  return stored->op == Op::kLoad && (stored.type() != DType::kF16 || machine.vector_bytes >= 32);
}

// The product, reading through the view, the border or the cast that is its operand.
std::optional<Product> looking_through(const Product& product, const Tensor& view, const Machine& machine) {
  if (!only_moves_data(view) && !(view == product.right->source && widens(view, machine))) return std::nullopt;
  const auto read = [&](const Tensor& source, const Indices& position, const Expr& guard) {
    return source == view ? body_at(source, position, guard) : load(source, position, guard);
  };
  const Expr body = Rewriter({.load = read})(product.tensor->body);
  if (count_atoms(body) > kMostAtomsOfProduct) return std::nullopt;
  const std::optional<Product> result = product_of(with_simple_axes(with_body(product.tensor, body)));
  // With the cast on its other side, it may have become a product of the transposes.
  if (!result || (view->body->op == Op::kCast && result->elements == product.elements)) return std::nullopt;
  const bool gains_border = result->left->operands[0] != product.left->operands[0];
  const int64_t least = gains_border ? kLeastDepth : std::min(points_of(product.depth()), kLeastDepth);
  return points_of(result->depth()) >= least ? result : std::nullopt;
}

// For each sum, the shape of a map that reads all of it in order. The two can be one kernel only in the same shape.
HashMap<Shape> shapes_of_readers(const Graph& graph) {
  HashMap<Shape> shapes;
  for (const Tensor& reader : tensors_in_order(graph)) {
    if (reader->kind != TensorKind::kMap) continue;
    for (const Expr& read : loads_in(reader->body)) {
      if (read->source->kind == TensorKind::kReduce && reads_in_order(reader, read))
        shapes.try_emplace(read->source.hash(), reader.shape());
    }
  }
  return shapes;
}

}  // namespace

Tensor through_views(const Tensor& tensor, const Machine& machine) {
  std::optional<Product> product = contraction_of(tensor) ? product_of(with_simple_axes(tensor)) : std::nullopt;
  if (!product) return tensor;
  for (const Expr Product::* side : {&Product::left, &Product::right}) {
    for (int views = 0; views < kMostViews; ++views) {
      const std::optional<Product> next = looking_through(*product, (*product.*side)->source, machine);
      if (!next) break;
      product = next;
    }
  }
  return product->tensor;
}

Graph find_products(const Graph& graph, const Machine& machine) {
  return rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor&) { return through_views(tensor, machine); });
}

Graph reshape_products(const Graph& graph, const Machine& /*machine*/) {
  const HashMap<Shape> shapes = shapes_of_readers(graph);
  return rewrite_tensors(graph, [&](const Tensor& tensor, const Tensor& original) {
    const auto wanted = shapes.find(original.hash());
    if (wanted == shapes.end() || !product_of(tensor)) return tensor;
    const auto term = [&](const Indices& i, const Indices& reduced) {
      return body_at(tensor, joined({reshape_position(i, wanted->second, tensor.shape()), reduced}));
    };
    const Tensor reshaped = with_simple_axes(reduce(Op::kAdd, wanted->second, extents_of(reduced_axes(tensor)), term));
    return product_of(reshaped) ? reshaped : tensor;
  });
}

}  // namespace xlalite::rewrite
