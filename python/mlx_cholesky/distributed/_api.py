"""The public functions: arguments are checked, agreed between the ranks, and shaped."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map

from ._blocks import Block, as_array
from ._factor import Triangle, factorize
from ._gradient import gradient
from ._layout import Layout
from ._ranks import Ranks
from ._solve import backward, forward

Params = TypeVar("Params")


class Factor:
    """This rank's share of the Cholesky factor of A, as `cholesky` returns it.

    Attributes:
        info: An int32 scalar: 0, or the first pivot that is not positive and finite, counted from
            1. Unless it is 0, every method returns NaN.
        n: The order of A.
        panel: The width of the panels that was used.
        dtype: The type of A, and of every result.
    """

    def __init__(self, l: Triangle, info: int, logdet: float, group: mx.distributed.Group) -> None:
        self.info = mx.array(info, mx.int32)
        self.n, self.panel, self.dtype = l.layout.n, l.layout.width, l.dtype
        self._l, self._failed, self._logdet, self._group = l, info != 0, logdet, group

    def __repr__(self) -> str:
        return f"Factor(n={self.n}, panel={self.panel}, dtype={self.dtype}, info={int(self.info)})"

    def logdet(self) -> mx.array:
        """log det A. It involves no other rank."""
        return mx.array(self._logdet, self.dtype)

    def solve(self, b: mx.array) -> mx.array:
        """A^-1 b, for `b` of shape (n,) or (..., n, k). Every rank must call it."""
        ranks = Ranks(self._group)
        with ranks.together():
            b = _real_array(b, "b")
            axis = 0 if b.ndim == 1 else -2
            columns = self._columns("solve", b, axis, ranks)
            if self._failed or b.size == 0:
                return mx.full(b.shape, math.nan, self.dtype)
            x = backward(self._l, forward(self._l, columns, ranks), ranks)
            batch_and_columns = (*b.shape[:-2], *b.shape[-1:]) if b.ndim > 1 else ()
            return mx.moveaxis(x.reshape(-1, *batch_and_columns), 0, axis)

    def logpdf(self, y: mx.array) -> mx.array:
        """The log density of N(0, A) at `y`, of shape (..., n). Every rank must call it."""
        ranks = Ranks(self._group)
        with ranks.together():
            y = _real_array(y, "y")
            columns = self._columns("logpdf", y, -1, ranks)
            if self._failed or y.size == 0:
                return mx.full(y.shape[:-1], math.nan if self._failed else 0, self.dtype)
            z = forward(self._l, columns, ranks)
            return _density(z, self._logdet, self.n, ranks).reshape(y.shape[:-1])

    def _columns(self, call: str, b: mx.array, axis: int, ranks: Ranks) -> mx.array:
        """Rank 0's `b` as a matrix of n rows."""
        if b.ndim == 0 or b.shape[axis] != self.n:
            wanted = "(..., n)" if call == "logpdf" else "(n,) or (..., n, k)"
            raise ValueError(
                f"[distributed] {call} takes shape {wanted} with n = {self.n}. Received {b.shape}."
            )
        # The determinant tells two factors of one size apart.
        ranks.agree(f"{call} of shape {b.shape} on {self!r} with logdet {self._logdet!r}")
        ranks.memory.plan(self._l.layout, self.dtype, stores_triangle=False)
        b = mx.moveaxis(_cast(b, self.dtype), axis, 0)
        return ranks.common(
            b.reshape(self.n, math.prod(b.shape[1:])), "b" if call == "solve" else "y"
        )


def cholesky(
    block: Block, n: int, *, group: mx.distributed.Group | None = None, panel: int | None = None
) -> Factor:
    """Factors a symmetric positive definite matrix A, which no rank ever holds whole.

    Args:
        block: `block(rows, cols)` returns `A[rows, cols]`, in float32 or float64. Both arguments
            are slices, and `rows` may have a step. Entries above the diagonal are ignored.
        n: The order of A.
        group: The ranks that share A. By default, all of them.
        panel: The width of a step, rounded up to a multiple of the number of ranks P. A rank
            needs memory for n^2 / 2P + 6 n panel entries.
    """
    ranks = Ranks(group)
    with ranks.together():
        layout = _layout(n, panel, ranks)
        ranks.agree(f"cholesky with n = {layout.n}, panel = {layout.width}")
        return Factor(*factorize(block, layout, ranks), ranks.group)


