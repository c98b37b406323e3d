"""Large matrix products through oneDNN.

torch multiplies with MKL, which leaves AVX-512 unused on AMD processors and so runs at half
speed. oneDNN uses it, but builds a kernel for each shape, so shapes must come from a small set.
"""

from typing import Any

import torch
from torch import Tensor

MIN_MULTIPLICATIONS = 2_000_000  # below this, calling oneDNN costs more than it saves


def is_onednn_quicker() -> bool:
    cpu = torch.cpu.get_capabilities()
    return "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f", False)


def round_up(rows: int) -> int:
    """To a number of three significant bits: there are four in each doubling."""
    unit = 1 << max(rows.bit_length() - 3, 0)
    return -(-rows // unit) * unit


def affine(inputs: Tensor, weight: Tensor, bias: Tensor, onednn: bool) -> Tensor:
    """inputs · weight + bias."""
    if onednn and len(inputs) * weight.numel() >= MIN_MULTIPLICATIONS:
        is_plain = inputs.is_cpu and inputs.dtype == torch.float32
        if is_plain and round_up(len(inputs)) == len(inputs):
            outputs: Tensor = _Affine.apply(inputs, weight, bias)  # type: ignore[no-untyped-call]
            return outputs
    return torch.addmm(bias, inputs, weight)


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (inputs, weight), gradient = context.saved_tensors, gradients[0].contiguous()
        to_inputs = _product(gradient, weight.T) if context.needs_input_grad[0] else None
        # A transposed left factor is copied, so let it be the narrower one.
        if weight.is_contiguous():
            return to_inputs, _product(inputs.T, gradient), gradient.sum(0)
        return to_inputs, _product(gradient.T, inputs).T, gradient.sum(0)


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
    return product
