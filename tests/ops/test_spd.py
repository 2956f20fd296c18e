"""The functions that take a positive definite matrix in place of its factor."""

import io

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from contract import extra_memory, form, over
from derivatives import loss_of
from mlx_cholesky._tools import plans
from mlx_cholesky._tools.cases import Case
from mlx_cholesky._tools.inputs import gaussian, positive_definite, to_mlx

pytestmark = pytest.mark.usefixtures("kernels")
every_function = over([form(name) for name in ("solve_spd", "inv_spd", "logdet_spd")])


@every_function
@pytest.mark.parametrize("n", [2, 40, 70])
def test_any_info_over_zero_gives_nan(form, n):
    inputs = form.inputs(n, (3,))
    inputs[0][1] *= -1
    inputs[0][2] = np.diag(np.arange(n)[::-1])  # its factor is valid, and singular
    got = np.array(form(*map(to_mlx, inputs)))
    assert np.isfinite(got[0]).all() and np.isnan(got[1:]).all()


@every_function
def test_a_value_and_its_gradient_share_one_factorization(form):
    graph = io.StringIO()
    mx.export_to_dot(graph, *mx.value_and_grad(loss_of(form))(*map(to_mlx, form.inputs(3))))
    assert graph.getvalue().count("CholeskyFactor") == 1


def test_the_gradient_of_a_solve_adds_only_quadratic_work_and_little_memory():
    def work(text):
        return sum(d.multiply_adds for d in plans.dispatches(Case.parse(text), "metal"))

    assert work("spd_gradient:4096/1") - work("4096") < 20 * 4096**2
    a, b = to_mlx(positive_definite(500)), to_mlx(gaussian(500))
    assert extra_memory(lambda: mx.grad(loss_of(mc.solve_spd))(a, b)) < 3 * a.nbytes
