"""`gradmatrix diagnose` for a block of code, in a notebook or a test.

    with watch() as seen:
        train()
    seen.check()

Needs torch 1.4 or later and Python 3.8 or later, and none of the command's dependencies.
"""

from __future__ import annotations

import sys
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Iterator

from gradmatrix.diagnosis import text
from gradmatrix.diagnosis.findings import Diagnosis, Finding, Kind

__all__ = ["Finding", "Kind", "Watched", "watch"]


def _printable(line: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(line.split()))


class Watched:
    """Filled in when the block ends, however it ends."""

    diagnosis = Diagnosis()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.diagnosis.findings

    def __repr__(self) -> str:
        calls = self.diagnosis.backwards
        summary = f"{text.counted(len(self.findings), 'finding')} in "
        summary += f"{text.counted(calls, 'backward call')}."
        if not (calls or self.findings):
            summary = "backward was never called, so nothing was checked."
        return "\n".join([*text.render(self.diagnosis, _printable), f"gradmatrix: {summary}"])

    def check(self) -> None:
        """Raise AssertionError if anything was found, or if the block could not be checked."""
        __tracebackhide__ = True
        if self.findings or self.diagnosis.unchecked or not self.diagnosis.backwards:
            raise AssertionError(f"\n{self}")


@contextmanager
def watch(quiet: bool = False) -> Iterator[Watched]:
    """Watch the block. Unless `quiet`, print the report to standard error when it ends."""
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "gradmatrix.watch needs torch in this environment. Install it, or run the script with "
            "`gradmatrix diagnose SCRIPT --torch latest`."
        ) from error
    from gradmatrix.inside import steps
    from gradmatrix.inside.diagnose.rehearsal import blind_spots
    from gradmatrix.inside.diagnose.session import Session

    watched, outer = Watched(), Session.current
    session = outer or Session(blind_spots())
    # Inside another watch, or under the command, the block gets its share of the outer one's.
    before = outer.diagnosis(cut_short=True) if outer else Diagnosis()
    cut_short = True
    try:
        with ExitStack() as stack:
            if outer is None:
                stack.enter_context(steps.intercept(session))
                stack.enter_context(session.watching())
            yield watched
        cut_short = False
    finally:
        after = session.diagnosis(cut_short)
        findings = tuple(finding for finding in after.findings if finding not in before.findings)
        watched.diagnosis = replace(
            after, findings=findings, backwards=after.backwards - before.backwards
        )
        if not quiet:
            print(watched, file=sys.stderr)
