"""No graphs pile up in memory, whether from step to step or within an evaluation loop."""

from __future__ import annotations

import gc
import weakref
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import ClassVar, Hashable, Iterable

from torch import Tensor
from torch.nn import Parameter

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.check import Backward, Check, Concern, Ending, Step
from gradmatrix.worker.diagnose.claims import Causes, Claim, Tally
from gradmatrix.worker.diagnose.findings import Kind, Subject, Wording
from gradmatrix.worker.diagnose.records import Record, record_of
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.tape import Tape
from gradmatrix.worker.observe.tensors import tensors_in

_GRACE = 2
"""Rounds for which a variable such as `previous_loss` may keep a graph."""
_FEWEST = 3
_BEYOND_DOUBT = 50
"""A pile of this many rounds is reported even if the script clears it later."""
_MOST_ROOTS = 16
_SWEEP = 50_000
_FEWEST_BATCHES = 8


class Cause(Causes):
    """What keeps the graphs alive."""

    KEPT = (
        "kept",
        "loss_history_leak",
        "Keep `.item()` or `.detach()` of this value, or compute it under `torch.no_grad()`. "
        "`del` does not help while a list or a running total holds it.",
    )
    CREATE_GRAPH = (
        "create-graph",
        "backward_create_graph_leak",
        "`backward(create_graph=True)` ties a tensor and its `.grad` into a cycle that is never "
        "freed. Take this gradient with `torch.autograd.grad(..., create_graph=True)`. Do not "
        "detach it, or what is computed from it will train nothing.",
    )


def _is_tied(leaf: Tensor | None) -> bool:
    """Whether its `.grad` has a graph. Before 1.9, such a tensor outlives its Python object."""
    if leaf is None:
        return not hasattr(Tensor, "_fix_weakref")
    return leaf.grad is not None and memory.node(leaf.grad) is not None


@dataclass
class _Pile:
    """The graphs that one line made in earlier rounds, and that are still alive."""

    witnesses: list[tuple[weakref.ref[Record], int]] = field(default_factory=list)
    """A node from each round, and when that round ended."""
    settled: bool = False
    collected: bool = False


def _is_idle(record: Record | None, since: int) -> bool:
    return record is not None and (record.last is None or record.last.time < since)


def _in_a_window(holder: Record) -> bool:
    """Whether a `deque(maxlen=...)` keeps it, and will let it go."""
    windows = (each for each in gc.get_objects() if type(each) is deque and each.maxlen)
    return any(
        isinstance(item, Tensor) and record_of(item.grad_fn) is holder
        for window in windows
        for item in tensors_in(list(window))
    )


def _remember(made: list[weakref.ref[Record]], record: Record) -> None:
    """A script may run for a long time without a step."""
    made.append(weakref.ref(record))
    if record.time % _SWEEP == 0:
        made[:] = [each for each in made if each()]


def _holder_of(record: Record, later: list[Record]) -> Record:
    """The newest node built on it: the one whose output the script keeps."""
    for candidate in later:
        record = candidate if record in candidate.parents else record
    return record


def _kept(holder: Record) -> Claim:
    subject = Subject(f"the output of {holder.site.operation}", holder.shape)
    return Claim(
        Kind.PILE, Cause.KEPT, "", None, {"saved": holder.site}, subjects=lambda _: [subject]
    )


