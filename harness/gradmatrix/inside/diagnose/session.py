"""One watched run: what happens at each backward call and optimizer step."""

from __future__ import annotations

import os
import weakref
from contextlib import contextmanager
from typing import Any, Iterator

import torch

from gradmatrix.diagnosis.findings import Diagnosis, Finding
from gradmatrix.inside import steps
from gradmatrix.inside.diagnose import memory, operations, sites, stale, writes
from gradmatrix.inside.diagnose.book import Book
from gradmatrix.inside.diagnose.evaluations import Evaluations
from gradmatrix.inside.diagnose.mixing import Mixing
from gradmatrix.inside.diagnose.piles import Piles
from gradmatrix.inside.diagnose.reach import reach
from gradmatrix.inside.diagnose.records import Pass, Record, Saved
from gradmatrix.inside.diagnose.tape import Tape
from gradmatrix.inside.diagnose.taps import Taps

_OLD_RELEASE = (
    "What uncommon operations save: torch before 1.10 does not say. A change there is found only "
    "if torch raises."
)
_THREAD = "Backward calls on other threads."
_REENTRANT = (
    "What a reentrant checkpoint saves while it recomputes. What it reads from outside is watched."
)
_SCRIPTED = "The inside of TorchScript. A change to what it saved is found only if torch raises."
_HOOK_ORDER = "Module backward hook for grad_input is called before"


class Session(steps.Listener):
    current: Session | None = None

    def __init__(self, blind: tuple[str, ...] = (), nameless: bool = False) -> None:
        """`blind` is what the rehearsal missed. A `nameless` session does not name tensors."""
        self.blind = blind
        self.book = Book(nameless)
        self.tape = Tape(self.book)
        self.mixing = Mixing(self.book)
        self.by_step, self.by_backward = Piles(self.tape), Piles(self.tape)
        self.evaluations = Evaluations(self.book)
        self.has_stepped = False
        self.backwards = 0
        self.loss: Any = None
        self.tape.on_record = self._on_record
        self.tape.on_new_grad = self.mixing.clear
        if operations.release() < (1, 10):
            self.book.note(_OLD_RELEASE)

    @contextmanager
    def watching(self) -> Iterator[None]:
        tape = weakref.ref(self.tape)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: _retire(tape()))
        Session.current = self
        try:
            with Taps(self.tape).installed():
                yield
        finally:
            Session.current = None
            _retire(self.tape)

    def _on_record(self, record: Record) -> None:
        self.by_step.add(record)
        self.evaluations.add(record)
        if not self.has_stepped:
            self.by_backward.add(record)

    @contextmanager
    def backward(self, call: steps.Backward) -> Iterator[None]:
        tape = self.tape
        if call.nested or tape.is_idle():
            if call.nested and call.function == "backward" and self.loss is not None:
                tape.aside(self._nested, call)
            elif not call.nested and not tape.is_mine():
                self.book.note(_THREAD)
            yield
            return
        found = tape.aside(self._before_backward, call)
        tape.aliases.stop()
        tape.busy = True
        try:
            yield
        except Exception as error:
            tape.aside(self._after_backward, call, found, error)
            raise
        else:
            tape.aside(self._after_backward, call, found, None)
        finally:
            tape.busy, self.loss = False, None
            del found
            tape.aliases.resume()

    def _before_backward(self, call: steps.Backward) -> stale.Survey:
        site = sites.capture(call.function)
        self.tape.adopt(memory.tensors_in(call.outputs), site)
        graph = reach(call.outputs, call.inputs)
        this = Pass(next(self.tape.clock), site, frees=not call.retain_graph)
        found = stale.survey(this, graph.records)
        if call.function == "backward":
            self.loss = self.mixing.begin(found)
            self.mixing.adding(self.loss, graph.leaves)
        self.backwards += 1
        return found

    def _nested(self, call: steps.Backward) -> None:
        self.mixing.adding(self.loss, reach(call.outputs, call.inputs).leaves)

    def _after_backward(
        self, call: steps.Backward, found: stale.Survey | None, error: Exception | None
    ) -> None:
        if found is None:
            return
        stale.judge(self.tape, found, error)
        if error is not None:
            if _HOOK_ORDER in str(error):
                self.tape.hooks.convict(error)
            return
        if any(record.name == "CheckpointFunctionBackward" for record in found.records):
            self.book.note(_REENTRANT)
        if call.create_graph:
            self.tape.adopt(memory.tensors_in(call.returned), found.call.site)
        elif not self.has_stepped:
            self.by_backward.tick(found.call.site.lines)
        if self.loss is not None:
            self.mixing.added(self.loss)
        if found.call.frees or not found.earlier:
            self.tape.index.sweep()
            self.tape.hooks.sweep()

    @contextmanager
    def step(self, optimizer: Any) -> Iterator[None]:
        tape = self.tape
        if tape.is_idle():
            yield
            return
        site, parameters = sites.capture(operations.STEP), steps.parameters_of(optimizer)
        waiting = tape.aside(self._before_step, parameters, site)
        tape.stepping = site
        try:
            yield
        finally:
            tape.stepping = None
        tape.aside(self._after_step, parameters, waiting or [], site)

    def _before_step(self, parameters: list[torch.Tensor], site: sites.Site) -> list[Saved]:
        self.mixing.step(parameters, site)
        return writes.before(self.tape.index, map(memory.key, parameters))

    def _after_step(
        self, parameters: list[torch.Tensor], waiting: list[Saved], site: sites.Site
    ) -> None:
        writes.after(waiting, site)
        update = (next(self.tape.clock), site)
        for parameter in parameters:
            if parameter.grad is not None:
                self.tape.updates[memory.key(parameter)] = update
        self.has_stepped = True
        self.evaluations.settle()
        self.by_step.tick(id(parameters[0]) if parameters else None)

    def diagnosis(self, cut_short: bool = False) -> Diagnosis:
        """A run that was cut short may have been just about to step, or to call backward."""
        if not cut_short:
            self.tape.aside(self.mixing.close_phase)
            self.tape.aside(self.evaluations.settle)
        if hasattr(torch.jit, "ScriptModule") and steps.instances(torch.jit.ScriptModule):
            self.book.note(_SCRIPTED)
        unchecked = self.blind
        if self.book.lacking and not any(self.book.lacking in spot for spot in unchecked):
            unchecked += (f"The operations on which the watcher met {self.book.lacking}.",)
        return Diagnosis(self.findings(), tuple(self.book.unwatched), self.backwards, unchecked)

    def findings(self) -> tuple[Finding, ...]:
        piles = self.by_step if self.has_stepped else self.by_backward
        return self.book.findings() + piles.book.findings()


def _retire(tape: Tape | None) -> None:
    """After the watch, and in a DataLoader's workers, a wrapper that is still held does nothing."""
    if tape is not None:
        tape.thread = 0
        tape.aliases.stop()
