"""Options and fixtures for the whole suite."""

import os

import pytest
from hypothesis import HealthCheck, settings

# Property tests draw the same examples on every run, and write nothing.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--heavy", action="store_true", help="also run the tests that need 30 GB of GPU memory"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "heavy: needs a large GPU; runs only with --heavy")
    # Workers inherit this. Otherwise each would start one BLAS thread per core.
    if workers := config.getoption("numprocesses", default=None):
        if config.getoption("heavy", default=False):
            raise pytest.UsageError("--heavy needs the GPU's memory to itself: leave out -n")
        threads = max(1, (os.cpu_count() or 1) // workers)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", str(threads))


def pytest_runtest_setup(item):
    if item.get_closest_marker("heavy") and not item.config.getoption("heavy", default=False):
        pytest.skip("runs only with --heavy")


def pytest_generate_tests(metafunc):
    if "kernels" in metafunc.fixturenames:
        # Imported late: the build and installation tests run without the package.
        from mlx_cholesky import _ext, backend

        if backend() == "cuda":
            metafunc.parametrize("kernels", _ext.offered_targets(), indirect=True)


@pytest.fixture
def kernels(request, monkeypatch):
    """On CUDA, run the test for each target that the card offers. `metal` is what a Mac runs."""
    target = getattr(request, "param", "metal")
    monkeypatch.setenv("MLX_CHOLESKY_TARGET", target)
    return target
