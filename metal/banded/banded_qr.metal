// One level of the QR of a block bidiagonal M. A run keeps an upper triangle over three blocks of
// columns: the current block, the next, and the left separator,
//   [L^T U^T V^T]
//   [     N   C ]
//   [         E ],
// and reflects M's rows into it, a chunk at a time. Once it has all that touch the current block,
// the top rows are the factor's, and the rest move up. The run leaves [C N; E 0], which are the
// next level's rows over its two separators.
//
// A lane has one column of each block. Its share of the triangle is in threadgroup memory, where a
// true loop can index it.
//
// Budget: 25 KB of threadgroup memory.

#include "banded/rank.h"
#include "banded/run.h"
#include "update/reflector.h"

namespace chol {

struct BandedQrArguments {
  Batch batch;
  Tasks tasks;
  Level level;
  Staircase stairs;
  View squares;  // of each column of M, added up
  View factor;
  View reduced;  // 2 m rows for each run
};

// The triangle's six blocks, by rows.
enum TriangleBlock : int { kOwnPivot, kOwnNext, kOwnLeft, kNextPivot, kNextLeft, kLeftPivot };

METAL_FUNC constexpr int chunk_rows(int m) {
  return m <= 2 ? 4 : m <= 4 ? 8 : 12;
}

METAL_FUNC constexpr int qr_floats(int m) {
  return 6 * m * kSmallThreads + kSmallThreads / m * reflector_floats(chunk_rows(m));
}

template <int M>
METAL_FUNC threadgroup float* entry_of(threadgroup float* own, int block, int row) {
  return own + (block * M + row) * kSmallThreads;
}

// Moves this lane's column of a block into registers, and leaves zeros.
template <int M>
METAL_FUNC void take_column(thread float* values, threadgroup float* own, int block) {
  UNROLL
  for (int j = 0; j < M; ++j) {
    values[j] = *entry_of<M>(own, block, j);
    *entry_of<M>(own, block, j) = 0.0f;
  }
}

// Zeroes the first of the chunk's last Blocks blocks, against the triangle's block `pivot`.
template <int M, int Blocks>
METAL_FUNC void reflect_chunk(thread float* chunk, threadgroup float* own,
                              threadgroup float* shared, int pivot, int size, int col) {
  constexpr int kRowsAtOnce = chunk_rows(M);
  thread float* first = chunk + (3 - Blocks) * kRowsAtOnce;
  NO_UNROLL
  for (int j = 0; j < size; ++j) {
    float reflector[reflector_floats(kRowsAtOnce)];
    if (col == j) {
      UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i) reflector[i] = first[i];
      make_reflector<kRowsAtOnce>(reflector, *entry_of<M>(own, pivot, j), 1.0f);
      write_row<reflector_floats(kRowsAtOnce)>(shared, reflector);
    }
    run_barrier<M>();
    read_row<reflector_floats(kRowsAtOnce)>(reflector, shared);
    run_barrier<M>();
    UNROLL
    for (int block = 0; block < Blocks; ++block) {
      threadgroup float* at = entry_of<M>(own, pivot + block, j);
      const float entry =
          reflect_row<kRowsAtOnce>(first + block * kRowsAtOnce, *at, reflector, 1.0f);
      *at = block > 0 || col > j ? entry : col == j ? reflector[kRowsAtOnce + kRoot] : 0.0f;
    }
  }
}

