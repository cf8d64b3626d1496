"""torch's own faults, with one entry for each cause, in the order of who meets them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from packaging.version import Version

from gradmatrix.corpus.case import Case
from gradmatrix.corpus.reviews import Review, Status
from gradmatrix.report import models, table
from gradmatrix.report.histories import History, Row
from gradmatrix.report.ranking import Ranked
from gradmatrix.report.table import MEASURED, Block
from gradmatrix.verdict import FAILING, WRONG, Kind, Verdict
from gradmatrix.worker.modes.table import EAGER, mode_of
from gradmatrix.worker.probes.probe import Outcome

RULES = (
    "A defect in an operator that a typical model calls comes first, if that model takes the same "
    "kind of derivative of it.",
    "Next, an ordinary gradient comes before a corner, such as a higher derivative, forward mode, "
    "complex numbers or hooks on saved tensors.",
    "Next, a silently wrong gradient comes before an error or a crash.",
    "Next, the fewer conditions it needs, such as compiling, half precision or special values, the "
    "earlier it comes.",
    "Last, one that more kinds of model meet comes first.",
)
_FORWARD, _HIGHER = "forward mode", "a higher derivative"
_CORNERS = {
    _FORWARD: (r"forward|hessian", r"FORWARD_MODE"),
    _HIGHER: (r"second|third|create-graph|hessian|nested|-of-", r"SECOND_ORDER|create_graph"),
    "complex numbers": (r"complex|conjugate", r"complex|view_as_real"),
    "`torch.func`": (r"vmap", r"torch\.func\.|make_fx"),
    "hooks on saved tensors": (r"offload|saved-layout", r"saved_tensors_hooks|save_on_cpu"),
    "mixed dtypes": (r"mixed-dtypes|integers", r"$^"),
    "values or sizes that training seldom has": (r"empty|-column|constant|masked-row", r"\brare\b"),
}
_CONDITIONS = _CORNERS | {
    "`torch.compile`": (r"compile|static|dynamic", r"torch\.compile"),
    "half precision": (r"float16|autocast", r"FLOAT16|AUTOCAST|autocast"),
    "checkpointing": (r"checkpoint|reentrant", r"CHECKPOINT"),
    "several ranks": (r"$^", r"distributed|DistributedDataParallel"),
    "a fused optimizer": (r"fused", r"fused=True"),
    "certain values, shapes or arguments": (r"layout|channels-last|:(?!ordinary)|;", r"maybe\("),
}
"""What a defect needs. Each has a pattern for the sweep's checks, and one for a case's `apis`."""
_OF_MODES = {
    "`torch.compile`": "compile",
    "`torch.func`": "vmap",
    "checkpointing": "checkpoint",
    "hooks on saved tensors": "offload",
}
_NAME = re.compile(r"torch(?:\.\w+)+")


@dataclass(frozen=True)
class Way:
    """One way to meet a defect: a case, or a check of one operator."""

    operators: Sequence[str]
    needs: frozenset[str]
    mode: str
    device: str
    verdicts: Mapping[str, Verdict]
    """The verdict on each release that measured it."""

    @property
    def models(self) -> list[str]:
        order = 2 if _HIGHER in self.needs else 1
        return [] if _FORWARD in self.needs else models.calling(self.operators, order)

    def rank(self, torch: str) -> tuple[int, ...]:
        corners = self.needs & _CORNERS.keys()
        is_silent = self.verdicts.get(torch) in WRONG
        return not self.models, bool(corners), not is_silent, len(self.needs), -len(self.models)


@dataclass(eq=False)
class Defect:
    """One cause, with every case and every finding of the sweep that shows it."""

    title: str
    lesson: str = ""
    blocks: list[Block] = field(default_factory=list)
    """The results of the cases that show it. The first case gives it its title."""
    swept: dict[str, None] = field(default_factory=dict)
    """The operators in which the sweep finds it."""
    ways: list[Way] = field(default_factory=list)

    def on(self, torch: str, device: str = "cpu") -> Verdict | None:
        """The worst of its verdicts there. None if nothing of it was measured."""
        found = [w.verdicts[torch] for w in self.ways if w.device == device and torch in w.verdicts]
        return min(found, key=lambda v: (v not in WRONG, v not in FAILING), default=None)

    def letters(self, releases: Sequence[str], device: str) -> str:
        """A letter for each release, as the page's script reads them."""
        verdicts = (self.on(torch, device) for torch in releases)
        return "".join(
            "W" if v in WRONG else "F" if v in FAILING else "o" if v else "-" for v in verdicts
        )

    def stored(self) -> Ranked:
        cases = [block.case for block in self.blocks]
        return Ranked(
            self.title, self.lesson, cases, [*self.swept], self.status, self.needs, self.models
        )

    @cached_property
    def releases(self) -> list[str]:
        return sorted({torch for way in self.ways for torch in way.verdicts}, key=Version)

    @cached_property
    def newest(self) -> str:
        """The last release that has it."""
        return next(
            t
            for t in reversed(self.releases)
            if any(w.verdicts.get(t) in FAILING for w in self.ways)
        )

    @cached_property
    def likeliest(self) -> Way:
        failing = (way for way in self.ways if way.verdicts.get(self.newest) in FAILING)
        return min(failing, key=lambda way: way.rank(self.newest))

    @property
    def rank(self) -> tuple[int, ...]:
        return self.likeliest.rank(self.newest)

    @property
    def needs(self) -> list[str]:
        return [name for name in _CONDITIONS if name in self.likeliest.needs]

    @property
    def models(self) -> list[str]:
        met = {k for w in self.ways if w.verdicts.get(self.newest) in FAILING for k in w.models}
        return [kind for kind in models.KINDS if kind in met]

    @property
    def status(self) -> str:
        """That of its first case, so that no two pages disagree. Without one, the sweep's."""
        if self.blocks:
            return self.blocks[0].status
        runs = groupby(self.releases, key=self.on)
        return ", ".join(f"{table.stretches(run, self.releases)} {v}" for v, run in runs if v)


