"""Putting the claims of all checks together, so that one cause gives one finding."""

from __future__ import annotations

import functools
import sys
import traceback
from typing import Mapping, Sequence

from gradmatrix.worker.diagnose.check import Check, Concern
from gradmatrix.worker.diagnose.claims import Claim, Names
from gradmatrix.worker.diagnose.findings import Finding, Kind
from gradmatrix.worker.diagnose.supervisor import Supervisor
from gradmatrix.worker.observe import names, places


def _names(error: BaseException | None) -> Names:
    """The script's frames may be gone by now."""
    raising = [frame for frame, _ in traceback.walk_tb(error.__traceback__ if error else None)]
    running = reversed(list(places.user_frames()))
    frames = [f for f in (*running, *raising) if places.is_users(f.f_code.co_filename)]
    scopes = [*(dict(f.f_locals) for f in frames), *(f.f_globals for f in frames)]
    return names.names([*scopes, vars(sys.modules["__main__"])])


class Summary:
    """Decides which claims are reported, in which order, and which of them only as notes."""

    def __init__(
        self, supervisor: Supervisor, checks: Mapping[Kind, Check], error: BaseException | None
    ) -> None:
        """`error` is what ended the run."""
        self.supervisor, self.checks = supervisor, checks
        self.names = functools.lru_cache(maxsize=None)(functools.partial(_names, error))

    def _standing(self, claims: Mapping[Kind, Sequence[Claim]]) -> list[tuple[Claim, Concern]]:
        """The claims that follow from no other. Those on which torch raised come first."""
        certain = [claim for each in claims.values() for claim in each if not claim.meant]
        standing = [
            (claim, Concern.GRAPH if claim.error else self.checks[claim.kind].concern)
            for kind, each in claims.items()
            for claim in each
            if not self.supervisor.check((kind,), self.checks[kind].follows, claim, certain)
        ]
        return sorted(standing, key=lambda pair: pair[0].error is None)

    def of(
        self, claims: Mapping[Kind, Sequence[Claim]]
    ) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
        """The findings and the notes, from the claims of each check."""
        findings: list[Finding] = []
        notes: list[Finding] = []
        standing = self._standing(claims)
        in_graph = any(concern is Concern.GRAPH and not claim.meant for claim, concern in standing)
        for claim, concern in standing:
            finding = self.supervisor.check((claim.kind,), claim.finding, self.names)
            if finding is None:
                continue
            lines = {(p.file, p.line) for each in findings for p in (each.at, each.mutated) if p}
            told = finding.at and (finding.at.file, finding.at.line) in lines
            if not (told and concern is Concern.VALUES):
                later = in_graph and concern is Concern.LOOP
                (notes if claim.meant or later else findings).append(finding)
        return tuple(findings), tuple(notes)
