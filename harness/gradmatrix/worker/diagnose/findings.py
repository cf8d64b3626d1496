"""The findings, as the watcher makes them and as `--json` gives them."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any

from gradmatrix.worker.script.unchecked import Part


class Kind(str, Enum):
    CHANGED = "saved-tensor-changed"
    HOOK = "hook-meets-inplace"
    CARRIED = "graph-carried"
    PILE = "graphs-pile-up"
    MIXED = "gradients-mixed"
    CUT = "graph-cut"
    ERROR = "autograd-error"
    NOT_FINITE = "not-finite"
    NOT_TRAINED = "parameter-not-trained"
    MISUSED = "gradient-misused"
    OVERWRITTEN = "value-overwritten"
    GRAD_NONE = "grad-is-none"
    WRONG = "wrong-gradient"


class State(str, Enum):
    """How the check for one kind ended."""

    RAN = "ran"
    SKIPPED = "skipped"
    """The run gave it nothing to look at, or too few steps."""
    FAILED = "failed"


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
    CREATE_GRAPH = "create-graph"
    BOTH_LOSSES = "both-losses"
    LEFT_OVER = "left-over"
    NO_GRAD = "no-grad"
    LEFT_OFF = "left-off"
    INFERENCE = "inference"
    DETACHED = "detached"
    ESCAPED = "escaped"
    REWRAPPED = "rewrapped"
    NOT_DIFFERENTIABLE = "not-differentiable"
    FROZEN = "frozen"
    GRADIENT = "gradient"
    CONSTANT = "constant"
    REENTRANT = "reentrant"
    INFERENCE_TENSOR = "inference-tensor"
    TO_NUMPY = "to-numpy"
    KEPT_RESULT = "kept-result"
    LEAF_WRITE = "leaf-write"
    VIEW_WRITE = "view-write"
    NOT_SCALAR = "not-scalar"
    NOT_IN_GRAPH = "not-in-graph"
    NOT_A_LEAF = "not-a-leaf"
    NOT_REACHED = "not-reached"
    DDP_TWICE = "ddp-twice"
    DDP_WAITED = "ddp-waited"
    RECOMPUTED = "recomputed"
    FUNCTION = "function"
    MIXED_DTYPES = "mixed-dtypes"
    NO_DERIVATIVE = "no-derivative"
    UNTRACED = "untraced"
    FORWARD = "forward"
    BACKWARD = "backward"
    DATA = "data"
    DIVERGED = "diverged"
    UPDATE = "update"
    MADE_LATER = "made-later"
    UNREGISTERED = "unregistered"
    NOT_HELD = "not-held"
    UNUSED = "unused"
    ZERO_GRADIENT = "zero-gradient"
    SATURATED = "saturated"
    NO_EFFECT = "no-effect"
    NOT_MOVING = "not-moving"
    NO_STEP = "no-step"
    WIPED = "wiped"
    NOT_ZEROED = "not-zeroed"
    CLIPPED_SCALED = "clipped-scaled"
    CLIPPED_LATE = "clipped-late"
    STEPPED_SCALED = "stepped-scaled"
    BRANCH = "branch"
    FUNCTION_GRADIENT = "function-gradient"
    DEFECT = "defect"
    PRECISION = "precision"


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
    at: Place | None = None
    """The one line to look at first."""
    detail: str = ""
    lesson: str | None = None
    """A closer one than its cause has."""
    origin: Place | None = None
    used: Place | None = None
    failed: Place | None = None
    optimizer: Place | None = None

    @property
    def places(self) -> dict[str, Place]:
        return {role: place for role, place in vars(self).items() if isinstance(place, Place)}


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...] = ()
    unwatched: tuple[str, ...] = ()
    """The limits that this run met. They leave no part of the work without a check."""
    backwards: int = 0
    """The backward calls that were checked."""
    unchecked: tuple[Part, ...] = ()
    notes: tuple[Finding, ...] = ()
    """What may be deliberate."""
    checks: tuple[tuple[Kind, State], ...] = ()
    verified: int = 0
    """How many derivatives finite differences decided."""
    every_call: bool = False
    """Whether they were to check every call, and not only the user's custom Functions."""

    @property
    def checked(self) -> list[Kind]:
        return [kind for kind, state in self.checks if state is State.RAN]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
