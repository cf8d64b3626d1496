"""Getting the environments for `upgrade --script`, and running it in them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gradmatrix.cli import output
from gradmatrix.cli.scripts import announce
from gradmatrix.errors import GradmatrixError, UnavailableError
from gradmatrix.releases import extras
from gradmatrix.report.evidence import counted
from gradmatrix.runner import borrowing, packages, targets
from gradmatrix.runner.isolation.guard import Guard, guarding
from gradmatrix.runner.request import Request
from gradmatrix.runner.scripts import UNTOUCHED, Outcome, Script, launch
from gradmatrix.runner.supply import Interpreter, ready
from gradmatrix.runner.targets import Target
from gradmatrix.tools.upgrade.script import start
from gradmatrix.tools.upgrade.script.check import Check, check
from gradmatrix.tools.upgrade.script.recording import Recording, record
from gradmatrix.tools.upgrade.sides import Side


def _recorders(request: Request, sides: Sequence[Side]) -> list[Target]:
    """The one that was named or is active. Otherwise the old side, and failing that the new."""
    if request.torch is None and not request.python:
        current = targets.current()
        return [current] if current else list({s.target.name: s.target for s in sides}.values())
    named = targets.of_script(request)
    if len(named) > 1:
        raise GradmatrixError(
            "the script is recorded in one environment. Give one --python or one --torch."
        )
    return named


@dataclass(frozen=True)
class _Runs:
    """The runs of one script. The environments are held until `stack` closes."""

    guard: Guard
    script: Script
    wanted: extras.Wanted
    stack: ExitStack

    def environment(self, target: Target) -> Interpreter:
        with output.progress() as progress:
            return self.stack.enter_context(ready(target, self.guard.request, progress))

    def _with_packages(self, at: Interpreter) -> Interpreter:
        with output.progress() as progress:
            return packages.added(self.guard, [at], self.wanted, progress)[0]

    def recorded(self, recorders: Sequence[Target], limit: int) -> Recording:
        for target in recorders:
            last = target is recorders[-1]
            try:
                at = self._with_packages(self.environment(target))
            except UnavailableError as error:
                if last:
                    raise
                announce(str(error))
                continue
            announce(f"Recording {counted(self.guard.request.steps, 'step')} on torch {target}.")
            recording = record(self.guard, at, self.script, limit)
            failure = recording.outcome.error
            if recording.probes or not failure or failure.missing or last:
                break
            announce(recording.problem)
        return recording

    def untouched(self, at: Interpreter, recording: Recording) -> Outcome:
        if at.python != recording.at.python:
            at = self._with_packages(at)
            if isinstance(recording.at.target.source, Path):
                with output.progress() as progress:
                    at = borrowing.lent(self.guard, recording.outcome, at, progress)
        elif recording.problem or recording.report.compiled:
            at = recording.at
        else:
            return recording.outcome
        announce(f"Starting the script, as it is written, on torch {at.target}.")
        return launch(self.guard, at, self.script, UNTOUCHED, {}, kept=False)


def checked(request: Request, script: Script, sides: Sequence[Side], limit: int) -> Check:
    wanted, recorders = (
        extras.wanted(request.packages, request.requirements),
        _recorders(request, sides),
    )
    with guarding(request, [script.path], announce, once=True) as guard, ExitStack() as stack:
        runs = _Runs(guard, script, wanted, stack)
        recording = runs.recorded(recorders, limit)
        failure, hopeless = recording.outcome.error, recording.problem and not recording.probes
        refusal = GradmatrixError(
            " ".join([recording.problem, *guard.account.refusal(str(failure))])
        )
        # If it was recorded on the new release, its error may be the very regression.
        on_new = recording.at.target.version == sides[1].target.version
        if hopeless and not (on_new and failure and not failure.missing):
            raise refusal
        old, new = (runs.environment(side.target) for side in sides)
        on_each = (partial(runs.untouched, at, recording) for at in (new, old))
        started = start.tried(str(new.target), next(on_each), next(on_each), guard.account)
        if hopeless and not started.failure:
            raise refusal
        announce(f"Replaying {counted(len(recording.probes), 'derivative')} on both sides.")
        on = [(old, sides[0].device), (new, sides[1].device)]
        found = check(script, recording, started, on, request.timeout, limit)
    for line in guard.account.lines():
        announce(line)
    return replace(found, files=guard.account.fields())
