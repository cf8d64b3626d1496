"""Starting the script, as it is written, on the new release."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from gradmatrix.errors import GradmatrixError
from gradmatrix.report.evidence import plain
from gradmatrix.results.changes import Group
from gradmatrix.runner.isolation.account import Account
from gradmatrix.runner.scripts import Ending, Failure, Outcome
from gradmatrix.verdict import Verdict
from gradmatrix.worker.script.unchecked import Part

_OF_A_BUILD = re.compile(
    r"undefined symbol|Symbol not found|DLL load failed|open shared object|numpy\.dtype size"
)
"""A compiled package must be built again for another torch, which is no fault of that torch."""


@dataclass(frozen=True)
class Start:
    """It has at most one of `failure` and `unchecked`."""

    torch: str
    steps: int = 0
    failure: Failure | None = None
    """What it raised on the new release, and not on the old one."""
    unchecked: Part | None = None

    # With `verdicts`, what a line of the accepted file is matched against.
    case, variant, name, group = "script", "start", "script:start", Group.NOW_FAILS

    @property
    def verdicts(self) -> tuple[Verdict, Verdict]:
        crashed = self.failure is not None and self.failure.type == "Crash"
        return Verdict.OK, Verdict.CRASHES if crashed else Verdict.RAISES

    @property
    def story(self) -> str:
        if self.failure is None:
            return f"The script was started on torch {self.torch}, and ran without an error."
        where = f" at {self.failure.place}" if self.failure.place else ""
        said = plain(str(self.failure), 400).rstrip(".")
        return f"The script fails on torch {self.torch}{where}: {said}."


def _untried(torch: str, why: str, error: Failure | None = None) -> Start:
    what = f"Whether the script runs on torch {torch}. {why}"
    place = error and error.place
    return Start(torch, unchecked=Part(what, place.file, place.line) if place else Part(what))


def _not_of_torch(error: Failure, account: Account) -> list[str]:
    """Why the error says nothing about the release, if that is so."""
    if error.type == "SyntaxError":
        return ["That release's Python may be another than yours. Name your own as NEW."]
    if _OF_A_BUILD.search(error.message):
        return [
            "A compiled package needs a build for that torch. Name a Python that has one as NEW."
        ]
    return [*error.advice, *account.refusal(str(error))]


def tried(
    torch: str,
    on_new: Callable[[], Outcome],
    on_old: Callable[[], Outcome],
    recorded: Outcome,
    account: Account,
) -> Start:
    """The old release is tried only after an error, to show that it comes with the upgrade."""
    try:
        new = on_new()
    except GradmatrixError as error:
        return _untried(torch, f"It could not be tried: {str(error).rstrip('.')}.")
    if new.torch and new.torch.partition("+")[0] != torch:
        return _untried(torch, f"It imported torch {new.torch} there. Check PYTHONPATH.")
    if new.ending is Ending.TIMEOUT:
        return _untried(torch, "Time ran out. Raise --timeout, or lower --steps.")
    if new.error is None and not new.backwards:
        return _untried(torch, "It ended there without a backward call.")
    if new.ending is Ending.FINISHED and new.backwards < recorded.backwards:
        made = f"{new.backwards} of the {recorded.backwards} backward calls that were recorded"
        return _untried(torch, f"It ended there with no error, after {made}.")
    if new.error is None:
        return Start(torch, new.steps)
    failed = f"It failed there with {plain(str(new.error), 400).rstrip('.')}"
    if reasons := _not_of_torch(new.error, account):
        return _untried(torch, " ".join([f"{failed}.", *reasons]), new.error)
    try:
        old = on_old()
    except GradmatrixError as error:
        why = f"{failed}, and the old release could not be tried: {error}"
        return _untried(torch, why, new.error)
    # An error that comes later on the old release leaves this one a regression.
    if old.error and old.backwards <= new.backwards:
        return _untried(torch, f"{failed}, but it fails on the old release too.", new.error)
    return Start(torch, new.steps, new.error)
