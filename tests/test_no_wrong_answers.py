"""Under the transformations, a result is right, visibly failed, or refused with a reason."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_cholesky as mc
from family_cases import FAMILY, LOWER, NAMED, Member, over
from matrices import (
    BACKEND,
    DERIVATIVE,
    ONE_SOLVE,
    gaussian,
    gram,
    positive_definite,
    relative_error,
    same_bits,
    to_mlx,
    triangular,
)
from transform_cases import (
    CASES,
    gradients_of,
    loss_of,
    noise_like,
    traced_once,
    unfused,  # noqa: F401
    worst_error,
)

pytestmark = pytest.mark.usefixtures("kernels", "unfused")


def as_member(case):
    kinds = ("symmetric",) if case.function is mc.cholesky else ("factor", "thin")
    return Member(case.name, case, case.model, kinds[: 1 + case.is_solve], case.upper)


FIRST_FIVE = [as_member(case) for case in CASES]
every_function = over(FIRST_FIVE[::2] + LOWER)


# Types


@every_function
def test_a_tangent_may_have_any_real_type(member):
    given = member.poisoned(member.inputs(5))
    tangents = [np.round(2 * t) + 0 for t in noise_like(member.inputs(5), seed=1)]
    want = mx.jvp(member, given, list(map(to_mlx, tangents)))[1][0]
    for dtype in (mx.float16, mx.bfloat16, mx.int8, mx.int64):
        got = mx.jvp(member, given, [to_mlx(t).astype(dtype) for t in tangents])[1][0]
        assert same_bits(got, want), dtype


@every_function
@pytest.mark.parametrize("primal, tangent", [(np.float32, np.float64), (np.float64, np.float32)])
def test_a_tangent_of_the_other_precision(member, primal, tangent):
    inputs, tangents = member.inputs(5, dtype=primal), noise_like(member.inputs(5), seed=1)
    with mx.stream(mx.cpu):
        got, want = (
            mx.jvp(member, member.poisoned(inputs), [to_mlx(t.astype(dtype)) for t in tangents])[1]
            for dtype in (tangent, primal)
        )
        assert same_bits(got[0], want[0])


def with_cotangent(change):
    """The identity, with a gradient that breaks the rules."""
    identity = mx.custom_function(lambda x: x)
    identity.vjp(lambda _, cotangent, output: change(cotangent))
    return identity


@every_function
def test_a_cotangent_from_a_custom_function_may_have_another_type(member):
    given = member.poisoned(member.inputs(5))
    narrowed = with_cotangent(lambda u: u.astype(mx.float16))
    got = gradients_of(lambda *x: narrowed(member(*x)).sum())(*given)
    assert all(map(same_bits, got, gradients_of(lambda *x: member(*x).sum())(*given)))


def test_a_complex_tangent_and_a_misshapen_cotangent_are_refused():
    with pytest.raises(ValueError, match="must be real"):
        mx.jvp(mc.cholesky, [mx.eye(2)], [mx.eye(2) * 1j])
    cut = with_cotangent(lambda u: u[:, :1])
    with pytest.raises(ValueError, match=r"shape \(3, ?3\)"):
        mx.grad(lambda a: cut(mc.cholesky(a)).sum())(mx.eye(3))


# Constants


@pytest.mark.parametrize("transform", [lambda f: f, mx.compile], ids=["plain", "compiled"])
def test_info_can_choose_the_jitter_that_rescues_a_matrix(transform):
    def total(a):
        info = mc.cholesky_ex(a)[1]
        jitter = mx.where(info > 0, 0.5, 0.0) + mx.array([0, 0.25, 0.5])[info]
        return mc.cholesky_logdet(mc.cholesky(a + jitter[:, None, None] * mx.eye(2))).sum()

    a = np.array([[[2, 1], [1, 2]], [[1, 1], [1, 0.5]]], np.float32)
    want = np.linalg.inv([a[0], a[1] + np.eye(2)])
    assert relative_error(transform(mx.grad(total))(to_mlx(a)), want) < DERIVATIVE
    change = transform(lambda a: mx.jvp(total, [a], [a])[1][0])(to_mlx(a))
    assert change.item() == pytest.approx(np.sum(want * a), rel=DERIVATIVE)


def test_a_constant_output_keeps_its_place_among_the_cotangents():
    a, cotangents = 4 * mx.eye(1), [mx.array(7), mx.ones((1, 1))]
    assert mx.vjp(lambda a: mc.cholesky_ex(a)[::-1], [a], cotangents)[1][0].item() == 0.25


# Failed matrices that are not used


@every_function
@pytest.mark.parametrize("n", [3, 70])
@pytest.mark.parametrize("fault", [np.nan, np.inf, 0])
def test_a_failed_matrix_that_is_not_used_adds_nothing_to_a_gradient(member, n, fault):
    """Each argument in turn has the batch and the fault, and shares the others."""
    gradients = gradients_of(lambda *x: mx.sin(member(*x)[0]).sum())
    for which in range(len(member.kinds)):
        inputs = member.inputs(n, batches=[(2,) * (i == which) for i in range(3)])
        want = gradients(*member.poisoned(inputs))
        inputs[which][1] = fault
        assert worst_error(gradients(*member.poisoned(inputs)), want) < DERIVATIVE


@pytest.mark.parametrize("transform", [lambda f: f, mx.compile, traced_once])
def test_a_fallback_replaces_a_failed_factor(transform):
    def total(a):
        factor, info = mc.cholesky_ex(a)
        return mc.cholesky_logdet(mx.where(mx.expand_dims(info, (1, 2)) == 0, factor, 1)).sum()

    a = np.float32([[[4, 2], [2, 5]], [[1, 2], [2, 1]], [[1, 1], [1, 1]]])
    want = [np.linalg.inv(a[0]), np.zeros((2, 2)), np.zeros((2, 2))]
    np.testing.assert_allclose(transform(mx.grad(total))(to_mlx(a)), want, atol=1e-6)


@every_function
def test_a_sound_matrix_with_a_zero_cotangent_keeps_its_second_derivative(member):
    """At an exact fit, the Hessian of half the squared residual is that of the linear model."""
    given = list(map(to_mlx, member.inputs(4, batches=[(), (2,), ()])))
    fit, (change,) = member(*given), mx.jvp(member, given, given)[1]

    def loss(scale):
        return mx.square(member(*(scale * x for x in given)) - fit).sum() / 2

    slope, one = mx.grad(loss), mx.array(1.0)
    for second in (mx.grad(slope)(one), mx.jvp(slope, [one], [one])[1][0]):
        assert second.item() == pytest.approx(mx.square(change).sum().item(), rel=DERIVATIVE)


# Long sums


def test_shared_arguments_get_accurate_sums_of_many_equal_terms():
    """Equal terms are the worst: their rounding errors do not cancel."""
    count, one = 20_000, [np.float32([0.3, 1.1]), np.float32([0.7, 0.1]), positive_definite(2)]

    def gradients(count):
        points = to_mlx(np.tile(one[0], (count, 1)))
        total = gradients_of(lambda *x: 0.1 * mc.gaussian_logpdf(points, *x).sum())
        return [g / count for g in total(*map(to_mlx, one[1:]))]

    assert worst_error(gradients(count), gradients(1)) < DERIVATIVE


@pytest.mark.parametrize("batch", [(5000,), (3, 130, 2), (5, 1, 131)], ids=str)
def test_a_right_hand_side_shared_by_many_matrices(batch):
    a, b = triangular(3), gaussian(*(1 if size > 3 else size for size in batch), 3, 2)
    weights = gaussian(*b.shape, seed=1)
    repeated = to_mlx(np.tile(a, (*batch, 1, 1)))
    got = mx.grad(lambda b: (mc.solve_triangular(repeated, b) * to_mlx(weights)).sum())(to_mlx(b))
    count = np.prod(batch) / np.prod(b.shape[:-2])
    assert relative_error(got * 1, count * np.linalg.solve(a.T, np.float64(weights))) < DERIVATIVE


def test_the_gradient_of_one_factor_over_many_right_hand_sides():
    a, b = triangular(3), gaussian(3, 4_000_000 if BACKEND != "emulator" else 60_000)
    _, (got,) = mx.vjp(lambda a: mc.solve_triangular(a, to_mlx(b)), [to_mlx(a)], [to_mlx(b)])
    w = np.linalg.inv(np.float64(a))
    assert relative_error(got, -np.tril(w.T @ gram(b) @ w.T)) < ONE_SOLVE


# Shapes


@over(FIRST_FIVE[::2])
@pytest.mark.parametrize("first", [0, 1])
def test_derivatives_traced_without_shapes_at_the_smallest_sizes(member, first):
    def derivatives(*args):
        args = list(args)
        return mx.jvp(member, args, args)[1] + mx.vjp(member, args, [member(*args)])[1]

    compiled = traced_once(derivatives)
    for n in (first, 4, 1, 0):
        given = list(map(to_mlx, member.inputs(n, batches=[(), (2,)])))
        for x, y in zip(compiled(*given), derivatives(*given), strict=True):
            np.testing.assert_allclose(np.array(x), np.array(y), DERIVATIVE, 1e-6, strict=True)


@pytest.mark.parametrize("traced, later", [(1, 4), (4, 1)])
def test_a_traced_gradient_refuses_arguments_that_broadcast_differently(traced, later):
    gradient = traced_once(mx.grad(lambda a, b: mc.solve_triangular(a, b).sum()))
    mx.eval(gradient(mx.ones((traced, 2, 2)), mx.ones((4, 2, 1))))
    with pytest.raises(ValueError, match="broadcast along other axes"):
        gradient(mx.ones((later, 2, 2)), mx.ones((4, 2, 1)))


@every_function
@pytest.mark.parametrize("batch", [(2**30, 2**30), (2**30, 2**30, 2**30)], ids=["bytes", "entries"])
def test_a_size_that_overflows_raises(member, batch):
    small = member.poisoned(member.inputs(4, (1,) * len(batch)))
    huge = [mx.broadcast_to(x, batch + x.shape[len(batch) :]) for x in small]
    compiled = traced_once(member)
    compiled(*small)
    for function in (member, compiled):
        with pytest.raises(RuntimeError, match="Unable to allocate"):
            function(*huge)


def test_small_arguments_whose_results_overflow_raise():
    tall = mx.broadcast_to(mx.array(1.0), (2**31 - 1, 1))
    with pytest.raises(RuntimeError, match="Unable to allocate"):
        mc.triangularize(tall)
    with pytest.raises(RuntimeError, match="Unable to allocate"):
        mc.cholesky_ex(mx.broadcast_to(mx.zeros((0, 0)), (2**30, 2**30, 2**30, 0, 0)))


# All at once


@settings(max_examples=150)
@given(member=st.sampled_from(FIRST_FIVE + LOWER), gradient=st.booleans(), data=st.data())
def test_nested_maps_over_any_axes(member, gradient, data):
    """Each argument has some of the mapped axes, anywhere, and batch axes of its own."""
    sizes = data.draw(st.sampled_from([(3,), (3, 2), (2, 3, 2)]))
    has = st.lists(st.booleans(), min_size=len(sizes), max_size=len(sizes))
    mapped = np.array([data.draw(has) for _ in member.kinds])
    mapped[0] |= ~mapped.any(0)
    own = [data.draw(st.sampled_from([(), (2,), (3, 1), (3, 2, 2)])) for _ in member.kinds]
    own = [shape if shape != (3, 1) or (3, 2, 2) not in own else (2, 1) for shape in own]
    lead = [tuple(np.array(sizes)[flags].tolist()) for flags in mapped]
    inputs = member.inputs(3, batches=[a + b for a, b in zip(lead, own, strict=True)])
    inputs = list(map(to_mlx, inputs))
    plain = gradients_of(loss_of(member)) if gradient else lambda *x: [member(*x)]
    each = [
        plain(*(x[tuple(np.array(index)[f].tolist())] for x, f in zip(inputs, mapped, strict=True)))
        for index in np.ndindex(sizes)
    ]
    want = [mx.unflatten(mx.stack(list(results)), 0, sizes) for results in zip(*each, strict=True)]

    function = plain
    for level in reversed(range(len(sizes))):
        axes = [None] * len(inputs)
        for i in np.flatnonzero(mapped[:, level]):
            source = int(mapped[i, :level].sum())
            axes[i] = data.draw(st.integers(0, inputs[i].ndim - source - 1))
            inputs[i] = mx.moveaxis(inputs[i], source, source + axes[i])
        function = mx.vmap(function, tuple(axes))
    assert worst_error(function(*inputs), want) < DERIVATIVE


@settings(max_examples=200)
@given(
    member=st.sampled_from([m for m in FIRST_FIVE + LOWER if len(m.kinds) > 1]),
    mode=st.sampled_from(["value", "jvp", "vjp"]),
    data=st.data(),
)
def test_a_shapeless_call_whose_broadcasting_changes_is_right_or_refused(member, mode, data):
    function = transformed(member, mode, ())
    compiled = traced_once(function)
    batches = st.sampled_from([(1, 1), (1, 3), (2, 1), (2, 3)])
    for _ in range(2):
        given = list(map(to_mlx, member.inputs(3, batches=[data.draw(batches) for _ in range(3)])))
        tangents = [mx.cos(x) for x in given]
        try:
            got = compiled(*given, *tangents)
        except ValueError as error:
            assert mode == "vjp"
            assert "along other axes" in str(error) or "append" in member.name
            return
        assert worst_error(got, function(*given, *tangents)) < DERIVATIVE


# How each kind of argument grows when the underlying covariance is multiplied by a scale squared.
DEGREE = {"symmetric": 2, "graded": 2, "corner": 2, "strict": 0, "square": 0}
REFUSED_TYPES = [mx.float16, mx.bfloat16, mx.int32, mx.complex64]


def transformed(member, mode, wrappers, tangent_type=None):
    """A function of the arguments and as many tangents, which returns arrays over the batch."""
    count = len(member.kinds)

    def function(*arrays):
        primals, tangents = list(arrays[:count]), arrays[count:]
        if mode == "jvp":
            tangents = [t.astype(tangent_type or t.dtype) for t in tangents]
            return mx.jvp(member, primals, tangents)[1]
        if mode == "vjp":
            return mx.vjp(member, primals, [mx.ones_like(member(*primals))])[1]
        return [member(*primals)]

    for wrapper in wrappers:
        function = wrapper(function)
    return function


@settings(max_examples=300)
@given(
    member=st.sampled_from(FIRST_FIVE + FAMILY),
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
    member, n, dtype, exponent, fault, mode, tangent_type, wrappers, data
):
    """The middle one of three problems has the fault. The reference is float64 without it.

    That reference is the model for a value. For a derivative it is the CPU stream's, untransformed,
    which the other tests compare with finite differences.
    """
    function = transformed(member, mode, wrappers, tangent_type)
    inputs = member.inputs(n, (3,), dtype or np.float32)
    tangents = [np.round(2 * t) + 0 for t in noise_like(inputs, seed=1)]
    if dtype is None:
        refused = data.draw(st.sampled_from(REFUSED_TYPES))
        with pytest.raises(ValueError, match="float32 or float64"):
            function(*(to_mlx(x).astype(refused) for x in inputs + tangents))
        return

    degrees = [DEGREE.get(kind, 1) for kind in member.kinds]
    if "append" in member.name:
        degrees[1] = 2
    inputs = [x * 2.0 ** (exponent * degree) for x, degree in zip(inputs, degrees, strict=True)]
    with mx.stream(mx.cpu):
        exact = [to_mlx(np.float64(x)) for x in inputs + tangents]
        want = [member.model(*inputs)] if mode == "value" else transformed(member, mode, ())(*exact)
        want = list(map(np.array, want))

    spoiled = spoil(member, inputs, fault, data)
    with mx.stream(mx.cpu if dtype == np.float64 else mx.default_device()):
        got = list(map(np.array, function(*member.poisoned(inputs), *map(to_mlx, tangents))))

    tolerance = 5 * DERIVATIVE if dtype == np.float32 else 1e-12
    for x, y in zip(got, want, strict=True):
        assert x.dtype == dtype and x.shape == y.shape
        healthy = slice(None, None, 2 if spoiled else 1)
        assert np.linalg.norm(x[healthy] - y[healthy]) <= tolerance * np.linalg.norm(y[healthy])
    if spoiled:
        assert not all(np.isfinite(x[1]).all() for x in got)


def spoil(member, inputs, fault, data):
    """Put a fault where it must show in the middle problem's results, if there is such a place."""
    kind, x = max(zip(member.kinds, inputs, strict=True), key=lambda pair: pair[0] in DEGREE)
    if fault is None or kind in ("strict", "square") or member is NAMED["logdet"]:
        return False
    row = data.draw(st.integers(0, min(x.shape[-2:]) - 1))
    if kind in ("symmetric", "corner") and fault == "indefinite":
        x[1, row, row] = -1 - abs(x[1, row, row])
    else:
        # The reciprocal of an infinite diagonal entry is a fair zero, so a triangle gets NaN.
        x[1, row, row] = np.nan if fault == "indefinite" or kind == "factor" else fault
    return True