template <int M>
METAL_FUNC void banded_qr(const device float* rows_in, const device float* squares_in,
                          device float* factor_out, device float* reduced_out,
                          const constant BandedQrArguments& p, uint3 group,
                          threadgroup float* stage, int index) {
  constexpr int kRowsAtOnce = chunk_rows(M);
  const Task task = take_task(p.batch, p.tasks, group, index, M);
  const int run = task.number, col = index % M, m = p.level.size;
  const Window rows = open_window(rows_in, p.batch, p.stairs.rows.view, task.matrix);
  const Window squares = open_window(squares_in, p.batch, p.squares, task.matrix);
  const Window factor = open_window(factor_out, p.batch, p.factor, task.matrix, kRows);
  threadgroup float* own = stage + index;
  threadgroup float* shared =
      stage + 6 * M * kSmallThreads + index / M * reflector_floats(kRowsAtOnce);
  NO_UNROLL
  for (int j = 0; j < 6 * M; ++j) *entry_of<M>(own, 0, j) = 0.0f;

  // Step -1 takes the rows that begin in the left separator.
  float l[M], u[M], v[M];
  NO_UNROLL
  for (int step = -1; step < steps_in(p.level); ++step) {
    const int t = run * p.level.length + step;
    const Line total = line_of(rows_of(squares, p.level, t), col);
    const float column_squares = get(total, 0);
    int shift = 0, within = 0;
    NO_UNROLL
    for (int top = 0; top < p.stairs.rows.view.rows; top += kRowsAtOnce) {
      float chunk[3 * kRowsAtOnce];
      UNROLL
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const Line line =
            staircase_row(rows, p.stairs, p.level, t, col < m ? top + i : rows.rows, shift);
        const float near = get(line, col), far = get(line, m + col);
        chunk[i] = step < 0 ? far : near;
        chunk[kRowsAtOnce + i] = step < 0 ? 0.0f : far;
        chunk[2 * kRowsAtOnce + i] = step < 0 ? near : 0.0f;
        within = within + 1 < p.stairs.height ? within + 1 : 0;
        shift += within == 0 ? p.stairs.step : 0;
      }
      reflect_chunk<M, 3>(chunk, own, shared, kOwnPivot, m, col);
      reflect_chunk<M, 2>(chunk, own, shared, kNextPivot, m, col);
      reflect_chunk<M, 1>(chunk, own, shared, kLeftPivot, m, col);
    }
    if (step < 0) continue;

    // A failure goes into all of the block's reciprocals, and into the rows that are left.
    const float pivot = holds(total, 0) ? *entry_of<M>(own, kOwnPivot, col) : 1.0f;
    const bool is_sound =
        is_independent(pivot, column_squares, kEpsilon) && pivot * pivot >= kLeastPivot;
    float verdict = is_sound ? 0.0f : NAN;
    UNROLL
    for (int distance = 1; distance < M; distance *= 2) {
      verdict += simd_shuffle_xor(verdict, ushort(distance));
    }
    *entry_of<M>(own, kNextPivot, col) += verdict;
    *entry_of<M>(own, kLeftPivot, col) += verdict;

    take_column<M>(l, own, kOwnPivot);
    take_column<M>(u, own, kOwnNext);
    take_column<M>(v, own, kOwnLeft);
    store_parts<M>(factor_out, factor, p.level, run, step, col, l, u, v, 1.0f / pivot + verdict);
    take_column<M>(l, own, kNextPivot);
    take_column<M>(v, own, kNextLeft);
    UNROLL
    for (int j = 0; j < M; ++j) {
      *entry_of<M>(own, kOwnPivot, j) = l[j];
      *entry_of<M>(own, kOwnLeft, j) = v[j];
    }
  }

  const Window reduced = open_window(reduced_out, p.batch, p.reduced, task.matrix, kRows);
  UNROLL
  for (int quarter = 0; quarter < 4; ++quarter) {
    const int blocks[] = {kOwnLeft, kOwnPivot, kLeftPivot, kOwnNext};
    take_column<M>(l, own, blocks[quarter]);
    const Window w = part_of(reduced, (2 * run + quarter / 2) * m, quarter % 2 * m, m, m);
    store_row<M>(reduced_out, flipped(w), col, l);
  }
}

}  // namespace chol

KERNEL(banded_qr<1>, kSmallThreads, qr_floats(1));
KERNEL(banded_qr<2>, kSmallThreads, qr_floats(2));
KERNEL(banded_qr<4>, kSmallThreads, qr_floats(4));
KERNEL(banded_qr<8>, kSmallThreads, qr_floats(8));
KERNEL(banded_qr<16>, kSmallThreads, qr_floats(16));
