"""What the ranks run. Arguments and results are NumPy arrays and plain values."""

import os
from contextlib import ExitStack
from unittest import mock

import mlx.core as mx
import numpy as np

from mlx_cholesky import _ext, distributed, linalg


def rank():
    return mx.distributed.init().rank()


def array(values):
    return mx.array(values, mx.float64 if values.dtype == np.float64 else None)


def device_for(values):
    return mx.stream(mx.cpu if values.dtype == np.float64 else mx.default_device())


def factor_of(a, panel):
    """The upper triangle, which must not be used, holds NaN."""
    lower = array(np.where(np.tri(len(a), dtype=bool), a, np.nan).astype(a.dtype))
    return distributed.cholesky(lambda rows, cols: lower[rows, cols], len(a), panel=panel)


def use_factor(a, b, panel):
    with device_for(a):
        factor, b = factor_of(a, panel), array(b)
        results = {"info": factor.info, "logdet": factor.logdet(), "x": factor.solve(b)}
        results["logpdf"] = factor.logpdf(b.swapaxes(-1, -2, stream=mx.cpu) if b.ndim > 1 else b)
        return {name: np.array(value) for name, value in results.items()}


def blocks_asked_for(n, panel):
    asked, identity = [], mx.eye(n)

    def block(rows, cols):
        asked.append((rows, cols))
        return identity[rows, cols]

    distributed.cholesky(block, n, panel=panel)
    return asked


def entrywise_gradient(a, y, panel):
    """Every entry of the matrix is a parameter."""
    with device_for(a):
        value, grad = distributed.logpdf_and_grad(
            lambda a, rows, cols: a[rows, cols], array(a), array(y), panel=panel
        )
        return {"value": np.array(value), "grad": np.array(grad)}


def tree_gradient(x, y, drift):
    """The parameters, and y, are `drift` further off on each rank than on the one before."""
    x, index, off = array(x), mx.arange(len(x)), 1 + drift * rank()

    def kernel(params, rows, cols):
        (rate, _), noise = params["shape"], params["noise"][0]
        signal = mx.exp(-(rate * (x[rows, None] - x[cols]).square()).sum(-1))
        return signal + noise * (index[rows, None] == index[cols])

    params = {
        "shape": (mx.array([0.5, 2.0]) * off, mx.ones((2, 3))),
        "noise": [mx.array(0.25, mx.float16)],
        "nothing": {},
    }
    value, grads = distributed.logpdf_and_grad(kernel, params, array(y) * off, panel=24)
    assert grads["nothing"] == {} and type(grads["shape"]) is tuple
    named = {"value": value, "noise": grads["noise"][0]}
    named["rate"], named["unused"] = grads["shape"]
    return {name: np.array(value) for name, value in named.items()}


def with_other_data_on_the_last_rank(which):
    """Returns the message of the refusal."""

    def scale(name):
        return mx.array(1.01 if name == which and rank() == 2 else 1)

    a = mx.eye(40) * scale("the matrix")
    try:
        factor = distributed.cholesky(lambda rows, cols: a[rows, cols], 40)
        factor.solve(mx.ones(40) * scale("b"))
        factor.logpdf(mx.ones(40) * scale("y"))
        y = mx.ones(40) * scale("the kernel's y")
        distributed.logpdf_and_grad(
            lambda p, rows, cols: p * a[rows, cols], 2.0 * scale("params"), y
        )
    except ValueError as error:
        return str(error)
    return "accepted"


def on_other_hardware(function, *arguments):
    """Odd ranks work in float64 and round afterwards, which changes the last bits of everything."""

    def rounded_differently(operation):
        def call(*operands, **options):
            with mx.stream(mx.cpu):
                wide = [x.astype(mx.float64) if isinstance(x, mx.array) else x for x in operands]
                result = operation(*wide, **options)
                if isinstance(result, tuple):
                    return result[0].astype(mx.float32), result[1]
                return result.astype(mx.float32)

        return call

    with ExitStack() as stack:
        for module, names in [
            (linalg, ["cholesky_ex", "solve_triangular", "cholesky_inv", "matmul"]),
            (_ext, ["add_product"]),
        ]:
            for name in names * (rank() % 2):
                other = rounded_differently(getattr(module, name))
                stack.enter_context(mock.patch.object(module, name, other))
        return function(*arguments)


class NoData(FileNotFoundError):
    pass


def go_wrong(fault, culprit):
    """One rank does something wrong in the middle of otherwise sound calls."""
    n, guilty = 20, rank() == culprit
    identity, calls = mx.eye(n), []

    def block(rows, cols):
        part = identity[rows, cols]
        if not guilty or cols.start == 0:
            return part
        if fault == "callback":
            raise NoData("no such shard: " + "\N{SNOWMAN}" * 400)
        if fault == "death":
            os._exit(1)
        wrong = {"shape": part[:, 1:], "type": part.astype(mx.float16), "nothing": None}
        return wrong.get(fault, part)

    def kernel(scale, rows, cols):
        # The factorization goes left to right, and the gradient comes back.
        if guilty and fault == "vjp" and cols.start < max(calls, default=0):
            raise ZeroDivisionError("on the way back")
        calls.append(cols.start)
        return scale * identity[rows, cols]

    def unless(name, sound, wrong):
        return wrong if guilty and fault == name else sound

    size = unless("n", n, n - 1)
    factor = distributed.cholesky(block, size, panel=unless("panel", 12, 24))
    other = distributed.cholesky(lambda rows, cols: 2 * identity[rows, cols], n, panel=12)
    call = unless("method", unless("factor", factor, other).solve, factor.logpdf)
    call(mx.ones(unless("columns", unless("rows", n, n + 1), (n, 2))))
    distributed.logpdf_and_grad(kernel, mx.ones(unless("params", (), 1)), mx.ones(n), panel=12)
    return "finished"


def lose_a_rank(culprit):
    """The errors of the call that loses the rank, and of the next."""
    messages = []
    for fault in "death", None:
        try:
            go_wrong(fault, culprit)
        except RuntimeError as error:
            messages.append(str(error))
    return messages
