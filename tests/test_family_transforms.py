"""The family under grad, jvp, vmap and compile, against float64 finite differences."""

import itertools

import mlx.core as mx
import numpy as np
import pytest

from family_cases import (
    LOWER,
    NAMED,
    every_lower_member,
    every_member,
    every_member_with_several_arguments,
    over,
)
from matrices import DERIVATIVE, TWO_SOLVES, only_triangle, same_bits, to_mlx
from transform_cases import (
    along,
    gradients_of,
    inner,
    loss_of,
    model_gradients,
    noise_like,
    slope,
    traced_once,
    unfused,  # noqa: F401
    worst_error,
)

pytestmark = pytest.mark.usefixtures("kernels", "unfused")


def direction_for(inputs):
    """Noise in proportion to each argument, so that differences along it are accurate."""
    return [d * np.abs(x).mean() for d, x in zip(noise_like(inputs, seed=1), inputs, strict=True)]


def check_both_modes(member, inputs, function=None):
    """The tangent in full, and each gradient along that tangent's direction."""
    function, direction = function or member, direction_for(inputs)
    given = member.poisoned(inputs)
    want = slope(member.model, inputs, direction)
    assert worst_error(along(function, direction)(*given), [want]) < DERIVATIVE

    # With the cotangent u = J t, <J^T u, t> = |J t|^2, a sum without cancellation.
    _, gradients = mx.vjp(function, given, [to_mlx(np.float32(want)).reshape(want.shape)])
    assert [g.shape for g in gradients] == [x.shape for x in inputs]
    pulled_back = inner([np.array(g).astype(np.float64) for g in gradients], direction)
    assert pulled_back == pytest.approx(np.sum(want**2), rel=DERIVATIVE)


@every_member
def test_every_entry_of_the_gradient(member):
    inputs = member.inputs(4, (2,))
    got = gradients_of(loss_of(member))(*member.poisoned(inputs))
    assert worst_error(got, model_gradients(loss_of(member.model, np), inputs)) < DERIVATIVE


@every_lower_member
@pytest.mark.parametrize("batch, n", [((2, 3), 2), ((2,), 35), ((), 135)], ids=str)
def test_jvp_and_its_adjoint(member, batch, n):
    check_both_modes(member, member.inputs(n, batch))


@every_member_with_several_arguments
def test_derivatives_for_one_argument_of_several_that_broadcast(member):
    inputs = member.inputs(3, batches=[(2, 1), (), (2,)])
    given, direction = member.poisoned(inputs), direction_for(inputs)
    gradients = model_gradients(loss_of(member.model, np), inputs)
    for which, want in enumerate(gradients):

        def partial(x, which=which):
            return member(*given[:which], x, *given[which + 1 :])

        assert worst_error([mx.grad(loss_of(partial))(given[which])], [want]) < DERIVATIVE
        alone = [d * (i == which) for i, d in enumerate(direction)]
        tangent = along(partial, [direction[which]])(given[which])
        assert worst_error(tangent, [slope(member.model, inputs, alone)]) < DERIVATIVE


@every_member_with_several_arguments
@pytest.mark.parametrize("batches", [[(), (3,), ()], [(1, 2), (3, 1), (2, 1, 1)]], ids=str)
def test_derivatives_of_broadcast_arguments(member, batches):
    check_both_modes(member, member.inputs(3, batches=batches))


@every_member
def test_gradients_are_exactly_symmetric_or_triangular(member):
    gradients = gradients_of(loss_of(member))(*member.poisoned(member.inputs(70)))
    for kind, gradient in zip(member.kinds, map(np.array, gradients), strict=True):
        assert np.isfinite(gradient).all() and gradient.any()
        if kind in ("symmetric", "graded", "corner"):
            assert same_bits(gradient, gradient.T)
        if kind in ("factor", "strict"):
            np.testing.assert_array_equal(gradient, only_triangle(gradient, member.upper, 0))
        if kind == "strict":
            assert not np.diagonal(gradient).any()


@over([member for member in NAMED.values() if member.kinds[0] in ("factor", "strict")])
def test_the_tangent_of_what_is_not_read_is_ignored(member):
    inputs = member.inputs(5)
    clean = noise_like(inputs, seed=1)
    dirty = [member.unreadable(clean)[0], *clean[1:]]
    got, want = (along(member, t)(*member.poisoned(inputs))[0] for t in (dirty, clean))
    assert same_bits(got, want) and np.isfinite(np.array(got)).all()


@over([NAMED[name] for name in ("jitter", "update", "append", "triangularize")])
def test_the_cotangent_of_the_zero_triangle_is_ignored(member):
    inputs = member.inputs(5)
    (cotangent,) = noise_like([np.float32(member.model(*inputs))], seed=1)
    clean, dirty = (
        mx.vjp(member, member.poisoned(inputs), [to_mlx(only_triangle(cotangent, False, x))])[1]
        for x in (0, np.inf)
    )
    assert all(map(same_bits, dirty, clean))


# Higher derivatives


