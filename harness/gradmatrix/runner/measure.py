"""The cells of one target: which are known already, measuring the rest, and judging them all."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path

import msgspec
from packaging.version import Version

from gradmatrix import results
from gradmatrix.corpus.case import Case
from gradmatrix.credentials import hidden_in
from gradmatrix.errors import GradmatrixError, UnavailableError
from gradmatrix.observation import Observation, Outcome
from gradmatrix.releases import build, layers
from gradmatrix.releases.uv import UvError
from gradmatrix.results import FORMAT, CaseRecord, Cell, Environment, Pool, Sheet, renewal
from gradmatrix.runner import cache, drive, gpu
from gradmatrix.runner.request import Request
from gradmatrix.runner.targets import Target
from gradmatrix.verdict import judge
from gradmatrix.worker.case import job
from gradmatrix.worker.case.job import CONTROL, CPU_ONLY, EXPECTED, Record, Task

NOT_REACHED = Observation(Outcome.UNAVAILABLE, "the run was stopped before it came to this cell")


@dataclass
class Column:
    """A target's cells on one device, filled in as they become known."""

    target: Target
    device: str
    cases: Sequence[Case]
    log: cache.Log
    pool: Pool
    environment: Environment | None = None
    seen: dict[tuple[str, str], Observation] = field(default_factory=dict)
    cached: int = 0
    resumed: Environment | None = None
    here: Environment | None = None
    """That of the cells which this run measures. `environment` covers the resumed ones too."""

    def pending(self) -> list[tuple[Case, str]]:
        cells = ((case, variant) for case in self.cases for variant in case.variants)
        return [(case, variant) for case, variant in cells if (case.id, variant) not in self.seen]

    def note(self, case: Case, variant: str, observation: Observation) -> None:
        self.seen[case.id, variant] = self.pool.setdefault(observation, observation)

    def give_up(self, reason: str) -> None:
        for case, variant in self.pending():
            self.note(case, variant, Observation(Outcome.UNAVAILABLE, reason))

    def sheet(self) -> Sheet:
        torch = str(self.target)
        cells = [
            Cell.judged(case, v, torch, self.device, self.seen.get((case.id, v), NOT_REACHED))
            for case in self.cases
            for v in case.variants
        ]
        records = {case.id: CaseRecord.of(case) for case in self.cases}
        return Sheet(FORMAT, torch, self.device, self.environment, records, cells)


def _resume(column: Column, path: Path) -> None:
    if not path.exists():
        return
    sheet = results.read(path)
    earlier = {(cell.case, cell.variant): cell for cell in sheet.cells}
    for case, variant in column.pending():
        cell = earlier.get((case.id, variant))
        if not (cell and cache.is_known(case) and cache.is_lasting(cell.verdict, cell.observation)):
            continue
        if seen := renewal.observation(cell.observation, sheet.cases[case.id], case):
            column.note(case, variant, seen)
            column.environment = column.resumed = sheet.environment
            column.cached += 1


def plan(
    target: Target,
    device: str,
    cases: Sequence[Case],
    request: Request,
    pool: Pool,
    resume: Path | None,
) -> Column:
    """A column with all that is known without an environment."""
    column = Column(
        target, device, cases, cache.log_for(target.name, device, request.settings), pool
    )
    if reason := gpu.why_not(device, isinstance(target.source, Path)):
        column.give_up(reason)
    entries = {} if request.no_cache else column.log.read()
    if resume:
        _resume(column, results.path_of(resume, str(target), device))
    for case, variant in column.pending():
        entry = entries.get(cache.key(case, variant)) if cache.is_known(case) else None
        if case.problem:
            column.note(case, variant, Observation(Outcome.FAULTY, case.problem))
        elif entry and entry.seconds <= request.timeout and (seen := entry.renewed(case)):
            column.note(case, variant, seen)
            column.environment = entry.environment.joined(column.resumed)
            column.cached += 1
        elif need := case.unmet_need(variant, target.version):
            column.note(case, variant, Observation(Outcome.SKIPPED, f"needs {need}"))
        elif device != "cpu" and case.topic and case.settings.cpu_only:
            column.note(case, variant, Observation(Outcome.SKIPPED, CPU_ONLY))
    return column


