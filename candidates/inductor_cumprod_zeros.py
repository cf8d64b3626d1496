"""Inductor gives the zeros in the input of `cumprod` no gradient, on CUDA.

This is reported from February 2026, and has not been reproduced. The report says that eager mode
and the `aot_eager` backend are right, and so is inductor without its pattern matcher.

The shape and the place of the zeros are the report's.
"""

from __future__ import annotations

from unittest import SkipTest

import torch
from torch import Tensor

from gradmatrix.kit import Gradients, data

CASE = {
    "kind": "defect",
    "sources": ["https://github.com/pytorch/pytorch/issues/174016"],
    "needs": "torch>=2.1",
}


def inputs(device: str) -> Tensor:
    x = data(4, 8, 32, device=device, dtype=torch.float32).sigmoid()
    x[:, 4] = 0
    return x.requires_grad_()


def need_gpu(device: str) -> None:
    if device == "cpu":
        raise SkipTest("the report is of inductor's code for GPUs")


def loss(x: Tensor) -> Tensor:
    return x.cumprod(1).sum()


def broken(device: str) -> Gradients:
    """Compile a sum of running products."""
    need_gpu(device)
    x = inputs(device)
    torch.compile(loss, fullgraph=True)(x).backward()  # <- each product meets a zero
    return {"x": x.grad}


def fixed(device: str) -> Gradients:
    """Turn the pattern matcher off."""
    need_gpu(device)
    x = inputs(device)
    from torch._inductor import config

    config.pattern_matcher = False
    torch.compile(loss, fullgraph=True)(x).backward()
    return {"x": x.grad}


def fixed_eager(device: str) -> Gradients:
    """Do not compile. This also runs on the CPU, where it checks `expected`."""
    x = inputs(device)
    loss(x).backward()
    return {"x": x.grad}


def expected() -> Gradients:
    """A factor's slope is the sum of the products that hold it, with 1 in its place."""
    x = inputs("cpu").detach().double()
    slopes = []
    for place in range(8):
        others = x.index_fill(1, torch.tensor([place]), 1.0)
        slopes.append(sum(others[:, : end + 1].prod(1) for end in range(place, 8)))
    return {"x": torch.stack(slopes, 1)}
