"""The Metal kernels under each tuning, as contenders, and which of them is fastest."""

import statistics

from contenders import GIVEN, TARGET, TUNING, Contender, apply
from libraries import Mlx, our_methods
from mlx_cholesky import _ext
from records import Run, ratio
from report import number, table

STRIPS = (128, 256, 512, 1024)
ALWAYS, NEVER = 0, 2**31 - 1  # as values of left_looking_groups
NOISE = 0.03  # a smaller gain is not worth a setting


def contenders() -> list[Contender]:
    """The first has the default tuning."""
    apply({})
    default = dict(_ext.tuning("metal"))
    apply(GIVEN)
    first = default["strip"], default["left_looking_groups"]
    others = [(strip, groups) for strip in STRIPS for groups in (ALWAYS, first[1], NEVER)]
    names = dict.fromkeys(f"strip={s},left_looking_groups={g}" for s, g in [first, *others])
    mlx, methods = Mlx(), our_methods(upper=False)
    return [Contender(name, mlx, methods, True, {TARGET: "metal", TUNING: name}) for name in names]


def markdown(run: Run) -> str:
    queued = bool(run.queue)
    default, *_ = names = list(run.rows[0].timings)
    rows = [row for row in run.rows if row.time(default, queued)]
    lines = [["tuning", *(str(row.case) for row in rows), "geometric mean"]]
    means = {}
    for name in names:
        speedups = [ratio(row.time(default, queued), row.time(name, queued)) for row in rows]
        if speedups and None not in speedups:
            means[name] = statistics.geometric_mean(filter(None, speedups))
        lines.append([name, *(number(each, ".2f") for each in [*speedups, means.get(name)])])
    lines.append(
        ["the default, in ms", *(number(r.time(default, queued), ".3f") for r in rows), ""]
    )

    best = max(means, key=means.__getitem__, default=None)
    if best is None:
        verdict = "No case was timed with the default tuning."
    else:
        gain = f"{means[best]:.2f} times the default's speed"
        if means[best] < 1 + NOISE:
            gain += ", which is too little to leave the default for"
        verdict = f'The best has {gain}:\n\n    export {TUNING}="{best}"'
    return (
        f"## Speed-up over the default tuning, on the first line\n\n{table(lines)}\n\n"
        f"left_looking_groups={ALWAYS} is always left-looking, and {NEVER} always right-looking.\n"
        f"{verdict}"
    )
