"""A private view of every file on the machine, in which writes go to scratch layers.

A new root is put together in a mount namespace, with an overlay on each writable file system.
Only /dev, /proc and /sys are the machine's own. Nothing is copied until it is written to, and the
view is gone with the last process in it. Runs on Python 3.8.
"""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Iterator

from gradmatrix.worker.isolation import linux, network
from gradmatrix.worker.isolation.plan import OPEN, Changes, Coverage, Plan
from gradmatrix.worker.isolation.survey import entries, inside, inside_any, smallest, stamp, survey

_KERNEL = ("/dev", "/proc", "/sys")
_SHARED_MEMORY = "/dev/shm"
_COPY_BUDGET = 64 << 20


def _foreign(plan: Plan) -> list[str]:
    """What belongs to another user or group. In a user namespace the kernel cannot copy that on
    the first write, so the project's share of it is copied beforehand."""
    found = survey(plan.project, [str(Path(plan.folder).parent)])
    homes = [*plan.project, os.path.realpath(os.path.expanduser("~")), plan.folder]
    above = [str(folder) for home in homes for folder in (Path(home), *Path(home).parents)]
    foreign = set()
    for path in (*above, *found.folders, *found.files):
        with suppress(OSError):
            status = os.lstat(path)
            if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
                foreign.add(path)
    files = {p: size for p, size in found.files.items() if p in foreign and os.access(p, os.W_OK)}
    return sorted((foreign - set(found.files)) | smallest(files, _COPY_BUDGET))


def _make_like(folder: Path, real: str) -> None:
    folder.mkdir(exist_ok=True)
    status = os.stat(real)
    folder.chmod(stat.S_IMODE(status.st_mode) | 0o700)
    with suppress(OSError):
        os.chown(folder, status.st_uid, status.st_gid)


