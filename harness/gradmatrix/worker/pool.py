"""The worker's parent: import torch once, then run each task in a child and report on it.

This process must never run backward, a threaded operation or anything on CUDA, nor trigger a
warn-once warning. Each of those would break or change its children.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import shutil
import signal
import sys
import time
import warnings
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable, Generator, Iterator

from gradmatrix.worker import job, noise, processes
from gradmatrix.worker.job import CONTROL, EXPECTED, Record, Settings, Task

# Children would each import these for themselves; `torch._dynamo` alone costs an optimizer 1.6 s.
_LAZY = ("gradmatrix.kit", "numpy.random", "torch.utils.checkpoint", "torch._dynamo")
_IF_USED = {"torchvision": "torchvision", "jvp": "torch._decomp.decompositions_for_jvp"}


def _preload(tasks: list[Task]) -> None:
    sources = {task.source for task in tasks}
    wanted = [name for word, name in _IF_USED.items() if any(word in text for text in sources)]
    gc.disable()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module("torch")
        for name in (*_LAZY, *wanted):
            with suppress(Exception):
                importlib.import_module(name)
        # Last, because it seeds the generators, which an import might draw from.
        importlib.import_module("gradmatrix.worker.child")
    gc.freeze()
    gc.enable()


def _after_second(task: Task, first: Record, second: Record) -> Record:
    """If measuring a variant's rounding fails, its first record says that it was not measured."""
    if task.function == EXPECTED:
        return second
    return {**first, **{key: second[key] for key in ("tensors", "detail") if "tensors" in second}}


def _outcomes(
    folder: Path,
    settings: Settings,
    tasks: list[Task],
    abandoned: Callable[[], bool],
    beat: Callable[[], None] = lambda: None,
) -> Generator[tuple[Task, Record], None, None]:
    """Run every task after the one it follows, and yield each as it ends."""
    followers = defaultdict(list)
    for task in tasks:
        followers[task.after].append(task)
    ready = deque(followers[None])
    running: list[processes.Child] = []
    first: dict[int, Record] = {}
    try:
        while (ready or running) and not abandoned():
            beat()
            while len(running) < settings.jobs:
                gpu_full = sum(c.task.device != "cpu" for c in running) >= settings.gpu_jobs
                chosen = next((t for t in ready if t.device == "cpu" or not gpu_full), None)
                if chosen is None:
                    break
                ready.remove(chosen)
                running.append(processes.start(chosen, settings, folder))
            processes.pause()
            for child in list(running):
                record = processes.collect(child, settings)
                if record is None:
                    continue
                running.remove(child)
                processes.kill_orphans(spare=running)
                if record.pop("again", False):
                    first[child.task.number] = record
                    ready.appendleft(replace(child.task, again=True))
                    continue
                if child.task.again:
                    record = _after_second(child.task, first.pop(child.task.number), record)
                if child.task.function != CONTROL or record["outcome"] == "returned":
                    # In front, so that a case is finished, and cached, before the next begins.
                    ready.extendleft(reversed(followers[child.task.number]))
                yield child.task, record
    finally:
        for child in running:
            processes.kill(child)
        processes.kill_orphans(spare=[])


def _events(outcomes: Iterator[tuple[Task, Record]]) -> Iterator[Record]:
    controls: dict[str, Record] = {}
    references: dict[int | None, Record] = {}
    for task, record in outcomes:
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
    abandoned = processes.prepare_parent(events.fileno())
    settings, tasks = job.load(folder / "job.json")
    settings = replace(settings, fork=settings.fork and hasattr(os, "fork"))
    if settings.fork:
        _preload(tasks)
    processes.listen()
    last = time.monotonic()

    def beat() -> None:
        """An event with no task, so that the controller saves even while a child hangs."""
        nonlocal last
        if time.monotonic() - last > 1:
            last = time.monotonic()
            print(json.dumps({"task": None}), file=events, flush=True)

    outcomes = _outcomes(folder, settings, tasks, abandoned, beat)
    try:
        with suppress(BrokenPipeError):
            for event in _events(outcomes):
                print(json.dumps(event), file=events, flush=True)
    finally:
        outcomes.close()
        if abandoned():
            shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
