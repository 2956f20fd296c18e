// What the primitives ask of a GPU. Each function allocates its results, which are row-contiguous,
// and queues the work on the stream.
//
// Operands are float32 with any strides. Their batch axes, kMaxBatchAxes at most, broadcast against
// the result's and are never copied. Any size may be zero.
#pragma once

#include <string_view>
#include <vector>

#include "common/triangle.h"
#include "mlx/array.h"
#include "mlx/stream.h"

namespace mlx_cholesky::gpu {

namespace mx = mlx::core;

inline constexpr int kMaxBatchAxes = 8;

// "metal", "cuda", "emulator", or "cpu" for a build without a GPU backend.
std::string_view backend();

// Whether float32 work on the CPU stream comes here too.
inline bool emulated() {
  return backend() == "emulator";
}

// Whether operations are only being planned, with no memory behind their arrays.
bool is_rehearsal();

// L L^T = A, from A's lower triangle. The last pivot has the slack of a matrix with `order` rows
// that ends in `corner`, which has A's size. `info` may be null.
void factor(const mx::array& a, const mx::array& corner, int64_t order, mx::array& l,
            mx::array* info, mx::Stream stream);

// The same for A + added I, with the first of 0, jitter, 10 jitter, ... that succeeds. `jitter` has
// shape (..., 1, 1), and `tries` does not count the 0.
void factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::array& l,
                        mx::array& added, mx::Stream stream);

// G = L^-T P L^-1 / 2, made exactly symmetric, where P is the lower triangle of L^T cotangent,
// mirrored. It has at most kMaxGradientOrder rows.
inline constexpr int kMaxGradientOrder = 16;
void factor_gradient(const mx::array& l, const mx::array& cotangent, mx::array& g,
                     mx::Stream stream);

// A X = B, where A is the lower or the upper triangle of `a`. B is a matrix.
void solve(const mx::array& a, Triangle triangle, bool unit_diagonal, const mx::array& b,
           mx::array& x, mx::Stream stream);

// W = L^-1, where L is the lower triangle of `l`. W's upper triangle is zero.
void invert(const mx::array& l, mx::array& w, mx::Stream stream);

// 2 sum of log |L_ii|, with shape (..., 1, 1).
void log_determinant(const mx::array& l, mx::array& value, mx::Stream stream);

// A point's log-density, from three columns: L's diagonal, z = L^-1 deviation, and that deviation.
void log_density(const mx::array& diagonal, const mx::array& z, const mx::array& deviation,
                 mx::array& value, mx::Stream stream);

// G = weight (alpha alpha^T - (L L^T)^-1) / 2, for at most kMaxDensityOrder rows. `alpha` is a
// column and `weight` one entry. A zero weight gives zeros, whatever the others hold.
inline constexpr int kMaxDensityOrder = 64;
void density_gradient(const mx::array& l, const mx::array& alpha, const mx::array& weight,
                      mx::array& g, mx::Stream stream);

// C = A B, where A and B are the named triangles of `a` and `b`: kFull, kLower or kUpper.
// `c_triangle` is kFull, kLower (zeros above the diagonal) or kMirrored.
void multiply(const mx::array& a, Triangle a_triangle, const mx::array& b, Triangle b_triangle,
              mx::array& c, Triangle c_triangle, mx::Stream stream);

// C = S + sign A B, with the triangles of `multiply`. C takes over S's buffer where it can.
void add_product(const mx::array& s, int sign, const mx::array& a, Triangle a_triangle,
                 const mx::array& b, Triangle b_triangle, mx::array& c, Triangle c_triangle,
                 mx::Stream stream);

// C = D^T diag(weights) D, where D is X less the row `center` in each row. `weights` is a column.
// Either may be empty, and is then left out.
void gram(const mx::array& x, const mx::array& weights, const mx::array& center, mx::array& c,
          mx::Stream stream);

// 1 for each matrix that has an entry other than zero, and else 0.
void any_entry(const mx::array& x, mx::array& flag, mx::Stream stream);

// C = X, with zero for what is not finite where `used` is zero. C may already have X's buffer.
void drop_unused(const mx::array& used, const mx::array& x, mx::array& c, mx::Stream stream);

// out out^T = L L^T + V V^T, or minus for a downdate. A null `l` is zero.
void update(const mx::array* l, const mx::array& v, bool downdate, mx::array& out,
            mx::Stream stream);

// L = [L11 0; L21 L22], or NaN if L22 has failed. `blocks` has those three, and perhaps a V that
// updates L22.
void border(const std::vector<mx::array>& blocks, mx::array& l, mx::Stream stream);

// |L^-1 (x - mean)|^2 for each column, as one row. An operand's one row or column repeats.
void distances(const mx::array& l, const mx::array& x, const mx::array& mean, mx::array& squares,
               mx::Stream stream);

// The pivoted factor, to as many columns as `factor` has. A negative `tol` means the default rule.
void pivoted(const mx::array& a, double tol, mx::array& factor, mx::array& pivots, mx::array& rank,
             mx::Stream stream);

}  // namespace mlx_cholesky::gpu
