"""The string that Metal is given passes the language check, whichever MLX supplied steel."""

import os
from pathlib import Path

import mlx.core as mx
import pytest

from check import check
from optimized import flatten

INSTALLED = Path(mx.__file__).parent / "include"
OTHERS = os.environ.get("MLX_CHOLESKY_EXTRA_INCLUDES", "").split(os.pathsep)


@pytest.mark.parametrize("include", [INSTALLED, *filter(None, OTHERS)], ids=str)
def test_the_source_is_valid_metal(clang, include):
    assert check(flatten(include), clang) == []


def test_the_module_holds_the_source_that_was_checked():
    from mlx_cholesky import _ext

    assert _ext.metal_source() == flatten(INSTALLED)


def test_apples_notice_must_stay(clang):
    [complaint] = check(flatten(INSTALLED).replace("Copyright", ""), clang)
    assert "without Apple's copyright notice" in complaint


def test_mistakes_are_found_inside_instantiated_templates(clang):
    source = flatten(INSTALLED)
    planted = source.replace("const threadgroup U* src", "const thread U* src")
    assert planted != source
    assert any("conversion between address spaces" in c for c in check(planted, clang))
