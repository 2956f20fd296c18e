"""Plans by their counts, on any build. Metal's stand in for the timings that need a Mac."""

import re
import subprocess
import sys

import mlx.core as mx
import pytest

import mlx_cholesky as mc
from mlx_cholesky import _ext
from mlx_cholesky._tools import checks
from mlx_cholesky._tools.cases import Case
from mlx_cholesky._tools.operations import OPERATIONS
from mlx_cholesky._tools.plans import dispatches, kernels, steps, steps_of


def plan(text, target="metal"):
    return dispatches(Case.parse(text), target)


def multiply_adds(text):
    return sum(dispatch.multiply_adds for dispatch in plan(text))


def test_a_large_factorization_takes_few_dispatches():
    assert len(plan("8192")) <= 300


@pytest.mark.parametrize("n", [8191, 8192, 8193, 47_000])
def test_a_large_factorization_wastes_little_arithmetic(n):
    assert 1 <= multiply_adds(f"{n}") / (n**3 / 6) <= 1.1


@pytest.mark.parametrize("batch", [1, 1000, 600_000])
def test_any_batch_of_small_matrices_is_one_dispatch(batch):
    assert [len(plan(f"{batch}x{n}")) for n in range(1, 65)] == [1] * 64


@pytest.mark.parametrize("batch", [1, 65_536])
def test_any_batch_of_tiny_systems_is_one_dispatch(batch):
    for n in range(1, 33):
        assert [len(plan(f"solve_triangular:{batch}x{n}/{k}")) for k in (1, 5, 32)] == [1] * 3
        product = plan(f"cholesky_inv:{batch}x{n}")[-1]
        assert product.threadgroups * product.threads <= max(128, batch * 32)


@pytest.mark.parametrize("n", [65, 700, 2048])
def test_a_batch_runs_together(n):
    assert len(plan(f"100x{n}")) == len(plan(f"{n}"))
    assert len(plan(f"solve_triangular:100x{n}/2000")) == len(plan(f"solve_triangular:{n}/2000"))


@pytest.mark.parametrize("n", [2048, 8192, 47_000])
def test_one_right_hand_side_costs_half_of_n_squared(n):
    assert 1 <= multiply_adds(f"solve_triangular:{n}/1") / (n**2 / 2) <= 1.25


