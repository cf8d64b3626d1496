"""Sweeping operators on one release and device in one mode, and caching what is finished."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path

import msgspec

from gradmatrix.corpus import modes
from gradmatrix.corpus.operators import Operator
from gradmatrix.errors import GradmatrixError, UnavailableError
from gradmatrix.results import FORMAT, sweeps
from gradmatrix.results.sweeps import Failure, Form, Sweep, Swept
from gradmatrix.runner import cache, drive, gpu, supply
from gradmatrix.runner.request import Request
from gradmatrix.runner.supply import Progress
from gradmatrix.runner.targets import Target
from gradmatrix.worker.case.job import Record
from gradmatrix.worker.modes import plan
from gradmatrix.worker.modes.table import EAGER, MODES, TOO_SLOW
from gradmatrix.worker.probes.plan import Slot
from gradmatrix.worker.probes.probe import Outcome, Trial

TIMEOUT = 20.0
"""The time limit in seconds for one probe, which takes milliseconds unless it hangs."""
_COMPILING = 2
"""How many times as long a compiled probe may take."""

_SAVING = 5.0
"""Seconds between two savings of an unfinished sweep."""

# glibc then fills fresh memory with one pattern, so a kernel that reads it is wrong on every run.
POISON = {"MALLOC_PERTURB_": "165"}


def _form(mode: str, operator: Operator, record: Record) -> Form:
    slots, outcomes = plan.slots(mode, operator.name), record["outcomes"]
    failures = [
        Failure(check, where, Outcome(outcomes[n]), msgspec.convert(trial, Trial), *evidence)
        for n, trial, *evidence in record["failures"]
        for check, where in [slots[n]]
    ]
    marks = {int(n): float(f"{mark:.7g}") for n, mark in record["fingerprints"].items()}
    text = operator.forms[record["number"]]
    return Form(text, record["probes"], outcomes, marks, failures, record["absent"])


def _known(operator: str, swept: Swept) -> list[dict[int, str]]:
    """The outcomes of each form that need not be measured again, by their present slots."""
    numbers = [plan.slots(EAGER, operator).index(slot) for slot in swept.slots]
    return [dict(zip(numbers, form.outcomes, strict=True)) for form in swept.forms]


def _extended(old: Form, known: Mapping[int, str], new: Form, slots: Sequence[Slot]) -> Form:
    """The earlier result of a form, with that of the slots which it lacked."""

    def slot_of(failure: Failure) -> int:
        return slots.index((failure.check, failure.situation))

    numbers = list(known)
    outcomes = "".join(known.get(n, outcome) for n, outcome in enumerate(new.outcomes))
    marks = {n: mark for n, mark in new.fingerprints.items() if n not in known}
    marks |= {numbers[n]: mark for n, mark in old.fingerprints.items()}
    added = [each for each in new.failures if slot_of(each) not in known]
    # Each known slot stood in for its trials as a single one.
    probes = old.probes + new.probes - sum(new.outcomes[n] != Outcome.ABSENT for n in known)
    failures = sorted([*old.failures, *added], key=slot_of)
    return Form(old.text, probes, outcomes, dict(sorted(marks.items())), failures, old.absent)


def _cached(path: Path) -> Sweep | None:
    with suppress(GradmatrixError, OSError):
        return sweeps.read(path)
    return None


def _is_lasting(swept: Swept) -> bool:
    """False for what a second try on a less busy machine might change."""
    if any(form.absent.startswith(TOO_SLOW) for form in swept.forms):
        return False
    failures = (failure for form in swept.forms for failure in form.failures)
    return not any(f.outcome is Outcome.TIMEOUT or "SIGKILL" in f.detail for f in failures)


def measure(
    mode: str,
    operators: Mapping[str, Operator],
    target: Target,
    device: str,
    request: Request,
    progress: Progress,
    earlier: Sweep | None = None,
    save: Callable[[Sweep], None] | None = None,
) -> Sweep:
    """Raises UnavailableError if the release or the device cannot be had.

    What `earlier` holds is not measured again. `save` sees the sweep now and then as it grows.
    """
    settings, subject = request.settings, f"torch {target} on {device}"
    subject += f" in {mode} mode" * (mode != EAGER)
    if mode != EAGER and MODES[mode].compiles:
        settings = replace(settings, timeout=settings.timeout * _COMPILING)
    path = cache.log_for(target.name, device, settings).path.with_suffix(f".{mode}.gz")
    sweep = _cached(path)
    kept = sweep.current(modes.table(mode)) if sweep else {}
    done = {} if request.no_cache else {n: kept[n] for n in operators if n in kept}
    partly = sweep.lacking_checks(operators) if sweep and not request.no_cache else {}
    if earlier:
        partly |= earlier.lacking_checks(operators)
        done |= {n: each for n, each in earlier.current(operators).items() if _is_lasting(each)}
        sweep = sweep or earlier
    missing = {name: each.forms for name, each in operators.items() if name not in done}
    is_own = isinstance(target.source, Path)
    # Only a worker can tell whether the user's torch is still the build that `earlier` measured.
    if sweep and not missing and not (earlier and is_own):
        return sweep.having(done)
    if reason := gpu.why_not(device, is_own):
        raise UnavailableError(f"{subject}: {reason}")
    work = {"device": device, "mode": mode, "settings": asdict(settings), "operators": missing}
    known = {n: _known(n, each) for n, each in partly.items() if _is_lasting(each)}
    job = msgspec.json.encode({**work, "known": known})
    forms: dict[str, dict[int, Form]] = defaultdict(dict)
    # Idle threads would spin on the cores that other probes need.
    variables = target.variables() | POISON | {"OMP_WAIT_POLICY": "PASSIVE"}
    due, measured = time.monotonic() + _SAVING, False
    with supply.ready(target, request, progress) as at:
        events = drive.of_kind(
            "sweep", lambda file: file.write_bytes(job), at.python, variables, settings, [device]
        )
        try:
            with closing(events):
                for event in events:
                    if "unavailable" in event:
                        raise UnavailableError(event["unavailable"])
                    if "environment" in event:
                        found = drive.environment_of(event, device)
                        if earlier and not earlier.environment.is_like(found):
                            raise GradmatrixError(
                                f"the earlier sweep of {subject} comes from another build, GPU or "
                                "driver, so this one cannot add to it. To sweep everything again, "
                                "leave out --resume, or give --no-cache to publish."
                            )
                        found = found.joined(earlier.environment if earlier else None)
                        sweep, measured = Sweep(FORMAT, str(target), device, found, {}, mode), True
                    elif name := event.get("name"):
                        operator, number = operators[name], event["number"]
                        form, slots = _form(mode, operator, event), tuple(plan.slots(mode, name))
                        if name in known:
                            old = partly[name].forms[number]
                            form = _extended(old, known[name][number], form, slots)
                        forms[name][number] = form
                        if len(forms[name]) == len(operator.forms):
                            ordered = [form for _, form in sorted(forms.pop(name).items())]
                            done[name] = Swept(operator.hash, ordered, slots)
                    if save and sweep and measured and done and time.monotonic() > due:
                        save(sweep.having(done))
                        due = time.monotonic() + _SAVING
                    progress.status(subject, f"sweeping, {len(done)} of {len(operators)} operators")
        except UnavailableError as error:
            raise UnavailableError(f"{subject}: {error}") from error
        finally:
            progress.status(subject, None)
            if sweep and measured:
                lasting = {name: each for name, each in done.items() if _is_lasting(each)}
                sweeps.write(path, sweep.having(kept | lasting))
    if sweep is None or len(done) < len(operators):
        raise UnavailableError(f"{subject}: its worker left without a result.")
    return sweep.having(done)
