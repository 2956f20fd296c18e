"""What is particular to the CPU stream: LAPACK, its loading, float64, strides and memory.

Numeric tests use float64 as well as float32, since only that reaches LAPACK in the emulator build.
"""

from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from contract import every_basic_form, every_solve, extra_memory
from cpu_stream import LAYOUTS, each_cpu_type, needs_float32, on_the_cpu, run_python, ulps
from derivatives import noise_like, slope
from matrices import either_triangle, factor_residual, integer_factor, relative_error, same_bits
from mlx_cholesky import _ext
from mlx_cholesky._tools.inputs import (
    gaussian,
    only_triangle,
    positive_definite,
    to_mlx,
    triangular,
)

either_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])

pytestmark = pytest.mark.usefixtures(on_the_cpu.__name__)


# Loading


def test_scipy_is_imported_by_the_first_cpu_operation_and_no_sooner():
    output = run_python("""
        mc.backend(mx.cpu)
        print("scipy" in sys.modules)
        mc.tri_inv(mx.eye(2), stream=mx.cpu)
        print("scipy" in sys.modules)
    """)
    assert output.split() == ["False", "True"]


def test_a_missing_scipy_is_named_and_can_be_mended():
    output = run_python("""
        sys.modules["scipy"] = None
        try:
            mc.cholesky(mx.eye(2), stream=mx.cpu)
        except ImportError as error:
            print(error)
        del sys.modules["scipy"]
        print(mc.cholesky(mx.array([[9.0]]), stream=mx.cpu).item())
    """)
    assert "pip install scipy" in output and output.split()[-1] == "3.0"


def test_threads_may_race_to_the_first_operation():
    output = run_python("""
        from concurrent.futures import ThreadPoolExecutor

        def root(k):
            with mx.stream(mx.new_stream(mx.cpu)):
                return mc.cholesky(mx.array([[k * k]], mx.float64)).item()

        with ThreadPoolExecutor(4) as pool:
            print(*pool.map(root, range(1, 5)))
    """)
    assert output.split() == ["1.0", "2.0", "3.0", "4.0"]


# Results


@every_basic_form
@either_type
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(form, dtype, layout):
    for n in (11, 37, 140) if dtype == np.float64 else (37,):  # in lanes, whole, and in tiles
        inputs = form.inputs(n, (3,), dtype=dtype)
        got = form(*map(LAYOUTS[layout], form.poisoned(inputs)))
        assert np.array(got).dtype == dtype
        assert relative_error(got, form.reference(*inputs)) < ulps(16, dtype)


@every_basic_form
@each_cpu_type
def test_every_small_size_in_a_batch(form, dtype):
    for n in [*range(1, 15), 31, 32, 33, 63, 64, 65]:
        inputs = replace(form, columns=5).inputs(n, (7,), dtype)
        arrays = form.poisoned(inputs)
        got = form(*arrays)
        assert relative_error(got, form.reference(*inputs)) < ulps(16, dtype)
        if n <= 12:  # beyond, BLAS takes part, and may round by the alignment of a matrix
            assert same_bits(form(*(x[5] for x in arrays)), got[5])


@either_triangle
@each_cpu_type
@pytest.mark.parametrize("n, columns", [(5, 5), (40, 1), (140, 300)])
def test_a_unit_diagonal_is_not_read(n, columns, dtype, upper):
    a, b = triangular(n, (2,), upper, dtype=dtype), gaussian(n, columns, dtype=dtype)
    diagonal = np.eye(n, dtype=bool)
    want = np.linalg.solve(np.where(diagonal, 1, a).astype(np.float64), b)
    a[0, diagonal], a[1, diagonal] = 0, np.nan
    got = mc.solve_triangular(to_mlx(a), to_mlx(b), upper=upper, unit_diagonal=True)
    assert relative_error(got, want) < ulps(16, dtype)


