// One step of L X = B for a few columns: B1 -= L10 X0 for all the rows not yet solved, and then
// L11 X1 = B1 for the first 192 of them. L is read once for every 32 columns.
//
// A threadgroup owns 192 rows of up to 32 columns of B1, and each of its simdgroups a block. A lane
// has one of `width` columns, and every (32 / width)-th row of the block, so few columns cost
// little.
//
// Budget: 32 KB of threadgroup memory.

#include "common/grid.h"
#include "common/lanes.h"

namespace chol {

enum : int {
  kNarrowSimdgroups = 6,  // a block for each and one to spare fit 32 KB
  kNarrowThreads = kNarrowSimdgroups * kLanes,
};

struct TrsmNarrowArguments {
  Batch batch;
  View l;   // [L10 L11]
  View x0;  // the step before's result
  View b1;
  View x1;    // takes its place
  int width;  // 8, 16 or 32
  bool unit_diagonal;
};

// Solves with the diagonal block in `block`, and replaces it with the solution, a row for each
// column. `spare` is where the lanes' `values` meet.
template <int Width>
METAL_FUNC void solve_narrow_block(threadgroup float* block, threadgroup float* spare,
                                   thread float* values, float reciprocal, int rows, int lane) {
  const int at = lane % Width * kPitch;
  block[lane * kPitch + kBlock] = reciprocal;
  UNROLL
  for (int j = 0; j < Width; ++j) spare[at + lane / Width + j * (kLanes / Width)] = values[j];
  simdgroup_barrier(mem_flags::mem_threadgroup);
  float column[kBlock];
  read_row<kBlock>(column, spare + at);
  substitute_row(column, block, rows);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  if (lane < Width) write_row<kBlock>(block + at, column);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  UNROLL
  for (int j = 0; j < Width; ++j) values[j] = block[at + lane / Width + j * (kLanes / Width)];
}

// A lane's entries of a block of B1 or X1, as a line.
template <int Width>
METAL_FUNC Line narrow_share(Window w, int top, int col, int lane) {
  const int gap = kLanes / Width;
  Window share = flipped(corner(w, top + lane / Width, col));
  share.col_stride *= gap;
  share.cols = ceil_div(share.cols, gap);
  return line_of(share, 0);
}

// At the full width, reading B1 and X0 ahead would take more than a thread's 128 registers.
METAL_FUNC bool reads_ahead(int width) {
  return width < kBlock;
}

template <int Width>
METAL_FUNC void add_given(thread float* sums, thread float* given, Line b) {
  if (!reads_ahead(Width)) get_run<Width, 2>(given, b);
  UNROLL
  for (int j = 0; j < Width; ++j) sums[j] += given[j];
}

template <int Width>
METAL_FUNC void trsm_narrow_of_width(const device float* l_in, const device float* b1,
                                     device float* x, const constant TrsmNarrowArguments& p,
                                     uint3 group, threadgroup float* stage, int simdgroup,
                                     int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int across = ceil_div(p.x1.cols, Width);
  const int col = int(group.x) % across * Width + lane % Width;
  const int group_top = int(group.x) / across * kNarrowThreads;
  const int top = group_top + simdgroup * kBlock;
  const Window l = corner(open_input(l_in, x, p.batch, p.l, matrix), top, 0);
  const Window x0 = flipped(open_window(x, p.batch, p.x0, matrix));
  threadgroup float* block = stage + simdgroup * kBlockFloats;

  // The steps are those of trsv.
  const int known_steps = x0.cols / kBlock;
  const int steps = group_top == 0 ? ceil_div(l.cols, kBlock) : known_steps;
  const int own_step = known_steps + simdgroup;
  const int own_steps = l.rows > 0 ? min(own_step + 1, steps) : 0;

  const Line b = narrow_share<Width>(open_input(b1, x, p.batch, p.b1, matrix), top, col, lane);
  float given[Width] = {};
  if (reads_ahead(Width)) get_run<Width, 2>(given, b);
  const float diagonal = get(line_of(l, lane), own_step * kBlock + lane);
  const float reciprocal = reciprocal_of(diagonal, p.unit_diagonal);
  // The products are summed from zero, and meet B1 once.
  float sums[Width] = {};
  float ahead[kBlock] = {};
  bool in_fours = false;
  NO_UNROLL
  for (int step = -1; step < steps; ++step) {
    const bool has_block = step >= 0 && step < own_steps;
    float known[kBlock] = {};
    const Line x_block = line_of(corner(x0, 0, step * kBlock), col);
    if (reads_ahead(Width) && has_block && step < known_steps) get_run<kBlock, 2>(known, x_block);
    if (has_block) store_threadgroup<kBlock>(block, ahead, l, in_fours, lane);
    if (step + 1 < own_steps) {
      const Window next = corner(with_rubbish_above(l), 0, (step + 1) * kBlock);
      in_fours = moves_in_fours<kBlock>(next);
      load_device<kBlock>(ahead, next, in_fours, lane);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    if (step == own_step) {
      add_given<Width>(sums, given, b);
      solve_narrow_block<Width>(block, stage + kNarrowSimdgroups * kBlockFloats, sums, reciprocal,
                                l.rows, lane);
    }
    if (step >= known_steps) threadgroup_barrier(mem_flags::mem_threadgroup);
    if (has_block && step < own_step) {
      if (step >= known_steps) {
        read_row<kBlock>(known,
                         stage + (step - known_steps) * kBlockFloats + lane % Width * kPitch);
      } else if (!reads_ahead(Width)) {
        get_run<kBlock, 2>(known, x_block);
      }
      subtract_dots<Width>(sums, known, block + lane / Width * kPitch, kLanes / Width * kPitch,
                           Width);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
  if (own_step >= steps) add_given<Width>(sums, given, b);
  put_run<Width, 2>(x, narrow_share<Width>(open_window(x, p.batch, p.x1, matrix), top, col, lane),
                    sums);
}

METAL_FUNC void trsm_narrow(const device float* l, const device float* b1, device float* x,
                            const constant TrsmNarrowArguments& p, uint3 group,
                            threadgroup float* stage, int simdgroup, int lane) {
  if (p.width == 8) trsm_narrow_of_width<8>(l, b1, x, p, group, stage, simdgroup, lane);
  if (p.width == 16) trsm_narrow_of_width<16>(l, b1, x, p, group, stage, simdgroup, lane);
  if (p.width == 32) trsm_narrow_of_width<32>(l, b1, x, p, group, stage, simdgroup, lane);
}

}  // namespace chol

KERNEL(trsm_narrow, trsm_narrow, kNarrowThreads, (kNarrowSimdgroups + 1) * kBlockFloats);
