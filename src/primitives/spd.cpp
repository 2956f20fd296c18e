#include "primitives/spd.h"

#include "graph/closed_form.h"
#include "graph/unused.h"

namespace mlx_cholesky {
namespace {

mx::array minus_symmetric_half(const mx::array& x, mx::Stream s) {
  return scaled(plus_transpose(x, s), -0.5, s);
}

// The inputs are A, B, L and X.
class SpdSolve : public ClosedForm<SpdSolve, 2> {
 public:
  using ClosedForm::ClosedForm;

  const char* name() const override { return "SpdSolve"; }

 private:
  // dX = A^-1 (dB - dA X)
  mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const Factored f{primals[0], primals[2]};
    if (!tangents[0]) return spd_solve(f, *tangents[1], s);
    const Operand da{minus_symmetric_half(*tangents[0], s)}, x{outputs[0]};
    return spd_solve(f,
                     tangents[1] ? add_product(*tangents[1], 1, da, x, Triangle::kFull, s)
                                 : multiply(da, x, Triangle::kFull, s),
                     s);
  }

  // B' = Y = A^-1 X', and A' = -[Y X] [X Y]^T / 2.
  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const auto used = is_used(cotangent, s);
    const auto y = share_of(used, spd_solve({primals[0], primals[2]}, cotangent, s), s);
    Derivatives gradients(2);
    if (wanted[0]) {
      const auto x = share_of(used, outputs[0], s), half = scaled(y, -0.5, s);
      const auto [left, right] =
          merge_like({mx::concatenate({half, x}, -1, s)},
                     {transposed(mx::concatenate({x, half}, -1, s), s)}, primals[0], s);
      gradients[0] = multiply(left, right, Triangle::kMirrored, s);
    }
    if (wanted[1]) gradients[1] = sum_like(y, primals[1], s);
    return gradients;
  }
};

// The inputs are A and its inverse W. The derivative, -W dA W, is its own adjoint.
class SpdInverse : public ClosedForm<SpdInverse, 1> {
 public:
  using ClosedForm::ClosedForm;

  const char* name() const override { return "SpdInverse"; }

 private:
  mx::array push_forward(const Arrays&, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const Operand w{outputs[0]};
    const auto left = multiply(w, {minus_symmetric_half(*tangents[0], s)}, Triangle::kFull, s);
    return multiply({left}, w, Triangle::kMirrored, s);
  }

  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    const mx::Stream s = stream();
    return {share_of(is_used(cotangent, s), push_forward(primals, outputs, {cotangent}), s)};
  }
};

// The inputs are A, L and the value, whose differential is trace(A^-1 dA).
class SpdLogDeterminant : public ClosedForm<SpdLogDeterminant, 1> {
 public:
  using ClosedForm::ClosedForm;

  const char* name() const override { return "SpdLogDeterminant"; }

 private:
  mx::array times_inverse(const Arrays& primals, const mx::array& x) const {
    return combine(mx::multiply, spd_inverse({primals[0], primals[1]}, stream()), x, stream());
  }

  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    return sum_along(sum_along(times_inverse(primals, *tangents[0]), -1, stream()), -2, stream());
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    return {share_of(is_used(cotangent, stream()), times_inverse(primals, cotangent), stream())};
  }
};

}  // namespace

Factored factored(const mx::array& a, mx::Stream s) {
  return {a, factor(a, /*with_info=*/false, s)[0]};
}

mx::array spd_solve(const Factored& f, const mx::array& b, mx::Stream s) {
  const Operand l{f.l, Triangle::kLower};
  return spd_solve(f, b, solve(transposed(l, s), solve(l, b, s), s), s);
}

mx::array spd_solve(const Factored& f, const mx::array& b, const mx::array& x, mx::Stream s) {
  return SpdSolve::attach({f.a, b, f.l, x}, s);
}

mx::array spd_inverse(const Factored& f, mx::Stream s) {
  return SpdInverse::attach({f.a, inverse_from_factor(f.l, s)}, s);
}

mx::array spd_log_determinant(const Factored& f, mx::Stream s) {
  const auto value = log_determinant(f.l, s);
  // Zero times a singular factor's infinity is NaN.
  return SpdLogDeterminant::attach({f.a, f.l, mx::add(value, scaled(value, 0, s), s)}, s);
}

}  // namespace mlx_cholesky
