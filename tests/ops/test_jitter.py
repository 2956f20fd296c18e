"""cholesky_jitter's choice of jitter, and cholesky_ex's check_errors."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import (
    DERIVATIVE,
    ON_GPU,
    WELL_CONDITIONED,
    either_triangle,
    factor_residual,
    relative_error,
    same_bits,
)
from mlx_cholesky._tools.inputs import only_triangle, positive_definite, to_mlx

pytestmark = pytest.mark.usefixtures("kernels")


def with_eigenvalues(n, lowest, row=0, dtype=np.float32):
    """For each of `lowest`, a healthy matrix that has it alone in one row and column."""
    a = positive_definite(n, (len(lowest),), dtype=dtype)
    a[:, row] = a[:, :, row] = 0
    a[:, row, row] = lowest
    return a


@pytest.mark.parametrize("n", [1, 4, 16, 32, 33, 64, 65, 140])
def test_each_matrix_gets_the_first_amount_that_is_enough(n):
    upper = n % 2 == 1
    lowest = [-3e-4, 2, 0, np.nan, -3e-6, -2e-3, -3e-5]
    a = with_eigenvalues(n, lowest, row=n - 1 if n < 40 else n // 3)
    factor, added = map(np.array, mc.cholesky_jitter(to_mlx(only_triangle(a, upper)), upper))
    np.testing.assert_allclose(added, [1e-3, 0, 1e-6, np.nan, 1e-5, np.nan, 1e-4], rtol=1e-6)
    good = np.isfinite(added)
    shifted = a[good] + added[good, None, None] * np.eye(n)
    assert factor_residual(factor[good], shifted, upper) < WELL_CONDITIONED
    np.testing.assert_array_equal(factor[~good], only_triangle(factor[~good] * np.nan, upper, 0))


@pytest.mark.parametrize("n", [520] + [2150] * ON_GPU)
def test_a_retry_of_a_matrix_with_several_strips(n):
    a = with_eigenvalues(n, [1, -0.5], row=n - 2)
    factor, added = mc.cholesky_jitter(to_mlx(a), jitter=1, max_tries=2)
    assert added.tolist() == [0, 1]
    assert factor_residual(factor, [a[0], a[1] + np.eye(n)]) < WELL_CONDITIONED


@pytest.mark.parametrize("n", [3, 40, 70])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_accepted_pivot_is_under_the_rounding_of_its_entry(n, dtype):
    """One point, three times over, at many scales."""
    a = np.linspace(0.5, 9.5, 40, dtype=dtype)[:, None, None] * np.eye(n, dtype=dtype)
    a[:, -3:, -3:] = a[:, :1, :1]
    stream = mx.cpu if dtype == np.float64 else None
    assert (np.array(mc.cholesky_jitter(to_mlx(a), jitter=1e-4, stream=stream)[1]) > 0).all()


@pytest.mark.parametrize("n", [2, 33, 65])
@pytest.mark.parametrize("tries, want", [(0, np.nan), (1, 1)])
def test_a_positive_pivot_that_is_noise_fails_a_try(n, tries, want):
    a = np.eye(n, dtype=np.float32)
    a[-2:, -2:] = [[1, 1], [1, 1 + 2**-23]]
    factor, added = map(np.array, mc.cholesky_jitter(to_mlx(a), jitter=1, max_tries=tries))
    np.testing.assert_array_equal(added, want)
    assert np.isnan(factor).sum() == (0 if tries else n * (n + 1) // 2)


@pytest.mark.parametrize("n", [2, 33, 65])
def test_the_last_tries_do_not_overflow(n):
    added = mc.cholesky_jitter(-1e32 * mx.eye(n), jitter=2e-31, max_tries=64)[1]
    assert added.item() == pytest.approx(2e32, rel=1e-6)


@pytest.mark.parametrize("tries, want", [(0, np.nan), (2, np.nan), (3, 100), (64, 100)])
def test_max_tries_does_not_count_the_first(tries, want):
    added = mc.cholesky_jitter(to_mlx(with_eigenvalues(3, [1, -50])), jitter=1, max_tries=tries)[1]
    np.testing.assert_array_equal(np.array(added), [0, want])


def test_jitter_broadcasts_over_the_batch():
    a = mx.zeros((2, 3, 4, 4))
    for jitter in (mx.array([1, 4, 9]), mx.array([[0.25], [4]], mx.float16), mx.array(16.0)):
        factor, added = mc.cholesky_jitter(a, jitter=jitter)
        want = np.broadcast_to(np.array(jitter, np.float32), (2, 3))
        np.testing.assert_array_equal(np.array(added), want, strict=True)
        assert relative_error(factor, np.sqrt(want)[..., None, None] * np.eye(4)) < WELL_CONDITIONED


def test_a_number_keeps_its_precision_in_float64():
    added = mc.cholesky_jitter(to_mlx(np.zeros((2, 2))), jitter=0.1, stream=mx.cpu)[1]
    assert added.dtype == mx.float64 and added.item() == 0.1


@either_triangle
def test_the_jitter_is_a_constant_to_derivatives(upper):
    a, jitter = with_eigenvalues(4, [1, -0.5]), mx.array([3.0, 2.0])

    def total(a, jitter):
        factor, added = mc.cholesky_jitter(a, upper, jitter=jitter)
        return (mc.cholesky_logdet(factor) + added).sum()

    for_a, for_jitter = mx.grad(total, (0, 1))(to_mlx(a), jitter)
    assert relative_error(for_a, np.linalg.inv([a[0], a[1] + 2 * np.eye(4)])) < DERIVATIVE
    assert for_jitter.tolist() == [0, 0]
    assert mx.jvp(lambda j: total(to_mlx(a), j), [jitter], [jitter])[1][0].item() == 0


def test_one_matrix_under_a_map_of_jitters():
    def log_dets(a):
        each = mx.vmap(lambda j: mc.cholesky_logdet(mc.cholesky_jitter(a, jitter=j)[0]))
        return each(mx.array([2.0, 4.0])).sum()

    value, gradient = mx.value_and_grad(log_dets)(mx.zeros((3, 3)))
    assert value.item() == pytest.approx(3 * np.log(8))
    assert relative_error(gradient, 0.75 * np.eye(3)) < DERIVATIVE


def test_a_compiled_function_chooses_again_at_each_call():
    compiled = mx.compile(mc.cholesky_jitter)
    assert [compiled(x * mx.eye(2))[1].item() > 0 for x in (1, 0, 1)] == [False, True, False]


# check_errors


@pytest.mark.parametrize(
    "batch, failures, words",
    [
        ((), [()], r"The matrix is not .* pivot 4,"),
        ((6,), [(5,)], r"Matrix 5 is not .* pivot 4,"),
        ((2, 3), [(1, 2), (1, 0)], r"Matrix \(1, 0\) is not .* pivot 4,.* Of 6 matrices, 2 failed"),
    ],
)
def test_check_errors_names_the_first_failure(batch, failures, words):
    a = positive_definite(5, batch)
    assert same_bits(mc.cholesky_ex(to_mlx(a), check_errors=True)[0], mc.cholesky_ex(to_mlx(a))[0])
    for index in failures:
        a[index][3, 3] = -1
    with pytest.raises(np.linalg.LinAlgError, match=words):
        mc.cholesky_ex(to_mlx(a), check_errors=True)


def checked_log_det(a):
    return mc.cholesky_logdet(mc.cholesky_ex(a, check_errors=True)[0]).sum()


def test_check_errors_under_grad():
    assert mx.grad(checked_log_det)(mx.array([[4.0]])).item() == pytest.approx(0.25)
    with pytest.raises(np.linalg.LinAlgError):
        mx.grad(checked_log_det)(mx.zeros((1, 1)))
    assert checked_log_det(mx.zeros((0, 3, 3))).item() == 0


@pytest.mark.parametrize("transform", [mx.compile, mx.vmap])
def test_check_errors_says_why_it_cannot_be_traced(transform):
    with pytest.raises(ValueError, match="check_errors"):
        transform(checked_log_det)(mx.ones((2, 1, 1)))
