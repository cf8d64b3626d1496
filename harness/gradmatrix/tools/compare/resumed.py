"""`compare --against resumed`: holding a resumed run to the one that wrote its checkpoint."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import msgspec

from gradmatrix.files import some
from gradmatrix.report.evidence import counted
from gradmatrix.runner.scripts import Ending, Outcome, Start, launch_in_turn
from gradmatrix.runner.sketches import Sketch, relative_distance
from gradmatrix.tools.compare import gaps
from gradmatrix.tools.compare.answer import Answer, Lost, Pass, Verdict
from gradmatrix.tools.compare.recording import Recording
from gradmatrix.tools.compare.runs import Plan
from gradmatrix.worker.compare.layout import Resuming

TOOL = "gradmatrix.worker.compare.resuming"
_LIMIT, _SAME_STATE = 1e-3, 1e-5
_UNLIMITED = 1 << 60
_PRECISION = "its own precision"
_WORDS = {
    "weights": "The weights were not restored",
    "buffers": "Buffers, such as BatchNorm's statistics, were not restored",
    "optimizer": "The optimizer's state was not restored",
    "scheduler": "The scheduler is not where it was",
    "scaler": "The GradScaler's state was not restored",
    "attributes": "Tensors that a module holds outside its state dict were not restored",
}
_DATA = Lost("data", "The position in the data, or its order, was lost: the batch is another.")
_RANDOM = Lost(
    "random",
    "The state of the random generators was not restored, so shuffling or dropout differs.",
)
_OTHER = Lost("other", "None of torch's state was lost. Look for a counter or a value of your own.")
_Parts = dict[str, dict[str, Sketch]]


class _Report(msgspec.Struct, frozen=True):
    """What the worker recorded of the training's state around the save or load of a checkpoint."""

    saved_at: int | None = None
    loads: list[str] = []
    first: _Parts = {}
    """The modules' tensors when training began."""
    state: _Parts = {}
    rates: list[list[float]] = []
    inputs: list[Sketch] = []
    generators: list[list[int]] = []
    """Checksums of their states at the save or the load, and at the next step."""


def _differ(one: Sketch | None, other: Sketch | None) -> bool:
    return relative_distance(one, other) > _SAME_STATE


def _lost_state(unbroken: _Report, resumed: _Report, matters: bool) -> Iterator[Lost]:
    """Unless the steps differ, a tensor counts only if training had changed it."""
    for part, words in _WORDS.items():
        saved, got, first = (
            each.get(part, {}) for each in (unbroken.state, resumed.state, unbroken.first)
        )
        of_modules = part in unbroken.first
        names = [
            name
            for name, sketch in saved.items()
            if (name in got or part == "optimizer") and _differ(sketch, got.get(name))
            if matters
            or not of_modules
            or (part != "attributes" and _differ(sketch, first.get(name)))
        ]
        if names:
            yield Lost(part, f"{words}: {some(names, 2)}.")


def _lost_rates(unbroken: _Report, resumed: _Report) -> Iterator[Lost]:
    steps = zip(unbroken.rates, resumed.rates, strict=False)
    pairs = (pair for rates in steps for pair in zip(*rates, strict=False))
    for due, got in pairs:
        if not math.isclose(due, got, rel_tol=_SAME_STATE):
            yield Lost("learning-rate", f"The learning rate is {got:.6g}, where it was {due:.6g}.")
            return


def _lost_draws(unbroken: _Report, resumed: _Report) -> Iterator[Lost]:
    if any(map(_differ, unbroken.inputs, resumed.inputs)):
        yield _DATA
    states = zip(
        unbroken.generators[0], unbroken.generators[-1], resumed.generators[-1], strict=False
    )
    if any(saved != due != got for saved, due, got in states):
        yield _RANDOM


def _why_not(plan: Plan, outcomes: Sequence[Outcome], unbroken: _Report, resumed: _Report) -> str:
    if outcomes[0].error:
        return "The script fails without being resumed."
    if unbroken.saved_at is None:
        is_late = outcomes[0].ending is Ending.TIMEOUT
        late = " Raise --timeout, or let it save sooner." if is_late else ""
        return f"The script saved no checkpoint in {counted(outcomes[0].steps, 'step')}.{late}"
    if not unbroken.rates:
        return "The script took no step after its first checkpoint. Let it train for longer."
    if resumed.loads == unbroken.loads:
        return (
            "Started again, the script did not load its checkpoint. If it needs arguments to "
            'resume, give them as --resume-with "ARGS".'
        )
    if outcomes[1].ending is Ending.TIMEOUT:
        return f"The resumed run ran out of time after {plan.guard.request.timeout:g} s."
    return ""


def _judged(plan: Plan, recordings: Sequence[Recording]) -> Pass:
    outcomes = [each.outcome for each in recordings]
    unbroken, resumed = (msgspec.convert(each.report or {}, _Report) for each in outcomes)
    errors = (outcomes[0].error, outcomes[1].error)
    if why := _why_not(plan, outcomes, unbroken, resumed):
        return Pass(Verdict.NOT_COMPARABLE, _PRECISION, why, errors=errors)
    if errors[1] or not resumed.rates:
        reason = f"The resumed run {'fails' if errors[1] else 'takes no step'}."
        return Pass(Verdict.DIFFERENT, _PRECISION, reason, errors=errors)
    groups = list(gaps.groups(recordings[0], recordings[1], whole=False))
    picked = (gaps.picked(group, _LIMIT, update) for group in groups for update in (False, True))
    difference = next((each for found in picked for each in found), None)
    lost = [*_lost_state(unbroken, resumed, bool(difference)), *_lost_rates(unbroken, resumed)]
    if difference:
        lost = [*lost, *_lost_draws(unbroken, resumed)] or [_OTHER]
    base = Pass(
        Verdict.DIFFERENT if lost else Verdict.SAME,
        _PRECISION,
        f"The checkpoint was saved after step {unbroken.saved_at}.",
        min(each.steps for each in recordings),
        len({gap.name for group in groups for gap in group.gaps}),
        max((group.worst for group in groups), default=0.0),
        _LIMIT,
        difference,
        lost=tuple(lost),
    )
    if lost:
        return base
    due, taken = (each.steps for each in recordings)
    if taken < due:
        reason = f"The steps in common agree, but the resumed run ended after {taken} of {due}."
    elif not any(group.informative for group in groups):
        reason = "The two runs have no gradient in common, other than zeros or NaN."
    elif name := gaps.unmatched(recordings[0], recordings[1]):
        reason = f"The steps in common agree, but the unbroken run steps {name} more often."
    else:
        return base
    return replace(base, verdict=Verdict.NOT_COMPARABLE, reason=reason)


def compare(plan: Plan) -> Answer:
    """The runs get other seeds and another order of sets, as two real starts would."""
    folders = [plan.guard.shared / name for name in ("unbroken", "resumed")]
    starts = [
        Start(
            side.script,
            TOOL,
            asdict(Resuming(str(folder), plan.steps, plan.seed + n, is_resumed=bool(n))),
            hash_seed=n,
            steps=_UNLIMITED,
        )
        for n, (side, folder) in enumerate(zip(plan.sides, folders, strict=True))
    ]
    outcomes = launch_in_turn(plan.guard, plan.sides[0].interpreter, starts)
    pairs = zip(folders, outcomes, strict=True)
    seen = _judged(plan, [Recording(folder / each.process, each) for folder, each in pairs])
    others = dict.fromkeys(part for each in outcomes for part in each.others)
    return Answer(seen, (seen,), plan.labels, len(starts), (), {}, tuple(others))
