// The CPU stream: the operations of gpu/problems.h, in float32 and float64. Each
// function allocates its results, which are row-contiguous, and queues the work on the stream.
#pragma once

#include "common/triangle.h"
#include "mlx/array.h"
#include "mlx/stream.h"

namespace mlx_cholesky::cpu {

namespace mx = mlx::core;

void factor(const mx::array& a, const mx::array& corner, int64_t order, mx::array& l,
            mx::array* info, mx::Stream stream);

// Changes what `factor` gave, in place, with `info` as (..., 1, 1). A semi-definite matrix gets a
// valid factor. `info` becomes minus the failed pivot of a finite, indefinite one, and otherwise 0.
void retry_factor(const mx::array& a, mx::array& l, mx::array& info, mx::Stream stream);

// Factors A + added I. Try t adds jitter 10^(t - 1), for t from 1 to `tries`, after a try with
// none. `jitter` is (..., 1, 1) and broadcasts over the batch. `added` has the batch's shape.
void factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::array& l,
                        mx::array& added, mx::Stream stream);

void solve(const mx::array& a, Triangle triangle, bool unit_diagonal, const mx::array& b,
           mx::array& x, mx::Stream stream);

void invert(const mx::array& l, mx::array& w, mx::Stream stream);

void multiply(const mx::array& a, Triangle a_triangle, const mx::array& b, Triangle b_triangle,
              mx::array& c, Triangle c_triangle, mx::Stream stream);

// C = S + sign A B, and unless `c_triangle` is kFull only S's lower triangle counts.
// Takes over S's buffer where MLX allows it.
void add_product(const mx::array& s, int sign, const mx::array& a, Triangle a_triangle,
                 const mx::array& b, Triangle b_triangle, mx::array& c, Triangle c_triangle,
                 mx::Stream stream);

// The lower factor of L L^T + V V^T, or of L L^T - V V^T. `v` is (..., n, k). A null `l` is zero.
void update(const mx::array* l, const mx::array& v, bool downdate, mx::array& out,
            mx::Stream stream);

void border(const mx::array& l11, const mx::array& l21, const mx::array& l22, mx::array& l,
            mx::Stream stream);

void log_determinant(const mx::array& l, mx::array& value, mx::Stream stream);

void log_density(const mx::array& diagonal, const mx::array& z, const mx::array& deviation,
                 mx::array& value, mx::Stream stream);

void density_gradient(const mx::array& l, const mx::array& alpha, const mx::array& weight,
                      mx::array& g, mx::Stream stream);

void distances(const mx::array& l, const mx::array& x, const mx::array& mean, mx::array& squares,
               mx::Stream stream);

// The last axis of `factor` is the most columns to take. A negative `tol` means the default rule.
void pivoted(const mx::array& a, double tol, mx::array& factor, mx::array& pivots, mx::array& rank,
             mx::Stream stream);

}  // namespace mlx_cholesky::cpu
