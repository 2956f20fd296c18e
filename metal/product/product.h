// A 64 x 64 tile of a product, held in the simdgroup matrices of four simdgroups.
//
// Products are summed from zero and meet the matrix that they update once, so its large entries are
// rounded once. Sums run from the last column to the first: a factor's columns shrink, and adding
// the small terms first loses the least.
#pragma once

#include "common/block.h"
#include "common/grid.h"

namespace chol {

constant constexpr int kStepPitch = kStepDepth + kPadding;
constant constexpr int kOperandFloats = kTile * kStepPitch;
constant constexpr int kProductFloats = 2 * kOperandFloats;

// A step of an operand is staged as it lies in memory: by rows, or else by columns.
template <bool ByColumns>
struct Staging {
  enum : short {
    kLines = ByColumns ? int(kStepDepth) : int(kTile),
    kLength = ByColumns ? int(kTile) : int(kStepDepth),
    kStride = kLength + kPadding,
  };
};

template <bool AByColumns, bool BByColumns>
using StepMma =
    mlx::steel::BlockMMA<float, float, kTile, kTile, kSlice, 2, 2, AByColumns, !BByColumns,
                         Staging<AByColumns>::kStride, Staging<BByColumns>::kStride>;

// Moves four floats at a time, from addresses that are multiples of Alignment floats.
template <bool ByColumns, short Alignment>
using StepLoader =
    mlx::steel::BlockLoader<float, Staging<ByColumns>::kLines, Staging<ByColumns>::kLength,
                            Staging<ByColumns>::kStride, 1, kTileThreads, Alignment, 4>;

using TileMma = StepMma<false, false>;

// The columns [first, last) outside which the top `rows` rows of a or of b are zero.
struct Span {
  int first;
  int last;
};

METAL_FUNC Span shared_columns(Window a, Window b, int rows) {
  return Span{max(0, max(line_of(a, 0).first, line_of(b, 0).first)),
              min(line_of(a, min(rows, a.rows) - 1).last, line_of(b, min(rows, b.rows) - 1).last)};
}

// The steps in which the top 64 rows can be loaded with no mask. With MayRepeat, the last rows of a
// shorter window may stand in for those that it lacks, since their products are never stored.
template <bool MayRepeat>
METAL_FUNC Span whole_steps(Window w) {
  const Window stored = as_stored(w);
  const bool has_rows = w.rows >= kTile || (MayRepeat && (w.col_stride == 1 || w.rows % 4 == 0));
  if (!has_rows || stored.col_stride != 1 || !has_short_rows(stored)) return Span{0, 0};
  return Span{ceil_div(max(0, line_of(w, min(w.rows, int(kTile)) - 1).first), kStepDepth),
              line_of(w, 0).last / kStepDepth};
}

// mma += a staged step. Rolled, it is half the code, which in a short dispatch is time.
template <bool Rolled, typename Mma>
METAL_FUNC void multiply_step(thread Mma& mma, const threadgroup float* stage) {
  static_assert(kStepDepth == 2 * kSlice, "a step is two slices");
  const threadgroup float* b = stage + kOperandFloats;
  if (Rolled) {
    NO_UNROLL
    for (int k = 1; k >= 0; --k)
      mma.mma(stage + k * Mma::tile_stride_a, b + k * Mma::tile_stride_b);
  } else {
    mma.mma(stage + Mma::tile_stride_a, b + Mma::tile_stride_b);
    mma.mma(stage, b);
  }
}

template <typename To, typename From>
METAL_FUNC void copy_sums(thread To& to, const thread From& from) {
  UNROLL
  for (short i = 0; i < To::TM * To::TN; ++i) to.Ctile.val_frags[i] = from.Ctile.val_frags[i];
}

// Steel's load_unsafe in two halves, with the entries in registers between them. No address is
// past the operand's `rows`.
template <bool ByColumns, short Alignment>
struct ReadAhead {
  using Loader = StepLoader<ByColumns, Alignment>;
  enum : int { kGap = Staging<ByColumns>::kLines / Loader::n_rows };

  float4 fours[Loader::n_rows];

  METAL_FUNC void load_device(const thread Loader& loader, int rows) thread {
    UNROLL
    for (int i = 0; i < Loader::n_rows; ++i) {
      const int down = ByColumns ? i * kGap : min(i * kGap, rows - 1 - loader.bi);
      const int across = ByColumns ? min(0, rows - 4 - loader.bj) : 0;
      const device float* at = loader.src + (down * loader.src_ld + across);
      if (Alignment == 4) {
        fours[i] = *reinterpret_cast<const device float4*>(at);
      } else {
        const packed_float4 four = *reinterpret_cast<const device packed_float4*>(at);
        fours[i] = float4(four.x, four.y, four.z, four.w);
      }
    }
  }

