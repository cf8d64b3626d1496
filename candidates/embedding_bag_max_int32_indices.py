"""`embedding_bag(mode="max")` with int32 indices into more than 2**31 weights, on CUDA.

This is reported for torch 2.11, and has not been reproduced. The fix says that backward counts
the weights in the type of the indices, so a row that starts at 2**31 or later is out of reach.
The report says that such a row silently gets a gradient of zero.

On a GPU this needs about 20 GB, so use `--gpu-jobs 1`. On the CPU the table is 3 x 4 in place
of 32,769 x 65,536, which only checks `expected`.
"""

from __future__ import annotations

from unittest import SkipTest

import torch
import torch.nn.functional as F
from torch import Tensor

from gradmatrix.kit import Gradients

CASE = {
    "kind": "defect",
    "sources": [
        "https://github.com/pytorch/pytorch/issues/188467",
        "https://github.com/pytorch/pytorch/pull/188661",
    ],
    "raises": ["illegal memory access"],
    "needs": "torch>=1.11",
}


def inputs(device: str) -> tuple[Tensor, Tensor]:
    if device != "cpu" and torch.cuda.mem_get_info()[0] < 20e9:
        raise SkipTest("this needs 20 GB of free memory on the GPU")
    rows, width = (3, 4) if device == "cpu" else (32_769, 65_536)
    table = torch.zeros(rows, width, device=device)
    table[1], table[-1] = 1.0, 1.0
    return table.requires_grad_(), torch.tensor([[0, 1], [0, rows - 1]], device=device)


def row_means(table: Tensor) -> Gradients:
    return {"first, second, last": torch.stack([table.grad[row].mean() for row in (0, 1, -1)])}


def broken(device: str) -> Gradients:
    """Look up two bags with int32 indices."""
    table, bags = inputs(device)
    F.embedding_bag(bags.int(), table, mode="max").sum().backward()  # <- the last row is at 2**31
    return row_means(table)


def fixed(device: str) -> Gradients:
    """Use int64 indices."""
    table, bags = inputs(device)
    F.embedding_bag(bags.long(), table, mode="max").sum().backward()
    return row_means(table)


def expected() -> Gradients:
    """The first row loses in both bags. The second wins one of them, and the last the other."""
    return {"first, second, last": torch.tensor([0.0, 1.0, 1.0])}
