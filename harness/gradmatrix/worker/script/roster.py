"""Which processes a script has started, and how far each has come. Both sides import this.

A parent enters a child before starting it, since a child can say nothing until it has imported
torch. Peers are children that run the same function or command, as those of `mp.spawn` do.
"""

from __future__ import annotations

import json
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from gradmatrix.worker.script.job import CHILDREN, LOADING, RESULT
from gradmatrix.worker.script.unchecked import Part

STOPPED = "stopped"
"""A file in a child's folder, which holds its rank."""
ENTERED, TRAINING, STRANGERS = "entered", "training", "strangers"
"""Folders with an `Entry` for each process that was started, that called backward, and that runs
torch where it cannot be followed."""
FAILED = "failed"
"""A folder with an `Entry` for each command that its parent saw exit with an error."""


@dataclass(frozen=True)
class Entry:
    """`at` is the user's line that started the process, or its first backward call."""

    at: Part
    work: str = ""
    """The same for peers. It is empty for a child that has none."""


def write(root: Path, folder: str, name: str, entry: Entry) -> None:
    (root / folder).mkdir(exist_ok=True)
    draft = root / f"draft-{os.getpid()}-{name}"
    draft.write_text(json.dumps(asdict(entry)))
    draft.replace(root / folder / f"{name}.json")


def read(root: Path, folder: str) -> dict[str, Entry]:
    found = {path.stem: json.loads(path.read_text()) for path in root.glob(f"{folder}/*.json")}
    return {name: Entry(Part(**each["at"]), each["work"]) for name, each in sorted(found.items())}


def having(root: Path, file: str) -> set[str]:
    return {path.parent.name for path in root.glob(f"{CHILDREN}/*/{file}")}


def pending(root: Path) -> set[str]:
    """The children without a result. A child's own name may be longer than the one entered."""
    ended = having(root, RESULT)
    silent = {name for name in read(root, ENTERED) if not any(e.startswith(name) for e in ended)}
    return silent | ({path.name for path in root.glob(f"{CHILDREN}/*")} - ended)


def pending_peers(root: Path, process: str) -> set[str]:
    """The peers of `process`, and of its parents, that have no result."""
    works = {name: entry.work for name, entry in read(root, ENTERED).items()}
    own = {work for name, work in works.items() if work and process.startswith(name)}
    return {name for name in pending(root) if works.get(name) in own}


def is_unsettled(root: Path, seconds: float) -> bool:
    """Whether some child has had less than so long, with torch imported, to begin training."""
    signs = [root / ENTERED / f"{name}.json" for name in pending(root)]
    signs += [root / CHILDREN / name for name in pending(root)]
    recent = (time.time() - path.stat().st_mtime < seconds for path in signs if path.exists())
    return any(root.glob(f"{LOADING}-*")) or any(recent)
