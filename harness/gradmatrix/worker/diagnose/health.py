"""Hands each event to the checks of a training step, and gathers what they have found."""

from __future__ import annotations

import functools
import operator
import threading
from contextlib import contextmanager
from typing import Any, Hashable, Iterator

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, operations, sites
from gradmatrix.worker.diagnose.book import Claim
from gradmatrix.worker.diagnose.branches import Branches
from gradmatrix.worker.diagnose.cuts import Flow
from gradmatrix.worker.diagnose.engine import Progress
from gradmatrix.worker.diagnose.errors import Errors
from gradmatrix.worker.diagnose.findings import Cause, Kind
from gradmatrix.worker.diagnose.finite import Finite
from gradmatrix.worker.diagnose.ledger import Backward, Ledger, is_called_from
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.parameters import Parameters
from gradmatrix.worker.diagnose.reach import Reach
from gradmatrix.worker.diagnose.reads import Reads
from gradmatrix.worker.diagnose.records import record_of
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.tape import Observer, Tape
from gradmatrix.worker.diagnose.terms import Terms
from gradmatrix.worker.observe import steps
from gradmatrix.worker.observe.tensors import tensors_in

_CUTS, _FINITE, _ERRORS = (Kind.CUT,), (Kind.NOT_FINITE,), (Kind.ERROR,)
_BRANCHES, _READS, _PARAMETERS = (Kind.OVERWRITTEN,), (Kind.GRAD_NONE,), (Kind.NOT_TRAINED,)
_LEDGER = (Kind.MISUSED, Kind.NOT_TRAINED)
"""The kinds that are no longer checked once that part has raised."""
_FOLLOWING = (Cause.UNUSED, Cause.ZERO_GRADIENT, Cause.SATURATED, Cause.NO_EFFECT, Cause.NOT_MOVING)
"""What a cut or a cleared gradient leads to."""


