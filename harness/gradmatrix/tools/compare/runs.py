"""Which runs a comparison takes.

float64 comes first: its rounding error is far below any bug. Unless that shows a difference, the
script's own precision follows, since it has kernels, and overflows, of its own.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from gradmatrix.errors import GradmatrixError
from gradmatrix.runner.isolation.guard import Guard
from gradmatrix.runner.scripts import UNTOUCHED, Ending, Outcome, Script, launch
from gradmatrix.runner.supply import Interpreter
from gradmatrix.runner.targets import Target
from gradmatrix.tools.compare.answer import Answer, Pass, Verdict
from gradmatrix.tools.compare.judge import Pair, judge
from gradmatrix.tools.compare.recording import Recording, report_of
from gradmatrix.worker.compare.layout import REGROUPED, RESUMED, WITHOUT, Settings

TOOL = "gradmatrix.worker.compare.tool"

_AS_WRITTEN = "as written"
"""The label of the side that `--against` leaves unchanged."""
_NO_FLOAT64 = "The script fails in float64."
_ONLY_RECORDED = (
    "The script fails while it is being recorded, but not in the same way when untouched."
)
_OF_GROUPS = (
    "The gradient depends on how a step's samples are grouped. The usual cause is a mean of means: "
    "each micro-batch or rank divides by its own count of tokens or samples. Sum the losses, and "
    "divide by the count of the whole step. A loss that compares samples differs too, and may be "
    "meant to. `gradmatrix show accumulation_mean_of_means` gives the lesson."
)


@dataclass(frozen=True)
class Side:
    """One of the two things that are compared: a script, and the interpreter that runs it."""

    label: str
    interpreter: Interpreter
    script: Script


@dataclass(frozen=True)
class Plan:
    """What one comparison is to run, with the outcomes of the runs that it has made so far."""

    guard: Guard
    sides: tuple[Side, Side]
    seed: int
    precision: str
    """`float64`, `float32`, or `both`."""
    announce: Callable[[str], None]
    against: str = ""
    """The value of `--against`. Both sides are then one script, and `labels` tells them apart."""
    outcomes: list[tuple[Side, Outcome]] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return self.guard.request.steps

    @property
    def labels(self) -> tuple[str, str]:
        return self.sides[0].label, self.sides[1].label

    @property
    def one_script(self) -> bool:
        """Whether the sides must have the same batches."""
        return self.sides[0].script == self.sides[1].script and self.against != REGROUPED


def labels(scripts: Sequence[Script], targets: Sequence[Target], against: str) -> list[str]:
    if against:
        if len(scripts) > 1 or len(targets) > 1:
            raise GradmatrixError(
                "--against makes the second side itself. Give one script, on one release."
            )
        if against in WITHOUT:
            return [f"without {WITHOUT[against]}", _AS_WRITTEN]
        return ["unbroken" if against == RESUMED else _AS_WRITTEN, against]
    if len(scripts) == 2:
        if len(targets) != 1:
            raise GradmatrixError(
                f"two scripts are compared on one release, and {len(targets)} were given. "
                "Change one thing at a time: the script or the release."
            )
        if scripts[0].path.resolve() == scripts[1].path.resolve():
            raise GradmatrixError(f"{scripts[0].name} was given twice. Give two different scripts.")
        return [script.name for script in scripts]
    if len(targets) != 2:
        raise GradmatrixError(
            f"one script is compared on two releases, and this names {len(targets)}. Give "
            "--torch OLD,NEW, or --python twice, or one of each, or a second script."
        )
    if targets[0].source == targets[1].source:
        raise GradmatrixError(f"both sides are the same torch {targets[0]}. Give two releases.")
    alike = targets[0].version == targets[1].version
    return [
        f"torch {t} ({t.source})" if alike and isinstance(t.source, Path) else f"torch {t}"
        for t in targets
    ]


def _run(plan: Plan, side: Side, how: str, settings: Settings | None) -> Outcome:
    plan.announce(f"[run {len(plan.outcomes) + 1}] {side.label}, {how}")
    tool, given = (TOOL, asdict(settings)) if settings else (UNTOUCHED, {})
    # Pythons order a set of strings differently, so the control must show whether that matters.
    pythons = {each.python.rpartition(".")[0] for _, each in plan.outcomes if each.python}
    hash_seed = int(bool(settings and settings.jitter) and len(pythons) > 1)
    every_rank = plan.against == REGROUPED
    outcome = launch(
        plan.guard, side.interpreter, side.script, tool, given, hash_seed, every_rank=every_rank
    )
    plan.outcomes.append((side, outcome))
    return outcome


def _failure(plan: Plan, seen: Pass) -> Pass:
    """Run both sides untouched: an error counts only if it is the script's own, and repeats."""
    if plan.against == REGROUPED:
        how = "" if seen.errors[0] else " on regrouped samples"
        return replace(seen, reason=f"The script fails{how}.")
    if plan.against and seen.errors[0]:
        return replace(seen, reason=f"The script fails without {WITHOUT[plan.against]}.")
    if plan.against:
        own = _run(plan, plan.sides[1], "untouched, to confirm the error", None)
        reason = f"The script fails only with {WITHOUT[plan.against]}."
        if own.error:
            return replace(seen, verdict=Verdict.DIFFERENT, reason=reason, errors=(None, own.error))
        return replace(seen, reason=_ONLY_RECORDED)
    plain = [_run(plan, side, "untouched, to confirm the error", None) for side in plan.sides]
    errors = (plain[0].error, plain[1].error)
    failed = [label for label, error in zip(plan.labels, errors, strict=True) if error]
    if lacking := [label for label, e in zip(plan.labels, errors, strict=True) if e and e.missing]:
        return replace(seen, reason=f"The script cannot run with {lacking[0]}.", errors=errors)
    if len(failed) == 2:
        reason = "Both runs fail." if all(seen.errors) else "Both runs fail when untouched."
        return replace(seen, reason=reason, errors=errors)
    repeats = list(map(bool, errors)) == list(map(bool, seen.errors))
    if repeats and all(outcome.ending is not Ending.TIMEOUT for outcome in plain):
        own = plain[plan.labels.index(failed[0])]
        reason = f"Only {failed[0]} fails, after {own.steps} of {plan.steps} steps."
        if own.error and own.error.type == "SyntaxError":
            reason += f" It runs on Python {own.python}."
        return replace(seen, verdict=Verdict.DIFFERENT, reason=reason, errors=errors)
    return replace(seen, reason=_ONLY_RECORDED)


