"""ESM-2's forward pass (Lin and others 2023), over proteins laid end to end without padding."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from picnc_r.proteins.esm2_files import Checkpoint
from picnc_r.proteins.products import Linear, one_core
from picnc_r.proteins.residues import AMINO_ACIDS, letters, token_table

_TILE_ROWS = {"cpu": 192, "cuda": 16384}  # on a CPU, what stays in the cache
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

    def norm(self, name: str) -> torch.nn.LayerNorm:
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        return lambda x: functional.layer_norm(x, weight.shape, weight, bias, self.epsilon)


class _Layer:
    def __init__(self, weights: _Weights, name: str) -> None:
        parts = (f"{name}.attention.self.{part}" for part in ("query", "key", "value"))
        self.attention_norm = weights.norm(f"{name}.attention.LayerNorm")
        self.query_key_value = weights.linear(*parts)
        self.mix_heads = weights.linear(f"{name}.attention.output.dense")
        self.norm = weights.norm(f"{name}.LayerNorm")
        self.widen = weights.linear(f"{name}.intermediate.dense")
        self.narrow = weights.linear(f"{name}.output.dense")


class Network:
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        weights, vocabulary = _Weights(checkpoint, device), checkpoint.vocabulary
        self._device, self._rows, self._heads = device, _TILE_ROWS[device], checkpoint.heads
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
        self._cos, self._sin = _rotations(weights, checkpoint.width // checkpoint.heads)

    def __call__(self, windows: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each window, its residues' embeddings and their logits for the 20 amino acids."""
        tokens = [np.r_[self._start, self._table[letters(w)], self._end] for w in windows]
        spans = list(pairwise(np.cumsum([0, *map(len, tokens)]).tolist()))
        filler = np.zeros(-spans[-1][1] % self._rows, int)
        with one_core():
            state = self._words[torch.from_numpy(np.concatenate([*tokens, filler]))]
            for layer in self._layers:
                self._advance(layer, state, spans)
            state = self._last_norm(state)
            logits = torch.cat([self._logits(tile) for tile in state.split(self._rows)])
            state, logits = state.cpu().numpy(), logits.cpu().numpy()
        return [(state[a + 1 : b - 1], logits[a + 1 : b - 1]) for a, b in spans]

    def _advance(self, layer: _Layer, state: torch.Tensor, spans: list[tuple[int, int]]) -> None:
        tiles = state.split(self._rows)
        projected = torch.cat([layer.query_key_value(layer.attention_norm(t)) for t in tiles])
        context = torch.zeros_like(state)
        for start, stop in spans:
            context[start:stop] = self._attend(projected[start:stop])
        for tile, attended in zip(tiles, context.split(self._rows), strict=True):
            tile += layer.mix_heads(attended)
            tile += layer.narrow(layer.widen(layer.norm(tile), "gelu"))

    def _attend(self, projected: torch.Tensor) -> torch.Tensor:
        length = len(projected)
        parts = projected.view(length, 3, self._heads, -1).permute(1, 2, 0, 3)
        pair = parts[:2].contiguous()
        query, key = (
            pair * self._cos[:length] + pair.roll(pair.shape[-1] // 2, -1) * self._sin[:length]
        )
        context = functional.scaled_dot_product_attention(query[None], key[None], parts[2:])
        return context[0].transpose(0, 1).reshape(length, -1)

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