class Health(Observer):
    def __init__(self, tape: Tape) -> None:
        self.tape, self.births = tape, tape.births
        self.flow, self.ledger = Flow(tape.bits, self.births), Ledger(tape.bits, self.births)
        self.finite, self.branches = Finite(tape.bits, self.ledger), Branches(self.births)
        self.terms = Terms(self.flow, self.ledger)
        self.parameters = Parameters(tape.bits, self.births, self.ledger)
        self.reads = Reads(self.flow, self.ledger, self.parameters)
        self.errors = Errors(self.flow, self.births, self.ledger, self.reads)
        self.overwritten: dict[Hashable, Claim] = {}
        self.check = tape.book.check

    def writing(self, operation: Operation, targets: list[Tensor]) -> None:
        self.check(_BRANCHES, self.branches.before, operation, targets[0])
        if operation.name == "copy_" and not is_called_from("init.py"):
            self.parameters.loaded.update(memory.key(t) for t in targets if memory.node(t) is None)

    def ran(self, operation: Operation, targets: list[Tensor], results: list[Tensor]) -> None:
        name, inputs = operation.name, operation.inputs()
        if name == operations.SET_GRAD:
            self.check(_LEDGER, self.ledger.replaced, inputs[0])
        elif name in ("requires_grad_", operations.SET_REQUIRES_GRAD):
            self.check(_CUTS, self.flow.set_requires_grad, inputs[0])
        elif name in ("numpy", "__array__"):
            self.check(_CUTS, self.flow.escaped, name, inputs[0])
        elif inputs or results:
            self.check(_LEDGER, self.ledger.after, operation, inputs, targets)
            made = [
                t
                for t in results
                if all(t is not each for each in inputs)
                or any(t is each for each in targets)
                or name == "detach_"
            ]
            if made:
                self.check(_CUTS, self.flow.after, operation, inputs, made)
                self.check(_FINITE, self.finite.after, operation, inputs, made)
                self.check(_BRANCHES, self.branches.after, operation, inputs, made)
                record = (
                    record_of(memory.node(made[0]))
                    if operation.stem == "mul" and made[0].numel() == 1
                    else None
                )
                if record is not None and is_called_from("grad_scaler.py"):
                    record.scaled = True

    def glanced(self, name: str, tensor: Tensor, result: Any) -> None:
        if name in operations.HOOKS:
            self.ledger.hooked = True
        elif name in operations.ESCAPES:
            self.check(_CUTS, self.flow.escaped, name, tensor)
        elif result is not None and not isinstance(tensor, torch.nn.Parameter):
            self.check(_LEDGER, self.ledger.read, tensor)
            if self.ledger.latest and sites.is_called_by_user():
                self.check(_CUTS, self.flow.differentiated, [result], 0, self.ledger.latest.site)
        elif result is None and sites.is_called_by_user():
            self.check(_READS, self.reads.got_none, tensor)

    def failed(self, operation: Operation, error: BaseException) -> None:
        self.check(_ERRORS, self.errors.in_operation, operation, error)

    def backward(self, call: steps.Backward, graph: Reach, site: Site) -> Progress:
        asked = call.inputs if call.function == "grad" else ()
        self.check(_PARAMETERS, self.parameters.backward, graph.records, asked)
        for claim in (record.claim for record in graph.records if record.claim):
            self.overwritten.setdefault(claim.places["mutated"].lines[:1], claim)
        if call.function == "backward":
            self.check(_PARAMETERS, self.parameters.keep, graph.records)
            self.check(_CUTS, self.terms.backward, call.outputs, graph, site)
            roots = [t for t in tensors_in(call.outputs) if t.is_leaf and t.requires_grad]
            # An optimizer such as L-BFGS takes the gradients of its closure as they come.
            made = Backward(site, graph.scaled, used=self.ledger.stepping)
            self.check(_LEDGER, self.ledger.adding, made, [*graph.leaves.values(), *roots])
        return Progress(self.tape, graph, call.create_graph)

    def passed(
        self,
        call: steps.Backward,
        graph: Reach,
        progress: Progress,
        site: Site,
        error: Exception | None,
    ) -> None:
        progress.close()
        if error is not None:
            self.check(_ERRORS, self.errors.in_backward, call, graph, progress, site, error)
            return
        if call.function == "backward":
            self.check(_LEDGER, self.ledger.added)
            self.flow.new_round()
            pairs = [(leaf, leaf.grad) for leaf in graph.leaves.values()]
        else:
            sources = functools.reduce(operator.or_, (r.sources for r in graph.records), 0)
            self.check(_CUTS, self.flow.differentiated, call.returned, sources, site)
            pairs = [(t, g) for t, g in zip(call.inputs, call.returned) if isinstance(t, Tensor)]
        self.check(_PARAMETERS, self.parameters.passed, progress.wipers)
        self.check(_FINITE, self.finite.passed, call.outputs, pairs, progress, site, graph.scaled)

    @contextmanager
    def step(self, optimizer: Any, parameters: list[Tensor], site: Site) -> Iterator[None]:
        aside, ledger = functools.partial(self.tape.aside, self.check), self.ledger
        present, latest = aside(_LEDGER, ledger.present, parameters), ledger.latest
        aside(_FINITE, self.finite.step, parameters)
        ledger.steppers.add(threading.get_ident())
        try:
            yield
        finally:
            ledger.steppers.discard(threading.get_ident())
        if ledger.latest is not latest:
            # A closure has made the gradients.
            present = aside(_LEDGER, ledger.present, parameters)
        aside(_LEDGER, ledger.step, optimizer, present or [], site)

    def claims(self, complete: bool) -> list[Claim]:
        """One cause gives one: what follows from a NaN, a cut or a cleared gradient is left out."""
        found = [
            *self.overwritten.values(),
            *self.reads.claims.values(),
            *(self.check(_CUTS, self.terms.found) or {}).values(),
        ]
        of_ledger = (self.check(_LEDGER, self.ledger.found) or {}).values()
        # What parameters lack is read from the ledger, so a gap in that would look like a fault.
        of_parameters = Kind.NOT_TRAINED not in self.tape.book.failed and self.check(
            _PARAMETERS, self.parameters.found, complete
        )
        spoilt = self.finite.claim
        if spoilt and not spoilt.meant:
            misused = [c for c in of_ledger if not c.meant]
            # Gradients that pile up make training diverge.
            return [*found, *(misused if misused and spoilt.cause is Cause.DIVERGED else [spoilt])]
        found += [*of_ledger, *([spoilt] if spoilt else [])]
        certain = [claim for claim in found if not claim.meant]
        lines = {claim.at.lines[:1] for claim in certain if claim.at}
        explained = any(claim.kind is Kind.CUT or claim.cause is Cause.WIPED for claim in certain)
        return found + [
            claim
            for claim in of_parameters or ()
            if not (claim.at and claim.at.lines[:1] in lines and claim.kind is Kind.CUT)
            and not (explained and claim.cause in _FOLLOWING)
        ]
