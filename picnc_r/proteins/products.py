"""The matrix products of both networks, each by the fastest route that the device has.

All are in float32: bfloat16 is twice as fast, but misses the accuracy that either model needs.
"""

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


def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, out: torch.Tensor) -> None:
    """Scaled dot-product attention within one sequence; each is length by heads by width."""
    if query.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512":
        from picnc_r.proteins import attention

        if query.shape[-1] % attention.ROWS == 0:
            attention.attend(query.numpy(), key.numpy(), value.numpy(), out.numpy())
            return
    by_head = (tensor.transpose(0, 1)[None] for tensor in (query, key, value))
    out.copy_(functional.scaled_dot_product_attention(*by_head)[0].transpose(0, 1))
