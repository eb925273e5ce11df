// Ops that move blocks of an image to the batch or the channels, and back. Dilated convolutions are built on them.
#include <algorithm>

#include "ops/core/helpers.h"
#include "ops/families/window.h"

namespace xlalite::ops {
namespace {

struct Blocks {
  explicit Blocks(OpContext& op) {
    constexpr size_t kMostAxes = 4;  // TensorFlow has no kernel for more.
    op.input(1, 1);
    const Dims given = op.constants(1);
    op.require(!given.empty() && given.size() <= kMostAxes && std::ssize(given) < op.input(0).rank() &&
                   std::ranges::min(given) > 0,
               "the blocks [{}] do not fit the shape {}", join(given), op.input(0).shape());
    op.require(op.is_standalone() || op.assume_elements(op.input(0).shape()), "the input is empty");
    sizes.assign(given.begin(), given.end());
    op.require_equal(op.input(2).shape(), {std::ssize(given), 2}, "the shape of the borders and [axes, 2]");
    borders = op.sizes(2);
    for (const Index& border : borders) op.require(op.assume_non_negative(border), "a border is {}", example(border));
  }

  Shape sizes;
  Indices borders;  // Before and behind each axis.
};

Index whole_quotient(OpContext& op, const Index& size, const Index& divisor) {
  op.require(op.assume_equal(floor_mod(size, divisor), 0), "{} is no multiple of {}", example(size), example(divisor));
  return op.dimension(floor_div(size, divisor));
}

Results space_to_batch(OpContext& op) {
  const Tensor& x = op.input(0);
  const Blocks blocks(op);
  Shape shape = with(x.shape(), 0, x.dim(0) * element_count(blocks.sizes));
  for (size_t k = 0; k < blocks.sizes.size(); ++k)
    shape[k + 1] =
        whole_quotient(op, blocks.borders[2 * k] + shape[k + 1] + blocks.borders[2 * k + 1], blocks.sizes[k]);
  if (ir::is_empty(x.shape())) return filled(shape, ir::constant(x.type(), 0));
  return ir::map(shape, [&](Indices i) {
    const Indices digits = unflatten(i[0], joined({blocks.sizes, {x.dim(0)}}));
    i[0] = digits.back();
    for (size_t k = 0; k < blocks.sizes.size(); ++k)
      i[k + 1] = i[k + 1] * blocks.sizes[k] + digits[k] - blocks.borders[2 * k];
    return element_or(x, i, ir::constant(x.type(), 0));
  });
}

Results batch_to_space(OpContext& op) {
  const Tensor& x = op.input(0);
  const Blocks blocks(op);
  Shape shape = with(x.shape(), 0, whole_quotient(op, x.dim(0), element_count(blocks.sizes)));
  for (size_t k = 0; k < blocks.sizes.size(); ++k)
    shape[k + 1] = op.dimension(shape[k + 1] * blocks.sizes[k] - blocks.borders[2 * k] - blocks.borders[2 * k + 1]);
  return ir::map(shape, [&](Indices i) {
    Indices digits;
    for (size_t k = 0; k < blocks.sizes.size(); ++k) {
      digits.push_back(floor_mod(i[k + 1] + blocks.borders[2 * k], blocks.sizes[k]));
      i[k + 1] = floor_div(i[k + 1] + blocks.borders[2 * k], blocks.sizes[k]);
    }
    return x(with(i, 0, flat_offset(digits, blocks.sizes) * shape[0] + i[0]));
  });
}

Results depth_to_space(OpContext& op) {
  const Tensor& x = op.input(0, 4);
  const auto block = op.attribute<int64_t>("block_size");
  const Index depth = whole_quotient(op, x.dim(3), Index(block) * block);
  return ir::map({x.dim(0), x.dim(1) * block, x.dim(2) * block, depth}, [&](const Indices& i) {
    const Index cell = floor_mod(i[1], block) * block + floor_mod(i[2], block);
    return x({i[0], floor_div(i[1], block), floor_div(i[2], block), cell * depth + i[3]});
  });
}

Results space_to_depth(OpContext& op) {
  const Tensor& x = op.input(0, 4);
  const auto block = op.attribute<int64_t>("block_size");
  const Shape shape = {x.dim(0), whole_quotient(op, x.dim(1), block), whole_quotient(op, x.dim(2), block),
                       x.dim(3) * block * block};
  return ir::map(shape, [&](const Indices& i) {
    const Indices digits = unflatten(i[3], {{block, block, x.dim(3)}});
    return x({i[0], i[1] * block + digits[0], i[2] * block + digits[1], digits[2]});
  });
}

// Puts the cells of each window into the channels, row by row. Cells outside the image are 0.
Results image_patches(OpContext& op) {
  const Tensor& x = op.input(0, 4);
  const auto cells = op.attribute<Dims>("ksizes");
  const auto rates = op.attribute<Dims>("rates");
  const auto span = [&](int axis) { return (cells[axis] - 1) * rates[axis] + 1; };
  const Window window(op, x.shape(), {1, span(1), span(2), 1}, op.attribute<Dims>("strides"));
  const Shape patch = {cells[1], cells[2], x.dim(3)};
  const Shape shape = with(window.output, 3, element_count(patch));
  const Expr zero = ir::constant(x.type(), 0);
  if (ir::is_empty(shape)) return filled(shape, zero);
  const Tensor patches = ir::map(joined({part(shape, 0, 3), patch}), [&](const Indices& i) {
    const auto along = [&](int axis) {
      return i[axis] * window.strides[axis] + i[axis + 2] * rates[axis] - window.before[axis];
    };
    return element_or(x, {i[0], along(1), along(2), i[5]}, zero);
  });
  return reshaped(patches, shape);
}

std::string refuse_other_patches(const graph::Node& node) {
  for (const char* name : {"ksizes", "strides", "rates"}) {
    const auto numbers = node.attribute<Dims>(name);
    if (numbers.size() != 4 || numbers[0] != 1 || numbers[3] != 1) return "its patches are not over rows and columns";
    // With this bound, the span of a patch fits the 32 bits in which TensorFlow's kernel takes these numbers.
    constexpr int64_t kMost = 1 << 15;
    if (std::ranges::min(numbers) < 1 || std::ranges::max(numbers) > kMost)
      return text("its {} are not from 1 to {}", name, kMost);
  }
  return "";
}

std::string refuse_other_layouts(const graph::Node& node) {
  return node.attribute<std::string>("data_format", "NHWC") == "NHWC" ? "" : "its channels come first";
}

constexpr OpRule kBlockOps[] = {
    {"BatchToSpaceND", kNoCategory, kNumbers, batch_to_space, Work::kData, {2}, {1}},
    {"DepthToSpace", kNoCategory, kAnyType, depth_to_space, Work::kData, {}, {}, refuse_other_layouts},
    {"ExtractImagePatches", kNoCategory, kNumbers, image_patches, Work::kData, {}, {}, refuse_other_patches},
    {"SpaceToBatchND", kNoCategory, kNumbers, space_to_batch, Work::kData, {2}, {1}},
    {"SpaceToDepth", kNoCategory, kAnyType, space_to_depth, Work::kData, {}, {}, refuse_other_layouts},
};

}  // namespace

std::span<const OpRule> block_ops() { return kBlockOps; }

}  // namespace xlalite::ops
