"""Building the index that `explain` and the site's search share."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gradmatrix.corpus import census
from gradmatrix.corpus.case import Case, role
from gradmatrix.observation import Raised, Warned
from gradmatrix.report import remedies, scoring, table
from gradmatrix.report.histories import History
from gradmatrix.report.remedies import Remedy
from gradmatrix.report.table import MEASURED, Block, Row
from gradmatrix.results import Cell, Sheet
from gradmatrix.search import messages, operators, paste, ranking, words
from gradmatrix.search.index import Advice, Cause, Index, Message, Operator, Rules
from gradmatrix.verdict import RIGHT, WRONG, Kind
from gradmatrix.worker.modes.table import EAGER

_ENOUGH, _AGAINST = "(?#enough)", "(?#against)"
_GENERIC = re.compile(
    r"size of tensor|view size|broadcast shape|invalid for input|out of bounds|^setStorage"
    r"|(?:xpected|Found|same) (?:dtype|scalar type)|not implemented for|(?:proper|undefined) Tensor"
    r"|INTERNAL ASSERT|[Tt]ime(?:d )?out|NoneType|object has no attribute 'data|!= True|FFT error"
)
"""Complaints that any code can get, whether or not it differentiates."""
_SENTENCE_END = re.compile(r"(?<=[a-z)])\. |: \[|, but | \(|, please| Exception raised| from user")
_API_NAME = re.compile(r"\.(\w+)(?![\w.])")
_EVERYDAY = {"backward", "step", "grad", "data", "append", "tensor", "parameter", "function"}
_FLAGS = ((re.IGNORECASE, "i"), (re.MULTILINE, "m"))
_EXPERIMENTS = {
    "eager": r"^compile/",
    "no-checkpoint": r"^checkpoint/",
    "resumed": r"^resuming/|resume",
    "regrouped": r"mean_of_means|token_counts",
}
"""The kinds of `compare --against`, and the cases that each shows, by their topic and id."""


def _experiment(case: Case, block: Block) -> str:
    """The kind of `compare --against` that shows the case. A script that raises needs none."""
    if not any(row.only(WRONG).spans for row in block.broken):
        return ""
    fitting = (k for k, said in _EXPERIMENTS.items() if re.search(said, f"{case.topic}/{case.id}"))
    return next(fitting, "")


def _cause(case: Case, block: Block, every: Sequence[str]) -> Cause:
    rows = [row for row in block.rows if row.device == "cpu"]

    def measured(remedy: Remedy) -> str:
        if role(remedy.variant) == "fixed":
            return table.stretches((cell.torch for cell in remedy.cells(RIGHT)), every)
        return ", ".join(row.only(MEASURED).text for row in remedy.rows)

    def advice(group: Sequence[Remedy]) -> list[Advice]:
        return [Advice(r.variant, r.summary, r.needs, on) for r in group if (on := measured(r))]

    hints, broken = case.hints, remedies.listed(case, rows, "broken")
    names = dict.fromkeys(_API_NAME.findall("".join(hints.apis[:1])))
    return Cause(
        case=case.id,
        title=case.title,
        kind=case.rules.kind.value,
        family=hints.same_cause or case.id,
        common=hints.common,
        tell=hints.tell,
        why=case.explanation,
        clues=[clue for clue in hints.clues if not clue.startswith((_ENOUGH, _AGAINST))],
        against=[c.removeprefix(_AGAINST) for c in hints.clues if c.startswith(_AGAINST)],
        enough=[clue.removeprefix(_ENOUGH) for clue in hints.clues if clue.startswith(_ENOUGH)],
        calls=[name for name in names if len(name) > 3 and name.lower() not in _EVERYDAY],
        verify=case.rules.kind is Kind.DEFECT and any(each.cells(WRONG) for each in broken),
        status=block.status,
        mended=case.rules.kind is Kind.DEFECT and not block.is_live,
        compare=_experiment(case, block),
        broken=advice(broken),
        fixes=advice(remedies.fixes(case, rows)),
        tempting=advice(remedies.traps(case, rows)),
    )


def _events(cell: Cell) -> Iterator[Raised | Warned]:
    if cell.observation.exception:
        yield cell.observation.exception
    if cell.relevant:
        yield from cell.warnings


def _messages(case: Case, rows: Sequence[Row], every: Sequence[str]) -> Iterator[Message]:
    found: dict[str, tuple[Raised | Warned, list[Cell]]] = {}
    for cell in (cell for row in rows for cell in row.cells):
        for event in _events(cell):
            found.setdefault(event.text, (event, []))[1].append(cell)
    for event, cells in found.values():
        raised = isinstance(event, Raised)
        patterns = case.settings.raises if raised else case.settings.warns
        keys = filter(None, (re.search(pattern, event.text) for pattern in patterns))
        text, body = (" ".join(each.split()) for each in (event.text, event.message))
        key, node = next((each[0] for each in keys), body), messages.subject(body)
        sentence = _SENTENCE_END.split(body, maxsplit=1)[0]
        variants = sorted({cell.variant for cell in cells})
        yield Message(
            case=case.id,
            text=text,
            start=len(text) - len(body),
            sentence=sentence,
            key=paste.letters(key),
            node=node,
            only_node=bool(node) and node in key,
            generic=bool(_GENERIC.search(sentence)),
            raised=raised,
            in_backward=event.phase == "backward",
            of_broken="broken" in map(role, variants),
            variants=variants,
            releases=sorted({every.index(cell.torch) for cell in cells}),
        )


def _operator(history: History) -> Operator:
    rows = [
        (row.heading, row.text, row.review.status.value if row.review else "")
        for row in history.rows
        if not row.only_a_gap
    ]
    return Operator(history.operator, history.releases, rows)


def _rules() -> Rules:
    """The search's own constants, by their names."""
    modules = (messages, operators, paste, ranking, words)
    found = {n.lstrip("_"): v for module in modules for n, v in vars(module).items() if n.isupper()}
    patterns = {
        name: (each.pattern, "".join(letter for flag, letter in _FLAGS if each.flags & flag))
        for name, each in found.items()
        if isinstance(each, re.Pattern)
    }
    numbers = {name: each for name, each in found.items() if isinstance(each, int | float)}
    return Rules(patterns, numbers, words.SYNONYMS, operators.SHORT_NAMES)


def index(
    sheets: Sequence[Sheet],
    blocks: Sequence[Block],
    corpus: Sequence[Case],
    histories: Sequence[History],
) -> Index:
    """The index that `explain` searches, with the CPU's advice and every device's messages."""
    every, by_case = table.releases(sheets), {block.case: block for block in blocks}
    on_cpu = table.releases(sheets, "cpu")
    known = {case.id: list(_messages(case, by_case[case.id].rows, every)) for case in corpus}
    reported = [entry for area in census.read() for entry in area.entries]
    return Index(
        every,
        [_cause(case, by_case[case.id], on_cpu) for case in corpus],
        [message for each in known.values() for message in each],
        scoring.words_of(corpus, known, reported),
        [_operator(each) for each in histories if each.device == "cpu" and EAGER in each.modes],
        _rules(),
    )
