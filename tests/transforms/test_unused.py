"""A failed matrix spoils its own gradient alone, and not even that if the loss does not use it."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from contract import every_lower_form
from derivatives import (
    gradients_of,
    loss_of,
    traced_once,
    unfused,  # noqa: F401
    worst_error,
)
from matrices import DERIVATIVE, same_bits
from mlx_cholesky._tools.inputs import positive_definite, to_mlx

pytestmark = pytest.mark.usefixtures("kernels", "unfused")


def test_a_failed_matrix_spoils_only_its_own_gradient():
    a = positive_definite(6, (3,))
    healthy = np.array(mx.grad(loss_of(mc.cholesky))(to_mlx(a)))
    a[1, 2, 2] = -1
    gradient = np.array(mx.grad(loss_of(mc.cholesky))(to_mlx(a)))
    assert np.isnan(gradient[1]).all() and same_bits(gradient[::2], healthy[::2])


@every_lower_form
@pytest.mark.parametrize("n", [3, 70])
@pytest.mark.parametrize("fault", [np.nan, np.inf, 0])
def test_a_failed_matrix_that_is_not_used_adds_nothing_to_a_gradient(form, n, fault):
    """Each argument in turn has the batch and the fault, and shares the others."""
    gradients = gradients_of(lambda *x: mx.sin(form(*x)[0]).sum())
    for which in range(len(form.kinds)):
        inputs = form.inputs(n, batches=[(2,) * (i == which) for i in range(3)])
        want = gradients(*form.poisoned(inputs))
        inputs[which][1] = fault
        assert worst_error(gradients(*form.poisoned(inputs)), want) < DERIVATIVE


@pytest.mark.parametrize("column", [5, 2**15 + 5, 2**16 + 5])
def test_one_used_column_among_very_many_counts(column):
    a, b = to_mlx(np.float32([[[2]], [[0]], [[0]]])), mx.ones((1, 2**16 + 9))
    gradient = np.array(mx.grad(lambda a: mc.solve_triangular(a, b)[:2, 0, column].sum())(a))
    assert gradient[0] == -0.25 and not np.isfinite(gradient[1]) and gradient[2] == 0


@pytest.mark.parametrize("n, k", [(1, 1), (6, 6), (9, 65), (70, 33), (3, 2049)])
def test_any_one_entry_of_a_cotangent_makes_its_matrix_used(n, k):
    places = [(0, 0), (n - 1, 0), (0, k - 1), (n // 2, k // 2), (n - 1, k - 1)]
    cotangent = np.zeros((len(places) + 1, n, k), np.float32)
    for i, place in enumerate(places):
        cotangent[i][place] = 1
    a, b = mx.full((len(cotangent), n, n), np.nan), mx.ones(cotangent.shape)
    for given in to_mlx(cotangent), to_mlx(cotangent.mT).swapaxes(1, 2):
        for gradient in map(np.array, mx.vjp(mc.matmul, [a, b * np.nan], [given])[1]):
            assert np.isnan(gradient[:-1]).all() and not gradient[-1].any()


@pytest.mark.parametrize("transform", [lambda f: f, mx.compile, traced_once])
def test_a_fallback_replaces_a_failed_factor(transform):
    def total(a):
        factor, info = mc.cholesky_ex(a)
        return mc.cholesky_logdet(mx.where(mx.expand_dims(info, (1, 2)) == 0, factor, 1)).sum()

    a = np.float32([[[4, 2], [2, 5]], [[1, 2], [2, 1]], [[1, 1], [1, 1]]])
    want = [np.linalg.inv(a[0]), np.zeros((2, 2)), np.zeros((2, 2))]
    np.testing.assert_allclose(transform(mx.grad(total))(to_mlx(a)), want, atol=1e-6)


@every_lower_form
def test_a_sound_matrix_with_a_zero_cotangent_keeps_its_second_derivative(form):
    """At an exact fit, the Hessian of half the squared residual is that of the linear model."""
    given = list(map(to_mlx, form.inputs(4, batches=[(), (2,), ()])))
    fit, (change,) = form(*given), mx.jvp(form, given, given)[1]

    def loss(scale):
        return mx.square(form(*(scale * x for x in given)) - fit).sum() / 2

    slope, one = mx.grad(loss), mx.array(1.0)
    for second in (mx.grad(slope)(one), mx.jvp(slope, [one], [one])[1][0]):
        assert second.item() == pytest.approx(mx.square(change).sum().item(), rel=DERIVATIVE)
