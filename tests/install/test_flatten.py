"""The flattening of the Metal sources, on made-up files."""

import pytest

from flatten import FlattenError, flatten


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def flatten_files(root, files):
    write(root, files)
    search = root / "metal" / "overrides", root / "mlx"
    return "".join(flatten([root / "metal" / "entry.metal"], search))


def test_includes_are_sought_beside_the_file_then_in_overrides_then_in_mlx(tmp_path):
    files = {"metal/entry.metal": '#include "a.h"\n#include "b.h"\n  # include "c.h"  // why\n'}
    for folder, names in {"metal": "a", "metal/overrides": "ab", "mlx": "abc"}.items():
        files |= {f"{folder}/{name}.h": f"{name} from {folder}" for name in names}
    assert flatten_files(tmp_path, files) == "a from metal\nb from metal/overrides\nc from mlx\n"


def test_pragma_once_angle_includes_and_the_copyright_sign(tmp_path):
    files = {
        "metal/entry.metal": "#include <metal_stdlib>\n"
        + '#include "once.h"\n#include "each.h"\n' * 2,
        "mlx/once.h": "// \N{COPYRIGHT SIGN} Apple\n#pragma once\n",
        "mlx/each.h": "again\n",
    }
    assert flatten_files(tmp_path, files) == "#include <metal_stdlib>\n// (c) Apple\nagain\nagain\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('\n#include "gone.h"', 'entry.metal:2: cannot find "gone.h"'),
        ("// \N{GREEK SMALL LETTER PI}", "entry.metal:1: Metal source must be ASCII"),
        ('#include "entry.metal"', "includes itself"),
    ],
)
def test_source_that_cannot_be_flattened(tmp_path, text, complaint):
    with pytest.raises(FlattenError, match=complaint):
        flatten_files(tmp_path, {"metal/entry.metal": text})
