"""Graphs that pile up within one step: an evaluation loop that keeps its outputs as tensors."""

from __future__ import annotations

import weakref
from collections import Counter
from typing import Hashable

from gradmatrix.worker.diagnose import piles
from gradmatrix.worker.diagnose.book import Book
from gradmatrix.worker.diagnose.findings import Finding
from gradmatrix.worker.diagnose.records import Record
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import names

_FEWEST = 8


def _position(site: Site) -> Hashable:
    """The same for the same operation on each batch."""
    return site.lines, site.library, site.operation, site.module and id(site.module())


class Evaluations:
    def __init__(self, book: Book) -> None:
        self.book = book
        self.made: list[weakref.ref[Record]] = []
        """Since the first node that a module in eval mode made in this step."""
        self.repeats: dict[Hashable, list[weakref.ref[Record]]] = {}
        self.latest_site: Site | None = None
        self.decided = False
        self.suspect: tuple[Record, Finding] | None = None

    def add(self, record: Record) -> None:
        module = record.site.module and record.site.module()
        evaluating = module is not None and not getattr(module, "training", True)
        if self.decided or not (evaluating or self.made):
            return
        if evaluating and record.site is not self.latest_site:
            self.latest_site = record.site
            position = _position(record.site)
            alive = [each for each in self.repeats.get(position, ()) if each()]
            first = alive[0]() if len(alive) >= _FEWEST else None
            if first is not None and first.last is None:
                self._decide(first)
                return
            self.repeats[position] = [*alive[1 - _FEWEST :], weakref.ref(record)]
        piles.remember(self.made, record)

    def _decide(self, first: Record) -> None:
        self.decided = True
        alive = [record for record in (each() for each in self.made) if record]
        # The time steps of a recurrent model repeat too, but each builds on the one before.
        last = next(r for r in reversed(alive) if _position(r.site) in self.repeats)
        sites = {id(record.site): record.site for record in last.ancestry()}
        if max(Counter(map(_position, sites.values())).values()) < _FEWEST // 2:
            holder = piles.holder_of(first, alive)
            self.suspect = (first, piles.finding(holder, names.names(), _FEWEST))

    def settle(self) -> None:
        """At a step or at the end: graphs that no backward call has used were kept in vain."""
        if self.suspect is not None and self.suspect[0].last is None:
            finding = self.suspect[1]
            key = (finding.kind, finding.saved and (finding.saved.file, finding.saved.line))
            self.book.entries.setdefault(key, finding)
        self.made, self.repeats, self.decided, self.suspect = [], {}, False, None
