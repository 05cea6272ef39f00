"""UniRep's stacked mLSTM (Alley and others 2019), over proteins and their mutants at once."""

from collections.abc import Sequence

import numpy as np
import torch

from picnc_r.methods.proteins.amino_acids import STOP, letters, token_table
from picnc_r.methods.proteins.linear_layer import Linear, one_core
from picnc_r.methods.proteins.unirep_weights import LAYERS, VOCABULARY, WIDTH

_TILE_ROWS = {"cpu": 192, "cuda": 2**17}
_ROW_MULTIPLE = 12  # oneDNN compiles a kernel for each shape that it meets
_TOKEN, _START = token_table(VOCABULARY), VOCABULARY.index("start")


class _Cell:
    """One mLSTM layer. tanh(x) is taken as 2 sigmoid(2x) - 1, which is ten times as fast."""

    def __init__(self, weights: dict[str, np.ndarray], layer: int, device: str) -> None:
        def normalised(name: str) -> np.ndarray:
            matrix, gain = (weights[f"mlstm.{layer}.{kind}{name}"] for kind in "wg")
            squares = np.square(matrix, dtype=float).sum(0)
            return matrix * gain / np.sqrt(np.maximum(squares, 1e-12))

        def tensor(array: np.ndarray) -> torch.Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device)

        rows, double_update = _TILE_ROWS[device], np.repeat([1, 1, 1, 2], WIDTH)
        self._from_input = Linear(tensor(normalised("mx").T), None, rows)
        self._from_hidden = Linear(tensor(normalised("mh").T), None, rows)
        gates = np.vstack([normalised("x"), normalised("h")]) * double_update
        bias = weights[f"mlstm.{layer}.b"] * double_update
        self._gates = Linear(tensor(gates.T), tensor(bias), rows)

    def step(self, x: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor) -> None:
        mixed = self._from_input(x).mul_(self._from_hidden(hidden))
        gates = self._gates(torch.cat([x, mixed], 1), "sigmoid")
        admit, keep, emit, update = gates.chunk(4, 1)
        cell.mul_(keep).addcmul_(admit, update.sub_(0.5), value=2)
        torch.mul(emit, cell.mul(2).sigmoid_().mul_(2).sub_(1), out=hidden)


class Network:
    def __init__(self, weights: dict[str, np.ndarray], device: str) -> None:
        self._device = device
        self._embedding = torch.tensor(weights["embedding"], device=device)
        self._cells = [_Cell(weights, layer, device) for layer in range(LAYERS)]

    def __call__(
        self, proteins: Sequence[str], protein: np.ndarray, position: np.ndarray, alt: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean hidden state of each protein, and of each substitution or stop gain in them.

        Every sequence has a row, and all rows end on the same step. A mutant's row begins as a
        copy of its protein's just before the changed residue, and reads on to the very end.
        """
        encoded = [np.r_[_START, _TOKEN[letters(sequence)]] for sequence in proteins]
        sizes = np.array([len(tokens) for tokens in encoded])
        count, cut = len(proteins), alt == STOP
        source = np.r_[np.arange(count), protein]
        steps = np.r_[sizes, sizes[protein] - 1 - position]
        reads = np.r_[np.ones(count, bool), ~cut]
        order = np.lexsort((-steps, ~reads))  # the rows at work are always the first ones
        row = np.argsort(order)
        blank = len(order) + _ROW_MULTIPLE
        parent = np.r_[np.full(count, blank), row[protein]]
        first = np.r_[np.full(count, _START), _TOKEN[alt]]
        columns = (
            np.pad(c[order], (0, _ROW_MULTIPLE), "edge")
            for c in (parent, first, np.cumsum(sizes)[source])
        )
        with one_core():
            sums = self._summed_states(
                np.concatenate(encoded), *columns, *np.split(steps[order], [reads.sum()])
            )
        means = sums[row] / np.r_[sizes, np.where(cut, position + 1, sizes[protein])][:, None]
        return means[:count], means[count:]

    def _summed_states(
        self,
        tokens: np.ndarray,
        parent: np.ndarray,
        first: np.ndarray,
        end: np.ndarray,
        reading_steps: np.ndarray,
        cut_steps: np.ndarray,
    ) -> np.ndarray:
        tokens, parent, first, end = (
            torch.from_numpy(array).to(self._device) for array in (tokens, parent, first, end)
        )
        state = torch.zeros(LAYERS, 2, len(parent) + 1, WIDTH, device=self._device)
        # A deviation is a small difference between two long sums.
        sums = torch.zeros(len(parent) + 1, WIDTH, dtype=torch.float64, device=self._device)
        readers = len(reading_steps)
        cut_sums = sums.new_zeros(len(cut_steps), WIDTH)
        for left in range(reading_steps[0], 0, -1):
            if (cut := _equal_to(cut_steps, left)).stop > cut.start:
                cut_sums[cut] = sums[parent[readers:][cut]]
            new = _equal_to(reading_steps, left)
            rows = new.stop + -new.stop % _ROW_MULTIPLE
            current = tokens[(end[:rows] - left).clamp_(min=0)]
            if new.stop > new.start:
                state[:, :, new], sums[new] = state[:, :, parent[new]], sums[parent[new]]
                current[new] = first[new]
            self._step(current, state[:, :, :rows])
            sums[:rows] += state[-1, 0, :rows]
        return torch.cat([sums[:readers], cut_sums]).cpu().numpy()

    def _step(self, tokens: torch.Tensor, state: torch.Tensor) -> None:
        below, rows = self._embedding[tokens], _TILE_ROWS[self._device]
        for layer, (hidden, cell) in zip(self._cells, state, strict=True):
            for tile in zip(below.split(rows), hidden.split(rows), cell.split(rows), strict=True):
                layer.step(*tile)
            below = hidden


def _equal_to(descending: np.ndarray, value: int) -> slice:
    return slice(int((descending > value).sum()), int((descending >= value).sum()))
