"""The sources keep to their layers."""

import re

from matrices import ROOT

# A folder may include from itself and from those of a higher number.
LAYERS = {"bindings": 0, "ops": 1, "primitives": 2, "cpu": 3, "gpu": 3, "plan": 4, "common": 5}


def test_no_include_reaches_up_or_across():
    files = [file for file in (ROOT / "src").rglob("*") if file.is_file()]
    assert files
    for file in files:
        own = file.relative_to(ROOT / "src").parts[0]
        for other in set(re.findall(r'#include "(\w+)/', file.read_text())) & set(LAYERS) - {own}:
            assert LAYERS[other] > LAYERS[own], f"{file} includes from {other}"
