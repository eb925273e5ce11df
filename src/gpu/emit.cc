#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "gpu/passes.h"
#include "gpu/prelude.h"
#include "gpu/straight_code.h"
#include "ir/gpu_geometry.h"
#include "ir/rewrite.h"

namespace xlalite::gpu {
namespace {

using namespace ir;

// What a block of statements touches.
struct Uses {
  explicit Uses(const Block& block) { visit(block); }

  void visit(const Block& block) {
    for (const KernelStatement& statement : block) std::visit(*this, statement.what);
  }
  void operator()(const Loop& loop) {
    note(loop.axis.as_atom()->extent());
    visit(loop.body);
  }
  void operator()(const Reduction& reduction) {
    for (const Accumulator& accumulator : reduction.accumulators) note(accumulator.target);
    visit(reduction.body);
  }
  void operator()(const Store& store) {
    note(store.target);
    note(store.value);
  }
  void operator()(const Update& update) { note(update.value); }
  void operator()(const auto& /*other*/) { throw InternalError("a statement is for CPUs"); }

  void note(const Place& target) {
    types[target.buffer->id] = target.buffer.type();
    written.insert(target.buffer->id);
    note(target.offset);
  }
  void note(const Expr& value) {
    values.push_back(value);
    for (const Expr& node : nodes_in(value)) {
      if (node->op == Op::kLoad) types[*read.insert(node->source->id).first] = node.type();
      for (const Index& index : node->indices) note(index);
    }
  }
  void note(const Index& index) {
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.is_symbol()) symbols = std::max(symbols, atom.id + 1);
    });
  }

  std::vector<Expr> values;
  std::map<int, DType> types;
  std::set<int> read;
  std::set<int> written;
  int symbols = 0;
};

// A device function, which takes its buffers, the symbols, and its block among those of its launch.
class FunctionWriter {
 public:
  explicit FunctionWriter(const Kernel& kernel) : kernel_(kernel), uses_(kernel.body) {
    for (const Index& size : joined({extents_of(kernel.grid), kernel.scratch_bytes})) uses_.note(size);
    if (kernel.routine) {
      uses_.types = {{0, kernel.routine->second}, {1, DType::kI64}, {2, DType::kI32}};
      uses_.written = {2};
    }
  }

  int symbol_count() const { return uses_.symbols; }

  std::string write(const Hash& name) {
    std::vector<std::string> parameters;
    for (int id = 0; id < kernel_.arguments; ++id) {
      parameters.push_back(text("{}{} b{}", pointer_type(id), is_private(id) ? " __restrict__" : "", id));
    }
    if (!kernel_.scratch_bytes.empty()) parameters.emplace_back("char* overflow");
    lines_.open(text("INLINE void f{}({}, const i64* symbols, u32 block, u32 blocks)", name, join(parameters)));
    for (int id = 0; id < kernel_.arguments; ++id) lines_.add(text("__builtin_assume(__isGlobal(b{}));", id));
    for (int id = 0; id < uses_.symbols; ++id) lines_.add(text("const i64 s{0} = symbols[{0}];", id));
    write_tasks();
    lines_.close();
    return lines_.content();
  }

  std::string call(const Hash& name) const {
    std::string arguments;
    for (int id = 0; id < kernel_.arguments; ++id) arguments += text("({})own[{}], ", pointer_type(id), id);
    if (!kernel_.scratch_bytes.empty()) arguments += text("(char*)own[{}], ", kernel_.arguments);
    return text("f{}({}p.symbols, block, blocks);", name, arguments);
  }

 private:
  // Whether only this thread's accesses through this name matter. A result that a later loop reads may come from
  // another.
  bool is_private(int id) const {
    const auto shares = [&](const auto& pair) { return pair.first == id || pair.second == id; };
    return std::ranges::none_of(kernel_.overwrites, shares) && !(uses_.read.contains(id) && uses_.written.contains(id));
  }

  // The reads of a buffer may have folded away.
  std::string pointer_type(int id) const {
    const DType type = uses_.types.contains(id) ? uses_.types.at(id) : DType::kU8;
    return text("{}{}*", uses_.written.contains(id) ? "" : "const ", type);
  }