def _of_case(case: Case, block: Block) -> Iterator[Way]:
    apis = case.hints.apis
    # In `a | b`, either will do, so only what opens an entry is needed.
    opening = " ".join(re.split(r"\s\|", entry)[0] for entry in apis)
    if case.hints.rare:
        opening += " rare"
    if apis and "fused=True" in apis[0]:
        opening += " fused=True"
    needs = frozenset(name for name, (_, word) in _CONDITIONS.items() if re.search(word, opening))
    operators = _NAME.findall(" ".join(each for each in apis if not each.startswith("needs(")))
    mode = next((_OF_MODES[name] for name in _OF_MODES if name in needs), EAGER)
    for row in block.broken:
        verdicts = {cell.torch: cell.verdict for cell in row.only(MEASURED).cells}
        yield Way(operators, needs, mode, row.device, verdicts)


def _of_row(history: History, row: Row, review: Review) -> Iterator[Way]:
    verdicts = {
        state.torch: state.verdict if state.review == review else Verdict.OK
        for state in row.states
        if state.ran and state.outcome is not Outcome.DECLINED
    }
    # Any form but the first has an optional argument, for which `;` stands in `_CONDITIONS`.
    optional = ";" if all(spot.form for spot in row.spots) else ""
    for check, situation in sorted({(spot.check, spot.situation) for spot in row.spots}):
        text = f"{check}:{situation}{optional}"
        needs = frozenset(n for n, (word, _) in _CONDITIONS.items() if re.search(word, text))
        mode = "compile" if mode_of(check) == "programs" else mode_of(check)
        yield Way([history.operator], needs, mode, history.device, verdicts)


def ranked(
    blocks: Sequence[Block], cases: Mapping[str, Case], histories: Sequence[History]
) -> list[Defect]:
    """The defects of every release in their order, with those of the newest release first."""
    found: dict[str, Defect] = {}
    failing = (b for b in blocks if b.case in cases and b.record.kind is Kind.DEFECT)
    for block in sorted(failing, key=lambda each: not each.is_live):
        case = cases[block.case]
        defect = found.setdefault(case.hints.same_cause or case.id, Defect(case.title, case.id))
        defect.blocks.append(block)
        defect.ways += _of_case(case, block)
    by_case = {block.case: defect for defect in found.values() for block in defect.blocks}
    for history, row in ((each, row) for each in histories for row in each.rows):
        for review in dict.fromkeys(state.review for state in row.states):
            if review and review.status is Status.DEFECT:
                own = by_case.get(review.case)
                # A case that is mended does not speak for a finding that is not.
                if not own or (row.states[-1].review == review and not own.blocks[0].is_live):
                    own = found.setdefault(review.reason, Defect(review.reason, review.case))
                own.swept[history.operator] = None
                own.ways += _of_row(history, row, review)
    real = [d for d in found.values() if any(FAILING & {*w.verdicts.values()} for w in d.ways)]
    latest = max((each.newest for each in real), key=Version, default="")
    return sorted(real, key=lambda each: (each.newest != latest, each.rank, not each.lesson))


def live(defects: Sequence[Defect], torch: str) -> list[Defect]:
    return [each for each in defects if each.on(torch) in FAILING]