def _tasks(
    columns: Sequence[Column], layer: Callable[[tuple[str, ...]], Path | None]
) -> list[tuple[Task, Column, Case | None]]:
    """The pending cells, but for those whose packages `layer` puts off by giving None."""
    found: list[tuple[Task, Column, Case | None]] = []

    def add(column: Column, case: Case, function: str, after: int) -> int:
        packages = case.settings.packages_of(function)
        task = Task(
            len(found),
            function,
            column.device,
            after,
            str(case.path),
            case.source,
            case.settings.rtol,
            volatile=function in case.settings.volatile,
            layer=str(layer(packages)) if packages else None,
            script=case.is_script,
            # Every release has repeated the answer of a published case.
            repeat=not cache.is_known(case),
        )
        found.append((task, column, case))
        return task.number

    for column in filter(Column.pending, columns):
        control = len(found)
        found.append((Task(control, CONTROL, column.device), column, None))
        for case, cells in groupby(column.pending(), key=lambda cell: cell[0]):
            before = control if case.is_script else None
            for _, variant in cells:
                try:
                    wanted = filter(None, map(case.settings.packages_of, (EXPECTED, variant)))
                    if all(map(layer, wanted)):
                        before = add(column, case, EXPECTED, control) if before is None else before
                        add(column, case, variant, before)
                except UnavailableError as error:
                    column.note(case, variant, Observation(Outcome.UNAVAILABLE, str(error)))
        if len(found) == control + 1:
            found.pop()
    return found


def _accept_control(column: Column, event: Record) -> None:
    if "environment" not in event:
        seen = msgspec.convert(event, Observation)
        cause = seen.exception.text if seen.exception else f"{seen.detail} {seen.output}".strip()
        if column.device == "cpu":
            raise UnavailableError(f"a trivial backward pass fails there ({cause}).")
        column.give_up(f"{column.device} cannot be used: {cause}")
        return
    column.here = drive.environment_of(event, column.device)
    column.environment = column.here.joined(column.resumed)
    if column.resumed and not column.resumed.is_like(column.here):
        raise GradmatrixError(
            f"the earlier results of torch {column.target} {column.device} come from another "
            "build, GPU or driver, so this run cannot add to them. Give `run` another --out and no "
            "--resume, or give `publish` --no-cache."
        )
    actual = Version(column.environment.build).public
    if Version(actual) != column.target.version:
        column.environment = None
        raise UnavailableError(
            f"its environment imports torch {actual}. Check your uv overrides, "
            "then run `gradmatrix envs prune`."
        )


def _accept_cell(column: Column, case: Case, variant: str, event: Record) -> None:
    seen = msgspec.convert(event if case.topic else hidden_in(event), Observation)
    column.note(case, variant, seen)
    if case.topic and column.here and cache.is_lasting(judge(seen, case.rules).verdict, seen):
        key, seconds = cache.key(case, variant), round(event["seconds"], 2)
        column.log.append(cache.Entry(key, CaseRecord.of(case), column.here, seen, seconds))


def measure(
    columns: Sequence[Column],
    python: Path,
    request: Request,
    site: build.Site,
    meanwhile: Callable[[], object],
    save: Callable[[Sheet], None] | None,
) -> None:
    """Run the pending cells of one target's columns, caching each as it ends.

    `save` is given each unfinished sheet about once a second.
    """
    target = columns[0].target
    total = sum(len(column.pending()) for column in columns)
    offline = False

    def installed(packages: tuple[str, ...]) -> Path | None:
        folder = layers.folder_of(target.name, packages, request.index)
        return folder if folder.is_dir() else None

    def install(packages: tuple[str, ...]) -> Path:
        nonlocal offline
        # Each try takes many seconds, which a borrowed GPU may not have.
        if not offline:
            try:
                return layers.of_case(target.name, python, packages, request.index, site)
            except UnavailableError as error:
                offline = isinstance(error.__cause__, UvError) and error.__cause__.is_of_the_network
                if not offline:
                    raise
        raise UnavailableError(
            f"{layers.NOT_INSTALLED} {', '.join(packages)}: the package index cannot be reached."
        )

    site.status(f"running {total} cells")
    done, saved, due = 0, 0, 0.0
    # What needs an install comes last, so that a machine with no network loses no time on it.
    for layer in (installed, install):
        if not (tasks := _tasks(columns, layer)):
            continue
        write = partial(job.save, settings=request.settings, tasks=[task for task, *_ in tasks])
        devices = {task.device for task, *_ in tasks}
        events = drive.of_kind("job", write, python, target.variables(), request.settings, devices)
        with closing(events):
            for event in events:
                if event is drive.IMPORTING:
                    meanwhile()
                elif event["task"] is not None:
                    task, column, case = tasks[event["task"]]
                    if case is None:
                        _accept_control(column, event)
                        continue
                    _accept_cell(column, case, task.function, event)
                    done += 1
                    site.status(f"running, {done} of {total} cells done")
                if save and done > saved and time.monotonic() > due:
                    for column in columns:
                        save(column.sheet())
                    saved, due = done, time.monotonic() + 1
