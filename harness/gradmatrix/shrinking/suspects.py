"""The findings of which cases are to be made, and what became of each."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from gradmatrix.runner.isolation.guard import Guard
from gradmatrix.runner.replays import Answer
from gradmatrix.runner.scripts import encodable, line_at
from gradmatrix.shrinking.trials import Side
from gradmatrix.verdict import Verdict
from gradmatrix.worker.drafts.spelling import Piece
from gradmatrix.worker.observe.places import Line


@dataclass(frozen=True)
class Suspect:
    """A finding of which a case is to be made."""

    name: str
    """The name of the operator that is suspected."""
    at: Line | None
    failing: Side
    folder: Path = Path()
    pieces: Sequence[Piece] = ()
    """Recorded calls or pieces of a graph, of which the first that fails by itself is taken."""
    unfit: str = ""
    right: Side | None = None
    """The side that it changes from or to. Without one, it is wrong by itself."""
    change: Callable[[Answer, Answer], object] = lambda right, failing: None
    """How the two sides' answers differ. A smaller draft must differ in the same way."""
    verdict: Verdict = Verdict.SILENT_WRONG

    @property
    def sides(self) -> list[Side]:
        return [self.failing, self.right] if self.right else [self.failing]


@dataclass(frozen=True)
class Written:
    """What became of one suspect."""

    operator: str
    at: Line | None
    file: str | None = None
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """What `run` makes of the file on each side."""
    note: str = ""
    """Why there is no file, or why it may not be the smallest."""

    def __str__(self) -> str:
        what = f"{self.operator} at {self.at}" if self.at else self.operator
        if not self.file:
            return f"No case was written for {what}: {self.note}."
        ran = " and ".join(f"{verdict} on {side}" for side, verdict in self.verdicts.items())
        return f"{what} is now the case {self.file}, which is {ran}. {self.note}".strip()


def saved(guard: Guard, folder: Path, side: Side) -> list[Suspect]:
    """The suspects that a watcher left in the folder, in the order of their lines."""
    found = []
    for path in folder.glob("*.json"):
        each = encodable(json.loads(guard.outward(path.read_text("utf-8"))))
        at = line_at(*each["at"]) if each["at"] else None
        pieces = msgspec.convert(each["drafts"], list[Piece], str_keys=True)
        on = replace(side, device=pieces[0].probe.device) if pieces else side
        found.append(Suspect(each["name"], at, on, folder, pieces, each["unfit"]))
    return sorted(found, key=lambda each: (each.at.file, each.at.line) if each.at else ("", 0))


def of_tracing(at: Line | None, side: Side) -> Suspect:
    """A fault of compiled code for which no draft was left."""
    why = "it was not narrowed down to a few operations. It may lie in how Dynamo traced the Python"
    return Suspect("torch.compile", at, side, unfit=why)


def lines(written: Sequence[Written] | None) -> list[str]:
    """None if no cases were asked for."""
    if written is None:
        return []
    nothing = "No case was written: no call was found to be wrong or to have changed."
    return list(map(str, written)) or [nothing]


def fields(written: Sequence[Written] | None) -> list[dict[str, Any]] | None:
    return None if written is None else [asdict(each) for each in written]
