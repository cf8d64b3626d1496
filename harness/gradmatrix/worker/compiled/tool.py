"""The checks of compiled code as a tool of the script runner, without those of `diagnose`."""

from __future__ import annotations

import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, ContextManager, Iterator

import torch

from gradmatrix.worker.compiled import trace
from gradmatrix.worker.compiled.account import Way
from gradmatrix.worker.compiled.graphs import Graphs
from gradmatrix.worker.observe import seeds, steps
from gradmatrix.worker.script import execution
from gradmatrix.worker.script.job import Job


def drafts_of(job: Job) -> Path | None:
    """The folder for what is to become a case, if the user asked for cases."""
    return Path(job.settings["drafts"]) if job.settings.get("drafts") else None


def traced(job: Job, graphs: Graphs, undo: ExitStack) -> trace.Trace:
    graphs.drafts = drafts_of(job)
    found = trace.Trace(Way(job.settings["way"]), job.settings.get("closely", False))
    found.is_paused = lambda: graphs.judging
    found.install(undo)
    if hasattr(torch, "compile"):
        seeds.seed(job.process)
    return found


def fields(traced: trace.Trace, graphs: Graphs) -> dict[str, Any]:
    """The part of a report that `runner/compiled.py` reads."""
    return {
        "compiled": {
            "called": traced.called,
            "events": traced.events,
            "values": traced.values,
            "differences": list(map(asdict, graphs.differences)),
            "unchecked": list(map(asdict, graphs.unchecked())),
            "graphs": graphs.judged,
            "exact": graphs.exact,
            "in_half": graphs.in_half,
        }
    }


class _Tool(execution.Tool):
    """Traces one run of a script, and at its end compares its compiled graphs with eager mode."""

    shows_traceback = False

    def __init__(self, job: Job) -> None:
        self.deadline = time.monotonic() + job.timeout
        self.graphs = Graphs(same_draws=True)
        self.trace = traced(job, self.graphs, execution.PATCHES)
        if self.trace.way is Way.COMPILED:
            self.graphs.install(execution.PATCHES)

    def backward(self, call: steps.Backward) -> ContextManager[object]:
        return self.trace.backward(call)

    def reports(self, error: BaseException | None) -> Iterator[dict[str, Any]]:
        yield fields(self.trace, self.graphs)
        # At a timeout the script is still running, and must not share torch with a replay.
        if time.monotonic() < self.deadline:
            for _ in self.graphs.judge(self.deadline):
                yield fields(self.trace, self.graphs)


def watch(job: Job) -> execution.Tool:
    return _Tool(job)
