"""Derivatives by finite differences in float64, and helpers for the transformations."""

import ctypes
from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest

from matrices import DERIVATIVE
from mlx_cholesky._tools.inputs import gaussian, to_mlx

STEP = 1e-5  # of central differences in float64, which are then good to about 1e-9


def noise_like(arrays, seed):
    return [gaussian(*x.shape, seed=seed + i).astype(x.dtype) for i, x in enumerate(arrays)]


def direction_for(inputs):
    """Noise in proportion to each argument, so that differences along it are accurate."""
    return [d * np.abs(x).mean() for d, x in zip(noise_like(inputs, seed=1), inputs, strict=True)]


def slope(function, point, direction):
    """The derivative of a NumPy function along a direction, by central differences."""
    ahead, behind = (
        function(
            *(np.float64(x) + h * np.float64(d) for x, d in zip(point, direction, strict=True))
        )
        for h in (STEP, -STEP)
    )
    return (ahead - behind) / (2 * STEP)


def model_gradients(function, point):
    """The gradients of a scalar NumPy function, one entry at a time."""
    gradients = [np.zeros(x.shape) for x in point]
    for which, gradient in enumerate(gradients):
        for index in np.ndindex(gradient.shape):
            direction = [np.zeros(x.shape) for x in point]
            direction[which][index] = 1
            gradient[index] = slope(function, point, direction)
    return gradients


def loss_of(function, library=mx):
    """A scalar that is not linear in the function's result, and records no shape."""
    return lambda *args: library.sin(function(*args)).sum()


def gradients_of(loss):
    """The function that returns the gradient of `loss` for each of its arguments, in a list."""
    return lambda *args: mx.grad(lambda packed: loss(*packed))(list(args))


def worst_error(got, want):
    """The largest relative error, in the Frobenius norm, over two lists of whole arrays."""
    errors = []
    for x, y in zip(got, want, strict=True):
        x, y = np.array(x).astype(np.float64), np.array(y).astype(np.float64)
        assert x.shape == y.shape, f"got shape {x.shape}, wanted {y.shape}"
        errors.append(np.linalg.norm(x - y) / np.linalg.norm(y))
    return np.max(errors)


def inner(xs, ys):
    return sum((x * y).sum() for x, y in zip(xs, ys, strict=True))


def along(function, direction):
    """The function that returns the derivative of `function` along `direction`."""
    direction = [to_mlx(d) for d in direction]
    return lambda *args: mx.jvp(function, list(args), direction)[1]


def check_both_modes(form, inputs, function=None):
    """The tangent in full, and each gradient along that tangent's direction."""
    function, direction = function or form, direction_for(inputs)
    given = form.poisoned(inputs)
    want = slope(form.reference, inputs, direction)
    assert worst_error(along(function, direction)(*given), [want]) < DERIVATIVE

    # With the cotangent u = J t, <J^T u, t> = |J t|^2, a sum without cancellation.
    _, gradients = mx.vjp(function, given, [to_mlx(np.float32(want))])
    assert [g.shape for g in gradients] == [x.shape for x in inputs]
    pulled_back = inner([np.array(g).astype(np.float64) for g in gradients], direction)
    assert pulled_back == pytest.approx(np.sum(want**2), rel=DERIVATIVE)


def check_gradients(form, inputs):
    """Every entry of them."""
    got = gradients_of(loss_of(form))(*form.poisoned(inputs))
    assert worst_error(got, model_gradients(loss_of(form.reference, np), inputs)) < DERIVATIVE


def narrow(form):
    """For the checks that take each entry in turn."""
    return replace(form, columns=min(form.columns, 11))


def traced_once(function):
    """`function` compiled without shapes. A second trace, which would hide a fault, fails."""
    traces = []

    def counted(*args):
        assert not traces, "traced again"
        traces.append(True)
        return function(*args)

    return mx.compile(counted, shapeless=True)


@pytest.fixture
def unfused():
    """Compile without fusing elementwise operations: each fused kernel takes a second to build."""
    set_compile_mode = ctypes.CDLL(mx.__file__)._ZN3mlx4core16set_compile_modeENS0_11CompileModeE
    no_fuse = 2
    set_compile_mode(no_fuse)
    yield
    mx.enable_compile()
