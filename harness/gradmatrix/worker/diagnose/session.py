"""One watched run: what happens at each backward call and optimizer step."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from contextlib import contextmanager, nullcontext
from typing import Any, Iterator

import torch

from gradmatrix.worker.diagnose import memory, operations, sites, stale, summary, writes
from gradmatrix.worker.diagnose.book import NEWER_TORCH, Book
from gradmatrix.worker.diagnose.evaluations import Evaluations
from gradmatrix.worker.diagnose.findings import Diagnosis, Finding, Kind, State
from gradmatrix.worker.diagnose.health import Health
from gradmatrix.worker.diagnose.mixing import Mixing
from gradmatrix.worker.diagnose.parameters import FEWEST_STEPS
from gradmatrix.worker.diagnose.piles import Piles
from gradmatrix.worker.diagnose.reach import Reach, reach
from gradmatrix.worker.diagnose.records import Pass, Record, Saved
from gradmatrix.worker.diagnose.tape import Tape
from gradmatrix.worker.diagnose.taps import Taps
from gradmatrix.worker.diagnose.verify import Verifier
from gradmatrix.worker.observe import captures, steps, threads
from gradmatrix.worker.observe.tensors import tensors_in
from gradmatrix.worker.script.unchecked import Part

_OLD_RELEASE = (
    "What uncommon operations save: torch before 1.10 does not say. A change there is found only "
    "if torch raises."
)
_THREAD = "Backward calls on a thread that began before the watch, or not through `threading`."
_REENTRANT = (
    "What a reentrant checkpoint saves while it recomputes. What it reads from outside is watched."
)
_SAVED, _MIXED, _PILE = (Kind.CHANGED, Kind.CARRIED, Kind.HOOK), (Kind.MIXED,), (Kind.PILE,)
_STEPS_NEEDED = {
    Kind.PILE: (5, "Graphs piling up, which takes {} steps to see."),
    Kind.NOT_TRAINED: (FEWEST_STEPS, "Whether parameters are trained, which takes {} steps."),
}
_HOOK_ORDER = "Module backward hook for grad_input is called before"


class Session(steps.Listener):
    current: Session | None = None

    def __init__(
        self, blind: tuple[tuple[Kind, str], ...] = (), nameless: bool = False, verify: bool = False
    ) -> None:
        """`blind` is what the rehearsal missed. A `nameless` session is the rehearsal's own."""
        self.book = Book(nameless)
        self.check = self.book.check
        for kind, what in blind:
            self.book.failed[kind] = what
            self.book.miss(Part(f"{what} {NEWER_TORCH}"))
        self.tape = Tape(self.book)
        self.mixing = Mixing(self.book)
        self.by_step, self.by_backward = Piles(self.tape), Piles(self.tape)
        self.evaluations = Evaluations(self.book)
        self.health, self.verifier = Health(self.tape), Verifier(verify)
        self.tape.observer = self.health
        if not nameless:
            self.tape.caller = self.verifier.call
        self.has_stepped = False
        self.backwards = 0
        self.losses: dict[int | None, Any] = {}
        """Of the backward calls under way, by thread."""
        self.tape.on_record = self._on_record
        self.tape.on_new_grad = self.mixing.clear
        if operations.release() < (1, 10):
            self.book.note(_OLD_RELEASE)

    @contextmanager
    def watching(self) -> Iterator[None]:
        tape = weakref.ref(self.tape)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: _forked(tape()))
        Session.current = self
        try:
            with Taps(self.tape, self.verifier.everything).installed():
                yield
        finally:
            Session.current = None
            _retire(self.tape)

    def _on_record(self, record: Record) -> None:
        self.by_step.add(record)
        self.check(_PILE, self.evaluations.add, record)
        if not self.has_stepped:
            self.by_backward.add(record)

    @contextmanager
    def backward(self, call: steps.Backward) -> Iterator[None]:
        tape = self.tape
        if call.nested or tape.is_idle():
            if call.nested and call.function == "backward" and self.losses:
                tape.aside(self._nested, call)
            elif not call.nested and not tape.here.watched:
                self.book.miss(Part.here(_THREAD))
            yield
            return
        site, graph = tape.aside(self._reach, call) or (sites.capture(call.function), Reach())
        found = tape.aside(self._before_backward, call, graph, site)
        progress = tape.aside(self.health.backward, call, graph, site)
        tape.aliases.stop()
        tape.here.busy = True
        self.losses.setdefault(threading.get_ident(), None)

        def after(error: Exception | None) -> None:
            tape.aside(self._after_backward, call, found, error)
            if progress is not None:
                tape.aside(self.health.passed, call, graph, progress, site, error)

        try:
            with self.verifier.backward(call):
                yield
        except Exception as error:
            after(error)
            raise
        else:
            after(None)
        finally:
            tape.here.busy = False
            del self.losses[threading.get_ident()]
            found = progress = None
            graph = Reach()
            tape.aliases.resume()

    def captured(self) -> None:
        self.book.miss(Part.here(captures.UNSEEN))

    def _reach(self, call: steps.Backward) -> tuple[sites.Site, Reach]:
        site = sites.capture(call.function)
        self.tape.adopt(tensors_in(call.outputs), site)
        return site, reach(call.outputs, call.inputs)

    def _before_backward(
        self, call: steps.Backward, graph: Reach, site: sites.Site
    ) -> stale.Survey | None:
        this = Pass(next(self.tape.clock), site, frees=not call.retain_graph)
        self.backwards += 1
        found = self.check(_SAVED + _MIXED, stale.survey, this, graph.records)
        if call.function == "backward" and found is not None:
            loss = self.losses[threading.get_ident()] = self.check(_MIXED, self.mixing.begin, found)
            self.check(_MIXED, self.mixing.adding, loss, graph.leaves)
        if call.function == "backward" and call.create_graph:
            for piles in (self.by_step, self.by_backward):
                piles.add_graphed(graph.leaves.values(), site)
        return found

    def _nested(self, call: steps.Backward) -> None:
        leaves, ledger = reach(call.outputs, call.inputs).leaves, self.health.ledger
        caller = threads.employer() if threads.is_foreign() else threading.get_ident()
        if (loss := self.losses.get(caller)) is not None:
            self.check(_MIXED, self.mixing.adding, loss, leaves)
        if ledger.latest:
            ledger.adding(ledger.latest, leaves.values())

    def _after_backward(
        self, call: steps.Backward, found: stale.Survey | None, error: Exception | None
    ) -> None:
        if found is None:
            return
        self.check(_SAVED, stale.judge, self.tape, found, error)
        if error is not None:
            if _HOOK_ORDER in str(error):
                self.tape.hooks.convict(error)
            return
        if any(record.name == "CheckpointFunctionBackward" for record in found.records):
            self.book.note(_REENTRANT)
        if call.create_graph:
            self.tape.adopt(tensors_in(call.returned), found.call.site)
        elif not self.has_stepped:
            self.check(_PILE, self.by_backward.tick, found.call.site.lines)
        if (loss := self.losses[threading.get_ident()]) is not None:
            self.check(_MIXED, self.mixing.added, loss)
        if found.call.frees or not found.earlier:
            self.tape.index.sweep()
            self.tape.hooks.sweep()

    @contextmanager
    def step(self, optimizer: Any) -> Iterator[None]:
        tape = self.tape
        site, parameters = sites.capture(operations.STEP), steps.parameters_of(optimizer)
        with self.health.step(optimizer, parameters, site) if not tape.retired else nullcontext():
            if tape.is_idle():
                yield
            else:
                yield from self._step(parameters, site)

    def _step(self, parameters: list[torch.Tensor], site: sites.Site) -> Iterator[None]:
        tape = self.tape
        waiting = tape.aside(self._before_step, parameters, site)
        tape.here.stepping = site
        try:
            yield
        finally:
            tape.here.stepping = None
        tape.aside(self._after_step, parameters, waiting or [], site)

    def _before_step(self, parameters: list[torch.Tensor], site: sites.Site) -> list[Saved]:
        self.check(_MIXED, self.mixing.step, parameters, site)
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
        self.check(_PILE, self.evaluations.settle)
        self.check(_PILE, self.by_step.tick, id(parameters[0]) if parameters else None)

    def diagnoses(
        self, steps_taken: int, cut_short: bool, error: BaseException | None = None
    ) -> Iterator[Diagnosis]:
        """Ever fuller ones, since finite differences may crash or hang. The last one is whole.

        A run that was cut short may have been just about to step, or to call backward. `error` is
        what ended it.
        """
        aside, verifier = functools.partial(self.tape.aside, self.check), self.verifier
        if not cut_short:
            aside(_MIXED, self.mixing.close_phase)
            aside(_PILE, self.evaluations.settle)
        claims = self.tape.aside(self.health.claims, error is None) or []
        cause = None if error is None else aside((Kind.ERROR,), self.health.errors.final, error)
        summed = summary.Summary(self.book, self.findings(), cause, error)
        short = {kind: limit for kind, limit in _STEPS_NEEDED.items() if steps_taken < limit[0]}
        limits = [text.format(n) for n, text in short.values() if self.backwards and error is None]

        def so_far() -> Diagnosis:
            found, notes = self.tape.aside(summed.of, [*claims, *verifier.claims.values()]) or (
                summed.found,
                (),
            )
            unverified = aside((Kind.WRONG,), lambda: list(verifier.unchecked())) or []
            skipped = (
                {*short, *[Kind.WRONG] * (not verifier.decided)} if self.backwards else {*Kind}
            )
            failed = {*self.book.failed, *[Kind.WRONG] * bool(unverified)}
            states = {
                **dict.fromkeys(skipped, State.SKIPPED),
                **dict.fromkeys(failed, State.FAILED),
            }
            return Diagnosis(
                found,
                (*self.book.unwatched, *limits),
                self.backwards,
                (*self.book.unchecked, *unverified),
                notes,
                tuple((kind, states.get(kind, State.RAN)) for kind in Kind),
                verifier.decided,
                verifier.everything,
            )

        probes = aside((Kind.WRONG,), verifier.waiting) or []
        # At a timeout the script is still running, and must not share torch with a replay.
        if len(probes) > verifier.done and (self.tape.here.watched or self.tape.retired):
            judging, more = verifier.judge(probes), True
            while more:
                yield so_far()
                more = self._replay(judging)
        yield so_far()

    def _replay(self, judging: Iterator[bool]) -> bool:
        here = self.tape.here
        was, here.busy = here.busy, True
        try:
            with memory.unseen():
                return bool(self.book.attempt((Kind.WRONG,), next, judging, False))
        finally:
            here.busy = was

    def findings(self) -> tuple[Finding, ...]:
        piles = self.by_step if self.has_stepped else self.by_backward
        return self.book.findings() + piles.book.findings()


def _forked(tape: Tape | None) -> None:
    if tape is not None:
        # Another thread may have held it, and that thread is not in the child.
        tape.book.lock = threading.RLock()
    _retire(tape)


def _retire(tape: Tape | None) -> None:
    if tape is not None:
        tape.retired = True
        tape.aliases.stop()
