"""A module from `make_graphed_callables` accumulates the wrong gradient, on CUDA.

This is reported, and has not been reproduced. The report says that the graphed backward returns
its static buffers. A parameter with no `.grad` yet can keep such a buffer as its `.grad`, and the
next replay writes over it. Two batches would then give twice the gradient of the second.
"""

from __future__ import annotations

from unittest import SkipTest

import torch
from torch import Tensor, nn

from gradmatrix.kit import Gradients, data, gradients, seeded

CASE = {
    "kind": "defect",
    "sources": [
        "https://github.com/pytorch/pytorch/issues/181723",
        "https://github.com/NVIDIA/TransformerEngine/pull/2937",
    ],
    "needs": "torch>=1.10",
}


def inputs(device: str) -> tuple[Tensor, Tensor]:
    """Two batches of four samples, and the gradients that come back for them."""
    x = data(2, 4, 3, device=device, dtype=torch.float32)
    return x, data(2, 4, 2, seed=1, device=device, dtype=torch.float32)


def linear(device: str) -> nn.Module:
    return seeded(nn.Linear(3, 2), device=device, dtype=torch.float32)


def graphed(device: str) -> nn.Module:
    if device == "cpu":
        raise SkipTest("CUDA graphs need a GPU")
    return torch.cuda.make_graphed_callables(linear(device), (torch.zeros(4, 3, device=device),))


def broken(device: str) -> Gradients:
    """Accumulate two batches, starting with no `.grad`."""
    model = graphed(device)
    for x, incoming in zip(*inputs(device)):
        model(x).backward(incoming)  # <- the second replay writes over `.grad`
    return gradients(model)


def fixed(device: str) -> Gradients:
    """Give each parameter a `.grad` of its own, and never set it to `None`."""
    model = graphed(device)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    for x, incoming in zip(*inputs(device)):
        model(x).backward(incoming)
    return gradients(model)


def fixed_eager(device: str) -> Gradients:
    """Do not capture a graph. This also runs on the CPU, where it checks `expected`."""
    model = linear(device)
    for x, incoming in zip(*inputs(device)):
        model(x).backward(incoming)
    return gradients(model)


def expected() -> Gradients:
    """A linear layer's derivative, summed over all eight samples."""
    x, incoming = (tensor.double().flatten(0, 1) for tensor in inputs("cpu"))
    return {"weight": incoming.t() @ x, "bias": incoming.sum(0)}
