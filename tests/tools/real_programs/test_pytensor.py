"""A PyTensor graph in MLX mode gains `mx.grad`. See test_mlx_lm.py for the commands."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import DERIVATIVE, relative_error
from mlx_cholesky._tools.inputs import gaussian, positive_definite, to_mlx

pytestmark = pytest.mark.real_programs

N = 50


def compiled_likelihood():
    """Minus a Gaussian's log density, without its constant, as the MLX function PyTensor makes."""
    import pytensor
    import pytensor.tensor as pt

    cov = pt.matrix("cov", shape=(N, N), dtype="float32")
    y = pt.vector("y", shape=(N,), dtype="float32")
    factor = pt.linalg.cholesky(cov)
    whitened = pt.linalg.solve_triangular(factor, y, lower=True)
    value = pt.sum(whitened**2) / 2 + pt.sum(pt.log(pt.diag(factor)))
    function = pytensor.function([cov, y], value, mode="MLX")
    return function, lambda cov, y: function.vm.jit_fn(cov, y)[0]


def test_a_gaussian_likelihood_keeps_its_value_and_gains_a_gradient():
    cov, y = positive_definite(N), gaussian(N)
    inverse = np.linalg.inv(cov.astype(np.float64))
    alpha = inverse @ y
    value = (y @ alpha - np.linalg.slogdet(inverse)[1]) / 2

    _, in_mlx = compiled_likelihood()
    with pytest.raises(ValueError, match="Not implemented"):
        mx.grad(in_mlx)(to_mlx(cov), to_mlx(y))

    with mc.patch():
        function, in_mlx = compiled_likelihood()
        assert float(function(cov, y)) == pytest.approx(value, rel=1e-5)
        gradient = mx.grad(in_mlx)(to_mlx(cov), to_mlx(y))
    error = relative_error(gradient, (inverse - np.outer(alpha, alpha)) / 2)
    print(f"error of the gradient: {error:.1e}")
    assert error < DERIVATIVE
