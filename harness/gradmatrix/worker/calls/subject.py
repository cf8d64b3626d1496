"""A recorded probe made real in this release, as a `Subject` that the oracles can judge."""

from __future__ import annotations

import functools
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

import numpy as np
import torch

from gradmatrix.worker import devices
from gradmatrix.worker.calls import layout, naming, objects, setting, values
from gradmatrix.worker.calls.layout import Probe, Stored
from gradmatrix.worker.probes import derivatives
from gradmatrix.worker.probes.derivatives import Directions, Function, Tensors
from gradmatrix.worker.probes.referee import epsilon_of
from gradmatrix.worker.probes.subject import CallError, Subject, text_of

_WIDER = {
    "float16": "float64",
    "bfloat16": "float64",
    "float32": "float64",
    "complex64": "complex128",
}
_FINEST = 1e-13
_FORWARD = {layout.DUAL: derivatives.forward, layout.FUNC_JVP: derivatives.func_forward}
_TURNS: dict[str, Callable[[Function, Directions], Function]] = {
    layout.REVERSE: derivatives.gradient_of,
    layout.DUAL: derivatives.tangent_of,
    layout.FUNC_JVP: derivatives.func_tangent_of,
    layout.FUNC_GRAD: derivatives.func_gradient_of,
}


def _floats_in(encoded: Any) -> Iterator[float]:
    if isinstance(encoded, dict) and "float" in encoded:
        yield float(encoded["float"])
    elif isinstance(encoded, (dict, list)):
        for each in encoded.values() if isinstance(encoded, dict) else encoded:
            yield from _floats_in(each)