class _Rounds:
    """Finds the graphs that outlive their round, round after round.

    A round ends when an optimizer, or a backward line, comes up for the second time.
    """

    def __init__(self, tape: Tape) -> None:
        self.tape, self.claims = tape, Tally()
        self.seen: set[Hashable] = set()
        self.current: list[weakref.ref[Record]] = []
        self.rounds: deque[tuple[list[weakref.ref[Record]], int]] = deque()
        self.piles: dict[sites.Lines, _Pile] = {}
        self.graphed: deque[tuple[int, weakref.ref[Tensor], sites.Site]] = deque(maxlen=1000)
        """The inputs whose `.grad` was filled with `create_graph=True`, and at which line."""

    def add(self, record: Record) -> None:
        _remember(self.current, record)

    def add_graphed(self, leaves: Iterable[Tensor], site: sites.Site) -> None:
        for leaf in (each for each in leaves if not isinstance(each, Parameter)):
            self.graphed.append((memory.key(leaf), weakref.ref(leaf), site))

    def tick(self, who: Hashable) -> None:
        if who in self.seen or not self.seen:
            self.seen.clear()
            self.rounds.append((self.current, next(self.tape.clock)))
            self.current = []
            # A graph in a reference cycle is only waiting for the collector.
            for pile in self.piles.values():
                if len(pile.witnesses) == _FEWEST - 1 and not (pile.settled or pile.collected):
                    pile.collected = True
                    gc.collect()
            self._review()
            if len(self.rounds) > _GRACE:
                self._examine(*self.rounds.popleft())
        self.seen.add(who)

    def _review(self) -> None:
        for lines, pile in self.piles.items():
            witnesses = pile.witnesses[:_BEYOND_DOUBT]
            if not pile.settled and not all(_is_idle(w(), end) for w, end in witnesses):
                pile.settled = True
                if len(pile.witnesses) < _BEYOND_DOUBT:
                    self.claims.pop(lines, None)

    def _is_spent(self, root: Record) -> bool:
        """Whether it is past use. Otherwise it may be waiting for a backward call of its own."""
        return any(
            (record.last is not None and record.last.frees) or self.tape.update_since(record)
            for record in root.ancestry()
        )

    def _examine(self, made: list[weakref.ref[Record]], end: int) -> None:
        alive = [record for record in (each() for each in made) if record]
        held = {parent for record in alive for parent in record.parents}
        roots = [record for record in alive if record not in held and _is_idle(record, end)]
        if not roots:
            return
        later = [r for r in (each() for made, _ in self.rounds for each in made) if r]
        for root in roots[-_MOST_ROOTS:]:
            holder = _holder_of(root, later)
            pile = self.piles.setdefault(holder.site.lines, _Pile())
            counted = pile.witnesses and pile.witnesses[-1][1] == end
            if not pile.settled and not counted and self._is_spent(root):
                pile.witnesses.append((weakref.ref(root), end))
                self._report(pile, holder)

    def _claim(self, holder: Record) -> Claim:
        """A cycle through `.grad` may hold the graph, and not any variable of the script's."""
        below = {key for record in holder.ancestry() for key in record.leaves}
        tied = [(key, site) for key, leaf, site in self.graphed if _is_tied(memory.follow(leaf))]
        for key, site in tied:
            if key in below and sum(each.lines == site.lines for _, each in tied) >= _FEWEST:
                return Claim(Kind.PILE, Cause.CREATE_GRAPH, "", site, {"backward": site})
        return _kept(holder)

    def _report(self, pile: _Pile, holder: Record) -> None:
        if len(pile.witnesses) == _FEWEST and _in_a_window(holder):
            pile.settled = True
        elif len(pile.witnesses) >= _FEWEST:
            if holder.site.lines not in self.claims:
                self.claims.add(holder.site.lines, self._claim(holder), self.tape.supervisor.names)
            self.claims.amend(holder.site.lines, times=len(pile.witnesses) + _GRACE)


def _position(site: Site) -> Hashable:
    """The same for the same operation on each batch."""
    return site.lines, site.library, site.operation, site.module and id(site.module())


