"""The sources keep to their layers."""

import re

from matrices import ROOT

# A file may include from its own layer and from later ones. Each file of graph/ is a layer.
GRAPH = "unused masks once sums matrix_primitive closed_form base_primitive batching shapes"
LAYERS = ["bindings", "ops", "primitives", *GRAPH.split(), "cpu", "gpu", "plan", "common"]


def layer(path):
    folder, name = re.match(r"(\w+)/(\w+)", path).groups()
    return name if folder == "graph" else folder


def test_no_include_reaches_up_or_across():
    files = [file for file in (ROOT / "src").rglob("*") if file.is_file()]
    assert files
    for file in files:
        own = layer(file.relative_to(ROOT / "src").as_posix())
        others = set(map(layer, re.findall(r'#include "(\w+/\w+)', file.read_text())))
        for other in others - {"mlx", "metal"}:
            assert LAYERS.index(other) >= LAYERS.index(own), f"{file} includes from {other}"
            assert (own, other) != ("cpu", "gpu"), file
