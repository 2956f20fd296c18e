"""Every way to install works in a fresh environment, and leaves an installed MLX alone.

    pip install build uv
    pytest -m install tests/install/test_installs.py

Each test in TestEveryWay compiles the module. The others stop before that, unless they say so.
The free-threaded one needs python3.14t on PATH.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from environments import Environment

pytestmark = pytest.mark.install
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="changes or needs MLX's Linux build")

OLDEST, MIDDLE, NEWEST = "0.32.3", "0.32.4", "0.32.5"
FUTURE = "0.99.0"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source") / "mlx-cholesky"
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "__pycache__")
    shutil.copytree(Path(__file__).parents[2], copy, ignore=unwanted)
    return copy


@pytest.fixture
def env(tmp_path):
    yield Environment(tmp_path / "env")
    shutil.rmtree(tmp_path / "env")  # each is hundreds of megabytes


class TestEveryWay:
    def test_folder_without_mlx(self, env, source):
        env.install(source)
        env.passes_self_check(NEWEST)

    def test_sdist(self, env, source, tmp_path):
        env.succeed(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path, source)
        env.install_mlx(OLDEST)
        before = env.mlx_state()
        env.install(*tmp_path.glob("*.tar.gz"))
        assert env.mlx_state() == before
        env.passes_self_check(OLDEST)

    def test_wheel(self, env, source, tmp_path):
        env.variables["PATH"] = os.defpath  # no MLX in sight
        env.succeed(sys.executable, "-m", "build", "--outdir", tmp_path, source)
        (wheel,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            notices = {name.partition(".dist-info/licenses/")[2] for name in archive.namelist()}
        assert notices >= {"LICENSE", "NOTICE", "licenses/mlx.txt", "licenses/nanobind.txt"}
        env.install(f"{wheel}[cpu]")
        env.passes_self_check(NEWEST)

        env.install_mlx(MIDDLE)
        env.succeed(env.python, "-m", "pip", "uninstall", "--yes", "mlx-cholesky")
        before = env.mlx_state()
        env.install(wheel)
        assert env.mlx_state() == before
        env.succeed("sh", "-c", env.remedies()[-1])
        env.passes_self_check(NEWEST)

    def test_git_and_then_an_upgrade_of_mlx(self, env, source, tmp_path):
        repository = shutil.copytree(source, tmp_path / "repository")
        git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            env.succeed(*git, *arguments)
        env.install_mlx(MIDDLE)
        env.install(f"git+{repository.as_uri()}")
        env.passes_self_check(MIDDLE)

        # Unguarded, this very mismatch loads and then deadlocks.
        env.install_mlx(NEWEST)
        rebuild, _ = env.remedies()
        env.succeed("sh", "-c", rebuild)
        env.passes_self_check(NEWEST)

    def test_uv_in_an_activated_environment(self, env, source):
        env.install_mlx(MIDDLE)
        before = env.mlx_state()
        env.activate()
        env.succeed("uv", "pip", "install", source)
        assert env.mlx_state() == before
        env.passes_self_check(MIDDLE)

    def test_uv_in_an_environment_that_the_build_cannot_see(self, env, source):
        env.install_mlx(OLDEST)
        before = env.mlx_state()
        env.succeed("uv", "pip", "install", "--python", env.python, source)
        assert env.mlx_state() == before

        rebuild, _ = env.remedies()
        env.succeed("sh", "-c", rebuild)
        assert env.mlx_state() == before
        env.passes_self_check(OLDEST)

    @on_linux
    def test_a_newer_mlx(self, env, source):
        env.install_mlx(NEWEST)
        env.relabel_mlx(NEWEST, FUTURE)
        before = env.mlx_state()
        assert f"MLX {FUTURE} is untested" in env.install("--verbose", source)
        assert env.mlx_state() == before
        assert f"MLX {FUTURE} is untested" in env.passes_self_check(FUTURE)

    @on_linux
    def test_a_library_outside_the_package(self, env, source, tmp_path):
        env.install_mlx(MIDDLE)
        env.move_mlx_library(tmp_path / "cellar")
        assert str(tmp_path / "cellar/lib/libmlx.so") in env.install("--verbose", source)
        assert not (env.site / "mlx" / "lib").exists()
        env.passes_self_check(MIDDLE)

    @pytest.mark.skipif(not shutil.which("python3.14t"), reason="needs python3.14t")
    def test_free_threaded_python(self, source, tmp_path):
        env = Environment(tmp_path / "env", "python3.14t")
        env.install(source, "pytest", "hypothesis")
        env.passes_self_check(NEWEST)
        report = env.succeed(env.python, "-m", "pytest", source / "tests" / "test_threads.py")
        assert "skipped" not in report


def changes_by_uv(env, source):
    """The packages of MLX's family that uv would add or remove, in an unseen `env`."""
    plan = env.succeed("uv", "pip", "install", "--dry-run", "--python", env.python, source)
    changes = [line.split()[1] for line in plan.splitlines() if line.startswith((" +", " -"))]
    return [name for name in changes if name.startswith("mlx")]


