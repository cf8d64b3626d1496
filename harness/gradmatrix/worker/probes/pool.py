"""The runner: many probes to a process, and another process after a crash or a hang.

The parent imports torch for its children, and like the pool of cases it never runs backward.
"""

from __future__ import annotations

import gc
import json
import multiprocessing
import os
import sys
import time
import warnings
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Generator, NoReturn

from gradmatrix.worker import accelerators, processes
from gradmatrix.worker.case import job
from gradmatrix.worker.case.job import Settings
from gradmatrix.worker.probes import plan
from gradmatrix.worker.probes.probe import DERIVATIVES, Outcome, Place, Result, Trial

_BATCH, _SLOW_START_BATCH = 100, 400
"""Forms to a process. On an accelerator, and without fork, starting one takes seconds."""
_SMALLEST_BATCH, _REPEATS = 40, 20


@dataclass
class _Form:
    operator: str
    number: int
    text: str
    deaths: dict[Place, Result] = field(default_factory=dict)
    suspects: list[tuple[Place, Trial]] = field(default_factory=list)
    """After a crash, the trials up to it. Each is tried alone, from the last, until one crashes."""
    unexplained: dict[Place, Result] = field(default_factory=dict)
    """That crash, as it is recorded if none does."""
    unaided: set[Place] = field(default_factory=set)
    """The trials in which an accelerator is no longer compared with the CPU."""

    def died(self, deaths: dict[Place, Result], device: str) -> None:
        """The CPU's kernel may be to blame, so an accelerator gets a second try without it."""
        self.suspects = []
        if device == "cpu" or deaths.keys() <= self.unaided:
            self.deaths.update(deaths)
        self.unaided.update(deaths)


@dataclass
class _Child:
    process: Any
    pipe: Connection
    place: Any
    """Shared memory: the slot and the trial that it is at. The slot is -1 until it starts."""
    forms: deque[_Form]
    fresh: bool = True
    """Whether it is still at its first form, so that nothing else can have damaged it."""
    last: tuple[int, ...] = ()
    since: float = field(default_factory=time.monotonic)


def _serve(
    forms: list[_Form], device: str, settings: Settings, pipe: Connection, place: Any
) -> NoReturn:
    """With no forms, it reports on the environment."""
    processes.end_with_parent()
    warnings.simplefilter("ignore")
    import numpy

    from gradmatrix.worker import devices
    from gradmatrix.worker.case import control
    from gradmatrix.worker.probes import examine

    def begin(at: Place) -> None:
        # A failed assertion in a kernel leaves a GPU unusable, which must count as a crash.
        devices.wait(device)
        place[:] = at

    gc.disable()
    numpy.seterr(all="ignore")
    os.environ.update(accelerators.HIDING if device == "cpu" else {})
    try:
        control.prepare(device, settings.threads)
        if device != "cpu":
            devices.start(device)
        if not forms:
            pipe.send({"environment": control.run(device)})
    except devices.DeviceError as error:
        pipe.send({"unavailable": str(error)})
        os._exit(0)
    if device == "cpu":
        processes.limit_memory(settings.memory)
    if forms and forms[0].suspects:
        at, trial = forms[0].suspects[-1]
        begin(at)
        # A write out of bounds may take a few allocations to be noticed.
        for _ in range(_REPEATS):
            examine.judge(trial, device, at in forms[0].unaided)
        devices.wait(device)
        os._exit(0)
    for form in forms:
        record = examine.examine(form.operator, form.text, device, form.deaths, form.unaided, begin)
        devices.wait(device)
        gc.collect(0)
        pipe.send({"operator": form.operator, "form": form.number, **record})
    os._exit(0)


def _start(forms: list[_Form], device: str, settings: Settings) -> _Child:
    context: Any = multiprocessing.get_context("fork" if settings.fork else "spawn")
    ours, theirs = context.Pipe(duplex=False)
    place = context.RawArray("i", [-1, 0])
    process = context.Process(target=_serve, args=(forms, device, settings, theirs, place))
    process.start()
    theirs.close()
    return _Child(process, ours, place, deque(forms))


