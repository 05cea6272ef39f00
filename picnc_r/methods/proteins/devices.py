"""Where a network runs: on the processor with NumPy and Numba, or on a GPU with torch.

Each network is written once, in the slices and operators that both kinds of array share and in
the few building blocks of `Device`.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from picnc_r.methods.proteins import cpu_kernels

Array = Any  # NumPy's or torch's
Layer = Callable[[Array], Array]


class Device(Protocol):
    xp: ModuleType  # numpy or torch, for the functions and types that they spell alike
    rows: int  # how many go through a layer at once

    def array(self, values: np.ndarray) -> Array: ...

    def numpy(self, values: Array) -> np.ndarray: ...

    def padding(self, count: int) -> int:
        """The rows to add, so that no row's rounding depends on how many others there are."""

    def linear(self, weight: np.ndarray, bias: np.ndarray, paired: bool = False) -> Layer:
        """The layer `x @ weight.T + bias`.

        A paired layer may be faster, but lets rows 2i and 2i + 1 affect each other's rounding.
        """

    def layer_norm(self, weight: np.ndarray, bias: np.ndarray, epsilon: float) -> Layer: ...

    def gelu(self, x: Array) -> Array:
        """May overwrite `x`."""

    def lstm(self, gates: Array, cell: Array, hidden: Array) -> None:
        """Update an LSTM's state from its input, forget and output gates and its candidate."""

    def attend(self, projected: Array, out: Array, start: int, stop: int) -> None:
        """Attention in one sequence, from length by (query, key, value) by heads by width.

        Only the rows from `start` to `stop` are needed.
        """


def device_named(name: str) -> Device:
    return Cpu() if name == "cpu" else Torch(name)


class Cpu:
    xp: ModuleType = np
    rows = 192
    array = numpy = staticmethod(np.asarray)
    gelu = staticmethod(cpu_kernels.gelu)
    lstm = staticmethod(cpu_kernels.lstm)
    attend = staticmethod(cpu_kernels.attend)

    def padding(self, count: int) -> int:
        return 0

    def linear(self, weight: np.ndarray, bias: np.ndarray, paired: bool = False) -> Layer:
        panels, outputs = cpu_kernels.panels_of(weight, bias), len(weight)
        dense = np.ascontiguousarray
        return lambda x: dense(cpu_kernels.linear(dense(x), panels, paired)[:, :outputs])

    def layer_norm(self, weight: np.ndarray, bias: np.ndarray, epsilon: float) -> Layer:
        return lambda x: cpu_kernels.layer_norm(x, weight, bias, epsilon)


class Torch:
    rows = 16384

    def __init__(self, name: str) -> None:
        import torch

        self.xp, self._name, self._functions = torch, name, torch.nn.functional

    def array(self, values: np.ndarray) -> Array:
        return self.xp.tensor(values, device=self._name)

    def numpy(self, values: Array) -> np.ndarray:
        return values.cpu().numpy()

    def padding(self, count: int) -> int:
        return -count % self.rows  # libraries order their sums by the shape of a product

    def linear(self, weight: np.ndarray, bias: np.ndarray, paired: bool = False) -> Layer:
        parameters = [self.array(values).float() for values in (weight, bias)]
        return lambda x: self._functions.linear(x, *parameters)

    def layer_norm(self, weight: np.ndarray, bias: np.ndarray, epsilon: float) -> Layer:
        parameters = self.array(weight), self.array(bias)
        return lambda x: self._functions.layer_norm(x, x.shape[1:], *parameters, epsilon)

    def gelu(self, x: Array) -> Array:
        return self._functions.gelu(x)

    def lstm(self, gates: Array, cell: Array, hidden: Array) -> None:
        admit, keep, emit, update = gates.chunk(4, 1)
        cell.mul_(keep.sigmoid()).addcmul_(admit.sigmoid(), update.tanh())
        hidden.copy_(emit.sigmoid() * cell.tanh())

    def attend(self, projected: Array, out: Array, start: int, stop: int) -> None:
        by_head = projected.permute(1, 2, 0, 3)[:, None]
        out.copy_(self._functions.scaled_dot_product_attention(*by_head)[0].transpose(0, 1))
