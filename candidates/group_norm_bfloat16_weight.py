"""Compiled group norm on a channels-last bfloat16 input gets the weight's gradient wrong.

This is reported for CUDA from November 2024, and has not been reproduced there. The report says
that for some inputs the channels of one group are off by more than 25, and that float16 and
float32 seem to be spared.

The cause may be neither inductor nor the layout. Group norm keeps each group's mean for backward
in the input's dtype, and that rounding is multiplied by the sum of the incoming gradient.
`broken_eager` tells the two apart. Without their skip, both variants are wrong on the CPU with
torch 2.16, by the same amount.

The sizes and the uniform values are the report's. Eight samples are repeated to make its 256, so
that `expected` needs only those, and the CPU takes them once.
"""

from __future__ import annotations

from typing import Callable
from unittest import SkipTest

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gradmatrix.kit import Gradients

CASE = {
    "kind": "defect",
    "sources": [
        "https://github.com/pytorch/pytorch/issues/140913",
        "https://github.com/pytorch/pytorch/pull/126635",
    ],
    "needs": "torch>=2.1",
}


def samples(device: str) -> Tensor:
    """Eight inputs, and the gradients that come back for them."""
    values = np.random.RandomState(0).rand(2, 8, 64, 64, 64)
    return torch.tensor(values, dtype=torch.bfloat16, device=device)


def need_gpu(device: str) -> None:
    if device == "cpu":
        raise SkipTest("the report is of a GPU, though the CPU rounds the means too")


def normalise(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.group_norm(x, 16, weight, bias)


def in_float32(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return normalise(x.float(), weight.float(), bias.float()).to(x.dtype)


def step(norm: Callable[..., Tensor], device: str, layout: torch.memory_format) -> Gradients:
    repeats = 1 if device == "cpu" else 32
    x, incoming = (
        tensor.repeat(repeats, 1, 1, 1).contiguous(memory_format=layout)
        for tensor in samples(device)
    )
    weight, bias = x.new_ones(64).requires_grad_(), x.new_zeros(64).requires_grad_()
    norm(x.requires_grad_(), weight, bias).backward(incoming)
    return {"weight": weight.grad / repeats}


def broken(device: str) -> Gradients:
    """Compile the norm, and give it a channels-last input."""
    need_gpu(device)
    return step(torch.compile(normalise), device, torch.channels_last)  # <- all in bfloat16


def broken_eager(device: str) -> Gradients:
    """Do not compile, and keep the default layout."""
    need_gpu(device)
    return step(normalise, device, torch.contiguous_format)


def fixed(device: str) -> Gradients:
    """Normalise in float32."""
    need_gpu(device)
    return step(torch.compile(in_float32), device, torch.channels_last)


def fixed_eager(device: str) -> Gradients:
    """The same without compiling. This also runs on the CPU, where it checks `expected`."""
    return step(in_float32, device, torch.channels_last)


def expected() -> Gradients:
    """The normalised input times the incoming gradient, summed for each channel in float64."""
    x, incoming = samples("cpu").double()
    centred = x.view(8, 16, -1) - x.view(8, 16, -1).mean(2, keepdim=True)
    normalised = centred / (centred.square().mean(2, keepdim=True) + 1e-5).sqrt()
    return {"weight": (normalised.view_as(x) * incoming).sum((0, 2, 3))}
