"""The controller's side: choosing a method, telling the user what it covers, and running in it.

with guarding(request, scripts, say) as guard:
    with guard.view() as view:
        status = view.run(view.order(command, variables, seconds))
guard.account.fields(), guard.account.lines()
"""

from __future__ import annotations

import json
import math
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gradmatrix.errors import GradmatrixError
from gradmatrix.locations import PACKAGE, bytecode, bytecode_of, home
from gradmatrix.runner.isolation import janitor
from gradmatrix.runner.isolation.account import Account
from gradmatrix.runner.isolation.mirror import cache_home, mirrored, model_caches
from gradmatrix.runner.process import APART, is_too_long, started
from gradmatrix.runner.request import Request
from gradmatrix.worker.isolation import network, refusals
from gradmatrix.worker.isolation.plan import COPY, NONE, OVERLAY, Changes, Coverage, Order, Plan
from gradmatrix.worker.isolation.survey import inside_any

_RUN = "run"
_PATH_IN_A_WORD = re.compile(r"""(?<![^=,:\[{ '"])/[^,:\]}'"]*""")
_OVERLAY_SECONDS = 60
"""A network drive that does not answer would hold the overlay up for ever."""


def _project(scripts: Sequence[Path]) -> list[str]:
    """The working folder, the scripts' folders, and the repositories that hold them."""
    folders = [Path.cwd(), *(script.resolve().parent for script in scripts)]
    home = Path(os.path.expanduser("~"))
    repositories = [
        next((up for up in folder.parents if os.path.lexists(up / ".git")), folder)
        for folder in folders
    ]
    found = [*folders, *(root for root in repositories if not home.is_relative_to(root))]
    return list(dict.fromkeys(map(str, found)))


def _check(request: Request) -> None:
    keep = request.keep_files
    if request.isolation != NONE and sys.platform not in ("linux", "darwin"):
        raise GradmatrixError(f"{refusals.unguarded('this system cannot refuse its writes')}.")
    if request.isolation == OVERLAY and sys.platform != "linux":
        raise GradmatrixError("only Linux has the overlay. Leave out --isolation.")
    if keep and request.isolation == NONE:
        raise GradmatrixError(
            "with --isolation none, the script's files stay where it writes them. "
            "Leave out --keep-files."
        )
    if keep and keep.exists() and (not keep.is_dir() or any(keep.iterdir())):
        raise GradmatrixError(
            f"--keep-files {keep} is not an empty folder, and what it holds could be overwritten. "
            "Name a new one."
        )
    if keep and not os.access(next(p for p in keep.absolute().parents if p.exists()), os.W_OK):
        raise GradmatrixError(f"--keep-files {keep} cannot be created. Name another folder.")


def _shortcut(folder: Path, target: Path) -> Path:
    """A link to `target` in a new folder, or `target` itself if none can be made."""
    with suppress(OSError):
        folder.mkdir(0o700)
        (folder / "tmp").symlink_to(target)
        return folder / "tmp"
    return target


def _send(keeper: subprocess.Popen[bytes], message: Plan | Sequence[Order]) -> None:
    assert keeper.stdin is not None
    with suppress(BrokenPipeError):
        keeper.stdin.write(json.dumps(message, default=asdict).encode() + b"\n")
        keeper.stdin.flush()