  void write_tasks() {
    const int teams = ir::teams_per_block(kernel_);
    lines_.add(text("const i32 lane = threadIdx.x % {0}, team = threadIdx.x / {0};", kernel_.team));
    lines_.add(text("const i64 first_task = (i64)block * {} + team;", teams));
    const Indices offsets = ir::scratch_offsets(kernel_);
    const bool may_overflow = !offsets.back().is_constant();
    StraightCode code(lines_);
    if (!kernel_.scratch_bytes.empty()) {
      const std::string bytes = code.index(offsets.back());
      lines_.add(text("char* scratch = {}shared_memory + team * {};",
                      may_overflow ? text("overflow ? overflow + first_task * {} : ", bytes) : "", bytes));
    }
    for (int id = kernel_.arguments; id < kernel_.buffer_count(); ++id)
      lines_.add(
          text("{0} b{1} = ({0})(scratch + {2});", pointer_type(id), id, code.index(offsets[id - kernel_.arguments])));

    const Shape extents = extents_of(kernel_.grid);
    const Index task = Index::axis(kMaxAxes - 1, element_count(extents));
    const std::string count = code.index(element_count(extents));
    // Memory that stands in for shared memory is for a bounded number of blocks, which then take turns.
    lines_.open(may_overflow ? text("for (i64 task = first_task; task < {}; task += (i64)blocks * {})", count, teams)
                             : text("if (const i64 task = first_task; task < {})", count));
    declare(task, "task");
    for (size_t at = 0; const Index& digit : unflatten(task, extents)) declare(kernel_.grid[at++], code.index(digit));
    if (kernel_.routine)
      lines_.add(text("top_k<{}>(b0 + task * b1[0], b1[0], b1[1], b2 + task * b1[1]);", kernel_.team));
    if (kernel_.team == 1) write(kernel_.body);
    for (size_t at = 0; at < kernel_.body.size() && kernel_.team > 1; ++at) {
      write(std::span(kernel_.body).subspan(at, 1));
      if (at + 1 < kernel_.body.size() || may_overflow) lines_.add(text("meet<{}>();", kernel_.team));
    }
    lines_.close();
  }

  void declare(const Index& axis, const std::string& value) {
    lines_.add(text("const {} {} = {};", index_type(axis), name_of(*axis.as_atom()), value));
  }

  void write(std::span<const KernelStatement> block) {
    while (!block.empty()) {
      const auto has_body = [](const KernelStatement& statement) {
        return std::holds_alternative<Loop>(statement.what) || std::holds_alternative<Reduction>(statement.what);
      };
      const auto count = static_cast<size_t>(std::ranges::find_if(block, has_body) - block.begin());
      if (count > 0) write_straight({block.begin(), block.begin() + static_cast<ptrdiff_t>(count)});
      if (const auto* loop = std::get_if<Loop>(&block[0].what)) write_loop(*loop);
      if (const auto* reduction = std::get_if<Reduction>(&block[0].what)) write_reduction(*reduction);
      block = block.subspan(std::max<size_t>(count, 1));
    }
  }

  void write_straight(const Block& block) {
    StraightCode code(lines_);
    code.prepare(Uses(block).values);
    std::vector<std::pair<Place, std::string>> stores;
    for (const KernelStatement& statement : block) {
      if (const auto* store = std::get_if<Store>(&statement.what)) {
        stores.emplace_back(store->target, code.value(store->value));
        continue;
      }
      const auto& [place, value] = std::get<Update>(statement.what);
      const std::array operands = {text("a{}", place), code.value(value)};
      lines_.add(text("a{} = {};", place,
                      operation_text(reduction_->accumulators[place].fold, value.type(), value.type(), operands)));
    }
    code.store(stores);
  }

  // Unrolling lets a thread have several loads in flight.
  void write_loop(const Loop& loop) {
    constexpr int kMostUnrolledCost = 500;
    constexpr int kMostCopies = 8;
    const Index& extent = loop.axis.as_atom()->extent();
    const int copies = std::clamp(kMostUnrolledCost / (2 * cost_of(Uses(loop.body).values) + 1), 1, kMostCopies);
    const auto write_body = [&](const std::string& head, const std::string& point) {
      lines_.open(head);
      declare(loop.axis, point);
      write(loop.body);
      lines_.close();
    };
    const std::string step = text("k{}", loop.axis.as_atom()->id);
    if (loop.lanes > 1 && extent.is_constant()) {
      const int64_t rounds = extent.constant_term() / loop.lanes;
      const int64_t rest = extent.constant_term() % loop.lanes;
      if (rounds > 0) {
        lines_.add(text("#pragma unroll {}", copies));
        write_body(text("for ({0} {1} = 0; {1} < {2}; ++{1})", index_type(extent), step, rounds),
                   text("{} * {} + lane", step, loop.lanes));
      }
      if (rest > 0) write_body(text("if (lane < {})", rest), text("{} + lane", rounds * loop.lanes));
      return;
    }
    const std::string end = StraightCode(lines_).index(extent);
    lines_.add(text("#pragma unroll {}", reduction_ != nullptr || loop.lanes > 1 ? std::min(copies, 4) : 1));
    write_body(text("for ({0} {1} = {2}; {1} < {3}; {1} += {4})", index_type(extent), step,
                    loop.lanes > 1 ? "lane" : "0", end, loop.lanes),
               step);
  }

