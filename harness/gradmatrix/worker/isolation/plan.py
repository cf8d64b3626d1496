"""What the guard and its keeper tell each other. Runs on Python 3.8."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

OVERLAY, COPY, NONE = "overlay", "copy", "none"
CLOSED, LOCAL, OPEN = "closed", "local", "open"
"""How far a script reaches: its own processes, this machine's services too, or everything."""


@dataclass(frozen=True)
class Plan:
    """How a script is to be isolated, and what it may write to and reach."""

    method: str
    folder: str
    """Empty, and the keeper's own."""
    project: list[str]
    """The folders that the script is expected to write in, the working folder first."""
    writable: list[str]
    """Folders that the script really writes to."""
    online: bool = False
    """Whether the script may reach other hosts and services."""
    keep: str | None = None
    """Where to copy what the script wrote."""

    @property
    def ours(self) -> list[str]:
        """The folders that hold no part of the project, even where they lie inside it."""
        return [*self.writable, str(Path(self.folder).parent)]

    @property
    def status_file(self) -> Path:
        return Path(self.writable[0], "status.json")

    @property
    def changes_file(self) -> Path:
        return Path(self.writable[0], "changes.json")


@dataclass(frozen=True)
class Coverage:
    """Sent once the view stands, before the script starts."""

    failed: str = ""
    """Why there is no view."""
    read_only: list[str] = field(default_factory=list)
    """What the script can read, but has no private copy of."""
    reach: str = OPEN


@dataclass(frozen=True)
class Order:
    """A command for the keeper. It takes a list of them, and runs them in turn in one view."""

    command: list[str]
    variables: dict[str, str]
    cwd: str
    seconds: float


@dataclass(frozen=True)
class Changes:
    """What a script did to files during its run."""

    written: dict[str, str] = field(default_factory=dict)
    """Each file as the script named it, and where its content is."""
    protected: list[str] = field(default_factory=list)
    """The user's files and folders that the script changed or removed, in its view only."""
    changed: list[str] = field(default_factory=list)
    """The project's files that really changed during a run with no guard."""
