import os

import pytest

from syntax_tree import MINIMUM_CLANG, find_clang


@pytest.fixture(scope="session")
def clang():
    if found := find_clang():
        return found
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    give_up(f"the Metal language check needs clang {MINIMUM_CLANG} or later")
