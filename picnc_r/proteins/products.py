"""Matrix products whose rows do not depend on their neighbours, and torch on one core."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch.nn import functional

Activation = Literal["none", "gelu", "sigmoid"]


@contextmanager
def one_core() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(before)


def has_onednn(device: torch.device) -> bool:
    """torch's default float32 product (MKL) has a third of oneDNN's speed on AMD processors."""
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    )


class Linear:
    """`x @ weight.T + bias`, for an `x` of `rows` rows.

    Libraries order their sums by the shape of a product. With one fixed shape, a row's result
    is the same to the last bit whatever else is in the batch.
    """

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, rows: int) -> None:
        self._packed = has_onednn(weight.device)
        self._weight, self._bias = weight.contiguous(), bias
        if self._packed:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, rows)

    def __call__(self, x: torch.Tensor, then: Activation = "none") -> torch.Tensor:
        if self._packed:
            exact = "none" if then == "gelu" else ""  # oneDNN's word for no approximation
            return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, then, [], exact)
        product = functional.linear(x, self._weight, self._bias)
        return product if then == "none" else getattr(functional, then)(product)
