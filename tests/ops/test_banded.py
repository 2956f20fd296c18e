"""Banded factors: their values, their failures and their refusals."""

import doctest
from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest
import scipy.linalg

from matrices import BACKEND, TWO_SOLVES, embedded, relative_error, same_bits
from mlx_cholesky import _ext, banded
from mlx_cholesky._tools import plans
from mlx_cholesky._tools.inputs import gaussian, to_mlx
from mlx_cholesky._tools.series import Series

pytestmark = pytest.mark.usefixtures("kernels")

LONG = 10_001 if BACKEND == "emulator" else 300_001
SMALL = [
    Series("blocks", 37, 3),
    Series("bands", 70, width=3),
    Series("upper bands", 41, width=2),
    Series("rows", 35, 2, 5, 3),
]
LARGE = [Series("blocks", 6, 17), Series("bands", 85, width=26), Series("rows", 13, 9, 27, 10)]
each_kind = pytest.mark.parametrize("series", SMALL + LARGE, ids=str)


def results(series, arrays, columns=3):
    factor = series.factor(*arrays)
    b, tall = (to_mlx(series.right_hand_side(method, columns)) for method in ("solve", "lstsq"))
    found = [factor.solve(b), factor.logdet(), *factor.inverse_blocks()]
    return [*found, factor.lstsq(tall)] if series.form == "rows" else found


def assert_right(series, inputs=None, convert=to_mlx, tolerance=TWO_SOLVES, columns=3):
    inputs = inputs or series.inputs()
    found = results(series, list(map(convert, series.poisoned(inputs))), columns)
    for method, got in zip(series.methods, found, strict=True):
        want = series.reference(method, series.right_hand_side(method, columns), *inputs)
        assert got.shape == want.shape and got.dtype == to_mlx(inputs[0]).dtype
        assert np.linalg.norm(np.array(got) - want) <= tolerance * np.linalg.norm(want), method
    assert same_bits(found[2], found[2].swapaxes(-1, -2))


def smoother(n, penalty):
    rows, seen = np.zeros((n, 2, 3), np.float32), gaussian(n, seed=2) < 1
    rows[:, 0, 0], rows[:-2, 1] = seen, np.array([1, -2, 1]) * penalty**0.5
    y = np.cumsum(gaussian(n)) / 10 + gaussian(n, seed=1)
    return rows, np.stack([seen * y, 0 * y], 1).ravel()


@pytest.mark.parametrize("form", ["blocks", "rows"])
@pytest.mark.parametrize(
    ("m", "counts"),
    [
        (1, [1, 2, 3, 4, 5, 31, 32, 33, 36, 47, 48, 511, 512, 543]),
        (5, [1, 2, 7, 8, 9, 11, 31, 32, 35]),
        (17, [1, 2, 3, 4, 7, 10]),
    ],
)
def test_every_way_for_a_series_to_end_in_a_run(form, m, counts):
    """Empty, short and whole last runs, at the first levels and at the last."""
    for count in counts:
        assert_right(Series(form, count, m, 2 * m, m + 1), columns=1)


@pytest.mark.parametrize("m", [2, 3, 4, 8, 9, 16, 33, 65, 96])
def test_every_size_of_block(m):
    assert_right(Series("blocks", 35 if m <= 4 else 17 if m <= 16 else 3, m, batch=(2,)))


@pytest.mark.parametrize("form", ["bands", "upper bands"])
@pytest.mark.parametrize(
    ("n", "width"),
    [(1, 1), (40, 1), (3, 7), (6, 6), (97, 4), (131, 8), (50, 18), (77, 31), (250, 99)],
)
def test_bands_are_stored_as_in_scipy(form, n, width):
    series = Series(form, n, width=width)
    [bands], b = series.inputs(np.float64), gaussian(n, 1)
    if width <= n:
        want = scipy.linalg.solveh_banded(bands, b, lower=form == "bands")
        assert relative_error(series.reference("solve", b, bands), want) < 1e-12
    assert_right(series)


@pytest.mark.parametrize(
    "shape",
    [
        (40, 1, 1, 3),
        (2, 1, 5, 2),
        (101, 1, 6, 3),
        (67, 2, 5, 13),
        (50, 3, 4, 3),
        (19, 4, 20, 5),
        (41, 1, 19, 1),
        (3, 44, 70, 50),
        (2, 96, 100, 96),
    ],
    ids=str,
)
def test_rows_of_any_step_width_and_height(shape):
    assert_right(Series("rows", *shape))