class _Evaluations:
    """Finds an evaluation loop that keeps its outputs as tensors, within one step."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.claims = tape, Tally()
        self.made: list[weakref.ref[Record]] = []
        """The nodes of this step, from the first one that a module made."""
        self.trained: set[int] = set()
        """The modules that a backward call has run through."""
        self.repeats: dict[Hashable, list[weakref.ref[Record]]] = {}
        self.latest_site: Site | None = None
        self.decided = False
        self.suspect: tuple[Record, Claim, bool] | None = None
        """A pile's first node, the claim about it, and whether its module was in training mode."""

    def add(self, record: Record) -> None:
        module = record.site.module and record.site.module()
        if self.decided or (module is None and not self.made):
            return
        if module is not None and record.site is not self.latest_site:
            self.latest_site = record.site
            position = _position(record.site)
            alive = [each for each in self.repeats.get(position, ()) if each()]
            first = alive[0]() if len(alive) >= _FEWEST_BATCHES else None
            if first is not None and first.last is None:
                self._decide(first, getattr(module, "training", True))
                return
            self.repeats[position] = [*alive[1 - _FEWEST_BATCHES :], weakref.ref(record)]
        _remember(self.made, record)

    def _decide(self, first: Record, training: bool) -> None:
        self.decided = True
        alive = [record for record in (each() for each in self.made) if record]
        # The time steps of a recurrent model repeat too, but each builds on the one before.
        last = next(r for r in reversed(alive) if _position(r.site) in self.repeats)
        sites = {id(record.site): record.site for record in last.ancestry()}
        if max(Counter(map(_position, sites.values())).values()) < _FEWEST_BATCHES // 2:
            holder = _holder_of(first, alive)
            claim = _kept(holder)._replace(times=_FEWEST_BATCHES)
            self.suspect = (first, claim.named(self.tape.supervisor.names()), training)

    def _is_spent(self, first: Record, training: bool, at_end: bool) -> bool:
        """Whether the graph went unused. In training, backward may come until weights change."""
        is_trained = id(first.site.module and first.site.module()) in self.trained
        outdated = at_end or any(map(self.tape.update_since, first.ancestry()))
        return first.last is None and (not training or (is_trained and outdated))

    def settle(self, at_end: bool = False) -> None:
        """At a step or at the end: graphs that no backward call has used were kept in vain."""
        if self.suspect is not None and self._is_spent(self.suspect[0], self.suspect[2], at_end):
            claim = self.suspect[1]
            made = claim.places["saved"]
            self.claims.setdefault(made and made.lines[:1], claim)
        self.made, self.repeats, self.decided, self.suspect = [], {}, False, None


class GraphsPileUp(Check):
    """Counts rounds by steps, or by backward calls in a script that has not stepped."""

    concern = Concern.GRAPH
    wording = Wording(
        "Graphs are piling up in memory",
        "graphs that pile up",
        labels={"saved": "made", "backward": "kept by"},
        unit="or more",
    )
    fewest_steps = _GRACE + _FEWEST
    too_few_steps = f"Graphs piling up, which takes {fewest_steps} steps to see."
    planted: ClassVar = {
        "Graphs piling up": """
            optimizer, losses = SGD([weight], lr=0.1), []
            for _ in range(6):
                optimizer.zero_grad()
                losses.append((weight + 1).sum())
                backward(losses[-1])
                optimizer.step()
        """
    }

    def prepare(self) -> None:
        self.by_step, self.by_backward = _Rounds(self.facts.tape), _Rounds(self.facts.tape)
        self.evaluations = _Evaluations(self.facts.tape)
        self.has_stepped = False

    def node_made(self, record: Record) -> None:
        self.by_step.add(record)
        self.evaluations.add(record)
        if not self.has_stepped:
            self.by_backward.add(record)

    def before_backward(self, backward: Backward) -> None:
        modules = (record.site.module for record in backward.graph.records)
        self.evaluations.trained.update(id(module()) for module in modules if module)
        if backward.accumulates and backward.call.create_graph:
            for rounds in (self.by_step, self.by_backward):
                rounds.add_graphed(backward.graph.leaves.values(), backward.site)

    def after_backward(self, backward: Backward) -> None:
        if backward.error is None and not (backward.call.create_graph or self.has_stepped):
            self.by_backward.tick(backward.site.lines)

    def after_step(self, step: Step) -> None:
        if step.in_sight:
            self.has_stepped = True
            self.evaluations.settle()
            self.by_step.tick(id(step.parameters[0]) if step.parameters else None)

    def found(self, ending: Ending) -> Iterable[Claim]:
        if not ending.cut_short:
            self.evaluations.settle(at_end=True)
        rounds = self.by_step if self.has_stepped else self.by_backward
        # One cycle through `.grad` may hold the results of several lines.
        piles = {each.at.lines if each.at else id(each): each for each in rounds.claims.values()}
        return [*self.evaluations.claims.values(), *piles.values()]
