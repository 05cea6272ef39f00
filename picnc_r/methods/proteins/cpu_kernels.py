"""The networks' building blocks, compiled for whichever processor runs them.

Every sum runs in one fixed order, on one core. So a row's result is the same to the last bit
whatever rows are beside it (but for its partner, in a paired layer), which no BLAS promises. All
is in float32: bfloat16 is twice as fast, but misses the accuracy that either model needs.
"""

import math
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import cgutils
from numba.extending import intrinsic

_FAST = {"contract", "nnan", "ninf", "nsz"}
_f32, _LN2 = np.float32, math.log(2)
_kernel = njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
_inlined = njit(inline="always", fastmath=_FAST, error_model="numpy")

# --- Matrix products.


def _target_features() -> str:
    """What Numba compiles for. Its cache is kept apart for each such list."""
    chosen = config.CPU_FEATURES
    return binding.get_host_cpu_features().flatten() if chosen is None else chosen


# Six rows of this many sums fill three quarters of the registers of AVX-512, AVX2 and NEON alike.
LANES = 64 if "+avx512f" in _target_features() else 16
_TILE_HEIGHTS = 6, 4  # the lower tile finishes a matrix


@intrinsic
def _product(typing: Any, left: Any, right: Any, targets: Any, upcoming: Any) -> Any:
    """out = start + left @ right for each (out, start) of `targets`. `start` may be `out`.

    Written in LLVM's vectors, which name no instruction set, because the compiler will not keep
    a loop's sums in registers by itself. The columns are a multiple of LANES, and only `left` may
    have gaps within its rows. `upcoming` is None, or a panel to bring into the cache meanwhile.
    """

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        def unpack(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, code, value)
            return list(map(unpack, kind, cgutils.unpack_tuple(code, value)))

        left, right, targets = map(unpack, signature.args[:3], arguments)
        vector, integer = ir.VectorType(ir.FloatType(), LANES), cgutils.intp_t
        zeros, first_lane = vector(None), ir.VectorType(ir.IntType(32), LANES)(None)
        height, width = cgutils.unpack_tuple(code, targets[0][0].shape)
        last = code.sub(height, integer(1))

        def at(array: Any, row: Any, column: Any, kind: Any = vector) -> Any:
            down, across = cgutils.unpack_tuple(code, array.strides)
            offset = code.add(code.mul(row, down), code.mul(column, across))
            place = code.gep(code.bitcast(array.data, cgutils.voidptr_t), [offset])
            return code.bitcast(place, kind.as_pointer())

        def prefetch(row: Any) -> None:
            later = unpack(upcoming, arguments[3])
            hints = list(map(ir.IntType(32), (0, 2, 1)))  # to read, in the second cache, as data
            kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(h.type for h in hints)])
            call = cgutils.get_or_insert_function(code.module, kind, "llvm.prefetch.p0")
            code.call(call, [at(later, row, integer(0), ir.IntType(8)), *hints])

        def tile(top: Any, column: Any, size: int) -> None:
            rows = [code.add(top, integer(k)) for k in range(size)]
            # Past the end, the last row is computed again, and not stored.
            inside = [code.icmp_signed("<", row, height) for row in rows]
            rows = [code.select(real, row, last) for real, row in zip(inside, rows, strict=True)]
            sums = [cgutils.alloca_once_value(code, zeros) for _ in rows]
            with cgutils.for_range(code, code.extract_value(left.shape, 1)) as term:
                if upcoming != types.none and LANES == 16:  # it only slows AVX-512
                    prefetch(term.index)
                lanes = code.load(at(right, term.index, column), align=4)
                for row, total in zip(rows, sums, strict=True):
                    one = code.load(at(left, row, term.index, ir.FloatType()))
                    factor = code.insert_element(zeros, one, integer(0))
                    factor = code.shuffle_vector(factor, zeros, first_lane)
                    product = code.fmul(factor, lanes, flags=["contract"])
                    code.store(code.fadd(code.load(total), product, flags=["contract"]), total)
            for real, row, total in zip(inside, rows, sums, strict=True):
                with code.if_then(real, likely=True):
                    for out, start in targets:
                        before = code.load(at(start, row, column), align=4)
                        after = code.fadd(before, code.load(total))
                        code.store(after, at(out, row, column), align=4)

        tall, low = _TILE_HEIGHTS
        with (
            cgutils.for_range_slice(code, integer(0), width, integer(LANES)) as (column, _),
            cgutils.for_range_slice(code, integer(0), height, integer(tall)) as (top, _),
            code.if_else(code.icmp_signed(">", code.sub(height, top), integer(low))) as branches,
        ):
            for branch, size in zip(branches, _TILE_HEIGHTS, strict=True):
                with branch:
                    tile(top, column, size)

    return types.void(left, right, targets, upcoming), generate


