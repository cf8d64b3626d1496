"""Training does not fall into eval mode and stay there."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Iterable, Iterator

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import sites
from gradmatrix.worker.diagnose.check import Check, Concern, Ending, Step
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.patience import Wish, lines_with
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.spies import Call, Spy

_STEPS_AFTER = 3


class Cause(Causes):
    """There is one cause: nothing turned training mode on again."""

    LEFT_IN_EVAL = (
        "left-in-eval",
        "left_in_eval_mode",
        "Call `model.train()` after each evaluation, or at the start of each step.",
    )


@dataclass
class _EvalPeriod:
    """The time for which one module has been in eval mode."""

    module: Any
    site: Site
    members: set[int]
    was_training: bool
    """Whether it was stepped in training mode before, or put into that mode."""
    idle: list[int] = field(default_factory=lambda: [0])
    """For each step that moved its weights, how often its dropout or BatchNorm did not train."""
    step: Site | None = None
    was_tested: bool = False
    """Whether the script ran it without gradients before the first of those steps."""


class TrainedInEval(Check):
    """Eval mode is meant if training follows it directly, and is left over if it served a test."""

    concern = Concern.LOOP
    wording = Wording(
        "The model is trained in eval mode",
        "that training stays in training mode",
        labels={"origin": "switched"},
    )
    planted: ClassVar = {
        "Training in eval mode": """
            model = torch.nn.Sequential(torch.nn.Dropout())
            model.weight, optimizer = weight, SGD([weight], lr=0.1)
            model.train().eval()(torch.ones(2))
            for _ in range(3):
                optimizer.zero_grad()
                backward(model(weight).sum())
                optimizer.step()
        """
    }

    def prepare(self) -> None:
        self.periods: dict[int, _EvalPeriod] = {}
        self.ended: list[_EvalPeriod] = []
        self.trained: set[int] = set()
        """The modules that were put into training mode, and the weights that were stepped."""
        self.evaluated_at: int | None = None
        self.has_modes = False

    def spies(self) -> Iterable[Spy]:
        return [Spy(torch.nn.Module, "train", self._switching)]

    def _switching(self, call: Call) -> None:
        module, to_training = call.args[0], call.argument(1, "mode", True)
        if to_training and call.is_outermost:
            self.trained.add(id(module))
        if to_training and id(module) in self.periods:
            period = self.periods.pop(id(module))
            if period.idle[2:]:
                self.ended.append(period)
        elif not to_training and module.training and call.is_outermost:
            known = not self.trained.isdisjoint(map(id, (module, *module.parameters())))
            members = set(map(id, module.modules()))
            self.periods[id(module)] = _EvalPeriod(module, sites.capture("eval"), members, known)

    def module_left(self, module: Any, args: Any, result: Any) -> None:
        period = self.periods.get(id(module))
        if period and not (period.step or self.facts.running() or torch.is_grad_enabled()):
            period.was_tested = True
        steps = self.ledger.steps if self.evaluated_at is None else 0
        if steps and not self.facts.running() and not (module.training and torch.is_grad_enabled()):
            self.evaluated_at = steps

    def ran(self, operation: Operation, targets: list[Tensor], results: list[Tensor]) -> None:
        trains = operation.trains()
        self.has_modes |= trains is not None
        for module in self.facts.running()[-1:] if trains is False else ():
            for period in self.periods.values():
                period.idle[-1] += id(module) in period.members

    def before_step(self, step: Step) -> None:
        stepped = {id(p) for p in step.parameters if p.grad is not None}
        self.trained |= stepped
        for period in self.periods.values():
            if period.idle[-1] and not stepped.isdisjoint(map(id, period.module.parameters())):
                period.idle.append(0)
                period.step = step.site

    def wants_more(self) -> Wish | None:
        if self.evaluated_at is not None:
            return Wish() if self.ledger.steps < self.evaluated_at + _STEPS_AFTER else None
        signs = r"\.eval\(|set_grad_enabled"
        if self.has_modes:
            signs += "|no_grad|inference_mode"
        return Wish() if lines_with(signs) else None

    def found(self, ending: Ending) -> Iterator[Claim]:
        periods = [each for each in (*self.ended, *self.periods.values()) if each.idle[2:]]
        for period in {each.site.lines[:1]: each for each in reversed(periods)}.values():
            served_a_test = period.was_tested or period.idle[0] > period.idle[1]
            detail = (
                f"After this switch, {len(period.idle) - 1} steps were taken with dropout off or "
                "with BatchNorm's statistics frozen."
            )
            at, meant = period.site, not (served_a_test and period.was_training)
            yield self.claim(
                Cause.LEFT_IN_EVAL, detail, at, meant=meant, origin=at, step=period.step
            )

    def has_run(self, ending: Ending) -> bool:
        return ending.steps > 1
