"""The pool of trials: many to a process, and another process after a crash or a hang.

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
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any, Callable, Generator, Iterable, NoReturn, Sequence

from gradmatrix.worker import accelerators, processes
from gradmatrix.worker.case.job import Record, Settings
from gradmatrix.worker.probes.probe import Outcome, Place, Result

_SMALLEST_BATCH, _REPEATS = 40, 20
_STARTING, _PREPARING = -1, -2
"""What stands for the slot while a child is at no trial."""


class UnavailableError(Exception):
    """This environment cannot run the trials. The message says why."""


@dataclass
class Item:
    """One form of an operator, or one recorded call, with what the pool has learnt about it."""

    name: str
    number: int
    text: str = ""
    deaths: dict[Place, Result] = field(default_factory=dict)
    """The trials that an earlier process did not survive."""
    suspects: list[Place] = field(default_factory=list)
    """After a crash, the trials up to it. Each is tried alone, from the last, until one crashes."""
    unexplained: dict[Place, Result] = field(default_factory=dict)
    """That crash, as it is recorded if none does."""
    unaided: set[Place] = field(default_factory=set)
    """The trials in which an accelerator is no longer compared with the CPU."""
    alone: bool = False
    """Whether it is left out when others are prepared together."""
    too_slow: bool = False
    """Whether preparing it ran out of time."""

    def died(self, deaths: dict[Place, Result], device: str) -> None:
        """The CPU's kernel may be to blame, so an accelerator gets a second try without it."""
        self.suspects = []
        if device == "cpu" or deaths.keys() <= self.unaided:
            self.deaths.update(deaths)
        self.unaided.update(deaths)


@dataclass(frozen=True)
class Work:
    """What a pool is to do with its items. Only `examine` must be overridden."""

    device: str
    settings: Settings

    @property
    def batch(self) -> int:
        """The most items for one process. Without fork, or on a GPU, starting one takes seconds."""
        return 100 if self.settings.fork and self.device == "cpu" else 400

    @property
    def together(self) -> int:
        """How many items `prepare` takes at a time. With 0 it is never called."""
        return 0

    def preload(self) -> None:
        """In the parent, import what every child would otherwise import for itself."""

    def start(self) -> None:
        """Set up each child process, before its first item."""

    def require(self) -> None:
        """Raise UnavailableError if the work cannot run here. One child asks, before all items."""

    def prepare(self, items: Sequence[Item], begin: Callable[[Item], None]) -> None:
        """Do work that these items share. `begin` hears of each one that it turns to."""

    def examine(self, item: Item, begin: Callable[[Place], None]) -> Record:
        """Run the item's trials. `begin` hears of each."""
        raise NotImplementedError

    def places(self, item: Item) -> Iterable[Place]:
        """The item's trials, if it has several, of which one may damage the memory of the next."""
        return ()

    def repeat(self, item: Item, at: Place) -> None:
        """Run one of those."""


@dataclass
class _Child:
    """A running process of the pool, the items that it has left, and when it last advanced."""

    process: Any
    pipe: Connection
    place: Any
    """Shared memory: the slot and the trial that it is at."""
    items: deque[Item]
    fresh: bool
    """Whether it has touched only its first item, so that nothing else can have damaged it."""
    last: tuple[int, ...] = ()
    since: float = field(default_factory=time.monotonic)


def _serve(work: Work, items: list[Item], pipe: Connection, place: Any) -> NoReturn:
    """Examine the items in a child process. With none, report on the environment."""
    processes.end_with_parent()
    warnings.simplefilter("ignore")
    import numpy

    from gradmatrix.worker import devices
    from gradmatrix.worker.case import control

    device = work.device

    def begin(at: Place) -> None:
        # A failed assertion in a kernel leaves a GPU unusable, which must count as a crash.
        devices.wait(device)
        place[:] = at

    gc.disable()
    numpy.seterr(all="ignore")
    os.environ.update(accelerators.HIDING if device == "cpu" else {})
    try:
        control.prepare(device, work.settings.threads)
        if device != "cpu":
            devices.start(device)
        work.start()
        if not items:
            environment = control.run(device)
            work.require()
            pipe.send({"environment": environment})
    except (devices.DeviceError, UnavailableError) as error:
        pipe.send({"unavailable": str(error)})
        os._exit(0)
    if device == "cpu":
        processes.limit_memory(work.settings.memory)
    if items and items[0].suspects:
        begin(items[0].suspects[-1])
        # A write out of bounds may take a few allocations to be noticed.
        for _ in range(_REPEATS):
            work.repeat(items[0], items[0].suspects[-1])
        devices.wait(device)
        os._exit(0)
    waiting, prepared = deque(items), 0
    while waiting:
        if work.together and prepared <= 0 and not waiting[0].alone:
            some = [each for each in list(waiting)[: work.together] if not each.alone]
            work.prepare(some, lambda each: begin((_PREPARING, waiting.index(each))))
            prepared = work.together
        record = work.examine(waiting[0], begin)
        devices.wait(device)
        gc.collect(0)
        item, prepared = waiting.popleft(), prepared - 1
        pipe.send({"name": item.name, "number": item.number, **record})
    os._exit(0)


