"""Under the transformations, a result is right, visibly failed, or refused with a reason."""

from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_cholesky as mc
from contract import BASIC, FORMS, every_lower_form
from derivatives import (
    gradients_of,
    noise_like,
    traced_once,
    unfused,  # noqa: F401
    worst_error,
)
from matrices import DERIVATIVE, same_bits
from mlx_cholesky._tools.inputs import to_mlx

pytestmark = pytest.mark.usefixtures("kernels", "unfused")

# Types


@every_lower_form
def test_a_tangent_may_have_any_real_type(form):
    given = form.poisoned(form.inputs(5))
    tangents = [np.round(2 * t) + 0 for t in noise_like(form.inputs(5), seed=1)]
    want = mx.jvp(form, given, list(map(to_mlx, tangents)))[1][0]
    for dtype in (mx.float16, mx.bfloat16, mx.int8, mx.int64):
        got = mx.jvp(form, given, [to_mlx(t).astype(dtype) for t in tangents])[1][0]
        assert same_bits(got, want), dtype


@every_lower_form
@pytest.mark.parametrize("primal, tangent", [(np.float32, np.float64), (np.float64, np.float32)])
def test_a_tangent_of_the_other_precision(form, primal, tangent):
    inputs, tangents = form.inputs(5, dtype=primal), noise_like(form.inputs(5), seed=1)
    with mx.stream(mx.cpu):
        got, want = (
            mx.jvp(form, form.poisoned(inputs), [to_mlx(t.astype(dtype)) for t in tangents])[1]
            for dtype in (tangent, primal)
        )
        assert same_bits(got[0], want[0])


def with_cotangent(change):
    """The identity, with a gradient that breaks the rules."""
    identity = mx.custom_function(lambda x: x)
    identity.vjp(lambda _, cotangent, output: change(cotangent))
    return identity


@every_lower_form
def test_a_cotangent_from_a_custom_function_may_have_another_type(form):
    given = form.poisoned(form.inputs(5))
    narrowed = with_cotangent(lambda u: u.astype(mx.float16))
    got = gradients_of(lambda *x: narrowed(form(*x)).sum())(*given)
    assert all(map(same_bits, got, gradients_of(lambda *x: form(*x).sum())(*given)))


def test_a_complex_tangent_and_a_misshapen_cotangent_are_refused():
    with pytest.raises(ValueError, match="must be real"):
        mx.jvp(mc.cholesky, [mx.eye(2)], [mx.eye(2) * 1j])
    cut = with_cotangent(lambda u: u[:, :1])
    with pytest.raises(ValueError, match=r"shape \(3, ?3\)"):
        mx.grad(lambda a: cut(mc.cholesky(a)).sum())(mx.eye(3))


# All at once

REFUSED_TYPES = [mx.float16, mx.bfloat16, mx.int32, mx.complex64]


def transformed(form, mode, wrappers, tangent_type=None):
    """A function of the arguments and as many tangents, which returns arrays over the batch."""
    count = len(form.kinds)

    def function(*arrays):
        primals, tangents = list(arrays[:count]), arrays[count:]
        if mode == "jvp":
            tangents = [t.astype(tangent_type or t.dtype) for t in tangents]
            return mx.jvp(form, primals, tangents)[1]
        if mode == "vjp":
            return mx.vjp(form, primals, [mx.ones_like(form(*primals))])[1]
        return [form(*primals)]

    for wrapper in wrappers:
        function = wrapper(function)
    return function