  METAL_FUNC void store_threadgroup(const thread Loader& loader) const thread {
    UNROLL
    for (int i = 0; i < Loader::n_rows; ++i) {
      *reinterpret_cast<threadgroup float4*>(loader.dst + i * kGap * Staging<ByColumns>::kStride) =
          fours[i];
    }
  }
};

// sum += A B^T over `steps` whole steps, from the one at the windows' corners leftwards. With
// Ahead, each step is read while the one before is multiplied. That costs 16 registers, and is for
// a product in a serial chain, which has no neighbours to hide its waits.
template <bool Ahead, bool AByColumns, bool BByColumns, short Alignment>
METAL_FUNC void multiply_whole(thread TileMma& sum, Window a, Window b, int steps,
                               threadgroup float* stage, ushort simdgroup, ushort lane) {
  const int a_stride = int(AByColumns ? a.col_stride : a.row_stride);
  const int b_stride = int(BByColumns ? b.col_stride : b.row_stride);
  StepLoader<AByColumns, Alignment> a_loader(a.base + a.offset, a_stride, stage, simdgroup, lane);
  StepLoader<BByColumns, Alignment> b_loader(b.base + b.offset, b_stride, stage + kOperandFloats,
                                             simdgroup, lane);
  ReadAhead<AByColumns, Alignment> a_next;
  ReadAhead<BByColumns, Alignment> b_next;
  if (Ahead) {
    a_next.load_device(a_loader, a.rows);
    b_next.load_device(b_loader, b.rows);
  }
  StepMma<AByColumns, BByColumns> mma(simdgroup, lane);
  copy_sums(mma, sum);
  NO_UNROLL
  for (; steps > 0; --steps) {
    if (Ahead) {
      a_next.store_threadgroup(a_loader);
      b_next.store_threadgroup(b_loader);
    } else {
      a_loader.load_unsafe();
      b_loader.load_unsafe();
    }
    // Ahead of the last step, it is read again, which saves a branch.
    const int back = !Ahead || steps > 1 ? int(kStepDepth) : 0;
    a_loader.src -= back * (AByColumns ? a_stride : 1);
    b_loader.src -= back * (BByColumns ? b_stride : 1);
    if (Ahead) {
      a_next.load_device(a_loader, a.rows);
      b_next.load_device(b_loader, b.rows);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    multiply_step<Ahead>(mma, stage);
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  copy_sums(sum, mma);
}

template <bool Ahead, bool AByColumns, bool BByColumns>
METAL_FUNC void multiply_in_layout(thread TileMma& sum, Window a, Window b, int steps,
                                   threadgroup float* stage, ushort simdgroup, ushort lane) {
  if (has_aligned_rows<4>(as_stored(a)) && has_aligned_rows<4>(as_stored(b))) {
    multiply_whole<Ahead, AByColumns, BByColumns, 4>(sum, a, b, steps, stage, simdgroup, lane);
  } else {
    multiply_whole<Ahead, AByColumns, BByColumns, 1>(sum, a, b, steps, stage, simdgroup, lane);
  }
}

// A thread's part of a step with a mask: neighbouring threads take neighbouring addresses.
constant constexpr int kMaskedRun = kTile * kStepDepth / kTileThreads;

METAL_FUNC void load_device_masked(thread float* values, Window w, int index) {
  const Window view = column_major(w)
                          ? corner(w, index % kTile, index / kTile * kMaskedRun)
                          : flipped(corner(w, index / kStepDepth * kMaskedRun, index % kStepDepth));
  get_run<kMaskedRun, 2>(values, line_of(view, 0));
}

METAL_FUNC void store_threadgroup_masked(threadgroup float* stage, const thread float* values,
                                         Window w, int index) {
  if (column_major(w)) {
    write_row<kMaskedRun>(stage + index % kTile * kStepPitch + index / kTile * kMaskedRun, values);
  } else {
    threadgroup float* at =
        stage + index / kStepDepth * kMaskedRun * kStepPitch + index % kStepDepth;
    UNROLL
    for (int j = 0; j < kMaskedRun; ++j) at[j * kStepPitch] = values[j];
  }
}

// sum += A B^T over the steps from `last` down to `first`, with masks. Each round loads one step
// and multiplies the one before.
METAL_FUNC void multiply_masked(thread TileMma& sum, Window a, Window b, int first, int last,
                                threadgroup float* stage, int index) {
  float a_values[kMaskedRun] = {};
  float b_values[kMaskedRun] = {};
  NO_UNROLL
  for (int next = last; next >= first - 1; --next) {
    if (next < last) {
      store_threadgroup_masked(stage, a_values, a, index);
      store_threadgroup_masked(stage + kOperandFloats, b_values, b, index);
    }
    if (next >= first) {
      load_device_masked(a_values, corner(a, 0, next * kStepDepth), index);
      load_device_masked(b_values, corner(b, 0, next * kStepDepth), index);
    }
    if (next == last) continue;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    multiply_step<true>(sum, stage);
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

// sum += A B^T for the top 64 rows of two windows, which are row-major unless AnyLayout. Edges,
// diagonals and odd strides take steps with a mask. `stage` has room for kProductFloats.
template <bool AnyLayout, bool Ahead>
METAL_FUNC void multiply_windows(thread TileMma& sum, Window a, Window b, threadgroup float* stage,
                                 int simdgroup, int lane) {
  const Span span = shared_columns(a, b, kTile);
  const int first_whole = max(whole_steps<Ahead>(a).first, whole_steps<Ahead>(b).first);
  const int last_whole = min(whole_steps<Ahead>(a).last, whole_steps<Ahead>(b).last);
  const ushort group = ushort(simdgroup);
  NO_UNROLL
  for (int step = ceil_div(span.last, kStepDepth) - 1; step >= span.first / kStepDepth; --step) {
    if (step >= first_whole && step < last_whole) {
      const Window a_step = corner(a, 0, step * kStepDepth);
      const Window b_step = corner(b, 0, step * kStepDepth);
      const int steps = step + 1 - first_whole;
      const int layout = AnyLayout ? 2 * int(a.col_stride != 1) + int(b.col_stride != 1) : 0;
      if (layout == 0)
        multiply_in_layout<Ahead, false, false>(sum, a_step, b_step, steps, stage, group,
                                                ushort(lane));
      if (layout == 1)
        multiply_in_layout<Ahead, false, true>(sum, a_step, b_step, steps, stage, group,
                                               ushort(lane));
      if (layout == 2)
        multiply_in_layout<Ahead, true, false>(sum, a_step, b_step, steps, stage, group,
                                               ushort(lane));
      if (layout == 3)
        multiply_in_layout<Ahead, true, true>(sum, a_step, b_step, steps, stage, group,
                                              ushort(lane));
      step = first_whole;
      continue;
    }
    const bool whole_follows = step >= last_whole && first_whole < last_whole;
    const int first = whole_follows ? last_whole : span.first / kStepDepth;
    multiply_masked(sum, a, b, first, step, stage, simdgroup * kLanes + lane);
    step = first;
  }
}

// A lane holds a run of kHeldCols entries in each of kHeldRows rows. Its rows, and the pairs in a
// run, are kHeldGap apart.
constant constexpr int kHeldRows = 4;
constant constexpr int kHeldCols = 8;
constant constexpr int kHeldGap = 16;

// The corner of a tile at which this lane's i-th run starts.
METAL_FUNC Window held_corner(const thread TileMma& mma, Window tile, int i) {
  static_assert(TileMma::TM == kHeldRows && 2 * TileMma::TN == kHeldCols &&
                    TileMma::TM_stride == kHeldGap && TileMma::TN_stride == kHeldGap,
                "steel's layout has changed");
  return corner(tile, mma.sm + i * kHeldGap, mma.sn);
}

// Whether a tile's pairs can move as they are, with 32-bit indices.
METAL_FUNC bool is_plain_tile(Window tile) {
  return has_aligned_rows<2>(tile) && covers(tile, kTile, kTile);
}

// Where the lane's i-th held entry is in a plain tile.
METAL_FUNC int held_index(const thread TileMma& mma, Window tile, int i) {
  return (mma.sm + i / kHeldCols * kHeldGap) * int(tile.row_stride) + mma.sn +
         run_column<kHeldGap>(i % kHeldCols);
}

// `held` = S + sign * the product.
METAL_FUNC void add_product(thread float* held, Window s, float sign, const thread TileMma& mma) {
  if (is_plain_tile(s)) {
    UNROLL
    for (int i = 0; i < kHeldRows * kHeldCols; i += 2) {
      const float2 pair =
          *reinterpret_cast<const device float2*>(s.base + s.offset + held_index(mma, s, i));
      held[i] = pair.x;
      held[i + 1] = pair.y;
    }
  } else {
    UNROLL
    for (int i = 0; i < kHeldRows; ++i) {
      get_run<kHeldCols, kHeldGap>(held + i * kHeldCols, line_of(held_corner(mma, s, i), 0));
    }
  }
  UNROLL
  for (int i = 0; i < kHeldRows * kHeldCols; ++i) {
    held[i] += sign * mma.Ctile.frag_at(short(i / kHeldCols), short(i % kHeldCols / 2))[i % 2];
  }
}

METAL_FUNC void store_held(device float* out, Window c, const thread float* held,
                           const thread TileMma& mma) {
  if (is_plain_tile(c)) {
    UNROLL
    for (int i = 0; i < kHeldRows * kHeldCols; i += 2) {
      *reinterpret_cast<device float2*>(out + c.offset + held_index(mma, c, i)) =
          float2(held[i], held[i + 1]);
    }
    return;
  }
  UNROLL
  for (int i = 0; i < kHeldRows; ++i) {
    put_run<kHeldCols, kHeldGap>(out, line_of(held_corner(mma, c, i), 0), held + i * kHeldCols);
  }
}

}  // namespace chol
