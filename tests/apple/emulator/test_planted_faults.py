"""Each of the emulator's checks catches its fault, and passes the same code without it.

The kernels are in faults/kernels.metal, and the scripts are read by faults/planted.cpp.
"""

import re
import subprocess

import numpy as np
import pytest

POISON = np.frombuffer(b"\x7f" * 4, np.float32)[0]


@pytest.fixture(scope="module")
def evaluate(program):
    """Evaluates scripts in one process. Each gives the array `out`, or a report."""
    executable = program("planted")

    def run(*scripts):
        done = subprocess.run(
            executable, input="\n".join(scripts), capture_output=True, text=True, check=True
        )
        results = [
            line if line.startswith("[emulator]") else np.array(line.split(), np.float32)
            for line in done.stdout.splitlines()
        ]
        return results if len(scripts) > 1 else results[0]

    return run


def launch(kernel, value=0, *, groups=1, threads=32, source="in", target="out", offset=0):
    return (
        f"kernel {kernel} input {source} 0 {offset} output {target} 1 0 ints 2 1 {value} "
        f"dispatch {groups} {threads} "
    )


def assert_reports(result, pattern):
    assert isinstance(result, str), "the fault went unnoticed"
    assert re.search(pattern, result), result


def assert_starts_with(result, values):
    assert not isinstance(result, str), result
    np.testing.assert_array_equal(result[: len(values)], values)


# Kernel: threadgroups, threads, and the start of its result without a fault.
KERNELS = {
    "bounds": (1, 64, range(64)),
    "vectors": (1, 32, [0, 1, 2, 4, 4, 5, 6, 8]),
    "initialisation": (8, 32, [3] * 256),
    "share_tile": (1, 64, [*range(32)] * 2),
    "share_output": (1, 64, [*range(64), *range(32), *range(32)]),
    "share_in_simdgroup": (1, 32, range(31, -1, -1)),
    "overwrite": (1, 64, [7] * 64),
    "neighbours": (5, 32, range(5)),
    "converge": (1, 64, range(31, -1, -1)),
}

# Kernel, fault, the report, and the thread that it must name.
FAULTS = [
    ("bounds", 1, "out-of-bounds read at word 256 of 'in'", 63),
    ("bounds", 2, "out-of-bounds read at word -1 of 'in'", 0),
    ("bounds", 3, "out-of-bounds write at word 256 of 'out'", 63),
    ("bounds", 4, "out-of-bounds write at word 64 of 'tile'", 63),
    ("bounds", 5, "out-of-bounds (array index|write at word 64 of 'tile')", 63),
    ("bounds", 6, "out-of-bounds array index", 63),
    ("bounds", 7, "write to an input at word 0 of 'in'", 0),
    ("bounds", 8, "integer division by zero", 63),
    ("vectors", 1, "misaligned vector access at word 2 of 'in'", 0),
    ("vectors", 2, "misaligned vector access at word 1 of 'tile'", 0),
    ("vectors", 3, "misaligned vector access at word 1 of 'out'", 0),
    ("vectors", 4, "out-of-bounds vector index 4", 0),
    ("vectors", 5, "misaligned vector access at word 1 of 'in'", 0),
    ("vectors", 6, "misaligned vector access at word 2 of 'in'", 0),
    ("initialisation", 1, r"uninitialised read at word \d+ of 'out'", 5),
    ("initialisation", 2, r"uninitialised read at word 6 of 'tile'.*threadgroup \(3, 0, 0\)", 6),
    *[("share_tile", f, "race within a threadgroup: read after write", 32) for f in (1, 2, 3)],
    *[("share_output", f, "race within a threadgroup: read after write", 32) for f in (1, 2, 3)],
    *[("share_in_simdgroup", f, "read after write .* with thread 31", 0) for f in (1, 2, 3)],
    ("overwrite", 1, "write after write at word 0 of 'tile' .* with thread 0", 40),
    ("overwrite", 2, "write after read .* with several lanes", 0),
    ("overwrite", 3, "race within a threadgroup: write after read", 63),
    ("neighbours", 1, "race between threadgroups: write after write", 0),
    ("converge", 1, "divergent threadgroup: this simdgroup reached the kernel's end", 32),
    ("converge", 2, "divergent simdgroup: this lane reached the kernel's end", 9),
    ("converge", 3, "divergent threadgroup: this simdgroup reached a threadgroup_barrier", 32),
    ("converge", 4, "divergent simdgroup: .* but lane 0 reached a shuffle", 16),
    ("converge", 5, "shuffle from lane 32", 31),
    ("converge", 6, "divergent simdgroup: .* passed different simdgroup operations", 3),
    ("converge", 7, "divergent simdgroup: this lane reached a matrix product", 1),
]


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_without_its_faults_passes(evaluate, kernel):
    groups, threads, expected = KERNELS[kernel]
    assert_starts_with(evaluate(launch(kernel, groups=groups, threads=threads)), expected)


