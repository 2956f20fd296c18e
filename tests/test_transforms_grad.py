"""Derivatives, in both modes and to third order, against float64 finite differences."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import (
    DERIVATIVE,
    affordable,
    either_triangle,
    gaussian,
    only_triangle,
    positive_definite,
    relative_error,
    same_bits,
    smooth_covariance,
    to_mlx,
    triangular,
)
from operations import extra_memory
from transform_cases import (
    along,
    every_case,
    every_solve,
    gradients_of,
    inner,
    loss_of,
    model_gradients,
    noise_like,
    slope,
    worst_error,
)

pytestmark = pytest.mark.usefixtures("kernels")

# Batch shapes of the matrix, and whole shapes of the right-hand side, for n = 3.
BROADCASTS = [
    ((), (3,)),
    ((2,), (3,)),
    ((), (4, 3, 1)),
    ((), (2, 2, 3, 2)),
    ((1,), (4, 3, 2)),
    ((2, 1), (3, 3, 2)),
    ((1, 2), (2, 1, 3, 2)),
    ((2, 1, 1, 2, 1, 1, 1, 1, 1, 1), (2, 1, 2, 1, 1, 1, 1, 2, 1, 3, 1)),
]


def check_gradients(case, inputs):
    got = gradients_of(loss_of(case))(*case.poisoned(inputs))
    assert worst_error(got, model_gradients(loss_of(case.model, np), inputs)) < DERIVATIVE


def check_gradients_in_float64(loss, case, inputs):
    """Compare the gradient of any loss with finite differences of the same loss on the CPU."""

    def in_float64(*point):
        with mx.stream(mx.cpu):
            return loss(*map(to_mlx, point)).item()

    got = gradients_of(loss)(*case.poisoned(inputs))
    want = model_gradients(in_float64, inputs)
    if case.function is mc.cholesky:  # the differences see one triangle; the gradient is symmetric
        want = [(want[0] + want[0].mT) / 2]
    assert worst_error(got, want) < DERIVATIVE


# First derivatives


@every_case
def test_every_entry_of_the_gradient(case):
    check_gradients(case, case.inputs(4, (2,)))


@every_case
@pytest.mark.parametrize("batch, n", [((2, 3), 1), ((3,), 17), ((2,), 67), ((), 135)])
def test_jvp_and_its_adjoint(case, batch, n):
    inputs = case.inputs(n, batch)
    tangents = noise_like(inputs, seed=1)
    want = slope(case.model, inputs, tangents)
    assert relative_error(along(case, tangents)(*case.poisoned(inputs))[0], want) < DERIVATIVE

    # With the cotangent u = J t, <J^T u, t> = |J t|^2, a sum without cancellation.
    _, gradients = mx.vjp(case, case.poisoned(inputs), [to_mlx(want.astype(np.float32))])
    pulled_back = inner([np.array(g).astype(np.float64) for g in gradients], tangents)
    assert pulled_back == pytest.approx(np.sum(want**2), rel=DERIVATIVE)


@every_solve
@pytest.mark.parametrize("which", [0, 1], ids=["matrix", "rhs"])
def test_derivatives_for_one_argument(case, which):
    inputs = case.inputs(4, (2,), rhs=(4, 2))
    given = case.poisoned(inputs)

    def partial(x):
        return case(*given[:which], x, *given[which + 1 :])

    direction = [np.zeros_like(x) for x in inputs]
    direction[which] = gaussian(*inputs[which].shape, seed=1)
    tangent = along(partial, [direction[which]])(given[which])
    assert worst_error(tangent, [slope(case.model, inputs, direction)]) < DERIVATIVE
    want = model_gradients(loss_of(case.model, np), inputs)[which]
    assert worst_error([mx.grad(loss_of(partial))(given[which])], [want]) < DERIVATIVE


@every_solve
@pytest.mark.parametrize("batch, rhs", BROADCASTS, ids=str)
def test_derivatives_of_broadcast_arguments(case, batch, rhs):
    inputs = case.inputs(3, batch, rhs)
    check_gradients(case, inputs)
    tangents = noise_like(inputs, seed=1)
    got = along(case, tangents)(*case.poisoned(inputs))
    assert worst_error(got, [slope(case.model, inputs, tangents)]) < DERIVATIVE


@every_case
def test_gradients_with_more_batch_axes_than_the_kernels_index(case):
    check_gradients(case, case.inputs(2, (2, 1, 1, 1, 1, 1, 1, 1, 1, 2)))


def test_a_shared_matrix_has_one_gradient_and_not_one_for_each_system():
    n, systems = 64, 2000
    a, b = to_mlx(triangular(n)), to_mlx(gaussian(systems, n, 1))
    mx.eval(a, b)
    gradient = mx.grad(loss_of(mc.solve_triangular))
    assert extra_memory(lambda: gradient(a, b)) < systems * a.nbytes / 4


@every_case
@pytest.mark.parametrize("batch, n", [((), 0), ((0,), 3), ((2,), 0)])
def test_derivatives_of_empty_arrays(case, batch, n):
    given = [mx.zeros((*batch, n, n)), mx.zeros((*batch, n, 2))][: 1 + case.is_solve]
    gradients = gradients_of(loss_of(case))(*given)
    assert [np.array(g).shape for g in gradients] == [x.shape for x in given]
    (result,), (tangent,) = mx.jvp(case, given, given)
    assert np.array(tangent).shape == result.shape


@pytest.mark.parametrize("rhs", [(3, 0), (0, 3, 2)])
def test_a_matrix_that_solves_nothing_has_a_zero_gradient(rhs):
    gradient = mx.grad(loss_of(mc.solve_triangular))(to_mlx(triangular(3)), mx.zeros(rhs))
    np.testing.assert_array_equal(np.array(gradient), np.zeros((3, 3)))


def test_gradients_keep_the_type_of_a_promoted_argument():
    b = mx.array([1.0, 2.0], mx.float16)
    gradient = mx.grad(lambda b: mc.solve_triangular(2 * mx.eye(2), b).sum())(b)
    assert gradient.dtype == mx.float16 and gradient.tolist() == [0.5, 0.5]


# Structure


@every_case
def test_the_gradient_is_exactly_symmetric_or_triangular(case):
    gradient = np.array(mx.grad(loss_of(case))(*case.poisoned(case.inputs(70))))
    if case.function is mc.cholesky:
        assert same_bits(gradient, gradient.T)
    else:
        np.testing.assert_array_equal(gradient, only_triangle(gradient, case.upper, 0))
    assert np.isfinite(gradient).all() and np.diagonal(gradient).all()


@either_triangle
@pytest.mark.parametrize("function", [mc.cholesky, mc.tri_inv])
def test_the_cotangent_of_the_zero_triangle_is_ignored(function, upper):
    """It is infinite for a loss such as log(L), whose derivative there is 1 / 0."""
    a, cotangent = to_mlx(positive_definite(9)), gaussian(9, 9)
    clean, poisoned = (
        mx.vjp(lambda a: function(a, upper), [a], [to_mlx(only_triangle(cotangent, upper, x))])[1][
            0
        ]
        for x in (0, np.inf)
    )
    assert same_bits(poisoned, clean)


@every_case
def test_the_tangent_of_the_unread_triangle(case):
    """Cholesky averages it with the other triangle; the rest ignore it."""
    inputs = case.inputs(9)
    first, *rest = noise_like(inputs, seed=1)
    same = first.T if case.function is mc.cholesky else only_triangle(first, case.upper)
    got, want = (along(case, [t, *rest])(*case.poisoned(inputs))[0] for t in (same, first))
    assert same_bits(got, want) and np.isfinite(np.array(got)).all()


def test_info_is_a_constant_to_both_modes():
    def weighted(a):
        factor, info = mc.cholesky_ex(a)
        return factor * (info + 2).astype(mx.float32)

    def doubled(a):
        return 2 * mc.cholesky(a)

    a, tangent = to_mlx(positive_definite(5)), [gaussian(5, 5)]
    assert same_bits(along(weighted, tangent)(a)[0], along(doubled, tangent)(a)[0])
    assert same_bits(mx.grad(loss_of(weighted))(a), mx.grad(loss_of(doubled))(a))
    only_info = mx.grad(lambda a: mc.cholesky_ex(a)[1].astype(mx.float32))(a)
    assert not np.array(only_info).any()


def test_a_failed_matrix_spoils_only_its_own_gradient():
    a = positive_definite(6, (3,))
    healthy = np.array(mx.grad(loss_of(mc.cholesky))(to_mlx(a)))
    a[1, 2, 2] = -1
    gradient = np.array(mx.grad(loss_of(mc.cholesky))(to_mlx(a)))
    assert np.isnan(gradient[1]).all() and same_bits(gradient[::2], healthy[::2])


# Higher derivatives


@every_case
def test_hessian_vector_products_in_three_orders(case):
    inputs = case.inputs(5, (2,))
    given, direction = case.poisoned(inputs), noise_like(inputs, seed=1)
    if case.function is mc.cholesky:
        direction = [direction[0] + direction[0].mT]
    loss, gradients = loss_of(case), gradients_of(loss_of(case))

    def flat_gradients(*point):
        with mx.stream(mx.cpu):
            return np.concatenate([np.array(g).ravel() for g in gradients(*map(to_mlx, point))])

    want = slope(flat_gradients, inputs, direction)
    orders = {
        "forward over reverse": along(gradients, direction),
        "reverse over forward": gradients_of(lambda *x: along(loss, direction)(*x)[0]),
        "reverse over reverse": gradients_of(
            lambda *x: inner(gradients(*x), map(to_mlx, direction))
        ),
    }
    for order, product in orders.items():
        got = np.concatenate([np.array(x).ravel() for x in product(*given)])
        assert relative_error(got, want) < DERIVATIVE, order


@every_solve
@pytest.mark.parametrize("batch, rhs", [((), (2, 3, 1)), ((2, 1), (2, 3, 1))], ids=str)
def test_gradient_of_a_tangent_with_broadcast_arguments(case, batch, rhs):
    inputs = case.inputs(3, batch, rhs)
    # The tangents are made from the primals, so the gradient passes through both.
    loss = loss_of(lambda a, b: mx.jvp(case, [a, b], [a, b * b])[1][0])
    check_gradients_in_float64(loss, case, inputs)


@every_case
def test_gradient_through_mapped_cotangents(case):
    """The one route on which triangular operands of a product are broadcast."""
    inputs = case.inputs(3)
    cotangents = gaussian(2, *case.model(*inputs).shape, seed=1) / 4

    def jacobian_rows(*args):
        pull_back = mx.vmap(lambda u: mx.vjp(case, list(args), [u])[1][0])
        return pull_back(to_mlx(cotangents).astype(args[0].dtype))

    check_gradients_in_float64(loss_of(jacobian_rows), case, inputs)


@pytest.mark.parametrize("modes", ["rrr", "fff", "rfr", "frf"])
def test_third_derivative(modes):
    """f(s) = tr (A + s I)^-1 has f''' = -6 tr (A + s I)^-4."""
    a = positive_definite(6)

    def function(shift):
        return (mc.cholesky_inv(mc.cholesky(to_mlx(a) + shift * mx.eye(6))) * mx.eye(6)).sum()

    def forward(f):
        return lambda x: mx.jvp(f, [x], [mx.array(1.0)])[1][0]

    for mode in modes:
        function = mx.grad(function) if mode == "r" else forward(function)
    want = -6 * np.sum((np.linalg.eigvalsh(a.astype(np.float64)) + 0.5) ** -4)
    assert function(mx.array(0.5)).item() == pytest.approx(want, rel=DERIVATIVE)


# Whole models


@pytest.mark.parametrize("n", [200, *affordable(1500, 4099)])
def test_gaussian_likelihood_has_the_textbook_gradient(n):
    covariance, y = positive_definite(n), gaussian(n)

    def negative_log_likelihood(covariance):
        factor = mc.cholesky(covariance)
        whitened = mc.solve_triangular(factor, to_mlx(y))
        return mx.log(mx.diagonal(factor)).sum() + (whitened * whitened).sum() / 2

    precision = np.linalg.inv(covariance.astype(np.float64))
    want = (precision - np.outer(precision @ y, precision @ y)) / 2
    assert relative_error(mx.grad(negative_log_likelihood)(to_mlx(covariance)), want) < DERIVATIVE


def test_the_gradient_is_backward_stable():
    """The sum of w * (L L^T) is linear in a scale on A, however ill-conditioned A is.

    A gradient made of products with L^-1, in place of solves, fails this.
    """
    a = smooth_covariance(200, 0.05, 1e-5)
    weights = gaussian(200, 200, dtype=np.float64)
    weights += weights.T
    factor = np.array(mc.cholesky(to_mlx(a))).astype(np.float64)
    cotangent = to_mlx((2 * weights @ factor).astype(np.float32))
    gradient = np.array(mx.vjp(mc.cholesky, [to_mlx(a)], [cotangent])[1][0]).astype(np.float64)
    assert abs(np.vdot(gradient - weights, a)) < DERIVATIVE * np.linalg.norm(a)