@dataclass(frozen=True)
class View:
    """What one run sees. In a copy, the project is at another path."""

    plan: Plan
    keeper: subprocess.Popen[bytes]
    coverage: Coverage
    note: Callable[[Changes], None]
    """It is told what the run changed."""
    temporary: Path
    """The user's temporary folder, by a short path."""

    @property
    def is_copy(self) -> bool:
        return self.plan.method == COPY

    @property
    def copy(self) -> str:
        """What the copy's paths have in front of the real ones."""
        anchor = Path(self.plan.project[0]).anchor
        return str(mirrored(Path(self.plan.folder), anchor)) if self.is_copy else ""

    def _inward(self, path: str) -> str:
        real, covered = os.path.realpath(path), [*self.plan.project, *model_caches(self.plan)]
        if not inside_any(real, covered):
            return path
        # A link from outside the project would lead out of the copy.
        direct = inside_any(os.path.normpath(path), covered)
        inside = mirrored(Path(self.plan.folder), path if direct else real)
        return f"{inside}/" if path.endswith("/") else str(inside)

    def inward(self, word: str) -> str:
        """A word as the script must be given it, be it a path, `out=PATH` or a list of paths."""
        if not self.is_copy:
            return word
        name, sign, value = ("", "", word) if word.startswith("/") else word.partition("=")
        # A path may itself hold the marks that set the members of a list apart.
        if value.startswith("/") and not re.search(r"[,:] ?/", value):
            return f"{name}{sign}{self._inward(value)}"
        return _PATH_IN_A_WORD.sub(lambda found: self._inward(found[0]), word)

    def order(self, command: Sequence[str], variables: dict[str, str], seconds: float) -> Order:
        cwd = self.inward(self.plan.project[0])
        if self.is_copy:
            scratch = str(self.temporary.joinpath(*Path(self.plan.folder).parts[-2:], "tmp"))
            variables = {"TRITON_CACHE_DIR": scratch, **variables, "PWD": cwd}
            variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), scratch)
            variables = {
                name: os.pathsep.join(map(self.inward, value.split(os.pathsep)))
                if name not in ("PATH", "PYTHONPYCACHEPREFIX", "TMPDIR", "TEMP", "TMP")
                else value
                for name, value in variables.items()
            }
            if cache := cache_home(self.plan):
                variables["XDG_CACHE_HOME"] = str(mirrored(Path(self.plan.folder), cache))
        elif is_too_long(variables.get("TMPDIR", "")):
            variables = {**variables, "TMPDIR": str(self.temporary)}
        if not self.plan.online:
            variables = network.offline(variables)
        return Order(list(command), variables, cwd, seconds)

    def run(self, *orders: Order) -> int | None:
        """The last one's status, or None if its time ran out. A view can do this only once."""
        _send(self.keeper, orders)
        self.keeper.wait()
        status, changes = self.plan.status_file, self.plan.changes_file
        if not changes.exists():
            raise GradmatrixError(
                "the process that guards the script's run ended early, so there is no result. "
                "Unless something killed it, check the space in the temporary folder."
            )
        self.note(Changes(**json.loads(changes.read_text())))
        answer = json.loads(status.read_text())
        status.unlink()
        changes.unlink()
        return answer


