"""The findings, as the watcher makes them and as `--json` gives them."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any


class Kind(str, Enum):
    CHANGED = "saved-tensor-changed"
    HOOK = "hook-meets-inplace"
    CARRIED = "graph-carried"
    PILE = "graphs-pile-up"
    MIXED = "gradients-mixed"


class Cause(str, Enum):
    """Finer than the kind: each has its own fix and lesson."""

    INPLACE = "inplace"
    SLICE = "slice"
    STEP = "step"
    UNCOUNTED_STEP = "uncounted-step"
    DATA_WRITE = "data-write"
    DATA_ASSIGN = "data-assign"
    NUMPY = "numpy"
    FOREACH = "foreach"
    MAX_NORM = "max-norm"
    STATISTICS = "statistics"
    BROADCAST = "broadcast"
    CTX = "ctx"
    CHECKPOINT = "checkpoint"
    SAVED_HOOKS = "saved-hooks"
    UNSEEN = "unseen"
    HOOKED_INPUT = "hooked-input"
    HOOKED_OUTPUT = "hooked-output"
    FREED = "freed"
    SHARED = "shared"
    RETAINED = "retained"
    REPLAYED = "replayed"
    AUTOCAST = "autocast"
    KEPT = "kept"
    BOTH_LOSSES = "both-losses"
    LEFT_OVER = "left-over"


@dataclass(frozen=True)
class Line:
    file: str
    line: int
    source: str


@dataclass(frozen=True)
class Place(Line):
    """The user's innermost line."""

    operation: str = ""
    module: str | None = None
    library: Line | None = None
    """The line that it led to in a library other than torch."""
    callers: tuple[Line, ...] = ()


@dataclass(frozen=True)
class Subject:
    name: str
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Finding:
    kind: Kind
    cause: Cause
    tensor: Subject | None = None
    other_tensors: tuple[Subject, ...] = ()
    saved: Place | None = None
    mutated: Place | None = None
    carried: Place | None = None
    registered: Place | None = None
    earlier_backward: Place | None = None
    backward: Place | None = None
    step: Place | None = None
    raised: bool = False
    error: str | None = None
    """torch's own message."""
    count: int = 1
    """How often it happened; for a pile, how many graphs were seen alive."""

    @property
    def places(self) -> dict[str, Place]:
        return {role: place for role, place in vars(self).items() if isinstance(place, Place)}


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...] = ()
    unwatched: tuple[str, ...] = ()
    """What could not be seen, on this release or in this script."""
    backwards: int = 0
    """The backward calls that were checked."""
    unchecked: tuple[str, ...] = ()
    """What should have been seen and was not, because this torch differs from those we know."""

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
