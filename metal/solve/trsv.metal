// One step of L x = b for a vector: b1 -= L10 x0 for all the rows not yet solved, and then
// L11 x1 = b1 for the first 224 of them. L is read once, so a vector costs O(n^2).
//
// A threadgroup owns 224 rows of b1, and each of its lanes one row. The time is that of the first
// threadgroup's chain, so the memory goes to making that step long.
//
// Budget: 32 KB of threadgroup memory.

#include "common/grid.h"
#include "common/lanes.h"

namespace chol {

enum : int {
  kVectorSimdgroups = 7,  // as many padded blocks as fit 32 KB
  kVectorThreads = kVectorSimdgroups * kLanes,
};

struct TrsvArguments {
  Batch batch;
  View l;   // [L10 L11]
  View x0;  // the step before's result
  View b1;
  View x1;  // takes its place
  bool unit_diagonal;
};

// A block for each simdgroup, then two blocks' worth of solution, which take turns.
constant constexpr int kVectorBlockFloats = kVectorSimdgroups * kBlockFloats;
constant constexpr int kVectorFloats = kVectorBlockFloats + 2 * kBlock;

METAL_FUNC void trsv(const device float* l_in, const device float* b1, device float* x,
                     const constant TrsvArguments& p, uint3 group, threadgroup float* stage,
                     int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int top = int(group.x) * kVectorThreads + simdgroup * kBlock;
  const Window l = corner(open_input(l_in, x, p.batch, p.l, matrix), top, 0);
  const Window x0 = open_window(x, p.batch, p.x0, matrix);
  threadgroup float* block = stage + simdgroup * kBlockFloats;

  // Step s takes column block s. The first threadgroup goes on through L11, where each simdgroup
  // solves its diagonal block and hands the result to those below.
  const int known_steps = x0.rows / kBlock;
  const int steps = group.x == 0 ? ceil_div(l.cols, kBlock) : known_steps;
  const int own_step = known_steps + simdgroup;
  const int own_steps = l.rows > 0 ? min(own_step + 1, steps) : 0;

  float value = get(line_of(open_input(b1, x, p.batch, p.b1, matrix), top + lane), 0);
  const float diagonal = get(line_of(l, lane), own_step * kBlock + lane);
  const float reciprocal = reciprocal_of(diagonal, p.unit_diagonal);
  float sum = 0.0f;
  float ahead[kBlock] = {};
  float x_ahead = 0.0f;
  bool in_fours = false;
  // Step -1 only loads.
  NO_UNROLL
  for (int step = -1; step < steps; ++step) {
    threadgroup float* solved = stage + kVectorBlockFloats + (step & 1) * kBlock;
    const bool has_block = step >= 0 && step < own_steps;
    float known = x_ahead;
    if (has_block) store_threadgroup<kBlock>(block, ahead, l, in_fours, lane);
    if (step + 1 < own_steps) {
      const Window next = corner(with_rubbish_above(l), 0, (step + 1) * kBlock);
      in_fours = moves_in_fours<kBlock>(next);
      load_device<kBlock>(ahead, next, in_fours, lane);
      x_ahead = get(line_of(x0, (step + 1) * kBlock + lane), 0);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    float row[kBlock] = {};
    if (has_block) read_row<kBlock>(row, block + lane * kPitch);
    if (step == own_step) {
      value = solve_vector<kBlock>(row, reciprocal, value - sum, kBlock, lane);
      sum = 0.0f;
      solved[lane] = value;
    }
    if (step >= known_steps) {
      threadgroup_barrier(mem_flags::mem_threadgroup);
      known = solved[lane];
    } else {
      simdgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (has_block && step < own_step) sum += dot_across(row, known, kBlock);
  }
  put(x, line_of(open_window(x, p.batch, p.x1, matrix), top + lane), 0, value - sum);
}

}  // namespace chol

KERNEL(trsv, trsv, kVectorThreads, kVectorFloats);
