#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "schedule/stitch.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

constexpr int64_t kCacheLineTile = 16;
// A product needs many rows at a time, so its tile may outgrow the second-level cache.
constexpr double kMostProductScratchBytes = 8 << 20;
// No cache holds a larger tensor, and the pool may not keep its pages.
constexpr double kHugeBytes = 32 << 20;

class Tiler {
 public:
  Tiler(std::vector<Stage>& stages, const Members& members, const Machine& machine)
      : stages_(stages),
        members_(members),
        machine_(machine),
        first_(stages[members[0]]),
        nests_(nests_of(stages, members)) {
    for (const int id : members) {
      if (stages[id].product) products_.push_back(&*stages[id].product);
    }
    count_traffic();
  }

  std::optional<Estimate> run() {
    products_.empty() ? try_rows() : try_blocks();
    // One task for all is right only for what cannot grow, or has nothing to share out.
    const auto is_fixed = [&](int id) { return element_count(stages_[id].tensor.shape()).is_constant(); };
    if (!best_ && std::ranges::all_of(members_, is_fixed)) consider({}, 1);
    return best_;
  }

 private:
  int64_t extent(int axis) const { return std::max<int64_t>(typical(first_.domain[axis]), 1); }

  // How many leading axes all members share, and read each other along.
  int shared_depth() const {
    const Shape& first = first_.tensor.shape();
    auto depth = std::ssize(first);
    for (const int id : members_) {
      depth = std::min(depth, std::ranges::mismatch(first, stages_[id].tensor.shape()).in1 - first.begin());
      depth = std::min<int64_t>(depth, std::max(stages_[id].first_branching_axis, 1));
      for (const Read& read : stages_[id].reads) {
        if (contains(members_, read.stage)) depth = std::min<int64_t>(depth, read.aligned_axes);
      }
    }
    return static_cast<int>(depth);
  }

  void count_traffic() {
    HashMap<double> operands;
    const auto move = [&](double bytes, double of_bytes) {
      memory_bytes_ += bytes;
      if (of_bytes > kHugeBytes && !products_.empty()) huge_bytes_ += bytes;
    };
    for (const Members& nest : nests_) {
      for (const int id : nest) {
        const double own = bytes_of(stages_[id].tensor);
        if (is_result(stages_[id], members_)) {
          move(own, own);
        } else if (is_result(stages_[id], nest)) {
          scratch_bytes_ += own;
        }
        for (const Read& read : stages_[id].reads) {
          if (contains(members_, read.stage) || (stages_[id].product && stays_in_cache(read.source, machine_)))
            continue;
          double& counted = operands[read.source.hash()];
          move(std::max(read.bytes - counted, 0.0), bytes_of(read.source));
          counted = std::max(counted, read.bytes);
        }
      }
    }
  }

  // A transpose that takes four lines from each row of its operand was a fifth faster than with one.
  int64_t tile_of_whole_lines(int axis) const {
    constexpr int64_t kLongTile = 4 * kCacheLineTile;
    const auto is_transposed = [&](const Access& access) {
      const bool has_parts =
          access.strides[axis] == 2 && first_.profile.extents.back() == 2 && access.strides.size() > 2;
      return access.kind == Access::Kind::kLoad && (access.strides[axis] == 1 || has_parts) &&
             access.strides.end()[has_parts ? -2 : -1] > kLongTile;
    };
    const bool has_tasks_enough = extent(axis) >= 4 * kLongTile * machine_.cores;
    return nests_.size() == 1 && has_tasks_enough && std::ranges::any_of(first_.profile.accesses, is_transposed)
               ? kLongTile
               : kCacheLineTile;
  }

  // Tiles of rows that fit the first-level cache.
  void try_rows() {
    double rows = 1;
    for (int depth = 1, deepest = shared_depth(); depth <= deepest; ++depth) {
      const auto length = static_cast<double>(extent(depth - 1));
      const double row_bytes = std::max((memory_bytes_ + scratch_bytes_) / (rows * length), 1.0);
      const auto fitting = static_cast<uint64_t>(static_cast<double>(machine_.l1_bytes) / 2 / row_bytes);
      const auto in_l1 = static_cast<int64_t>(std::bit_floor(std::max<uint64_t>(fitting, 1)));
      for (int64_t tile : {in_l1, std::max(in_l1, tile_of_whole_lines(depth - 1))}) {
        if (first_.domain[depth - 1].is_constant()) tile = std::min(tile, extent(depth - 1));
        consider({depth, tile}, rows * std::ceil(length / static_cast<double>(tile)));
      }
      rows *= length;
    }
  }

