"""One loss's gradient in the parameters that another loss's optimizer steps.

A phase is a run of backward calls and the steps that follow them. Adding two losses' gradients is
often meant, so only three shapes are reported: `_left_over`, `_both_reach` and `_passes_through`.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from dataclasses import dataclass, field
from typing import ClassVar, Hashable, Iterable

from torch import Tensor

from gradmatrix.worker.diagnose import memory
from gradmatrix.worker.diagnose.check import Backward, Check, Concern, Ending, Step
from gradmatrix.worker.diagnose.claims import Causes, Claim, Names
from gradmatrix.worker.diagnose.findings import Subject, Wording
from gradmatrix.worker.diagnose.records import Pass, Record
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.survey import Survey
from gradmatrix.worker.observe import threads

_MOST_CUTS = 8
_MOST_LOSSES = 16
_MOST_STEPS = 64


class Cause(Causes):
    """Whether the other loss's gradient came in this round, or was left from the last."""

    BOTH_LOSSES = (
        "both-losses",
        "step_between_backwards",
        "Give each loss its own parameters: `loss.backward(inputs=list(net.parameters()))` from "
        "1.8, or `torch.autograd.grad`. If both losses are meant to train them, add the losses and "
        "call backward once.",
    )
    LEFT_OVER = (
        "left-over",
        "generator_discriminator_order",
        "Call this optimizer's `zero_grad()` just before its own loss's backward call, or limit "
        "the other call with `inputs=`.",
    )


@dataclass(eq=False)
class _Loss:
    """One backward call, with the parameters that it reached and the steps that used it."""

    call: Pass
    identity: Hashable
    """The same for each micro-batch of an accumulation."""
    shares: set[Pass]
    """Earlier calls that ran some of the same nodes."""
    records: list[weakref.ref[Record]]
    cuts: list[set[int]] = field(default_factory=list)
    """For each value of its graph that was also detached, the storages of the weights below it."""
    reach: set[int] = field(default_factory=set)
    owners: list[_Step] = field(default_factory=list)
    """The steps that used it in its own phase."""

    def find_cuts(self) -> None:
        detached = [r for r in (each() for each in self.records) if r and r.detached]
        for record in detached[-_MOST_CUTS:]:
            self.cuts.append({key for below in record.ancestry() for key in below.leaves})


@dataclass(eq=False)
class _Step:
    """One step, with the parameters in which it found two losses' gradients."""

    site: Site
    parameters: frozenset[int]
    storages: set[int] = field(default_factory=set)
    mixes: dict[tuple[_Loss, _Loss], list[Tensor]] = field(default_factory=dict)


@dataclass
class _Gradient:
    """The losses whose gradients a parameter holds."""

    owner: weakref.ref[Tensor]
    version: int = 0
    losses: dict[Hashable, _Loss] = field(default_factory=dict)


def _others(loss: _Loss, step: _Step) -> list[_Step]:
    return [other for other in loss.owners if other.parameters.isdisjoint(step.parameters)]


def _left_over(step: _Step, first: _Loss, second: _Loss) -> bool:
    """`first` served another optimizer, and was still there when this one's own loss came."""
    if not first.owners or _others(first, step) != first.owners or step not in second.owners:
        return False
    return all(
        not owner.parameters.isdisjoint(first.reach)
        and all(owner.parameters != earlier.parameters for earlier in first.owners)
        for owner in second.owners
    )


def _both_reach(step: _Step, first: _Loss, second: _Loss) -> bool:
    """Two calls ran through one graph into the same parameters of two optimizers."""
    nested = first.reach <= second.reach or second.reach <= first.reach
    common = first.reach & second.reach
    others = _others(first, step) + _others(second, step)
    shared = first.call in second.shares
    return shared and nested and any(not common.isdisjoint(o.parameters) for o in others)


def _passes_through(step: _Step, own: _Loss, foreign: _Loss) -> bool:
    """This network has its own loss on a detached input, and the other loss ran through it."""
    return any(
        own.reach.isdisjoint(other.parameters)
        and any(cut & other.storages and not cut & step.storages for cut in foreign.cuts)
        for other in _others(foreign, step)
    )


def _is_untouched(leaf: Tensor, gradient: _Gradient) -> bool:
    grad = leaf.grad
    # `grad.data.zero_()`, as in 1.4's `zero_grad`, leaves the version alone.
    return grad is not None and grad._version == gradient.version and memory.is_nonzero(grad)


