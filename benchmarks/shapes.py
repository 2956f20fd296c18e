"""What is timed: the named suites of cases."""

from mlx_cholesky._tools.cases import Case

# Sizes rise within a suite, so that each time predicts the next.
SUITES = {
    "default": "256 512 1024 2048 3072 4096 6144 8192 1000x32 1000x64 120x256 16x1024 4x2048",
    "large": """256 512 1024 2048 4096 6144 8192 16384 32768 1000x32 1000x64 120x256 16x1024 4x2048
        100000x8 65536x32 16384x64 4096x128 512x512""",
    "odd": "255 1000 2049 4097 8191 1000x33 1000x63 120x250 16x1001 100000x7 4096x129",
    "solves": """solve_triangular:1024/1 solve_triangular:1024/1024 tri_inv:1024 cholesky_inv:1024
        likelihood:1024 solve_triangular:8192/1 solve_triangular:8192/8192 cholesky_solve:8192/1
        tri_inv:8192 cholesky_inv:8192 likelihood:8192 solve_triangular:65536x16/1
        cholesky_solve:65536x16/1""",
    # A cross-section of the work around a factorization, for a large GPU.
    "core": """512 2048 4096 8192 32768 20000x40 4096x128 solve_triangular:8192/1
        solve_triangular:32768/1 solve_triangular:8192/5 solve_triangular:8192/100
        solve_triangular:1024/1024 solve_triangular:8192/8192 solve_triangular:4096x40/1
        cholesky_inv:14336 likelihood:1000 likelihood:4096""",
    "around": """4096 cholesky_jitter:4096 16384x64 cholesky_jitter:16384x64
        gaussian_logpdf:4096x50 gaussian_logpdf:8192 cholesky_logdet:4096x50 cholesky_update:4096/1
        downdate:4096/1 cholesky_append:4096/1 cholesky_delete:4096 8192 cholesky_update:8192/64
        cholesky_update:8192/256 large_update:8192/16 large_update:8192/64 triangularize:100000x6/10
        pivoted_cholesky:16384/256 pivoted_cholesky:2048/2048 solve_triangular:8/4000000
        solve_gradient:8/4000000 likelihood:1000000x6 gaussian_logpdf:1000000x6""",
    # Either side of some of the sizes at which one kernel hands over to another.
    "cliffs": """solve_triangular:8192/1 solve_triangular:8192/4 solve_triangular:8192/5
        solve_triangular:8192/32 solve_triangular:8192/33 20000x32 20000x33 20000x64 20000x65
        solve_triangular:20000x32/1 solve_triangular:20000x33/1 pivoted_cholesky:512x64/64
        pivoted_cholesky:512x65/65""",
    "tuning": "1024 2048 4096 8192 120x256 16x1024 4x2048",
    "cpu": """100000x6 4000x32 1000x64 600x100 120x256 16x1024 2000 4000 cholesky_update:2000/1
        pivoted_cholesky:2000/2000 solve_triangular:2000/1 solve_triangular:8000/1
        solve_triangular:4000/16 solve_triangular:2000/2000 cholesky_solve:4000/500""",
}

# Cases whose time is best judged by another of our own.
PAIRS = [
    (Case.parse(case), Case.parse(yardstick))
    for case, yardstick in [
        ("cholesky_jitter:4096", "4096"),
        ("cholesky_jitter:16384x64", "16384x64"),
        ("cholesky_update:2000/1", "2000"),
        ("cholesky_update:4096/1", "4096"),
        ("downdate:4096/1", "4096"),
        ("cholesky_update:8192/64", "8192"),
        ("cholesky_update:8192/256", "8192"),
        ("large_update:8192/16", "8192"),
        ("large_update:8192/64", "8192"),
        ("cholesky_append:4096/1", "4096"),
        ("cholesky_delete:4096", "4096"),
        ("pivoted_cholesky:512x65/65", "pivoted_cholesky:512x64/64"),
        ("solve_gradient:8/4000000", "solve_triangular:8/4000000"),
        ("solve_triangular:8192/5", "solve_triangular:8192/4"),
        ("solve_triangular:8192/33", "solve_triangular:8192/32"),
        ("20000x33", "20000x32"),
        ("20000x65", "20000x64"),
        ("solve_triangular:20000x33/1", "solve_triangular:20000x32/1"),
    ]
]
