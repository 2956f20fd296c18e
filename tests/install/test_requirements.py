"""What the build accepts, refuses and asks for, on made-up installations."""

import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import check_mlx
import find_mlx
import installer
import mlx_requirement
from installer import Isolation

ROOT = Path(__file__).parents[2]
PIP = "/env/python -m pip"


@pytest.fixture
def make_mlx(tmp_path, monkeypatch):
    """Make an MLX for Linux, and let it be the user's, who installs with pip."""
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setenv(installer.TARGET_VARIABLE, "/env/python")
    monkeypatch.delenv(check_mlx.NANOBIND_VARIABLE, raising=False)
    monkeypatch.setattr(installer, "isolation", lambda: Isolation.OVERLAY)
    monkeypatch.setattr(find_mlx, "users_mlx", lambda: None)

    def make(version, headers=None, loads="libblas.so.3", abi="a1_v22"):
        numbers = zip(
            ("MAJOR", "MINOR", "PATCH"), check_mlx.release(headers or version), strict=True
        )
        files = {
            "lib/libmlx.so": f"\0{loads}\0",
            "core.so": f"\0nanobind_system_libcpp_abi1_{abi}\0",
            "include/mlx/version.h": "".join(f"#define MLX_VERSION_{k} {n}\n" for k, n in numbers),
        }
        write(tmp_path / "mlx", files)
        mlx = find_mlx.Mlx(version, tmp_path / "mlx/lib/libmlx.so", tmp_path / "mlx/core.so")
        monkeypatch.setattr(find_mlx, "users_mlx", lambda: mlx)
        return mlx

    return make


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def configure(tmp_path, monkeypatch, capsys):
    """Run the script as CMake does, beside a nanobind, and return its facts."""

    def run(*options, nanobind="3.1.0", internals=22):
        files = {
            "include/nanobind/nb_backend.h": "#define NB_BACKEND_ABI_MAJOR 1\n",
            "src/nb_internals.h": f"#  define NB_INTERNALS_VERSION {internals}\n",
        }
        write(tmp_path / "nanobind", files)
        folder = f"--nanobind-folder={tmp_path / 'nanobind'}"
        monkeypatch.setattr(sys, "argv", ["", f"--nanobind-version={nanobind}", folder, *options])
        check_mlx.main()
        return json.loads(capsys.readouterr().out)

    return run


def refusal(function, *arguments, **options):
    with pytest.raises(SystemExit) as stop:
        function(*arguments, **options)
    return stop.value.code


