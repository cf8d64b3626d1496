"""The stages of a visit, and running those that have not ended yet."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

from gradmatrix import results
from gradmatrix.errors import GradmatrixError
from gradmatrix.files import some
from gradmatrix.locations import CANDIDATES
from gradmatrix.report.table import tally
from gradmatrix.results import sweeps
from gradmatrix.tools.gpu import scripts
from gradmatrix.tools.gpu.visit import OutOfTime, Result, Visit
from gradmatrix.verdict import FAILING
from gradmatrix.worker.modes.table import EAGER, MODES

_LARGE = ("--memory", "60GB", "--gpu-jobs", "3")
"""Some candidates need tensors of many gigabytes."""


def _cases(log: str, options: Iterable[str], visit: Visit) -> Result:
    # Without a network, the cases that need extra packages cannot run.
    always = ("--out", visit.folder, "--resume", "--allow-unchecked")
    status = visit.measure(log, "run", *always, *options)
    path = results.path_of(visit.folder, visit.summary.torch, visit.device)
    return Result(status, tally([results.read(path)]) if path.exists() else "no results")


def _candidates(visit: Visit) -> Result:
    """Their sheet is kept under another name, since `publish` must not take it."""
    out = visit.scratch / "candidates"
    path = results.path_of(out, visit.summary.torch, visit.device)
    try:
        status = visit.measure("candidates", "run", CANDIDATES, *_LARGE, "--out", out)
    finally:
        if path.exists():
            shutil.copy(path, visit.folder / "candidates.json")
    if not path.exists():
        return Result(2, "no results")
    sheet = results.read(path)
    failing = sorted({cell.case for cell in sheet.cells if cell.verdict in FAILING})
    said = f"{tally([sheet])}. {some(failing, 20) or 'None'} failed here"
    return Result(max(status, bool(failing)), said)


def _swept(visit: Visit, log: str, mode: str) -> tuple[int, list[int]]:
    """The status of a sweep in this mode, and the number of probes of each operator."""
    status = visit.measure(log, "sweep", "--mode", mode, "--out", visit.folder, "--resume")
    sweep = sweeps.kept_in(visit.folder, visit.summary.torch, visit.device, mode)
    return status, [each.probes for each in sweep.operators.values()] if sweep else []


def _sweep(visit: Visit) -> Result:
    status, probes = _swept(visit, "sweep", EAGER)
    return Result(status, f"{sum(probes):,} probes of {len(probes)} operators")


def _modes(visit: Visit) -> Result:
    """The cheap ones come first, in case time runs out."""
    worst, said = 0, []
    for mode in sorted(MODES, key=lambda name: MODES[name].compiles):
        status, probes = _swept(visit, f"sweep-{mode}", mode)
        worst = max(worst, status)
        said.append(f"{mode} {sum(probes):,}")
    return Result(worst, f"probes in each mode: {', '.join(said)}")


def _is_due(name: str, ended: Mapping[str, Result]) -> bool:
    """Whether a stage or a try has not ended yet, or could not run."""
    return name not in ended or ended[name].status == 2


def _scripts(visit: Visit) -> Result:
    ended, late = visit.summary.scripts, False
    # Each tool keeps about two processes busy.
    with ThreadPoolExecutor(max(1, visit.jobs * 3 // 4)) as pool:
        names = {
            pool.submit(scripts.attempt, visit, tool, script): name
            for name, (tool, script) in scripts.tries(visit).items()
            if _is_due(name, ended)
        }
        try:
            for future in as_completed(names):
                try:
                    ended[names[future]] = future.result()
                except OutOfTime:
                    late = True
                visit.save()
        finally:
            pool.shutdown(cancel_futures=True)
    if late:
        raise OutOfTime
    wrong = [f"{name}: {each.text}" for name, each in sorted(ended.items()) if each.status]
    said = f"{len(ended) - len(wrong)} of {len(ended)} tries went as they should"
    return Result(max(each.status for each in ended.values()), ". ".join([said, *wrong]))


STAGES: dict[str, Callable[[Visit], Result]] = {
    "corpus": partial(_cases, "corpus", []),
    "candidates": _candidates,
    "sweep": _sweep,
    "slow-cases": partial(_cases, "slow-cases", ["--slow"]),
    "scripts": _scripts,
    "modes": _modes,
}
"""The function that runs each stage, the most valuable stage first."""
_OF_CASES = ("corpus", "candidates", "slow-cases")


def chosen(device: str, only: Collection[str]) -> list[str]:
    possible = [name for name in STAGES if device in results.DEVICES or name not in _OF_CASES]
    if refused := [name for name in only if name not in possible]:
        raise GradmatrixError(f"the stage {refused[0]} runs only on cpu and cuda, not on {device}.")
    return [name for name in possible if name in only or not only]


def run(visit: Visit, names: Iterable[str], say: Callable[[str], None]) -> None:
    """Run those of the named stages that are due. Raises OutOfTime."""
    ended = visit.summary.stages
    for name in names:
        if _is_due(name, ended):
            say(name)
            ended.pop(name, None)
            visit.save()
            ended[name] = STAGES[name](visit)
            visit.save()