@dataclass(frozen=True)
class Replay:
    """A recorded probe, with the way in which it is to be made again."""

    probe: Probe
    folder: Path
    device: str
    wide: bool = False
    """Whether to compute in float64, whatever the script's precision."""
    nudge: float = 0.0
    """Values are moved by up to this share, as rounding would move them."""
    scale: float = 1.0
    """The factor on the incoming gradient."""
    seed: int = 0
    function: Any = None
    """The function to call, if it was recorded in this process. `live` has its other objects."""
    live: Sequence[Any] = ()

    def but(self, **changes: Any) -> Replay:
        return replace(self, **changes)

    def taking(self, derivative: str) -> Replay:
        return self.but(probe=replace(self.probe, derivative=derivative))

    def epsilon(self, ys: Tensors) -> float:
        """The epsilon of the coarsest dtype among its inputs and these outputs."""
        return max(_FINEST, *(epsilon_of(each.dtype) for each in (*self.probe.tensors, *ys)))

    def unit_scale(self) -> float:
        """The oracles have a floor, which the gradients of a real loss may lie below."""
        files = [told.files[-1] for told in self.probe.incoming.values() if told]
        top = max((np.abs(np.load(self.folder / f)).max(initial=0) for f in files), default=0)
        return float(2.0 ** -np.ceil(np.log2(top))) if top > 1e-30 else 1.0

    def _dtype(self, name: str) -> Any:
        return getattr(torch, _WIDER.get(name, name) if self.wide else name)

    def _device(self, recorded: str) -> str:
        """What was on the CPU beside tensors on a GPU, such as lengths, stays there.

        On the script's own kind of device, each tensor also keeps the GPU that it was on.
        """
        kind = recorded.partition(":")[0]
        if kind == self.device:
            return recorded
        return self.device if kind == self.probe.device else "cpu"

    def on_cpu(self) -> Replay:
        """This replay in float64 on the CPU, which has float64 whatever the script's device."""
        return self.but(wide=True, device="cpu")

    def _bounds(self) -> dict[float, float]:
        """Each number among the arguments that an input equals, as that input rounds it."""
        found = {}
        for number in _floats_in([self.probe.args, self.probe.kwargs]):
            for told in (t for t in self.probe.tensors if t.dtype in _WIDER):
                rounded = (
                    torch.tensor(number, dtype=torch.float64)
                    .to(getattr(torch, told.dtype.replace("complex64", "float32")))
                    .item()
                )
                if (np.load(self.folder / told.files[-1]) == rounded).any():
                    found[number] = rounded
        return found

    def _nudged(self, array: Any, bounds: list[float] | None) -> Any:
        """Ties, round numbers and bounds stay as they are, unless `bounds` is None."""
        if not self.nudge or array.dtype.kind not in "fc":
            return array
        wide = array.astype(np.result_type(array, np.float64))
        if bounds is None:
            return np.asarray(
                wide * (1 + self.nudge * np.random.RandomState(0).uniform(-1, 1, wide.shape))
            )
        size = np.abs(wide)
        kept = (size * 2 == np.round(size * 2)) | np.isin(wide, bounds) | ~np.isfinite(wide)
        return np.where(kept, wide, wide * (1 + self.nudge * np.sin(np.frexp(size)[0] * 1e9)))

    def _tensor(self, told: Stored, bounds: list[float] | None, scale: float = 1) -> Any:
        def alter(array: Any) -> Any:
            return self._nudged(np.asarray(array * scale) if scale != 1 else array, bounds)

        return values.build(
            told, self.folder, self._dtype(told.dtype), self._device(told.device), alter
        )

    def _function(self, bounds: dict[float, float]) -> Function:
        probe, function = self.probe, self.function or naming.find(self.probe.operator)

        is_moved = self.device != probe.device

        def plain(live: Sequence[Any], kind: str, held: Any) -> Any:
            if kind == "live":
                return live[held]
            if kind == "float":
                return bounds.get(float(held), float(held))
            return torch.device(self._device(held)) if kind == "device" else self._dtype(held)

        def f(*given: torch.Tensor) -> list[torch.Tensor]:
            devices.seed(self.device, self.seed)
            try:
                xs, live = list(given[: len(probe.tensors)]), self.live
                if probe.writes:
                    xs[0] = values.twin(xs[0])
                if probe.identities is not None:
                    # A custom Function may write to any of its arguments, and draw from anywhere.
                    xs = list(map(values.twin, xs))
                    given_as = dict(zip(probe.identities, xs))
                    live = objects.revived(live, given_as, self.wide, self._device)
                    random.seed(self.seed)
                    np.random.seed(self.seed)
                made = functools.partial(plain, live)
                args = [values.decode(each, xs, made) for each in probe.args]
                named = {k: values.decode(each, xs, made) for k, each in probe.kwargs.items()}
                with setting.restored(probe.setting, self.device, self.wide, is_moved):
                    result = function(*args, **named)
            except Exception as error:
                raise CallError(text_of(error)) from None
            outputs = [xs[0]] if probe.writes else derivatives.floats(result)
            if self.wide:
                # A cast such as `half()` would round what finite differences need.
                outputs = [y.to(self._dtype(str(y.dtype)[6:])) for y in outputs]
            return [y for n, y in enumerate(outputs) if not probe.incoming or n in probe.incoming]

        return f

    def call(self) -> tuple[Function, list[torch.Tensor], list[torch.Tensor]]:
        """The function, its inputs, and its outputs."""
        probe, bounds = self.probe, self._bounds() if self.wide else {}
        xs = [self._tensor(told, list(bounds.values())) for told in probe.tensors]
        taped = probe.derivative[0] in (layout.REVERSE, layout.GRAPHED)
        for n, told in enumerate(probe.tensors):
            if (taped and told.wanted) or n in probe.path:
                # A dual cannot be made of a tensor whose elements share memory.
                repeats = (
                    n in probe.path
                    and 0 in told.strides
                    and set(probe.derivative) & _FORWARD.keys()
                )
                xs[n] = (xs[n].contiguous() if repeats else xs[n]).detach().requires_grad_()
        f = self._function(bounds)
        return f, xs, f(*xs)

    def _incoming(self, ys: Tensors) -> list[torch.Tensor]:
        recorded = [self.probe.incoming[n] for n in sorted(self.probe.incoming)]
        found = []
        for n, y in enumerate(ys):
            told = recorded[n] if recorded else None
            if told is None or told.shape != list(y.shape):
                found.append(derivatives.incoming([y])[0])
            else:
                v = self._tensor(told, None, self.scale).to(y.dtype).to(y.device)
                found.append(
                    v.detach().requires_grad_(told.wanted and len(self.probe.derivative) > 1)
                )
        return found

    def subject(self) -> tuple[Subject, list[torch.Tensor]]:
        """The derivative for the oracles to judge, and the outputs of the call itself."""
        f, xs, ys = self.call()
        (outer, *inner), path = list(self.probe.derivative), self.probe.path
        vs = self._incoming(ys) if not inner or inner[-1] == layout.REVERSE else []
        us = (
            [u if n in path else None for n, u in enumerate(derivatives.directions(xs, seed=300))]
            if inner
            else []
        )
        for depth, letter in enumerate(reversed(inner)):
            if letter == layout.REVERSE and depth == 0:
                f, xs = derivatives.gradient_of(f, us, given=True), xs + vs
            else:
                f = _TURNS[letter](f, us)
        forward, graphed = _FORWARD.get(outer), outer == layout.GRAPHED
        return Subject(f, xs, forward, graphed=graphed, arrived=() if inner else vs), ys
