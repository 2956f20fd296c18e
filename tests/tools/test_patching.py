"""`patch`: what it replaces, where the work goes, and how it is undone."""

import inspect
import re

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import ON_GPU, ROOT, factor_residual, same_bits
from mlx_cholesky import _build, _patch, linalg
from mlx_cholesky._tools.inputs import (
    gaussian,
    gram,
    only_triangle,
    positive_definite,
    to_mlx,
    triangular,
)

ORIGINALS = {name: getattr(mx.linalg, name) for name in _patch.NAMES}
each_function = pytest.mark.parametrize("name", _patch.NAMES)


def installed():
    return {name: getattr(mx.linalg, name) for name in _patch.NAMES}


@pytest.fixture(autouse=True)
def nothing_is_left_patched():
    yield
    assert installed() == ORIGINALS


def operands(name, upper=False, dtype=np.float32, n=40):
    if name == "cholesky":
        return {"a": to_mlx(positive_definite(n, (2,), dtype=dtype))}
    a = {"a": to_mlx(triangular(n, (2,), upper, dtype=dtype))}
    return a | {"b": to_mlx(gaussian(2, n, 3, dtype=dtype))} if name == "solve_triangular" else a


def test_importing_the_package_patches_nothing():
    assert {function.__module__ for function in ORIGINALS.values()} == {"mlx.core.linalg"}


@each_function
def test_a_replacement_has_mlxs_signature(name):
    documented = re.match(r"\w+\((.*)\) ->", ORIGINALS[name].__doc__)[1]
    with mc.patch():
        signature = inspect.signature(getattr(mx.linalg, name))
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    expected = re.sub(r": \w+", "", documented).replace(" = ", "=")
    assert str(inspect.Signature(bare)) == f"({expected})"


@each_function
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"check_errors": False}, {"check_errors": True}], ids=str)
def test_pinned_code_gets_mlxs_values_from_our_functions(name, upper, dtype, options):
    arguments = operands(name, upper, dtype) | {"upper": upper}
    with mc.patch(**options):
        got = getattr(mx.linalg, name)(**arguments, stream=mx.cpu)
    assert same_bits(got, getattr(mc, name)(**arguments, stream=mx.cpu))
    theirs = ORIGINALS[name](**arguments, stream=mx.cpu)
    np.testing.assert_allclose(got, theirs, rtol=0, atol=100 * np.finfo(dtype).eps)


def test_pinned_code_gains_every_transformation():
    def quadratic_form(a):
        factor = mx.linalg.cholesky(a, stream=mx.cpu)
        return mx.sum(mx.linalg.solve_triangular(factor, mx.ones(5), stream=mx.cpu) ** 2)

    a = positive_definite(5, (3,))
    with pytest.raises(ValueError, match="Not implemented"):
        mx.grad(quadratic_form)(to_mlx(a[0]))
    with mc.patch():
        got = mx.compile(mx.vmap(mx.grad(quadratic_form)))(to_mlx(a))
    x = np.linalg.solve(a.astype(np.float64), np.ones((5, 1)))
    np.testing.assert_allclose(got, -x @ x.swapaxes(1, 2), rtol=0, atol=1e-5)


class TestPlacement:
    """With a pretended GPU, so that every build checks what a GPU build decides."""

    @pytest.fixture(autouse=True)
    def pretend(self, monkeypatch):
        def backend(stream):
            return "metal" if stream is None or stream == mx.gpu else "cpu"

        monkeypatch.setattr(_patch, "_has_gpu", lambda: True)
        monkeypatch.setattr(_build, "BACKEND", "metal")
        monkeypatch.setattr(linalg, "backend", backend)
        for name in _patch.NAMES:
            monkeypatch.setattr(linalg, name, lambda *operands, stream, **options: stream)

    @each_function
    @pytest.mark.parametrize(
        ("dtype", "keep_stream", "named", "expected"),
        [
            (np.float32, False, mx.cpu, mx.gpu),
            (np.float32, False, None, None),
            (np.float32, True, mx.cpu, mx.cpu),
            (np.float64, False, mx.cpu, mx.cpu),
        ],
    )
    def test_only_pinned_float32_moves(self, name, dtype, keep_stream, named, expected):
        a = mx.zeros((2048, 2048), getattr(mx, dtype.__name__), stream=mx.cpu)
        with mc.patch(keep_stream=keep_stream, check_errors=False):
            assert getattr(mx.linalg, name)(*[a] * len(operands(name)), stream=named) == expected

    @pytest.mark.parametrize(
        ("shapes", "expected"),
        [
            ([(512, 512)], mx.cpu),
            ([(1000, 64, 64)], mx.cpu),
            ([(16, 1024, 1024)], mx.gpu),
            ([(4096, 4096), (4096,)], mx.cpu),
            ([(4096, 4096), (4096, 512)], mx.gpu),
            ([(8, 1, 1024, 1024), (8, 1024, 32)], mx.gpu),
        ],
        ids=str,
    )
    def test_small_work_stays(self, shapes, expected):
        with mc.patch(check_errors=False):
            function = mx.linalg.cholesky if len(shapes) == 1 else mx.linalg.solve_triangular
            assert function(*map(mx.zeros, shapes), stream=mx.cpu) == expected

    def test_a_float64_right_hand_side_keeps_the_solve_on_the_cpu(self):
        a, b = mx.zeros((2048, 2048)), mx.zeros((2048, 2048), mx.float64, stream=mx.cpu)
        with mc.patch(check_errors=False):
            assert mx.linalg.solve_triangular(a, b, stream=mx.cpu) == mx.cpu


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
def test_every_way_to_pin_the_cpu_moves_to_the_gpu():
    a = to_mlx(positive_definite(1600))
    on_gpu = mc.cholesky(a, stream=mx.gpu)
    assert not same_bits(on_gpu, mc.cholesky(a, stream=mx.cpu))
    with mc.patch():
        for stream in (mx.Device(mx.cpu), mx.new_stream(mx.cpu), mx.new_stream(mx.gpu)):
            assert same_bits(mx.linalg.cholesky(a, stream=stream), on_gpu)
        with mx.stream(mx.cpu):
            assert same_bits(mx.linalg.cholesky(a), on_gpu)


