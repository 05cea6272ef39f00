"""Scaled dot-product attention for narrow heads, on one core with AVX-512.

ESM-2's heads are 16 to 64 wide, too narrow for the library products inside torch's own kernel.
Here the vector lanes run across queries, and a block of scores never leaves the first cache.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

ROWS = 4  # of a tile, which fills 16 of the 32 registers; a head's width must be a multiple
_QUERIES, _KEYS = 64, 64
_FAST = {"contract", "nnan", "ninf", "nsz"}
_f32 = np.float32


@intrinsic
def _tile(typing: Any, out: Any, left: Any, right: Any, row: Any, add: Any) -> Any:
    """ROWS rows of `left @ right` from `row` on, stored in `out` or added to it.

    Written as vectors, because the compiler will not keep a loop's 16 sums in registers.
    `out` and `right` come from `_lanes`.
    """

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(signature.args, arguments[:3], strict=False)
        out, left, right = (context.make_array(kind)(context, code, a) for kind, a in arrays)
        row, add = arguments[3:]
        vector, integer = ir.VectorType(ir.FloatType(), _QUERIES), row.type
        zeros, first_lane = vector(None), ir.VectorType(ir.IntType(32), _QUERIES)(None)

        def line(array: Any, index: Any) -> Any:
            return code.gep(code.bitcast(array.data, vector.as_pointer()), [index])

        rows = [code.add(row, integer(k)) for k in range(ROWS)]
        starts = (code.select(add, code.load(line(out, r), align=64), zeros) for r in rows)
        sums = [cgutils.alloca_once_value(code, start) for start in starts]
        strides = cgutils.unpack_tuple(code, left.strides)
        with cgutils.for_range(code, code.extract_value(left.shape, 1)) as term:
            lanes = code.load(line(right, term.index), align=64)
            for r, total in zip(rows, sums, strict=True):
                offset = code.add(code.mul(r, strides[0]), code.mul(term.index, strides[1]))
                one = code.load(cgutils.pointer_add(code, left.data, offset))
                factor = code.insert_element(zeros, one, integer(0))
                factor = code.shuffle_vector(factor, zeros, first_lane)
                product = code.fmul(factor, lanes, flags=["contract"])
                code.store(code.fadd(code.load(total), product, flags=["contract"]), total)
        for r, total in zip(rows, sums, strict=True):
            code.store(code.load(total), line(out, r), align=64)

    return types.void(out, left, right, types.intp, types.boolean), generate


@njit(inline="always")
def _lanes(rows: int) -> np.ndarray:
    """Zeros with a column for each query, aligned so that no vector straddles two cache lines."""
    spare = np.zeros(rows * _QUERIES + 16, _f32)
    skip = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[skip : skip + rows * _QUERIES].reshape(rows, _QUERIES)


@njit(inline="always", fastmath=_FAST)
def _exp2(x: Any) -> Any:
    """2 ** x for x <= 0, to float32's precision, in a form that the compiler vectorises."""
    x = max(x, _f32(-60))
    whole = np.rint(x)
    y = (x - whole) * _f32(math.log(2))
    series = _f32(1 / 24) + y * (_f32(1 / 120) + y * _f32(1 / 720))
    series = _f32(1) + y * (_f32(1) + y * (_f32(1 / 2) + y * (_f32(1 / 6) + y * series)))
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@njit(inline="always", fastmath=_FAST)
def _exponentiate(scores: np.ndarray, count: int, running: np.ndarray, context: np.ndarray) -> None:
    """A step of the online softmax over `count` rows of scores."""
    top, total, before = running[0], running[1], running[2]
    for lane in range(_QUERIES):
        before[lane] = top[lane]
    for j in range(0, count, ROWS):
        block = scores[j:]
        for lane in range(_QUERIES):
            highest = top[lane]
            for row in range(ROWS):
                highest = max(highest, block[row, lane])
            top[lane] = highest
    for lane in range(_QUERIES):
        before[lane] = _exp2(before[lane] - top[lane])
        total[lane] *= before[lane]
    for d in range(len(context)):
        for lane in range(_QUERIES):
            context[d, lane] *= before[lane]
    for j in range(count):
        for lane in range(_QUERIES):
            weight = _exp2(scores[j, lane] - top[lane])
            scores[j, lane] = weight
            total[lane] += weight


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def attend(query: np.ndarray, key: np.ndarray, value: np.ndarray, out: np.ndarray) -> None:
    """out = softmax(query key' / sqrt(width)) value; each is length by heads by width."""
    length, heads, width = query.shape
    scale = _f32(math.log2(math.e) / math.sqrt(width))
    keys, values = np.empty((length + ROWS, width), _f32), np.empty((length, width), _f32)
    queries, context, scores, running = _lanes(width), _lanes(width), _lanes(_KEYS), _lanes(3)
    for head in range(heads):
        for j in range(length + ROWS):  # the last key fills its tile, leaving the maximum alone
            for d in range(width):
                keys[j, d] = key[min(j, length - 1), head, d]
        for j in range(length):
            for d in range(width):
                values[j, d] = value[j, head, d]
        for first in range(0, length, _QUERIES):
            used = min(_QUERIES, length - first)
            for lane in range(used):
                for d in range(width):
                    queries[d, lane] = query[first + lane, head, d] * scale
            running[0], running[1] = -1e30, 0
            for start in range(0, length, _KEYS):
                count = min(_KEYS, length - start)
                for row in range(0, count, ROWS):
                    _tile(scores, keys[start:], queries, row, False)
                _exponentiate(scores, count, running, context)
                for row in range(0, width, ROWS):
                    _tile(context, values[start : start + count].T, scores, row, start > 0)
            for lane in range(used):
                share = _f32(1) / running[1, lane]
                for d in range(width):
                    out[first + lane, head, d] = context[d, lane] * share
