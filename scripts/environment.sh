# shellcheck shell=bash
# Sourced from the project's root: activates a virtual environment in $work, made on first use.
#
#   PYTHON     the interpreter to make it from (default: python3)
#   BUILD_DIR  where to keep it (default: build)
#   MLX        an MLX to install first, such as 'mlx[cuda13]==0.32.5' (default: the newest tested)
#
# It also sets the array $cxx to the compiler's command.

work=${BUILD_DIR:-build}
[[ $work = /* ]] || work=$PWD/$work

stop() {
  echo "$*" >&2
  exit 1
}

# As CMake reads it, CXX is a path, which may have spaces, or else a command with its options.
cxx=("${CXX:-c++}")
command -v "${cxx[0]}" >/dev/null || read -ra cxx <<<"${CXX:-c++}"
if ! command -v "${cxx[0]}" >/dev/null; then
  [ -z "${CXX:-}" ] || stop "CXX is '$CXX', but there is no command '${cxx[0]}'."
  stop "A C++20 compiler is needed (macOS: xcode-select --install; Debian: apt install g++)."
fi

if [ ! -x "$work/venv/bin/pip" ]; then
  "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    stop "Python 3.10 or later is needed: name one in PYTHON."
  "${PYTHON:-python3}" -c 'import ensurepip, venv' 2>/dev/null ||
    stop "Python's venv module is needed (Debian: apt install python3-venv)."
  "${PYTHON:-python3}" -m venv "$work/venv" ||
    stop "Cannot make a virtual environment in $work/venv: name another folder in BUILD_DIR."
fi
# shellcheck source=/dev/null
. "$work/venv/bin/activate"
# Ninja comes from PyPI, where make may be missing.
export CMAKE_GENERATOR=Ninja

if [ -n "${MLX:-}" ]; then
  pip install --quiet "$MLX"
fi
