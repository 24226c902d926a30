"""Cholesky factors and their inverses, in place.

Threads spend much of their time here, on a GP's blocks or on Gibbs sweeps. SciPy's wrappers hold
Python's lock, so those threads would take turns, and NumPy's factor spends as long on copies as on
the work. So this calls the LAPACK routines that SciPy exports for compiled code, which
benchmarks/cholesky.py measures. If SciPy no longer exports one in the expected form, its wrapper
takes over.
"""

import ctypes
import functools
import re
from collections.abc import Callable

import numpy as np
import scipy.linalg.lapack

_SIGNATURE = rb"void \((char \*, ){%d}int \*, \w+_d \*, int \*, int \*\)"
_FLAGS = {"dpotrf": [b"L"], "dtrtri": [b"L", b"N"], "dlauum": [b"L"]}
"""Each routine works on the lower triangle."""
_LARGEST_UNDER_LOCK = 64
"""A matrix this small takes less time than handing the lock to another thread and back."""


def factor_in_place(matrix: np.ndarray) -> np.ndarray:
    """The lower factor in Fortran order, from the upper triangle of `matrix`, which it may reuse.

    The result's own upper triangle need not be cleared.
    """
    factor, failed = _call("dpotrf", matrix.T)
    if failed or not np.isfinite(factor.trace()):  # OpenBLAS reports success on NaN.
        raise ValueError("A conditional overflowed float64. Rescale the inputs and the targets.")
    return factor


def invert_factor(factor: np.ndarray) -> np.ndarray:
    """The inverse of a result of `factor_in_place`, which it may reuse, with zeros above."""
    for column in range(1, len(factor)):
        factor[:column, column] = 0
    return _call("dtrtri", factor)[0] if len(factor) else factor


def square_factor(factor: np.ndarray) -> np.ndarray:
    """`factor.T @ factor`, for a result of `invert_factor`, which it may reuse."""
    lower = _call("dlauum", factor)[0]
    whole = np.add(lower, lower.T, order="C")
    whole.flat[:: len(whole) + 1] /= 2
    return whole


def _call(name: str, matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """The routine's result, and its status."""
    routine = exported_routine(name) if len(matrix) > _LARGEST_UNDER_LOCK else None
    if routine is None:
        return getattr(scipy.linalg.lapack, name)(matrix, lower=True)
    matrix = np.require(matrix, np.float64, ["F", "W"])
    size = ctypes.byref(ctypes.c_int(len(matrix)))
    status = ctypes.c_int(0)
    routine(*_FLAGS[name], size, matrix.ctypes.data, size, ctypes.byref(status))
    return matrix, status.value


@functools.cache
def exported_routine(name: str) -> Callable[..., None] | None:
    """SciPy's routine, if its capsule is there and declares the signature that we call."""
    try:
        from scipy.linalg import cython_lapack  # pyright: ignore

        capsule = cython_lapack.__pyx_capi__[name]
        api = ctypes.pythonapi
        get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        signature = get_name(("PyCapsule_GetName", api))(capsule)
        address = get_pointer(("PyCapsule_GetPointer", api))(capsule, signature)
    except (ImportError, AttributeError, KeyError, ValueError):
        return None
    if not re.fullmatch(_SIGNATURE % len(_FLAGS[name]), signature):
        return None
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (4 + len(_FLAGS[name])))(address)
