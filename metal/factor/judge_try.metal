// Ends a try of a factorization with jitter. The try has failed if info says so, or if a pivot is
// only noise. `added` becomes the try's jitter if it succeeded, and otherwise NaN.
//
// A threadgroup owns one matrix's entries of info and `added`.
//
// Budget: 1 KB of threadgroup memory.

#include "common/verdict.h"

namespace chol {

enum : int { kJudgeSimdgroups = 8, kJudgeThreads = kJudgeSimdgroups * kLanes };

struct JudgeTryArguments {
  Batch batch;
  View a;
  View jitter;
  View l;
  BufferNumber info;
  BufferNumber added;
  int index;  // of the try
};

METAL_FUNC void judge_try(const device float* a_in, const device float* jitter,
                          const device float* l_in, device int* info, device float* added,
                          const constant JudgeTryArguments& p, uint3 group, threadgroup int* found,
                          int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || (p.index > 0 && !isnan(added[matrix]))) return;
  const float amount =
      jitter_of_try(get(line_of(open_window(jitter, p.batch, p.jitter, matrix), 0), 0), p.index);
  const Window a = open_window(a_in, p.batch, p.a, matrix);
  const Window l = open_window(l_in, p.batch, p.l, matrix);
  bool has_noise = false;
  for (int i = simdgroup * kLanes + lane; i < l.rows; i += kJudgeThreads) {
    has_noise |= is_noise(get(line_of(l, i), i), get(line_of(a, i), i) + amount, kEpsilon);
  }
  has_noise = simd_any(has_noise);
  if (lane == 0) found[simdgroup] = int(has_noise);
  threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
  if (simdgroup > 0 || lane > 0) return;

  int failed = info[matrix];
  for (int i = 0; i < kJudgeSimdgroups; ++i) failed |= found[i];
  info[matrix] = failed;
  added[matrix] = failed ? NAN : amount;
}

}  // namespace chol

KERNEL(judge_try, kJudgeThreads, kJudgeSimdgroups);
