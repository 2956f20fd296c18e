"""The import guard, on the installed build, with planted faults."""

import subprocess
import sys
from importlib import metadata

import mlx.core as mx
import pytest

import mlx_cholesky
from mlx_cholesky import _build, _ext, _guard


def refusal():
    with pytest.raises(ImportError) as raised:
        _guard.require_matching_mlx()
    return str(raised.value)


def pretend_installed(folder, mlx, library):
    for name, version in {"mlx": mlx, **dict.fromkeys(_guard.LINUX_LIBRARIES, library)}.items():
        record = folder / f"{name.replace('-', '_')}-{version}.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    return folder


def test_the_import_stops_before_the_module_loads(tmp_path):
    code = """
import sys
try:
    import mlx_cholesky
except ImportError as error:
    print("mlx_cholesky._ext" in sys.modules, error)
"""
    folder = pretend_installed(tmp_path, "0.99.0", "0.99.0")
    output = subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True)
    assert output.startswith("False mlx_cholesky was built for")


@pytest.mark.parametrize(
    ("other", "library", "can_rebuild"),
    [
        ("0.99.0", "0.99.0", True),
        ("0.32.30", "0.32.30", True),
        (f"{_build.MLX_VERSION}.post1", f"{_build.MLX_VERSION}.post1", True),
        ("0.99.0", _build.MLX_VERSION, False),
        ("0.32.2", "0.32.2", False),
        ("0.4.0", "0.4.0", False),
    ],
)
def test_any_other_mlx_is_refused(tmp_path, monkeypatch, other, library, can_rebuild):
    monkeypatch.syspath_prepend(pretend_installed(tmp_path, other, library))
    message = refusal()
    assert f"built for MLX {_build.MLX_VERSION}, but MLX {other} is installed" in message
    assert f"=={_build.MLX_VERSION}" in message
    assert ("--force-reinstall" in message) == can_rebuild


def test_a_stale_library_is_refused(monkeypatch):
    monkeypatch.setattr(mx, "__version__", "0.32.1")
    assert "but MLX 0.32.1 is installed" in refusal()
    assert f"=={_build.MLX_VERSION}" in refusal()


def test_an_mlx_that_does_not_load_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx.core", None)
    assert "which does not load" in refusal()
    assert f"=={_build.MLX_VERSION}" in refusal()


@pytest.mark.skipif(_build.BACKEND == "emulator", reason="the emulator serves any kind of MLX")
def test_another_kind_of_mlx_is_refused(monkeypatch):
    monkeypatch.setattr(mx.cuda, "is_available", lambda: _build.BACKEND != "cuda")
    assert f"built with its {_build.BACKEND} backend" in refusal()
    assert "--force-reinstall" in refusal()


def test_a_module_that_rejects_mlxs_objects_is_refused(monkeypatch):
    backend = _ext.backend
    monkeypatch.setattr(_ext, "backend", lambda stream: backend(object()))
    assert f"nanobind {_build.NANOBIND_VERSION}" in refusal()
    assert "--force-reinstall" in refusal()


def test_the_version_is_the_distributions():
    if not _guard.installed_version("mlx-cholesky"):
        pytest.skip("the package is not installed")
    assert mlx_cholesky.__version__ == metadata.version("mlx-cholesky")
