"""Checking that the watcher still sees on this torch, by planting a few silent faults.

The watcher reads private names, and a later torch may drop one without any error. No real
backward pass is run here: that would start torch's threads, and CUDA, before the script does.
"""

from __future__ import annotations

import functools
import warnings
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, Callable

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import operations
from gradmatrix.worker.diagnose.findings import Kind
from gradmatrix.worker.diagnose.session import Session
from gradmatrix.worker.observe import steps
from gradmatrix.worker.observe.patches import replace


def _backward(session: Session, loss: Tensor, retain: bool = False) -> None:
    with session.backward(steps.Backward("backward", (loss,), (), retain, False, False)):
        pass


def _step(session: Session, weight: Tensor) -> None:
    weight.grad = torch.ones_like(weight)
    with session.step(SimpleNamespace(param_groups=[{"params": [weight]}])):
        pass
    weight.grad = None


def _overwritten(forward: Callable[[Tensor], Tensor], session: Session, weight: Tensor) -> None:
    hidden = weight + 1
    loss = forward(hidden).sum()
    hidden.data.mul_(2)
    _backward(session, loss)


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x * x


def _checkpointed(x: Tensor) -> Tensor:
    from torch.utils import checkpoint

    with ExitStack() as undo:
        # Given only CPU tensors, it looks for an accelerator, and that starts the driver.
        if default := getattr(checkpoint, "DefaultDeviceType", None):
            replace(undo, default, "_default_device_type", "cpu")
        return checkpoint.checkpoint(torch.sin, x, use_reentrant=False, preserve_rng_state=False)


def _carried(session: Session, weight: Tensor) -> None:
    once = weight + 1
    for _ in range(2):
        _backward(session, (once + weight).sum(), retain=True)
        _step(session, weight)


def _piled(session: Session, weight: Tensor) -> None:
    kept = []
    for _ in range(6):
        kept.append((weight + 1).sum())
        _backward(session, kept[-1])
        _step(session, weight)


_CHANGES = "Silent changes to tensors that"
_FAULTS: dict[str, tuple[Kind, Callable[[Session, Tensor], None]]] = {
    f"{_CHANGES} torch's operations save": (
        Kind.CHANGED,
        functools.partial(_overwritten, torch.sin),
    ),
    f"{_CHANGES} a custom Function saves": (
        Kind.CHANGED,
        functools.partial(_overwritten, lambda x: _Square.apply(x)),
    ),
    f"{_CHANGES} a checkpoint reads": (
        Kind.CHANGED,
        functools.partial(_overwritten, _checkpointed),
    ),
    "Graphs carried from step to step": (Kind.CARRIED, _carried),
    "Graphs piling up": (Kind.PILE, _piled),
}


def _missed(kind: Kind, plant: Callable[[Session, Tensor], None]) -> str | None:
    """Why the fault was not found; None if it was."""
    session = Session(nameless=True)
    try:
        with session.watching():
            plant(session, torch.ones(2, dtype=torch.float32, device="cpu", requires_grad=True))
    except Exception as error:
        return f"{error!r:.200}"
    if any(finding.kind is kind for finding in session.findings()):
        return None
    return session.book.failed.get(kind, "a planted fault of this kind was not found")


@functools.lru_cache(maxsize=None)
def blind_spots() -> tuple[tuple[Kind, str], ...]:
    """What cannot be seen on this torch. The releases before 2.0 no longer change."""
    if operations.release() < (2, 0):
        return ()
    with warnings.catch_warnings(), torch.inference_mode(False), torch.enable_grad():
        warnings.simplefilter("ignore")
        reasons = {name: _missed(*fault) for name, fault in _FAULTS.items()}
    return tuple((_FAULTS[name][0], f"{name}: {why}.") for name, why in reasons.items() if why)
