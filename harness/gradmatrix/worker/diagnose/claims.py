"""What a check claims to have found, and the folding of repeats into one claim."""

from __future__ import annotations

import weakref
from dataclasses import replace
from enum import Enum
from typing import Any, Callable, Dict, Hashable, Iterable, Iterator, Mapping, NamedTuple, Sequence

from torch import Tensor

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.findings import Finding, Kind, Place, Subject
from gradmatrix.worker.diagnose.sites import Lines, Site
from gradmatrix.worker.diagnose.text import clipped

Names = Dict[int, str]
"""What the script calls each tensor and module, by its id."""

_LONGEST_MESSAGE = 1000


class Causes(str, Enum):
    """The base of a check's causes. Each has a name, the id of a case to learn from, and a fix."""

    lesson: str | None
    fix: str

    def __new__(cls, name: str, lesson: str | None, fix: str) -> Any:
        cause = str.__new__(cls, name)
        cause._value_, cause.lesson, cause.fix = name, lesson, fix
        return cause

    def at(self, place: Place) -> Causes:
        """The cause to report, where the source of the line to look at can tell a closer one."""
        return self


class Claim(NamedTuple):
    """A finding that may still be withdrawn, and whose places have no names yet."""

    kind: Kind
    cause: Causes
    detail: str
    at: Site | None
    """The line to look at first. Without one, it is the first of `places` that is known."""
    places: Mapping[str, Site | None]
    """The sites that the finding will name, keyed by their role, such as "backward"."""
    tensors: Sequence[weakref.ref[Tensor]] = ()
    meant: bool = False
    """Whether it may be deliberate."""
    error: str | None = None
    """torch's message, if it raised."""
    times: int = 1
    subjects: Callable[[Names], Iterable[Subject]] | None = None
    """Describes what it is about, where that is no tensor that the script holds."""
    early: Finding | None = None
    """What `named` made of it."""

    @property
    def line(self) -> Lines:
        """The innermost line of `at`."""
        return self.at.lines[:1] if self.at else ()

    def with_places(self, **places: Site | None) -> Claim:
        return self._replace(places={**self.places, **places})

    def named(self, names: Names) -> Claim:
        """This claim with its tensors and modules named now, since they may soon be gone."""
        return self._replace(early=self._finding(names), subjects=None)

    def _finding(self, names: Names) -> Finding:
        alive = [t for t in map(memory.follow, self.tensors) if t is not None]
        subjects = [Subject(names.get(id(t), "a tensor"), memory.shape(t)) for t in alive]
        subjects += self.subjects(names) if self.subjects else ()
        places: dict[str, Any] = {role: sites.spell(s, names) for role, s in self.places.items()}
        at = sites.spell(self.at, names) or next(filter(None, places.values()), None)
        cause = self.cause.at(at) if at else self.cause
        return Finding(
            self.kind,
            cause,
            next(iter(subjects), None),
            tuple(subjects[1:]),
            at=at,
            detail=self.detail,
            lesson=cause.lesson,
            fix=cause.fix,
            **places,
        )

    def finding(self, names: Callable[[], Names]) -> Finding:
        """`names` is called only if it is needed, since it walks the heap."""
        return replace(
            self.early or self._finding(names()),
            raised=self.error is not None,
            error=self.error and clipped(self.error, _LONGEST_MESSAGE),
            count=self.times,
        )


class Tally(Dict[Hashable, Claim]):
    """Claims by a key that a repeat shares with the first of its kind, such as the guilty line."""

    def add(self, key: Hashable, claim: Claim, names: Callable[[], Names] | None = None) -> None:
        """Keep the first claim and count the others. With `names`, the first is named at once."""
        if key in self:
            self.amend(key, times=self[key].times + 1, error=claim.error or self[key].error)
        else:
            self[key] = claim.named(names()) if names else claim

    def amend(self, key: Hashable, **fields: Any) -> None:
        self[key] = self[key]._replace(**fields)


def gathered(claims: Iterable[tuple[Claim, Tensor]]) -> Iterator[Claim]:
    """One claim about all the tensors that have the same cause at the same line."""
    alike: dict[Hashable, tuple[Claim, list[weakref.ref[Tensor]]]] = {}
    for claim, tensor in claims:
        key = (claim.cause, claim.meant, claim.line)
        alike.setdefault(key, (claim, []))[1].append(weakref.ref(tensor))
    return (claim._replace(tensors=tensors) for claim, tensors in alike.values())
