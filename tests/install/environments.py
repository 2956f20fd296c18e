"""Fresh virtual environments, used as a user would use them."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

# What the test run's own environment must not leak into a fresh one.
PRIVATE = ("PYTHONPATH", "VIRTUAL_ENV", "UV_PYTHON", "MLX_CHOLESKY_PYTHON", "MLX_CHOLESKY_NANOBIND")


class Environment:
    """A virtual environment that is not activated. Commands run beside it, outside any checkout."""

    def __init__(self, root, python=sys.executable):
        self.root = root
        self.python = root / "bin" / "python"
        self.variables = {k: v for k, v in os.environ.items() if k not in PRIVATE}
        self.variables["PWD"] = str(root.parent)
        self.succeed(python, "-m", "venv", root)
        (self.site,) = {path.resolve() for path in root.glob("lib/python3*/site-packages")}

    def activate(self):
        self.variables["VIRTUAL_ENV"] = str(self.root)
        self.variables["PATH"] = os.pathsep.join([str(self.python.parent), self.variables["PATH"]])

    def run(self, *command):
        return subprocess.run(
            command,
            cwd=self.root.parent,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )

    def succeed(self, *command):
        result = self.run(*command)
        assert result.returncode == 0, result.stdout
        return result.stdout

    def fail(self, *command):
        result = self.run(*command)
        assert result.returncode != 0, result.stdout
        return result.stdout

    @property
    def pip_install(self):
        return (self.python, "-m", "pip", "install", "--no-compile")

    def install(self, *arguments):
        return self.succeed(*self.pip_install, *arguments)

    def install_mlx(self, version):
        self.install(f"mlx{'[cpu]' if sys.platform == 'linux' else ''}=={version}")

    def install_cuda_mlx(self, version):
        """Without NVIDIA's libraries: enough to build against, though not to import."""
        self.install("--no-deps", f"mlx=={version}", f"mlx-cuda-13=={version}")

    def relabel_mlx(self, old, new):
        """Make the installed MLX a release that does not exist, in every place that names one."""
        assert len(old) == len(new)  # the binaries keep their layout
        records = list(self.site.glob(f"mlx*-{old}.dist-info"))
        binaries = self.site.glob("mlx/**/*.so")
        for file in (*binaries, *(record / "METADATA" for record in records)):
            file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
        for record in records:
            record.rename(record.with_name(record.name.replace(old, new)))
        header = self.site / "mlx/include/mlx/version.h"
        text = header.read_text()
        for part, was, now in zip(
            ("MAJOR", "MINOR", "PATCH"), old.split("."), new.split("."), strict=True
        ):
            text = text.replace(f"_{part} {was}\n", f"_{part} {now}\n")
        header.write_text(text)

    def move_mlx_library(self, prefix):
        """Lay MLX out as Homebrew does: one distribution, with `lib` and `include` elsewhere."""
        self.install("patchelf")
        prefix.mkdir()
        for folder in ("lib", "include"):
            shutil.move(self.site / "mlx" / folder, prefix)
        shutil.rmtree(*self.site.glob("mlx_cpu-*.dist-info"))
        set_rpath = (self.root / "bin" / "patchelf", "--force-rpath", "--set-rpath")
        self.succeed(*set_rpath, prefix / "lib", *self.site.glob("mlx/core.*so"))
        self.succeed(*set_rpath, self.site / "mlx_cpu.libs", prefix / "lib" / "libmlx.so")

    def mlx_state(self):
        """MLX's installed distributions, and the contents of its library."""
        names = {path.name for path in self.site.glob("mlx*.dist-info")}
        (library,) = Path(self.site, "mlx", "lib").glob("libmlx.*")
        digest = hashlib.sha256(library.read_bytes()).hexdigest()
        return {name for name in names if not name.startswith("mlx_cholesky")}, digest

    def passes_self_check(self, mlx_version):
        report = self.succeed(self.python, "-m", "mlx_cholesky")
        assert f"for MLX {mlx_version}," in report
        assert "All checks passed" in report
        return report

    def remedies(self):
        """The commands that the ImportError offers."""
        error = self.fail(self.python, "-c", "import mlx_cholesky").rpartition("ImportError: ")
        assert error[1], error
        return [line.strip() for line in error[2].splitlines() if line.startswith("    ")]
