"""What one run of a script gave: the results of its compiled functions, and its gradients.

Runs that treat `torch.compile` differently start from the same seeds, so their traces must agree.
"""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Callable, Iterator

import torch

from gradmatrix.worker.calls import transforms
from gradmatrix.worker.compiled import nodes
from gradmatrix.worker.compiled.account import Lines, Way
from gradmatrix.worker.observe import captures, graph, modes, places, regions, steps, wrappers
from gradmatrix.worker.observe.tensors import tensors_in
from gradmatrix.worker.script.sketch import NARROW, sketch

_MOST_EVENTS, _MOST_VALUES, _MOST_RESULTS = 200, 20_000, 8


def _is_readable(t: torch.Tensor) -> bool:
    plain = type(t) in (torch.Tensor, torch.nn.Parameter) and not t.is_nested
    return plain and t.is_floating_point() and not (t.is_meta or steps.is_traced(t))


def _weights() -> list[torch.Tensor]:
    return [p for each in steps.optimizers() for p in steps.parameters_of(each)]


def _here() -> Lines:
    return places.lines_of(places.user_frames())


def _with_tangents(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    forward = sys.modules.get("torch.autograd.forward_ad")
    if getattr(forward, "_current_level", -1) < 0:
        return tensors
    pairs = map(torch.autograd.forward_ad.unpack_dual, tensors)
    return [each for y, t in pairs for each in (y, torch.zeros_like(y) if t is None else t)]


class Trace:
    """Runs compiled functions in one way, and notes what comes of them."""

    def __init__(self, way: Way, closely: bool = False) -> None:
        """With `closely`, each value inside compiled functions is noted too, with its gradient."""
        self.way, self.closely = way, closely
        self.events: list[dict[str, Any]] = []
        self.noted: Counter[str] = Counter()
        """Each kind of event has its own limit, so that many calls leave room for gradients."""
        self.values: list[dict[str, Any]] = []
        self.hooks: list[Any] = []
        self.called, self.depth, self.steps = False, 0, 0
        self.is_paused: Callable[[], bool] = lambda: False

    def install(self, undo: ExitStack) -> None:
        regions.keep_compiler_out()
        regions.install(undo, self._call)
        if self.way is Way.CAPTURED:
            regions.on_graph(undo, self._captured)
            # By default, Dynamo takes the draws of `np.random.randn` from torch's generator.
            config: Any = sys.modules.get("torch._dynamo.config")
            if hasattr(config, "use_numpy_random_stream"):
                config.use_numpy_random_stream = True

    def _note(self, kind: str, lines: Lines, tensors: dict[str, torch.Tensor]) -> None:
        if self.noted[kind] < _MOST_EVENTS and not captures.under_way:
            self.noted[kind] += 1
            found = {key: sketch(t, NARROW) for key, t in tensors.items()}
            self.events.append({"kind": kind, "lines": lines, "tensors": found})

    def _note_weights(self) -> None:
        """Adam turns rounding into whole steps, so equal gradients may leave unequal weights."""
        if self.steps != steps.taken():
            self.steps = steps.taken()
            with transforms.aside():
                found = {str(n): p for n, p in enumerate(_weights()) if _is_readable(p)}
                self._note("weights", (), found)

    def _call(self, region: regions.Region, args: Any, kwargs: Any) -> Any:
        if self.is_paused():
            return region.compiled(*args, **kwargs)
        eager, self.called = self.way is Way.EAGER, True
        seeing = eager and self.closely and region.plain is not region.compiled and not self.depth
        if not self.depth:
            self._note_weights()
        self.depth += 1
        try:
            with modes.entered(modes.mode_of(self._operation)) if seeing else nullcontext():
                result = (region.plain if eager else region.compiled)(*args, **kwargs)
        finally:
            self.depth -= 1
        if not self.depth:
            with torch._C.DisableTorchFunction():
                results = list(filter(_is_readable, tensors_in([result], 3)))[:_MOST_RESULTS]
                for t in results if seeing else ():
                    self._value(t)
                results = _with_tangents(results)
                with transforms.aside():
                    self._note("call", _here(), {str(n): t for n, t in enumerate(results)})
        return result

    def _value(self, t: torch.Tensor, made: Lines = (), used: Lines = ()) -> None:
        if len(self.values) >= _MOST_VALUES or not _is_readable(t):
            return
        entry = {"event": len(self.events), "made": made, "used": used, "gradient": None}

        def arrive(gradient: Any) -> None:
            if gradient is not None and entry["gradient"] is None:
                with transforms.aside():
                    entry["gradient"] = sketch(transforms.plain(gradient), 4)

        with transforms.aside():
            self.values.append(entry)
            entry["value"] = sketch(t, 4)
        if t.requires_grad and torch.is_grad_enabled():
            self.hooks.append(t.register_hook(arrive))

    def _operation(self, function: Any, args: Any, kwargs: Any) -> Any:
        if getattr(function, "__name__", "") in wrappers.INQUIRIES:
            return function(*args, **kwargs)
        with torch.enable_grad():
            for t in tensors_in((*args, *kwargs.values())):
                self._value(t)
        result = function(*args, **kwargs)
        for t in tensors_in([result]):
            self._value(t)
        return result

    def _captured(self, module: Any, backend: Any, compile_: Callable[[], Any]) -> Any:
        def see(node: Any, value: Any) -> None:
            made = nodes.lines_of(node) if node.op.startswith("call_") else ()
            # A custom Function, or a checkpoint, is the likeliest of several users to be at fault.
            users = sorted(node.users, key=lambda user: "ops." in str(type(user.target)))
            others = [lines for lines in map(nodes.lines_of, users) if lines != made]
            # Eager mode shows only what passes from one line to another.
            for t in tensors_in([value]) if others else ():
                self._value(t, made, next(filter(None, reversed(others)), ()))

        return nodes.eagerly(nodes.copy_of(module), see)

    @contextmanager
    def backward(self, call: steps.Backward) -> Iterator[None]:
        if call.nested or not self.called:
            yield
            return
        self._note_weights()
        with transforms.aside():
            leaves = graph.leaves(graph.roots(call.outputs))
        yield
        with transforms.aside():
            self._note("backward", _here(), self._gradients(call, leaves))
        while self.hooks:
            self.hooks.pop().remove()

    def _gradients(self, call: steps.Backward, leaves: list[Any]) -> dict[str, torch.Tensor]:
        """The order of a graph's leaves changes when it is compiled, so it cannot name one."""
        held = _weights()
        names = {id(p): f"weight {n}" for n, p in enumerate(held)}
        tensors = {id(t): t for t in (*held, *leaves) if t.is_leaf}
        pairs = [(names.get(key, f"{t.shape} {t.device}"), t.grad) for key, t in tensors.items()]
        if call.function == "grad":
            pairs = [(str(n), each) for n, each in enumerate(call.returned)]
        found: dict[str, torch.Tensor] = {}
        for name, gradient in pairs:
            if gradient is not None and _is_readable(gradient):
                dense = gradient.to_dense()
                found[name] = found[name] + dense if name in found else dense
        return found