@_kernel
def _aligned(rows: int, columns: int) -> np.ndarray:
    """An empty matrix in which no vector straddles two cache lines."""
    spare = np.empty(rows * columns + 16, _f32)
    skip = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[skip : skip + rows * columns].reshape(rows, columns)


def panels_of(weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """A layer as LANES outputs at a time, in the order of reading: their biases, then weights."""
    count, inputs = -(-len(weight) // LANES), weight.shape[1] + 1
    padded = np.zeros((count * LANES, inputs), _f32)
    padded[: len(weight), 0], padded[: len(weight), 1:] = bias, weight
    panels = _aligned(count * inputs, LANES).reshape(count, inputs, LANES)
    panels[:] = padded.reshape(count, LANES, inputs).transpose(0, 2, 1)
    return panels


@_inlined
def _repeated(values: np.ndarray, rows: int) -> np.ndarray:
    return np.lib.stride_tricks.as_strided(values, (rows, len(values)), (0, 4))


@_kernel
def linear(x: np.ndarray, panels: np.ndarray, paired: bool) -> np.ndarray:
    """x @ weight.T + bias, with zeros up to a whole number of panels."""
    out, done = _aligned(len(x), len(panels) * LANES), 0
    if paired and len(x) % 2 == x.shape[1] % 2 == 0:
        done = len(panels) // 2 * 2
        _strassen(x, panels[:done], out)
    for number in range(done, len(panels)):
        panel, upcoming = panels[number], panels[(number + 1) % len(panels)]
        columns = out[:, number * LANES : (number + 1) * LANES]
        _product(x, panel[1:], ((columns, _repeated(panel[0], len(x))),), upcoming[1:])
    return out


@_kernel
def _strassen(x: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """Two rows by two panels in seven half-products, not eight (Winograd's form of Strassen's).

    C = A B in two-by-two blocks: A's rows are the even and the odd ones, and B's columns are two
    neighbouring panels. B's sums are made anew each time, as they would take as much memory as B.
    """
    pairs, half = len(x) // 2, x.shape[1] // 2
    a, s = x.reshape(pairs, 2, 2, half), _aligned(4 * pairs, half).reshape(4, pairs, half)
    for i in range(pairs):
        for j in range(half):
            s[0, i, j] = first = a[i, 1, 0, j] + a[i, 1, 1, j]
            s[1, i, j] = second = first - a[i, 0, 0, j]
            s[2, i, j] = a[i, 0, 0, j] - a[i, 1, 0, j]
            s[3, i, j] = a[i, 0, 1, j] - second
    t = _aligned(4 * half, LANES).reshape(4, half, LANES)
    for number in range(0, len(panels), 2):
        left, right = panels[number], panels[number + 1]
        b11, b21, b12, b22 = left[1:], left[1 + half :], right[1:], right[1 + half :]
        _weight_sums(b11.ravel(), b21.ravel(), b12.ravel(), b22.ravel(), t.reshape(4, -1))
        c = out[:, number * LANES : (number + 2) * LANES]
        c11, c12, c21, c22 = c[::2, :LANES], c[::2, LANES:], c[1::2, :LANES], c[1::2, LANES:]
        from_biases = (c11, _repeated(left[0], pairs)), (c12, _repeated(right[0], pairs))
        later = panels[(number + 2) % len(panels) :]
        _product(a[:, 0, 0], b11, from_biases, None)
        _product(s[1], t[1], ((c21, c11), (c12, c12)), None)
        _product(a[:, 0, 1], b21, ((c11, c11),), None)
        _product(s[0], t[0], ((c12, c12),), later[0, 1:])
        _product(s[2], t[2], ((c22, c12), (c21, c21)), later[0, 1 + half :])
        _product(s[3], b22, ((c12, c12),), later[1, 1:])
        _product(a[:, 1, 1], t[3], ((c21, c21),), later[1, 1 + half :])


@_inlined
def _weight_sums(b11: Any, b21: Any, b12: Any, b22: Any, t: np.ndarray) -> None:
    for j in range(t.shape[1]):
        t[0, j] = first = b12[j] - b11[j]
        t[1, j] = second = b22[j] - first
        t[2, j] = b22[j] - b12[j]
        t[3, j] = b21[j] - second


# --- Functions of one value or one row, in forms that the compiler vectorises.


_LIMIT = 40  # of an exponent. It keeps away both overflow and subnormal numbers, which are slow.
# The minimax polynomial for (2 ** y - 1) / y between -1/2 and 1/2.
_SERIES = tuple(map(_f32, [0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272]))
_ROUNDER = _f32(1.5 * 2**23 + 127)  # a sum with it has the rounded term's exponent in its last bits


@_inlined
def _exp2(x: Any) -> Any:
    """2 ** x to float32's precision, with x held within the limit."""
    x = min(max(x, _f32(-_LIMIT)), _f32(_LIMIT))
    rounded = _f32(x + _ROUNDER)
    y, (a, b, c, d, e) = x - (rounded - _ROUNDER), _SERIES
    series = _f32(1) + y * (a + y * (b + y * (c + y * (d + y * e))))
    return series * np.int32(rounded.view(np.int32) << 23).view(np.float32)


@_inlined
def _sigmoid(x: Any) -> Any:
    return _f32(1) / (_f32(1) + _exp2(x * _f32(-1 / _LN2)))


@_inlined
def _tanh(x: Any) -> Any:
    return _f32(2) * _sigmoid(x + x) - _f32(1)


@_kernel
def lstm(gates: np.ndarray, cell: np.ndarray, hidden: np.ndarray) -> None:
    width = cell.shape[1]
    for row in range(len(cell)):
        for j in range(3 * width):
            gates[row, j] = _sigmoid(gates[row, j])
        admit, keep = gates[row, :width], gates[row, width:]
        emit, update = gates[row, 2 * width :], gates[row, 3 * width :]
        for j in range(width):
            cell[row, j] = keep[j] * cell[row, j] + admit[j] * _tanh(update[j])
        for j in range(width):
            hidden[row, j] = emit[j] * _tanh(cell[row, j])


@_kernel
def gelu(x: np.ndarray) -> np.ndarray:
    """In place: x times the normal distribution function (Abramowitz and Stegun, 7.1.26)."""
    for row in range(len(x)):
        for j in range(x.shape[1]):
            size = abs(x[row, j])
            t = _f32(1) / (_f32(1) + size * _f32(0.3275911 / math.sqrt(2)))
            series = _f32(1.421413741) + t * (_f32(-1.453152027) + t * _f32(1.061405429))
            series = t * (_f32(0.254829592) + t * (_f32(-0.284496736) + t * series))
            tail = _f32(0.5) * series * _exp2(size * size * _f32(-0.5 / _LN2))
            x[row, j] = max(x[row, j], _f32(0)) - size * tail
    return x


@njit(cache=True, nogil=True, fastmath=_FAST | {"reassoc"}, error_model="numpy")
def _moments(values: np.ndarray) -> tuple[Any, Any]:
    total = squares = _f32(0)
    for j in range(len(values)):
        total += values[j]
    mean = total / _f32(len(values))
    for j in range(len(values)):
        squares += (values[j] - mean) * (values[j] - mean)
    return mean, squares / _f32(len(values))


@_kernel
def layer_norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, epsilon: float) -> np.ndarray:
    out = _aligned(len(x), x.shape[1])
    for row in range(len(x)):
        mean, variance = _moments(x[row])
        scale = _f32(1 / math.sqrt(variance + epsilon))
        for j in range(x.shape[1]):
            out[row, j] = (x[row, j] - mean) * scale * weight[j] + bias[j]
    return out


# --- Scaled dot-product attention. ESM-2's heads are only 16 to 64 wide, so the vector lanes run
# across queries, and a block of scores never leaves the first cache.

_QUERIES, _KEYS = 64, 72


@_kernel
def _weigh(
    queries: np.ndarray, keys: np.ndarray, values: np.ndarray, shift: np.ndarray, sums: np.ndarray
) -> None:
    """With the weights 2 ** (key . query + shift), sum the values and, in the last row, 1."""
    scores, lanes = _aligned(_KEYS, _QUERIES), queries.shape[1]
    shifts = _repeated(shift, _KEYS)
    context, total = sums[:-1, :lanes], sums[-1]
    sums[:] = 0
    for start in range(0, len(keys), _KEYS):
        count = min(_KEYS, len(keys) - start)
        _product(keys[start:], queries, ((scores[:count, :lanes], shifts),), None)
        for j in range(count):
            for lane in range(_QUERIES):
                weight = _exp2(scores[j, lane])
                scores[j, lane] = weight
                total[lane] += weight
        _product(values[start : start + count].T, scores, ((context, context),), None)


@_kernel
def _shift_by_highest(queries: np.ndarray, keys: np.ndarray, shift: np.ndarray) -> None:
    scores = np.zeros((len(keys), queries.shape[1]), _f32)
    _product(keys, queries, ((scores, scores),), None)
    shift[:] = 1e30
    for j in range(len(keys)):
        for lane in range(queries.shape[1]):
            shift[lane] = min(shift[lane], -scores[j, lane])


@_kernel
def attend(projected: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """out = softmax(query key' / sqrt(width)) value, for each head and these rows.

    `projected` is length by (query, key, value) by heads by width; `out` lacks the second axis.
    A softmax usually subtracts the highest score, which takes a pass to find. The score of a
    query with its own key does as well, unless a weight then reaches the limit.
    """
    length, _, heads, width = projected.shape
    scale = _f32(1 / _LN2 / math.sqrt(width))
    keys, values = _aligned(length, width), _aligned(length, width)
    queries, sums = _aligned(width, _QUERIES), _aligned(width + 1, _QUERIES)
    shift = np.zeros(_QUERIES, _f32)
    for head in range(heads):
        for j in range(length):
            for d in range(width):
                keys[j, d], values[j, d] = projected[j, 1, head, d], projected[j, 2, head, d]
        for first in range(start, stop, _QUERIES):
            used = min(_QUERIES, stop - first)
            for lane in range(_QUERIES):
                j, own = min(first + lane, stop - 1), _f32(0)
                for d in range(width):
                    queries[d, lane] = projected[j, 0, head, d] * scale
                    own += queries[d, lane] * keys[j, d]
                shift[lane] = -own
            block = queries[:, : used + -used % LANES]
            _weigh(block, keys, values, shift, sums)
            if max(sums[-1, :used]) >= 2.0**_LIMIT:
                _shift_by_highest(block, keys, shift)
                _weigh(block, keys, values, shift, sums)
            for lane in range(used):
                share = _f32(1) / sums[-1, lane]
                for d in range(width):
                    out[first + lane, head, d] = sums[d, lane] * share