@each_kind
def test_any_strides_and_many_columns(series):
    def scattered(x):
        return embedded(x, range(x.ndim)[::-1], [2, -1, 1, -2][: x.ndim], [1] * x.ndim)

    assert_right(replace(series, batch=(2,)), convert=scattered, columns=1)
    assert_right(series, columns=35)


@each_kind
def test_float64(series):
    with mx.stream(mx.cpu):
        assert_right(series, series.inputs(np.float64), tolerance=1e-14)
        inputs, b = series.inputs(), series.right_hand_side("solve").astype(np.float64)
        x = series.factor(*map(to_mlx, inputs)).solve(to_mlx(b))
        assert relative_error(x, series.reference("solve", b, *inputs)) < 1e-14


@pytest.mark.parametrize("m", [2, 17])
def test_batch_axes_broadcast(m):
    series = Series("blocks", 3, m)
    diagonal, below = (
        replace(series, batch=(3, 1)).inputs()[0],
        replace(series, batch=(2,)).inputs()[1],
    )
    assert_right(series, [diagonal, below])
    b = gaussian(2, 1, 1, 3 * m, 2)
    x = series.factor(to_mlx(diagonal), to_mlx(below)).solve(embedded(b, steps=[1, 1, 1, -1, 2]))
    assert relative_error(x, series.reference("solve", b, diagonal, below)) < TWO_SOLVES


@pytest.mark.parametrize(("axes", "count"), [(8, 2), (9, 2), (9, 1)])
def test_more_batch_axes_than_the_kernels_have_room_for(axes, count):
    """Large blocks need an axis for themselves. No two of these merge. One block has none below."""
    series, batch = Series("blocks", count, 17), (2, 1) * 5
    inputs = replace(series, batch=batch[:axes]).inputs()
    b = gaussian(*batch[1 : axes + 1], 17 * series.count, 1)
    x = series.factor(*map(to_mlx, inputs)).solve(to_mlx(b))
    assert relative_error(x, series.reference("solve", b, *inputs)) < TWO_SOLVES


def test_a_batch_larger_than_a_layer_of_the_grid():
    assert_right(Series("bands", 2, width=2, batch=(66_001,)), columns=1)


def test_empty_arrays():
    for factor, batch, count, m in [
        (banded.cholesky(mx.zeros((2, 3, 0))), (2,), 0, 1),
        (banded.cholesky(mx.zeros((0, 3, 5)), upper=True), (0,), 5, 1),
        (banded.cholesky_blocks(mx.zeros((0, 2, 2)), mx.zeros((0, 2, 2))), (), 0, 2),
        (banded.cholesky_blocks(mx.zeros((3, 0, 0)), mx.zeros((2, 0, 0))), (), 3, 0),
        (banded.qr(mx.zeros((0, 3, 4)), 2), (), 0, 2),
        (banded.qr(mx.zeros((0, 7, 2, 3))), (0,), 7, 1),
    ]:
        found = factor.solve(mx.zeros((count * m, 2))), *factor.inverse_blocks()
        mx.eval(factor, found)
        shapes = (count * m, 2), (count, m, m), (max(count - 1, 0), m, m)
        assert [x.shape for x in found] == [batch + shape for shape in shapes]
        assert same_bits(factor.logdet(), np.zeros(batch, np.float32))
    x = banded.qr(mx.ones((5, 2, 1))).lstsq(mx.zeros((10, 0)))
    assert np.array(x).shape == (5, 0)


