"""Evaluation draws no dropout and changes no buffers."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import ClassVar, Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import Parameter

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.check import Backward, Check, Concern, Ending
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.sites import Lines, Site
from gradmatrix.worker.diagnose.spies import Call, Spy
from gradmatrix.worker.observe.tags import Tags
from gradmatrix.worker.observe.tensors import tensors_in

_LOSS = re.compile(r"\w+_loss|\w*cross_entropy\w*|kl_div")
_COMPARING = ("eq", "ne", "sub", "rsub")
_COMBINING = ("stack", "cat", "add", "radd")
_AVERAGING = ("lerp", "mul", "add")
_MOST_INPUTS = 256


class Cause(Causes):
    """Why a layer trains during an evaluation."""

    NO_EVAL = (
        "no-eval",
        "validation_in_train_mode",
        "Call `model.eval()` before you evaluate, and `model.train()` afterwards. `no_grad` turns "
        "off neither dropout nor BatchNorm's updates.",
    )
    DEAF = (
        "ignores-eval",
        "functional_dropout_ignores_eval",
        "`model.eval()` does not reach this call. Pass `training=self.training`, or a rate of 0 "
        "unless `self.training`. Make layers in `__init__`, and keep them in an `nn.ModuleList`.",
    )
    BUFFER = (
        "buffer-updated",
        "buffer_updated_in_eval",
        "Update this buffer only `if self.training`, or the evaluation data becomes part of the "
        "model.",
    )


@dataclass(eq=False)
class _Source:
    """The calls of a training layer that come by one chain of lines, in one grad mode."""

    claim: Claim
    backwards: int
    """How many backward calls had been made before the first of them."""
    inputs: set[int | None] = field(default_factory=set)
    is_trained: bool = False
    is_scored: bool = False
    is_repeated: bool = False
    is_combined: bool = False


class EvaluationTrains(Check):
    """A pass is an evaluation if its result is scored against targets, and never trains anything.

    So a teacher, a target network or a generator may run in training mode under `no_grad`.
    """

    concern = Concern.LOOP
    wording = Wording(
        "The model is evaluated while it behaves as in training",
        "that evaluation draws no dropout and changes no buffers",
        labels={"origin": "trains", "used": "scored"},
    )
    planted: ClassVar = {
        "Evaluation in training mode": """
            model = torch.nn.BatchNorm1d(2)
            with torch.no_grad():
                (model(torch.ones(3, 2)) - torch.ones(3, 2)).abs().mean()
            backward(weight.sum())
        """
    }
    rehearsed = False  # BatchNorm starts torch's threads, after which a forked child hangs.

    def prepare(self) -> None:
        self.sources: dict[tuple[Lines, Cause, bool], _Source] = {}
        self.behind: Tags[frozenset[_Source]] = Tags()
        self.switched_on: set[int] = set()
        """The modules whose own `train()` the script called, as Monte Carlo dropout does."""
        self.updating: set[Lines] = set()
        """The lines that average something into a buffer in training mode."""
        self.backwards = 0

    def spies(self) -> Iterable[Spy]:
        return [Spy(torch.nn.Module, "train", self._switching)]

    def _switching(self, call: Call) -> None:
        on = call.is_outermost and call.argument(1, "mode", True) and not call.args[0]._modules
        if on:
            self.switched_on.add(id(call.args[0]))
        else:
            self.switched_on.discard(id(call.args[0]))

    def _source(self, operation: Operation, given: Tensor) -> _Source:
        running, site = self.facts.running(), sites.capture(operation.name)
        is_deaf = any(not module.training for module in running)
        cause = Cause.DEAF if is_deaf else Cause.NO_EVAL
        # A loop over phases trains and evaluates by the same lines.
        key = (site.lines, cause, torch.is_grad_enabled())
        if key not in self.sources:
            what = "updated its statistics" if "norm" in operation.name else "drew a dropout mask"
            mode = "although the model was in eval mode" if is_deaf else "in training mode"
            detail = f"In a pass that was only scored, {operation.name} {what}, {mode}."
            at = site if is_deaf else self.facts.entered_at() or site
            meant = bool(running) and id(running[-1]) in self.switched_on
            claim = self.claim(cause, detail, at, meant=meant, origin=site)
            self.sources[key] = _Source(claim, self.backwards)
        source = self.sources[key]
        if not source.is_trained and len(source.inputs) < _MOST_INPUTS:
            checksum = memory.checksum(given.detach())
            source.is_repeated |= checksum in source.inputs and "norm" not in operation.name
            source.inputs.add(checksum)
        return source

    def ran(self, operation: Operation, targets: list[Tensor], results: list[Tensor]) -> None:
        if targets and operation.stem in _AVERAGING:
            self._written(operation, targets[0])
        trains = bool(results and operation.trains())
        if not (self.behind or trains):
            return
        inputs = operation.inputs()
        marked = [(t, each) for t in inputs if (each := self.behind.get(t))]
        if not (marked or trains):
            return
        sources = frozenset().union(*(each for _, each in marked))
        untrained = [each for each in sources if not each.is_trained]
        if untrained:
            self._used(operation, inputs, [t for t, _ in marked], untrained)
        elif trains:
            sources = frozenset([self._source(operation, inputs[0])])
            self.mark(results[0], sources)
        for result in (t for t in results if sources and not isinstance(t, Parameter)):
            self.behind.set(result, sources)

    def _used(
        self, operation: Operation, inputs: list[Tensor], own: list[Tensor], sources: list[_Source]
    ) -> None:
        stem, size = operation.stem, own[0].numel()
        others = [t for t in inputs if not (isinstance(t, Parameter) or self.behind.get(t))]
        compared = stem in _COMPARING and size > 1 and any(t.numel() == size for t in others)
        for source in sources:
            source.is_combined |= stem in _COMBINING and len(own) > 1 and size > 1
            if not source.is_scored and ((others and _LOSS.fullmatch(stem)) or compared):
                source.claim = source.claim.with_places(used=sites.capture(operation.name))
                source.is_scored = True

    def _written(self, operation: Operation, target: Tensor) -> None:
        for module in self.facts.running()[-1:]:
            buffers = (t for t in module._buffers.values() if t is not None)
            # torch's own observers are meant to calibrate in eval mode.
            is_own = target.is_floating_point() and not type(module).__module__.startswith("torch.")
            if is_own and any(memory.overlap(target, t) for t in buffers):
                self._buffer_written(module.training, sites.capture(operation.name))

    def _buffer_written(self, training: bool, site: Site) -> None:
        if training:
            self.updating.add(site.lines[:1])
        elif site.lines[:1] in self.updating and Cause.BUFFER not in self.claims:
            detail = "This line averages values into a buffer in eval mode, as it does in training."
            self.claims[Cause.BUFFER] = self.claim(Cause.BUFFER, detail, site)

    def before_backward(self, backward: Backward) -> None:
        self.backwards += 1
        reached = [self.behind.get(t) for t in tensors_in(backward.call.outputs)]
        reached += self.marks(backward.graph.records)
        for source in (each for sources in reached for each in sources or ()):
            source.is_trained = True

    def found(self, ending: Ending) -> Iterator[Claim]:
        yield from self.claims.values()
        claims: dict[Lines, Claim] = {}
        for (_, _, has_graph), each in self.sources.items():
            # The run may have ended just before the backward call.
            is_over = each.backwards < self.backwards or not ending.cut_short
            if each.is_scored and not each.is_trained and is_over:
                meant = each.claim.meant or (each.is_repeated and each.is_combined)
                # One plain pass before training only tries the model out.
                is_single = len(each.inputs) == 1 and not each.is_repeated
                meant |= is_single and has_graph and not each.backwards
                claims.setdefault(each.claim.line, each.claim._replace(meant=meant))
        yield from claims.values()
