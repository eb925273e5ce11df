// Pooling.
#include "ops/families/window.h"

namespace xlalite::ops {
namespace {

bool is_spatial(const graph::Node& node, const Dims& numbers) {
  return numbers.size() >= 2 && numbers[0] == 1 && (has_channels_first(node) ? numbers[1] : numbers.back()) == 1;
}

Window checked_window(OpContext& op, const Shape& input, const Dims& sizes, const Dims& strides) {
  const int rank = op.node().op.find("3D") == std::string::npos ? 4 : 5;
  op.require(std::ssize(input) == rank, "the input of shape {} must have rank {}", input, rank);
  if (!is_spatial(op.node(), sizes) || !is_spatial(op.node(), strides))
    throw Unsupported("it pools across the batch or the channels");
  Window window(op, input, sizes, strides);
  for (int axis = 0; axis < rank; ++axis) {
    // Our loops visit the padding and TensorFlow's do not.
    constexpr int64_t kSmallWindow = 8;
    if (!op.is_standalone() && !op.assume_non_negative(2 * input[axis] + kSmallWindow - sizes[axis])) {
      throw Unsupported("a window of {} cells is mostly padding", sizes[axis]);
    }
  }
  return window;
}

// An export raises the error that oneDNN's max pools have for an input that is shorter than the window.
void require_room_for_a_window(OpContext& op, const Window& window) {
  const DType type = op.output_type();
  const bool is_in_onednn = op.attribute<bool>(kRunsInOneDnn, false) && op.node().op != "MaxPoolV2" &&
                            op.attribute<std::string>("padding") == "VALID" &&
                            (type == DType::kF32 || type == DType::kBF16);
  op.require(!is_in_onednn || op.assume_source(window.output, window.input),
             "the window is larger than the input of shape {}", window.input);
}

// As in TensorFlow, a NaN is skipped, and no result is below the lowest finite number.
template <Window (*kWindowOf)(OpContext&, const Shape&)>
Results max_pool(OpContext& op) {
  const DType type = op.input(0).type();
  const Tensor x = converted(op.input(0), is_half(type) ? DType::kF32 : type);
  const Expr least =
      is_float(type) ? -cast(x.type(), ir::constant(Scalar::largest_finite(type))) : ir::constant(Scalar::lowest(type));
  const Window window = kWindowOf(op, x.shape());
  require_room_for_a_window(op, window);
  // On Arm, TensorFlow's vector loop passes a NaN on.
  const bool needs_numbers = op.is_for_arm() && is_float(type) && !op.is_standalone();
  const Tensor peak = window.folded(needs_numbers ? Op::kMax : Op::kMaxNumber, x, least);
  if (needs_numbers) op.check_ordinary(window.output, [&](const Indices& i) { return ~is_nan(peak(i)); });
  return ir::map(window.output,
                 [&](const Indices& i) { return cast(type, ir::apply(Op::kMaxNumber, {least, peak(i)})); });
}

Results avg_pool(OpContext& op) {
  const DType type = op.input(0).type();
  const Tensor x = converted(op.input(0), accumulation_type(type));
  const Window window = pooling_window(op, x.shape());
  const Tensor total = window.folded(Op::kAdd, x, ir::constant(x.type(), 0));
  // In three dimensions TensorFlow takes the lowest finite number for padding, and in some channels NaN too.
  if (x.rank() == 5 && !op.is_for_gpu())
    op.check_ordinary(window.output,
                      [&](const Indices& i) { return total(i) > Scalar::largest_finite(type).as_double() / -2; });
  return ir::map(window.output,
                 [&](const Indices& i) { return cast(type, total(i) / number(x.type(), window.cells_inside(i))); });
}

// What TensorFlow makes of a NaN here depends on its channel, so only it can give that answer.
Results max_pool_3d(OpContext& op) {
  if (op.is_for_gpu()) return max_pool<pooling_window>(op);  // cuDNN has one routine for both ranks.
  const Tensor x = converted(op.input(0), accumulation_type(op.output_type()));
  const Window window = pooling_window(op, x.shape());
  require_room_for_a_window(op, window);
  const Expr padding = -cast(x.type(), ir::constant(Scalar::largest_finite(op.output_type())));
  const Tensor peak = window.folded(Op::kMax, x, padding);
  op.check_ordinary(window.output, [&](const Indices& i) { return ~is_nan(peak(i)); });
  return converted(peak, op.output_type());
}

bool is_for_arm(const graph::Node& node) { return node.attribute<bool>(kIsForArm, false); }

constexpr OpRule kPoolingOps[] = {
    {"AvgPool", kWindow, kFloats, avg_pool, Work::kData, {}, {}, refuse_other_windows},
    with_rare_values({"AvgPool3D", kWindow, kFloats, avg_pool, Work::kData, {}, {}, refuse_other_windows}),
    with_rare_values(
        {"MaxPool", kWindow, kNumbers, max_pool<pooling_window>, Work::kData, {}, {}, refuse_other_windows},
        is_for_arm),
    with_rare_values({"MaxPool3D", kWindow, kFloats, max_pool_3d, Work::kData, {}, {}, refuse_other_windows}),
    with_rare_values(
        {"MaxPoolV2", kWindow, kNumbers, max_pool<pooling_window_v2>, Work::kData, {}, {1, 2}, refuse_other_windows},
        is_for_arm),
};

}  // namespace

Window pooling_window(OpContext& op, const Shape& input) {
  return checked_window(op, input, op.attribute<Dims>("ksize"), op.attribute<Dims>("strides"));
}

Window pooling_window_v2(OpContext& op, const Shape& input) {
  const int last = static_cast<int>(op.inputs().size()) - 1;
  op.input(last - 1, 1);
  op.input(last, 1);
  return checked_window(op, input, op.constants(last - 1), op.constants(last));
}

std::string refuse_other_windows(const graph::Node& node) {
  // TensorFlow's own kernels for CPUs reject that. On a GPU, Grappler puts them there.
  if (has_channels_first(node) && !graph::is_gpu(node.device)) return "its channels come first";
  const auto sizes = node.attribute<Dims>("ksize", Dims{1, 1});
  if (!is_spatial(node, sizes) || !is_spatial(node, node.attribute<Dims>("strides", Dims{1, 1}))) {
    return "it pools across the batch or the channels";
  }
  const auto paddings = node.attribute<Dims>("explicit_paddings", Dims());
  if (!paddings.empty() && node.attribute<std::string>("padding") != "EXPLICIT") return "it has two kinds of padding";
  for (size_t side = 0; side < std::min(paddings.size(), 2 * sizes.size()); ++side) {
    if (paddings[side] < 0 || paddings[side] >= sizes[side / 2]) return "its padding is negative or fills a window";
  }
  return "";
}

std::span<const OpRule> pooling_ops() { return kPoolingOps; }

}  // namespace xlalite::ops
