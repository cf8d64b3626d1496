"""An optimizer's loaded state goes to the weights that it was saved for."""

from __future__ import annotations

from typing import Any, ClassVar, Iterable, Iterator

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.check import Check, Concern, Ending, Step
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.spies import Call, Spy
from gradmatrix.worker.observe import steps

_MOMENTS = ("exp_avg", "momentum_buffer", "square_avg", "sum")
"""torch's optimizers keep one of these for each weight, in that weight's shape."""
_MOST_KEPT = 100_000


class Cause(Causes):
    """Why an optimizer's state does not fit its parameters."""

    ORDER = (
        "other-order",
        "resume_in_other_order",
        "An optimizer's state is matched by position. Give the optimizer the same parameters in "
        "the same order each time, and never take them from a `set`.",
    )
    GROUPS = (
        "other-groups",
        "resume_with_other_parameters",
        "Build the optimizer with the groups and the parameters that it had when it was saved. "
        "Freeze, unfreeze or add parameters after the load.",
    )


def _moments(optimizer: Any) -> Iterator[tuple[Tensor, Tensor]]:
    for weight in steps.parameters_of(optimizer):
        state = optimizer.state.get(weight, {})
        moment: Any = next((state[name] for name in _MOMENTS if name in state), None)
        if type(moment) is Tensor and moment.is_floating_point() and memory.is_readable(weight):
            yield weight, moment


def _sizes(groups: Any) -> list[int]:
    return [len(group["params"]) for group in groups]


class MomentsMisplaced(Check):
    """A moment has the shape of its weight. If this process saved it, the weight is known too."""

    concern = Concern.VALUES
    wording = Wording(
        "An optimizer's loaded state does not fit its parameters",
        "that an optimizer's loaded state fits",
        labels={"used": "loaded"},
    )
    planted: ClassVar = {
        "Moments that are loaded onto other weights": """
            saved, other = SGD([weight], lr=0.1, momentum=0.9), torch.nn.PReLU(3).weight
            backward(weight.sum())
            saved.step()
            SGD([other], lr=0.1, momentum=0.9).load_state_dict(saved.state_dict())
        """
    }
    rehearsed = False  # Making an optimizer imports the compiler.

    def prepare(self) -> None:
        self.owners: dict[int | None, int | None] = {}
        """Maps the checksum of each saved moment to the checksum of its weight at the time."""
        self.loaded: list[tuple[Any, Site]] = []
        self.raised: Claim | None = None
        self.has_loaded = False

    def spies(self) -> Iterable[Spy]:
        base = torch.optim.Optimizer
        return [
            Spy(base, "state_dict", self._saving),
            Spy(base, "load_state_dict", after=self._load),
        ]

    def _saving(self, call: Call) -> None:
        for weight, moment in _moments(call.args[0]) if len(self.owners) < _MOST_KEPT else ():
            if memory.is_nonzero(moment) and moment.numel() > 1:
                key, owner = memory.checksum(moment), memory.checksum(weight.detach())
                # Two biases that are added together have the same moments.
                self.owners[key] = owner if self.owners.get(key, owner) == owner else None

    def _claim(self, cause: Cause, detail: str, optimizer: Any, site: Site, **more: Any) -> Claim:
        made = self.births.site(optimizer)
        return self.claim(cause, detail, made or site, used=site, optimizer=made, **more)

    def _misplaced(self, weights: list[Tensor], detail: str, optimizer: Any, site: Site) -> None:
        claim = self._claim(Cause.ORDER, detail, optimizer, site, tensors=weights)
        self.claims.add(site.lines, claim, self.facts.supervisor.names)

    def _load(self, call: Call) -> None:
        optimizer, given = call.args[0], call.argument(1, "state_dict")
        site, self.has_loaded = sites.capture("load_state_dict"), True
        if isinstance(call.error, ValueError) and "group" in str(call.error):
            own, saved = _sizes(optimizer.param_groups), _sizes(given["param_groups"])
            detail = f"Its groups have {own} parameters, and were saved with {saved}."
            self.raised = self._claim(Cause.GROUPS, detail, optimizer, site, error=str(call.error))
        elif call.error is None and type(optimizer).__module__.startswith("torch.optim"):
            wrong = [(w, m) for w, m in _moments(optimizer) if w.shape != m.shape]
            if wrong:
                weight, moment = wrong[0]
                detail = (
                    f"A weight of the shape {list(weight.shape)} was given the state of one of "
                    f"{list(moment.shape)}."
                )
                self._misplaced([w for w, _ in wrong], detail, optimizer, site)
            else:
                self.loaded.append((optimizer, site))

    def before_step(self, step: Step) -> None:
        """Match the loaded moments with their weights, which by now have been loaded too."""
        for optimizer, site in self.loaded if self.owners else ():
            pairs = [(w, self.owners.get(memory.checksum(m))) for w, m in _moments(optimizer)]
            present = {memory.checksum(weight.detach()): weight for weight, _ in pairs}
            wrong = [w for w, owner in pairs if owner and present.get(owner, w) is not w]
            if wrong and len(present) == len(pairs):
                detail = "These were given the state that was saved for other weights."
                self._misplaced(wrong, detail, optimizer, site)
        self.loaded = []

    def found(self, ending: Ending) -> Iterator[Claim]:
        if self.raised and self.raised.error in ending.messages:
            yield self.raised
        shapes = [each for each in ending.messages if "shape" in each or "size of tensor" in each]
        yield from (c._replace(error=next(iter(shapes), None)) for c in self.claims.values())

    def has_run(self, ending: Ending) -> bool:
        return self.has_loaded
