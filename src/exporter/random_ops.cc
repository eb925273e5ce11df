#include "exporter/random_ops.h"

#include <algorithm>
#include <cmath>

#include "bridge/variables.h"

namespace xlalite::exporter {
namespace {

using graph::Graph;
using graph::Node;
using graph::Port;
using Served = model::ServedOp::Kind;

constexpr int64_t kPhiloxAlgorithm = 1;
constexpr int64_t kAnyAlgorithm = 3;
// The plug-in has split this off the uniform and normal ops of floats. It gives their key and counter.
constexpr std::string_view kStreamOp = "_XlaliteRandomStream";
constexpr std::string_view kOpsWithStreams[] = {
    kStreamOp, "Multinomial", "RandomShuffle", "RandomStandardNormal", "RandomUniformInt", "TruncatedNormal"};

struct Philox {
  Port key;
  Port counter;
};

// Returns the state before the skip. The counter is 128 bits long.
Port skip_blocks(NodeEditor& edit, Port variable, Port blocks) {
  const Port state = edit.read(variable, DType::kI64);
  const Port low = edit.cast(edit.slice(state, 0, 1), DType::kU64);
  const Port next = edit.apply("AddV2", {low, edit.cast(blocks, DType::kU64)});
  const Port carry = edit.cast(edit.add("Less", {next, low}, DType::kBool), DType::kI64);
  const Port high = edit.apply("AddV2", {edit.slice(state, 1, 1), carry});
  edit.assign(variable, edit.apply("ConcatV2", {edit.cast(next, DType::kI64), high, edit.slice(state, 2, -1),
                                                edit.integer(DType::kI32, 0)}));
  return state;
}

Philox reserve_blocks(NodeEditor& edit, Port stream, Port blocks) {
  const Port state = edit.cast(skip_blocks(edit, stream, blocks), DType::kU64);
  return {edit.slice(state, 2, 1), edit.slice(state, 0, 2)};
}

// TensorFlow reserves 256 blocks for each number, and uses the first few.
Port blocks_for_numbers(NodeEditor& edit, Port count) {
  return edit.apply("Mul", {edit.cast(count, DType::kI64), edit.integer(DType::kI64, 256)});
}

Port quarters_of(NodeEditor& edit, Port count, int64_t added) {
  return edit.apply("FloorDiv",
                    {edit.apply("AddV2", {count, edit.integer(DType::kI64, added)}), edit.integer(DType::kI64, 4)});
}

Philox of_seed(NodeEditor& edit, Port seed) {
  const Ports parts = edit.add_several("StatelessRandomGetKeyCounter", {seed}, {DType::kU64, DType::kU64});
  return {parts[0], parts[1]};
}

Port drawn(NodeEditor& edit, std::string op, Port shape, Philox philox, DType type, const Ports& bounds = {}) {
  Ports inputs = {shape, philox.key, philox.counter, edit.integer(DType::kI32, kPhiloxAlgorithm)};
  inputs.insert(inputs.end(), bounds.begin(), bounds.end());
  return edit.add(std::move(op), std::move(inputs), type);
}

Port truncated_normals(NodeEditor& edit, Philox philox) {
  const Port shaped = edit.add("Fill", {edit.input(0), edit.integer(DType::kU8, 0)}, DType::kU8);
  const DType type = edit.output_type() == DType::kF64 ? DType::kF64 : DType::kF32;
  return edit.cast(edit.serve({Served::kTruncatedNormal, type}, {shaped, philox.key, philox.counter}),
                   edit.output_type());
}

Ports sizes_of_logits(NodeEditor& edit) {
  return edit.add_several("Unpack", {edit.shape_of(edit.input(0))}, {DType::kI64, DType::kI64}, {{"num", int64_t{2}}});
}

// Finds uniform doubles among the running sums of each row's weights. A logit that is not finite has no weight.
Port categories(NodeEditor& edit, Philox philox) {
  const Ports sizes = sizes_of_logits(edit);
  edit.require(edit.add("Greater", {sizes[1], edit.integer(DType::kI64, 0)}, DType::kBool));
  const Port axis = edit.integer(DType::kI32, 1);
  const auto peak_of = [&](Port rows) { return edit.add("Max", {rows, axis}, DType::kF64, {{"keep_dims", true}}); };
  const Port logits = edit.cast(edit.input(0), DType::kF64);
  const Port is_finite = edit.add("IsFinite", {logits}, DType::kBool);
  const auto if_finite = [&](Port value, double otherwise) {
    return edit.add("SelectV2", {is_finite, value, edit.constant(Literal(DType::kF64, {}, &otherwise))}, DType::kF64);
  };
  const Port weights = edit.apply("Exp", {edit.apply("Sub", {logits, peak_of(if_finite(logits, -HUGE_VAL))})});
  const Port totals = edit.apply("Cumsum", {if_finite(weights, 0), axis});
  const Port shape = edit.apply("Pack", {sizes[0], edit.cast(edit.input(1), DType::kI64)});
  const Port uniforms = drawn(edit, "StatelessRandomUniformV2", shape, philox, DType::kF64);
  return edit.add("UpperBound", {totals, edit.apply("Mul", {uniforms, peak_of(totals)})}, edit.output_type());
}

Port shuffled(NodeEditor& edit, Philox philox) {
  const Port rows = edit.slice(edit.shape_of(edit.input(0)), 0, 1);
  const Port words = drawn(edit, "StatelessRandomUniformFullIntV2", rows, philox, DType::kU32);
  return edit.apply("Gather", {edit.input(0), edit.serve({Served::kPermutation, DType::kI64}, {words})});
}

Ports with_stream(NodeEditor& edit, Port stream) {
  const std::string& op = edit.node().op;
  if (op == "Multinomial") {
    // A row's samples are rounded up to fours, and each counts as two numbers.
    const Port fours = quarters_of(edit, edit.cast(edit.input(1), DType::kI64), 3);
    const Port count =
        edit.apply("Mul", {edit.apply("Mul", {fours, edit.integer(DType::kI64, 8)}), sizes_of_logits(edit)[0]});
    return {categories(edit, reserve_blocks(edit, stream, blocks_for_numbers(edit, count)))};
  }
  if (op == "RandomShuffle") {
    // It takes a word for each row but the last, and none for an empty tensor.
    const Port shape = edit.shape_of(edit.input(0));
    const Port rows = edit.apply("Minimum", {edit.product(edit.slice(shape, 0, 1)), edit.product(shape)});
    return {shuffled(edit, reserve_blocks(edit, stream, quarters_of(edit, rows, 2)))};
  }
  const Port shape = edit.input(0);
  const Philox philox =
      reserve_blocks(edit, stream, blocks_for_numbers(edit, edit.product(edit.cast(shape, DType::kI64))));
  if (op == kStreamOp) return {philox.key, philox.counter};
  if (op == "TruncatedNormal") return {truncated_normals(edit, philox)};
  if (op == "RandomStandardNormal") return {drawn(edit, "StatelessRandomNormalV2", shape, philox, edit.output_type())};
  return {
      drawn(edit, "StatelessRandomUniformIntV2", shape, philox, edit.output_type(), {edit.input(1), edit.input(2)})};
}

// TensorFlow has no other algorithm on a CPU. The op that gives the best one gives that too.
bool is_philox(const NodeEditor& edit, int place) {
  const Node& source = edit.graph()[bridge::origin_of(edit.graph(), edit.input(place)).node];
  if (source.op != "Const") return source.op.starts_with("StatelessRandomGet");
  const auto value = source.attribute<Literal>("value", Literal());
  return value.size() == 1 && (value.at(0).as_int() == kPhiloxAlgorithm || value.at(0).as_int() == kAnyAlgorithm);
}

std::optional<Port> without_stream(NodeEditor& edit) {
  const std::string& op = edit.node().op;
  if (op == "RngReadAndSkip" && is_philox(edit, 1))
    return edit.slice(skip_blocks(edit, edit.input(0), blocks_for_numbers(edit, edit.input(2))), 0, 3);
  if (op == "StatelessMultinomial") return categories(edit, of_seed(edit, edit.input(2)));
  if (op == "StatelessShuffle" && is_philox(edit, 3)) return shuffled(edit, {edit.input(1), edit.input(2)});
  if (op == "StatelessTruncatedNormal") return truncated_normals(edit, of_seed(edit, edit.input(1)));
  if (op == "StatelessTruncatedNormalV2" && is_philox(edit, 3))
    return truncated_normals(edit, {edit.input(1), edit.input(2)});
  return std::nullopt;
}

bool has_stream(const Node& node) { return std::ranges::count(kOpsWithStreams, node.op) > 0; }

int streams_in(const Graph& function);

int streams_inside(const Node& node) {
  int count = 0;
  for (const auto& function : node.functions) count += streams_in(*function);
  return count;
}

int streams_in(const Graph& function) {
  int count = 0;
  for (const Node& node : function.nodes) count += has_stream(node) ? 1 : streams_inside(node);
  return count;
}

RandomStream stream_for(const Node& node) {
  const std::array<int64_t, 3> start = {0, node.attribute<int64_t>("seed2"), node.attribute<int64_t>("seed")};
  return {node.op == kStreamOp ? node.name.substr(0, node.name.rfind('/')) : node.name,
          Literal(DType::kI64, {3}, start.data()), start[1] != 0 || start[2] != 0};
}

// Streams are numbered as their ops are met, so those of one loop or branch are neighbours.
class StreamThreader {
 public:
  explicit StreamThreader(ServedOps& served) : served_(served) {}