@each_kind
@pytest.mark.parametrize("fault", [0, np.nan, np.inf])
def test_a_failure_anywhere_is_all_nan_and_spares_the_neighbours(series, fault):
    """One variable's entry on the diagonal, or its column of M, in each matrix but the first."""
    n = series.count * series.step
    variables = [0, 15 * series.step % n, n // 2, n - series.step, n - 1]
    series = replace(series, batch=(len(variables) + 1,))
    inputs = series.inputs()
    for x, i in zip(inputs[0][1:], variables, strict=True):
        if series.form == "blocks":
            x[i // series.step, i % series.step, i % series.step] = fault
        elif series.form == "rows":
            x[series.places()[1] == i] = fault
        else:
            x[0 if series.form == "bands" else -1, i] = fault
    for result in map(np.array, results(series, list(map(to_mlx, inputs)), columns=1)):
        assert np.isfinite(result[0]).all() and np.isnan(result[1:]).all()


@pytest.mark.parametrize("m", [2, 17])
def test_a_qr_fails_where_a_pivot_is_lost_in_its_column(m):
    """The second column is the first, but for a part of this relative size."""
    rows = np.zeros((2, 3, m, m), np.float32) + np.eye(m, dtype=np.float32)
    rows[:, 1, 0, 1], rows[:, 1, 1, 1] = 1, np.array([31, 33]) * 2.0**-23
    assert mx.isnan(banded.qr(to_mlx(rows * 1000), m).logdet()).tolist() == [True, False]


@pytest.mark.parametrize("series", [SMALL[0], SMALL[3], LARGE[0], LARGE[2]], ids=str)
def test_the_variables_may_have_any_units(series):
    n, inputs = series.count * series.step, series.inputs()
    units = np.exp2(np.round(12 * gaussian(n + series.width, seed=3)).clip(-30, 30))
    if series.form == "rows":
        scaled, b = [inputs[0] * units[series.places()[1]]], series.right_hand_side("lstsq")
        x, want = (
            series.factor(to_mlx(scaled[0])).lstsq(to_mlx(b)),
            series.reference("lstsq", b, *inputs),
        )
    else:
        own, b = units[:n].reshape(series.count, -1, 1), series.right_hand_side("solve")
        scaled = inputs[0] * own * own.mT, inputs[1] * own[1:] * own[:-1].mT
        x = series.factor(*map(to_mlx, scaled)).solve(to_mlx(b * units[:n, None]))
        want = series.reference("solve", b, *inputs)
    assert relative_error(np.array(x) * units[:n, None], want) < TWO_SOLVES


@each_kind
def test_the_range_of_float32(series):
    power = 0.5 if series.form == "rows" else 1
    for size in (1e-28, 1e28):
        assert_right(series, [x * np.float32(size**power) for x in series.inputs()], columns=1)
    tiny = [to_mlx(x * np.float32(1e-34**power)) for x in series.inputs()]
    assert all(mx.isnan(result).all() for result in results(series, tiny, columns=1))


@pytest.mark.parametrize(("n", "width"), [(LONG, 2), (3 * 2**15 + 40, 4)])
def test_a_long_system(n, width):
    """From 2^15 blocks on, runs are longer."""
    bands, b = gaussian(width, n) / 100, gaussian(n)
    bands[:2] += np.float32([[2.5], [-1]])
    exact, factor = (
        scipy.linalg.cholesky_banded(np.float64(bands), lower=True),
        banded.cholesky(to_mlx(bands)),
    )
    assert (
        relative_error(factor.solve(to_mlx(b)), scipy.linalg.cho_solve_banded((exact, True), b))
        < 1e-6
    )
    assert factor.logdet().item() == pytest.approx(2 * np.log(exact[0]).sum(), rel=1e-6)
    assert same_bits(factor.solve(to_mlx(b)), banded.cholesky(to_mlx(bands)).solve(to_mlx(b)))


@pytest.mark.parametrize("penalty", [1600, 1e7, 1e9, 1e11])
def test_a_stiff_smoother_does_not_square_its_condition_number(penalty):
    """And a solution that refinement cannot settle is NaN. float64 is the reference."""
    rows, b = smoother(LONG // 2, penalty)
    x = np.pad(gaussian(len(rows), seed=4), (0, 2))
    rough = (rows @ np.lib.stride_tricks.sliding_window_view(x, 3)[..., None]).ravel()

    def all_of(rows):
        factor = banded.qr(to_mlx(rows))
        found = factor.lstsq(to_mlx(b)), factor.inverse_blocks()[0], factor.logdet()
        return [np.array(x).ravel() for x in (*found, factor.lstsq(to_mlx(rough)))]

    with mx.stream(mx.cpu):
        wanted = all_of(rows.astype(np.float64))
    *errors, last = map(relative_error, all_of(rows), wanted)
    bound = 4 * penalty**0.5 * np.finfo(np.float32).eps
    assert np.max(errors) < bound
    assert last < bound or (penalty > 1e9 and np.isnan(last))


def test_a_solution_of_zero_is_no_failure():
    series = SMALL[3]
    [rows], b = series.inputs(), series.right_hand_side("lstsq")
    residual = b - series.dense(rows) @ series.reference("lstsq", b, rows)
    assert mx.abs(series.factor(to_mlx(rows)).lstsq(to_mlx(np.float32(residual)))).max() < 1e-6


@pytest.mark.parametrize("target", _ext.all_targets())
@pytest.mark.parametrize("m", [1, 16, 40])
def test_no_thread_walks_a_long_series_and_scratch_is_linear(target, m):
    def plan(count):
        with mx.stream(mx.cpu):
            factor = banded.qr(mx.zeros((count, 2 * m, 2 * m)), m)
            other = banded.cholesky_blocks(mx.zeros((count, m, m)), mx.zeros((count - 1, m, m)))
            found = *factor.inverse_blocks(), other.solve(mx.zeros(count * m))
        steps = plans.steps_of(found, target)
        dispatches = [d for step in steps for d in step.dispatches if "product" not in d.kernel]
        scratch = sum(sum(step.scratch.values()) for step in steps)
        return len(dispatches), max(d.threadgroups for d in dispatches), scratch

    dispatches, threadgroups, scratch = np.divide(plan(640_000), plan(40_000))
    assert dispatches < 1.5 and 15 < threadgroups < 17 and scratch < 16.5


def test_evaluating_a_factor_leaves_its_methods_only_their_own_work():
    with mx.stream(mx.cpu):
        factor = SMALL[0].factor(*map(to_mlx, SMALL[0].inputs()))

        def work():
            return [step.primitive for step in plans.steps_of([factor.solve(mx.ones(111))])]

        assert work() == ["BandedFactor", "BandedSubstitution"]
        mx.eval(factor)
        assert work() == ["BandedSubstitution"]


def test_the_methods_run_on_the_factors_stream():
    """On a GPU's, float64 would be refused."""
    [rows], b = SMALL[3].inputs(np.float64), SMALL[3].right_hand_side("lstsq")
    factor = banded.qr(to_mlx(rows), 2, stream=mx.new_stream(mx.cpu))
    assert relative_error(factor.lstsq(to_mlx(b)), SMALL[3].reference("lstsq", b, rows)) < 1e-14
    assert factor.logdet().item() == pytest.approx(SMALL[3].reference("logdet", b, rows), rel=1e-14)


ONES = mx.ones((5, 2, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: banded.cholesky(mx.ones(3)), r"shape \(\.\.\., w \+ 1, n\)"),
        (lambda: banded.cholesky(mx.ones((0, 3))), "a row for the diagonal"),
        (lambda: banded.cholesky(mx.ones((2, 3), mx.float16)), "float32 or float64"),
        (lambda: banded.cholesky(mx.broadcast_to(mx.ones(1), (2, 2**30 + 1))), r"2\^30"),
        (lambda: banded.cholesky_blocks(ONES, ONES), "T - 1"),
        (lambda: banded.cholesky_blocks(ONES[0], ONES), r"\(\.\.\., T, m, m\)"),
        (lambda: banded.cholesky_blocks(ONES, ONES[1:, :1]), "T - 1"),
        (lambda: banded.cholesky_blocks(mx.ones((2, 5, 1, 1)), mx.ones((3, 4, 1, 1))), "broadcast"),
        (lambda: banded.cholesky_blocks(ONES, ONES[1:]).lstsq(mx.ones(10)), "banded.qr"),
        (lambda: banded.qr(ONES, 0), "step"),
        (lambda: banded.qr(mx.ones((5, 3, 2)), 3), "step"),
        (lambda: banded.qr(mx.ones((5, 2, 3)), 3), "step"),
        (lambda: banded.qr(ONES).solve(mx.ones(10)), r"shape \(5,\)"),
        (lambda: banded.qr(ONES).lstsq(mx.ones((5, 1))), r"shape \(10,\)"),
        (lambda: banded.qr(ONES).solve(mx.array(1.0)), r"shape \(5,\)"),
        (lambda: banded.qr(ONES).solve(mx.ones(5, mx.complex64)), "complex64"),
        (lambda: banded.qr(mx.ones((2, 5, 2, 2))).solve(mx.ones((3, 5, 1))), "broadcast"),
        (lambda: mx.compile(lambda x: banded.qr(x).logdet(), shapeless=True)(ONES), "shapeless"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_examples_in_the_docstrings():
    failed, attempted = doctest.testmod(banded)
    assert attempted and not failed
