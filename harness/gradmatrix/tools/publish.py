"""`publish`: what must be measured, what goes into `reports/`, and the graphs and pages there."""

from __future__ import annotations

from collections.abc import Sequence

from gradmatrix.corpus import modes, threads
from gradmatrix.corpus.case import Case
from gradmatrix.corpus.operators import Operator
from gradmatrix.locations import REPORTS
from gradmatrix.report import publishing
from gradmatrix.results import Sheet, graphs, renewal, sweeps
from gradmatrix.results.sweeps import Sweep
from gradmatrix.runner import supply, targets, trace
from gradmatrix.runner.request import Request
from gradmatrix.runner.supply import Progress


def offered(
    sheets: Sequence[Sheet], corpus: Sequence[Case], request: Request, partial: bool
) -> list[Sheet]:
    if request.device:
        sheets = [sheet for sheet in sheets if sheet.device in request.device]
    else:
        # Old releases cannot drive a new GPU, which must not hold back the rest.
        sheets = [sheet for sheet in sheets if sheet.environment or sheet.device == "cpu"]
    renewed = (publishing.completed(renewal.sheet(sheet, corpus), corpus) for sheet in sheets)
    return [publishing.held_back(s) if partial and s.device == "cuda" else s for s in renewed]


def due(
    torch: str, device: str, mode: str, afresh: bool
) -> tuple[dict[str, Operator], Sweep | None]:
    """The operators to sweep, and the published results that need only checks added since."""
    known = None if afresh else sweeps.kept_in(REPORTS, torch, device, mode)
    table = modes.table(mode)
    if known is None:
        return table, None
    current, lacking = known.current(table), known.lacking_checks(table)
    stale = {name: each for name, each in table.items() if name not in current}
    return stale, known.having(lacking) if lacking else None


def _trace(
    corpus: Sequence[Case], sheets: Sequence[Sheet], request: Request, progress: Progress
) -> None:
    """Bring the graphs of the threads' cases up to date."""
    stored = graphs.read(REPORTS)
    for case in corpus:
        torch = trace.release_for(case, sheets) if case.id in threads.IDS else None
        if torch is None:
            continue
        graph = renewal.graph(stored[case.id], case) if case.id in stored else None
        if graph is None or graph.torch != torch:
            progress.say(f"Tracing the graph of {case.id} on torch {torch}")
            (choice,) = targets.choices(torch, request.index)
            with supply.ready(targets.of_release(choice, request.index), request, progress) as at:
                graph = trace.trace(case, torch, at.python)
        graphs.write(REPORTS, graph)


def finish(corpus: Sequence[Case], request: Request, progress: Progress) -> None:
    """Renew what is published, and render it."""
    sheets = publishing.current_sheets(corpus)
    _trace(corpus, sheets, request, progress)
    publishing.render(sheets, corpus)
    for sheet in sheets:
        if stale := publishing.stale_cases(sheet, corpus):
            progress.say(f"Still stale on {sheet.torch} {sheet.device}: {', '.join(stale[:5])}")