@pytest.mark.parametrize(("system", "machine"), [("Darwin", "x86_64"), ("Windows", "AMD64")])
def test_an_unsupported_platform_stops_the_build(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    message = refusal(mlx_requirement.get_requires_for_dynamic_metadata, {})
    assert f"this Python is for {system} on {machine}" in message


class TestMlx:
    @pytest.mark.parametrize(
        ("version", "loads", "extra"),
        [
            ("0.9.9", "libblas.so.3", "cpu"),
            ("0.31.5", "libcublasLt.so.12", "cuda12"),
            ("0.32.2", "libcublasLt.so.13", "cuda13"),
        ],
    )
    def test_an_old_one_is_refused_with_the_upgrade_for_its_kind(
        self, make_mlx, configure, version, loads, extra
    ):
        make_mlx(version, loads=loads)
        message = refusal(configure)
        assert f"but MLX {version} is installed" in message
        assert message.endswith(f"{PIP} install 'mlx[{extra}]==0.32.5'")
        assert refusal(mlx_requirement.requirement) == message

    @pytest.mark.parametrize("version", ["0.32.6", "0.32.30", "0.33.0rc1", "1.0.0.dev1+abc"])
    def test_a_newer_one_gets_a_warning(self, make_mlx, configure, version):
        make_mlx(version)
        assert f"MLX {version} is untested" in configure()["WARNING"]

    @pytest.mark.parametrize("version", [*check_mlx.TESTED, "0.32.4.dev20260101+abc"])
    def test_a_tested_one_gets_none(self, make_mlx, configure, version):
        make_mlx(version)
        facts = configure()
        assert (facts["VERSION"], facts["WARNING"], facts["GPU"]) == (version, "", "none")
        assert facts["OUTSIDE_LIBRARY_DIR"] == ""

    def test_a_library_of_another_release_is_refused(self, make_mlx, configure):
        make_mlx("0.32.5", headers="0.32.4", loads="libcublasLt.so.13")
        message = refusal(configure)
        assert "with the library of MLX 0.32.4" in message
        assert message.endswith(f"{PIP} install 'mlx[cuda13]==0.32.5'")

    def test_a_root_without_a_library_or_headers_is_refused(self, make_mlx, configure, tmp_path):
        make_mlx("0.32.5")
        assert "there is no libmlx" in refusal(configure, f"--root={tmp_path}")
        shutil.rmtree(tmp_path / "mlx" / "include")
        assert "its headers are not in" in refusal(configure, f"--root={tmp_path / 'mlx'}")

    @pytest.mark.parametrize(
        ("loaders_words", "is_bare"),
        [
            ("libmlx.so: cannot open shared object file: No such file or directory", True),
            ("dlopen(core.so, 0x0002): Library not loaded: @rpath/libmlx.dylib\n  Reason: ", True),
            ("libcuda.so.1: cannot open shared object file: No such file or directory", False),
            ("/opt/lib/libmlx.so: undefined symbol: cblas_sgemm", False),
        ],
    )
    def test_pypis_copy_stands_in_only_for_a_missing_library(
        self, tmp_path, monkeypatch, loaders_words, is_bare
    ):
        files = {
            "mlx-0.32.4.dist-info/METADATA": "Name: mlx\nVersion: 0.32.4\n",
            "mlx/__init__.py": f"raise ImportError({loaders_words!r})",
        }
        write(tmp_path, files)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.setenv(installer.TARGET_VARIABLE, sys.executable)
        fetched = mlx_requirement.get_requires_for_dynamic_metadata({})
        assert any(name.startswith("mlx") for name in fetched) == is_bare

    @pytest.mark.parametrize(
        ("isolation", "installed", "expected"),
        [
            (Isolation.NONE, "0.32.4", "mlx==0.32.4"),
            (Isolation.OVERLAY, "0.32.4", "mlx==0.32.4"),
            (Isolation.OVERLAY, "0.33.1", "mlx==0.33.1"),
            (Isolation.OVERLAY, "0.32.5.dev20260101+abc", "mlx==0.32.5.dev20260101+abc"),
            (Isolation.OVERLAY, None, "mlx[cpu]==0.32.5"),
            (Isolation.VENV, "0.32.4", "mlx>=0.32.3,<=0.32.4"),
            (Isolation.VENV, "0.33.1", "mlx>=0.32.3,<=0.33.1"),
            (Isolation.VENV, "0.33.1.dev1+abc", "mlx==0.33.1.dev1+abc"),
            (Isolation.VENV, None, "mlx>=0.32.3,<=0.32.5"),
            (Isolation.UV, "0.33.1", "mlx>=0.32.3"),
            (Isolation.UV, None, "mlx>=0.32.3"),
        ],
    )
    def test_the_wheels_requirement(self, make_mlx, monkeypatch, isolation, installed, expected):
        built = make_mlx(installed or "0.32.5")
        monkeypatch.setattr(installer, "isolation", lambda: isolation)
        monkeypatch.setattr(find_mlx, "users_mlx", lambda: built if installed else None)
        monkeypatch.setattr(find_mlx, "build_mlx", lambda: built)
        assert mlx_requirement.requirement() == expected


class TestNanobind:
    @pytest.mark.parametrize(
        ("abi", "chosen", "expected"),
        [
            ("a1_v22", "", "nanobind>=3.0.1,<=3.1.0"),
            ("a1_v23", "", "nanobind>=3.0.1"),
            ("unheard-of", "", "nanobind>=3.0.1"),
            ("a1_v23", "<3.3.0", "nanobind<3.3.0"),
            ("a1_v23", "3.2.0", "nanobind==3.2.0"),
        ],
    )
    def test_the_build_fetches_one_for_mlxs_abi(self, make_mlx, monkeypatch, abi, chosen, expected):
        make_mlx("0.33.0", abi=abi)
        monkeypatch.setenv(check_mlx.NANOBIND_VARIABLE, chosen)
        assert mlx_requirement.get_requires_for_dynamic_metadata({}) == [expected]

    @pytest.mark.parametrize(
        ("abi", "nanobind", "internals", "specifier"),
        [
            ("a1_v22", "", 0, ">=3.0.1,<=3.1.0"),
            ("a1_v22", "2.15.0", 21, ">=3.0.1,<=3.1.0"),
            ("a1_v22", "3.2.0", 23, ">=3.0.1,<=3.1.0"),
            ("a1_v23", "3.1.0", 22, ">3.1.0"),
            ("a2_v1", "3.1.0", 22, ">3.1.0"),
            ("a1_v23", "3.3.0", 24, "<3.3.0"),
        ],
    )
    def test_a_mismatch_is_refused_with_the_command_for_the_installer(
        self, make_mlx, configure, monkeypatch, abi, nanobind, internals, specifier
    ):
        make_mlx("0.33.0", abi=abi)
        message = refusal(configure, nanobind=nanobind, internals=internals)
        assert message.endswith(f"export MLX_CHOLESKY_NANOBIND='{specifier}'")
        monkeypatch.setattr(installer, "isolation", lambda: Isolation.NONE)
        message = refusal(configure, nanobind=nanobind, internals=internals)
        assert message.endswith(f"{PIP} install 'nanobind{specifier}'")

    def test_a_new_one_that_matches_is_accepted(self, make_mlx, configure):
        make_mlx("0.33.0", abi="a1_v23")
        assert configure(nanobind="3.2.0", internals=23)["VERSION"] == "0.33.0"

    def test_the_abi_is_read_from_a_real_mlx(self):
        mlx = find_mlx.users_mlx()
        if check_mlx.warning(mlx):
            pytest.skip("the ABI of an untested MLX may be any")
        assert mlx.bindings
        assert check_mlx.abi_of_mlx(mlx) == check_mlx.TESTED_ABI


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
@pytest.mark.parametrize(
    ("mlx_cuda", "nvcc", "options", "complaint"),
    [
        (13, 13, "", None),
        (13, 13, " -ccbin g++", None),
        (12, 13, "", f"{PIP} uninstall --yes mlx-cuda-12 && {PIP} install 'mlx[cuda13]==0.32.5'"),
        (13, 12, "", "built for CUDA 13, but nvcc is of CUDA 12"),
        (13, 11, "", "Put nvcc 13 on PATH or in CUDACXX.\n"),
        (13, 13, "-missing", "needs nvcc"),
    ],
)
def test_nvcc_must_be_of_mlxs_cuda(
    make_mlx, configure, tmp_path, monkeypatch, mlx_cuda, nvcc, options, complaint
):
    make_mlx("0.32.5", loads=f"libcublasLt.so.{mlx_cuda}")
    write(tmp_path, {"nvcc": f"#!/bin/sh\necho 'Cuda compilation tools, release {nvcc}.0'\n"})
    (tmp_path / "nvcc").chmod(0o755)
    monkeypatch.setenv("CUDACXX", f"{tmp_path / 'nvcc'}{options}")
    facts = [f"-DMLX_{name}={fact}" for name, fact in configure().items()]
    script = ROOT / "cmake" / "cuda_requirements.cmake"
    done = subprocess.run(["cmake", *facts, "-P", script], capture_output=True, text=True)
    assert (done.returncode != 0) == bool(complaint), done.stderr
    assert (complaint or "") in done.stderr
