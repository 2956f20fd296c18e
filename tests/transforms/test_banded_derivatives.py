"""Banded factors under grad, jvp, vmap and compile."""

from dataclasses import replace
from functools import partial

import mlx.core as mx
import numpy as np
import pytest

from derivatives import along, gradients_of, inner, noise_like, slope, unfused, worst_error  # noqa: F401
from matrices import DERIVATIVE, TWO_SOLVES, relative_error
from mlx_cholesky import banded
from mlx_cholesky._tools.inputs import gaussian, to_mlx
from mlx_cholesky._tools.series import Series

pytestmark = pytest.mark.usefixtures("kernels")

FORMS = [Series("blocks", 6, 2), Series("upper bands", 11, width=4), Series("rows", 7, 2, 5, 3)]
OTHERS = [
    Series("blocks", 1, 3),
    Series("blocks", 3, 17),
    Series("bands", 5),
    Series("bands", 37, width=2),
    Series("rows", 9, 1, 3, 2),
    Series("rows", 4, 2, 2, 2),
]


def each_method(listed):
    pairs = [(series, method) for series in listed for method in series.methods]
    # A block-diagonal matrix has nothing below the diagonal to vary.
    kept = [(s, m) for s, m in pairs if m != "below" or s.reference(m, None, *s.inputs()).any()]
    return pytest.mark.parametrize(("series", "method"), kept, ids=str)


def problem(series, method):
    """Ours, the reference, and their arguments, of which the first is b."""
    inputs = [series.right_hand_side(method, 2), *series.inputs()]
    return partial(series.result, method), partial(series.reference, method), inputs


def as_float64(arrays):
    return [np.array(x).astype(np.float64) for x in arrays]


@each_method(FORMS + OTHERS)
def test_both_modes_against_differences(series, method):
    ours, reference, inputs = problem(replace(series, batch=(2,)), method)
    given = list(map(to_mlx, inputs[:1] + series.poisoned(inputs[1:])))
    direction = noise_like(inputs, seed=1)
    if series.form != "blocks":  # nor are the tangents read outside the matrix
        direction[1:] = series.poisoned(direction[1:])
    want = slope(reference, inputs, direction)
    assert worst_error(along(lambda *x: ours(*x), direction)(*given), [want]) < DERIVATIVE

    gradients = as_float64(mx.vjp(lambda *x: ours(*x), given, [to_mlx(np.float32(want))])[1])
    assert [g.shape for g in gradients] == [x.shape for x in inputs]
    assert not any(g[np.isnan(d)].any() for g, d in zip(gradients, direction, strict=True))
    pulled_back = inner(gradients, map(np.nan_to_num, direction))
    assert pulled_back == pytest.approx(np.sum(want**2), rel=DERIVATIVE)
    if series.form == "blocks":
        assert relative_error(gradients[1].mT, gradients[1]) < 1e-6


@each_method(FORMS)
@pytest.mark.parametrize("outer", ["forward", "reverse"])
def test_second_derivatives_under_vmap(series, method, outer):
    ours, reference, inputs = problem(series, method)
    direction = [d / 4 for d in noise_like(inputs, seed=1)]
    if series.form == "blocks":
        direction[1] = direction[1] + direction[1].mT

    def loss(function, convert, s):
        moved = (convert(x) + s * convert(d) for x, d in zip(inputs, direction, strict=True))
        return (function(*moved) ** 2).sum()

    first = mx.grad(partial(loss, ours, to_mlx).__call__)
    second = mx.grad(first) if outer == "reverse" else lambda s: along(first, [np.float32(1)])(s)[0]
    exact, h = partial(loss, reference, np.float64), 1e-3
    want = [(exact(s + h) - 2 * exact(s) + exact(s - h)) / h**2 for s in (0, 0.25)]
    assert relative_error(mx.vmap(second)(mx.array([0, 0.25])), want) < 10 * DERIVATIVE