@dataclass
class Guard:
    """Gives each run of a script a view of the user's files, so that it cannot change them."""

    request: Request
    scratch: Path
    temporary: Path
    """The folder that holds `scratch`, by a path that leaves room for a socket's name."""
    say: Callable[[str], None]
    account: Account
    runs_once: bool
    kept: list[Path] = field(default_factory=list)

    @property
    def shared(self) -> Path:
        """The one folder that every run, and the controller, really write to."""
        return self.scratch / "shared"

    @property
    def own_variables(self) -> dict[str, str]:
        """The environment variables for a helper of ours, which must not import the project."""
        path = [each for each in map(os.path.abspath, sys.path) if each not in self.account.project]
        return os.environ | {"PYTHONPATH": os.pathsep.join(path)}

    def outward(self, text: str) -> str:
        """JSON text, with the user's own paths for those of a copy."""
        anchors = {Path(root).anchor for root in self.account.project}
        for anchor in anchors if self.account.method == COPY else ():
            copy = f"{mirrored(self.scratch / _RUN, anchor)}{os.sep}"
            text = text.replace(json.dumps(copy)[1:-1], json.dumps(anchor)[1:-1])
        return text

    @contextmanager
    def _keeper(self, plan: Plan) -> Iterator[tuple[subprocess.Popen[bytes], Coverage]]:
        Path(plan.folder).mkdir()
        command = [sys.executable, "-m", f"{__package__}.keeper"]
        seconds = _OVERLAY_SECONDS if plan.method == OVERLAY else math.inf
        try:
            with started(
                command, self.own_variables, PACKAGE.parent, seconds, stdin=subprocess.PIPE
            ) as keeper:
                _send(keeper.popen, plan)
                assert keeper.popen.stdout is not None
                line = keeper.popen.stdout.readline() or b'{"failed": "setting it up did not end"}'
                keeper.allow(math.inf)
                yield keeper.popen, Coverage(**json.loads(line))
        finally:
            janitor.remove(plan.folder)

    @contextmanager
    def _view(
        self, ours: Path, online: bool, keep: str | None, note: Callable[[Changes], None]
    ) -> Iterator[View]:
        """`ours` is the folder of gradmatrix's own that is really written to, beside `shared`."""
        account, folder = self.account, str(self.scratch / _RUN)
        opened = (path.resolve() for path in self.request.allow_writes)
        writable = list(map(str, (self.shared, ours, *opened)))
        while True:
            plan = Plan(account.method, folder, account.project, writable, online, keep)
            with self._keeper(plan) as (keeper, coverage):
                if not coverage.failed:
                    yield View(plan, keeper, coverage, note, self.temporary)
                    return
            if account.method == COPY:
                raise GradmatrixError(f"{refusals.unguarded(coverage.failed)}.")
            if self.request.isolation:
                raise GradmatrixError(
                    f"the script was not run, because its {account.method} could not be made "
                    f"({coverage.failed}). Try --isolation copy."
                )
            account.method, account.no_overlay = COPY, coverage.failed

    @contextmanager
    def view(self, kept: bool = True) -> Iterator[View]:
        """A fresh one, which shows the user's files as they really are.

        Unless `kept`, --keep-files does not get what is written in it.
        """
        account, keep = self.account, None
        if kept and self.request.keep_files:
            self.kept.append(self.scratch / f"kept-{len(self.kept) + 1}")
            keep = str(self.kept[-1])
        with self._view(bytecode(), account.online, keep, account.add) as view:
            if view.coverage != account.coverage:
                account.coverage = view.coverage
                self.say(account.notice())
            yield view

    def workshop(self) -> AbstractContextManager[View]:
        """A view for installing packages, since building one writes into its source folder."""
        return self._view(home(), online=True, keep=None, note=lambda _: None)

    def hand_over(self, into: Path) -> None:
        """Copy out the kept files, last of all, so that no run finds those of an earlier one."""
        into.mkdir(parents=True, exist_ok=True)
        for n, kept in enumerate(self.kept, 1):
            if kept.exists():
                place = into if self.runs_once else into / f"run-{n}"
                shutil.copytree(kept, place, symlinks=True, dirs_exist_ok=True)


@contextmanager
def guarding(
    request: Request, scripts: Sequence[Path], say: Callable[[str], None], once: bool = False
) -> Iterator[Guard]:
    """`once` if only one run's files are kept, so that they need no folder for each run."""
    _check(request)
    scratch = Path(tempfile.gettempdir()).resolve() / f"gradmatrix-{secrets.token_hex(5)}"
    method = request.isolation or (OVERLAY if sys.platform == "linux" else COPY)
    account = Account(request, method, _project(scripts))
    # Only a link goes into /tmp, which may be far smaller than the user's temporary folder.
    links = [Path("/tmp", scratch.name)] if is_too_long(scratch / _RUN / "tmp") else []
    command = [sys.executable, "-I", "-S", janitor.__file__, *map(str, (*links, scratch))]
    with ExitStack() as stack:
        stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, **APART))
        scratch.mkdir(0o700)
        for folder in (scratch, *links):
            stack.callback(janitor.remove, str(folder))
            stack.callback(janitor.remove, str(bytecode_of(folder)))
        temporary = _shortcut(links[0], scratch.parent) if links else scratch.parent
        guard = Guard(request, scratch, temporary, say, account, once)
        guard.shared.mkdir()
        bytecode().mkdir(parents=True, exist_ok=True)
        if request.keep_files:
            stack.callback(guard.hand_over, request.keep_files)
        yield guard