@pytest.mark.parametrize("kernel, fault, report, thread", FAULTS)
def test_a_fault_in_a_kernel_is_reported_with_its_thread(evaluate, kernel, fault, report, thread):
    groups, threads, _ = KERNELS[kernel]
    result = evaluate(launch(kernel, fault, groups=groups, threads=threads))
    assert_reports(result, report)
    assert_reports(result, rf"kernel {kernel}, threadgroup \(\d, 0, 0\), thread {thread}\b")


def test_a_race_between_threadgroups_is_found_in_either_order(evaluate):
    assert_starts_with(evaluate(launch("fill") + launch("update", groups=2)), [31, 32, 2])
    reports = evaluate(*[launch("fill") + launch("update", 1, groups=2)] * 16)
    kinds = {re.search(r"race between threadgroups: (\w+ after \w+)", r)[1] for r in reports}
    assert kinds == {"read after write", "write after read"}


def test_threadgroups_run_in_varied_order(evaluate):
    reports = evaluate(*[launch("trip", groups=100)] * 8)
    assert len({re.search(r"threadgroup \((\d+)", report)[1] for report in reports}) > 4


@pytest.mark.parametrize(
    "view, offset, inside, outside, first",
    [("middle", 0, 0, (-1, 1), 64), ("middle", 16, -4, (-5, -3), 64),
     ("reversed", 0, -63, (-64, -62), 64)],
)  # fmt: skip
def test_bounds_are_the_arrays_and_not_its_allocations(
    evaluate, view, offset, inside, outside, first
):
    def copy(shift):
        return evaluate(launch("copy", shift, threads=64, source=view, offset=offset))

    assert_starts_with(copy(inside), range(first, first + 64))
    for shift in outside:
        assert_reports(copy(shift), "out-of-bounds read")


def test_alignment_counts_the_offset_of_a_binding(evaluate):
    assert_starts_with(evaluate(launch("vectors", offset=16)), [4, 5, 6, 12])
    assert_reports(evaluate(launch("vectors", offset=8)), "misaligned vector access")


BOUND = "input in 0 0 output out 1 0 ints 2 1 0 "


