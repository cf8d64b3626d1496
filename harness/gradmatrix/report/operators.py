"""Sweeps for a terminal, a program and a browser."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from gradmatrix.corpus import modes
from gradmatrix.corpus.reviews import Review, Status
from gradmatrix.report import checks, histories, table
from gradmatrix.report.addresses import Chosen
from gradmatrix.report.evidence import counted, plain
from gradmatrix.report.histories import History, Row
from gradmatrix.report.terminal import Detail, field, wrap
from gradmatrix.results import findings
from gradmatrix.results.findings import Finding
from gradmatrix.results.sweeps import Failure, Sweep
from gradmatrix.search.operators import SHORT_NAMES
from gradmatrix.verdict import WRONG
from gradmatrix.worker.modes.table import EAGER, mode_of
from gradmatrix.worker.probes.probe import Outcome

PAGE = "operators.html"


def failing_call(failure: Failure) -> Iterator[Detail]:
    call, *tensors = histories.call_lines(failure.trial.probe)
    yield Detail("Call", call, tensors, is_evidence=True)
    yield Detail("Got", failure.detail, is_evidence=True)
    if failure.stage:
        yield Detail("Stage", f"The fault is in {checks.STAGES.get(failure.stage, failure.stage)}.")


def reviewed(review: Review) -> Iterator[Detail]:
    yield Detail("Review", f"{review.status}. {review.reason}", is_evidence=True)
    if review.case:
        yield Detail("Lesson", f"gradmatrix show {review.case}", is_command=True)
    if review.source:
        yield Detail("Report", review.source, is_command=True, is_evidence=True)


def script(address: str) -> Detail:
    return Detail("Script", f"gradmatrix export {address}", is_command=True)


def history(found: History) -> Iterator[str]:
    where = "" if found.device == "cpu" else f" on {found.device}"
    yield click.style(plain(f"{found.operator}{where}"), bold=True)
    if not found.probes:
        yield "  It runs on none of these releases."
        return
    yield from wrap(f"Runs on {found.releases}, with {counted(found.probes, 'probe')}.", 2)
    yield from wrap(found.coverage, 2)
    if not found.rows:
        yield "  No probe failed, and no gradient changed."
    for row in found.rows:
        if row.only_a_gap:
            yield from wrap(f"Not offered: {row.title}: {row.text}", 2)
            continue
        yield from wrap(row.heading, 2)
        yield from field("Measured", row.text, 4)
        if (state := row.failing) and state.failure and state.review:
            details = [*failing_call(state.failure), *reviewed(state.review)]
        else:
            details = [Detail("Form", row.states[-1].form.text)]
        yield from (line for each in (*details, script(row.spots[0].id)) for line in each.lines(4))


def overview(sweep: Sweep) -> Iterator[str]:
    """A line for each operator that has a finding, beyond a derivative that is not offered."""
    for operator in sweep.operators:
        found = [each for each in findings.of_operator(sweep, operator) if not each.declined]
        kinds = dict.fromkeys(
            f"{each.failure.check} {each.failure.verdict} ({each.review.status})" for each in found
        )
        if kinds:
            yield from wrap(plain(f"{operator}: {', '.join(kinds)}"), 0, 4)


def totals(sweep: Sweep) -> Iterator[str]:
    """What was found, and how much was looked at."""
    noun = "program" if sweep.mode == modes.PROGRAMS else "operator"
    ran = [swept for swept in sweep.operators.values() if swept.probes]
    letters = Counter("".join(form.outcomes for swept in ran for form in swept.forms))
    undecided = letters[Outcome.UNDECIDED.value] + letters[Outcome.NOT_FINITE.value]
    share = undecided / max(1, letters.total() - letters[Outcome.ABSENT.value])
    yield (
        f"torch {sweep.title}: {sum(swept.probes for swept in ran):,} probes "
        f"of {counted(len(ran), noun)}. {share:.0%} of the checks met a point where no "
        "oracle can decide, such as a kink."
    )
    if absent := len(sweep.operators) - len(ran):
        where = "on this release" if sweep.mode == EAGER else "in this mode"
        yield f"{counted(absent, noun)} of the table cannot be called {where}."
    every = list(findings.of_sweep(sweep))
    having = {
        s: {f.operator for f in every if f.review.status is s and not f.declined} for s in Status
    }
    parts = ", ".join(f"{status} {len(names)}" for status, names in having.items())
    declined = len({finding.operator for finding in every if finding.declined})
    yield (
        f"{noun.title()}s with a finding: {parts}. "
        f"With a derivative that is not offered: {declined}."
    )


def _finding_fields(finding: Finding) -> dict[str, object]:
    failure, review = finding.failure, finding.review
    return {
        "id": finding.id,
        "mode": mode_of(failure.check),
        "stage": failure.stage or None,
        "check": failure.check,
        "situation": failure.situation,
        "verdict": failure.verdict,
        "status": review.status,
        "reason": review.reason,
        "declined": finding.declined,
        "case": review.case or None,
        "source": review.source or None,
        "call": histories.call_lines(failure.trial.probe),
        "detail": failure.detail,
        "forms": finding.forms,
    }


def fields(sweeps: Sequence[Sweep]) -> list[dict[str, Any]]:
    """One entry for each operator, release and device, whatever the number of modes."""
    entries: dict[tuple[str, str, str], dict[str, Any]] = {}
    for sweep in sweeps:
        for operator, swept in sweep.operators.items():
            where = {"operator": operator, "torch": sweep.torch, "device": sweep.device}
            entry = entries.setdefault(
                (operator, sweep.torch, sweep.device),
                {**where, "probes": 0, "modes": [], "findings": []},
            )
            entry["probes"] += swept.probes
            entry["modes"] += [sweep.mode] if swept.probes else []
            entry["findings"] += map(_finding_fields, findings.of_operator(sweep, operator))
    return list(entries.values())


def _by_cause(rows: Sequence[Row]) -> list[tuple[Row, list[Row]]]:
    """The first row of each review, with the others that have it. Silent live defects lead."""
    alike: dict[object, list[Row]] = {}
    for row in sorted(rows, key=lambda r: (not r.is_live, r.states[-1].verdict not in WRONG)):
        alike.setdefault((row.review and row.review.reason) or id(row), []).append(row)
    return [(first, others) for first, *others in alike.values()]


def page(sweeps: Sequence[Sweep], published: Sequence[History] = ()) -> str:
    """`published` are the histories of these sweeps, if the page is for `reports/`."""
    from gradmatrix.report import html, probe_script

    def script_of(history: History, row: Row) -> str:
        spot, state = row.spots[0], row.failing
        assert state is not None and state.failure is not None
        where = (state.torch, state.device, mode_of(spot.check))
        sweep = next(each for each in sweeps if (each.torch, each.device, each.mode) == where)
        place = (history.operator, spot.check, spot.situation, spot.form)
        return probe_script.render(Chosen(*place, state.failure.trial, state.failure, sweep))

    last = max(sweeps, key=lambda sweep: (sweep.device == "cpu", sweep.order))
    newest = [sweep for sweep in sweeps if sweep.order[:2] == last.order[:2]]
    listed = published or list(histories.of_all(sweeps))
    return html.fill(
        "operators.html.jinja",
        histories=[each for each in listed if each.rows or not modes.is_program(each.operator)],
        stages=checks.STAGES,
        by_cause=_by_cause,
        script=script_of,
        short_names=SHORT_NAMES,
        checks=checks.CHECKS,
        releases=list(table.labels(table.releases(sweeps)).values()),
        totals=[" ".join(totals(sweep)) for sweep in newest],
        cuda=any(sweep.device == "cuda" for sweep in sweeps),
        published=bool(published),
    )
