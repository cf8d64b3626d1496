"""The stored form of a probe, and what can become of one. Needs no torch."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple, Optional, Tuple

NAMES = "abcdeghijklm"
"""What a call names its tensors, in order. `f` is the function."""


class Input(NamedTuple):
    """One tensor of a probe, as the source that builds it."""

    source: str
    """An expression in the names of `tensors.py`. It fixes the values, dtype and strides."""
    wanted: bool = False
    """Whether it needs a gradient."""
    symmetric: bool = False
    """Whether the call is defined only while this matrix is symmetric."""

    def through(self, *steps: str) -> Input:
        """Each step is a function's name, or a method call that starts with a dot."""
        source = self.source
        for step in filter(None, steps):
            source = source + step if step[0] == "." else f"{step}({source})"
        return Input(source, self.wanted, self.symmetric)


class Probe(NamedTuple):
    """One derivative of one call on fixed inputs, written as source that any release can run."""

    call: str
    """An expression in `NAMES`, such as `F.layer_norm(a, (5,), b)`."""
    inputs: Tuple[Input, ...]  # noqa: UP006
    derivative: str = "reverse"
    """A key of `DERIVATIVES`, or `value` for the call's own result."""
    incoming: Tuple[str, ...] = ()  # noqa: UP006
    """The layouts that the incoming gradient is put through."""
    threads: int = 0
    """How many threads the CPU's kernels get. With 0, that is as `--threads` says."""

    @property
    def names(self) -> str:
        return ", ".join(NAMES[: len(self.inputs)])

    def through(self, step: str) -> Probe:
        """The same probe, with each of its inputs put through this step."""
        return self._replace(inputs=tuple(each.through(step) for each in self.inputs))


def placed(probe: Probe, device: str) -> Probe:
    """The same probe on an accelerator."""
    inputs = (each._replace(source=f"placed({each.source}, {device!r})") for each in probe.inputs)
    return probe._replace(inputs=tuple(inputs), threads=0)


DERIVATIVES = {
    "reverse": ("reverse", ()),
    "create-graph": ("graphed", ()),
    "forward": ("forward", ()),
    "second": ("reverse", ("gradient_of",)),
    "third": ("reverse", ("gradient_of", "gradient_of")),
    "reverse-of-forward": ("reverse", ("tangent_of",)),
    "forward-of-reverse": ("forward", ("gradient_of",)),
    "hessian": ("func_forward", ("func_gradient_of",)),
    "nested-forward": ("func_forward", ("func_tangent_of",)),
}
"""The mode that differentiates, and what the call is turned into first. See `derivatives.py`."""


class Trial(NamedTuple):
    """A probe, and what it is judged against."""

    probe: Probe
    reference: Optional[Probe] = None  # noqa: UP045
    """Another probe that must give the same answer. Without one, finite differences judge."""


Place = Tuple[int, int]
"""A position in the plan of a form: the number of a slot, and of a trial in it."""


class Outcome(str, Enum):
    """Each is stored as one character. Where several meet, the later one stands."""

    ABSENT = "-"
    """The call itself does not run here, so there is no derivative to judge."""
    UNDECIDED = "?"
    """No oracle can tell: a kink, an overflow, a random draw, or an ill-conditioned point."""
    NOT_FINITE = "!"
    """Undecided too, and the gradient is NaN, infinite or as good as infinite."""
    OK = "."
    DECLINED = "D"
    """The call runs, and torch says that it does not offer this derivative."""
    RAISES = "R"
    TIMEOUT = "T"
    CRASHES = "C"
    WRONG = "W"


SOUND = frozenset({Outcome.UNDECIDED, Outcome.NOT_FINITE, Outcome.OK})
FAILURES = frozenset(Outcome) - SOUND - {Outcome.ABSENT}
TIES = -1
"""The direction in which equal values stay equal, and zeros stay zero."""


class Result(NamedTuple):
    """The outcome of a trial, with the evidence for it."""

    outcome: Outcome
    detail: str = ""
    along: Optional[int] = None  # noqa: UP045
    """The input whose finite differences disagree, or `TIES`."""
    step: float = 0.0
    """The step of those differences."""
    fingerprint: Optional[float] = None  # noqa: UP045
    kink: bool = False
    stage: str = ""
    """The stage of the compiler that is at fault."""


class Judged(NamedTuple):
    """A result, with the trial that shows it, which is not always the one that was planned."""

    trial: Trial
    result: Result
