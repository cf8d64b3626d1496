"""The search: published results first, then installed releases, and only then new installs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from packaging.version import Version

from gradmatrix.corpus.case import role
from gradmatrix.errors import GradmatrixError
from gradmatrix.results import timelines
from gradmatrix.tools.bisect.subjects import Seen
from gradmatrix.verdict import Verdict

_WITHOUT_WARNING = {Verdict.WARNS: Verdict.OK, Verdict.WARNS_WRONG: Verdict.SILENT_WRONG}


@dataclass(frozen=True)
class Change:
    """The kind of difference that is looked for."""

    variants: Collection[str]
    warnings: bool = True
    """Whether a warning that comes or goes counts."""

    def between(self, old: Seen, new: Seen) -> list[str]:
        """The variants that differ in this way."""
        if old.state and new.state and timelines.differs(old.state, new.state):
            return list(new.verdicts)
        alike = {} if self.warnings else _WITHOUT_WARNING
        then = {name: alike.get(verdict, verdict) for name, verdict in old.verdicts.items()}
        now = {name: alike.get(verdict, verdict) for name, verdict in new.verdicts.items()}
        return [n for n in self.variants if n in then and n in now and then[n] != now[n]]

    def can_tell(self, seen: Seen) -> bool:
        return any(name in seen.verdicts for name in self.variants)


def _plainest(old: Seen, new: Seen) -> Change | None:
    """A failure that comes or goes must not be hidden by an earlier warning, or by a fix."""
    broken = [name for name in new.verdicts if role(name) == "broken"]
    for warnings, variants in product((False, True), (broken, new.verdicts)):
        if differing := Change(variants, warnings).between(old, new):
            return Change(differing, warnings)
    return None


@dataclass
class Search:
    """It holds what is known of each release, and asks for no release twice."""

    published: Mapping[Version, Seen]
    is_installed: Callable[[Version], bool]
    measure: Callable[[Version], Seen]
    finer: Callable[[Version, Version, Collection[Version]], Version | None]
    """A patch or a nightly between two releases, which is none of those that are given."""
    tried: dict[Version, Seen] = field(default_factory=dict)
    installed: list[Version] = field(default_factory=list)
    """The releases that had to be installed to be tried."""

    @property
    def known(self) -> dict[Version, Seen]:
        return dict(sorted({**self.published, **self.tried}.items()))

    def at(self, torch: Version) -> Seen:
        if torch not in self.known:
            was_there = self.is_installed(torch)
            self.tried[torch] = self.measure(torch)
            if self.is_installed(torch) and not was_there:
                self.installed.append(torch)
        return self.known[torch]

    def _next(self, releases: Sequence[Version], low: Version, high: Version) -> Version | None:
        untried = [each for each in releases if low < each < high and each not in self.known]
        middle = (len(untried) - 1) / 2
        return min(
            untried,
            key=lambda each: (not self.is_installed(each), abs(untried.index(each) - middle)),
            default=None,
        )

    def _usable(self, low: Version, high: Version) -> list[Seen]:
        return [
            seen for torch, seen in self.known.items() if low <= torch <= high and seen.verdicts
        ]

    def _start(self, releases: Sequence[Version], new: Seen) -> tuple[Seen, Change | None]:
        """The oldest release that is known to run it, and how a later one differs from that."""
        low = releases[0]
        self.at(low)
        while True:
            usable = self._usable(releases[0], new.torch)
            # The oldest release may not run the variant that changes.
            for n, old in enumerate(usable):
                changes = (_plainest(old, each) for each in reversed(usable[n + 1 :]))
                if change := next(filter(None, changes), None):
                    return old, change
            old = usable[0]
            # The oldest releases may lack an API, and two ends may agree by chance.
            low = max(
                (torch for torch in self.known if low <= torch < old.torch), default=old.torch
            )
            free = [each for each in releases if self.is_installed(each)]
            torch = self._next(releases, low, old.torch) or self._next(free, old.torch, new.torch)
            if torch is None:
                return old, None
            self.at(torch)

    def run(self, releases: Sequence[Version]) -> tuple[Seen, Seen | None, Change]:
        """The last release that is like the oldest, the next if any, and what was looked for."""
        new = self.at(releases[-1])
        if not new.verdicts:
            raise GradmatrixError(
                f"nothing could be measured on torch {new.torch}: {new.why_not.rstrip('.')}. "
                "Mend that, or end the range at another release with --torch OLD..NEW."
            )
        old, change = self._start(releases, new)
        if change is None:
            return new, None, Change(new.verdicts)
        while True:
            told = [each for each in self._usable(old.torch, new.torch) if change.can_tell(each)]
            first = next(n for n, each in enumerate(told) if change.between(old, each))
            low, high = told[first - 1].torch, told[first].torch
            torch = self._next(releases, low, high) or self.finer(low, high, self.known.keys())
            if torch is None:
                return told[first - 1], told[first], change
            self.at(torch)