class GradientsMixed(Check):
    """Follows which losses each gradient came from, and which optimizer each loss is for."""

    concern = Concern.GRAPH
    wording = Wording(
        "An optimizer stepped on another loss's gradient too",
        "that losses do not mix their gradients",
        labels={"mutated": "added to", "backward": "other loss"},
    )
    planted: ClassVar = {
        "Losses that mix their gradients": """
            other = torch.nn.Parameter(weight.detach() + 1)
            first, second = SGD([weight], lr=0.1), SGD([other], lr=0.1)
            backward((weight * other).sum())
            first.step()
            backward(other.sum())
            second.step()
        """
    }

    def prepare(self) -> None:
        self.running: dict[int | None, _Loss] = {}
        """The backward calls that are under way, by thread."""
        self.gradients: dict[int, _Gradient] = {}
        self.phase: list[_Loss] = []
        self.steps: list[_Step] = []

    def gradient_assigned(self, tensor: Tensor) -> None:
        self.gradients.pop(id(tensor), None)

    def before_backward(self, backward: Backward) -> None:
        self.running.pop(threading.get_ident(), None)
        if backward.accumulates:
            loss = self.running[threading.get_ident()] = self._begin(backward.survey)
            self._adding(loss, backward.graph.leaves)

    def nested_backward(self, leaves: dict[int, Tensor]) -> None:
        caller = threads.employer() if threads.is_foreign() else threading.get_ident()
        if (loss := self.running.get(caller)) is not None:
            self._adding(loss, leaves)

    def after_backward(self, backward: Backward) -> None:
        loss = self.running.pop(threading.get_ident(), None)
        if loss is not None and backward.error is None:
            self._added(loss)

    def found(self, ending: Ending) -> Iterable[Claim]:
        if not ending.cut_short:
            self._close_phase()
        return self.claims.values()

    def _begin(self, found: Survey) -> _Loss:
        self._close_phase()
        made = found.records[0].site.lines if found.records else ()
        identity, records = (found.call.site.lines, made), [weakref.ref(r) for r in found.records]
        loss = _Loss(found.call, identity, set(found.earlier.values()), records)
        loss.find_cuts()
        self.phase = [*self.phase[-_MOST_LOSSES:], loss]
        return loss

    def _adding(self, loss: _Loss, leaves: dict[int, Tensor]) -> None:
        for key, leaf in leaves.items():
            if key in loss.reach:
                continue
            loss.reach.add(key)
            gradient = self.gradients.get(key)
            if gradient is None or memory.follow(gradient.owner) is not leaf:
                gradient = self.gradients[key] = _Gradient(weakref.ref(leaf))
            gradient.losses.pop(loss.identity, None)
            if len(gradient.losses) >= _MOST_LOSSES or (
                gradient.losses and not _is_untouched(leaf, gradient)
            ):
                gradient.losses.clear()
            gradient.losses[loss.identity] = loss

    def _added(self, loss: _Loss) -> None:
        for key, gradient in list(self.gradients.items()):
            leaf = memory.follow(gradient.owner)
            if leaf is None or leaf.grad is None:
                del self.gradients[key]
            elif key in loss.reach:
                gradient.version = leaf.grad._version

    def before_step(self, step: Step) -> None:
        if step.in_sight and self.phase:
            self._stepping(step.parameters, step.site)

    def _stepping(self, parameters: list[Tensor], site: Site) -> None:
        step = _Step(site, frozenset(map(id, parameters)))
        used: set[_Loss] = set()
        for parameter in parameters:
            gradient = self.gradients.get(id(parameter))
            if gradient is not None and parameter.grad is not None:
                step.storages.add(memory.key(parameter))
                used.update(gradient.losses.values())
                for first, second in itertools.combinations(gradient.losses.values(), 2):
                    step.mixes.setdefault((first, second), []).append(parameter)
        for loss in used.intersection(self.phase):
            # The value may have been detached only after this loss's backward call.
            if not loss.owners and len(self.phase) > 1:
                loss.find_cuts()
            loss.owners.append(step)
        self.steps = [*self.steps[-_MOST_STEPS:], step]

    def _close_phase(self) -> None:
        """Only now is it known which optimizers the phase's losses were for."""
        if not self.steps:
            return
        reported = set()
        for step in self.steps:
            for (first, second), parameters in step.mixes.items():
                if first not in self.phase:
                    if _left_over(step, first, second):
                        self._report(Cause.LEFT_OVER, step, second, first, parameters)
                elif _passes_through(step, second, first):
                    self._report(Cause.BOTH_LOSSES, step, second, first, parameters)
                elif (first, second) not in reported and (
                    _both_reach(step, first, second) or _passes_through(step, first, second)
                ):
                    reported.add((first, second))
                    self._report(Cause.BOTH_LOSSES, step, first, second, parameters)
        # Each step would otherwise keep the one before it, through its losses.
        for step in self.steps:
            step.mixes = {}
        self.phase, self.steps = [], []

    def _report(
        self, cause: Cause, step: _Step, own: _Loss, foreign: _Loss, parameters: list[Tensor]
    ) -> None:
        def subjects(names: Names) -> list[Subject]:
            return [Subject(names.get(id(p), "a parameter"), tuple(p.shape)) for p in parameters]

        places = {"mutated": foreign.call.site, "backward": own.call.site, "step": step.site}
        claim = Claim(self.kind, cause, "", None, places, subjects=subjects)
        self.claims.add((own.identity, foreign.identity), claim, self.facts.supervisor.names)
