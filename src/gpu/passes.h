// Turns the tensor IR into launches of kernels for a GPU (ir/gpu_geometry.h), and those into CUDA C++. The examples use
// the notation of docs/ir.md, with names for the buffers. All their elements are f32.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "ir/plan.h"
#include "schedule/schedule.h"

namespace xlalite::gpu {

// Which threads work together on a fusion.
struct Teams {
  int depth = 0;  // The outer axes, of which each point is a task.
  int size = 1;
};

// Lists the tensors that one nest computes for a later one, and for nothing else.
std::vector<ir::Tensor> kept_on_chip(const schedule::Fusion& fusion);

// Chooses the teams for a fusion. Returns nothing if its nests cannot be one kernel.
std::optional<Teams> teams_for(const schedule::Fusion& fusion);

// Estimates the stages as one kernel, for the stitcher. Time counts in bytes that the memory could have moved.
std::optional<schedule::Estimate> estimate(std::vector<schedule::Stage>& stages, const schedule::Members& members);

// Sets the kernel's grid and body to the loops of one nest, with a thread for each result or for a few neighbouring
// ones. Neighbours let a thread load and store 128 bits at a time.
//
//   for i < 1024:  y[i] = exp(x[i])
// becomes
//   parallel [t < 256]
//     y[4 * t] = exp(x[4 * t]);  ...;  y[4 * t + 3] = exp(x[4 * t + 3])
void schedule_by_threads(const schedule::FlatNest& nest, ir::Kernel& kernel);

// Sets the kernel's grid and body for a nest that reads across the rows that it writes, and returns false for any other
// nest. The elements pass through a tile in shared memory, so that neighbouring threads read and write neighbours.
//
//   for i < 64, j < 64:  y[64 * i + j] = x[i + 64 * j]
// becomes, with row = cell / 32 and column = cell % 32,
//   parallel [a < 2, b < 2]
//     for cell < 1024 by 256 masked lanes
//       tile[33 * row + column] = x[32 * a + column + 64 * (32 * b + row)]
//     for cell < 1024 by 256 masked lanes
//       y[64 * (32 * a + row) + 32 * b + column] = tile[33 * column + row]
bool schedule_transpose(const schedule::FlatNest& nest, ir::Kernel& kernel);

// Shares a nest's work for one point of the grid among the threads of the kernel's team. The nest's first axes are
// those of the grid.
//
//   reduce add into y[i]
//     for j < 512:  update 0 with x[512 * i + j]
// becomes, for a grid along i and a team of 32,
//   reduce add into y[i]
//     for j < 128 by 32 masked lanes
//       update 0 with x[512 * i + 4 * j];  ...;  update 0 with x[512 * i + 4 * j + 3]
ir::Block share_in_team(const schedule::FlatNest& nest, const ir::Kernel& kernel);

// Turns a fusion into a kernel with one of the three functions above, or into the routine for top_k. Throws Unsupported
// for a scan or a scatter.
schedule::Scheduled schedule(const schedule::Fusion& fusion);

// Writes a plan as CUDA C++, with a device function for each kernel and an entry for each batch of launches.
//
//   parallel [i < 1000]
//     y[i] = ...
// becomes
//   INLINE void f7f(const f32* __restrict__ b0, f32* __restrict__ b1, const i64* symbols, u32 block, u32 blocks) {
//     ...
//     if (const i64 task = first_task; task < 1000) { ... }
//   }
//   extern "C" __global__ void ... { ...; f7f((const f32*)own[0], (f32*)own[1], p.symbols, block, blocks); }
//
// The text holds numbers and names of our own, and nothing of the user's. `names` has the content of each launch's
// kernel. Equal kernels are written once.
std::string emit(const ir::Plan& plan, std::span<const Hash> names);

}  // namespace xlalite::gpu
