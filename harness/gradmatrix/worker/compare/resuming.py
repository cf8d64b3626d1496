"""Recording the steps that follow a checkpoint, for `compare --against resumed`.

The unbroken run goes on past its first checkpoint, and is stopped before it can write a second.
The resumed run then starts from the files that it left. Neither has anything else changed.
"""

from __future__ import annotations

import collections
import functools
import pickle
import random
import sys
import zlib
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np
import torch

from gradmatrix.worker import devices
from gradmatrix.worker.compare import layout
from gradmatrix.worker.compare.weights import has_values
from gradmatrix.worker.observe import names, regions, seeds, steps
from gradmatrix.worker.observe.patches import replace
from gradmatrix.worker.observe.tensors import tensors_in
from gradmatrix.worker.script import execution
from gradmatrix.worker.script.job import Job
from gradmatrix.worker.script.sketch import NARROW, WIDE, sketch

_WRITERS = {
    "torch": ("save",),
    "safetensors.torch": ("save_file", "serialize_file"),
    "torch.distributed.checkpoint": ("save",),
}
_POSITION = ("last_epoch", "best", "num_bad_epochs", "T_cur")
_MOST_INPUTS = 16


def _sketch(value: Any, width: int = NARROW) -> dict[str, Any]:
    tensor = value if torch.is_tensor(value) else torch.tensor(value, dtype=torch.float64)
    return sketch(getattr(tensor, "to_local", lambda: tensor)(), width)


def _is_numeric(value: Any) -> bool:
    return has_values(value) if torch.is_tensor(value) else isinstance(value, (int, float))


def _generators() -> list[int]:
    own = devices.generators().values()
    states = [random.getstate(), np.random.get_state(), *(g.get_state().tolist() for g in own)]
    return [zlib.crc32(pickle.dumps(each)) for each in states]


def _of_modules() -> dict[str, dict[str, Any]]:
    """Sketches of every module's weights, buffers and other tensors."""
    found: dict[str, dict[str, Any]] = {"weights": {}, "buffers": {}, "attributes": {}}
    known = names.names()
    for module in steps.instances(torch.nn.Module):
        own = vars(module)
        for part, table in zip(found, (own.get("_parameters", {}), own.get("_buffers", {}), own)):
            tensors = {k: t for k, t in table.items() if torch.is_tensor(t) and has_values(t)}
            found[part].update((f"{known[id(module)]}.{k}", _sketch(t)) for k, t in tensors.items())
    return found


def _of_optimizer(optimizer: Any, known: dict[int, str]) -> dict[str, dict[str, Any]]:
    """Sketches of the optimizer's state, and of its schedulers' state."""
    found: dict[str, dict[str, Any]] = {"optimizer": {}, "scheduler": {}}
    weights = steps.parameters_of(optimizer)
    for n, weight in enumerate(weights):
        for key, value in optimizer.state.get(weight, {}).items():
            if _is_numeric(value):
                found["optimizer"][f"{key} of {known.get(id(weight), n)}"] = _sketch(value)
    for each in steps.instances(object):
        is_scheduler = any("cheduler" in str(cls.__module__) for cls in type(each).__mro__)
        if is_scheduler and getattr(each, "optimizer", None) is optimizer:
            own = {key: value for key, value in vars(each).items() if key in _POSITION}
            # Each of several optimizers may have a scheduler of this class.
            name = f"the {type(each).__name__} for {known.get(id(weights[0]), 'a weight')}"
            found["scheduler"].update((f"{k} of {name}", _sketch(own[k])) for k in own)
    return found


def _of_scalers() -> dict[str, Any]:
    scalers = (each for each in steps.instances(object) if "GradScaler" in type(each).__name__)
    scales = sorted(each.get_scale() for each in scalers if hasattr(each, "get_scale"))
    return {f"scale {n}": _sketch(each) for n, each in enumerate(scales, 1)}