def _pass(plan: Plan, folder: Path, double: bool, agreed: bool) -> Pass:
    precision = "float64" if double else "float32"
    lead = folder / "first"

    def record(side: Side, out: Path, jitter: float = 0.0) -> Recording:
        out.mkdir(parents=True)
        following = None if out == lead else str(lead)
        settings = Settings(str(out), following, double, plan.seed, plan.one_script, jitter)
        altered = side.label != _AS_WRITTEN
        settings = replace(settings, against=plan.against, altered=altered)
        how = "in float64" if double else "in its own precision"
        how += ", again to measure its noise" if jitter else ""
        outcome = _run(plan, side, how, settings)
        return Recording(out / outcome.process, outcome)

    recordings = []
    for side, out in zip(plan.sides, (lead, folder / "second"), strict=True):
        recordings.append(recording := record(side, out))
        outcome = recording.outcome
        if outcome.ending is Ending.TIMEOUT:
            reason = (
                f"{side.label} took {recording.steps} of {plan.steps} steps "
                f"in {plan.guard.request.timeout:g} s. Raise --timeout, or lower --steps."
            )
            return Pass(Verdict.NOT_COMPARABLE, precision, reason)
        if plan.against and out == lead and not (outcome.error or recording.report.met):
            needed = WITHOUT.get(plan.against, "several backward calls or ranks for one step")
            raise GradmatrixError(
                f"{side.script.name} did not use {needed} in its first "
                f"{plan.steps} steps, so --against {plan.against} has nothing to compare."
            )
        if double and outcome.error and not recording.steps:
            errors = (outcome.error, None) if out == lead else (None, outcome.error)
            return Pass(Verdict.NOT_COMPARABLE, precision, _NO_FLOAT64, errors=errors)
    first, second = (each.outcome for each in recordings)
    if first.process != second.process and not (first.error or second.error):
        return Pass(Verdict.NOT_COMPARABLE, precision, "The runs trained in different processes.")
    pair = Pair(recordings[0], recordings[1], plan.labels, double, agreed, plan.one_script)
    reports = [report_of(each) for each in (second, *second.peers)]
    if refusal := next((each.refusal for each in reports if each.refusal), ""):
        return Pass(Verdict.NOT_COMPARABLE, precision, refusal)
    seen = judge(pair, lambda jitter: record(plan.sides[0], folder / "control", jitter))
    if plan.against == REGROUPED and seen.difference:
        if all(each.doubt for each in reports):
            return Pass(Verdict.NOT_COMPARABLE, precision, reports[0].doubt)
        seen = replace(seen, forward=None, reason=_OF_GROUPS)
    if not any(seen.errors):
        return seen
    if seen.verdict is Verdict.DIFFERENT:
        # An error in float64 may be float64's doing, and the gradients have answered already.
        return replace(seen, errors=(None, None)) if double else seen
    return replace(seen, reason=_NO_FLOAT64) if double else _failure(plan, seen)


def _deciding(passes: Sequence[Pass]) -> Pass:
    first, last = passes[0], passes[-1]
    if first.verdict is Verdict.SAME and (last.verdict is Verdict.SAME or last.noisy):
        return first
    # float32 agreeing does not clear a doubt that float64, which sees further, has raised.
    doubted = first.verdict is Verdict.NOT_COMPARABLE and first.steps and not any(first.errors)
    if doubted and last.verdict is not Verdict.DIFFERENT and not any(last.errors):
        return last if first.noisy and last.verdict is Verdict.SAME else first
    return last


def _libraries(plan: Plan) -> dict[str, tuple[str, str]]:
    one, other = (
        {n: v for at, each in plan.outcomes if at is side for n, v in each.libraries.items()}
        for side in plan.sides
    )
    return {n: (one[n], other[n]) for n in one if other.get(n, one[n]) != one[n]}


def compare(plan: Plan) -> Answer:
    passes: list[Pass] = []
    doubles = {"float64": [True], "float32": [False], "both": [True, False]}[plan.precision]
    folder = plan.guard.shared / "recordings"
    for double in doubles:
        agreed = any(p.verdict is Verdict.SAME and p.precision == "float64" for p in passes)
        passes.append(_pass(plan, folder, double, agreed))
        shutil.rmtree(folder)
        if passes[-1].verdict is Verdict.DIFFERENT:
            break
    outcomes = [outcome for _, outcome in plan.outcomes]
    unchecked = (part for each in outcomes for part in (*each.others, *report_of(each).unchecked))
    files = {path for each in outcomes for path in each.files}
    return Answer(
        _deciding(passes),
        tuple(passes),
        plan.labels,
        len(outcomes),
        tuple(sorted(files)),
        _libraries(plan),
        tuple(dict.fromkeys(unchecked)),
    )