class Overlay:
    """Builds the new root, in which the script sees the real files but writes to scratch."""

    def __init__(self, plan: Plan) -> None:
        """Raises OSError where the system forbids it. The process is then of no further use."""
        self.plan, self.folder = plan, Path(plan.folder)
        self.root = self.folder / "root"
        self.uppers: dict[str, Path] = {}
        self.read_only: list[str] = []
        foreign = _foreign(plan)
        self.privileged = linux.private_mounts()
        self.foreign = [] if self.privileged else foreign
        self.mounts = linux.mount_points()
        for name in ("root", "disk", "memory"):
            (self.folder / name).mkdir()
        linux.mount("tmpfs", self.folder / "memory")
        # Network drives, and the overlay that a container's own /tmp is on, cannot hold layers.
        self.layers = self.folder / "disk"
        try:
            self._rehearse()
        except OSError:
            self.layers = self.folder / "memory"
            self._rehearse()
        linux.bind(self.root, self.root)
        self._cover("/")
        for path in plan.project:
            if self._is_read_only(path):
                self._cover(path)
            if self._is_read_only(path):
                raise OSError(f"the file system of {path} cannot be overlaid")
        self._pass_through()

    def _at(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def _is_read_only(self, path: str) -> bool:
        before, now = (os.statvfs(p).f_flag & os.ST_RDONLY for p in (path, self._at(path)))
        return bool(now and not before)

    def _mount(self, lower: Path | str, layer: Path, target: Path) -> None:
        (layer / "work").mkdir()
        # By descriptor, since a comma or a colon in a path would end the option.
        folders = {"lowerdir": lower, "upperdir": layer / "upper", "workdir": layer / "work"}
        opened = {name: os.open(path, os.O_PATH) for name, path in folders.items()}
        options = ",".join(f"{name}=/proc/self/fd/{number}" for name, number in opened.items())
        options += ",index=off,metacopy=off,redirect_dir=on" if self.privileged else ",userxattr"
        try:
            # `volatile` spares a sync of the whole disk at the end.
            linux.mount("overlay", target, f"{options},volatile")
        except OSError:
            linux.mount("overlay", target, options)
        finally:
            for number in opened.values():
                os.close(number)

    def _rehearse(self) -> None:
        """Replace a folder in a trial overlay, and see that the one beneath is untouched."""
        trial = self.layers / "trial"
        for name in ("lower/a", "upper", "view"):
            (trial / name).mkdir(parents=True)
        (trial / "lower/a/b").write_text("old")
        self._mount(trial / "lower", trial, trial / "view")
        (trial / "view/a/b").write_text("new")
        shutil.rmtree(trial / "view/a")
        (trial / "view/a").mkdir()
        if entries(str(trial / "view/a")) or (trial / "lower/a/b").read_text() != "old":
            raise OSError("a trial overlay did not keep a file intact")

    def _overlay(self, path: str, lower: Path | str) -> None:
        home = self.folder / "memory" if inside(path, _SHARED_MEMORY) else self.layers
        layer = home / str(len(entries(str(home))))
        layer.mkdir()
        _make_like(layer / "upper", path)
        below = self._below(path)
        for real in self.foreign if lower == path else ():
            if inside(real, path) and not inside_any(real, below):
                parts = Path(real).relative_to(path).parts
                for n in range(1, len(parts) + os.path.isdir(real)):
                    _make_like(layer.joinpath("upper", *parts[:n]), os.path.join(path, *parts[:n]))
                if not os.path.isdir(real):
                    with suppress(OSError):
                        shutil.copy2(real, layer.joinpath("upper", *parts))
        self._mount(lower, layer, self._at(path))
        self.uppers[path] = layer / "upper"

    def _below(self, path: str) -> list[str]:
        """The outermost mount points inside a folder."""
        found = {mount for mount in self.mounts if mount != path and inside(mount, path)}
        return [m for m in sorted(found) if not any(str(up) in found for up in Path(m).parents)]

    def _piece_together(self, path: str) -> None:
        """A user namespace may not overlay a folder that has mounts inside, lest it look under
        them. So the folder is rebuilt, and what it holds is covered piece by piece."""
        with os.scandir(path) as listing:
            held = list(listing)
        if not os.access(path, os.W_OK):
            self._freeze(path)
            for entry in held:
                if entry.is_dir(follow_symlinks=False) or entry.path in self.mounts:
                    self._cover(entry.path)
            return
        outline = self.folder / f"outline-{len(entries(str(self.folder)))}"
        outline.mkdir()
        files = {e.path: e.stat().st_size for e in held if e.is_file(follow_symlinks=False)}
        small, rest = smallest(files, _COPY_BUDGET), []
        for entry in held:
            if entry.is_symlink() or (entry.path in small and os.access(entry, os.R_OK)):
                shutil.copy2(entry, outline / entry.name, follow_symlinks=False)
            else:
                (Path.mkdir if entry.is_dir() else Path.touch)(outline / entry.name)
                rest.append(entry.path)
        self._overlay(path, outline)
        for inner in rest:
            self._cover(inner)

    def _cover(self, path: str) -> None:
        try:
            is_folder, flags = stat.S_ISDIR(os.stat(path).st_mode), os.statvfs(path).f_flag
            os.stat(self._at(path))
        except OSError:
            return  # hidden, gone, or closed to this user, and so to the script
        if path in _KERNEL:
            linux.bind(path, self._at(path))
            if inside(_SHARED_MEMORY, path) and not os.path.islink(_SHARED_MEMORY):
                self._cover(_SHARED_MEMORY)
            return
        below = self._below(path)
        if is_folder and not flags & os.ST_RDONLY and self.mounts.get(path) != "autofs":
            try:
                self._overlay(path, path)
            except OSError:
                if below and os.access(path, os.R_OK):
                    return self._piece_together(path)
                self._freeze(path)
        else:
            self._freeze(path)
        for inner in sorted({*below, *(_KERNEL if path == "/" else ())}):
            self._cover(inner)

    def _freeze(self, path: str) -> None:
        linux.bind(path, self._at(path), read_only=True)
        if os.access(path, os.W_OK) and (os.path.isdir(path) or os.path.isfile(path)):
            self.read_only.append(path)

    def _pass_through(self) -> None:
        for path in self.plan.writable:
            linux.bind(path, self._at(path))
        # A socket has no one listening if it is seen through an overlay, but has if it is not.
        for path in linux.sockets():
            if os.path.exists(self._at(path)):
                wanted = self.plan.online or linux.is_system_socket(path)
                linux.bind(path if wanted else os.devnull, self._at(path))
        # The layers and the new root must not be found again inside it.
        linux.mount("tmpfs", self._at(self.plan.folder))

    @property
    def can_own_processes(self) -> bool:
        """A container that hides parts of /proc allows no new one, and so no pid namespace."""
        masks = [m for m in self._below("/proc") if not m.endswith("binfmt_misc")]
        return self.privileged or not masks

    def enter(self) -> Coverage:
        linux.call("unshare", linux.NEW_MOUNTS)
        if os.getpid() == 1:
            linux.mount("proc", self._at("/proc"))
        linux.make_root(self.root)
        reach = OPEN if self.plan.online else network.cut_off(has_namespaces=True)
        return Coverage(read_only=self.read_only, reach=reach)

    def _differences(self, upper: str, real: str) -> Iterator[tuple[str, str | None]]:
        """Each changed path with its new content, or with None if it was removed or replaced."""
        for entry in entries(upper):
            path = os.path.join(real, entry.name)
            if entry.is_dir(follow_symlinks=False):
                with suppress(OSError):
                    mark = f"{'trusted' if self.privileged else 'user'}.overlay.opaque"
                    if os.getxattr(entry.path, mark) == b"y":
                        yield path, None
                yield from self._differences(entry.path, path)
            elif stamp(entry.path) != stamp(path):
                yield path, entry.path if entry.is_symlink() or entry.is_file() else None

    def changes(self) -> Changes:
        found = [
            change
            for real, upper in self.uppers.items()
            if not inside(real, _SHARED_MEMORY) or inside(self.plan.project[0], real)
            for change in self._differences(str(upper), real)
        ]
        protected = sorted({path for path, _ in found if os.path.lexists(path)})
        return Changes({path: content for path, content in found if content}, protected)
