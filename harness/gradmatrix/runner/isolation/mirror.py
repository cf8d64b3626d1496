"""Where there is no overlay: a copy of the project to run in, with links to all else.

The copy stands at the project's own path below a scratch folder, so that `../data` and
`Path(__file__).parent` lead where they did.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gradmatrix.sizes import GB
from gradmatrix.worker.isolation.confine import confine
from gradmatrix.worker.isolation.plan import Changes, Coverage, Plan
from gradmatrix.worker.isolation.survey import (
    MOST_ENTRIES,
    entries,
    inside_any,
    smallest,
    stamp,
    survey,
)

BUDGET = 1 * GB
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME")


def mirrored(folder: Path, path: Path | str) -> Path:
    """Where an absolute path lies in the copy that a keeper with this folder makes."""
    anchor, *parts = Path(path).parts
    return folder.joinpath("copy", "".join(filter(str.isalnum, anchor)), *parts)


def cache_home(plan: Plan) -> str | None:
    """The user's cache folder, unless the script really writes to it."""
    path = os.path.realpath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return None if inside_any(path, plan.writable) else path


def model_caches(plan: Plan) -> list[str]:
    """The model caches whose folders are copied, so that a library can lock and add to them."""
    home = cache_home(plan)
    paths = [os.environ.get(name) for name in _CACHE_VARIABLES]
    paths += [os.path.join(home, name) for name in ("huggingface", "torch")] if home else []
    found = (os.path.realpath(path) for path in paths if path and os.path.isdir(path))
    return [path for path in found if not inside_any(path, [*plan.writable, *plan.project])]


class Mirror:
    """A copy of the project for one run, which can tell afterwards what the script wrote."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.folder = plan, Path(plan.folder)
        if any(inside_any(path, ["/dev"]) for path in plan.project):
            raise OSError(
                "the project is in shared memory, which a script must be able to write to"
            )
        project = survey(plan.project, plan.ours)
        self.copied = smallest(project.files, BUDGET)
        self.caches = model_caches(plan)
        roots = [*plan.project, *self.caches, *filter(None, [cache_home(plan)])]
        above = {str(up) for root in roots for up in Path(root).parents}
        outlined = survey(self.caches, plan.ours).folders
        folders = sorted({*above, *roots, *project.folders, *outlined})
        self.linked: list[str] = []
        for folder in folders:
            self._at(folder).mkdir(parents=True, exist_ok=True)
        for folder in folders:
            for entry in entries(folder, None if folder in plan.project else MOST_ENTRIES):
                if not os.path.lexists(self._at(entry.path)):
                    self._add(entry)
        self.made = {path: stamp(content) for path, content in self._contents()}
        (self.folder / "tmp").mkdir()

    def enter(self) -> Coverage:
        writable = [*(str(self.folder / name) for name in ("copy", "tmp")), *self.plan.writable]
        reach = confine(writable, self.folder / "forbidden", self.plan.online)
        return Coverage(read_only=sorted(self.linked), reach=reach)

    def _at(self, path: str) -> Path:
        return mirrored(self.folder, path)

    def _add(self, entry: os.DirEntry[str]) -> None:
        place = self._at(entry.path)
        if entry.name.endswith(".lock") and inside_any(entry.path, self.caches):
            return  # A library opens it for writing, even to read what is cached.
        if entry.path in self.copied and os.access(entry, os.R_OK):
            shutil.copy2(entry, place)
            return
        with suppress(OSError):
            if entry.is_symlink():
                target = os.readlink(entry)
                target = str(self._at(target)) if Path(target).is_absolute() else target
                place.symlink_to(target)
            else:
                place.symlink_to(entry.path)
        leaves = not entry.is_symlink() or not self._in_project(os.path.realpath(entry))
        if leaves and self._in_project(entry.path) and entry.path not in self.plan.ours:
            self.linked.append(entry.path)

    def _in_project(self, path: str) -> bool:
        return inside_any(path, self.plan.project)

    def _contents(self, roots: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
        for root in roots or {Path(path).anchor for path in self.plan.project}:
            for entry in entries(str(self._at(root))):
                path = os.path.join(root, entry.name)
                if entry.is_dir(follow_symlinks=False):
                    yield from self._contents([path])
                else:
                    yield path, entry.path

    def changes(self) -> Changes:
        contents = dict(self._contents())
        written = {p: c for p, c in contents.items() if stamp(c) != self.made.get(p)}
        touched = (written.keys() | (self.made.keys() - contents.keys())) & self.made.keys()
        return Changes(written, sorted(touched))
