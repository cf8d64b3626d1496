"""The recorder as a tool of the script runner: what each backward pass makes of the calls."""

from __future__ import annotations

import functools
import json
import os
import sys
from contextlib import contextmanager
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, Iterator

import torch

from gradmatrix.worker.calls import layout, marks, naming
from gradmatrix.worker.calls.lines import Lines
from gradmatrix.worker.calls.passes import Passes
from gradmatrix.worker.calls.recorder import FULL, Recorder
from gradmatrix.worker.observe import captures, graph, places, regions, steps
from gradmatrix.worker.observe.interception import Interceptor
from gradmatrix.worker.observe.patches import Patches
from gradmatrix.worker.script import execution
from gradmatrix.worker.script.job import Job
from gradmatrix.worker.script.unchecked import Part

_VIEWS = (".T", ".mT", ".H", ".mH", ".real", ".imag")
"""The attributes through which a gradient passes."""
_FUNCTION = "it is a custom Function, whose code cannot be taken to another release"
_UNSEEN = (
    "backward reaches it from this line, but it was made out of sight, as in TorchScript or C++"
)


def _folder(job: Job) -> Path:
    folder = Path(job.settings["out"], job.process)
    folder.mkdir(exist_ok=True)
    return folder


class _Tool(execution.Tool):
    """Watches a script to record its differentiable calls, and the lines that run."""

    def __init__(self, job: Job) -> None:
        self.count = steps.Count()
        self.recorder = Recorder(_folder(job), job.settings["limit"], lambda: self.count.steps)
        self.lines, self.compiled, self.pid = Lines(), False, os.getpid()
        self.unchecked: dict[Part, None] = {}
        self.optimizers: dict[str, list[str]] = {}
        """The implementations that each may use, named as the sweep's checks are."""
        self.passes = Passes(self.recorder)
        self.recorder.sites.install()
        interceptor = Interceptor(self._tap, lambda: self.recorder.here.busy, also=_VIEWS)
        interceptor.show_python_functions()
        interceptor.show_custom_backwards()
        interceptor.install(execution.PATCHES, self.unchecked.setdefault, self._without_compiler())
        self.lines.start()

    def _is_reported(self) -> bool:
        """False in a DataLoader's worker, and in a rank whose recording would not be read."""
        grouped = getattr(torch.distributed, "is_initialized", bool)()
        return os.getpid() == self.pid and not (grouped and torch.distributed.get_rank())

    def _without_compiler(self) -> Patches:
        """Have `torch.compile` compile nothing, and note that it was asked to."""
        if not hasattr(torch, "compile"):
            return []
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
        original = torch.compile

        @functools.wraps(original)
        def noted(model: Any = None, **named: Any) -> Any:
            # Without a model it gives a decorator, which comes back here.
            if not (model is None or named.get("disable")):
                self._compile(sys._getframe(1))
            return original(model, **named)

        return [(torch, "compile", noted)]

    def _compile(self, caller: FrameType) -> None:
        """`cond`, `scan` and `flex_attention` compile the function that they are given."""
        frames = places.stack(caller)
        if tracers := [
            *takewhile(lambda f: places.module_of(f).startswith(regions.TRACERS), frames)
        ]:
            name = f"{places.module_of(tracers[-1])}.{tracers[-1].f_code.co_name}"
            self.recorder.leave_out(name, "it takes a function, which torch traces", places.here())
        else:
            self.compiled = True

    def _tap(self, name: str, function: Any, args: Any, kwargs: Any, dotted: str) -> Any:
        if name.endswith("=") or not self._is_reported():
            return function(*args, **kwargs)
        return self.recorder.tap(dotted or naming.name_of(function), function, args, kwargs)

    def resume(self, job: Job) -> None:
        sites, self.pid = self.recorder.sites, os.getpid()
        self.recorder = Recorder(_folder(job), job.settings["limit"], self.recorder.step)
        self.recorder.sites, self.passes = sites, Passes(self.recorder)

    def captured(self) -> None:
        self.unchecked[Part.here(captures.UNSEEN)] = None

    @contextmanager
    def backward(self, call: steps.Backward) -> Iterator[None]:
        recorder = self.recorder
        if not self._is_reported():
            yield
            return
        # The backward passes inside `torch.func` make nodes of torch's own operators.
        unseen = marks.unwatched(graph.roots(call.outputs), built_in_too=not recorder.transformed)
        for name, custom, place in unseen:
            recorder.leave_out(name, _FUNCTION if custom else _UNSEEN, place or places.here())
        with self.passes.backward(call):
            yield

    @contextmanager
    def step(self, optimizer: Any) -> Iterator[None]:
        groups = getattr(optimizer, "param_groups", ())
        chosen = [way for way in ("fused", "foreach") if any(group.get(way) for group in groups)]
        by_default = ["loop", "foreach"] if self.recorder.devices - {"cpu"} else ["loop"]
        for kind in type(optimizer).__mro__:
            if kind.__module__.startswith("torch.optim"):
                self.optimizers[f"torch.optim.{kind.__name__}"] = chosen or by_default
        yield

    def report(self, error: BaseException | None) -> dict[str, Any]:
        recorder = self.recorder
        (recorder.store.folder / layout.LINES).write_text(json.dumps(self.lines.listed()))
        return {
            "size": recorder.store.written,
            "full": any(each.reason == FULL for each in recorder.left_out),
            "left_out": list(map(asdict, recorder.left_out)),
            "traced": recorder.sites.traced,
            "compiled": self.compiled,
            "unchecked": list(map(asdict, self.unchecked)),
            "optimizers": self.optimizers,
            "devices": sorted(recorder.devices),
        }


def watch(job: Job) -> execution.Tool:
    return _Tool(job)
