"""Recording a script's differentiable calls, with the gradients that come into them.

A call is copied when it is made, and written out only if a backward pass reaches it. Calls that
are alike in place, shapes and special values are recorded once, or once a step if they are small.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
import weakref
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Iterator, List, Tuple

import numpy as np
import torch

from gradmatrix.worker.calls import layout, marks, naming, objects, setting, transforms, values
from gradmatrix.worker.calls.layout import LeftOut, Probe, Stored
from gradmatrix.worker.calls.sites import Site, Sites
from gradmatrix.worker.calls.store import FullError, Held, Store
from gradmatrix.worker.observe import captures, places
from gradmatrix.worker.probes.derivatives import floats

_SMALL = 1 << 18
"""Bytes of input."""
_NOT_CALLS = ("_make_dual", "_unpack_dual", "detach", "detach_", "requires_grad_")
_UNRECORDED = -1
"""The number of a call that is a repeat or is left out. Its outputs still have a maker."""
FULL = "the recording was full"
Kept = Tuple[Stored, List[Held]]
"""A tensor whose values are still in memory."""


@dataclass(eq=False)
class Call:
    """A call that has been copied, and waits for the backward passes that reach it."""

    probe: Probe
    """It lacks the derivative, and the tensors, whose values are not on disk yet."""
    tensors: list[Kept]
    tokens: list[int]
    """The `marks.token` of each input, or 0 for one that needs no gradient."""
    key: Any
    under: str
    """The differentiations of `torch.func` or forward mode that enclose it."""
    arrived: dict[int, Kept | None] = field(default_factory=dict)
    """The gradients that the pass under way has brought, by output."""
    graphed: dict[int, Kept | None] = field(default_factory=dict)
    """The gradients that came in the pass with `create_graph=True`."""
    live: list[Any] = field(default_factory=list)
    """The call's arguments that cannot be written to disk."""
    path: list[int] = field(default_factory=list)
    """The inputs with respect to which it is differentiated before the last time."""
    taken: set[str] = field(default_factory=set)


def _scalars(encoded: Any) -> Iterator[float]:
    if isinstance(encoded, dict):
        if "float" in encoded:
            yield float(encoded["float"])
    elif isinstance(encoded, (int, float)) and not isinstance(encoded, bool):
        yield encoded


def _traits(t: Any, scalars: list[float]) -> tuple[bool, ...]:
    """The values at which releases are most apt to differ. They are read where the tensor is."""
    t = values.stored(t)[-1]
    if not t.numel() or not values.is_float(t):
        return ()
    t = t.float() if t.element_size() < 4 else t
    top = t.abs().max()
    bounds = sorted({0.0, 1.0, *(float(s) for s in scalars if abs(s) < 1e38 or abs(s) == math.inf)})
    met = [(t == each).any() for each in bounds]
    return tuple(torch.stack([*met, top == 0, top > 50, top > 1e6, top < math.inf]).tolist())


class _OfThread(threading.local):
    busy = False