  // Blocks of some rows and some columns of the products.
  void try_blocks() {
    const int shared = shared_depth();
    const int deepest = std::min(shared, std::ranges::min(products_, {}, &Product::end_of_rows)->end_of_rows);
    double outer = 1;
    for (int depth = 1; depth <= deepest; outer *= static_cast<double>(extent(depth++ - 1))) {
      if (depth < deepest && has_open_matrix_in_task(depth)) continue;
      for (const int64_t tile : tiles_for(depth)) {
        const double tasks = outer * static_cast<double>(divided_up(extent(depth - 1), tile));
        consider({depth, tile}, tasks);
        for (int axis = depth; axis < shared; ++axis) {
          for (const int64_t strip : strips_for(axis))
            consider({depth, tile, axis, strip}, tasks * static_cast<double>(divided_up(extent(axis), strip)));
        }
      }
    }
  }

  // Scratch space for that would grow with the square of a size.
  bool has_open_matrix_in_task(int depth) const {
    return std::ranges::any_of(members_, [&](int id) {
      const Shape& shape = stages_[id].tensor.shape();
      return std::count_if(shape.begin() + depth, shape.end(), [](const Index& size) { return !size.is_constant(); }) >
             1;
    });
  }

  // Multiples of `unit` that cut the axis into equal pieces, with about these numbers of points.
  std::set<int64_t> steps_along(int axis, std::initializer_list<int64_t> targets, int64_t points_each,
                                int64_t unit) const {
    std::set<int64_t> steps;
    for (const int64_t target : targets) {
      const int64_t step = divided_up(std::max<int64_t>(target / points_each, 1), unit) * unit;
      const int64_t pieces = divided_up(extent(axis), step);
      if (!first_.domain[axis].is_constant()) {
        steps.insert(step);
        continue;
      }
      for (const int64_t count : {pieces, divided_up(pieces, machine_.cores) * machine_.cores})
        steps.insert(std::min(divided_up(divided_up(extent(axis), count), unit) * unit, extent(axis)));
    }
    return steps;
  }

  std::set<int64_t> tiles_for(int depth) const {
    const Product& product = *products_[0];
    std::set<int64_t> tiles =
        steps_along(depth - 1, {12, 24, 48, 72, 144, 288}, points_of(product.axes(depth, product.end_of_rows)), 1);
    if (depth <= product.first_row) tiles.insert(1);  // Products of a batch share no operand.
    return tiles;
  }

  // A strip holds whole panels of each product, or whole products of a batch.
  std::set<int64_t> strips_for(int axis) const {
    int64_t unit = 1;
    for (const Product* product : products_) {
      if (axis < product->end_of_rows || axis > product->first_column) return {};
      if (axis < product->first_column) continue;
      const Index inner = element_count(extents_of(tail(product->columns(), 1)));
      const int64_t panel = panel_of(*product, machine_);
      unit = std::lcm(unit, inner.is_constant() ? panel / std::gcd(panel, inner.constant_term()) : panel);
    }
    const Product& product = *products_[0];
    std::set<int64_t> strips =
        steps_along(axis, {32, 64, 128, 256, 512}, points_of(product.axes(axis + 1, product.tensor.rank())), unit);
    if (first_.domain[axis].is_constant()) strips.erase(extent(axis));
    return strips;
  }

  double cycles_per_task(Stage& stage, const Tiling& tiling) const {
    const auto [entry, is_new] =
        stage.cycles_per_task.try_emplace({tiling.depth, tiling.tile, tiling.strip_axis, tiling.strip});
    if (!is_new) return entry->second;
    Profile profile = stage.profile;
    if (tiling.strip_axis != Tiling::kNoAxis)
      profile.extents[tiling.strip_axis] = std::min(tiling.strip, extent(tiling.strip_axis));
    if (stage.product) {
      for (int axis = 0; axis < tiling.depth; ++axis) profile.extents[axis] = axis + 1 < tiling.depth ? 1 : tiling.tile;
      return entry->second = product_cycles(*stage.product, profile.extents, machine_);
    }
    if (tiling.depth > 0) profile = inner_part(profile, tiling.depth - 1, tiling.tile);
    // With no neighbours in its task, a window loads each term twice, and at a border has one chain of sums.
    constexpr double kLonelyWindow = 3;
    const int across = stage.tensor.rank() - 1;
    const bool is_lonely = stage.is_window && (tiling.depth > across || (tiling.depth == across && tiling.tile < 4));
    return entry->second = choose_vector_axis(collapsed(profile), machine_).cycles * (is_lonely ? kLonelyWindow : 1);
  }

