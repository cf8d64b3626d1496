"""Keeping the facts that checks share up to date, and telling the checks of each event."""

from __future__ import annotations

import functools
import operator
import threading
from contextlib import contextmanager, nullcontext
from typing import Any, Callable, Iterator

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, operations, sites, writes
from gradmatrix.worker.diagnose.check import Backward, Step
from gradmatrix.worker.diagnose.cuts import Flow
from gradmatrix.worker.diagnose.engine import Progress
from gradmatrix.worker.diagnose.ledger import Contribution, Ledger
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.passes import Passes
from gradmatrix.worker.diagnose.peers import Peers
from gradmatrix.worker.diagnose.reach import reach
from gradmatrix.worker.diagnose.records import Pass, record_of
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.spies import Call, Spy
from gradmatrix.worker.diagnose.survey import Survey
from gradmatrix.worker.diagnose.tape import Tape
from gradmatrix.worker.observe import places, steps
from gradmatrix.worker.observe.tensors import tensors_in

_OPERATION, _WEIGHT = 20_000, 20
"""What watching one operation, and training one weight for a step, cost in elements."""
_REENTRANT = (
    "What a reentrant checkpoint saves while it recomputes. What it reads from outside is watched."
)


class Facts:
    """All that a check can know about the run.

    The `tape` has each node's line and saved tensors, `births` where modules, parameters and
    optimizers were made, `flow` where values left the graph, and the `ledger` what became of each
    gradient. `passes` has a few forward passes that can be made again, and `peers` the other ranks.
    """

    def __init__(self, tape: Tape) -> None:
        self.tape, self.births, self.bits = tape, tape.births, tape.bits
        self.supervisor = tape.supervisor
        self.checks = tape.checks
        self.flow = Flow(self.bits, self.births)
        self.ledger = Ledger(self.bits, self.births, self.checks)
        self.passes, self.peers = Passes(self.ledger, self.running), Peers()
        self.work = 0
        """A rough measure of what the run has cost: the elements of its results and its steps."""
        tape.facts = self

    def running(self) -> list[Any]:
        """The modules that this thread is inside, outermost first."""
        return self.tape.here.modules

    def entered_at(self) -> Site | None:
        """Where the outermost of them was called."""
        return self.tape.here.entered_at if self.running() else None

    def spies(self) -> list[Spy]:
        # `torch.compile` binds `__call__` for good, and that looks up `_call_impl` each time.
        name = "_call_impl" if hasattr(torch.nn.Module, "_wrapped_call_impl") else "__call__"
        return [Spy(torch.nn.Module, name, self._entering, self._leaving), *self.passes.spies()]

    def _entering(self, call: Call) -> None:
        if call.is_watched:
            if not self.running():
                self.tape.here.entered_at = sites.capture(type(call.args[0]).__name__)
            self.checks.module_entered(call.args[0], (*call.args[1:], *call.kwargs.values()))
            self.running().append(call.args[0])

    def _leaving(self, call: Call) -> None:
        if call.is_watched:
            self.checks.module_left(self.running().pop(), call.args[1:], call.result)

    def _keep(self, method: Callable[..., Any], *args: Any) -> Any:
        """If this method of a fact raises, the checks that rely on that fact have failed."""
        fact = type(method.__self__)  # type: ignore[attr-defined]
        return self.supervisor.check(self.supervisor.relying[fact], method, *args)

    def writing(self, operation: Operation, targets: list[Tensor]) -> None:
        self.checks.writing(operation, targets)
        if operation.name == "copy_" and not places.is_called_from("init.py"):
            self.births.loaded.update(memory.key(t) for t in targets if memory.node(t) is None)

    def ran(
        self,
        operation: Operation,
        inputs: list[Tensor],
        targets: list[Tensor],
        results: list[Tensor],
    ) -> None:
        name = operation.name
        self.work += _OPERATION + sum(t.numel() for t in results if t._base is None)
        self._keep(self.passes.ran, operation, inputs, targets, results)
        if name == operations.SET_GRAD:
            # `zero_grad` does this for every parameter, so it has an event of its own.
            self._keep(self.ledger.replaced, inputs[0])
            self.checks.gradient_assigned(inputs[0])
            return
        self.checks.ran(operation, targets, results)
        if name in ("requires_grad_", operations.SET_REQUIRES_GRAD):
            self._keep(self.flow.set_requires_grad, inputs[0])
        elif name in ("numpy", "__array__"):
            self._keep(self.flow.escaped, name, inputs[0])
        elif inputs or results:
            self._keep(self.ledger.after, operation, inputs, targets)
            made = [
                t
                for t in results
                if all(t is not each for each in inputs)
                or any(t is each for each in targets)
                or name == "detach_"
            ]
            if made:
                self._keep(self.flow.after, operation, inputs, made)
                self.checks.computed(operation, inputs, made)
                scaling = operation.stem == "mul" and made[0].numel() == 1
                record = record_of(memory.node(made[0])) if scaling else None
                if record is not None and places.is_called_from("grad_scaler.py"):
                    record.scaled = True

    def glanced(self, name: str, tensor: Tensor, result: Any) -> None:
        """Called after `.grad`, `item` and the like, which make no tensor of their own."""
        if name in operations.HOOKS:
            self.ledger.hooked = True
        elif name in operations.ESCAPES:
            self._keep(self.flow.escaped, name, tensor)
            self.checks.escaped(tensor)
        elif result is not None and not isinstance(tensor, torch.nn.Parameter):
            self._keep(self.ledger.read, tensor)
            if self.ledger.latest and sites.is_called_by_user():
                self._keep(self.flow.differentiated, [result], 0, self.ledger.latest.site)
        elif result is None and sites.is_called_by_user():
            self.checks.gradient_missing(tensor)

    def before_backward(self, call: steps.Backward) -> Backward:
        site = sites.capture(call.function)
        self.tape.adopt(tensors_in(call.outputs), site)
        graph = reach(call.outputs, call.inputs)
        # In this order, since the survey lets go of the saved tensors.
        progress = Progress(self.tape, graph, call.create_graph)
        survey = Survey(Pass(next(self.tape.clock), site, not call.retain_graph), graph.records)
        backward = Backward(call, site, graph, survey, progress)
        self._keep(self.flow.reached, graph.records)
        if backward.accumulates:
            self._keep(self.passes.before_backward, call.outputs, site)
            roots = [t for t in tensors_in(call.outputs) if t.is_leaf and t.requires_grad]
            # An optimizer such as L-BFGS takes the gradients of its closure as they come.
            made = Contribution(site, graph.scaled, used=self.ledger.stepping)
            self._keep(self.ledger.adding, made, [*graph.leaves.values(), *roots])
        self.checks.before_backward(backward)
        return backward

    def nested_backward(self, call: steps.Backward) -> None:
        leaves = reach(call.outputs, call.inputs).leaves
        self.checks.nested_backward(leaves)
        if self.ledger.latest:
            self._keep(self.ledger.adding, self.ledger.latest, leaves.values())

    def after_backward(self, backward: Backward, error: Exception | None) -> None:
        call, survey, records = backward.call, backward.survey, backward.graph.records
        backward.error = error
        backward.progress.close()
        survey.close(error)
        self.tape.aliases.suspects.update(survey.written_unseen())
        if error is None:
            if any(record.name == "CheckpointFunctionBackward" for record in records):
                self.supervisor.note(_REENTRANT)
            if call.create_graph:
                self.tape.adopt(tensors_in(call.returned), backward.site)
            if survey.is_last_use:
                self.tape.index.sweep()
            if backward.accumulates:
                self._keep(self.ledger.added)
                self.flow.new_round()
            else:
                sources = functools.reduce(operator.or_, (r.sources for r in records), 0)
                self._keep(self.flow.differentiated, call.returned, sources, backward.site)
        self.checks.after_backward(backward)

    @contextmanager
    def step(self, optimizer: Any) -> Iterator[None]:
        tape, ledger, aside = self.tape, self.ledger, self.tape.aside
        site = sites.capture(operations.STEP)
        step = Step(optimizer, steps.parameters_of(optimizer), site, not tape.is_idle())
        present, latest = aside(self._keep, ledger.present, step.parameters), ledger.latest
        self.work += aside(sum, (_WEIGHT * p.numel() for p in step.parameters)) or 0
        aside(self.checks.before_step, step)
        ledger.steppers.add(threading.get_ident())
        try:
            with self._writing_weights(step) if step.in_sight else nullcontext():
                yield
        finally:
            ledger.steppers.discard(threading.get_ident())
        if ledger.latest is not latest:
            # A closure has made the gradients.
            present = aside(self._keep, ledger.present, step.parameters)
        aside(self._keep, ledger.step, optimizer, present or [], step.site)
        aside(self.checks.after_step, step)

    @contextmanager
    def _writing_weights(self, step: Step) -> Iterator[None]:
        tape = self.tape
        waiting = tape.aside(writes.before, tape.index, map(memory.key, step.parameters))
        tape.here.stepping = step.site
        try:
            yield
        finally:
            tape.here.stepping = None
        tape.aside(tape.stepped, step.parameters, waiting or [], step.site)
