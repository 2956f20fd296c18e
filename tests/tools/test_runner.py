"""`python -m mlx_cholesky run`: a program sees what `python` would show it, but for the patch."""

import subprocess
import sys

import pytest

from mlx_cholesky._tools import runner

RUN = ["-m", "mlx_cholesky", "run"]

# Prints what a program can learn of how it was started, after changing folder, and then fails.
REPORT = """
import atexit, os, pickle, sys
import neighbour
os.chdir(os.sep)
print(__name__, __file__, __package__, sys.argv, sys.path, sys.modules["__main__"].neighbour)
print(sorted(globals()), type(__builtins__), type(__loader__), __spec__ and __spec__.name)
class State: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(State())))))
raise ImportError("the program's own")
"""


def python(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=300
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("file", "neighbour", "program"),
    [
        ("tools/job.py", "tools/neighbour.py", ["tools/job.py"]),
        ("tools/__main__.py", "neighbour.py", ["-m", "tools"]),
        ("tools/__main__.py", "tools/neighbour.py", ["tools"]),
    ],
)
def test_a_program_runs_and_fails_as_under_python(tmp_path, file, neighbour, program):
    (tmp_path / "tools").mkdir()
    (tmp_path / file).write_text(REPORT)
    (tmp_path / neighbour).touch()
    command = [*program, "--check-errors", "--", "-h", "", "two words"]

    status, output, errors = python(tmp_path, *command)
    assert "the program's own" in errors
    errors = "".join(line for line in errors.splitlines(True) if "runpy" not in line)
    ours = python(tmp_path, *RUN, *command)
    assert ours[:2] == (status, output)
    assert ours[2].splitlines()[-3:] == errors.splitlines()[-3:]
    assert "_runner" not in ours[2]


@pytest.mark.parametrize("module", ["no_such_module", "no_such_package.job", "email"])
def test_a_module_that_cannot_run_is_refused_as_by_python(tmp_path, module):
    assert python(tmp_path, *RUN, "-m", module) == python(tmp_path, "-m", module)


def test_a_folder_runs_and_its_exit_handlers_are_still_patched(tmp_path):
    (tmp_path / "__main__.py").write_text(
        "import atexit, mlx.core as mx\n"
        "atexit.register(lambda: print(mx.linalg.cholesky.__module__))\n"
        "raise SystemExit(7)\n"
    )
    assert python(tmp_path, *RUN, ".") == (7, "mlx_cholesky._patch\n", "")


def test_check_errors_stops_the_program_at_the_call(tmp_path):
    (tmp_path / "job.py").write_text(
        "import mlx.core as mx\nmx.linalg.cholesky(-mx.eye(2), stream=mx.cpu)\nprint('went on')\n"
    )
    status, output, errors = python(tmp_path, *RUN, "--check-errors", "job.py")
    assert (status, output) == (1, "")
    assert 'job.py", line 2' in errors
    assert "LinAlgError" in errors.splitlines()[-1]


@pytest.fixture
def patches(monkeypatch):
    """Lets `main` run in this process, and lists the patches that it asks for."""
    asked = []
    monkeypatch.setattr(runner, "patch", lambda **options: asked.append(options))
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    return asked


@pytest.mark.parametrize(
    ("arguments", "keep_stream", "check_errors"),
    [
        (["-m", "empty_job", "--keep-stream"], False, None),
        (["--keep-stream", "-mempty_job"], True, None),
        (["--no-check-errors", "-mempty_job"], False, False),
        (["--check-errors", "--keep-stream", "-m", "empty_job"], True, True),
    ],
)
def test_options_end_at_the_program(
    patches, monkeypatch, tmp_path, arguments, keep_stream, check_errors
):
    (tmp_path / "empty_job.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert runner.main(arguments) == 0
    assert patches == [{"keep_stream": keep_stream, "check_errors": check_errors}]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "name a script"),
        (["--keep-stream", "-m"], "name a script"),
        (["--keep", "job.py"], "unrecognized arguments: --keep"),
        (["--", "-missing.py"], "cannot open '-missing.py'"),
    ],
)
def test_a_command_that_cannot_run(patches, capsys, arguments, complaint):
    with pytest.raises(SystemExit) as stop:
        runner.main(arguments)
    assert stop.value.code == 2
    assert complaint in capsys.readouterr().err
