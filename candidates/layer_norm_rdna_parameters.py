"""Layer norm's weight and bias get wrong gradients on AMD's RDNA GPUs.

This is reported for ROCm with torch 2.12, and has not been reproduced. ROCm also calls its device
`cuda`. The fix says that the kernel assumes warps of 64 threads where these GPUs have 32, and so
loses half of the features. It says that NVIDIA's GPUs and AMD's other ones are not affected.

The sizes are not the report's.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from gradmatrix.kit import Gradients, data

CASE = {
    "kind": "defect",
    "sources": [
        "https://github.com/pytorch/pytorch/issues/183861",
        "https://github.com/pytorch/pytorch/pull/183864",
        "https://github.com/ROCm/pytorch/pull/3425",
    ],
    "volatile": ["broken"],
}


def inputs(device: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x = data(4096, 256, device=device, dtype=torch.float32)
    weight = torch.ones(256, device=device, requires_grad=True)
    bias = torch.zeros(256, device=device, requires_grad=True)
    return x, weight, bias, x + 1  # with this incoming gradient, no sum is near zero


def broken(device: str) -> Gradients:
    """Normalise 4,096 rows of 256 features."""
    x, weight, bias, incoming = inputs(device)
    F.layer_norm(x, (256,), weight, bias).backward(incoming)  # <- one kernel sums for both
    return {"weight": weight.grad, "bias": bias.grad}


def fixed(device: str) -> Gradients:
    """Scale and shift outside the norm."""
    x, weight, bias, incoming = inputs(device)
    (F.layer_norm(x, (256,)) * weight + bias).backward(incoming)
    return {"weight": weight.grad, "bias": bias.grad}


def expected() -> Gradients:
    """The two sums over the rows, written out in float64."""
    x, _, _, incoming = (tensor.double() for tensor in inputs("cpu"))
    centred = x - x.mean(1, keepdim=True)
    normalised = centred / ((centred**2).mean(1, keepdim=True) + 1e-5).sqrt()
    return {"weight": (normalised * incoming).sum(0), "bias": incoming.sum(0)}
