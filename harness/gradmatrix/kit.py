"""The few helpers that cases share. Runs on Python 3.8 and on every torch from 1.4."""

from __future__ import annotations

import gc
import os
import sys
import tempfile
import time
import traceback
import weakref
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Mapping, TypeVar
from unittest import SkipTest

import numpy as np
import torch
from torch import Tensor, nn

__all__ = [
    "Gradients",
    "checked_autograd",
    "data",
    "finite_differences",
    "gradients",
    "live_graph_counts",
    "on_two_ranks",
    "process_group",
    "seeded",
    "track_graph",
]

Gradients = Dict[str, Any]
"""What a variant returns: name to tensor, array, number or None."""

M = TypeVar("M", bound=nn.Module)


def data(
    *shape: int,
    seed: int = 0,
    device: str = "cpu",
    dtype: torch.dtype = torch.float64,
    requires_grad: bool = False,
) -> Tensor:
    """Standard normal values that, unlike torch's own, are the same on every release."""
    values = np.random.RandomState(seed).standard_normal(shape)
    return torch.tensor(values, dtype=dtype, device=device, requires_grad=requires_grad)


def seeded(module: M, seed: int = 0, device: str = "cpu", dtype: torch.dtype = torch.float64) -> M:
    """Move `module` and give it the same parameters on every release.

    Matrices are scaled by their fan-in, vectors named `weight` lie near 1, and the rest near 0.
    """
    module.to(device=device, dtype=dtype)
    random = np.random.RandomState(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            values = random.standard_normal(tuple(parameter.shape))
            if parameter.dim() > 1:
                values = values / np.sqrt(values[0].size)
            else:
                values = 0.1 * values + name.endswith("weight")
            parameter.copy_(torch.tensor(values))
    return module


def gradients(module: nn.Module, prefix: str = "") -> Gradients:
    """A copy of each parameter's `.grad`, by name; None where it has none."""
    return {
        prefix + name: None if parameter.grad is None else parameter.grad.detach().clone()
        for name, parameter in module.named_parameters()
    }


def _slope(loss: Callable[[], Tensor], tensor: Tensor, direction: Tensor, step: float) -> float:
    if tensor.dtype != torch.float64:
        raise TypeError(f"finite differences need float64 tensors, not {tensor.dtype}")
    original = tensor.detach().clone()
    tensor.data.copy_(original + step * direction)
    above = float(loss().detach())
    tensor.data.copy_(original - step * direction)
    below = float(loss().detach())
    tensor.data.copy_(original)
    return (above - below) / (2 * step)


def finite_differences(
    loss: Callable[[], Tensor], tensors: Mapping[str, Tensor], step: float = 1e-6
) -> Gradients:
    """Central differences of `loss()` for each float64 tensor. Uses no autograd."""
    result = {}
    for name, tensor in tensors.items():
        slopes = []
        for index in range(tensor.numel()):
            direction = tensor.new_zeros(tensor.numel())
            direction[index] = 1
            slopes.append(_slope(loss, tensor, direction.view(tensor.shape), step))
        result[name] = np.reshape(slopes, tuple(tensor.shape))
    return result


def checked_autograd(
    loss: Callable[[], Tensor], tensors: Mapping[str, Tensor], step: float = 1e-6
) -> Gradients:
    """Autograd on a healthy twin that is too large for `finite_differences`.

    Each gradient must predict the finite difference along its own direction and along a
    random one, or this raises.
    """
    found = dict(zip(tensors, torch.autograd.grad(loss(), list(tensors.values()))))
    for name, tensor in tensors.items():
        gradient = found[name]
        allowed = 1e-6 * float(gradient.norm()) + 1e-8
        for direction in (gradient, data(*tensor.shape, seed=1, device=tensor.device)):
            unit = direction / direction.norm().clamp(min=1e-300)
            predicted, measured = float((gradient * unit).sum()), _slope(loss, tensor, unit, step)
            if not abs(predicted - measured) <= allowed:
                raise AssertionError(
                    f"autograd gives {name!r} a slope of {predicted:.9g}, "
                    f"finite differences {measured:.9g}"
                )
    return found


class _Marker:
    """Lives exactly as long as the graph node that holds it."""


_markers: weakref.WeakSet[_Marker] = weakref.WeakSet()
_counts: list[int] = []


class _Mark(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.marker = _Marker()
        _markers.add(ctx.marker)
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def track_graph(tensor: Tensor) -> Tensor:
    """The leak probe: call it once a step, for six steps or more, and use what it returns.

    It counts graphs, because resident memory is too noisy to show a leak.
    """
    gc.collect()
    # On CUDA, and before 1.6, backward's own thread lets go of a graph just after it returns.
    # Past the first steps, one late graph can no longer pass for a leak.
    patience = time.monotonic() + (0.2 if len(_counts) < 10 else 0)
    while len(_markers) > max(_counts[-1:], default=0) and time.monotonic() < patience:
        time.sleep(0.002)
    _counts.append(len(_markers))
    return _Mark.apply(tensor)


def live_graph_counts() -> list[int]:
    """How many earlier graphs were alive at each call of `track_graph`."""
    return list(_counts)


@contextmanager
def _gloo(store: Path, rank: int, world_size: int) -> Iterator[None]:
    if not torch.distributed.is_available():
        raise SkipTest("this build has no torch.distributed")
    if sys.platform != "win32":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group(
        "gloo", init_method=store.as_uri(), rank=rank, world_size=world_size
    )
    yield
    torch.distributed.barrier()


@contextmanager
def process_group() -> Iterator[None]:
    """A gloo group of this one process: enough for DistributedDataParallel to run."""
    with _gloo(Path(tempfile.mkdtemp()) / "store", 0, 1):
        yield


def on_two_ranks(train: Callable[[int], Gradients]) -> Gradients:
    """Run `train(rank)` in a gloo group of two CPU processes, and return rank 0's result."""
    # macOS has fork, but its system libraries do not survive one.
    if not hasattr(os, "fork") or sys.platform == "darwin":
        raise SkipTest("two ranks need a safe fork, which this platform lacks")
    store = Path(tempfile.mkdtemp()) / "store"
    if os.fork() == 0:
        try:
            with _gloo(store, 1, 2):
                train(1)
        except BaseException:
            traceback.print_exc()
            # Leaving at once would race rank 0's own error with a "connection closed".
            time.sleep(5)
        finally:
            os._exit(0)
    with _gloo(store, 0, 2):
        return train(0)
