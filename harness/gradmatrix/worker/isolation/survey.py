"""Looking over a project without getting lost in its data. Runs on Python 3.8."""

from __future__ import annotations

import os
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Iterable, Mapping

MOST_ENTRIES = 10_000
"""The most entries to list. A folder that would pass it, or holds a fifth of it, counts as data."""


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def inside_any(path: str, folders: Iterable[str]) -> bool:
    return any(inside(path, folder) for folder in folders)


def entries(folder: str, most: int | None = None) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as found:
        return list(islice(found, most))
    return []


def stamp(path: str) -> tuple[int, int, int] | None:
    """Equal for a file and an untouched copy of it."""
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_size, status.st_mtime_ns, status.st_mode
    return None


@dataclass
class Survey:
    """The folders and files that were found in a project, apart from its data and tooling."""

    folders: list[str] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)
    """The size of each file in bytes, by path."""


def smallest(sizes: Mapping[str, int], budget: int) -> set[str]:
    """The smallest of these files, as many as fit in `budget` bytes."""
    chosen = set()
    for path in sorted(sizes, key=sizes.__getitem__):
        budget -= sizes[path]
        if budget < 0:
            break
        chosen.add(path)
    return chosen


def _is_tooling(folder: str) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return Path(folder).name == ".git" or any(os.path.lexists(Path(folder, m)) for m in marks)


def survey(roots: Iterable[str], skipped: Iterable[str]) -> Survey:
    """Each root in turn, its shallowest folders first."""
    found, seen, room = Survey(), set(skipped), MOST_ENTRIES
    for root in roots:
        waiting = deque([root])
        while waiting:
            folder = waiting.popleft()
            if folder in seen or (folder != root and _is_tooling(folder)):
                continue
            most = MOST_ENTRIES if folder == root else min(room, MOST_ENTRIES // 5)
            listed = entries(folder, max(most, 0) + 1)
            if len(listed) > most and folder != root:
                continue
            seen.add(folder)
            found.folders.append(folder)
            room -= len(listed)
            for entry in listed:
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
                    elif entry.is_file(follow_symlinks=False):
                        found.files[entry.path] = entry.stat().st_size
    return found
