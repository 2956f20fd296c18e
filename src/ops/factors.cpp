// Factorizations.
#include <algorithm>
#include <limits>

#include "graph/base_primitive.h"
#include "ops/checks.h"

namespace mlx_cholesky {
namespace {

constexpr std::string_view kSubject = "Cholesky decomposition is";

// A GPU queues every try, needed or not. This many span more than any useful range of jitter.
constexpr int kMostTries = 64;

// As matrices of one entry, over a's batch.
mx::array checked_jitter(std::string_view op, const ArrayOrNumber& jitter, const mx::array& a,
                         mx::Stream s) {
  const auto amounts = checked_amounts(op, "jitter", jitter, a.dtype(), s);
  if (common_batch(op, "a and jitter", batch_shape(a), batch_shape(amounts)) != batch_shape(a)) {
    refuse(op, "jitter must broadcast to the batch shape ", batch_shape(a),
           ". Received array with shape ", batch_shape(amounts), ".");
  }
  return mx::stop_gradient(amounts, s);
}

}  // namespace

mx::array cholesky(const mx::array& a, bool upper, mx::Stream s) {
  check_matrix("cholesky", kSubject, a, s);
  return transposed_if(upper, factor(transposed_if(upper, a, s), /*with_info=*/false, s)[0], s);
}

std::pair<mx::array, mx::array> cholesky_retry(const mx::array& a, const mx::array& l,
                                               const mx::array& info, bool upper,
                                               mx::StreamOrDevice work, mx::Stream cpu) {
  const Arrays outputs = retry_factor(
      {transposed_if(upper, a, cpu), transposed_if(upper, l, cpu), as_matrices(info, cpu)},
      mx::to_stream(work), cpu);
  return {transposed_if(upper, outputs[0], cpu),
          mx::negative(as_entries(mx::stop_gradient(outputs[1], cpu), cpu), cpu)};
}

std::pair<mx::array, mx::array> cholesky_ex(const mx::array& a, bool upper, mx::Stream s) {
  check_matrix("cholesky", kSubject, a, s);
  const Arrays outputs = factor(transposed_if(upper, a, s), /*with_info=*/true, s);
  return {transposed_if(upper, outputs[0], s), as_constant(outputs[1], s)};
}

std::pair<mx::array, mx::array> cholesky_jitter(const mx::array& a, bool upper,
                                                const ArrayOrNumber& jitter, int64_t max_tries,
                                                mx::Stream s) {
  constexpr std::string_view op = "cholesky_jitter";
  check_matrix(op, kSubject, a, s);
  if (max_tries < 0 || max_tries > kMostTries) {
    refuse(op, "max_tries must be from 0 to ", kMostTries, ". Received ", max_tries, ".");
  }
  const Arrays outputs = factor_with_jitter(
      transposed_if(upper, a, s), checked_jitter(op, jitter, a, s), static_cast<int>(max_tries), s);
  return {transposed_if(upper, outputs[0], s), as_constant(outputs[1], s)};
}

std::tuple<mx::array, mx::array, mx::array> pivoted_cholesky(const mx::array& a,
                                                             std::optional<int64_t> max_rank,
                                                             std::optional<double> tol,
                                                             mx::Stream s) {
  constexpr std::string_view op = "pivoted_cholesky";
  check_matrix(op, kSubject, a, s);
  if (max_rank && *max_rank < 0) {
    refuse(op, "max_rank cannot be negative. Received ", *max_rank, ".");
  }
  if (tol && !(*tol >= 0)) refuse(op, "tol must be zero or more. Received ", *tol, ".");
  constexpr int64_t kAnyRank = std::numeric_limits<int>::max();
  const int most = static_cast<int>(std::min(max_rank.value_or(kAnyRank), kAnyRank));
  const Arrays outputs = factor_with_pivots(a, most, tol.value_or(-1), s);
  return {outputs[0], as_constant(outputs[1], s), as_constant(outputs[2], s)};
}

std::pair<mx::array, mx::array> cholesky_qr(const mx::array& a, mx::Stream s) {
  constexpr std::string_view op = "cholesky_qr";
  check_stack(op, a);
  if (a.shape(-2) < a.shape(-1)) {
    refuse(op, "a with shape ", a.shape(), " has fewer rows than columns. Factor its transpose.");
  }
  check_stream(op, a.dtype(), s);
  return thin_qr(a, s);
}

}  // namespace mlx_cholesky
