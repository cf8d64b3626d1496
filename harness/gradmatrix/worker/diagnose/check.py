"""What a check is, and the events that it can listen to."""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Callable, ClassVar, Hashable, Iterable, Iterator, Sequence

from torch import Tensor

from gradmatrix.worker.diagnose import memory, raised
from gradmatrix.worker.diagnose.claims import Causes, Claim, Names, Tally
from gradmatrix.worker.diagnose.findings import Kind, Subject, Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.records import Record, record_of
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.supervisor import Supervisor
from gradmatrix.worker.observe import steps
from gradmatrix.worker.script.unchecked import Part

if TYPE_CHECKING:
    from gradmatrix.worker.diagnose.engine import Progress
    from gradmatrix.worker.diagnose.facts import Facts
    from gradmatrix.worker.diagnose.ledger import Account, Contribution
    from gradmatrix.worker.diagnose.patience import Wish
    from gradmatrix.worker.diagnose.reach import Reach
    from gradmatrix.worker.diagnose.spies import Spy
    from gradmatrix.worker.diagnose.survey import Survey


@dataclass
class Backward:
    """A backward call of the script's, with all that is known about it."""

    call: steps.Backward
    site: Site
    graph: Reach
    survey: Survey
    progress: Progress
    error: Exception | None = None
    """What it raised, once it is over."""

    @property
    def accumulates(self) -> bool:
        """Whether it adds to `.grad`, which `torch.autograd.grad` does not."""
        return self.call.function == "backward"


@dataclass
class Step:
    """An optimizer's step."""

    optimizer: Any
    parameters: list[Tensor]
    site: Site
    in_sight: bool
    """It is not, for one, if a hook takes it in the middle of a backward call."""


@dataclass
class Ending:
    """How the watch ended."""

    steps: int
    cut_short: bool
    """The script may then have been just about to step, or to call backward."""
    error: BaseException | None = None

    @property
    def errors(self) -> list[BaseException]:
        """The error that ended the run, and then those that led to it."""
        return list(raised.chain(self.error))

    @property
    def messages(self) -> list[str]:
        return [str(error) for error in self.errors]


class Listener:
    """The events of a watched run. A check overrides those that it needs."""

    def node_made(self, record: Record) -> None:
        """An operation has added a node to a graph."""

    def writing(self, operation: Operation, targets: list[Tensor]) -> None:
        """An operation is about to write to these tensors."""

    def ran(self, operation: Operation, targets: list[Tensor], results: list[Tensor]) -> None:
        """An operation has returned. Its results may be its inputs, as of dropout in eval mode.

        An assignment to `.grad` is told only to `gradient_assigned`.
        """

    def computed(self, operation: Operation, inputs: list[Tensor], results: list[Tensor]) -> None:
        """An operation has made these results, or written to them."""

    def failed(self, operation: Operation, error: BaseException) -> None:
        """An operation has raised. The script may yet catch the error."""

    def escaped(self, tensor: Tensor) -> None:
        """This tensor's values have gone out to Python, as through `item`."""

    def module_entered(self, module: Any, args: Any) -> None:
        """A module is about to be called. `Facts.running` does not list it yet."""

    def module_left(self, module: Any, args: Any, result: Any) -> None:
        """A module has returned this, or None if it raised. `Facts.running` no longer lists it."""

    def warned(self, message: Any, category: Any) -> None:
        """torch's Python code has given a warning, which the script's filters may yet hide."""

    def hook_registered(self, module: Any, site: Site) -> None:
        """A module gets a backward hook. `module` is None for a hook on all modules."""

    def hook_wrapped(self, views: list[Tensor], is_input: bool) -> None:
        """A full backward hook has put these in the place of a module's inputs or outputs."""

    def before_backward(self, backward: Backward) -> None:
        """A backward call is about to run."""

    def nested_backward(self, leaves: dict[int, Tensor]) -> None:
        """A pass inside the running one, as of a reentrant checkpoint, is about to reach these."""

    def after_backward(self, backward: Backward) -> None:
        """A backward call has returned or raised."""

    def gradient_missing(self, tensor: Tensor) -> None:
        """The user's code has read this tensor's `.grad`, and got None."""

    def gradient_assigned(self, tensor: Tensor) -> None:
        """This tensor's `.grad` has been set, perhaps to None."""

    def gradient_unscaled(self, account: Account) -> None:
        """A GradScaler has taken its scale out of a gradient. The account is as it was before."""

    def gradient_clipped(self, account: Account) -> None:
        """One of torch's functions has clipped a gradient."""

    def gradient_lost(self, contribution: Contribution) -> None:
        """What a backward call gave a held parameter was cleared before anything used it."""

    def gradients_applied(
        self, by: Hashable, present: list[tuple[Tensor, Account]], site: Site
    ) -> None:
        """An optimizer, or an update by hand, has used these. The accounts are as before it."""

    def before_step(self, step: Step) -> None:
        """An optimizer is about to step."""

    def after_step(self, step: Step) -> None:
        """An optimizer has stepped."""

    def watch_ended(self, ending: Ending) -> None:
        """The checks are about to be asked what they found."""


