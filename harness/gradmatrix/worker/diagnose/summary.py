"""Putting all that was seen together, so that one cause gives one finding."""

from __future__ import annotations

import functools
import sys
import traceback
from typing import Sequence

from gradmatrix.worker.diagnose.book import Book, Claim, Names, message_of
from gradmatrix.worker.diagnose.findings import Finding, Kind
from gradmatrix.worker.observe import names, places

_OF_THE_LOOP = (Kind.MISUSED, Kind.NOT_TRAINED)


def _names(error: BaseException | None) -> Names:
    """The script's frames may be gone by now."""
    raising = [frame for frame, _ in traceback.walk_tb(error.__traceback__ if error else None)]
    frames = [
        f
        for f in (*reversed(list(places.user_frames())), *raising)
        if places.is_users(f.f_code.co_filename)
    ]
    scopes = [*(dict(f.f_locals) for f in frames), *(f.f_globals for f in frames)]
    return names.names([*scopes, vars(sys.modules["__main__"])])


class Summary:
    def __init__(
        self,
        book: Book,
        found: tuple[Finding, ...],
        cause: tuple[Claim, str] | None,
        error: BaseException | None,
    ) -> None:
        """`cause` is that of the `error` which ended the run."""
        known = cause and any(each.error == message_of(cause[1]) for each in found)
        self.book, self.found, self.cause = book, found, None if known else cause
        self.names = functools.lru_cache(maxsize=None)(functools.partial(_names, error))

    def _spelled(self, claim: Claim, error: str | None = None) -> list[Finding]:
        finding = self.book.check((claim.kind,), lambda: claim.spelled(self.names(), error))
        return [finding] if finding else []

    def of(self, claims: Sequence[Claim]) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
        """The findings and the notes."""
        notes: list[Finding] = []
        findings = [*(self._spelled(*self.cause) if self.cause else ()), *self.found]
        for claim in claims:
            lines = {(p.file, p.line) for each in findings for p in (each.at, each.mutated) if p}
            of_the_loop = claim.kind in _OF_THE_LOOP
            # A fault in the graph often disturbs the order of the loop, so it is mended first.
            later = of_the_loop and bool(self.found or self.cause)
            (notes if claim.meant or later else findings).extend(
                finding
                for finding in self._spelled(claim)
                if of_the_loop or not finding.at or (finding.at.file, finding.at.line) not in lines
            )
        return tuple(findings), tuple(notes)
