"""`patch`: what it replaces, where the work goes, and how it is undone."""

import inspect
import re
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import ON_GPU, gaussian, positive_definite, same_bits, to_mlx, triangular
from mlx_cholesky import _patch, linalg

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
@pytest.mark.parametrize("options", [{}, {"keep_stream": True}, {"check_errors": True}], ids=str)
def test_pinned_code_gets_mlxs_values_from_our_functions(name, upper, dtype, options):
    arguments = operands(name, upper, dtype) | {"upper": upper}
    with mc.patch(**options):
        got = getattr(mx.linalg, name)(**arguments, stream=mx.cpu)
    moves = ON_GPU and dtype == np.float32 and "keep_stream" not in options
    assert same_bits(got, getattr(mc, name)(**arguments, stream=mx.gpu if moves else mx.cpu))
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
        with mc.patch(keep_stream=keep_stream):
            assert getattr(mx.linalg, name)(**operands(name, dtype=dtype), stream=named) == expected

    def test_a_float64_right_hand_side_keeps_the_solve_on_the_cpu(self):
        b = to_mlx(np.ones(2))
        with mc.patch():
            assert mx.linalg.solve_triangular(mx.eye(2), b, stream=mx.cpu) == mx.cpu


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
def test_every_way_to_pin_the_cpu_moves_to_the_gpu():
    a = to_mlx(positive_definite(200))
    on_gpu = mc.cholesky(a, stream=mx.gpu)
    assert not same_bits(on_gpu, mc.cholesky(a, stream=mx.cpu))
    with mc.patch():
        for stream in (mx.Device(mx.cpu), mx.new_stream(mx.cpu), mx.new_stream(mx.gpu)):
            assert same_bits(mx.linalg.cholesky(a, stream=stream), on_gpu)
        with mx.stream(mx.cpu):
            assert same_bits(mx.linalg.cholesky(a), on_gpu)


@each_function
@pytest.mark.parametrize("check_errors", [False, True])
def test_bad_arguments_are_refused_as_mlx_refuses_them(name, check_errors):
    for a, refusal in [(mx.ones(3), ValueError), (mx.ones((2, 3)), ValueError), ([1], TypeError)]:
        arguments = operands(name) | {"a": a, "stream": mx.cpu}
        with pytest.raises(refusal):
            ORIGINALS[name](**arguments)
        with mc.patch(check_errors=check_errors), pytest.raises(refusal):
            getattr(mx.linalg, name)(**arguments)


class TestCheckErrors:
    @each_function
    def test_a_failed_matrix_is_named_or_else_not_finite(self, name):
        arguments = operands(name) | {"stream": mx.cpu}
        arguments["a"][1, 6, 6] = 0
        with mc.patch():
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
            with mc.patch():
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
    page = (Path(__file__).parents[1] / "docs" / "existing-code.md").read_text(encoding="utf-8")
    (block,) = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    exec(block, {})
    assert capsys.readouterr().out == f"{mx.full((2, 2), 0.25)}\n"