  // The function gets the `count` streams from `first` on as arguments, and a loop's body gives them back.
  void run(Graph& function, int first, int count, bool is_body) {
    const graph::ValueType handle{.shape = Dims{3}, .kind = graph::ValueType::Kind::kHandle};
    const int nodes = function.size();
    const auto arguments = std::ssize(border_of(function, "_Arg"));
    Ports handles;
    for (int64_t index = arguments; index < arguments + count; ++index) {
      const Node border{
          .name = text("stream_{}", index), .op = "_Arg", .attributes = {{"index", index}}, .is_stateful = true};
      handles.push_back({function.size(), 0});
      function.nodes.emplace_back(border).outputs = {handle};
      if (!is_body) continue;
      function.nodes.emplace_back(border).op = "_Retval";
      function.nodes.back().inputs = {handles.back()};
    }
    for (Node& node : std::span(function.nodes).first(nodes)) {
      const auto own = static_cast<int>(streams.size());
      if (has_stream(node)) streams.push_back(stream_for(node));
      const int inner = streams_inside(node);
      const bool is_loop = bridge::is_loop(node);
      int place = 0;
      edit_functions(node, [&](Graph& called) { run(called, own, inner, is_loop && place++ == 1); });
      for (int stream = own; stream < std::ssize(streams); ++stream) {
        node.inputs.push_back(handles.at(stream - first));
        if (is_loop) node.outputs.push_back(handle);
      }
    }
    if (count > 0) function = sorted(std::move(function));
    edit_nodes(function, served_, [](NodeEditor& edit) -> std::optional<Ports> {
      if (has_stream(edit.node())) return with_stream(edit, edit.node().inputs.back());
      const std::optional<Port> result = without_stream(edit);
      return result ? std::optional(Ports{*result}) : std::nullopt;
    });
  }

  std::vector<RandomStream> streams;

 private:
  ServedOps& served_;
};

}  // namespace

std::vector<RandomStream> give_random_ops_variables(Graph& function, ServedOps& served) {
  StreamThreader threader(served);
  threader.run(function, 0, streams_in(function), /*is_body=*/false);
  return std::move(threader.streams);
}

}  // namespace xlalite::exporter
