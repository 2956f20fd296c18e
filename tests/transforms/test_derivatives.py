"""First derivatives, in both modes, against float64 finite differences."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from contract import (
    BASIC,
    FORMS,
    LOWER,
    every_basic_form,
    every_form,
    every_form_with_several_arguments,
    every_solve,
    extra_memory,
    over,
)
from derivatives import (
    along,
    check_both_modes,
    check_gradients,
    direction_for,
    gradients_of,
    loss_of,
    model_gradients,
    narrow,
    noise_like,
    slope,
    worst_error,
)
from matrices import (
    BACKEND,
    DERIVATIVE,
    ONE_SOLVE,
    affordable,
    relative_error,
    same_bits,
    smooth_covariance,
)
from mlx_cholesky._tools.inputs import (
    gaussian,
    gram,
    only_triangle,
    positive_definite,
    to_mlx,
    triangular,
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


@every_form
def test_every_entry_of_the_gradient(form):
    check_gradients(form, narrow(form).inputs(4, (2,)))


@over(LOWER + [f for f in BASIC if f.upper])
@pytest.mark.parametrize("batch, n", [((2, 3), 1), ((3,), 17), ((2,), 67), ((), 135)], ids=str)
def test_jvp_and_its_adjoint(form, batch, n):
    check_both_modes(form, form.inputs(n, batch))


@every_form_with_several_arguments
def test_derivatives_for_one_argument_of_several_that_broadcast(form):
    inputs = form.inputs(3, batches=[(2, 1), (), (2,)])
    given, direction = form.poisoned(inputs), direction_for(inputs)
    gradients = model_gradients(loss_of(form.reference, np), inputs)
    for which, want in enumerate(gradients):

        def partial(x, which=which):
            return form(*given[:which], x, *given[which + 1 :])

        assert worst_error([mx.grad(loss_of(partial))(given[which])], [want]) < DERIVATIVE
        alone = [d * (i == which) for i, d in enumerate(direction)]
        tangent = along(partial, [direction[which]])(given[which])
        assert worst_error(tangent, [slope(form.reference, inputs, alone)]) < DERIVATIVE


@every_form_with_several_arguments
@pytest.mark.parametrize("batches", [[(), (3,), ()], [(1, 2), (3, 1), (2, 1, 1)]], ids=str)
def test_derivatives_of_broadcast_arguments(form, batches):
    check_both_modes(form, form.inputs(3, batches=batches))


@every_solve
@pytest.mark.parametrize("batch, rhs", BROADCASTS, ids=str)
def test_derivatives_of_any_right_hand_side(form, batch, rhs):
    inputs = [form.inputs(3, batch)[0], gaussian(*rhs)]
    check_gradients(form, inputs)
    check_both_modes(form, inputs)


@every_basic_form
def test_gradients_with_more_batch_axes_than_the_kernels_index(form):
    check_gradients(form, form.inputs(2, (2, 1, 1, 1, 1, 1, 1, 1, 1, 2)))


def test_a_shared_matrix_has_one_gradient_and_not_one_for_each_system():
    n, systems = 64, 2000
    a, b = to_mlx(triangular(n)), to_mlx(gaussian(systems, n, 1))
    mx.eval(a, b)
    gradient = mx.grad(loss_of(mc.solve_triangular))
    assert extra_memory(lambda: gradient(a, b)) < systems * a.nbytes / 4


@pytest.mark.parametrize("rhs", [(3, 0), (0, 3, 2)])
def test_a_matrix_that_solves_nothing_has_a_zero_gradient(rhs):
    gradient = mx.grad(loss_of(mc.solve_triangular))(to_mlx(triangular(3)), mx.zeros(rhs))
    np.testing.assert_array_equal(np.array(gradient), np.zeros((3, 3)))


def test_gradients_keep_the_type_of_a_promoted_argument():
    b = mx.array([1.0, 2.0], mx.float16)
    gradient = mx.grad(lambda b: mc.solve_triangular(2 * mx.eye(2), b).sum())(b)
    assert gradient.dtype == mx.float16 and gradient.tolist() == [0.5, 0.5]


# Structure


@every_form
def test_gradients_are_exactly_symmetric_or_triangular(form):
    gradients = gradients_of(loss_of(form))(*form.poisoned(form.inputs(70)))
    for kind, gradient in zip(form.kinds, map(np.array, gradients), strict=True):
        assert np.isfinite(gradient).all() and gradient.any()
        if kind.read == "symmetric":
            assert same_bits(gradient, gradient.T)
        else:
            np.testing.assert_array_equal(gradient, kind.as_read(gradient, form.upper))


@every_form
def test_the_tangent_of_what_is_not_read_is_ignored_or_averaged(form):
    inputs = form.inputs(9)
    clean = noise_like(inputs, seed=1)
    triples = zip(form.kinds, clean, form.unreadable(clean), strict=True)
    other = [t.T if kind.read == "symmetric" else dirty for kind, t, dirty in triples]
    got, want = (along(form, t)(*form.poisoned(inputs))[0] for t in (other, clean))
    assert np.isfinite(np.array(got)).all()
    # A trace sums the two triangles of the tangent in another order.
    is_trace = form.operation.gives == "number" and form.kinds[-1].read == "symmetric"
    assert same_bits(got, want) or (is_trace and worst_error([got], [want]) < 1e-6)


@over([f for f in FORMS if f.operation.gives == "triangle"])
def test_the_cotangent_of_the_zero_triangle_is_ignored(form):
    """It is infinite for a loss such as log(L), whose derivative there is 1 / 0."""
    inputs = form.inputs(9)
    (cotangent,) = noise_like([np.float32(form.reference(*inputs))], seed=1)
    clean, dirty = (
        mx.vjp(form, form.poisoned(inputs), [to_mlx(only_triangle(cotangent, form.upper, x))])[1]
        for x in (0, np.inf)
    )
    assert all(map(same_bits, dirty, clean))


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


@pytest.mark.parametrize("transform", [lambda f: f, mx.compile], ids=["plain", "compiled"])
def test_info_can_choose_the_jitter_that_rescues_a_matrix(transform):
    def total(a):
        info = mc.cholesky_ex(a)[1]
        jitter = mx.where(info > 0, 0.5, 0.0) + mx.array([0, 0.25, 0.5])[info]
        return mc.cholesky_logdet(mc.cholesky(a + jitter[:, None, None] * mx.eye(2))).sum()

    a = np.array([[[2, 1], [1, 2]], [[1, 1], [1, 0.5]]], np.float32)
    want = np.linalg.inv([a[0], a[1] + np.eye(2)])
    assert relative_error(transform(mx.grad(total))(to_mlx(a)), want) < DERIVATIVE
    change = transform(lambda a: mx.jvp(total, [a], [a])[1][0])(to_mlx(a))
    assert change.item() == pytest.approx(np.sum(want * a), rel=DERIVATIVE)


def test_a_constant_output_keeps_its_place_among_the_cotangents():
    a, cotangents = 4 * mx.eye(1), [mx.array(7), mx.ones((1, 1))]
    assert mx.vjp(lambda a: mc.cholesky_ex(a)[::-1], [a], cotangents)[1][0].item() == 0.25


# Long sums


def test_shared_arguments_get_accurate_sums_of_many_equal_terms():
    """Equal terms are the worst: their rounding errors do not cancel."""
    count, one = 20_000, [np.float32([0.3, 1.1]), np.float32([0.7, 0.1]), positive_definite(2)]

    def gradients(count):
        points = to_mlx(np.tile(one[0], (count, 1)))
        total = gradients_of(lambda *x: 0.1 * mc.gaussian_logpdf(points, *x).sum())
        return [g / count for g in total(*map(to_mlx, one[1:]))]

    assert worst_error(gradients(count), gradients(1)) < DERIVATIVE


@pytest.mark.parametrize("batch", [(5000,), (3, 130, 2), (5, 1, 131)], ids=str)
def test_a_right_hand_side_shared_by_many_matrices(batch):
    a, b = triangular(3), gaussian(*(1 if size > 3 else size for size in batch), 3, 2)
    weights = gaussian(*b.shape, seed=1)
    repeated = to_mlx(np.tile(a, (*batch, 1, 1)))
    got = mx.grad(lambda b: (mc.solve_triangular(repeated, b) * to_mlx(weights)).sum())(to_mlx(b))
    count = np.prod(batch) / np.prod(b.shape[:-2])
    assert relative_error(got * 1, count * np.linalg.solve(a.T, np.float64(weights))) < DERIVATIVE


def test_the_gradient_of_one_factor_over_many_right_hand_sides():
    a, b = triangular(3), gaussian(3, 4_000_000 if BACKEND != "emulator" else 60_000)
    _, (got,) = mx.vjp(lambda a: mc.solve_triangular(a, to_mlx(b)), [to_mlx(a)], [to_mlx(b)])
    w = np.linalg.inv(np.float64(a))
    assert relative_error(got, -np.tril(w.T @ gram(b) @ w.T)) < ONE_SOLVE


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