@each_cpu_type
@pytest.mark.parametrize("n", [3, 70, 140])
def test_each_matrix_gets_its_own_jitter(n, dtype):
    a = positive_definite(n, (5,), dtype=dtype)
    a[:, 1], a[:, :, 1] = 0, 0
    a[:, 1, 1] = [1, 0, -0.3, -30, np.nan]
    factor, added = mc.cholesky_jitter(to_mlx(a), jitter=0.25, max_tries=3)
    np.testing.assert_array_equal(np.array(added), [0, 0.25, 2.5, np.nan, np.nan])
    shifted = a[:3] + np.array(added)[:3, None, None] * np.eye(n, dtype=dtype)
    assert same_bits(factor[:3], mc.cholesky(to_mlx(shifted)))
    np.testing.assert_array_equal(np.array(factor[3:]), np.tril(np.full((2, n, n), np.nan)))


@each_cpu_type
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "rows, columns, depth", [(3, 4, 0), (3, 12, 5), (13, 1, 40), (300, 530, 9), (2, 3, 8200)]
)
def test_adding_a_product(rows, columns, depth, sign, dtype):
    s, a = gaussian(3, rows, columns, dtype=dtype), gaussian(3, rows, depth, seed=1, dtype=dtype)
    b = gaussian(depth, columns, seed=2, dtype=dtype)
    want, kept = s + sign * a.astype(np.float64) @ b, to_mlx(s)
    for start in (kept, kept * 1):  # the second may be overwritten
        got = _ext.add_product(start, to_mlx(a), to_mlx(b), sign)
        del start
        assert relative_error(got, want) < ulps(16, dtype)
    assert same_bits(kept, s)


@needs_float32
@pytest.mark.parametrize("rows, columns, depth", [(200, 3, 8200), (258, 2, 65540)])
def test_adding_long_sums(rows, columns, depth):
    s, a, b = gaussian(rows, columns), gaussian(rows, 1), gaussian(depth, columns)
    got = _ext.add_product(to_mlx(s), mx.broadcast_to(to_mlx(a), (rows, depth)), to_mlx(b), -1)
    want = s - a * b.astype(np.float64).sum(0)
    assert relative_error(got, want) < ulps(1, np.float32)


@needs_float32
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_a_sum_of_millions_of_terms_is_rounded_once(layout):
    """Equal terms are the worst case: their rounding errors all go the same way."""
    a = np.full((2, 4_000_000), 0.1, np.float32)
    a[1] += gaussian(a.shape[1])
    x = LAYOUTS[layout](to_mlx(a))
    want = a.astype(np.float64) @ a.T
    np.testing.assert_allclose(np.array(mc.matmul(x, x.T)), want, rtol=ulps(1, np.float32))


@needs_float32
@pytest.mark.parametrize("shape", [(3, 1_000_000), (1_000_000, 3, 1)], ids=str)
def test_the_gradient_of_one_factor_over_a_million_systems(shape):
    lower, b = triangular(3), 1 + gaussian(*shape)
    got = mx.grad(lambda m: mc.solve_triangular(m, to_mlx(b)).square().sum() / 2)(to_mlx(lower))
    inverse, b = np.linalg.inv(lower.astype(np.float64)), np.moveaxis(b, -2, 0).reshape(3, -1)
    want = -np.tril(inverse.T @ inverse @ (b.astype(np.float64) @ b.T) @ inverse.T)
    assert relative_error(got, want) < 1e-6


@every_solve
def test_operands_whose_rows_overlap(form):
    a = mx.broadcast_to(mx.arange(5, 9).astype(mx.float64), (4, 4))
    b = mx.broadcast_to(mx.array(2, mx.float64), (4, 3))
    want = form.reference(np.array(a), np.array(b))
    assert relative_error(form(a, b), want) < ulps(64, np.float64)


@every_solve
@pytest.mark.parametrize(
    "batch, n, rhs",
    [
        ((), 1, (5, 1, 3)),
        ((), 20, (7, 20, 1)),
        ((), 20, (7, 20, 3)),
        ((), 20, (2, 20, 64)),
        ((2, 1), 9, (3, 9, 2)),
        ((1, 2), 9, (3, 1, 9, 2)),
        ((2, 1), 2, (30_000, 2, 3)),  # more columns than one call takes
    ],
    ids=str,
)
def test_systems_that_share_a_matrix(form, batch, n, rhs):
    inputs = [form.inputs(n, batch, np.float64)[0], gaussian(*rhs, dtype=np.float64)]
    got = form(*form.poisoned(inputs))
    assert relative_error(got, form.reference(*inputs)) < ulps(64, np.float64)


