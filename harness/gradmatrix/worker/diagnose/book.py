"""Collecting findings, with repeats folded into one, and what could not be watched."""

from __future__ import annotations

import re
import threading
from dataclasses import replace
from typing import Any, Callable, Dict, Hashable, NamedTuple, Sequence

from gradmatrix.worker.diagnose import memory, sites, source
from gradmatrix.worker.diagnose.findings import Cause, Finding, Kind, Subject
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import names
from gradmatrix.worker.script.unchecked import Part

_LONGEST_MESSAGE = 1000
_OF_TORCH = re.compile(r"'(torch[\w.]*|Tensor|Parameter|\w*Storage|\w+Backward\d*|AccumulateGrad)'")

EVERY_KIND = tuple(kind for kind in Kind if kind is not Kind.WRONG)
"""Finite differences have a recording of their own."""
NEWER_TORCH = "This torch may be newer than gradmatrix. Upgrade gradmatrix, or use --torch latest."

Names = Dict[int, str]


def message_of(error: BaseException | str) -> str:
    text = str(error)
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]} [cut]"


class Claim(NamedTuple):
    """A finding whose places are not spelled out yet, since it may still be withdrawn."""

    kind: Kind
    cause: Cause
    detail: str
    at: Site | None
    places: dict[str, Any]
    """Sites, by the field of `Finding` that each goes into."""
    tensors: Sequence[Any] = ()
    """Weak references."""
    meant: bool = False
    """Whether it may be deliberate."""

    def spelled(self, names: Names, error: str | None = None) -> Finding:
        alive = [t for t in map(memory.follow, self.tensors) if t is not None]
        subjects = [Subject(names.get(id(t), "a tensor"), memory.shape(t)) for t in alive]
        places: dict[str, Any] = {role: sites.spell(s, names) for role, s in self.places.items()}
        at = sites.spell(self.at, names) or next(filter(None, places.values()), None)
        left_off = self.cause is Cause.NO_GRAD and at and source.is_bare_switch(at.source)
        return Finding(
            self.kind,
            Cause.LEFT_OFF if left_off else self.cause,
            next(iter(subjects), None),
            tuple(subjects[1:]),
            raised=error is not None,
            error=error and message_of(error),
            at=at,
            detail=self.detail,
            **places,
        )


def _located(found: Finding) -> Finding:
    if found.at:
        return found
    order = [found.mutated, found.saved, found.backward]
    if found.cause is Cause.SHARED:
        order = [found.carried, found.earlier_backward, *order]
    elif found.cause in (Cause.REPLAYED, Cause.AUTOCAST):
        order.insert(0, found.saved)
    elif found.kind is Kind.CARRIED:
        order = [found.carried, found.saved, found.backward]
    return replace(found, at=next(filter(None, order), None))


class Book:
    def __init__(self, nameless: bool = False) -> None:
        self.nameless = nameless
        self.entries: dict[Hashable, Finding] = {}
        self.unwatched: dict[str, None] = {}
        self.unchecked: dict[Part, None] = {}
        self.failed: dict[Kind, str] = {}
        """The checks that raised, each with its first error."""
        self.lock = threading.RLock()
        """One thread takes notes at a time. It is never held while the script's own code runs."""

    def add(self, key: Hashable, make: Callable[[Names], Finding]) -> None:
        """`make` runs only the first time, since naming things walks the heap."""
        if key in self.entries:
            self.amend(key, count=self.entries[key].count + 1)
        else:
            self.entries[key] = make({} if self.nameless else names.names())

    def amend(self, key: Hashable, **fields: Any) -> None:
        self.entries[key] = replace(self.entries[key], **fields)

    def note(self, text: str) -> None:
        self.unwatched[text] = None

    def miss(self, part: Part) -> None:
        self.unchecked[part] = None

    def check(self, kinds: Sequence[Kind], function: Callable[..., Any], *args: Any) -> Any:
        """If it raises, the checks for these kinds have failed. The script and the others go on."""
        with self.lock:
            return self.attempt(kinds, function, *args)

    def attempt(self, kinds: Sequence[Kind], function: Callable[..., Any], *args: Any) -> Any:
        """`check` without the lock, for a function that calls backward.

        That may wait for autograd's thread, which may be taking notes for another pass.
        """
        try:
            return function(*args)
        except Exception as error:
            if new := [kind for kind in kinds if kind not in self.failed]:
                self.failed.update(dict.fromkeys(new, f"{error!r:.200}"))
                which = (
                    "The watcher"
                    if kinds is EVERY_KIND
                    else f"The check for {', '.join(k.value for k in new)}"
                )
                lacks = isinstance(error, (AttributeError, ImportError)) and _OF_TORCH.search(
                    str(error)
                )
                self.miss(
                    Part.here(f"{which} failed: {error!r:.200}.{f' {NEWER_TORCH}' * bool(lacks)}")
                )
            return None

    def guarded(self, function: Callable[..., Any], *args: Any) -> Any:
        """For the notes that every check relies on. It runs unseen by the script's own modes."""
        with memory.unseen():
            return self.check(EVERY_KIND, function, *args)

    def findings(self) -> tuple[Finding, ...]:
        """What torch raised on comes first. A write that a later step located is told once."""
        found = list(self.entries.values())
        located = {f.saved for f in found if f.mutated}
        found = [
            f for f in found if f.mutated or f.kind is not Kind.CHANGED or f.saved not in located
        ]
        # One cycle may hold the results of several lines.
        found = list({f.at if f.cause is Cause.CREATE_GRAPH else id(f): f for f in found}.values())
        return tuple(sorted(map(_located, found), key=lambda finding: not finding.raised))