@every_lower_member
def test_derivatives_to_third_order_in_every_order_of_modes(member):
    """Along a curve, so that tangents depend on the point too. All in float64."""
    inputs = member.inputs(3, dtype=np.float64, batches=[(2,), (), (1,)])
    direction = [d / 8 for d in direction_for(inputs)]
    direction = [
        (d + d.mT) / 2 if kind in ("symmetric", "graded", "corner") else d
        for kind, d in zip(member.kinds, direction, strict=True)
    ]

    def function(t):
        point = zip(member.poisoned(inputs), direction, strict=True)
        return loss_of(member)(*(x + mx.sin(t) * to_mlx(d) for x, d in point))

    def forward(f):
        return lambda t: mx.jvp(f, [t], [mx.ones_like(t)])[1][0]

    def at(f, t):
        return f(to_mlx(np.array([t]))[0]).item()

    with mx.stream(mx.cpu):
        below = [function]
        for _ in range(3):
            want = (at(below[0], 0.3 + 1e-5) - at(below[0], 0.3 - 1e-5)) / 2e-5
            below = [mode(f) for f, mode in itertools.product(below, (mx.grad, forward))]
            assert [at(f, 0.3) for f in below] == pytest.approx([want] * len(below), rel=1e-6)


@every_lower_member
def test_hessian_vector_products_in_float32(member):
    inputs = member.inputs(5, (2,))
    direction = [np.ones_like(x) * np.abs(x).mean() / 8 for x in inputs]
    gradients = gradients_of(loss_of(member))

    def flat(arrays):
        return np.concatenate([np.array(x).ravel() for x in arrays])

    def in_float64(*point):
        with mx.stream(mx.cpu):
            return flat(gradients(*map(to_mlx, point)))

    want = slope(in_float64, inputs, direction)
    twice_reverse = gradients_of(lambda *x: inner(gradients(*x), map(to_mlx, direction)))
    for product in (along(gradients, direction), twice_reverse):
        assert worst_error([flat(product(*member.poisoned(inputs)))], [want]) < DERIVATIVE


# vmap


@every_member
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis_is_mapped(member, axis):
    inputs = member.inputs(4, (3, 2))
    moved = [mx.moveaxis(x, 0, axis) for x in member.poisoned(inputs)]
    assert worst_error([mx.vmap(member, axis)(*moved)], [member.model(*inputs)]) < TWO_SOLVES


@every_member_with_several_arguments
def test_any_arguments_are_mapped(member):
    for mapped in itertools.product([0, None], repeat=len(member.kinds)):
        if 0 not in mapped:
            continue
        inputs = member.inputs(3, batches=[(2,) if axis == 0 else () for axis in mapped])
        check_both_modes(member, inputs, mx.vmap(member, mapped))


@every_lower_member
def test_maps_of_derivatives(member):
    inputs = member.inputs(3, (2,))
    given, direction = member.poisoned(inputs), direction_for(inputs)
    gradients = gradients_of(loss_of(member))
    assert worst_error(mx.vmap(gradients)(*given), gradients(*given)) < DERIVATIVE

    point = [x[0] for x in given]
    push = mx.vmap(lambda *t: mx.jvp(member, point, list(t))[1][0])
    want = slope(member.model, [x[:1] for x in inputs], direction)
    assert worst_error([push(*map(to_mlx, direction))], [want]) < DERIVATIVE


@every_lower_member
def test_a_second_derivative_through_a_map(member):
    inputs = member.inputs(70 if member.name.startswith("log") else 3, (2,))  # 70: a tree of sums
    direction = [np.ones_like(x) * np.abs(x).mean() for x in inputs]
    got, want = (
        along(gradients_of(loss_of(f)), direction)(*member.poisoned(inputs))
        for f in (mx.vmap(member), member)
    )
    assert worst_error(got, want) < DERIVATIVE


# compile


def test_nodes_that_differ_are_not_merged():
    group = [member for member in NAMED.values() if member.kinds[1:] == ("thin",)]
    given = [to_mlx(x) for x in NAMED["update"].inputs(4)]
    given[0] = given[0] + given[0].T / 2

    def everything(*args):
        return [member(*args) * 1 for member in group]

    assert all(map(same_bits, mx.compile(everything)(*given), everything(*given)))


@every_lower_member
@pytest.mark.parametrize("first", [0, 1])
def test_one_trace_serves_every_shape(member, first):
    compiled = traced_once(member)
    mx.eval(compiled(*member.poisoned(member.inputs(first, (1,)))))
    for batch, n in [(2, 5), (1, 135), (3, 1)]:
        inputs = member.inputs(n, (batch,))
        got = compiled(*member.poisoned(inputs))
        assert worst_error([got], [member.model(*inputs)]) < TWO_SOLVES


@over([member for member in LOWER if member.name != "append"])
def test_one_trace_of_each_derivative_serves_every_shape(member):
    def derivatives(*args):
        args = list(args)
        return mx.jvp(member, args, args)[1] + mx.vjp(member, args, [member(*args)])[1]

    compiled = traced_once(derivatives)
    for batch, n in [(1, 1), (3, 6), (2, 0), (0, 2)]:
        given = list(map(to_mlx, member.inputs(n, (batch,))))
        for x, y in zip(compiled(*given), derivatives(*given), strict=True):
            np.testing.assert_allclose(np.array(x), np.array(y), DERIVATIVE, 1e-6, strict=True)


def test_the_gradient_of_an_append_needs_its_shapes():
    member = NAMED["append"]
    gradients = gradients_of(lambda *x: member(*x).sum())
    given = member.poisoned(member.inputs(3))
    assert worst_error(mx.compile(gradients)(*given), gradients(*given)) < DERIVATIVE
    with pytest.raises(ValueError, match="cannot infer output shapes"):
        mx.compile(gradients, shapeless=True)(*given)


@every_member_with_several_arguments
def test_a_later_call_with_shapes_that_do_not_fit_is_refused(member):
    compiled = traced_once(member)
    small, large = (member.poisoned(member.inputs(n)) for n in (1, 4))
    mx.eval(compiled(*large))
    with pytest.raises(ValueError, match="do not fit"):
        compiled(small[0], *large[1:])
