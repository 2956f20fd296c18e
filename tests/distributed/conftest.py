"""Groups of ranks on loopback. They stay up, so every test also checks that the one before it left
them in step."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

from loopback import Loopback


@pytest.fixture(scope="session")
def ranks():
    """`ranks(P)` is the group of that size."""
    groups = {}

    def of_size(size):
        if size not in groups:
            groups[size] = Loopback(size)
        return groups[size]

    yield of_size
    for group in groups.values():
        group.close()
