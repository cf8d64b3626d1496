"""A probe made real: its function and tensors, and its results as plain numbers."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Callable, NamedTuple

import numpy
import torch

from gradmatrix.worker import devices
from gradmatrix.worker.probes import derivatives, tensors
from gradmatrix.worker.probes.derivatives import Directions, Function, Tensors
from gradmatrix.worker.probes.probe import DERIVATIVES, NAMES, Probe

Numbers = Any
"""A flat float64 array. A complex number takes two places."""

SCOPE = {**vars(tensors), "nn": torch.nn, "F": torch.nn.functional}
"""The names that a probe's source may use. A mode adds its own."""


class CallError(Exception):
    """The call raised, and not its backward pass. Its message is the `text_of` that error."""


def text_of(error: Exception) -> str:
    return str(error) if isinstance(error, CallError) else f"{type(error).__name__}: {error}"


@lru_cache(4096)
def _made(source: str, wanted: bool, place: int) -> torch.Tensor:
    """Shared between probes, none of which writes to an input or fills its `grad`."""
    t = eval(source, SCOPE)
    return t.detach().requires_grad_() if wanted else t


@lru_cache(64)
def _compiled(call: str, count: int) -> Any:
    return eval(f"lambda {', '.join(NAMES[:count])}: {call}", SCOPE)


def numbers(t: torch.Tensor) -> Numbers:
    """Judging is done in numpy, so that it does not pass through what is being judged."""
    if t.dtype in (torch.float64, torch.float32):
        try:
            # A zero gradient may have no memory, and numpy would then read whatever it allocates.
            if t.data_ptr():
                return t.data.numpy().astype(numpy.float64, order="C").ravel()
        except (TypeError, RuntimeError):
            pass
    # It is of another dtype, sparse, a pending negation or conjugation, or on an accelerator.
    t = (t.to_dense() if t.is_sparse else t).detach().cpu()
    array = t.to(torch.complex128 if t.is_complex() else torch.float64).clone().numpy()
    return numpy.ascontiguousarray(array).reshape(-1).view(numpy.float64)


def joined(ts: Tensors) -> Numbers:
    return numbers(ts[0]) if len(ts) == 1 else numpy.concatenate([[], *map(numbers, ts)])


def finite(array: Numbers) -> bool:
    return bool(numpy.isfinite(array).all())


def largest(array: Numbers) -> float:
    return float(numpy.maximum.reduce(abs(array), None, initial=0))


def function_of(probe: Probe, seed: int = 0) -> Function:
    call = _compiled(probe.call, len(probe.inputs))

    def f(*xs: torch.Tensor) -> list[torch.Tensor]:
        devices.seed(xs[0].device.type, seed)
        try:
            return derivatives.floats(call(*xs))
        except Exception as error:
            raise CallError(text_of(error)) from None

    return f


def inputs_of(probe: Probe) -> list[torch.Tensor]:
    return [_made(each.source, each.wanted, n) for n, each in enumerate(probe.inputs)]


def is_random(probe: Probe) -> bool:
    one, other = (joined(function_of(probe, seed)(*inputs_of(probe))) for seed in (0, 1))
    return not numpy.array_equal(one, other)


def _arranged(t: torch.Tensor, layouts: tuple[str, ...]) -> torch.Tensor:
    for layout in layouts:
        t = SCOPE[layout](t)
    return t


def changes(layouts: tuple[str, ...], ys: Tensors) -> bool:
    """Whether these layouts make any difference to tensors of such shapes."""
    vs = derivatives.incoming(ys)
    return any(v.numel() > 1 and _arranged(v, layouts) is not v for v in vs)


class Subject(NamedTuple):
    """The derivative that the oracles judge, whether of a sweep's probe or of a recorded call."""

    f: Function
    xs: Tensors
    forward: Callable[[Function, Tensors, Directions], Tensors] | None = None
    """The forward mode that is under test. Without one, it is reverse mode."""
    symmetric: tuple[int, ...] = ()
    layouts: tuple[str, ...] = ()
    graphed: bool = False
    """Whether to pass `create_graph=True`, with which many operators use other formulas."""
    arrived: Tensors = ()
    """The gradients that came into the call in a script. Without them, a fixed pattern comes in."""

    @classmethod
    def of(cls, probe: Probe) -> Subject:
        f, xs = function_of(probe), inputs_of(probe)
        symmetric = tuple(n for n, each in enumerate(probe.inputs) if each.symmetric)
        mode, turns = DERIVATIVES.get(probe.derivative, ("reverse", ()))
        for turn in turns:
            f = getattr(derivatives, turn)(f, derivatives.directions(xs, symmetric, seed=300))
        forward = getattr(derivatives, mode) if mode.endswith("forward") else None
        return cls(f, xs, forward, symmetric, probe.incoming, mode == "graphed")

    def directions(self, seed: int = 200) -> Directions:
        return derivatives.directions(self.xs, self.symmetric, seed)

    def incoming(self, ys: Tensors) -> list[torch.Tensor]:
        return [_arranged(v, self.layouts) for v in self.arrived or derivatives.incoming(ys)]

    def derivative(self, ys: Tensors | None = None) -> Tensors:
        """The gradients, or in forward mode the tangents. `ys` are the outputs, if at hand."""
        if self.forward:
            return self.forward(self.f, self.xs, self.directions())
        ys = self.f(*self.xs) if ys is None else ys
        return derivatives.reverse(ys, self.xs, self.incoming(ys), self.graphed)
