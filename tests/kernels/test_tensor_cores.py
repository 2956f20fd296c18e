"""What only the targets with tensor cores could get wrong: fp16's range, strips and flags."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from contract import INVERSES, SOLVES, check, form
from matrices import (
    ANY_CONDITION,
    BACKEND,
    ONE_SOLVE,
    TWO_SOLVES,
    WELL_CONDITIONED,
    backward_error,
    either_triangle,
    factor_residual,
    relative_error,
    same_bits,
    smooth_covariance,
)
from mlx_cholesky import (
    cholesky,
    cholesky_ex,
    cholesky_inv,
    cholesky_jitter,
    cholesky_solve,
    solve_triangular,
    tri_inv,
)
from mlx_cholesky._tools.inputs import (
    gaussian,
    gram,
    only_triangle,
    positive_definite,
    reference_factor,
    to_mlx,
    triangular,
)

pytestmark = [
    pytest.mark.skipif(BACKEND != "cuda", reason="needs an NVIDIA GPU"),
    pytest.mark.usefixtures("kernels"),
]


def units(n, seed=0):
    return np.exp2(np.random.default_rng([n, seed]).integers(-25, 26, n)).astype(np.float32)


@pytest.mark.parametrize("n", [150, 333, 2200])
@pytest.mark.parametrize("corner", [1e12, 1e30])
def test_a_huge_diagonal_entry_leaves_the_rest_of_its_row_exact(n, corner):
    a = positive_definite(n)
    a[-2, -2] = corner
    row = np.array(cholesky(to_mlx(a)))[-2, :-2]
    assert relative_error(row, reference_factor(a)[-2, :-2]) < ONE_SOLVE


@either_triangle
@pytest.mark.parametrize("n", [200, 2700])
@pytest.mark.parametrize("band", [3, 90, 3000])
def test_a_solve_with_rows_and_columns_in_their_own_units(n, band, upper):
    """Each term is of one size, from entries that fp16 cannot hold side by side."""
    lower = np.triu(triangular(n), -band)
    a = units(n, 1)[:, None] * (lower.T if upper else lower) * units(n)
    b = units(n, 1)[:, None] * gaussian(n, 140)
    assert backward_error(a, solve_triangular(to_mlx(a), to_mlx(b), upper=upper), b) < ONE_SOLVE


@pytest.mark.parametrize("span", [14, 20, 24, 26, 28, 30, 34, 40])
def test_a_solve_with_units_near_the_limit_of_the_halves(span):
    """One entry in each row of a tile is 2^span times the rest, and meets one as much smaller."""
    n = 2700
    scale = np.where(np.arange(n) % 64 == 7, 2.0**span, 1).astype(np.float32)
    a, b = triangular(n) * scale, gaussian(n, 140)
    assert backward_error(a, solve_triangular(to_mlx(a), to_mlx(b)), b) < ONE_SOLVE


@pytest.mark.parametrize("n", [200, 1500])
def test_inverses_with_each_variable_in_its_own_units(n):
    lower, scale = triangular(n), units(n)
    inverse = np.array(cholesky_inv(to_mlx(scale[:, None] * lower))) * np.outer(scale, scale)
    assert relative_error(inverse, np.linalg.inv(gram(lower))) < TWO_SOLVES
    inverse = scale[:, None] * np.array(tri_inv(to_mlx(lower * scale)))
    assert relative_error(inverse, np.linalg.inv(lower.astype(np.float64))) < ONE_SOLVE


def test_a_gradient_with_each_variable_in_its_own_units():
    n = 700
    a, weights, scale = positive_definite(n), gaussian(n, n), units(n)

    def gradient(scale):
        def loss(matrix):
            return (cholesky(matrix) * to_mlx(weights / scale[:, None])).sum()

        return np.array(mx.grad(loss)(to_mlx(a * np.outer(scale, scale)))) * np.outer(scale, scale)

    assert relative_error(gradient(scale), gradient(np.ones_like(scale))) < TWO_SOLVES


@pytest.mark.parametrize("matrix, rhs", [(-60, -90), (60, 0), (0, 90), (-90, -90)])
def test_a_solve_far_from_one(matrix, rhs):
    a, b = np.ldexp(triangular(300), matrix), np.ldexp(gaussian(300, 140), rhs)
    assert backward_error(a, solve_triangular(to_mlx(a), to_mlx(b)), b) < ONE_SOLVE


@pytest.mark.parametrize("name", ["cholesky", *SOLVES, *INVERSES])
@either_triangle
@pytest.mark.parametrize("n, columns", [(257, 17), (449, 9), (640, 200), (705, 65)])
def test_many_narrow_strips(monkeypatch, name, n, columns, upper):
    tuning = "panel_strip=128,split_depth=128,multiprocessors=5,most_vectors=0"
    monkeypatch.setenv("MLX_CHOLESKY_TUNING", tuning)
    a = positive_definite(n, (2,)) if name == "cholesky" else triangular(n, (2,), upper)
    check(form(name, upper), a, gaussian(2, n, columns))


@either_triangle
@pytest.mark.parametrize("n, strip", [(513, 256), (705, 128), (1474, 256), (3000, 512)])
def test_a_panel_beside_an_update_gives_the_bits_of_one_after_it(monkeypatch, n, strip, upper):
    a = to_mlx(only_triangle(positive_definite(n), upper)) * 1
    # One of these has the width that overlapping strips are given.
    after = []
    for width in {strip, max(128, strip // 2)}:
        monkeypatch.setenv("MLX_CHOLESKY_TUNING", f"panel_strip={width},overlap_percent=0")
        after.append(np.array(cholesky(a, upper)))
        assert factor_residual(after[-1], positive_definite(n), upper) < WELL_CONDITIONED
    for multiprocessors, percent in [(132, 100), (132, 1), (132, 10**6), (3, 100), (999, 100)]:
        tuning = f"panel_strip={strip},multiprocessors={multiprocessors},overlap_percent={percent}"
        monkeypatch.setenv("MLX_CHOLESKY_TUNING", tuning)
        factors = [cholesky(a, upper) for _ in range(4)]
        mx.eval(factors)
        assert any(all(same_bits(factor, each) for factor in factors) for each in after)


@pytest.mark.parametrize("bad", [5, 130, 700, 1399])
def test_a_failure_passes_through_overlapping_strips(monkeypatch, bad):
    monkeypatch.setenv("MLX_CHOLESKY_TUNING", "panel_strip=256")
    a = positive_definite(1400).copy()
    a[bad, bad] = -1
    factor, info = cholesky_ex(to_mlx(a))
    assert info.item() == bad + 1
    np.testing.assert_array_equal(np.array(factor), only_triangle(a * np.nan, False, 0))
    factor, added = cholesky_jitter(to_mlx(a), jitter=0.5)
    assert added.item() == 5
    assert factor_residual(factor, a + 5 * np.eye(1400)) < WELL_CONDITIONED


@either_triangle
def test_every_size_that_one_thread_block_factors(monkeypatch, upper):
    monkeypatch.setenv("MLX_CHOLESKY_TUNING", "multiprocessors=3")
    for n in range(65, 162):
        a = positive_definite(n, (3,))
        bad = 7 * n // 11
        a[1, bad, bad] = -1
        factor, info = cholesky_ex(to_mlx(only_triangle(a, upper)), upper)
        factor = np.array(factor)
        assert info.tolist() == [0, bad + 1, 0]
        np.testing.assert_array_equal(factor[1], only_triangle(a[1] * np.nan, upper, 0))
        assert factor_residual(factor[::2], a[::2], upper) < WELL_CONDITIONED


@pytest.mark.parametrize("n", [70, 150])
def test_a_large_batch_of_nearly_singular_covariances(n):
    a = np.stack([smooth_covariance(n, 0.3, 1e-5, seed) for seed in range(300)])
    assert factor_residual(cholesky(to_mlx(a)), a) < ANY_CONDITION


@pytest.mark.parametrize("columns", [1, 200])
def test_a_solution_that_is_not_a_number_holds_up_no_flag(columns):
    b = gaussian(1000, columns)
    b.view(np.uint32)[3, 0] = 0xFFFFFFFF
    x = np.array(solve_triangular(to_mlx(triangular(1000)), to_mlx(b)))
    assert np.isnan(x[3:, 0]).all()
    assert np.isfinite(x[:3]).all()
    assert np.isfinite(x[:, 1:]).all()


@pytest.mark.parametrize("tuning", ["", "panel_strip=512"])
def test_streams_that_compete_for_the_card_give_the_same_bits(monkeypatch, tuning):
    monkeypatch.setenv("MLX_CHOLESKY_TUNING", tuning)
    a, b = to_mlx(positive_definite(3000)) * 1, to_mlx(gaussian(3000, 200)) * 1
    mx.eval(a, b)

    def results(stream):
        factor = cholesky(a, stream=stream)
        solves = [cholesky_solve(factor, rhs, stream=stream) for rhs in (b, b[:, :3])]
        return [factor, *solves, cholesky_inv(factor, stream=stream)]

    alone = results(mx.gpu)
    mx.eval(alone)
    streams = [mx.new_stream(mx.gpu) for _ in range(4)]
    together = [results(stream) for stream in streams * 2]
    mx.eval(together)
    assert all(same_bits(x, y) for each in together for x, y in zip(each, alone, strict=True))


def logdet_error(a):
    a = np.float32(a)
    factor = np.array(cholesky(to_mlx(a)), np.float64)
    return 2 * np.log(factor.diagonal()).sum() - np.linalg.slogdet(np.float64(a))[1]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kernel", ["squared exponential", "Matern"])
def test_a_covariances_log_determinant_keeps_under_a_quarter_of_truncations_bias(kernel, seed):
    """Sums that all lose one rounding error would put it off by n eps / noise, which is 0.12."""
    x = np.sort(np.random.default_rng(seed).uniform(0, 10, 1000))
    r = np.abs(x[:, None] - x)
    signal = (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r) if kernel == "Matern" else np.exp(-r * r / 2)
    assert abs(logdet_error(signal + 1e-3 * np.eye(1000))) < 0.028


def test_the_log_determinant_of_brownian_motion_is_off_by_under_17_hundredths():
    index = np.arange(1, 4501)
    assert abs(logdet_error(np.minimum.outer(index, index) / 1000)) < 0.17


def test_no_lift_of_the_pivots_lets_singular_matrices_pass():
    a = np.float32(gram(gaussian(20, 640, 630)))
    assert (np.linalg.eigvalsh(np.float64(a))[:, 0] < 0).all()
    assert (cholesky_ex(to_mlx(a))[1] > 0).all()


@pytest.mark.parametrize("m", [2048, 2100, 5000])
def test_a_gram_matrix_with_outliers_and_each_column_in_its_own_units(kernels, m):
    if kernels == "metal":
        pytest.skip("a plain float32 sum loses its small terms beside an outlier")
    x = gaussian(m, 1600) * units(1600)
    x[::97] *= np.where(gaussian(*x[::97].shape) > 1, 1e6, 1)
    want = gram(x.T)
    roots = np.sqrt(want.diagonal())
    error = (np.array(mc.gram(to_mlx(x))) - want) / roots / roots[:, None]
    assert np.abs(error).max() < ONE_SOLVE