class Concern(Enum):
    """What a check is about, which decides whose finding gives way to whose."""

    GRAPH = auto()
    """The check's findings are always reported."""
    VALUES = auto()
    """A finding of the check is left out if an earlier one has the same line."""
    LOOP = auto()
    """The findings become notes beside a fault in the graph, which often disturbs the loop."""


class Check(Listener):
    """One kind of fault: how to find it, what to say about it, and a script that has it.

    A check reads the facts and never changes them. If one of its methods raises, it has failed,
    and the others go on.
    """

    kind: ClassVar[Kind]
    """It follows from the name of the check's file."""
    wording: ClassVar[Wording]
    concern: ClassVar[Concern]
    planted: ClassVar[dict[str, str]]
    """Scripts that have the fault, each under what goes unchecked if the check does not find it."""
    rehearsed: ClassVar[bool] = True
    """Whether `rehearsal` tries those scripts before each watch. The tests always do."""
    relies_on: ClassVar[tuple[type, ...]] = ()
    """The facts whose failure is also its own."""
    fewest_steps: ClassVar[int] = 0
    too_few_steps: ClassVar[str] = ""
    """What a shorter run does not watch."""

    def __init__(self, facts: Facts) -> None:
        self.facts, self.claims = facts, Tally()
        self.births, self.flow = facts.births, facts.flow
        self.ledger, self.peers = facts.ledger, facts.peers
        self.prepare()

    def prepare(self) -> None:
        """Make the state that the check keeps during a watch."""

    def claim(
        self,
        cause: Causes,
        detail: str,
        at: Site | None,
        *,
        tensors: Iterable[Tensor] = (),
        subjects: Callable[[Names], Iterable[Subject]] | None = None,
        meant: bool = False,
        error: str | None = None,
        **places: Site | None,
    ) -> Claim:
        """A claim of this check's kind. `Claim` says what the arguments mean."""
        held = [weakref.ref(tensor) for tensor in tensors]
        return Claim(self.kind, cause, detail, at, places, held, meant, error, subjects=subjects)

    def report(self, cause: Causes, detail: str, at: Site, **more: Any) -> None:
        """Add a claim to the tally, where the same cause at the same line counts as a repeat."""
        self.claims.add((cause, at.lines[:1]), self.claim(cause, detail, at, **more))

    def mark(self, tensor: Tensor, value: object) -> None:
        """Remember a value with the node that made this tensor, if there is one."""
        if record := record_of(memory.node(tensor)):
            record.marks[self.kind] = value

    def marks(self, records: Iterable[Record]) -> list[Any]:
        """What this check has remembered with these nodes."""
        return [record.marks[self.kind] for record in records if self.kind in record.marks]

    def spies(self) -> Iterable[Spy]:
        """The Python functions of torch's whose calls it wants to hear of."""
        return ()

    def wants_more(self) -> Wish | None:
        """It is asked when the script has taken its steps, and again after each further one."""
        return None

    def is_stuck(self) -> bool:
        """Whether the script will never go on. It is asked on another thread."""
        return False

    def found(self, ending: Ending) -> Iterable[Claim]:
        """The check's claims so far. It may be asked again later."""
        return self.claims.values()

    def is_waiting(self) -> bool:
        """Whether it has work for `finish`. It is asked once, when the watch ends."""
        return False

    def finish(self, deadline: float) -> Iterator[bool]:
        """Do the work that must wait until the script is over, since it calls backward itself.

        It pauses whenever there is something new that a crash in its next step would lose.
        """
        return iter(())

    def follows(self, claim: Claim, certain: Sequence[Claim]) -> bool:
        """Whether its claim adds nothing to the certain ones of all checks, and is left out."""
        return False

    def has_run(self, ending: Ending) -> bool:
        return ending.steps >= self.fewest_steps

    def unchecked(self) -> Iterable[Part]:
        """The parts of the script's work that it should have checked, and could not."""
        return ()


def _tell(
    supervisor: Supervisor, methods: list[tuple[Kind, Callable[..., None]]], *args: Any
) -> None:
    for kind, method in methods:
        supervisor.check((kind,), method, *args)


class Audience(Listener):
    """Passes each event on to the checks that listen to it."""

    def admit(self, supervisor: Supervisor, checks: Sequence[Check]) -> None:
        for event, default in vars(Listener).items():
            if not event.startswith("_"):
                listening = [c for c in checks if getattr(type(c), event) is not default]
                methods = [(check.kind, getattr(check, event)) for check in listening]
                setattr(self, event, functools.partial(_tell, supervisor, methods))
