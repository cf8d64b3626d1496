"""Torch's own GPU kernel for batch norm gives wrong gradients for a bfloat16 input.

This is reported for ROCm, and has not been reproduced. ROCm also calls its device `cuda`. The
report says that it takes training mode, float32 parameters and the default layout, and that
MIOpen, the CPU and the channels-last kernel agree with each other.

In the headers of torch 2.8, which CUDA shares, backward rounds its partial sums to the input's
dtype as threads exchange them. The input here is made to show that, and is not the report's. The
incoming gradient holds whole numbers that almost cancel, so a sum in float32 is exact. What is
judged is the gradient of the bias.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from gradmatrix.kit import Gradients, data

CASE = {
    "kind": "defect",
    "sources": [
        "https://github.com/pytorch/pytorch/issues/156513",
        "https://github.com/pytorch/pytorch/issues/168800",
    ],
    "needs": "torch>=2.1",
}


def inputs(device: str) -> tuple[Tensor, Tensor]:
    x = data(4, 8, 32, 32, device=device, dtype=torch.bfloat16)
    half = (data(2, 8, 1024, seed=1, device=device) * 32).round().clamp(-200, 200)
    incoming = torch.cat([half, -half.sort(2).values]).view(4, 8, 32, 32)
    incoming[0, :, 0, 0] += 1
    return x, incoming.bfloat16()


def step(x: Tensor, incoming: Tensor) -> Gradients:
    norm = nn.BatchNorm2d(8).to(x.device)
    with torch.backends.cudnn.flags(enabled=False):  # on ROCm, this turns MIOpen off
        norm(x.requires_grad_()).backward(incoming)
    return {"bias": norm.bias.grad}


def broken(device: str) -> Gradients:
    """Normalise a bfloat16 input with float32 parameters."""
    x, incoming = inputs(device)
    return step(x, incoming)  # <- bfloat16 in the default layout


def fixed(device: str) -> Gradients:
    """Normalise in float32."""
    x, incoming = inputs(device)
    return step(x.float(), incoming.float())


def fixed_channels_last(device: str) -> Gradients:
    """Move the input and the incoming gradient to the channels-last layout."""
    x, incoming = (tensor.to(memory_format=torch.channels_last) for tensor in inputs(device))
    return step(x, incoming)


def expected() -> Gradients:
    """The bias gets the sum of its channel's incoming gradient, in which all but 1 cancels."""
    return {"bias": torch.ones(8)}
