"""A whole run: answer from the cache, say what will be downloaded, then fetch and measure."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gradmatrix.corpus.case import Case
from gradmatrix.errors import NoWheelError, UnavailableError
from gradmatrix.releases import build, store, uv
from gradmatrix.results import Pool, Sheet
from gradmatrix.runner.measure import Column, measure, plan
from gradmatrix.runner.request import Request
from gradmatrix.runner.supply import Progress, lease, survey
from gradmatrix.runner.targets import Target


@dataclass(frozen=True)
class Finished:
    """The results of one release or interpreter, with the error that cut it short, if any."""

    target: Target
    sheets: list[Sheet]
    cached: int
    error: UnavailableError | None = None

    @property
    def failed(self) -> bool:
        """A release with no wheel here is a failure only if it was asked for by name."""
        return bool(self.error) and (self.target.named or not isinstance(self.error, NoWheelError))


def _finished(columns: list[Column], error: UnavailableError | None = None) -> Finished:
    for column in columns:
        column.give_up(f"torch {column.target}: {error or 'its worker left without a result.'}")
    cached = sum(column.cached for column in columns)
    return Finished(columns[0].target, [column.sheet() for column in columns], cached, error)


def run(
    cases: Sequence[Case],
    targets: Sequence[Target],
    request: Request,
    progress: Progress | None = None,
    resume: Path | None = None,
    save: Callable[[Sheet], None] | None = None,
) -> Generator[Finished, None, None]:
    """Yield each target as it ends. Closing the generator ends all that it started.

    `resume` is a results folder whose measured cells are kept. `save` sees each sheet as it grows.
    """
    progress, budget = progress or Progress(), request.disk_budget
    pool: Pool = {}
    queue: list[list[Column]] = []
    for target in targets:
        columns = [plan(target, device, cases, request, pool, resume) for device in request.devices]
        if any(column.pending() for column in columns):
            queue.append(columns)
        else:
            yield _finished(columns)
    surveyed = survey([columns[0].target for columns in queue], budget, progress)
    # What is on disk goes first, before an install can evict it.
    queue.sort(key=lambda columns: columns[0].target.name in surveyed)
    cancelled = threading.Event()

    def site(target: Target) -> build.Site:
        return build.Site(budget, partial(progress.status, f"torch {target}"), cancelled)

    fetches: list[Future[store.Lease]] = []
    fetcher = ThreadPoolExecutor(1)
    try:
        for n, columns in enumerate(queue):
            target, error = columns[0].target, None
            # This release and the next: the next is fetched while this one runs.
            for due in [each[0].target for each in queue[len(fetches) : n + 2]]:
                fetches.append(fetcher.submit(lease, due, site(due), surveyed))
            try:
                python = fetches[n].result().python
                measure(columns, python, request, site(target), progress.meanwhile, save)
            except UnavailableError as caught:
                error = caught
            _release(fetches[n])
            progress.status(f"torch {target}", None)
            yield _finished(columns, error)
            columns.clear()
    finally:
        cancelled.set()
        fetcher.shutdown(wait=False, cancel_futures=True)
        for future in fetches:
            while not future.done():
                uv.stop_all()
                with suppress(Exception):
                    future.result(0.1)
            _release(future)


def _release(future: Future[store.Lease]) -> None:
    if not future.cancelled() and not future.exception():
        future.result().release()
