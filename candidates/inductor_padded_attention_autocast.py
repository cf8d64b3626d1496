"""Inductor gives NaN gradients for attention of some lengths under autocast, on CUDA.

This was reported in July 2025, and has not been reproduced. The math kernel computes the scores
in float32. The report says that when inductor pads that product, autocast turns it into bfloat16,
while the operations after it still expect float32. A fix was proposed in September 2025.

The heads are the report's, and the length is among those that failed there. Its projections are
left out. A mask with grouped keys led to the math kernel there, and here it is asked for. One
group of heads is repeated, so that `expected` needs only that one. What is judged is the norm of
each head's gradient.
"""

from __future__ import annotations

from typing import Callable
from unittest import SkipTest

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from gradmatrix.kit import Gradients, checked_autograd, data

CASE = {
    "kind": "defect",
    "sources": [
        "https://github.com/pytorch/pytorch/issues/159469",
        "https://github.com/pytorch/pytorch/pull/162304",
    ],
    "raises": ["illegal memory access"],
    "needs": "torch>=2.5",
    "rtol": 2e-2,
    "volatile": ["broken", "broken_always_padded"],
}


def group(device: str) -> list[Tensor]:
    """Four heads of queries, one of keys, one of values, and the incoming gradient."""
    return [
        data(1, heads, 553, 128, seed=seed, device=device, dtype=torch.bfloat16)
        for seed, heads in enumerate([4, 1, 1, 4])
    ]


def need_gpu(device: str) -> None:
    if device == "cpu":
        raise SkipTest("inductor pads matrix products only on a GPU")


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask, enable_gqa=True)


def norms(grads: Gradients) -> Gradients:
    return {name: grad.float().flatten(2).norm(dim=2) for name, grad in grads.items()}


def step(attention: Callable[..., Tensor], device: str) -> Gradients:
    q, k, v, incoming = (tensor.repeat(2, 8, 1, 1) for tensor in group(device))
    mask = torch.ones(2, 1, 553, 553, dtype=torch.bool, device=device)
    with sdpa_kernel(SDPBackend.MATH), torch.autocast(q.device.type, dtype=torch.bfloat16):
        y = attention(q.requires_grad_(), k.requires_grad_(), v.requires_grad_(), mask)
    y.backward(incoming)
    return norms({"q": q.grad, "k": k.grad, "v": v.grad})


def broken(device: str) -> Gradients:
    """Compile the attention. Inductor pads a product if it times that as faster."""
    need_gpu(device)
    return step(torch.compile(attend), device)  # <- 553 is padded under autocast


def broken_always_padded(device: str) -> Gradients:
    """Pad whatever the timings say."""
    need_gpu(device)
    return step(torch.compile(attend, options={"force_shape_pad": True}), device)


def fixed(device: str) -> Gradients:
    """Turn the padding off."""
    need_gpu(device)
    return step(torch.compile(attend, options={"shape_padding": False}), device)


def fixed_eager(device: str) -> Gradients:
    """Do not compile. This also runs on the CPU, where it checks `expected`."""
    return step(attend, device)


def expected() -> Gradients:
    """One group's attention written out in float64, checked by finite differences."""
    q, k, v, incoming = (tensor.double() for tensor in group("cpu"))
    found = checked_autograd(
        lambda: ((q @ k.mT / 128**0.5).softmax(-1) @ v * incoming).sum(),
        {"q": q.requires_grad_(), "k": k.requires_grad_(), "v": v.requires_grad_()},
    )
    return {name: norm.repeat(2, 8) for name, norm in norms(found).items()}
