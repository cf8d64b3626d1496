"""Reading what `worker.compare` recorded, one step at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from gradmatrix.runner.scripts import Outcome
from gradmatrix.runner.sketches import Sketch
from gradmatrix.worker.compare import layout
from gradmatrix.worker.script.unchecked import Part

T = TypeVar("T")


class Stepped(msgspec.Struct, frozen=True):
    """One tensor, as an optimizer found it."""

    name: str
    key: str
    """The same in both runs."""
    shape: list[int]
    weights: Sketch
    gradient: Sketch | None
    time: int
    """Tensors that were stepped together share it."""
    steps_done: int
    update: Sketch | None = None
    raw: Sketch | None = None
    """The gradient before torch's own clipping if it was `clipped`, or else as backward left it."""
    clipped: bool = False


class Traced(msgspec.Struct, frozen=True):
    """One input, output, loss or random draw that was recorded before an optimizer step."""

    kind: Literal["input", "output", "loss", "draw", "stray"]
    name: str
    time: int
    value: Sketch | None = None


class Report(msgspec.Struct, frozen=True):
    """What the worker says of a recorded run as a whole, such as the dtypes that it met."""

    dtypes: list[str] = []
    known: list[str] = []
    unmatched_batches: bool = False
    met: bool = False
    """Whether the script did what `--against` changes."""
    refusal: str = ""
    doubt: str = ""
    """Why a regrouped run shows nothing, and why a difference in it would not count."""
    unchecked: list[Part] = []


def report_of(outcome: Outcome) -> Report:
    return msgspec.convert(outcome.report or {}, Report)


def _lines(path: Path, kind: type[T]) -> Iterator[T]:
    if not path.exists():
        return
    with path.open("rb") as file:
        # A process that was killed may have left half a line.
        yield from (msgspec.json.decode(line, type=kind) for line in file if line.endswith(b"\n"))


@dataclass(frozen=True)
class Recording:
    """One watched run of a script: how it ended, and the folder that holds its steps."""

    folder: Path
    outcome: Outcome

    @property
    def report(self) -> Report:
        return report_of(self.outcome)

    @property
    def steps(self) -> int:
        return len(list(self.folder.glob(layout.GRADIENTS.format("*"))))

    def stepped(self, step: int) -> dict[str, Stepped]:
        return {each.key: each for each in _lines(layout.gradients(self.folder, step), Stepped)}

    def trace(self, steps_done: int) -> list[Traced]:
        return list(_lines(layout.trace(self.folder, steps_done), Traced))