  // For moving what the members share through the caches. Nothing if they cannot hold it.
  std::optional<double> cache_cycles(double tasks) const {
    const double bytes = products_.empty() ? memory_bytes_ + scratch_bytes_ : scratch_bytes_;
    const double footprint = nests_.size() > 1 ? bytes / tasks : 0;
    if (footprint <= static_cast<double>(machine_.l1_bytes)) return 0;
    if (footprint <= static_cast<double>(machine_.l2_bytes) / 2) return bytes * machine_.costs.l2_byte;
    if (products_.empty() || footprint > kMostProductScratchBytes) return std::nullopt;
    return bytes * machine_.costs.l3_byte;
  }

  // An open size that is small in the example, as a server's batch is, will be 1 in other calls.
  double tasks_of_a_small_call(const Tiling& tiling) const {
    const auto length = [&](int axis) {
      const ir::Atom* size = first_.domain[axis].as_atom();
      return size != nullptr && size->is_symbol() && size->example < extent(axis) ? 1 : extent(axis);
    };
    int64_t tasks = tiling.strip_axis == Tiling::kNoAxis ? 1 : divided_up(length(tiling.strip_axis), tiling.strip);
    for (int axis = 0; axis < tiling.depth; ++axis)
      tasks *= divided_up(length(axis), axis + 1 < tiling.depth ? 1 : tiling.tile);
    return static_cast<double>(tasks);
  }

  void consider(Tiling tiling, double tasks) {
    const std::optional<double> in_caches = cache_cycles(tasks);
    if (!in_caches) return;
    Tiling typical_part = tiling;
    if (!products_.empty() && tiling.depth > 0)
      typical_part.tile = divided_up(extent(tiling.depth - 1), divided_up(extent(tiling.depth - 1), tiling.tile));
    tiling.cycles =
        (memory_bytes_ + 2 * huge_bytes_) * machine_.costs.memory_byte + tasks * machine_.costs.task + *in_caches;
    for (const int id : members_) tiling.cycles += tasks * cycles_per_task(stages_[id], typical_part);
    const auto busy_cores = [&](double count) { return count / std::ceil(count / machine_.cores); };
    const double cores = std::min((busy_cores(tasks) + busy_cores(tasks_of_a_small_call(tiling))) / 2,
                                  std::max(tiling.cycles / machine_.costs.thread, 1.0));
    // Only a tensor beyond the caches of all cores has to come through what they share.
    const bool is_from_memory = memory_bytes_ > static_cast<double>(machine_.l2_bytes) * machine_.cores;
    double elapsed =
        machine_.costs.kernel +
        machine_.elapsed(tiling.cycles, is_from_memory ? memory_bytes_ * machine_.costs.memory_byte : 0, cores);
    // Cores seldom run at one speed, and the faster then waits for a part of a task.
    constexpr double kWaitedPart = 0.1;
    const bool is_one_chunk = machine_.repeats && tiling.cycles / cores < machine_.costs.chunk;
    if (!products_.empty() && cores > 1 && !is_one_chunk) elapsed += kWaitedPart * tiling.cycles / tasks;
    if (!best_ || elapsed < best_->elapsed) best_ = Estimate{tiling, elapsed};
  }

  std::vector<Stage>& stages_;
  const Members& members_;
  const Machine& machine_;
  const Stage& first_;
  std::vector<Members> nests_;
  std::vector<const Product*> products_;
  double memory_bytes_ = 0;  // What the kernel's neighbours share with it.
  double huge_bytes_ = 0;
  double scratch_bytes_ = 0;
  std::optional<Estimate> best_;
};

}  // namespace

std::optional<Estimate> best_tiling(std::vector<Stage>& stages, const Members& members, const Machine& machine) {
  if (!std::ranges::all_of(members, [&](int id) { return stages[id].tensor->has_free_loops(); })) return std::nullopt;
  if (std::ranges::any_of(members, [&](int id) { return stages[id].is_skinny; }))
    return tiling_of_skinny_products(stages, members, machine);
  return Tiler(stages, members, machine).run();
}

}  // namespace xlalite::schedule