def _start(work: Work, items: list[Item]) -> _Child:
    context: Any = multiprocessing.get_context("fork" if work.settings.fork else "spawn")
    ours, theirs = context.Pipe(duplex=False)
    place = context.RawArray("i", [_STARTING, 0])
    process = context.Process(target=_serve, args=(work, items, theirs, place))
    process.start()
    theirs.close()
    fresh = not (work.together and items) or items[0].alone
    return _Child(process, ours, place, deque(items), fresh)


def _is_stuck(child: _Child, settings: Settings) -> bool:
    now = (len(child.items), *child.place)
    if now != child.last:
        child.last, child.since = now, time.monotonic()
    limit = processes.STARTUP_LIMIT if child.place[0] == _STARTING else settings.timeout
    return time.monotonic() - child.since > limit


def _blame(work: Work, item: Item, at: Place, status: int) -> None:
    """A fresh process ended there. Memory that one trial damages may kill it in a later one."""
    death = {at: Result(Outcome.CRASHES, processes.death(status))}
    if not item.suspects:
        item.unexplained = death
        item.suspects = [p for p in work.places(item) if p <= at and p not in item.deaths]
        if not item.suspects:
            item.died(death, work.device)
    elif status or len(item.suspects) == 1:
        item.died(death if status else item.unexplained, work.device)
    else:
        item.suspects.pop()


def _end(work: Work, child: _Child, stuck: bool) -> list[list[Item]]:
    """The batches that remain of its work."""
    child.process.join(0 if stuck else 5)
    child.process.kill()
    child.process.join()
    child.pipe.close()
    if not child.items:
        return []
    item, at, status = child.items[0], (child.place[0], child.place[1]), child.process.exitcode
    if at[0] == _STARTING:
        sys.exit(f"{item.name} failed outside any probe: {processes.death(status)}")
    item = child.items[at[1]] if at[0] == _PREPARING else item
    item.alone = True
    if at[0] == _PREPARING:
        item.too_slow = stuck
    elif stuck:
        hang = Result(Outcome.TIMEOUT, f"still running after {work.settings.timeout:g} s")
        item.died({at: hang}, work.device)
    elif child.fresh:
        _blame(work, item, at, status)
    return [list(child.items)]


def _jobs(work: Work) -> int:
    settings = work.settings
    return settings.jobs if work.device == "cpu" else min(settings.jobs, settings.gpu_jobs)


def _records(work: Work, queue: deque[list[Item]]) -> Generator[Record | None, None, None]:
    """Each item's record as it ends, and None now and then."""
    running: list[_Child] = []
    try:
        while queue or running:
            while queue and len(running) < _jobs(work):
                running.append(_start(work, queue.popleft()))
            ready = wait([child.pipe for child in running], 0.5)
            for child in list(running):
                stuck = child.pipe not in ready and _is_stuck(child, work.settings)
                try:
                    if child.pipe in ready:
                        yield child.pipe.recv()
                        child.items = deque(list(child.items)[1:])
                        child.fresh = False
                    if not stuck:
                        continue
                except (EOFError, OSError):
                    pass
                running.remove(child)
                queue.extendleft(_end(work, child, stuck))
            if not ready:
                yield None
    finally:
        for child in running:
            child.process.kill()


def run(work: Work, items: list[Item]) -> NoReturn:
    """Print a line of JSON for the environment, and one for each item."""
    events = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    # Several batches for each process, so that they all end at about the same time.
    shares = 4 * _jobs(work) if _jobs(work) > 1 else 1
    size = min(work.batch, max(_SMALLEST_BATCH, len(items) // shares))
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    if work.settings.fork:
        warnings.simplefilter("ignore")
        from gradmatrix.worker.case import control  # noqa: F401

        work.preload()
        gc.freeze()
    no_items: list[list[Item]] = [[]]
    for queue in (no_items, batches):
        records = _records(work, deque(queue))
        for record in records:
            if processes.is_abandoned():
                records.close()
                os._exit(0)
            print(json.dumps({"task": None, **(record or {})}), file=events, flush=True)
            if record and "unavailable" in record:
                os._exit(0)
    os._exit(0)