@pytest.mark.parametrize(
    "allowed, refused, report",
    [
        (launch("fits"), launch("too_large"), "over 32 KB of threadgroup memory"),
        (launch("copy", threads=64), launch("copy", threads=96), "over the limit of 64"),
        (launch("fits", threads=1024), launch("fits", threads=1056), "over the limit of 1024"),
        (launch("fits"), launch("fits", threads=48), "leaves a simdgroup incomplete"),
        (launch("fits"), launch("fits", groups=0), "a grid axis of 0"),
        ("ints 3 1024 0", "ints 3 1025 0", "over 4 KB"),
        ("input in 30 0", "input in 31 0", "not among Metal's 31"),
        ("kernel copy", "kernel copy_", "no kernel copy_"),
        ("library planted", "library other", "not the text that the emulator compiled"),
        (launch("copy"), launch("copy", offset=2), "misaligned offset"),
        (launch("copy"), launch("copy", offset=1024), "offset outside its array"),
        (
            launch("copy"),
            "kernel copy input in 3 0 output out 1 0 ints 2 1 0 dispatch 1 32",
            r"buffer 0 \('in'\) was not bound for this dispatch: kernel copy",
        ),
        (
            launch("copy"),
            f"kernel copy {BOUND} ints 2 2 0 dispatch 1 32",
            "takes 4 bytes of parameters, but was given 8",
        ),
        (
            launch("copy"),
            f"kernel copy {BOUND} input in 2 0 dispatch 1 32",
            "takes parameters, but was given an array",
        ),
        (
            launch("copy"),
            f"kernel copy {BOUND} input out 1 0 dispatch 1 32",
            "write to an input",
        ),
        (
            launch("fill") + "output out 1 0 dispatch 1 32",
            launch("fill") + "dispatch 1 32",
            r"buffer 1 \('out'\) was not bound for this dispatch",
        ),
    ],
)
def test_limits_and_bindings(evaluate, allowed, refused, report):
    assert not isinstance(result := evaluate(allowed), str), result
    assert_reports(evaluate(refused), report)


SCRATCH = "scratch tmp " + launch("fill", target="tmp") + launch("copy", source="tmp")


def test_scratch_memory_must_be_handed_to_the_encoder(evaluate):
    assert_starts_with(evaluate(SCRATCH + "keep tmp"), range(32))
    for report in evaluate(*[SCRATCH] * 20):
        assert_reports(report, "was freed before the dispatch ran: kernel fill")


def test_scratch_memory_starts_uninitialised(evaluate):
    script = "scratch tmp keep tmp " + launch("fill", target="tmp")
    result = evaluate(script + launch("copy", 1, source="tmp"))
    assert_reports(result, "uninitialised read at word 32 of 'in'")


@pytest.mark.parametrize(
    "first, second, kind",
    [
        (launch("fill", target="tmp"), launch("copy", source="tmp"), "read after write"),
        (launch("copy", source="tmp"), launch("fill", target="tmp"), "write after read"),
        (launch("fill"), launch("fill"), "write after write"),
    ],
)
def test_dispatches_conflict_only_without_a_barrier(evaluate, first, second, kind):
    """MLX places none inside a concurrent section, unless asked to."""
    start = "scratch tmp keep tmp " + launch("fill", target="tmp")
    if kind != "write after read":  # There, the read's own barrier comes from this fill.
        start = "scratch tmp keep tmp "
    assert_starts_with(evaluate(f"{start} {first} {second}"), range(32))
    assert_starts_with(evaluate(f"{start} concurrent {first} barrier {second} end"), range(32))
    report = evaluate(f"{start} concurrent {first} {second} end")
    assert_reports(report, f"no barrier between dispatches: {kind}")


def test_a_fault_does_not_reach_the_next_evaluation(evaluate):
    chain = launch("trip") + launch("update") * 30
    report, result = evaluate(chain, launch("fill"))
    assert_reports(report, "kernel trip")
    assert_starts_with(result, range(32))


def test_a_fault_shows_even_where_its_exception_is_dropped(program):
    """The kernel has written all of its result when the fault strikes."""
    done = subprocess.run(
        [program("planted"), "ignore reports"],
        input=launch("overwrite", 3, threads=64),
        capture_output=True,
        text=True,
        check=True,
    )
    assert_reports(done.stderr, "race within a threadgroup.*kernel overwrite")
    assert_starts_with(np.array(done.stdout.split(), np.float32), [POISON] * 256)


def test_what_no_thread_wrote_is_conspicuous(evaluate):
    assert_starts_with(evaluate(launch("fill")), [*range(32), *[POISON] * 224])


def test_denormals_flush_to_zero(evaluate):
    assert_starts_with(evaluate(launch("denormals")), [np.finfo(np.float32).tiny, *[0] * 31])


def test_matrix_products_use_the_lane_layout_that_steel_assumes(evaluate):
    a, b, c = np.arange(192).reshape(3, 8, 8)
    assert_starts_with(evaluate(launch("product")), (a @ b + c).ravel())
