"""ESM-2's forward pass (Lin and others 2023), over proteins laid end to end without padding."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from picnc_r.proteins import attention
from picnc_r.proteins.esm2_files import Checkpoint
from picnc_r.proteins.products import Linear, one_core
from picnc_r.proteins.residues import AMINO_ACIDS, letters, token_table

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
        """Update `state`. `heads` is room for each token's query, key, value and context."""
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
    if wide_vectors and query.shape[-1] % attention.ROWS == 0:
        attention.attend(query.numpy(), key.numpy(), value.numpy(), out.numpy())
    else:
        by_head = (tensor.transpose(0, 1)[None] for tensor in (query, key, value))
        out.copy_(functional.scaled_dot_product_attention(*by_head)[0].transpose(0, 1))
