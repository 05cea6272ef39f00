"""ESM-2's forward pass (Lin and others 2023), over proteins laid end to end."""

from collections.abc import Sequence

import numpy as np

from picnc_r.core.memory import slices
from picnc_r.methods.proteins.amino_acids import AMINO_ACIDS, letters, token_table
from picnc_r.methods.proteins.devices import Array, Device, Layer
from picnc_r.methods.proteins.esm2_checkpoint import Checkpoint

_UNMASKED_SHARE = 1 - 0.15 * 0.8  # token dropout rescales by the share left unmasked in training
_LONGEST = 1024


class _Weights:
    """A checkpoint's tensors as layers on one device."""

    def __init__(self, checkpoint: Checkpoint, device: Device) -> None:
        self.checkpoint, self.readers, self.device = checkpoint, checkpoint.readers(), device

    def __getitem__(self, name: str) -> np.ndarray:
        return self.readers[name]()

    def linear(self, name: str) -> Layer:
        return self.device.linear(self[f"{name}.weight"], self[f"{name}.bias"], paired=True)

    def norm(self, name: str) -> Layer:
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        return self.device.layer_norm(weight, bias, self.checkpoint.epsilon)

    def query_key_value(self, name: str) -> Layer:
        """One layer for all three. Queries and keys are reordered for `rotations`."""
        columns = np.arange(self.checkpoint.width)
        paired = columns.reshape(self.checkpoint.heads, 2, -1).transpose(0, 2, 1).ravel()
        orders = {"query": paired, "key": paired, "value": columns}
        weight, bias = (
            np.concatenate([self[f"{name}.{part}.{kind}"][order] for part, order in orders.items()])
            for kind in ("weight", "bias")
        )
        return self.device.linear(weight, bias, paired=True)

    def rotations(self) -> Array:
        """Rotary position embeddings: a row for each position, over all heads' queries and keys.

        Each value in the first half of a head turns with its partner in the second half. Side by
        side, the two are a complex number, and the turn is one multiplication.
        """
        size = self.checkpoint.width // self.checkpoint.heads
        # Published checkpoints hold these frequencies rounded to float16, and were trained so.
        stored = [name for name in self.readers if name.endswith("inv_freq")]
        frequencies = self[stored[0]] if stored else 10000 ** -(np.arange(0, size, 2) / size)
        angles = np.outer(np.arange(_LONGEST), frequencies).astype(np.float32)
        return self.device.array(np.tile(np.exp(1j * angles), 2 * self.checkpoint.heads))


class _Block:
    def __init__(self, weights: _Weights, name: str, rotations: Array) -> None:
        self._device, self._heads = weights.device, weights.checkpoint.heads
        self._rotations = rotations
        self._attention_norm = weights.norm(f"{name}.attention.LayerNorm")
        self._query_key_value = weights.query_key_value(f"{name}.attention.self")
        self._mix_heads = weights.linear(f"{name}.attention.output.dense")
        self._norm = weights.norm(f"{name}.LayerNorm")
        self._widen = weights.linear(f"{name}.intermediate.dense")
        self._narrow = weights.linear(f"{name}.output.dense")

    def project(self, state: Array) -> Array:
        """Each row's queries, keys and values."""
        return self._query_key_value(self._attention_norm(state))

    def attend(
        self, state: Array, projected: Array, spans: list[slice], asking: list[slice]
    ) -> Array:
        """What the `asking` tokens of each window gather from it. `projected` is used up."""
        device, context = self._device, self._device.xp.zeros_like(state)
        for span, rows in zip(spans, asking, strict=True):
            length = span.stop - span.start
            pairs = projected[span].view(device.xp.complex64)[:, : state.shape[1]]
            pairs *= self._rotations[:length]
            device.attend(
                projected[span].reshape(length, 3, self._heads, -1),
                context[span].reshape(length, self._heads, -1),
                *rows.indices(length)[:2],
            )
        return context

    def update(self, rows: Array, context: Array) -> None:
        rows += self._mix_heads(context)
        rows += self._narrow(self._device.gelu(self._widen(self._norm(rows))))


class Network:
    def __init__(self, checkpoint: Checkpoint, device: Device) -> None:
        weights, vocabulary = _Weights(checkpoint, device), checkpoint.vocabulary
        self._device, self._table = device, token_table(vocabulary)
        self._start, self._end = [vocabulary.index("<cls>")], [vocabulary.index("<eos>")]
        words, rotations = weights["esm.embeddings.word_embeddings.weight"], weights.rotations()
        self._words = device.array(words * _UNMASKED_SHARE if checkpoint.token_dropout else words)
        self._blocks = [
            _Block(weights, f"esm.encoder.layer.{number}", rotations)
            for number in range(checkpoint.layers)
        ]
        # What the first block projects depends on the token alone.
        self._projected_words = self._blocks[0].project(self._words)
        self._last_norm = weights.norm("esm.encoder.emb_layer_norm_after")
        self._head = weights.linear("lm_head.dense")
        self._head_norm = weights.norm("lm_head.layer_norm")
        untied = "lm_head.decoder.weight" in weights.readers
        decoder = weights["lm_head.decoder.weight"] if untied else words
        standard = self._table[letters(AMINO_ACIDS)]
        self._decode = device.linear(decoder[standard], weights["lm_head.bias"][standard])

    def __call__(
        self, windows: Sequence[str], kept: Sequence[slice]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For the kept residues of each window, their embeddings and logits for the amino acids."""
        device, xp = self._device, self._device.xp
        tokens = [np.r_[self._start, self._table[letters(w)], self._end] for w in windows]
        # The layers take rows in pairs, and no pair may join two windows.
        padded = [np.pad(own, (0, len(own) % 2)) for own in tokens]
        *starts, total = np.cumsum([0, *map(len, padded)]).tolist()
        spans = [slice(start, start + len(own)) for start, own in zip(starts, tokens, strict=True)]
        words = device.array(np.concatenate([*padded, np.zeros(device.padding(total), int)]))
        state, projected = self._words[words], self._projected_words[words]
        # Nothing reads the last block's other rows, so it finishes only the pairs with a kept one.
        wanted = [
            start + 1 + np.arange(k.start, k.stop) for start, k in zip(starts, kept, strict=True)
        ]
        needed = (np.unique(np.concatenate(wanted) // 2)[:, None] * 2 + [0, 1]).ravel()
        for number, block in enumerate(self._blocks):
            for tile in slices(len(state), device.rows) if number else ():
                projected[tile] = block.project(state[tile])
            is_last = block is self._blocks[-1]
            asking = [slice(k.start + 1, k.stop + 1) if is_last else slice(None) for k in kept]
            context = block.attend(state, projected, spans, asking)
            if is_last:
                rows = device.array(np.pad(needed, (0, device.padding(len(needed)))))
                state, context = state[rows], context[rows]
            for tile in slices(len(state), device.rows):
                block.update(state[tile], context[tile])
        state = self._last_norm(state)
        logits = xp.concat([self._logits(state[tile]) for tile in slices(len(state), device.rows)])
        state, logits = device.numpy(state), device.numpy(logits)
        return [(state[rows], logits[rows]) for rows in map(needed.searchsorted, wanted)]

    def _logits(self, tile: Array) -> Array:
        return self._decode(self._head_norm(self._device.gelu(self._head(tile))))
