// The validation of arguments. Where mx.linalg has the function, the refusals repeat its own, word
// for word and in its order, so that code which catches or matches them keeps working.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string_view>

#include "mlx/utils.h"
#include "ops/ops.h"

namespace mlx_cholesky {

template <typename... Pieces>
[[noreturn]] void refuse(std::string_view op, const Pieces&... pieces) {
  using mx::operator<<;
  std::ostringstream message;
  message << "[linalg::" << op << "] ";
  (message << ... << pieces);
  throw std::invalid_argument(message.str());
}

void check_stream(std::string_view op, mx::Dtype dtype, mx::Stream s);
void check_dtype(std::string_view op, const mx::array& a);

// Matrices of any shape.
void check_stack(std::string_view op, const mx::array& a);

// `subject` opens the sentence that refuses a matrix which is not square.
void check_matrix(std::string_view op, std::string_view subject, const mx::array& a, mx::Stream s);

// A square `a`, and a vector or matrices `b` with as many rows.
void check_system(std::string_view op, const mx::array& a, const mx::array& b, mx::Stream s);

// The type to which the arrays promote, if it is one that this stream takes.
mx::Dtype common_dtype(std::string_view op, const Arrays& arrays, mx::Stream s);

// Refuses batch shapes that do not broadcast. `names` says whose they are.
mx::Shape common_batch(std::string_view op, std::string_view names, const mx::Shape& first,
                       const mx::Shape& second);

// A number that is finite and not negative, or a real array, as matrices of one entry.
mx::array checked_amounts(std::string_view op, std::string_view name, const ArrayOrNumber& amounts,
                          mx::Dtype dtype, mx::Stream s);

// A validated system in the form that the primitives take: one type, and B a matrix.
struct System {
  System(const mx::array& matrix, const mx::array& rhs, mx::Stream s);

  mx::array shaped_like_rhs(const mx::array& x, mx::Stream s) const;

  bool is_vector;
  mx::array a;
  mx::array b;
};

// The upper form of each operation is the lower form between two transposes, which are views.
mx::array transposed_if(bool upper, const mx::array& x, mx::Stream s);

}  // namespace mlx_cholesky