@settings(max_examples=300)
@given(
    form=st.sampled_from(BASIC + FORMS),
    n=st.sampled_from([1, 2, 3, 5, 9, 34]),
    dtype=st.sampled_from([np.float32] * 4 + [np.float64, None]),
    exponent=st.sampled_from([0, 0, -12, 12, -24, 24]),
    fault=st.sampled_from([None, np.nan, np.inf, -np.inf, "indefinite"]),
    mode=st.sampled_from(["value", "jvp", "vjp"]),
    tangent_type=st.sampled_from([None, mx.float16, mx.bfloat16, mx.int32, mx.float32]),
    wrappers=st.sampled_from([(), (), (mx.vmap,), (mx.vmap,), (mx.vmap, mx.compile)]),
    data=st.data(),
)
def test_types_scales_and_failures_under_the_transformations(
    form, n, dtype, exponent, fault, mode, tangent_type, wrappers, data
):
    """The middle one of three problems has the fault. The reference is float64 without it.

    That reference is the model for a value. For a derivative it is the CPU stream's, untransformed,
    which the other tests compare with finite differences.
    """
    function = transformed(form, mode, wrappers, tangent_type)
    inputs = replace(form, columns=min(form.columns, 2 * n + 3)).inputs(
        n, (3,), dtype or np.float32
    )
    tangents = [np.round(2 * t) + 0 for t in noise_like(inputs, seed=1)]
    if dtype is None:
        refused = data.draw(st.sampled_from(REFUSED_TYPES[2 * form.operation.takes_half :]))
        with pytest.raises(ValueError, match="float32 or float64"):
            function(*(to_mlx(x).astype(refused) for x in inputs + tangents))
        return

    inputs = [x * 2.0 ** (exponent * k.degree) for x, k in zip(inputs, form.kinds, strict=True)]
    with mx.stream(mx.cpu):
        exact = [to_mlx(np.float64(x)) for x in inputs + tangents]
        want = [form.reference(*inputs)] if mode == "value" else transformed(form, mode, ())(*exact)
        want = list(map(np.array, want))

    spoiled = spoil(form, inputs, fault, data)
    with mx.stream(mx.cpu if dtype == np.float64 else mx.default_device()):
        got = list(map(np.array, function(*form.poisoned(inputs), *map(to_mlx, tangents))))

    tolerance = 5 * DERIVATIVE if dtype == np.float32 else 1e-12
    for x, y in zip(got, want, strict=True):
        assert x.dtype == dtype and x.shape == y.shape
        healthy = slice(None, None, 2 if spoiled else 1)
        assert np.linalg.norm(x[healthy] - y[healthy]) <= tolerance * np.linalg.norm(y[healthy])
    if spoiled:
        assert not all(np.isfinite(x[1]).all() for x in got)


def spoil(form, inputs, fault, data):
    """Put a fault where it must show in the middle problem's results, if there is such a place."""
    pairs = zip(form.kinds, inputs, strict=True)
    kind, x = max(
        pairs,
        key=lambda pair: (pair[0].read == "symmetric", pair[0].degree == 0, len(pair[0].axes)),
    )
    if fault is None or kind.degree == 0:
        return False
    # A matrix with a row too many loses one in the middle, which is not read.
    row = -1 if kind.axes == "pp" else data.draw(st.integers(0, min(x.shape[-2:]) - 1))
    if kind.read == "symmetric" and fault == "indefinite":
        x[1, row, row] = -1 - abs(x[1, row, row])
    else:
        # The reciprocal of an infinite diagonal entry is a fair zero, so a triangle gets NaN.
        x[1, row, row] = np.nan if fault == "indefinite" or kind.read == "triangle" else fault
    return True


@settings(max_examples=200)
@given(
    form=st.sampled_from([m for m in FORMS if len(m.kinds) > 1]),
    mode=st.sampled_from(["value", "jvp", "vjp"]),
    data=st.data(),
)
def test_a_shapeless_call_whose_broadcasting_changes_is_right_or_refused(form, mode, data):
    function = transformed(form, mode, ())
    compiled = traced_once(function)
    batches = st.sampled_from([(1, 1), (1, 3), (2, 1), (2, 3)])
    for _ in range(2):
        given = list(map(to_mlx, form.inputs(3, batches=[data.draw(batches) for _ in range(3)])))
        tangents = [mx.cos(x) for x in given]
        try:
            got = compiled(*given, *tangents)
        except ValueError as error:
            assert mode == "vjp"
            assert "along other axes" in str(error) or form.operation.shapeless == "value"
            return
        assert worst_error(got, function(*given, *tangents)) < DERIVATIVE