@pytest.mark.parametrize("columns", [2, 4, 5, 9, 17, 33, 128])
def test_a_few_columns_take_about_the_dispatches_of_one(columns):
    few, one = (plan(f"solve_triangular:8192/{k}") for k in (columns, 1))
    assert len(few) == len(one) == 32
    across = -(-columns // (4 if columns <= 8 else 16))
    assert [d.threadgroups for d in few] == [across * d.threadgroups for d in one]


@pytest.mark.parametrize(
    "text, growth",
    [("1000x{}", 1.55), ("solve_triangular:1000x{}/1", 1.3), ("cholesky_jitter:1000x{}", 1.55)],
)
def test_what_one_row_past_a_block_costs(text, growth):
    """A factor's extra row takes a simdgroup product of eight columns."""
    [before], [after] = plan(text.format(32)), plan(text.format(33))
    assert after.threadgroups * after.threads == before.threadgroups * before.threads
    assert after.multiply_adds < growth * before.multiply_adds


@pytest.mark.parametrize(("batch", "tiles"), [(1, 84), (12, 28)])
def test_a_strip_looks_left_where_that_fills_the_gpu(batch, tiles):
    """Left-looking, each of the 28 tiles beyond the first column is updated once."""
    updates = [d for d in plan(f"{batch}x512") if "syrk" in d.kernel]
    assert sum(d.threadgroups for d in updates) == batch * tiles


def test_a_long_sum_is_spread_over_many_threadgroups():
    assert min(d.threadgroups for d in plan("solve_gradient:8/4000000") if d.multiply_adds) > 1000


def test_the_blocked_factorization_uses_the_blocked_kernels():
    names = {f"cholesky_{name}" for name in ("potf2", "trsm", "syrk", "trailing", "fixup")}
    assert {f"{name}_rows" for name in names} == kernels(Case.parse("2000"))
    assert {f"{name}_whole_rows" for name in names} == kernels(Case.parse("2048"))


@pytest.mark.parametrize(
    "text", ["4096", "3001", "1000x32", "1000x64", "4096x128", "solve_triangular:3001/1",
             "solve_triangular:4096/64", "solve_triangular:3001/3001", "cholesky_inv:3001"]
)  # fmt: skip
def test_only_odd_strides_take_a_general_variant(text):
    case = Case.parse(text)
    assert not any("strided" in name for name in kernels(case))
    if case.n % 64 == 0 or case.operation != "cholesky":
        assert not any("strided" in name for name in kernels(case, upper=True))


@pytest.mark.parametrize("n", [65, 128, 200, 256])
def test_a_large_batch_of_middling_matrices_is_one_dispatch(n):
    assert len(plan(f"4096x{n}")) == len(plan(f"cholesky_jitter:4096x{n}")) == 1


def test_the_planner_knows_exactly_the_kernels_in_the_source():
    in_source = re.findall(r"kernel\s+void\s+(\w+)", _ext.metal_source())
    assert sorted(_ext.kernels("metal")) == sorted(in_source)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_mac_gets_only_portable_kernels(operation):
    for n in (1, 32, 33, 64, 65, 129, 513, 2500):
        assert kernels(Case(operation, n, 3, min(n, 200))) <= set(_ext.kernels("metal"))


@pytest.mark.parametrize("target", _ext.all_targets())
def test_the_self_check_and_the_sanitizer_reach_every_kernel(target):
    reached = set().union(*(check.kernels(target) for check in checks.all_checks(target)))
    assert reached >= set(_ext.kernels(target)) > set()


def test_scratch_is_listed():
    [step] = steps(Case.parse("7x100"))
    assert step.scratch == {"info": 7 * 4}


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "mlx_cholesky", "plan", *arguments], capture_output=True, text=True
    )


@pytest.mark.parametrize("target", _ext.all_targets())
def test_the_command_prints_a_line_for_each_dispatch(target):
    done = command("cholesky_solve", "3x700/200", "--target", target)
    assert done.returncode == 0, done.stderr
    assert f"target   {target}\ntuning   strip=" in done.stdout
    assert done.stdout.count("\nscratch  ") == 2
    printed = re.findall(r"^ +\d+  (\w+)", done.stdout, re.MULTILINE)
    assert printed == [dispatch.kernel for dispatch in plan("cholesky_solve:3x700/200", target)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [("lu 5", "is not one of"), ("cholesky 5x", "is not of the form"), ("cholesky 5/2", "has no")],
)
def test_the_command_refuses_what_it_cannot_read(arguments, words):
    done = command(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_gram_matrix_takes_about_half_the_work_of_a_product():
    assert multiply_adds("gram:4096/4096") <= 0.55 * multiply_adds("matmul:4096/4096")


@pytest.mark.parametrize("target", _ext.all_targets())
def test_a_shared_factors_batch_is_folded_into_its_columns(target):
    def solve(*shape):
        with mx.stream(mx.cpu):
            [step] = steps_of([mc.solve_triangular(mx.eye(1000), mx.zeros(shape))], target)
        return [(d.kernel, d.threadgroups) for d in step.dispatches if "difference" not in d.kernel]

    assert solve(1024, 1000, 8) == solve(1000, 8192)


@pytest.mark.parametrize("case", ["gram:200000x3/32", "gram:100000x3/128", "matmul:262144x9/1"])
def test_a_batch_of_thin_products_multiplies_little_padding(case):
    [dispatch] = plan(case)
    parsed = Case.parse(case)
    assert dispatch.multiply_adds <= 1.5 * parsed.batch * parsed.n**2 * parsed.columns


def test_vectors_that_share_a_matrix_are_one_product():
    with mx.stream(mx.cpu):
        a, rows = mx.zeros((500, 500)), mx.zeros((20000, 1, 500))
        together = mc.matmul(rows, a), mc.matmul(a, rows.swapaxes(1, 2))
    for step in steps_of(together):
        assert sum(d.multiply_adds for d in step.dispatches) < 1.1 * 20000 * 500**2