class Recorder:
    """Copies the calls that it is shown, and writes a probe for each derivative of them."""

    def __init__(
        self, folder: Path, limit: int, step: Any, live: dict[int, list[Any]] | None = None
    ) -> None:
        """A recording for this process alone keeps each call's other arguments in `live`."""
        self.live = live
        self.store, self.sites, self.step = Store(folder, limit), Sites(), step
        self.here = _OfThread()
        self.lock = threading.RLock()
        """Held while a thread adds to the recording, and never during a call of the script's."""
        self.probes, self.numbers = 0, itertools.count()
        self.keys: set[Any] = set()
        self.reached: list[Call] = []
        self.waiting: weakref.WeakSet[Call] = weakref.WeakSet()
        self.left_out: dict[LeftOut, None] = {}
        self.transformed = False
        self.devices: set[str] = set()

    def leave_out(self, name: str, reason: str, place: places.Line | None) -> None:
        self.left_out[LeftOut(name, reason, place)] = None

    def tap(
        self, name: str, function: Any, args: Any, kwargs: dict[str, Any], custom: bool = False
    ) -> Any:
        """`custom` if `function` applies a custom Function."""
        # The recorder's own operations would become part of a captured graph, or of a trace.
        is_traced = captures.under_way or torch._C._get_tracing_state()
        if self.here.busy or is_traced or name.endswith(_NOT_CALLS):
            return function(*args, **kwargs)
        self.here.busy = True
        try:
            under = transforms.under_way()
            inputs = floats([args, list(kwargs.values())])
            live = torch.is_grad_enabled() and any(
                each.requires_grad for t in inputs for each in transforms.layers(t)
            )
            if not (live or (under and any(transforms.is_moved(t, under) for t in inputs))):
                return function(*args, **kwargs)
            return self._watch(name, function, (args, kwargs), inputs, under, custom)
        finally:
            self.here.busy = False

    def _watch(
        self, name: str, function: Any, given: Any, inputs: Any, under: str, custom: bool
    ) -> Any:
        self.transformed |= bool(under)
        args, kwargs = naming.trimmed(function, *given)
        has_target = bool(args) and isinstance(args[0], torch.Tensor)
        writes = has_target and not custom and naming.writes(name, kwargs)
        # A call that may change its arguments is copied before it is made.
        early = writes or custom
        inner = [transforms.innermost(t) for t in inputs]
        before = [t.grad_fn for t in inner]
        copy = functools.partial(self._copy, name, args, kwargs, under, writes, custom)
        with self.lock:
            call = copy() if early else None
        result = function(*given[0], **given[1])
        outputs = [args[0]] if writes else floats(result)
        made = [
            (n, transforms.innermost(t))
            for n, t in enumerate(outputs)
            if early or not any(t is each for each in inputs)
        ]
        tracked = [(n, t) for n, t in made if t.grad_fn is not None]
        if not tracked and not (under and made):
            return result
        marks.mark([t.grad_fn for _, t in tracked], before)
        with self.lock:
            call = call if early else copy()
            if isinstance(call, Call):
                self.waiting.add(call)
        for n, t in tracked:
            marks.note_maker(t, call.probe.call if isinstance(call, Call) else _UNRECORDED, n)
        if isinstance(call, Call):
            if call.under:
                self.write(call, call.under, {})
            for n, t in tracked:
                self._listen(
                    call, n, t, writes or not any(t._base is x or t._base is x._base for x in inner)
                )
        elif call is not None:
            # Only what a backward pass reaches is missed.
            for _, t in tracked:
                t.grad_fn.register_hook(lambda *_: self.leave_out(name, *call))
            if under:
                self.leave_out(name, *call)
        return result

    def _listen(self, call: Call, n: int, output: Any, own_base: bool) -> None:
        def on(t: Any, view: Any) -> None:
            place = t.output_nr

            def arrive(_: Any, gradients: Any) -> None:
                if gradients[place] is not None and n not in call.arrived:
                    with self.lock:
                        self._arrive(call, n, gradients[place], view)

            t.grad_fn.register_hook(arrive)

        on(output, None)
        base = output._base
        if (
            own_base
            and base is not None
            and base.grad_fn is not None
            and base.dtype == output.dtype
        ):
            # After a write to a view, the gradient goes through its base and not through it.
            offset = output.storage_offset() - base.storage_offset()
            on(base, (base.stride(), output.shape, output.stride(), offset))

    def _arrive(self, call: Call, n: int, gradient: Any, view: Any) -> None:
        repeated = call.taken >= {layout.REVERSE + call.under} and not torch.is_grad_enabled()
        if repeated or captures.under_way:
            return
        if not call.arrived:
            self.reached.append(call)
        busy, self.here.busy, wanted = self.here.busy, True, gradient.requires_grad
        try:
            with transforms.aside():
                gradient = transforms.plain(gradient)
                if view and gradient.layout == torch.strided:
                    laid = torch.empty_strided(
                        gradient.shape, view[0], dtype=gradient.dtype, device=gradient.device
                    )
                    gradient = laid.copy_(gradient).as_strided(*view[1:])
                told, arrays = values.describe(gradient, wanted), values.copied(gradient)
            if not arrays[-1].any():
                # A later call may get a gradient that shows more.
                self.keys.discard(call.key)
            finite = np.isfinite(arrays[-1]).all()
            call.arrived[n] = self._hold(told, arrays) if finite else None
        except (values.UnfitError, FullError, RuntimeError):
            # The replay then makes up a gradient.
            call.arrived[n] = None
        finally:
            self.here.busy = busy

    def _hold(self, told: Stored, arrays: list[Any]) -> Kept:
        return told, [self.store.hold(array) for array in arrays]

    def _copy(
        self, name: str, args: Any, kwargs: Any, under: str, writes: bool, custom: bool
    ) -> Any:
        """The `Call`; None if one like it is recorded; or else why it cannot be, and its place."""
        site = self.sites.here()
        tensors: list[Any] = []
        live: list[Any] | None = None if self.live is None else []
        try:
            encoded = [values.encode(each, tensors, live, custom) for each in args]
            named = {
                key: values.encode(each, tensors, live, custom) for key, each in kwargs.items()
            }
            moved = [
                n
                for n, t in enumerate(tensors)
                if under and values.is_float(t) and transforms.is_moved(t, under)
            ]
            inner = [transforms.innermost(t) for t in tensors]
            with transforms.aside():
                plain = [transforms.plain(t) for t in tensors]
                taken = [(values.describe(t, i.requires_grad), t) for t, i in zip(plain, inner)]
            device = next((t.device.type for t in inner if t.device.type != "cpu"), "cpu")
            self.devices.add(device)
            probe = Probe(name, device, (), encoded, named, writes, setting.current(device))
            more = repr((under, *map(objects.summary, live or ())))
            with transforms.aside():
                key = self._key(probe, site, taken, more)
            if key in self.keys:
                return None
            if self.probes >= layout.MOST_PROBES:
                raise FullError
            with transforms.aside():
                kept = [self._hold(each, values.copied(t)) for each, t in taken]
            if custom:
                live = objects.snapshot(live or [])
        except values.UnfitError as error:
            return f"it takes {error}", site.spelled().place
        except FullError:
            return FULL, site.spelled().place
        except Exception as error:
            return f"recording it failed ({error!r:.200})", site.spelled().place
        self.keys |= {key, key[:1]}
        probe = replace(
            probe,
            makers=[marks.maker(t) for t in inner],
            identities=list(map(id, tensors)) if custom else None,
            call=next(self.numbers),
            step=self.step() + 1,
            origin=site.spelled(),
        )
        tokens = [marks.token(t) if t.requires_grad else 0 for t in inner]
        call = Call(probe, kept, tokens, key, under if moved else "", live=live or [], path=moved)
        weakref.finalize(call, self._forget, key, call.taken)
        return call

    def _key(self, probe: Probe, site: Site, taken: Any, more: str) -> Any:
        """What makes two calls count as alike. It is coarser once the recording is half full."""
        kind = repr((probe, site.callers, site.library, [each for each, _ in taken], more))
        if 2 * self.store.used > self.store.limit or 2 * self.probes > layout.MOST_PROBES:
            return (kind,)
        scalars = [s for each in (*probe.args, *probe.kwargs.values()) for s in _scalars(each)]
        traits = tuple(_traits(t, scalars) for _, t in taken)
        parts = (part for _, t in taken for part in values.stored(t))
        small = sum(part.numel() * part.element_size() for part in parts) <= _SMALL
        return (kind, traits, site.module, self.step()) if small else (kind, traits)

    def _forget(self, key: Any, taken: set[str]) -> None:
        """Forget a call whose graph was dropped with no backward pass: one like it may matter."""
        if not taken:
            self.keys -= {key, key[:1]}

    def _saved(self, kept: Kept) -> Stored:
        return replace(kept[0], files=[self.store.save(held) for held in kept[1]])

    def write(self, call: Call, derivative: str, incoming: dict[int, Kept | None]) -> None:
        with self.lock:
            if derivative in call.taken:
                return
            call.taken.add(derivative)
            self.probes += 1
            if self.live is not None:
                self.live[call.probe.call] = call.live
            probe = replace(
                call.probe,
                derivative=derivative,
                path=call.path,
                tensors=[self._saved(each) for each in call.tensors],
                incoming={n: self._saved(each) if each else None for n, each in incoming.items()},
            )
            with (self.store.folder / layout.PROBES).open("a", encoding="utf-8") as file:
                file.write(layout.text_of(probe) + "\n")