@each_function
@pytest.mark.parametrize("check_errors", [None, False, True])
def test_bad_arguments_are_refused_as_mlx_refuses_them(name, check_errors):
    for a, refusal in [(mx.ones(3), ValueError), (mx.ones((2, 3)), ValueError), ([1], TypeError)]:
        arguments = operands(name) | {"a": a, "stream": mx.cpu}
        with pytest.raises(refusal):
            ORIGINALS[name](**arguments)
        with mc.patch(check_errors=check_errors), pytest.raises(refusal):
            getattr(mx.linalg, name)(**arguments)


LARGE = 1600 if ON_GPU else 150  # a GPU takes the first


class TestByDefault:
    @each_function
    @pytest.mark.parametrize("n", [7, LARGE])
    def test_a_failed_matrix_raises_at_the_call_or_in_a_trace_is_not_finite(self, name, n):
        a, *rest = operands(name, n=n).values()
        failing = a * 1
        failing[1, 6, 6] = -1 if name == "cholesky" else 0

        def call(*x):
            return 2 * getattr(mx.linalg, name)(*x, stream=mx.cpu)

        cause = r"Matrix 1 is .* pivot 7, counted from one.* check_errors=False"
        with mc.patch():
            for function in (call, mx.grad(lambda *x: call(*x).sum())):
                with pytest.raises(np.linalg.LinAlgError, match=cause) as caught:
                    function(failing, *rest)
                assert isinstance(caught.value, RuntimeError)
                assert mx.isfinite(function(a, *rest)).all()
            for function in (mx.compile(call), mx.vmap(call)):
                assert mx.isfinite(function(failing, *rest)).all((1, 2)).tolist() == [True, False]

    def test_many_failures_neither_hang_nor_reach_a_call_on_another_stream(self):
        other, raised = mx.new_stream(mx.cpu), []
        with mc.patch():
            for i in range(6000):
                try:
                    factor = mx.linalg.cholesky(2 - (-1) ** i * mx.eye(2), stream=mx.cpu)
                    mx.eval(mx.sum(factor, stream=other))
                except RuntimeError:
                    raised.append(i)
        assert raised == list(range(0, 6000, 2))

    def test_a_broadcast_matrix_has_one_second_try(self):
        a = mx.broadcast_to(mx.array([[[0.0, 0], [0, 4]], [[1, 2], [2, 1]]])[:, None], (2, 3, 2, 2))
        with mc.patch():
            assert mx.linalg.cholesky(a[0]).tolist() == [[[0, 0], [0, 2]]] * 3
            with pytest.raises(np.linalg.LinAlgError, match=r"Matrix \(1, 0\) .* pivot 2"):
                mx.linalg.cholesky(a)

    @pytest.mark.parametrize("transform", [lambda f: f, mx.compile, mx.vmap])
    @pytest.mark.parametrize("n", [3, 40, 150, 1600])
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_a_semi_definite_matrix_gets_a_valid_factor(self, n, dtype, transform):
        index, upper = np.arange(n), n == 40
        a = np.stack(
            [
                np.ones((n, n)),
                np.diag(4.0 * (index % 3 == 1)),
                1e-32 * (np.eye(n) + 1),
                gram(gaussian(n, max(n // 8, 1), dtype=np.float64)),
                np.exp(-(np.subtract.outer(index, index) ** 2) / n**2),
                np.exp(-(np.subtract.outer(index, index) ** 2) / (n / 10) ** 2),
            ]
        ).astype(dtype)
        with mc.patch():
            function = transform(lambda a: mx.linalg.cholesky(a, upper, stream=mx.cpu))
            with mx.stream(mx.cpu):
                factor = function(to_mlx(only_triangle(a, upper)))
        mx.eval(factor)
        np.testing.assert_array_equal(gram(np.array(factor)[:2], upper), a[:2])
        assert factor_residual(factor, a, upper) < 32 * np.finfo(dtype).eps

    @pytest.mark.parametrize("a", [[[0, 1], [1, 0]], [[1, 1], [1, 0.999]], [[0, 0], [0, -1e-30]]])
    def test_a_matrix_that_is_nearly_semi_definite_raises(self, a):
        with mc.patch(), pytest.raises(np.linalg.LinAlgError, match="The matrix is not"):
            mx.linalg.cholesky(mx.array(a, mx.float32), stream=mx.cpu)

    @each_function
    @pytest.mark.parametrize("value", [np.nan, np.inf])
    def test_what_is_not_finite_passes_through(self, name, value):
        arguments = operands(name) | {"stream": mx.cpu}
        arguments["a"][1, 6, 2] = value
        with mc.patch():
            result = getattr(mx.linalg, name)(**arguments)
        assert mx.isfinite(result).all(axis=(1, 2)).tolist() == [True, False]

    def test_a_factor_from_the_second_try_has_derivatives(self):
        def log_det(a):
            return mc.cholesky_logdet(mx.linalg.cholesky(1e-32 * a))

        a = positive_definite(5)
        with mc.patch():
            np.testing.assert_allclose(mx.grad(log_det)(to_mlx(a)), np.linalg.inv(a), atol=1e-5)
            assert mx.jvp(log_det, [to_mlx(a)], [to_mlx(a)])[1][0].item() == pytest.approx(5, 1e-4)


class TestCheckErrors:
    @each_function
    def test_a_failed_matrix_is_named_or_else_not_finite(self, name):
        arguments = operands(name) | {"stream": mx.cpu}
        arguments["a"][1, 6, 6] = 0
        with mc.patch(check_errors=False):
            result = np.array(getattr(mx.linalg, name)(**arguments))
        assert np.isfinite(result).all(axis=(1, 2)).tolist() == [True, False]
        cause = r"Matrix 1 is .* 7, counted from one"
        with mc.patch(check_errors=True), pytest.raises(np.linalg.LinAlgError, match=cause):
            getattr(mx.linalg, name)(**arguments)

    @each_function
    def test_gradients_and_empty_arrays_pass(self, name):
        arguments = operands(name, n=4)
        a = arguments.pop("a")

        def total(a):
            return getattr(mx.linalg, name)(a, **arguments, stream=mx.cpu).sum()

        with mc.patch():
            unchecked = mx.grad(total)(a)
        with mc.patch(check_errors=True):
            np.testing.assert_allclose(mx.grad(total)(a), unchecked, rtol=1e-5, atol=1e-6)
            assert total(mx.zeros((0, 1, 4, 4))).item() == 0

    @each_function
    @pytest.mark.parametrize("transform", [mx.compile, mx.vmap])
    def test_a_trace_is_refused_rather_than_left_unchecked(self, name, transform):
        with mc.patch(check_errors=True), pytest.raises(ValueError, match="compile"):
            transform(getattr(mx.linalg, name))(*operands(name, n=4).values())


class TestUndoing:
    def test_it_applies_at_once_and_an_exception_undoes_it(self):
        context = mc.patch()
        assert all(installed()[name] != original for name, original in ORIGINALS.items())
        with pytest.raises(KeyError), context:
            raise KeyError

    def test_the_inner_patch_rules_until_its_exit(self):
        with mc.patch(check_errors=True):
            with mc.patch(check_errors=False):
                assert mx.isnan(mx.linalg.cholesky(-mx.eye(1))).item()
            with pytest.raises(np.linalg.LinAlgError):
                mx.linalg.cholesky(-mx.eye(1))

    def test_patches_may_end_out_of_order(self):
        first, second = mc.patch(), mc.patch()
        seconds = installed()
        first.__exit__(None, None, None)
        assert installed() == seconds
        second.__exit__(None, None, None)

    def test_one_patch_serves_twice(self):
        context = mc.patch()
        for _ in range(2):
            with context:
                assert installed() != ORIGINALS
            assert installed() == ORIGINALS


def test_the_python_in_the_docs_runs_as_printed(capsys):
    page = (ROOT / "docs" / "existing-code.md").read_text(encoding="utf-8")
    (block,) = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    exec(block, {})
    assert capsys.readouterr().out == f"{mx.full((2, 2), 0.25)}\n"
