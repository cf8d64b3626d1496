"""Finding what an address such as `F.layer_norm:third` names among the results of sweeps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradmatrix.corpus import modes, operators, selection
from gradmatrix.errors import GradmatrixError, did_you_mean
from gradmatrix.files import some
from gradmatrix.report import checks
from gradmatrix.results import findings
from gradmatrix.results.sweeps import Failure, Sweep
from gradmatrix.results.timelines import Spot
from gradmatrix.worker.modes import plan
from gradmatrix.worker.modes.table import EAGER, mode_of
from gradmatrix.worker.probes.probe import Outcome, Trial


@dataclass(frozen=True)
class Chosen:
    """One check of one form, with its failure on the newest release that has one."""

    operator: str
    check: str
    situation: str
    form: int
    trial: Trial
    failure: Failure | None = None
    """How the check failed. If None, the script only prints the derivative, as for a convention."""
    sweep: Sweep | None = None

    @property
    def id(self) -> str:
        return findings.address(self.operator, self.check, self.situation, self.form)

    def spots(self, sweeps: Sequence[Sweep]) -> Iterator[tuple[Sweep, Spot]]:
        """Where this check lies in each of these sweeps that made it, on the finding's device."""
        slot, like = (self.check, self.situation), self.sweep
        for sweep in sweeps:
            swept = sweep.operators.get(self.operator)
            alike = not like or (swept and swept.hash == like.operators[self.operator].hash)
            here = sweep.device == (like.device if like else "cpu")
            if swept and alike and here and slot in swept.slots and self.form < len(swept.forms):
                yield sweep, Spot(self.operator, self.form, swept.slots.index(slot), *slot)


def operator_of(word: str) -> str | None:
    """The operator that an address such as `F.layer_norm:second` begins with.

    None if the word names a case or a file, or no operator.
    """
    if Path(word).exists() or word in {path.stem for path in selection.corpus_paths()}:
        return None
    start = word.partition(":")[0]
    if modes.is_program(word) and start in modes.table(modes.PROGRAMS):
        return start
    names = operators.named(start, operators.table())
    names = [name for name in names if name.endswith(f".{start}")] or names
    if len(names) > 1:
        raise GradmatrixError(f"{word} could mean {some(names, 4)}. Give one in full.")
    return names[0] if names else None


def _preference(sweep: Sweep) -> tuple[object, ...]:
    return sweep.mode == EAGER, sweep.device == "cpu", sweep.order


def fitting(operator: str, word: str, sweeps: Sequence[Sweep]) -> list[Chosen]:
    """The failures that the address fits, from the newest release on."""
    parts = word.split(":")[1:]
    return [
        Chosen(operator, failure.check, failure.situation, number, failure.trial, failure, sweep)
        for sweep in sorted(sweeps, key=_preference, reverse=True)
        if operator in sweep.operators
        for number, form in enumerate(sweep.operators[operator].forms)
        for failure in form.failures
        if [failure.check, failure.situation, str(number)][: len(parts)] == parts
    ]


def choose(operator: str, word: str, sweeps: Sequence[Sweep]) -> Chosen:
    """The finding that fits the address, on the newest release that has one."""
    parts = word.split(":")[1:]
    if found := fitting(operator, word, sweeps):
        return min(found, key=lambda c: bool(c.failure and c.failure.outcome is Outcome.DECLINED))
    mode = mode_of(parts[0] if parts else "")
    listed = modes.table(mode).get(operator)
    forms, slots = listed.forms if listed else [], plan.slots(mode, operator)
    if (
        len(parts) == 3
        and (parts[0], parts[1]) in slots
        and parts[2] in map(str, range(len(forms)))
    ):
        check, situation, number = parts[0], parts[1], int(parts[2])
        for trial in plan.trials(mode, operator, forms[number], (check, situation)):
            return Chosen(operator, check, situation, number, trial)
    known = [*checks.CHECKS, *checks.SITUATIONS]
    advice = "".join(did_you_mean(part[:40], known) for part in parts[:2] if part not in known)
    raise GradmatrixError(
        f"no finding of the sweep fits {word[:200]}.{advice} "
        f"`gradmatrix sweep --published {operator}` lists what there is."
    )
