"""The matrix products of both networks, each by the fastest route that the device has.

All are in float32: bfloat16 is twice as fast, but misses the accuracy that either model needs.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch.nn import functional

Activation = Literal["none", "gelu", "sigmoid"]


@contextmanager
def one_core() -> Iterator[None]:
    """Closed gates breed subnormal numbers, which cost a third of the time unless flushed to 0."""
    threads, flushing = torch.get_num_threads(), sys.float_info.min / 2 == 0
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(flushing)


def _has_onednn(device: torch.device) -> bool:
    """torch's default float32 product (MKL) has a third of oneDNN's speed on AMD processors."""
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    )


class Linear:
    """`x @ weight.T + bias`, laid out for an `x` of about `rows` rows."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, rows: int) -> None:
        self._packed = _has_onednn(weight.device)
        self._weight, self._bias = weight.contiguous(), bias
        if self._packed:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, rows)

    def __call__(self, x: torch.Tensor, then: Activation = "none") -> torch.Tensor:
        if self._packed:
            exact = "none" if then == "gelu" else ""  # oneDNN's word for no approximation
            return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, then, [], exact)
        product = functional.linear(x, self._weight, self._bias)
        return product if then == "none" else getattr(functional, then)(product)