  void write_reduction(const Reduction& reduction) {
    reduction_ = &reduction;
    lines_.open("");
    std::vector<std::pair<Place, std::string>> results;
    for (const auto& [fold, target] : reduction.accumulators) {
      const DType type = target.buffer.type();
      results.emplace_back(target, text("a{}", results.size()));
      lines_.add(text("{} {} = {};", type, results.back().second, constant_text(identity_of(fold, type).value())));
    }
    write(reduction.body);
    for (size_t place = 0; place < results.size() && kernel_.team > 1; ++place) {
      const auto& [fold, target] = reduction.accumulators[place];
      const DType type = target.buffer.type();
      lines_.add(text("a{0} = fold_team<{1}>(a{0}, []({2} a, {2} b) -> {2} {{ return {3}; }});", place, kernel_.team,
                      type, operation_text(fold, type, type, std::array<std::string, 2>{"a", "b"})));
    }
    lines_.open("if (lane == 0)");
    StraightCode(lines_).store(results);
    lines_.close();
    lines_.close();
    reduction_ = nullptr;
  }

  const Kernel& kernel_;
  Uses uses_;
  Lines lines_;
  const Reduction* reduction_ = nullptr;
};

// The kernel that a batch is launched as. Each block finds its member, and calls the function of that.
std::string entry_for(std::span<const ir::Launch> batch, std::span<const Hash> names, const std::string& entry) {
  std::map<std::string, std::string> labels;  // By call.
  size_t addresses = 0;
  int symbols = 1;
  for (size_t member = 0; member < batch.size(); ++member) {
    const FunctionWriter function(batch[member].kernel);
    labels[function.call(names[member])] += text("case {}: ", member);
    addresses += address_count(batch[member].kernel);
    symbols = std::max(symbols, function.symbol_count());
  }
  // The assembler spills registers to make room for more blocks, unless it is told that one will do.
  const bool has_few_threads = std::ranges::all_of(batch, [](const ir::Launch& launch) {
    return schedule::typical(launch.tasks) * launch.kernel.team <= int64_t{kBlock} * kBlock;
  });
  Lines lines;
  lines.add(text(
      "struct {}_parameters {{ struct {{ i64 end, start; }} members[{}]; void* addresses[{}]; i64 symbols[{}]; }};",
      entry, batch.size(), addresses, symbols));
  lines.open(
      text("extern \"C\" __global__ void __launch_bounds__({1}{2}) {0}(const __grid_constant__ {0}_parameters p)",
           entry, ir::threads_per_block(batch[0].kernel), has_few_threads ? ", 1" : ""));
  if (batch.size() == 1) {
    lines.add("const u32 block = blockIdx.x, blocks = gridDim.x;");
    lines.add("void* const* own = p.addresses;");
    lines.add(labels.begin()->first);
  } else {
    lines.add("u32 member = 0, first = 0;");
    lines.add("while (blockIdx.x >= p.members[member].end) first = p.members[member++].end;");
    lines.add("const u32 block = blockIdx.x - first, blocks = p.members[member].end - first;");
    lines.add("void* const* own = p.addresses + p.members[member].start;");
    lines.open("switch (member)");
    for (const auto& [call, cases] : labels) lines.add(text("{}return {}", cases, call));
    lines.close();
  }
  lines.close();
  return lines.content();
}

}  // namespace

std::string emit(const ir::Plan& plan, std::span<const Hash> names) {
  std::string source(kPrelude);
  HashSet functions;
  for (size_t at = 0; at < plan.launches.size(); ++at) {
    if (functions.insert(names[at])) source += FunctionWriter(plan.launches[at].kernel).write(names[at]);
  }
  std::set<std::string> entries;
  for (size_t at = 0; at < plan.launches.size();) {
    const std::span<const ir::Launch> batch = ir::batch_at(plan, at);
    const std::string entry = ir::entry_name(names, at, batch.size());
    if (entries.insert(entry).second) source += entry_for(batch, names.subspan(at), entry);
    at += batch.size();
  }
  return source;
}

}  // namespace xlalite::gpu
