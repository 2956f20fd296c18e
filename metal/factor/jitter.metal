// Between two tries of a factorization: L = A + amount I for each matrix that has failed, where the
// amount is the next try's jitter. After the last try, such a matrix becomes NaN.
//
// A threadgroup owns a row of tiles of L.
//
// Budget: 0 KB of threadgroup memory.

#include "common/verdict.h"

namespace chol {

struct JitterArguments {
  Batch batch;
  View a;
  View jitter;
  View info;
  View l;
  int next_try;
  bool gives_up;
};

METAL_FUNC void add_jitter(const device float* a, const device float* jitter,
                           const device int* info, device float* l,
                           const constant JitterArguments& p, uint3 group, int simdgroup,
                           int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || info[matrix] == 0) return;
  const float amount =
      jitter_of_try(get(line_of(open_window(jitter, p.batch, p.jitter, matrix), 0), 0), p.next_try);
  const Window from = open_window(a, p.batch, p.a, matrix);
  const Window to = open_window(l, p.batch, p.l, matrix);
  const int top = int(group.x) * kTile;
  for (int row = top + simdgroup; row < min(top + kTile, to.rows); row += kTileSimdgroups) {
    for (int col = lane; col <= row; col += kLanes) {
      const float value = get(line_of(from, row), col) + (col == row ? amount : 0.0f);
      put(l, line_of(to, row), col, p.gives_up ? NAN : value);
    }
  }
}

}  // namespace chol

KERNEL(add_jitter, kTileThreads, 0);
