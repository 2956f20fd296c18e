"""Copy the real kernels and the real executor, each with one fault planted."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[4]
sys.path.insert(0, str(ROOT / "build_support"))
import kernels  # noqa: E402


def replace_first(pattern: str, replacement: str, text: str) -> str:
    changed, count = re.subn(pattern, replacement, text, count=1, flags=re.DOTALL)
    if count == 0:
        sys.exit(f"mutate.py: the code no longer has a match for {pattern}")
    return changed


def main(mlx_include: str, copies: Path) -> None:
    def without_barrier(piece: str) -> str:
        barrier = r"(void factor_tile\(.*?)threadgroup_barrier\([^;]*;"
        return replace_first(barrier, r"\1", piece) if "void factor_tile" in piece else piece

    for name, edit in {"intact": str, "no_barrier": without_barrier}.items():
        kernels.write_all(Path(mlx_include), copies / name, edit)
        text = (copies / name / "kernels.metal").read_text()
        kernels.write_if_changed(copies / name / f"{name}.metal", text)

    # Metal keeps a binding from one dispatch to the next, so this looks like a harmless saving.
    executor = (ROOT / "src" / "gpu" / "metal" / "executor.cpp").read_text()
    once = r"if (&dispatch == plan.dispatches().data()) \g<0>"
    mutated = replace_first(r"encoder\.set_output_array\(", once, executor)
    kernels.write_if_changed(copies / "executor.cpp", mutated)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