class Resuming(execution.Tool):
    """Records the state at the first step after a checkpoint, and each step's learning rates."""

    shows_traceback = False

    def __init__(self, job: Job) -> None:
        self.settings = layout.Resuming(**job.settings)
        self.resume(job)
        self.is_recording = self.settings.is_resumed
        self.saved_at: int | None = None
        self.taken_at = -1
        """The step at which a state was last taken from a module or an optimizer."""
        self.loads: list[str] = []
        self.first: dict[str, Any] = {}
        self.state: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        self.rates: list[list[float]] = []
        self.inputs: list[Any] = []
        self.generators: list[list[int]] = []
        self.names: dict[int, str] = {}
        self.stepped: collections.Counter[str] = collections.Counter()
        self.wrapped: set[str] = set()
        self.depth = 0
        seeds.seed(f"{job.process} {self.settings.seed}")
        regions.keep_compiler_out()
        for owner in (torch.nn.Module, torch.optim.Optimizer):
            self._before(owner, "state_dict", self._taking)
            self._before(owner, "load_state_dict", self._loading)
        self._before(torch, "load", self._loading)
        self._watch_modules()

    def resume(self, job: Job) -> None:
        self.out = Path(self.settings.out, job.process)
        self.out.mkdir(parents=True, exist_ok=True)

    def _before(self, owner: Any, name: str, tell: Callable[..., None]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            tell(*args)
            return original(*args, **kwargs)

        replace(execution.PATCHES, owner, name, call)

    def _watch_modules(self) -> None:
        name = "_call_impl" if hasattr(torch.nn.Module, "_wrapped_call_impl") else "__call__"
        original = getattr(torch.nn.Module, name)

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if regions.is_compiling():
                return original(module, *args, **kwargs)
            if not self.depth and torch.is_grad_enabled() and module.training:
                regions.uncompiled(self._forward)([args, kwargs])
            self.depth += 1
            try:
                return original(module, *args, **kwargs)
            finally:
                self.depth -= 1

        replace(execution.PATCHES, torch.nn.Module, name, call)

    def _taking(self, *_: Any) -> None:
        self.taken_at = self.count.steps
        self._watch_writers()

    def _watch_writers(self) -> None:
        for home in (each for each in _WRITERS.keys() - self.wrapped if each in sys.modules):
            self.wrapped.add(home)
            for name in (each for each in _WRITERS[home] if hasattr(sys.modules[home], each)):
                self._before(sys.modules[home], name, self._saving)

    def _saving(self, saved: Any = None, *_: Any) -> None:
        members = saved.values() if isinstance(saved, dict) else [saved]
        is_state = self.taken_at == self.count.steps
        is_state |= any(isinstance(each, torch.nn.Module) for each in members)
        if self.settings.is_resumed or not (is_state and self.count.steps):
            return
        if self.rates:
            self.stop()
        self.saved_at, self.is_recording = self.count.steps, True
        self._forget()

    def _loading(self, source: Any = None, *_: Any) -> None:
        if not self.count.steps:
            self.loads.append(str(source) if isinstance(source, (str, Path)) else "")
            self._forget()

    def _forget(self) -> None:
        """What ran before a save, or before a load, is no part of the steps after it."""
        self.state.clear()
        self.inputs, self.generators = [], [_generators()]

    def _forward(self, given: Any) -> None:
        if not (self.first or self.is_recording):
            self._watch_writers()
            self.first = _of_modules()
        if self.is_recording and not self.rates:
            if "weights" not in self.state:
                self.state.update(_of_modules())
            data = [t for t in tensors_in(given, 3) if t.grad_fn is None and has_values(t)]
            self.inputs += map(_sketch, data[: max(_MOST_INPUTS - len(self.inputs), 0)])

    @contextmanager
    def backward(self, call: steps.Backward) -> Iterator[None]:
        self._forward([])
        yield

    @contextmanager
    def step(self, optimizer: Any) -> Iterator[None]:
        if not self.is_recording:
            yield
            return
        if not self.rates:
            self.names, self.generators = names.names(), [*self.generators[:1], _generators()]
            self.state["scaler"] = _of_scalers()
        weights, unnamed = steps.parameters_of(optimizer), f"{type(optimizer).__name__}'s parameter"
        keys = [self.names.get(id(p), f"{unnamed}[{n}]") for n, p in enumerate(weights)]
        if not self.stepped[keys[0]]:
            for part, found in _of_optimizer(optimizer, self.names).items():
                self.state[part].update(found)
        self.rates.append([float(group.get("lr") or 0) for group in optimizer.param_groups])
        records = list(map(self._record, keys, weights))
        before = [p.detach().clone() for p in weights]
        yield
        for key, record, weight, old in zip(keys, records, weights, before):
            self.stepped[key] += 1
            record["update"] = _sketch(weight.detach() - old)
            layout.append(layout.gradients(self.out, self.stepped[key]), record)
        if max(self.stepped.values()) >= self.settings.steps:
            self.stop()

    def _record(self, name: str, weight: Any) -> dict[str, Any]:
        return {
            "name": name,
            "key": name,
            "shape": list(weight.shape),
            "weights": _sketch(weight),
            "gradient": None if weight.grad is None else _sketch(weight.grad, WIDE),
            "time": len(self.rates),
            "steps_done": self.count.steps,
        }

    def report(self, error: BaseException | None) -> dict[str, Any]:
        return {
            "saved_at": self.saved_at,
            "loads": self.loads,
            "first": self.first,
            "state": self.state,
            "rates": self.rates,
            "inputs": self.inputs,
            "generators": self.generators,
        }


def watch(job: Job) -> execution.Tool:
    return Resuming(job)
