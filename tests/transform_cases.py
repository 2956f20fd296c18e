"""The five differentiable functions, each with its inputs and a float64 model in NumPy."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import gaussian, gram, only_triangle, positive_definite, to_mlx, triangular

STEP = 1e-5  # of central differences in float64, which are then good to about 1e-9


@dataclass(frozen=True)
class Case:
    function: Callable
    formula: Callable  # takes a full symmetric matrix, or a triangular one with real zeros
    upper: bool

    @property
    def name(self):
        return f"{self.function.__name__}-{'upper' if self.upper else 'lower'}"

    @property
    def is_solve(self):
        return self.function in (mc.solve_triangular, mc.cholesky_solve)

    def __call__(self, *args, **options):
        return self.function(*args, upper=self.upper, **options)

    def model(self, a, *b):
        a = np.asarray(a, np.float64)
        if self.function is mc.cholesky:
            return self.formula((a + a.mT) / 2, self.upper)
        return self.formula(only_triangle(a, self.upper, 0), self.upper, *b)

    def inputs(self, n, batch=(), rhs=None, dtype=np.float32):
        """Arguments in NumPy. `rhs` is the right-hand side's whole shape."""
        if self.function is mc.cholesky:
            return [positive_definite(n, batch, dtype=dtype)]
        a = triangular(n, batch, self.upper, dtype=dtype)
        return [a, gaussian(*(rhs or (*batch, n, 3)), dtype=dtype)] if self.is_solve else [a]

    def poisoned(self, inputs):
        """The arguments in MLX, with NaN in the triangle that nothing may read."""
        return [to_mlx(only_triangle(inputs[0], self.upper)), *map(to_mlx, inputs[1:])]


MODELS = {
    mc.cholesky: lambda a, upper: np.linalg.cholesky(a, upper=upper),
    mc.tri_inv: lambda a, upper: np.linalg.inv(a),
    mc.cholesky_inv: lambda a, upper: np.linalg.inv(gram(a, upper)),
    mc.solve_triangular: lambda a, upper, b: np.linalg.solve(a, b),
    mc.cholesky_solve: lambda a, upper, b: np.linalg.solve(gram(a, upper), b),
}
CASES = [Case(f, model, upper) for f, model in MODELS.items() for upper in (False, True)]

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
every_solve = pytest.mark.parametrize(
    "case", [case for case in CASES if case.is_solve], ids=lambda case: case.name
)


def noise_like(arrays, seed):
    return [gaussian(*x.shape, seed=seed + i).astype(x.dtype) for i, x in enumerate(arrays)]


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