def logpdf_and_grad(
    kernel: Callable[[Params, slice, slice], mx.array],
    params: Params,
    y: mx.array,
    *,
    group: mx.distributed.Group | None = None,
    panel: int | None = None,
) -> tuple[mx.array, Params]:
    """The log density of N(0, K) at `y`, and its gradient in the parameters of K.

    If K is not positive definite, the value and the gradient are NaN.

    Args:
        kernel: `kernel(params, rows, cols)` returns `K[rows, cols]`, as the `block` of `cholesky`
            does. MLX must be able to differentiate it in `params`.
        params: A tree of floating-point arrays. The gradient is a tree of the same form.
        y: A vector. Its length is the order of K.
        group: As for `cholesky`.
        panel: As for `cholesky`. The gradient needs no more memory than that.
    """
    ranks = Ranks(group)
    with ranks.together():
        y = _real_array(y, "y")
        if y.ndim != 1:
            raise ValueError(f"[distributed] y must be a vector. Received shape {y.shape}.")
        layout = _layout(y.size, panel, ranks)
        named = _named_leaves(params)
        form = ", ".join(f"{name} {leaf.shape} {leaf.dtype}" for name, leaf in named)
        ranks.agree(f"logpdf_and_grad with n = {y.size}, panel = {layout.width}, params [{form}]")
        # An optimizer's steps round differently on different hardware, and K must be one matrix.
        leaves = [ranks.common(leaf, name, was_about_one=True) for name, leaf in named]

        def flat_kernel(leaves: list[mx.array], rows: slice, cols: slice) -> mx.array:
            block: object = kernel(_like(params, leaves), rows, cols)
            if not isinstance(block, mx.array):
                raise TypeError(
                    "[distributed] The kernel must return an mx.array, so that MLX can "
                    f"differentiate it. Received {type(block).__name__}."
                )
            return block

        l, info, logdet = factorize(partial(flat_kernel, leaves), layout, ranks)
        if info or y.size == 0:
            fill = math.nan if info else 0
            grads = [mx.full(leaf.shape, fill, leaf.dtype) for leaf in leaves]
            return mx.array(fill, l.dtype), _like(params, grads)
        z = forward(l, ranks.common(_cast(y, l.dtype), "y")[:, None], ranks)
        value = _density(z, logdet, layout.n, ranks)[0]
        grads = gradient(flat_kernel, leaves, l, backward(l, z, ranks)[:, 0], ranks)
        return value, _like(params, grads)


def _density(z: list[mx.array], logdet: float, n: int, ranks: Ranks) -> mx.array:
    squares = mx.stack([part.square().sum(0) for part in z]).sum(0)
    constant = mx.array(logdet + n * math.log(2 * math.pi), squares.dtype)
    return ranks.broadcast((squares + constant) / -2)


def _layout(n: int, panel: int | None, ranks: Ranks) -> Layout:
    width = None if panel is None else _count(panel, "panel", least=1)
    return Layout(_count(n, "n", least=0), width, ranks.rank, ranks.size)


def _count(value: int, name: str, least: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"[distributed] {name} must be an integer. Received {value!r}.") from None
    if count < least:
        raise ValueError(f"[distributed] {name} must be at least {least}. Received {count}.")
    return count


def _real_array(value: object, name: str) -> mx.array:
    array = as_array(value, name)
    if mx.issubdtype(array.dtype, mx.complexfloating):
        raise ValueError(f"[distributed] {name} must be real. Received type {array.dtype}.")
    return array


def _cast(array: mx.array, dtype: mx.Dtype) -> mx.array:
    return array.astype(dtype, stream=mx.cpu if array.dtype == mx.float64 else None)


def _named_leaves(params: object) -> list[tuple[str, mx.array]]:
    named = cast(list[tuple[str, Any]], tree_flatten(params, prefix=".params"))
    for name, leaf in named:
        if not (isinstance(leaf, mx.array) and mx.issubdtype(leaf.dtype, mx.floating)):
            found = leaf.dtype if isinstance(leaf, mx.array) else type(leaf).__name__
            raise TypeError(
                f"[distributed] {name} must be a floating-point mx.array. Received {found}."
            )
    return named


def _like(params: Params, leaves: list[mx.array]) -> Params:
    """A tree of the form of `params`, with these leaves."""
    remaining = iter(leaves)
    return cast(Params, tree_map(lambda _: next(remaining), params))