@every_basic_form
def test_float64_derivatives_of_a_matrix_with_several_tiles(form):
    inputs = form.inputs(300, dtype=np.float64)
    tangents = [t / 30 for t in noise_like(inputs, seed=1)]
    _, (got,) = mx.jvp(form, form.poisoned(inputs), list(map(to_mlx, tangents)))
    assert relative_error(got, slope(form.reference, inputs, tangents)) < 1e-8

    cotangent = np.array(got) + gaussian(*got.shape, seed=2) * np.array(got).std()
    _, gradients = mx.vjp(form, form.poisoned(inputs), [to_mlx(cotangent)])
    pulled_back = sum(np.vdot(np.array(g), t) for g, t in zip(gradients, tangents, strict=True))
    assert pulled_back == pytest.approx(np.vdot(cotangent, np.array(got)), rel=1e-12)


def test_float32_and_float64_promote_to_float64():
    a, b = triangular(5), gaussian(5, dtype=np.float64)
    want = np.linalg.solve(a.astype(np.float64), b)
    assert relative_error(mc.solve_triangular(to_mlx(a), to_mlx(b)), want) < ulps(8, np.float64)


@either_triangle
@pytest.mark.parametrize("suffix", ["npy", "safetensors"])
def test_a_factor_can_be_saved(upper, suffix, tmp_path):
    """An upper factor is a transposed view, which must not show."""
    a, path = positive_definite(5, (2,)), str(tmp_path / f"factor.{suffix}")
    factor = mc.cholesky(to_mlx(a), upper)
    if suffix == "npy":
        mx.save(path, factor)
        loaded = mx.load(path)
    else:
        mx.save_safetensors(path, {"factor": factor})
        loaded = mx.load(path)["factor"]
    for copy in (loaded, factor.tolist(), memoryview(factor), factor.flatten().reshape(a.shape)):
        assert factor_residual(copy, a, upper) < ulps(2, np.float32)


# Failure


@either_type
@pytest.mark.parametrize("n, row, column", [(1, 0, 0), (5, 4, 4), (5, 4, 0), (300, 270, 3)])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1e6])
def test_a_bad_entry_fails_the_pivot_of_its_row(dtype, n, row, column, value):
    a = positive_definite(n, (2,), dtype=dtype)
    a[0, row, column] = value
    factor, info = mc.cholesky_ex(to_mlx(a))
    assert info.tolist() == [row + 1, 0]
    np.testing.assert_array_equal(np.array(factor[0]), np.tril(np.full((n, n), np.nan)))
    assert factor_residual(factor[1], a[1]) < ulps(3, dtype)


@either_type
@pytest.mark.parametrize("n", [2, 40, 200])
@pytest.mark.parametrize("allowances, is_valid", [(0, True), (0.8, True), (1.25, False)])
def test_the_last_pivot_may_be_lost_to_rounding(dtype, n, allowances, is_valid):
    lower = integer_factor(n).astype(dtype)
    lower[-1, -1] = 0
    a = lower @ lower.T
    a[-1, -1] *= 1 - allowances * ulps(max(n, 32), dtype)
    factor, info = mc.cholesky_ex(to_mlx(a))
    assert info.item() == n
    want = lower if is_valid else np.tril(np.full((n, n), np.nan))
    np.testing.assert_array_equal(np.array(factor), want)


@either_type
def test_a_zero_pivot_before_the_last_is_a_failure(dtype):
    factor, info = mc.cholesky_ex(to_mlx(np.ones((3, 3), dtype)))
    assert info.item() == 2 and np.isnan(np.diagonal(np.array(factor))).all()


@either_triangle
def test_a_singular_matrix_is_nan_even_where_the_numerator_is_zero(upper):
    a = triangular(6, (2, 1), upper, dtype=np.float64)
    a[0, 0, 3, 3] = 0
    x = np.array(mc.solve_triangular(to_mlx(a), mx.zeros((3, 6, 1), mx.float64), upper=upper))
    assert np.isnan(x[0]).all() and not x[1].any()
    inverse = np.array(mc.tri_inv(to_mlx(a), upper))
    np.testing.assert_array_equal(inverse[0, 0], only_triangle(np.full((6, 6), np.nan), upper, 0))
    assert relative_error(inverse[1], np.linalg.inv(a[1])) < ulps(8, np.float64)


