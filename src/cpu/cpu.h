// The CPU stream. It has each operation of gpu/problems.h, which documents them, in float32 and
// float64. Each allocates its results, which are row-contiguous, and queues the work on the stream.
#pragma once

#include <vector>

#include "common/triangle.h"
#include "mlx/array.h"
#include "mlx/stream.h"

namespace mlx_cholesky::cpu {

namespace mx = mlx::core;

void factor(const mx::array& a, const mx::array& corner, int64_t order, mx::array& l,
            mx::array* info, mx::Stream stream);
void factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::array& l,
                        mx::array& added, mx::Stream stream);
void factor_gradient(const mx::array& l, const mx::array& cotangent, mx::array& g,
                     mx::Stream stream);
void solve(const mx::array& a, Triangle triangle, bool unit_diagonal, const mx::array& b,
           mx::array& x, mx::Stream stream);
void invert(const mx::array& l, mx::array& w, mx::Stream stream);
void log_determinant(const mx::array& l, mx::array& value, mx::Stream stream);
void log_density(const mx::array& diagonal, const mx::array& z, const mx::array& deviation,
                 mx::array& value, mx::Stream stream);
void density_gradient(const mx::array& l, const mx::array& alpha, const mx::array& weight,
                      mx::array& g, mx::Stream stream);
void multiply(const mx::array& a, Triangle a_triangle, const mx::array& b, Triangle b_triangle,
              mx::array& c, Triangle c_triangle, mx::Stream stream);
void add_product(const mx::array& s, int sign, const mx::array& a, Triangle a_triangle,
                 const mx::array& b, Triangle b_triangle, mx::array& c, Triangle c_triangle,
                 mx::Stream stream);
void gram(const mx::array& x, const mx::array& weights, const mx::array& center, mx::array& c,
          mx::Stream stream);
void any_entry(const mx::array& x, mx::array& flag, mx::Stream stream);
void drop_unused(const mx::array& used, const mx::array& x, mx::array& c, mx::Stream stream);
void update(const mx::array* l, const mx::array& v, bool downdate, mx::array& out,
            mx::Stream stream);
void border(const std::vector<mx::array>& blocks, mx::array& l, mx::Stream stream);
void distances(const mx::array& l, const mx::array& x, const mx::array& mean, mx::array& squares,
               mx::Stream stream);
void pivoted(const mx::array& a, double tol, mx::array& factor, mx::array& pivots, mx::array& rank,
             mx::Stream stream);

// The patch's second try, which a GPU lacks. It changes what `factor` gave in place, with `info` as
// (..., 1, 1). A semi-definite matrix gets a valid factor. `info` becomes minus the failed pivot of
// a finite, indefinite one, and otherwise 0.
void retry_factor(const mx::array& a, mx::array& l, mx::array& info, mx::Stream stream);

}  // namespace mlx_cholesky::cpu
