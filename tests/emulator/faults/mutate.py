"""Copy the real kernels and the real executor, each with one fault planted."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def replace_first(pattern: str, replacement: str, text: str) -> str:
    changed, count = re.subn(pattern, replacement, text, count=1, flags=re.DOTALL)
    if count == 0:
        sys.exit(f"mutate.py: the code no longer has a match for {pattern}")
    return changed


def flatten(entry: Path, mlx_include: str, folder: Path) -> Path:
    output = folder / f"{folder.name}.metal"
    script = ROOT / "build_support" / "flatten.py"
    options = ["--output", str(output), "--header", str(folder / "metal_source.h")]
    subprocess.run(
        [sys.executable, str(script), str(entry), "--mlx-include", mlx_include, *options],
        check=True,
    )
    return output


def main(mlx_include: str, copies: Path) -> None:
    source = flatten(ROOT / "metal", mlx_include, copies / "intact").read_text()
    mutant = copies / "mutant.metal"
    barrier = r"(void factor_tile\(.*?)threadgroup_barrier\([^;]*;"
    mutant.write_text(replace_first(barrier, r"\1", source))
    flatten(mutant, mlx_include, copies / "no_barrier")

    # Metal keeps a binding from one dispatch to the next, so this looks like a harmless saving.
    executor = (ROOT / "src" / "metal" / "executor.cpp").read_text()
    once = r"if (&dispatch == plan.dispatches().data()) \g<0>"
    mutated = replace_first(r"encoder\.set_output_array\(", once, executor)
    (copies / "executor.cpp").write_text(mutated)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
