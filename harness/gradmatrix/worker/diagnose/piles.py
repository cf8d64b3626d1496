"""Graphs that outlive their step, step after step."""

from __future__ import annotations

import functools
import gc
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Hashable, Iterable

from torch import Tensor
from torch.nn import Parameter

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.book import Book, Names
from gradmatrix.worker.diagnose.findings import Cause, Finding, Kind, Subject
from gradmatrix.worker.diagnose.records import Record, record_of
from gradmatrix.worker.diagnose.tape import Tape
from gradmatrix.worker.observe.tensors import tensors_in

_GRACE = 2
"""Rounds for which a variable such as `previous_loss` may keep a graph."""
_FEWEST = 3
_BEYOND_DOUBT = 50
"""A pile of this many rounds is reported even if the script clears it later."""
_MOST_ROOTS = 16
_SWEEP = 50_000


def _is_tied(leaf: Tensor | None) -> bool:
    """Whether its `.grad` has a graph. Before 1.9, such a tensor outlives its Python object."""
    if leaf is None:
        return not hasattr(Tensor, "_fix_weakref")
    return leaf.grad is not None and memory.node(leaf.grad) is not None


@dataclass
class _Pile:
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


def remember(made: list[weakref.ref[Record]], record: Record) -> None:
    """A script may run for a long time without a step."""
    made.append(weakref.ref(record))
    if record.time % _SWEEP == 0:
        made[:] = [each for each in made if each()]


def holder_of(record: Record, later: list[Record]) -> Record:
    """The newest node built on it: the one whose output the script keeps."""
    for candidate in later:
        record = candidate if record in candidate.parents else record
    return record


def finding(holder: Record, names: Names, count: int = 1) -> Finding:
    subject = Subject(f"the output of {holder.site.operation}", holder.shape)
    place = sites.spell(holder.site, names)
    return Finding(Kind.PILE, Cause.KEPT, subject, saved=place, count=count)


class Piles:
    """A round ends when an optimizer, or a backward line, comes up for the second time."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.book = tape, Book(tape.book.nameless)
        self.seen: set[Hashable] = set()
        self.current: list[weakref.ref[Record]] = []
        self.rounds: deque[tuple[list[weakref.ref[Record]], int]] = deque()
        self.piles: dict[sites.Lines, _Pile] = {}
        self.graphed: deque[tuple[int, weakref.ref[Tensor], sites.Site]] = deque(maxlen=1000)
        """The inputs whose `.grad` was filled with `create_graph=True`, and at which line."""

    def add(self, record: Record) -> None:
        remember(self.current, record)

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
                    self.book.entries.pop(lines, None)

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
            holder = holder_of(root, later)
            pile = self.piles.setdefault(holder.site.lines, _Pile())
            counted = pile.witnesses and pile.witnesses[-1][1] == end
            if not pile.settled and not counted and self._is_spent(root):
                pile.witnesses.append((weakref.ref(root), end))
                self._report(pile, holder)

    def _finding(self, holder: Record, names: Names) -> Finding:
        """A cycle through `.grad` may hold the graph, and not any variable of the script's."""
        below = {key for record in holder.ancestry() for key in record.leaves}
        tied = [(key, site) for key, leaf, site in self.graphed if _is_tied(memory.follow(leaf))]
        for key, site in tied:
            if key in below and sum(each.lines == site.lines for _, each in tied) >= _FEWEST:
                place = sites.spell(site, names)
                return Finding(Kind.PILE, Cause.CREATE_GRAPH, backward=place, at=place)
        return finding(holder, names)

    def _report(self, pile: _Pile, holder: Record) -> None:
        if len(pile.witnesses) == _FEWEST and _in_a_window(holder):
            pile.settled = True
        elif len(pile.witnesses) >= _FEWEST:
            self.book.add(holder.site.lines, functools.partial(self._finding, holder))
            self.book.amend(holder.site.lines, count=len(pile.witnesses) + _GRACE)