@each_method(FORMS)
@pytest.mark.usefixtures("unfused")
def test_nested_maps_over_any_axes_when_compiled(series, method):
    ours, reference, (b, *inputs) = problem(replace(series, batch=(3,)), method)
    sides = np.stack([b, 2 * b], -1)
    others = [None] * len(inputs)
    inner_map = mx.vmap(lambda *x: ours(*x), (None, 1, *others[1:]))
    mapped = mx.compile(mx.vmap(inner_map, (2, *others)))
    given = [inputs[0].swapaxes(0, 1), *(x[0] for x in inputs[1:])]
    want = np.stack([reference(k * b, inputs[0], *given[1:]) for k in (1, 2)])
    assert worst_error([mapped(*map(to_mlx, [sides, *given]))], [want]) < TWO_SOLVES


@each_method(FORMS)
def test_a_failed_matrix_that_is_not_used_adds_nothing(series, method):
    """b is shared, and so are the blocks below the diagonal."""
    ours, _, (b, own, *shared) = problem(replace(series, batch=(3,)), method)
    shared = [x[0] for x in shared]
    own[1, 1] = np.nan

    def gradients(own):
        def loss(*arrays):
            result = ours(*arrays)
            return mx.where(mx.isnan(result), 0, result).sum()

        return as_float64(gradients_of(loss)(*map(to_mlx, [b, own, *shared])))

    got, want = gradients(own), gradients(own[::2])
    assert not got[1][1].any()
    got[1] = got[1][::2]
    for x, y in zip(got, want, strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=1e-6 * np.abs(y).max())


@pytest.mark.parametrize("series", FORMS, ids=str)
def test_a_shared_matrix_sums_the_gradients_of_many_columns(series):
    method = "lstsq" if series.form == "rows" else "solve"
    ours, reference, (b, *inputs) = problem(series, method)
    b, direction = gaussian(3, len(b), 200), noise_like(inputs, seed=1)
    of_squares = gradients_of(lambda *arrays: ours(to_mlx(b), *arrays).square().sum())
    gradients = as_float64(of_squares(*map(to_mlx, inputs)))
    want = slope(lambda *x: (reference(b, *x) ** 2).sum(), inputs, direction)
    assert inner(gradients, direction) == pytest.approx(want, rel=DERIVATIVE)


@pytest.mark.parametrize("method", ["solve", "lstsq", "logdet", "diagonal"])
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_derivatives_in_a_stiff_penalty_keep_their_digits(method, mode):
    """M's condition number is about 1e4. The reference is by differences of float64 values."""
    n = 600
    series, rows = Series("rows", n, 1, 3, 2), np.zeros((n, 2, 3), np.float32)
    rows[:, 0, 0], rows[:-2, 1] = gaussian(n) < 1, np.array([1, -2, 1]) * 3000
    y = np.cumsum(gaussian(n, 1, seed=1), 0) / 10 * rows[:, 0, :1]
    b = to_mlx(np.stack([y, 0 * y], 1).reshape(-1, 1) if method == "lstsq" else y)

    def loss(s):
        result = series.result(method, b, to_mlx(rows) * mx.stack([mx.ones(1), s[None]]))
        return result.square().sum()

    with mx.stream(mx.cpu):
        want = slope(lambda s: loss(mx.array(s, mx.float64)).item(), [1], [1])
    one = mx.array(1.0)
    got = mx.grad(loss)(one) if mode == "reverse" else mx.jvp(loss, [one], [one])[1][0]
    assert got.item() == pytest.approx(want, rel=2e-2)


def test_a_factor_from_outside_serves_a_transformed_function():
    series = FORMS[0]
    inputs, b = series.inputs(), series.right_hand_side("solve")
    factor = banded.cholesky_blocks(*map(to_mlx, inputs))
    mx.eval(factor)
    gradient = mx.vmap(mx.grad(lambda b: (b * factor.solve(b)).sum() / 2), 1, 1)(to_mlx(b))
    assert relative_error(gradient, series.reference("solve", b, *inputs)) < TWO_SOLVES
