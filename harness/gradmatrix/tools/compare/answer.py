"""What `compare` concludes."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from gradmatrix.runner.scripts import Failure
from gradmatrix.tools.compare.forward import Forward
from gradmatrix.tools.compare.gaps import Difference
from gradmatrix.worker.script.unchecked import Part


class Verdict(Enum):
    """Whether the two sides train alike, or that this could not be told."""

    SAME = "same"
    DIFFERENT = "different"
    NOT_COMPARABLE = "not-comparable"


@dataclass(frozen=True)
class Lost:
    """A part of the training's state that a resumed run lacks."""

    state: str
    detail: str


@dataclass(frozen=True)
class Pass:
    """Both sides, run in one precision."""

    verdict: Verdict
    precision: str
    reason: str = ""
    steps: int = 0
    tensors: int = 0
    largest: float | None = None
    """The largest distance that the rule looks at, for `same`."""
    limit: float | None = None
    difference: Difference | None = None
    forward: Forward | None = None
    errors: tuple[Failure | None, Failure | None] = (None, None)
    noisy: bool = False
    """It is `not-comparable` only because the runs differ no more than one does from itself."""
    lost: tuple[Lost, ...] = ()
    with_updates: bool = True
    """Whether the optimizer's updates were compared too."""


@dataclass(frozen=True)
class Answer:
    """All that `compare` found: the pass in each precision, and the one that decides."""

    deciding: Pass
    passes: tuple[Pass, ...]
    labels: tuple[str, str]
    runs: int
    files: tuple[str, ...]
    """The user's modules that the script imported."""
    libraries: dict[str, tuple[str, str]]
    """The two versions of each package that uses torch and differs between the sides."""
    unchecked: tuple[Part, ...]

    @property
    def verdict(self) -> Verdict:
        return self.deciding.verdict