def _is_stuck(child: _Child, settings: Settings) -> bool:
    now = (len(child.forms), *child.place)
    if now != child.last:
        child.last, child.since = now, time.monotonic()
    limit = processes.STARTUP_LIMIT if child.place[0] < 0 else settings.timeout
    return time.monotonic() - child.since > limit


def _blame(form: _Form, at: Place, status: int, device: str) -> None:
    """A fresh process ended there. Memory that one trial damages may kill it in a later one."""
    death = {at: Result(Outcome.CRASHES, processes.death(status))}
    if not form.suspects:
        form.unexplained = death
        form.suspects = [
            ((number, n), trial)
            for number, slot in enumerate(plan.slots(form.operator))
            for n, trial in enumerate(plan.trials(form.operator, form.text, slot))
            if (number, n) <= at and (number, n) not in form.deaths
        ]
    elif status or len(form.suspects) == 1:
        form.died(death if status else form.unexplained, device)
    else:
        form.suspects.pop()


def _end(child: _Child, stuck: bool, device: str, settings: Settings) -> list[list[_Form]]:
    """The batches that remain of its work."""
    child.process.join(0 if stuck else 5)
    child.process.kill()
    child.process.join()
    child.pipe.close()
    if not child.forms:
        return []
    form, at, status = child.forms[0], (child.place[0], child.place[1]), child.process.exitcode
    if at[0] < 0:
        sys.exit(f"{form.operator} failed outside any probe: {processes.death(status)}")
    if stuck:
        hang = Result(Outcome.TIMEOUT, f"still running after {settings.timeout:g} s")
        form.died({at: hang}, device)
    elif child.fresh:
        _blame(form, at, status, device)
    return [list(child.forms)]


def _jobs(device: str, settings: Settings) -> int:
    return settings.jobs if device == "cpu" else min(settings.jobs, settings.gpu_jobs)


def _records(
    queue: deque[list[_Form]], device: str, settings: Settings
) -> Generator[Any, None, None]:
    """Each form's record as it ends, and None now and then."""
    jobs = _jobs(device, settings)
    running: list[_Child] = []
    try:
        while queue or running:
            while queue and len(running) < jobs:
                running.append(_start(queue.popleft(), device, settings))
            ready = wait([child.pipe for child in running], 0.5)
            for child in list(running):
                stuck = child.pipe not in ready and _is_stuck(child, settings)
                try:
                    if child.pipe in ready:
                        yield child.pipe.recv()
                        child.forms = deque(list(child.forms)[1:])
                        child.fresh = False
                    if not stuck:
                        continue
                except (EOFError, OSError):
                    pass
                running.remove(child)
                queue.extendleft(_end(child, stuck, device, settings))
            if not ready:
                yield None
    finally:
        for child in running:
            child.process.kill()


def _preload() -> None:
    """What torch would otherwise import, or compile, again in every child."""
    warnings.simplefilter("ignore")
    from gradmatrix.worker.case import control  # noqa: F401
    from gradmatrix.worker.probes import examine, oracles  # noqa: F401

    with suppress(Exception):
        import torch._dynamo  # noqa: F401
    for derivative in DERIVATIVES:
        oracles.offered(derivative)
    gc.freeze()


def main(folder: Path) -> NoReturn:
    events = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    abandoned = processes.abandonment()
    work = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    settings, device = job.Settings(**work["settings"]), work["device"]
    listed = work["operators"].items()
    forms = [_Form(name, n, text) for name, texts in listed for n, text in enumerate(texts)]
    size = _BATCH if settings.fork and device == "cpu" else _SLOW_START_BATCH
    # Several batches for each process, so that they all end at about the same time.
    size = min(size, max(_SMALLEST_BATCH, len(forms) // (4 * _jobs(device, settings))))
    batches = [forms[start : start + size] for start in range(0, len(forms), size)]
    if settings.fork:
        _preload()
    control: list[list[_Form]] = [[]]
    for queue in (control, batches):
        records = _records(deque(queue), device, settings)
        for record in records:
            if abandoned():
                records.close()
                os._exit(0)
            print(json.dumps({"task": None, **(record or {})}), file=events, flush=True)
            if record and "unavailable" in record:
                os._exit(0)
    os._exit(0)
