"""`gradmatrix diagnose` for a block of code, in a notebook or a test.

    with watch() as seen:
        train()
    seen.check()

Needs torch 1.4 or later, numpy and Python 3.8 or later, and none of the command's dependencies.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Iterator

from gradmatrix.worker.diagnose import text
from gradmatrix.worker.diagnose.findings import Diagnosis, Finding, Kind
from gradmatrix.worker.script.unchecked import Part

__all__ = ["Finding", "Kind", "Watched", "watch"]

_UNVERIFIED = (
    "Each call against finite differences. Inside another watch, `verify=True` works only if the "
    "outer one has it too, or if `diagnose` has --verify."
)


def _printable(line: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(line.split()))


def _since(before: tuple[Finding, ...], after: tuple[Finding, ...]) -> tuple[Finding, ...]:
    known = {(each.cause, each.at, each.count) for each in before}
    return tuple(each for each in after if (each.cause, each.at, each.count) not in known)


class Watched:
    """Filled in when the block ends, however it ends."""

    diagnosis = Diagnosis()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.diagnosis.findings

    @property
    def notes(self) -> tuple[Finding, ...]:
        """What may be deliberate. `check` lets these pass."""
        return self.diagnosis.notes

    def __repr__(self) -> str:
        calls = self.diagnosis.backwards
        summary = f"{text.counted(len(self.findings), 'finding')} in "
        summary += f"{text.counted(calls, 'backward call')}."
        if not (calls or self.findings):
            summary = "backward was never called, so nothing was checked."
        elif self.diagnosis.unchecked and not self.findings:
            summary += (
                " Part of the block was not checked: `check(allow_unchecked=True)` accepts that."
            )
        return "\n".join([*text.render(self.diagnosis, _printable), f"gradmatrix: {summary}"])

    def check(self, allow_unchecked: bool = False) -> None:
        """Raise AssertionError if anything was found, or if part of the block was not checked."""
        __tracebackhide__ = True
        unchecked = self.diagnosis.unchecked and not allow_unchecked
        if self.findings or unchecked or not self.diagnosis.backwards:
            raise AssertionError(f"\n{self}")


@contextmanager
def watch(quiet: bool = False, verify: bool = False) -> Iterator[Watched]:
    """Watch the block. Unless `quiet`, print the report to standard error when it ends.

    With `verify`, each call is also checked against finite differences when the block ends.
    """
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError as missing:
        raise ModuleNotFoundError(
            "gradmatrix.watch needs torch in this environment. Install it, or run the script with "
            "`gradmatrix diagnose SCRIPT --torch latest`."
        ) from missing
    from gradmatrix.worker.diagnose.check import Ending
    from gradmatrix.worker.diagnose.rehearsal import blind_spots
    from gradmatrix.worker.diagnose.session import Session
    from gradmatrix.worker.observe import steps

    watched, outer = Watched(), Session.current
    session = outer or Session(blind_spots(), verify=verify)
    # Inside another watch, or under the command, the block gets its share of the outer one's.
    *_, before = outer.diagnoses(Ending(steps.taken(), True)) if outer else [Diagnosis()]
    count = None
    error: BaseException | None = None
    try:
        with ExitStack() as stack:
            if outer is None:
                count = stack.enter_context(steps.intercept(session))
                stack.enter_context(session.watching())
            yield watched
    except BaseException as raised:
        error = raised
        raise
    finally:
        taken = count.steps if count else steps.taken()
        *_, after = session.diagnoses(Ending(taken, error is not None, error))
        unverified = [Part(_UNVERIFIED)] if verify and not after.every_call else []
        watched.diagnosis = replace(
            after,
            unchecked=(*after.unchecked, *unverified),
            findings=_since(before.findings, after.findings),
            notes=_since(before.notes, after.notes),
            backwards=after.backwards - before.backwards,
        )
        if not quiet:
            print(watched, file=sys.stderr)
