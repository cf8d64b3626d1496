"""The worker's parent: import torch once, then run each task in a child and report on it.

This process must never run backward, a threaded operation or anything on CUDA, nor trigger a
warn-once warning. Each of those would break or change its children.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Generator, Iterator, Tuple

from gradmatrix.worker import processes
from gradmatrix.worker.case import children, job, noise, preloading
from gradmatrix.worker.case.job import CONTROL, EXPECTED, Record, Settings, Task

Outcome = Tuple[Task, Record]


class _Schedule:
    """Which task may run next, and which records may be told.

    A task may ask to run `again`: a variant, to measure its rounding. An `expected` that is to be
    repeated runs again only if no variant agrees with it, and its variants' records wait for that.
    """

    def __init__(self, tasks: list[Task]) -> None:
        self.followers: dict[int | None, list[Task]] = defaultdict(list)
        for task in sorted(tasks, key=preloading.compiles):
            self.followers[task.after].append(task)
        self.ready = deque(self.followers[None])
        self.first: dict[int, Record] = {}
        self.doubted: dict[int | None, tuple[Task, list[Outcome]]] = {}

    def _reference(self, task: Task, record: Record) -> list[Outcome]:
        if task.again:
            return [(task, record), *self.doubted.pop(task.number)[1]]
        if task.repeat and record["outcome"] == "returned":
            self.doubted[task.number] = (task, [])
        return [(task, record)]

    def _variant(self, task: Task, record: Record) -> list[Outcome]:
        if record.pop("again", False):
            self.first[task.number] = record
            self.ready.appendleft(replace(task, again=True))
            return []
        if task.again:
            # If the measuring failed, the first record says that rounding was not measured.
            settled = {key: record[key] for key in ("tensors", "detail") if "tensors" in record}
            record = {**self.first.pop(task.number), **settled}
        agrees = record.pop("agrees", False)
        if task.after not in self.doubted:
            return [(task, record)]
        reference, held = self.doubted[task.after]
        held.append((task, record))
        if agrees:
            return self.doubted.pop(task.after)[1]
        if len(held) == len(self.followers[task.after]):
            self.ready.appendleft(replace(reference, again=True))
        return []

    def finish(self, task: Task, record: Record) -> list[Outcome]:
        if not task.again and (task.function != CONTROL or record["outcome"] == "returned"):
            # In front, so that a case is finished, and cached, before the next begins.
            self.ready.extendleft(reversed(self.followers[task.number]))
        return (self._reference if task.function == EXPECTED else self._variant)(task, record)


def _outcomes(
    folder: Path, settings: Settings, tasks: list[Task]
) -> Generator[Outcome | None, None, None]:
    """Run every task after the one it follows, and yield each as it ends.

    It also yields None once a second, so that the controller saves even while a child hangs.
    """
    schedule = _Schedule(tasks)
    running: list[children.Child] = []
    learnt: set[str] = set()
    last_beat = time.monotonic()
    try:
        while (schedule.ready or running) and not processes.is_abandoned():
            if time.monotonic() - last_beat > 1:
                last_beat = time.monotonic()
                yield None
            while len(running) < settings.jobs:
                gpu_full = sum(c.task.device != "cpu" for c in running) >= settings.gpu_jobs
                chosen = next(
                    (t for t in schedule.ready if t.device == "cpu" or not gpu_full), None
                )
                if chosen is None:
                    break
                schedule.ready.remove(chosen)
                if settings.fork and not chosen.layer:
                    preloading.before(chosen, sorted(learnt))
                running.append(children.start(chosen, settings, folder))
            children.pause()
            for child in list(running):
                record = children.collect(child, settings)
                if record is not None:
                    running.remove(child)
                    processes.kill_orphans(spare=[other.pid for other in running])
                    learnt.update(record.pop("loaded", ()))
                    yield from schedule.finish(child.task, record)
    finally:
        for child in running:
            children.kill(child)
        processes.kill_orphans()


def _events(outcomes: Iterator[Outcome | None]) -> Iterator[Record]:
    controls: dict[str, Record] = {}
    references: dict[int | None, Record] = {}
    for outcome in outcomes:
        if outcome is None:
            yield {"task": None}
            continue
        task, record = outcome
        if task.function == EXPECTED:
            references[task.number] = record
            continue
        if task.function == CONTROL:
            controls[task.device] = record
        else:
            noise.mark(record["warnings"], controls[task.device]["warnings"])
            reference = references.get(task.after)
            if reference and reference["outcome"] != "returned":
                record["reference"] = reference
        yield {"task": task.number, **record}


def main(folder: Path) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    events = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    processes.adopt_orphans()
    settings, tasks = job.load(folder / "job.json")
    settings = replace(settings, fork=settings.fork and hasattr(os, "fork"))
    if settings.fork:
        preloading.begin(tasks)
    children.listen(events.fileno())
    outcomes = _outcomes(folder, settings, tasks)
    try:
        with suppress(BrokenPipeError):
            for event in _events(outcomes):
                print(json.dumps(event), file=events, flush=True)
    finally:
        outcomes.close()
        if processes.is_abandoned():
            shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
