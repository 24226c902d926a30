"""A Cholesky factor in place, with Python's lock released so that chains in threads overlap.

SciPy's wrapper holds the lock, and NumPy's spends as long on copies as on the factor. So this calls
the LAPACK routine that SciPy exports for compiled code.
"""

import ctypes

import numpy as np
from scipy.linalg import cython_lapack  # pyright: ignore

_capsule = cython_lapack.__pyx_capi__["dpotrf"]
_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)(_capsule)
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)(_capsule, _name)
_dpotrf = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(_address)


def factor_in_place(matrix: np.ndarray) -> np.ndarray:
    """The lower factor in Fortran order, from the upper triangle of `matrix`, which it may reuse.

    The result's own upper triangle is not cleared.
    """
    factor = np.require(matrix.T, np.float64, ["F", "W"])
    size, failure = ctypes.c_int64(len(factor)), ctypes.c_int64(0)
    _dpotrf(b"L", ctypes.byref(size), factor.ctypes.data, ctypes.byref(size), ctypes.byref(failure))
    if failure.value:
        raise ValueError("A conditional overflowed float64. Rescale the inputs and the targets.")
    return factor
