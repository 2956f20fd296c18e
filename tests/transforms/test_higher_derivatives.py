"""Second and third derivatives, in every order of the two modes."""

import itertools

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from contract import BASIC, LOWER, every_basic_form, every_lower_form, every_solve, over
from derivatives import (
    along,
    direction_for,
    gradients_of,
    inner,
    loss_of,
    model_gradients,
    narrow,
    slope,
    worst_error,
)
from matrices import DERIVATIVE, relative_error
from mlx_cholesky._tools.inputs import gaussian, positive_definite, to_mlx

pytestmark = pytest.mark.usefixtures("kernels")


def forward(f):
    return lambda t: mx.jvp(f, [t], [mx.ones_like(t)])[1][0]


def symmetric_direction(form, inputs):
    pairs = zip(form.kinds, direction_for(inputs), strict=True)
    return [(d + d.mT if kind.read == "symmetric" else d) / 8 for kind, d in pairs]


def in_float64(function):
    def wide(*point):
        with mx.stream(mx.cpu):
            return flat(function(*map(to_mlx, point)))

    return wide


def flat(arrays):
    return np.concatenate([np.array(x).ravel() for x in arrays])


@every_lower_form
def test_derivatives_to_third_order_in_every_order_of_modes(form):
    """Along a curve, so that tangents depend on the point too. All in float64."""
    inputs = narrow(form).inputs(3, dtype=np.float64, batches=[(2,), (), (1,)])
    direction = symmetric_direction(form, inputs)

    def function(t):
        point = zip(form.poisoned(inputs), direction, strict=True)
        return loss_of(form)(*(x + mx.sin(t) * to_mlx(d) for x, d in point))

    def at(f, t):
        return f(to_mlx(np.array([t]))[0]).item()

    with mx.stream(mx.cpu):
        below = [function]
        for _ in range(3):
            want = (at(below[0], 0.3 + 1e-5) - at(below[0], 0.3 - 1e-5)) / 2e-5
            below = [mode(f) for f, mode in itertools.product(below, (mx.grad, forward))]
            assert [at(f, 0.3) for f in below] == pytest.approx([want] * len(below), rel=1e-6)


@over(LOWER + [f for f in BASIC if f.upper])
def test_hessian_vector_products_in_three_orders(form):
    inputs = narrow(form).inputs(5, (2,))
    given, direction = form.poisoned(inputs), symmetric_direction(form, inputs)
    loss, gradients = loss_of(form), gradients_of(loss_of(form))
    want = slope(in_float64(gradients), inputs, direction)
    orders = {
        "forward over reverse": along(gradients, direction),
        "reverse over forward": gradients_of(lambda *x: along(loss, direction)(*x)[0]),
        "reverse over reverse": gradients_of(
            lambda *x: inner(gradients(*x), map(to_mlx, direction))
        ),
    }
    for order, product in orders.items():
        assert relative_error(flat(product(*given)), want) < DERIVATIVE, order


def check_gradients_in_float64(loss, form, inputs):
    """Compare the gradient of any loss with finite differences of the same loss on the CPU."""
    want = model_gradients(lambda *x: in_float64(lambda *x: [loss(*x)])(*x)[0], inputs)
    if form.kinds[0].read == "symmetric":  # the differences see one triangle
        want = [(want[0] + want[0].mT) / 2]
    assert worst_error(gradients_of(loss)(*form.poisoned(inputs)), want) < DERIVATIVE


@every_solve
@pytest.mark.parametrize("batch, rhs", [((), (2, 3, 1)), ((2, 1), (2, 3, 1))], ids=str)
def test_gradient_of_a_tangent_with_broadcast_arguments(form, batch, rhs):
    inputs = [form.inputs(3, batch)[0], gaussian(*rhs)]
    # The tangents are made from the primals, so the gradient passes through both.
    loss = loss_of(lambda a, b: mx.jvp(form, [a, b], [a, b * b])[1][0])
    check_gradients_in_float64(loss, form, inputs)


@every_basic_form
def test_gradient_through_mapped_cotangents(form):
    """The one case in which triangular operands of a product are broadcast."""
    inputs = form.inputs(3)
    cotangents = gaussian(2, *form.reference(*inputs).shape, seed=1) / 4

    def jacobian_rows(*args):
        pull_back = mx.vmap(lambda u: mx.vjp(form, list(args), [u])[1][0])
        return pull_back(to_mlx(cotangents).astype(args[0].dtype))

    check_gradients_in_float64(loss_of(jacobian_rows), form, inputs)


@pytest.mark.parametrize("modes", ["rrr", "fff", "rfr", "frf"])
def test_third_derivative(modes):
    """f(s) = tr (A + s I)^-1 has f''' = -6 tr (A + s I)^-4."""
    a = positive_definite(6)

    def function(shift):
        return (mc.cholesky_inv(mc.cholesky(to_mlx(a) + shift * mx.eye(6))) * mx.eye(6)).sum()

    for mode in modes:
        function = mx.grad(function) if mode == "r" else forward(function)
    want = -6 * np.sum((np.linalg.eigvalsh(a.astype(np.float64)) + 0.5) ** -4)
    assert function(mx.array(0.5)).item() == pytest.approx(want, rel=DERIVATIVE)
