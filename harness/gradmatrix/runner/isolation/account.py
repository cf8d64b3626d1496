"""What the user is told about the guard: before the first run, after the last, and in JSON."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gradmatrix.files import some
from gradmatrix.runner.request import Request
from gradmatrix.worker.isolation import refusals
from gradmatrix.worker.isolation.plan import (
    CLOSED,
    COPY,
    LOCAL,
    NONE,
    OPEN,
    OVERLAY,
    Changes,
    Coverage,
)
from gradmatrix.worker.isolation.survey import inside_any
from gradmatrix.worker.observe.places import shortened

_MOST_NAMED = 5
_REACHES = {
    CLOSED: "It reaches no other host or service, unless you add --allow-network.",
    LOCAL: "It reaches this machine's services, but no other host unless you add --allow-network.",
    OPEN: "This system cannot keep it from the network, so what it sends there is really sent.",
}


def _some(paths: Iterable[str | Path]) -> str:
    return some(sorted(shortened(str(path)) for path in paths), _MOST_NAMED)


@dataclass
class Account:
    """How a script's runs are isolated and what they wrote, kept so as to tell the user."""

    request: Request
    method: str
    project: list[str]
    no_overlay: str = ""
    """Why the overlay was tried in vain."""
    coverage: Coverage | None = None
    written: set[str] = field(default_factory=set)
    protected: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)

    @property
    def online(self) -> bool:
        return self.request.allow_network or self.method == NONE

    def add(self, changes: Changes) -> None:
        self.written |= changes.written.keys()
        self.changed.update(changes.changed)
        self.protected.update(changes.protected)

    def _ours(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if inside_any(path, self.project)]

    def _gaps(self) -> Iterator[str]:
        """Where a write is real."""
        if self.method == NONE:
            yield "everything"
        elif self.method == COPY:
            yield "shared memory, and the permissions and dates of files"
        if self.request.allow_writes:
            yield f"what you opened with --allow-writes ({_some(self.request.allow_writes)})"

    def notice(self) -> str:
        if self.method == NONE:
            return "The script runs with no guard: what it writes and sends is real."
        coverage, gaps = self.coverage or Coverage(), list(self._gaps())
        if self.method == OVERLAY:
            parts = ["The script runs in an overlay: what it writes does not reach your files."]
        else:
            why = f", since no overlay can be made here ({self.no_overlay})"
            parts = [f"The script runs in a copy of the project{why if self.no_overlay else ''}."]
            parts.append("Writes outside the copy are refused.")
        if read_only := self._ours(coverage.read_only):
            parts.append(f"It can read, but not write to, {_some(read_only)}.")
        parts.append("It may use the network." if self.online else _REACHES[coverage.reach])
        if gaps:
            parts.append(f"Not covered, so that writes there are real: {'; '.join(gaps)}.")
        return " ".join(parts)

    def refusal(self, error: str, of_an_install: bool = False) -> Iterator[str]:
        """A hint, if the script's error may be the guard's doing."""
        if refusals.is_of_a_write(error, self.method):
            yield (
                "That write may have been refused to keep your files safe. "
                "--allow-writes DIR lets the script really write to a folder."
            )
        reach = self.coverage.reach if self.coverage and not of_an_install else OPEN
        if refusals.is_of_the_network(error, reach):
            yield refusals.NETWORK_ADVICE

    def lines(self) -> Iterator[str]:
        if self.changed:
            yield f"Really changed while the script ran: {_some(self.changed)}."
        if self.protected:
            yield f"Kept from being overwritten: {_some(self.protected)}."
        if self.request.keep_files:
            yield f"What the script wrote is in {self.request.keep_files}."
        elif new := self._ours(self.written - self.protected):
            yield f"Thrown away (--keep-files DIR keeps them): {_some(new)}."

    def fields(self) -> dict[str, Any]:
        coverage, keep = self.coverage or Coverage(), self.request.keep_files
        isolation = {
            "method": self.method,
            "summary": self.notice(),
            "not_covered": list(self._gaps()),
            "read_only": coverage.read_only,
            "network": coverage.reach,
            "changed": sorted(self.changed),
            "kept_in": keep and str(keep.absolute()),
        }
        return {"isolation": isolation, "protected": sorted(self.protected)}
