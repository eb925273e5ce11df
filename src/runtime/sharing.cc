#include "runtime/sharing.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/pool.h"

namespace xlalite::runtime {
namespace {

int64_t value_of(const ir::Index& index, const Dims& symbols) {
  return index.is_constant() ? index.constant_term() : evaluate(index, symbols);
}

double cycles_of(const ir::Launch& launch, const Dims& symbols) {
  return std::max(static_cast<double>(value_of(launch.work, symbols)) * launch.cycles_per_work, 1.0);
}

double elapsed_cycles(const SizedLaunch& launch) {
  const auto tasks = static_cast<double>(std::max<int64_t>(launch.tasks, 1));
  return launch.cycles / tasks * std::ceil(tasks / launch.threads);
}

}  // namespace

Sharing::Sharing(const ProgramLayout& layout, const Dims& symbols, int team_size)
    : launches(layout.plan.launches.size()), cycles_for_a_thread_(layout.costs.thread) {
  double all_cycles = 0;
  for (const ir::Launch& launch : layout.plan.launches)
    all_cycles += launch.is_resized ? layout.costs.team : cycles_of(launch, symbols);
  usable_threads_ = all_cycles < layout.costs.team ? 1 : team_size;
  size_t first = 0;  // Of the batch.
  for (size_t at = 0; at < launches.size(); ++at) {
    const ir::Launch& launch = layout.plan.launches[at];
    SizedLaunch& sized = launches[at];
    sized.first_scratch = scratch_bytes.size();
    scratch_bytes.resize(scratch_bytes.size() + launch.kernel.scratch_bytes.size());
    launch.is_resized ? (void)(sized.threads = team_size) : resize(sized, launch, symbols);
    sized.is_small =
        at < layout.plan.controlled && !launch.is_resized && sized.threads > 1 && sized.cycles < 2 * ir::Costs().thread;
    small_cycles += sized.is_small ? sized.cycles : 0;
    if (at > 0 && (!launch.joins_previous || std::max(sized.threads, launches[first].threads) >= usable_threads_)) {
      close_batch(std::span(launches).subspan(first, at - first));
      first = at;
    }
  }
  close_batch(std::span(launches).subspan(first));
}

void Sharing::resize(SizedLaunch& sized, const ir::Launch& launch, const Dims& symbols) {
  sized.tasks = value_of(launch.tasks, symbols);
  sized.cycles = cycles_of(launch, symbols);
  sized.threads = threads_for(sized.cycles, sized.tasks);
  sized.scratch_stride = 0;
  for (size_t at = sized.first_scratch; const ir::Index& bytes : launch.kernel.scratch_bytes)
    sized.scratch_stride += scratch_bytes[at++] = sized.tasks > 0 ? aligned(value_of(bytes, symbols)) : 0;
}

int Sharing::threads_for(double cycles, int64_t tasks) const {
  const double worth = cycles / cycles_for_a_thread_;
  return static_cast<int>(
      std::max(std::min({worth, static_cast<double>(tasks), static_cast<double>(usable_threads_)}), 1.0));
}

void Sharing::close_batch(std::span<SizedLaunch> batch) {
  int pieces = 0;
  int widest = 1;
  double cycles = 0;
  size_t stride = 0;
  for (SizedLaunch& member : batch) {
    member.first_piece = std::exchange(pieces, pieces + member.threads);
    widest = std::max(widest, member.threads);
    cycles += member.cycles;
    stride = std::max(stride, member.scratch_stride);
  }
  for (SizedLaunch& member : batch) member.scratch_stride = stride;
  const int threads = std::max(threads_for(cycles, pieces), widest);
  if (threads > widest) {
    batch[0].batch = static_cast<int>(batch.size());
    batch[0].batch_threads = threads;
  }
  most_threads = std::max(most_threads, threads);
  all_scratch_bytes = std::max(all_scratch_bytes, stride * threads);
}

Estimate estimate_of(const ProgramLayout& layout, const Dims& symbols, int team_size) {
  const std::vector<SizedLaunch> launches = Sharing(layout, symbols, team_size).launches;
  double all = 1;
  double serial = 0;
  double elapsed = 1;
  for (size_t at = 0; at < launches.size(); at += launches[at].batch) {
    if (layout.plan.launches[at].is_preparation) continue;
    const int threads = std::max(launches[at].threads, launches[at].batch_threads);
    double cycles = 0;
    double longest = 0;
    for (const SizedLaunch& member : std::span(launches).subspan(at, launches[at].batch)) {
      cycles += member.cycles;
      longest = std::max(longest, elapsed_cycles(member));
    }
    all += cycles;
    serial += threads == 1 ? cycles : 0;
    elapsed += std::max(longest, cycles / threads);
  }
  return {serial / all, all / elapsed};
}

}  // namespace xlalite::runtime
