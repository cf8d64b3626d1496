"""What OLD and NEW name: a release or an interpreter, on a device."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gradmatrix import results
from gradmatrix.corpus.case import Case
from gradmatrix.errors import GradmatrixError
from gradmatrix.locations import REPORTS
from gradmatrix.releases.uv import Index
from gradmatrix.results import Sheet, sweeps
from gradmatrix.runner import targets
from gradmatrix.runner.targets import Target


@dataclass(frozen=True)
class Side:
    """The old or the new end of an upgrade: a release or an interpreter, on a device."""

    target: Target
    device: str
    is_release: bool
    """An interpreter's build may differ from the published one, so it is always measured."""

    @property
    def for_cases(self) -> Side:
        """Cases are written for the CPU and CUDA. With another device, the CPU's stand in."""
        return self if self.device in results.DEVICES else replace(self, device="cpu")


def parse(word: str, device: str, index: Index) -> Side:
    found = re.fullmatch(r"(..+):([a-z][a-z0-9_]*)", word)
    if found and not os.access(word, os.F_OK):
        word, device = found.groups()
    numbered = re.fullmatch(r"v?\d[\w.+]*|latest|newest", word)
    if not numbered and (re.search(r"[/\\]|^python", word) or os.access(word, os.F_OK)):
        return Side(targets.of_interpreter(word), device, is_release=False)
    if "," in word or ".." in word or word.strip().lower() in ("all", ""):
        raise GradmatrixError(
            f"{word!r} is not one release. Give two, as in `gradmatrix upgrade 1.13 2.4`."
        )
    (choice,) = targets.choices(word, index)
    return Side(targets.of_release(choice, index), device, is_release=True)


def sheet(
    side: Side,
    cases: Mapping[str, Case],
    published: Sequence[Sheet],
    measure: Callable[[Side, Collection[str]], Sheet],
) -> tuple[Sheet, bool]:
    """The side's cells, and whether any had to be measured."""
    where = (str(side.target), side.device)
    known = next((s for s in published if side.is_release and (s.torch, s.device) == where), None)
    missing = [name for name, case in cases.items() if known is None or not case.topic]
    if known:
        kept = {n: record for n, record in known.cases.items() if n in cases and n not in missing}
        known = results.assemble(known, known.environment, kept, known.cells)
        if not missing:
            return known, False
    new = measure(side, missing)
    if known:
        environment = new.environment and new.environment.joined(known.environment)
        new = results.assemble(new, environment, known.cases | new.cases, known.cells + new.cells)
    return new, True


def published_sweep(side: Side, mode: str) -> Path | None:
    path = sweeps.path_of(REPORTS, str(side.target), side.device, mode)
    return path if side.is_release and path.exists() else None
