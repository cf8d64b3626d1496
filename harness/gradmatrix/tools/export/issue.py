"""A failure as Markdown in the form of PyTorch's bug report. Nothing is posted."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from gradmatrix.corpus import selection
from gradmatrix.corpus.case import Case, role
from gradmatrix.report import checks, code, evidence, probe_script, remedies, reproducer, table
from gradmatrix.report.addresses import Chosen
from gradmatrix.report.markdown import escape, prose
from gradmatrix.report.table import Row
from gradmatrix.results import Environment, Sheet, findings, timelines
from gradmatrix.results.sweeps import Sweep
from gradmatrix.verdict import FAILING, RIGHT, Verdict
from gradmatrix.worker.compiled.account import FIXES, Stage

History = Sequence[tuple[str, Verdict]]
"""The verdict of each release that was measured, oldest first."""

_STAGES = {"dynamo": Stage.DYNAMO, "aot-autograd": Stage.AOT, "inductor": Stage.BACKEND}


@dataclass(frozen=True)
class Issue:
    """What a report says, of a case or of a finding of the sweep."""

    title: str
    script: str
    history: History = ()
    result: Sequence[str] = ()
    """What it gave on the newest release that fails."""
    environment: Environment | None = None
    why: str = ""
    around: Sequence[str] = ()
    """Paragraphs of Markdown."""
    sources: Sequence[str] = ()
    measured: str = "it gives this"


def _fenced(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _link(source: str) -> str:
    return f"<{source}>" if re.fullmatch(r"https?://[\w./#?=&%~+:-]+", source) else escape(source)


def _releases(history: History) -> Iterator[str]:
    ran = [(torch, verdict) for torch, verdict in history if verdict in RIGHT | FAILING]
    if not ran:
        yield "None has been measured yet."
        return
    runs = [list(run) for _, run in groupby(ran, key=lambda each: each[1] in FAILING)]
    last = max((n for n, run in enumerate(runs) if run[0][1] in FAILING), default=None)
    if last is None:
        yield "It has not failed on any release that was measured."
    elif last:
        yield f"The last good release is {runs[last - 1][-1][0]}, and the first bad one is"
        yield f"{runs[last][0][0]}."
    else:
        yield f"There is no last good release: the first bad one is {runs[0][0][0]}, the oldest"
        yield "that it was measured on."
    if last is not None and runs[last + 1 :]:
        yield f"It is right again from {runs[last + 1][0][0]} on."
    spans = (
        f"{verdict} on {', '.join(torch for torch, _ in run)}"
        for verdict, run in groupby(ran, key=lambda each: each[1])
    )
    yield f"Only these releases were measured: {'; '.join(spans)}."


def _paragraphs(found: Issue) -> Iterator[str]:
    yield "### 🐛 Describe the bug"
    yield prose(found.title)
    yield _fenced("python", found.script)
    if found.environment:
        yield f"On torch {escape(found.environment.build)}, {found.measured}:"
        yield _fenced("text", "\n".join(found.result))
    yield prose(found.why)
    yield "#### Releases"
    yield " ".join(_releases(found.history))
    yield "#### The way around"
    yield from found.around or ["None is known."]
    yield "#### Known reports"
    yield "\n".join(f"- {_link(each)}" for each in found.sources) or "None is on record."
    yield "### Versions"
    if at := found.environment:
        facts = [f"torch {at.build}", f"Python {at.python}", at.platform, at.processor, at.gpu]
        yield f"Measured with {escape(', '.join(filter(None, facts)))}."
    yield "<!-- Paste the output of `python -m torch.utils.collect_env` here. -->"


def render(found: Issue) -> str:
    return "\n\n".join(filter(None, _paragraphs(found))) + "\n"


def _script(case: Case, variant: str, device: str, compared: bool) -> str:
    """A script of the failing variant, and of `expected` if there is a result to set beside it."""
    found = reproducer.prepare(case, [], [variant], compared)
    if found.is_stateful or found.takes_device(variant) is None:
        return reproducer.script(reproducer.prepare(case, [], [variant]))
    lines = []
    for name in [variant, "expected"] if compared else [variant]:
        label = "got" if name == variant else "expected"
        given = f'device="{device}"' if found.takes_device(name) else ""
        lines += [*found.seeds, f'print("{label}", {name}({given}))']
    if found.code.live_graphs:
        lines.append(f'print("graphs alive at each step", {found.code.live_graphs}())')
    notes = filter(None, [reproducer.comment(" ".join(reproducer.needs(found)))])
    return "\n".join([*notes, reproducer.body(found, with_main=False), "", "", *lines])


def _ways_around(case: Case, rows: Sequence[Row], variant: str) -> Iterator[str]:
    """Text and a diff for each fix that was measured to be right where the variant fails."""
    own = (row.only(FAILING) for row in rows if row.variant == variant)
    failing = {(cell.torch, cell.device) for row in own for cell in row.cells}
    for fix in remedies.listed(case, rows, "fixed"):
        if any((cell.torch, cell.device) in failing for cell in fix.cells(RIGHT)):
            needs = f" It needs {escape(', '.join(fix.needs))}." if fix.needs else ""
            yield prose(fix.summary or f"`{fix.variant}` is right.") + needs
            changes = code.diff(case, variant, fix.variant)
            yield _fenced("diff", "\n".join(line.sign + line.text for line in changes))


def of_case(case: Case, sheets: Sequence[Sheet]) -> Issue:
    """`sheets` hold what was measured of this very source."""
    rows = remedies.rows_of(case, sheets)
    failures = [
        (row, span.cells[-1])
        for row in rows
        if role(row.variant) == "broken"
        for span in row.only(FAILING).spans
    ]
    title, why = case.title or case.id, case.explanation.partition("\n\n")[0]
    if not failures:
        variant = next(iter(case.variants))
        history = [(cell.torch, cell.verdict) for row in rows[:1] for cell in row.cells]
        script = _script(case, variant, "cpu", compared=True)
        return Issue(title, script, history, why=why, sources=case.settings.sources)
    every = table.releases(sheets)
    scripts = {
        cell.name: _script(case, row.variant, row.device, cell.verdict is not Verdict.RAISES)
        for row, cell in failures
    }
    row, cell = min(
        failures,
        key=lambda f: (-every.index(f[1].torch), f[1].device != "cpu", len(scripts[f[1].name])),
    )
    (sheet,) = (s for s in sheets if (s.torch, s.device) == (cell.torch, cell.device))
    result = [re.sub(r",? line \d+", "", line) for line in evidence.lines(cell, 1200)]
    return Issue(
        title,
        scripts[cell.name],
        [(each.torch, each.verdict) for each in row.cells],
        result,
        sheet.environment,
        why,
        list(_ways_around(case, rows, row.variant)),
        case.settings.sources,
    )


def of_finding(chosen: Chosen, known: Sequence[Sweep]) -> Issue:
    """`known` are all the sweeps that have its operator."""
    title = f"`{chosen.operator}`: {checks.phrase(chosen.check, chosen.situation)}."
    states = [timelines.state(*each) for each in chosen.spots(known)]
    history = [(state.torch, state.verdict) for state in states]
    if not (chosen.failure and chosen.sweep):
        return Issue(title, probe_script.render(chosen), history)
    form = chosen.sweep.operators[chosen.operator].forms[chosen.form]
    review = findings.review_of(chosen.operator, form, chosen.failure, chosen.sweep.torch)
    around, sources = [], [review.source] if review.source else []
    if stage := _STAGES.get(chosen.failure.stage):
        around.append(prose(FIXES[stage].replace("this line", "the call")))
    for case in selection.select([review.case]) if review.case else ():
        fixes = (prose(text) for name, text in case.variants.items() if role(name) == "fixed")
        around += ["These were measured to work in another example of this fault:"]
        around += ["\n".join(f"- {fix}" for fix in fixes)]
        sources += case.settings.sources
    return Issue(
        title,
        probe_script.render(chosen),
        history,
        [evidence.plain(chosen.failure.detail, 1200)],
        chosen.sweep.environment,
        f"It is labelled as a {review.status}. {review.reason}" if review.reason else "",
        around,
        list(dict.fromkeys(sources)),
        "the same call, with other incoming gradients than the script's, gives this",
    )
