"""No LAPACK routine is trusted with the triangle that it should leave alone."""

from cpu_stream import each_cpu_type, run_python

# Replaces SciPy's potrf and trtri by routines that fill the other triangle with NaN afterwards.
SCRIBBLING_LAPACK = """
import ctypes
import numpy as np
from scipy.linalg import cython_lapack

def c_api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((f"PyCapsule_{name}", ctypes.pythonapi))

Pointer, Object, routines, alive = ctypes.c_void_p, ctypes.py_object, cython_lapack.__pyx_capi__, []

def scribble(routine, arguments, entry):
    name = c_api("GetName", Pointer, Object)(routines[routine])
    Routine = ctypes.CFUNCTYPE(None, *[Pointer] * arguments)
    original = Routine(c_api("GetPointer", Pointer, Object, Pointer)(routines[routine], name))

    @Routine
    def replacement(uplo, *rest):
        original(uplo, *rest)
        n, stride = (ctypes.c_int.from_address(rest[i]).value for i in (-4, -2))
        memory = np.ctypeslib.as_array((entry * ((n - 1) * stride + n)).from_address(rest[-3]))
        rows, columns = np.triu_indices(n, 1)[:: 1 if ctypes.string_at(uplo, 1) == b"L" else -1]
        memory[rows + columns * stride] = np.nan

    alive.extend([routines[routine], replacement])
    routines[routine] = c_api("New", Object, *[Pointer] * 3)(replacement, name, None)

for letter, entry in [("s", ctypes.c_float), ("d", ctypes.c_double)]:
    scribble(f"{letter}potrf", 5, entry)
    scribble(f"{letter}trtri", 6, entry)
"""


@each_cpu_type
def test_a_lapack_that_writes_into_the_other_triangle(dtype):
    """Accelerate's potrf does."""
    script = f"""
mx.set_default_device(mx.cpu)
mc.patch()
a = mx.array(np.eye(150) + 1, mx.{dtype.__name__})
singular = a * (mx.arange(150) < 149)[:, None]
for lower in [
    mc.cholesky(a),
    mc.cholesky(a, upper=True).T,
    mc.cholesky(singular),
    mc.cholesky_jitter(-a, jitter=200)[0],
    mc.cholesky_append(mx.zeros((0, 0)), mx.zeros((0, 150)), a),
    mx.linalg.cholesky(singular[::-1, ::-1] * singular.T[::-1, ::-1]),
    mc.tri_inv(a),
]:
    mx.eval(lower)
    print(np.isfinite(lower).all() and not np.triu(lower, 1).any())
"""
    assert run_python(SCRIBBLING_LAPACK + script).split() == ["True"] * 7
