"""Dense matrix steps in place, in one pass, and without the GIL that SciPy's wrappers hold."""

import ctypes
import functools
from collections.abc import Callable

import numba
import numpy as np
from numba.extending import get_cython_function_address


@functools.cache
def _routine(name: str) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)


def _run(name: str, matrix: np.ndarray) -> None:
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int(0)
    _routine(name)(b"L", size, matrix.ctypes.data, size, ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError("the matrix is not positive definite")


def invert(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse and log-determinant of a positive definite matrix, which is overwritten."""
    matrix = np.ascontiguousarray(matrix, np.float64)
    _run("dpotrf", matrix)
    log_determinant = 2 * float(np.log(matrix.diagonal()).sum())
    _run("dpotri", matrix)
    _mirror_upper(matrix)
    return matrix, log_determinant


@numba.njit(cache=True, nogil=True)
def _mirror_upper(matrix: np.ndarray) -> None:
    for start in range(0, len(matrix), 32):
        for row in range(start, len(matrix)):
            for column in range(start, min(start + 32, row)):
                matrix[row, column] = matrix[column, row]


@numba.njit(cache=True, nogil=True)
def add_multiple(total: np.ndarray, multiple: float, matrix: np.ndarray) -> None:
    for row in range(len(total)):
        for column in range(total.shape[1]):
            total[row, column] += multiple * matrix[row, column]


@numba.njit(cache=True, nogil=True)
def take_square(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = np.empty((len(rows), len(rows)))
    for i, row in enumerate(rows):
        for j, column in enumerate(rows):
            taken[i, j] = matrix[row, np.uint64(column)]
    return taken
