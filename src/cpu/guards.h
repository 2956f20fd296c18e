// What makes the patch raise. Each function reads its arrays on a CPU stream, which unlike a GPU's
// can throw, and gives `checked` the buffer of the array that it checks.
#pragma once

#include <string_view>

#include "cpu/cpu.h"

namespace mlx_cholesky::cpu {

// MLX keeps only the message of an exception on a stream. Ours end with this.
inline constexpr std::string_view kHowToGetNan =
    " To get NaN instead, pass check_errors=False to patch(), or --no-check-errors to the runner.";

// Factors again, in `l`'s own memory, each matrix whose `info`, (..., 1, 1), is not zero. A
// semi-definite one gets a valid factor, one that is not finite keeps its NaN, and any other
// throws.
void guard_factor(const mx::array& a, const mx::array& l, const mx::array& info, mx::array& checked,
                  mx::Stream stream);

// Throws for a zero on the diagonal.
void guard_triangle(std::string_view op, const mx::array& a, mx::array& checked, mx::Stream stream);

}  // namespace mlx_cholesky::cpu
