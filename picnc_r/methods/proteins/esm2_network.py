"""ESM-2's network: attention for narrow heads, then the forward pass."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from torch.nn import functional

from picnc_r.methods.proteins.amino_acids import AMINO_ACIDS, letters, token_table
from picnc_r.methods.proteins.esm2_checkpoint import Checkpoint
from picnc_r.methods.proteins.linear_layer import Linear, one_core

# --- Scaled dot-product attention for narrow heads, on one core with AVX-512.
# ESM-2's heads are 16 to 64 wide, too narrow for the library products inside torch's own kernel.
# Here the vector lanes run across queries, and a block of scores never leaves the first cache.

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


# --- ESM-2's forward pass (Lin and others 2023), over proteins laid end to end without padding.

# Libraries order their sums by the shape of a product. With one fixed number of rows, a
# residue's result is the same to the last bit whatever else is in its batch.
_TILE_ROWS = {"cpu": 192, "cuda": 16384}
_UNMASKED_SHARE = 1 - 0.15 * 0.8  # token dropout rescales by the share left unmasked in training
_LONGEST = 1024


class _Weights:
    """A checkpoint's tensors as layers on one device."""

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self.tensors, self.epsilon, self.device = checkpoint.tensors(), checkpoint.epsilon, device

    def __getitem__(self, name: str) -> torch.Tensor:
        return self.tensors[name].to(self.device, torch.float32, copy=True)

    def linear(self, *names: str) -> Linear:
        weight, bias = (torch.cat([self[f"{n}.{p}"] for n in names]) for p in ("weight", "bias"))
        return Linear(weight, bias, _TILE_ROWS[self.device])

    def norm(self, name: str) -> Callable[[torch.Tensor], torch.Tensor]:
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        return lambda x: functional.layer_norm(x, weight.shape, weight, bias, self.epsilon)


class _Layer:
    def __init__(self, weights: _Weights, name: str) -> None:
        parts = (f"{name}.attention.self.{part}" for part in ("query", "key", "value"))
        self._rows = _TILE_ROWS[weights.device]
        self._attention_norm = weights.norm(f"{name}.attention.LayerNorm")
        self._query_key_value = weights.linear(*parts)
        self._mix_heads = weights.linear(f"{name}.attention.output.dense")
        self._norm = weights.norm(f"{name}.LayerNorm")
        self._widen = weights.linear(f"{name}.intermediate.dense")
        self._narrow = weights.linear(f"{name}.output.dense")

    def advance(
        self,
        state: torch.Tensor,
        heads: torch.Tensor,
        cos: torch.Tensor,
        sin: torch.Tensor,
        spans: list[tuple[int, int]],
    ) -> None:
        """Update `state`. `heads` is the buffer for each token's query, key, value and context."""
        tiles = [slice(start, start + self._rows) for start in range(0, len(state), self._rows)]
        for tile in tiles:
            projected = self._query_key_value(self._attention_norm(state[tile]))
            parts = projected.unflatten(1, (3, *heads.shape[2:])).transpose(0, 1)
            turned = parts[:2].roll(heads.shape[-1] // 2, -1).mul_(sin[tile])
            torch.add(parts[:2] * cos[tile], turned, out=heads[:2, tile])
            heads[2, tile] = parts[2]
        for start, stop in spans:
            _attend(*heads[:, start:stop])
        for tile in tiles:
            state[tile].add_(self._mix_heads(heads[3, tile].flatten(1)))
            state[tile].add_(self._narrow(self._widen(self._norm(state[tile]), "gelu")))


class Network:
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        weights, vocabulary = _Weights(checkpoint, device), checkpoint.vocabulary
        self._rows, self._heads = _TILE_ROWS[device], checkpoint.heads
        self._table = token_table(vocabulary)
        self._start, self._end = [vocabulary.index("<cls>")], [vocabulary.index("<eos>")]
        words = weights["esm.embeddings.word_embeddings.weight"]
        self._words = words * _UNMASKED_SHARE if checkpoint.token_dropout else words
        self._layers = [
            _Layer(weights, f"esm.encoder.layer.{number}") for number in range(checkpoint.layers)
        ]
        self._last_norm = weights.norm("esm.encoder.emb_layer_norm_after")
        self._head = weights.linear("lm_head.dense")
        self._head_norm = weights.norm("lm_head.layer_norm")
        untied = "lm_head.decoder.weight" in weights.tensors
        decoder = weights["lm_head.decoder.weight"] if untied else words
        standard = self._table[letters(AMINO_ACIDS)]
        self._decode = Linear(decoder[standard], weights["lm_head.bias"][standard], self._rows)
        self._rotations = _rotations(weights, checkpoint.width // checkpoint.heads)

    def __call__(self, windows: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each window, its residues' embeddings and their logits for the 20 amino acids."""
        tokens = [np.r_[self._start, self._table[letters(w)], self._end] for w in windows]
        spans = list(pairwise(np.cumsum([0, *map(len, tokens)]).tolist()))
        filler = np.zeros(-spans[-1][1] % self._rows, int)
        with one_core():
            state = self._words[torch.from_numpy(np.concatenate([*tokens, filler]))]
            place = np.concatenate([*(np.arange(len(t)) for t in tokens), filler])
            cos, sin = (table[torch.from_numpy(place), None] for table in self._rotations)
            heads = state.new_zeros(4, len(state), self._heads, cos.shape[-1])
            for layer in self._layers:
                layer.advance(state, heads, cos, sin, spans)
            state = self._last_norm(state)
            logits = torch.cat([self._logits(tile) for tile in state.split(self._rows)])
            state, logits = state.cpu().numpy(), logits.cpu().numpy()
        return [(state[a + 1 : b - 1], logits[a + 1 : b - 1]) for a, b in spans]

    def _logits(self, tile: torch.Tensor) -> torch.Tensor:
        return self._decode(self._head_norm(self._head(tile, "gelu")))


def _rotations(weights: _Weights, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotary position embeddings; the sines carry the sign of the rotation."""
    # Published checkpoints hold these frequencies rounded to float16, and were trained so.
    stored = [name for name in weights.tensors if name.endswith("inv_freq")]
    exact = 10000 ** -(torch.arange(0, size, 2, device=weights.device) / size)
    frequencies = weights[stored[0]] if stored else exact
    angles = torch.outer(torch.arange(_LONGEST, device=weights.device), frequencies)
    return angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)


def _attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, out: torch.Tensor) -> None:
    """Scaled dot-product attention within one window; each is length by heads by width."""
    wide_vectors = query.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512"
    if wide_vectors and query.shape[-1] % ROWS == 0:
        attend(query.numpy(), key.numpy(), value.numpy(), out.numpy())
    else:
        by_head = (tensor.transpose(0, 1)[None] for tensor in (query, key, value))
        out.copy_(functional.scaled_dot_product_attention(*by_head)[0].transpose(0, 1))
