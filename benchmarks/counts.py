"""The work in the plan that a Mac runs. It is counted, not timed, so any machine gives the same."""

from mlx_cholesky._tools import plans
from mlx_cholesky._tools.cases import cases
from report import table

CASES = cases("""100000x8 1000x32 1000x40 1000x64 256 1024 4096 8192 solve_triangular:8192/1
    solve_triangular:8192/32 solve_triangular:8192/8192 cholesky_inv:8192""")


def as_table() -> str:
    lines = [["case", "dispatches", "threadgroups", "multiply-adds / minimum"]]
    for case in CASES:
        plan = plans.dispatches(case, "metal")
        threadgroups = sum(dispatch.threadgroups for dispatch in plan)
        excess = sum(dispatch.multiply_adds for dispatch in plan) / (case.flops / 2)
        lines.append([f"`{case}`", str(len(plan)), str(threadgroups), f"{excess:.3f}"])
    return table(lines)


def markdown() -> str:
    return f"## The Metal plan (a factorization's minimum is n^3/6)\n\n{as_table()}\n"
