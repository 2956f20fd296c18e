"""What the benchmark needs of an array library, and MLX as one, with our functions and its own."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

import mlx_cholesky
from mlx_cholesky._tools.cases import Case
from mlx_cholesky._tools.operations import OPERATIONS, Operation

Array = Any  # an array of whichever library is at hand
Function = Callable[..., Array]


@dataclass(frozen=True)
class Method:
    """One library's way to do one operation."""

    function: Function
    upper: bool = False  # whether its factors, given or returned, are upper
    accepts: Callable[[Case], bool] = lambda case: True
    tidy: Function = lambda result: result  # to the form that is checked; not timed


class Steps(NamedTuple):
    build: Function  # seeds to a tuple of operands
    call: Function  # operands to the result: the step that is timed
    take: Function  # the result to a tuple of samples


class Library:
    """NumPy's behaviour, which the others override where they differ."""

    xp: Any = np
    device = "cpu"
    version = np.__version__

    def upload(self, x: NDArray[Any]) -> Array:
        return x

    def download(self, x: Array) -> NDArray[Any]:
        return np.asarray(x)

    def to_float(self, x: Array) -> Array:
        return x.astype(self.xp.float32)

    def as_factor(self, x: Array) -> Array:
        return x

    def compile(self, steps: Steps, seeds: Sequence[NDArray[Any]]) -> Steps:
        """Several threads may call this at once."""
        return steps

    def submit(self, result: Array) -> None:
        """Start to compute `result`, if the call has not."""

    def wait(self, *results: Array) -> None:
        """Return once these are computed."""

    def count_memory(self) -> Callable[[], int | None]:
        """A function that tells the most bytes that were taken since this call, if known."""
        return lambda: None

    def release(self) -> None:
        """Give cached memory back, for the other libraries to use."""

    def methods(self) -> dict[str, Method]:
        return {}


class Mlx(Library):
    xp = mx

    def __init__(self) -> None:
        self.version = importlib.import_module("mlx.core").__version__
        self.device = "cuda" if mlx_cholesky.backend() == "cuda" else "cpu"

    def upload(self, x: NDArray[Any]) -> Array:
        # On CUDA an array from NumPy is in managed memory, which is slow. Copy it on the GPU, and
        # drop its buffer from MLX's cache, or a timed call could be handed that.
        managed = mx.array(x)
        copy = managed * 1
        mx.eval(copy)
        mx.synchronize()
        del managed
        mx.clear_cache()
        return copy

    def download(self, x: Array) -> NDArray[Any]:
        return np.array(x)

    def submit(self, result: Array) -> None:
        # One evaluation of all the calls would let them run side by side, which no peer's do.
        mx.async_eval(result)  # type: ignore[no-untyped-call]

    def wait(self, *results: Array) -> None:
        mx.eval(*results)

    def count_memory(self) -> Callable[[], int | None]:
        mx.synchronize()
        mx.reset_peak_memory()
        before = mx.get_active_memory()
        return lambda: max(mx.get_peak_memory() - before, 0)

    def release(self) -> None:
        mx.synchronize()
        mx.clear_cache()

    def methods(self, upper: bool = False) -> dict[str, Method]:
        """MLX's own. Only its factorization runs on a GPU, and only on CUDA."""
        linalg = mx.linalg
        if self.device == "cuda":
            return {"cholesky": Method(lambda a: linalg.cholesky(a, upper), upper)}
        cpu = mx.Device(mx.cpu)
        functions: dict[str, Function] = {
            "cholesky": lambda a: linalg.cholesky(a, upper, stream=cpu),
            "solve_triangular": lambda a, b: linalg.solve_triangular(a, b, upper=upper, stream=cpu),
            "tri_inv": lambda a: linalg.tri_inv(a, upper, stream=cpu),
            "cholesky_inv": lambda a: linalg.cholesky_inv(a, upper, stream=cpu),
        }
        return {name: Method(function, upper) for name, function in functions.items()}


def our_methods(upper: bool) -> dict[str, Method]:
    def method(operation: Operation) -> Method:
        if "max_rank" in operation.options:
            return Method(lambda a, rank: operation.function(a, rank)[:2])
        function = (
            partial(operation.function, upper=upper) if operation.options else operation.function
        )
        is_first = operation.result == 0  # a gradient, which comes second, is timed with its value
        return Method((lambda *x: function(*x)[0]) if is_first else function, upper)

    return {
        name: method(operation)
        for name, operation in OPERATIONS.items()
        if not upper or "upper" in operation.options
    }
