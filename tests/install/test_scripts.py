"""The scripts blame what is at fault, and nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ENVIRONMENT = Path(__file__).parents[2] / "scripts" / "environment.sh"


def prepare(folder, **variables):
    """Source the scripts' common part, and print the work folder and the compiler's command."""
    script = f'set -eo pipefail; . "{ENVIRONMENT}"; printf "%s\\n" "$work" "${{cxx[@]}}"'
    defaults = {"PATH": os.environ["PATH"], "PYTHON": sys.executable, "CXX": "true"}
    return subprocess.run(
        ["bash", "-c", script], cwd=folder, env=defaults | variables, capture_output=True, text=True
    )


def make_programs(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(mode=0o755)


@pytest.mark.parametrize(
    "command", [["true", "-O1"], ["env", "true", "-O1"], ["./my tools/c++"]], ids=" ".join
)
def test_a_compiler_may_have_options_or_spaces(tmp_path, command):
    make_programs(tmp_path, "my tools/c++", "my work/venv/bin/pip", "my work/venv/bin/activate")
    done = prepare(tmp_path, CXX=" ".join(command), BUILD_DIR="my work")
    assert done.stdout.splitlines() == [str(tmp_path / "my work"), *command], done.stderr


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"CXX": "no-such-c++ -O1"}, "there is no command 'no-such-c++'"),
        ({"BUILD_DIR": "file"}, "another folder in BUILD_DIR"),
        ({"BUILD_DIR": "file/below"}, "another folder in BUILD_DIR"),
        ({"PYTHON": "no-such-python"}, "name one in PYTHON"),
        ({"PYTHONPATH": "debian"}, "venv module is needed"),
    ],
)
def test_the_last_line_names_the_fault(tmp_path, variables, complaint):
    make_programs(tmp_path, "file", "debian/ensurepip.py")
    (tmp_path / "debian/ensurepip.py").write_text("raise ImportError")
    done = prepare(tmp_path, **variables)
    assert done.returncode == 1
    assert complaint in done.stderr.splitlines()[-1]
