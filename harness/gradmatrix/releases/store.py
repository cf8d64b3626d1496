"""The environments on disk: what is there, who is using it, and keeping within the budget.

An environment is built under `building/` and renamed into `envs/` once it is whole, so a
folder in `envs/` is always complete. Eviction renames it back before deleting it.
"""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from packaging.version import Version

from gradmatrix.errors import UnavailableError
from gradmatrix.locations import bytecode, bytecode_of, home
from gradmatrix.releases import uv
from gradmatrix.sizes import GB, format_size

DEFAULT_BUDGET = 30 * GB
KEEP_FREE = 2 * GB


@dataclass(frozen=True)
class Lease:
    """While it is held the environment is not evicted. The system frees a dead process's lock."""

    python: Path
    lock: BaseFileLock | None = None
    """The user's own interpreter needs none."""

    def release(self) -> None:
        if self.lock:
            with _lock("store"):
                self.lock.release()
                Path(self.lock.lock_file).unlink(missing_ok=True)


def interpreter(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _lock(name: str) -> BaseFileLock:
    (home() / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(home() / "locks" / f"{name}.lock", thread_local=False)


def build_lock() -> BaseFileLock:
    """Held by whoever adds to the store or takes from it, so that the budget adds up."""
    return _lock("build")


def folder_of(name: str) -> Path:
    return home() / "envs" / name


def layers_of(name: str) -> Path:
    return home() / "layers" / name


def has(name: str) -> bool:
    # The interpreter is a link, which dangles once its Python is uninstalled.
    return interpreter(folder_of(name)).exists()


def environments() -> list[Path]:
    """Least recently used first."""
    with _lock("store"):
        return sorted(
            (home() / "envs").glob("torch-[0-9]*-*"), key=lambda path: path.stat().st_mtime
        )


def version_of(folder: Path) -> Version:
    return Version(folder.name.split("-")[1])


def lease(name: str) -> Lease | None:
    with _lock("store"):
        if not has(name):
            return None
        lock = _lock(f"{name}.{uuid.uuid4().hex}")
        lock.acquire()
        os.utime(folder_of(name))
        return Lease(interpreter(folder_of(name)), lock)


def _leased(name: str) -> bool:
    for path in (home() / "locks").glob(f"{name}.*.lock"):
        try:
            with FileLock(path, timeout=0):
                pass
        except Timeout:
            return True
        path.unlink(missing_ok=True)
    return False


def in_use(name: str) -> bool:
    with _lock("store"):
        return _leased(name)


def draft_folder() -> Path:
    """A new path, on the store's file system, that no one else will use."""
    (home() / "building").mkdir(parents=True, exist_ok=True)
    return home() / "building" / uuid.uuid4().hex


def sweep() -> None:
    """Delete what killed builds left. Needs the build lock."""
    for leftover in (*(home() / "building").glob("*"), *uv.cache_folder().glob(".tmp*")):
        shutil.rmtree(leftover, ignore_errors=True)


def size_of(folders: Iterable[Path]) -> int:
    """Bytes on disk, counting once a file that is linked from several places."""
    seen, total, pending = set(), 0, [str(folder) for folder in folders]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                status = os.lstat(entry.path)
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                if status.st_ino not in seen:
                    seen.add(status.st_ino)
                    total += max(status.st_size, 512 * getattr(status, "st_blocks", 0))
    return total


def used() -> int:
    return size_of([home()])


def limit(budget: int | None, in_store: int) -> int:
    """The most the store may hold: the budget, or less where the disk has less."""
    home().mkdir(parents=True, exist_ok=True)
    on_disk = in_store + shutil.disk_usage(home()).free - KEEP_FREE
    return max(0, min(budget or DEFAULT_BUDGET, on_disk))


def require_room(needed: int, budget: int | None, in_store: int) -> None:
    """Refuse what would not fit even with everything else evicted."""
    most = limit(budget, in_store)
    if needed <= most:
        return
    if most == (budget or DEFAULT_BUDGET):
        cause = f"the disk budget is {format_size(most)}. Raise --disk-budget"
    else:
        cause = (
            f"the disk has room for {format_size(most)}. "
            "Free some, set GRADMATRIX_HOME to a larger disk"
        )
    raise UnavailableError(
        f"it needs about {format_size(needed)} of disk, and {cause}, "
        "or take the smaller wheels with --torch-backend cpu."
    )


def distributions(folder: Path) -> set[tuple[str, str]]:
    """The name and version of each package in an environment."""
    pattern = "Lib/site-packages" if os.name == "nt" else "lib/*/site-packages"
    found = (path.stem.partition("-") for path in folder.glob(f"{pattern}/*.dist-info"))
    return {(name, version) for name, _, version in found}


def evict(folder: Path) -> bool:
    """Remove an environment unless it is in use. Needs the build lock."""
    grave = draft_folder()
    with _lock("store"):
        if _leased(folder.name):
            return False
        folder.rename(grave)
    remaining = set().union(*map(distributions, environments()))
    orphans = sorted({name for name, _ in distributions(grave) - remaining})
    shutil.rmtree(grave, ignore_errors=True)
    shutil.rmtree(layers_of(folder.name), ignore_errors=True)
    shutil.rmtree(bytecode_of(folder), ignore_errors=True)
    # Its files are hard links into uv's cache, which keeps the space until it is cleaned too.
    if orphans:
        uv.call(["cache", "clean", "--force", *orphans])
    return True


def drop_caches() -> None:
    """Delete what can be rebuilt. Environments keep their own links. Needs the build lock."""
    uv.call(["cache", "clean", "--force"])
    shutil.rmtree(bytecode(), ignore_errors=True)
    for layers in (home() / "layers").glob("python-*"):
        shutil.rmtree(layers, ignore_errors=True)


def make_room(needed: int, budget: int | None) -> bool:
    """Evict until `needed` more bytes fit. False if those in use leave too little."""

    def fits() -> bool:
        in_store = used()
        return in_store + needed <= limit(budget, in_store)

    if fits():
        return True
    if any(evict(folder) and fits() for folder in environments()):
        return True
    uv.call(["cache", "clean", "--force"])
    if fits():
        return True
    if not environments():
        raise UnavailableError(
            f"it needs about {format_size(needed)} of disk, which other files in {home()} "
            "leave no room for. Run `gradmatrix envs prune`, or raise --disk-budget."
        )
    return False
