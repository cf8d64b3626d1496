"""The parts of a user's work that no check saw. Both sides import this, so it needs no torch."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from types import FrameType
from typing import Iterable, Iterator

from gradmatrix.worker.observe import places

ADVICE = "Part of your work was not checked. If you accept that, add --allow-unchecked."
_MOST_PLACES = 5


@dataclass(frozen=True)
class Part:
    """A part of the user's work that no check saw, with its line if it has one."""

    what: str
    """A sentence or two, which name the part and say why it was not checked."""
    file: str = ""
    line: int = 0

    @classmethod
    def here(cls, what: str, start: FrameType | None = None) -> Part:
        """A part at the user's running line, if any. `start` is the frame of another thread."""
        frame = next(places.user_frames(start), None)
        return cls(what, frame.f_code.co_filename, frame.f_lineno) if frame else cls(what)

    @property
    def where(self) -> str:
        file = places.shortened(self.file)
        return f"{file}:{self.line}" if self.line else file

    def __str__(self) -> str:
        return f"{self.where}: {self.what}" if self.file else self.what


def grouped(parts: Iterable[Part]) -> Iterator[str]:
    """A line for each kind of part, which begins with its places."""
    by_kind: dict[str, dict[str, None]] = defaultdict(dict)
    for part in parts:
        by_kind[part.what].update({part.where: None} if part.file else {})
    for what, found in by_kind.items():
        more = f" and {len(found) - _MOST_PLACES} more" if len(found) > _MOST_PLACES else ""
        yield f"{', '.join(list(found)[:_MOST_PLACES])}{more}: {what}" if found else what


def exit_status(found: bool, failed: bool, unchecked: bool, allowed: bool) -> int:
    """The rule of every command that checks a user's work. `failed` if the run itself did."""
    return 1 if found else 2 if failed or (unchecked and not allowed) else 0
