"""docs/api.md and the docstrings say what the functions do."""

import ast
import doctest
import inspect
import re

import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import ROOT

PAGE = (ROOT / "docs" / "api.md").read_text()


def test_the_table_has_every_signature():
    for name in set(mc.__all__) - {"__version__", "backend", "patch"}:
        *parameters, stream = inspect.signature(getattr(mc, name)).parameters.values()
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        assert stream.name == "stream" and f"| `{name}{bare}` |" in PAGE


def test_the_snippets_give_the_values_in_their_comments():
    """A comment that is a number or a list is the value of its line."""
    scope, checked = {}, 0
    for snippet in re.findall(r"```python\n(.*?)```", PAGE, re.S):
        for statement in ast.parse(snippet).body:
            exec(ast.unparse(statement), scope)
            if claim := re.search(r"# ([\[\d].*)", snippet.splitlines()[statement.end_lineno - 1]):
                got, want = (
                    eval(ast.unparse(statement.value), scope),
                    eval(claim[1], {"nan": np.nan}),
                )
                assert got.shape == np.shape(want)
                # The reader's own `@` may round to TF32.
                np.testing.assert_allclose(np.array(got), want, rtol=2e-3, atol=1e-6)
                checked += 1
    assert checked == len(re.findall(r"  # [\[\d]", PAGE)) > 10


@pytest.mark.usefixtures("kernels")
def test_the_examples_in_the_docstrings():
    modules = {inspect.getmodule(getattr(mc, name)) for name in mc.linalg.__all__}
    failed, attempted = map(sum, zip(*map(doctest.testmod, modules), strict=True))
    assert attempted > 10 and failed == 0