@each_cpu_type
@pytest.mark.parametrize("n", [9, 70, 140])
def test_a_factor_is_right_at_both_ends_of_the_range(n, dtype):
    """Small integers are exact even as subnormal numbers, so only the factorization can err."""
    a, limits = np.round(16 * positive_definite(n, dtype=dtype)), np.finfo(dtype)
    lowest = (limits.minexp - limits.nmant + 1) // 2
    for exponents in [lowest, limits.minexp // 2 - 2, limits.maxexp // 2 - 4]:
        for rows in (np.full(n, exponents), np.arange(n) % 2 * exponents):
            factor, info = mc.cholesky_ex(to_mlx(np.ldexp(a, rows[:, None] + rows)))
            assert info.item() == 0
            assert factor_residual(np.ldexp(np.array(factor), -rows[:, None]), a) < ulps(3, dtype)


@each_cpu_type
@pytest.mark.parametrize("n, columns", [(9, 1), (70, 1), (70, 8), (140, 70)])
def test_solves_and_inverses_are_right_at_both_ends_of_the_range(n, columns, dtype):
    a, b = triangular(n, dtype=dtype), gaussian(n, columns, dtype=dtype)
    inverse, limits = np.linalg.inv(a.astype(np.float64)), np.finfo(dtype)
    for exponent in (limits.minexp + 4, limits.maxexp - 4):
        scaled = to_mlx(np.ldexp(a, exponent))
        x = mc.solve_triangular(scaled, to_mlx(np.ldexp(b, exponent)))
        assert relative_error(x, inverse @ b) < ulps(16, dtype)
        w = np.ldexp(np.array(mc.tri_inv(scaled)), exponent)
        assert relative_error(w, inverse) < ulps(16, dtype)


# Memory


@pytest.mark.parametrize("layout", ["rows", "columns", "padded"])
def test_a_solve_does_not_copy_a_matrix_that_blas_can_read(layout):
    a = LAYOUTS[layout](to_mlx(triangular(300, dtype=np.float64)))
    b = mx.ones((4, 300, 1), mx.float64)
    mx.eval(a, b)
    assert extra_memory(lambda: mc.cholesky_solve(a, b)) < a.nbytes / 8


def test_a_product_does_not_copy_whole_triangles():
    a = to_mlx(triangular(1100, dtype=np.float64))
    assert extra_memory(lambda: mc.cholesky_inv(a)) < 1.6 * a.nbytes  # one of them is L's inverse


@pytest.mark.parametrize("call", ["cholesky(a)", "tri_inv(a)", "solve_triangular(a, a)"])
def test_a_result_too_large_raises_and_the_process_lives(call):
    output = run_python(f"""
        mx.set_default_device(mx.cpu)
        a = mx.broadcast_to(mx.array(1, mx.float64), (2**27, 2**27))
        try:
            mx.eval(mc.{call})
        except RuntimeError as error:
            print(error)
        print(mc.cholesky(mx.array([[9.0]])).item(), mx.get_active_memory() < 2**20)
    """)
    assert "Unable to allocate" in output and output.split()[-2:] == ["3.0", "True"]


def test_a_size_that_overflows_is_refused():
    a = mx.broadcast_to(mx.array(1.0), (2**30, 1, 1, 1))
    b = mx.broadcast_to(mx.array(1.0), (2**30, 1, 4))
    with pytest.raises(RuntimeError, match="Unable to allocate"):
        mc.solve_triangular(a, b)


def test_adding_a_product_takes_over_a_buffer_that_nothing_else_holds():
    a = mx.ones((300, 2), mx.float64)

    def three_steps():
        s = mc.matmul(a, a.T)
        for _ in range(3):
            s = _ext.add_product(s, a, a.T, -1)
        return s

    assert extra_memory(three_steps) < 300 * 300