def symbols(library, option):
    table = subprocess.check_output(["nm", "--dynamic", option, library], text=True)
    return {line.split()[-1] for line in table.splitlines()}


@on_linux
class TestCudaMlx:
    @pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
    def test_the_cuda_backend_compiles(self, env, source, tmp_path):
        """With the oldest MLX that it supports, and the system's CMake, which PyPI's would hide."""
        env.install_cuda_mlx(MIDDLE)
        before = env.mlx_state()
        if cmake := shutil.which("cmake", path=os.defpath):
            env.variables["CMAKE_EXECUTABLE"] = cmake
        env.variables["CUDAARCHS"] = "90-real"
        options = [
            f"build-dir={tmp_path / 'build'}",
            "cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=1",
            # Quicker, and stricter: no reference to a missing symbol is optimized away.
            "cmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0",
        ]
        env.install(source, *(f"--config-settings={o}" for o in options))
        commands = (tmp_path / "build" / "compile_commands.json").read_text()
        assert set(re.findall(r"arch=compute_(\d+)", commands)) == {"90"}
        assert env.mlx_state() == before
        assert 'BACKEND = "cuda"' in (env.site / "mlx_cholesky" / "_build.py").read_text()

        # Linux links a module with undefined symbols, and fails only on import.
        (module,) = env.site.glob("mlx_cholesky/_ext*.so")
        needed = {name for name in symbols(module, "--undefined-only") if "3mlx4core" in name}
        assert needed
        assert needed <= symbols(env.site / "mlx" / "lib" / "libmlx.so", "--defined-only")

    def test_uv_leaves_it_alone_without_seeing_it(self, env, source):
        env.install_cuda_mlx(MIDDLE)
        assert changes_by_uv(env, source) == ["mlx-cholesky"]

    def test_a_missing_nvcc_is_named(self, env, source):
        env.install_cuda_mlx(NEWEST)
        folders = [*os.get_exec_path(), "/usr/local/cuda/bin"]
        hidden = ";".join(folder for folder in folders if Path(folder, "nvcc").exists())
        for variable in ("CUDACXX", "CUDA_HOME", "CUDA_PATH"):
            env.variables.pop(variable, None)
        hide = f"--config-settings=cmake.define.CMAKE_IGNORE_PATH={hidden}"
        assert "a CUDA build, which needs nvcc" in env.fail(*env.pip_install, hide, source)

    def test_a_release_without_the_encoder_is_refused(self, env, source):
        env.install_cuda_mlx(OLDEST)
        output = env.fail(*env.pip_install, source)
        assert "needs MLX 0.32.4 or later" in output
        assert f"{env.python} -m pip install 'mlx[cuda13]=={NEWEST}'" in output


class TestRequirement:
    def requirements(self, env, source):
        """What pip would install of MLX's family, and what our package would ask for."""
        report = env.root / "report.json"
        env.install("--dry-run", "--report", report, source)
        planned = [package["metadata"] for package in json.loads(report.read_text())["install"]]
        (ours,) = (package for package in planned if package["name"].startswith("mlx"))
        return ours["requires_dist"]

    def test_pip_pins_the_installed_mlx(self, env, source):
        env.install_mlx(OLDEST)
        assert f"mlx=={OLDEST}" in self.requirements(env, source)

    @on_linux
    def test_no_installer_would_replace_a_newer_mlx(self, env, source):
        env.install_mlx(NEWEST)
        env.relabel_mlx(NEWEST, FUTURE)
        assert f"mlx=={FUTURE}" in self.requirements(env, source)
        assert changes_by_uv(env, source) == ["mlx-cholesky"]

    @on_linux
    def test_a_library_outside_the_package_is_the_one_found(self, env, source, tmp_path):
        env.install_mlx(NEWEST)
        env.move_mlx_library(tmp_path / "cellar")
        assert f"mlx=={NEWEST}" in self.requirements(env, source)
        check = (env.python, source / "build_support/check_mlx.py", "--nanobind-version=3.1.0")
        facts = json.loads(env.succeed(*check))
        assert facts["LIBRARY"] == str(tmp_path / "cellar/lib/libmlx.so")
        assert facts["INCLUDE_DIR"] == str(tmp_path / "cellar/include")

        shutil.rmtree(env.site / "mlx_cpu.libs")
        assert "keeps its library outside its package, and does not load" in env.fail(*check)
        shutil.rmtree(tmp_path / "cellar")
        assert f"install 'mlx[cpu]=={NEWEST}'" in env.fail(*check)

    def test_an_old_mlx_stops_the_build_with_a_command_that_works(self, env, source):
        env.install_mlx("0.32.2")
        output = env.fail(*env.pip_install, source)
        assert f"needs MLX {OLDEST} or later, but MLX 0.32.2 is installed." in output
        assert "Traceback" not in output
        env.succeed("sh", "-c", re.search("To upgrade it: (.*)", output)[1])
        assert f"mlx=={NEWEST}" in self.requirements(env, source)
