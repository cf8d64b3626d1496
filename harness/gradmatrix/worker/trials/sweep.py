"""The forms of a sweep, as work for the pool. Only its children may use torch."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Callable, Iterator, NoReturn, Sequence

from gradmatrix.worker.case.job import Record, Settings
from gradmatrix.worker.modes import plan
from gradmatrix.worker.modes.table import EAGER, MODES, TOO_SLOW
from gradmatrix.worker.probes.plan import BOUNDS, ORDINARY
from gradmatrix.worker.probes.probe import DERIVATIVES, Outcome, Place, Result, Trial
from gradmatrix.worker.trials import pool
from gradmatrix.worker.trials.pool import Item

_ANCHORS = (("reverse", ORDINARY), ("reverse", BOUNDS))
"""These slots are always measured, since their gradients show whether a call is linear."""


def _module(name: str) -> Any:
    """A parent that spawns its children never imports torch, so nothing here does on import."""
    return import_module(f"gradmatrix.worker.{name}")


@dataclass(frozen=True)
class _Eager(pool.Work):
    """Puts each form through the checks of the eager sweep."""

    mode: str
    known: dict[str, list[dict[str, str]]]
    """The outcomes that are known already, by operator and form, where only some slots are due."""

    def _trials(self, item: Item) -> Iterator[tuple[Place, Trial]]:
        for number, slot in enumerate(plan.slots(self.mode, item.name)):
            for n, trial in enumerate(plan.trials(self.mode, item.name, item.text, slot)):
                yield (number, n), trial

    def preload(self) -> None:
        _module("probes.examine")
        with suppress(Exception):
            import_module("torch._dynamo")
        for derivative in DERIVATIVES:
            _module("probes.oracles").offered(derivative)

    def examine(self, item: Item, begin: Callable[[Place], None]) -> Record:
        return _module("probes.examine").examine(self._examination(item, begin), item.unaided)

    def _examination(self, item: Item, begin: Callable[[Place], None]) -> Any:
        given = {**self._given(item), **item.deaths}
        return _module("probes.examine").Examination(
            item.name, item.text, self.device, given, begin
        )

    def _given(self, item: Item) -> dict[Place, Result]:
        """A known slot's first trial is given its outcome, on which later slots depend."""
        if item.name not in self.known:
            return {}
        known, slots = self.known[item.name][item.number], plan.slots(self.mode, item.name)
        return {
            (number, n): Result(Outcome.ABSENT if n else Outcome(known[str(number)]))
            for number, n in self.places(item)
            if str(number) in known and slots[number] not in _ANCHORS
        }

    def places(self, item: Item) -> list[Place]:
        return [at for at, _ in self._trials(item)]

    def repeat(self, item: Item, at: Place) -> None:
        trial = dict(self._trials(item))[at]
        _module("probes.examine").judge(trial, self.device, at in item.unaided)


class _InMode(_Eager):
    """Puts each form through the checks of another mode."""

    @property
    def batch(self) -> int:
        return 400

    def preload(self) -> None:
        _module("modes.examine")
        with suppress(Exception):
            import_module("torch._dynamo")

    def start(self) -> None:
        _module("modes.examine").load(self.mode)

    def examine(self, item: Item, begin: Callable[[Place], None]) -> Record:
        slow = f"{TOO_SLOW} {self.settings.timeout:g} s to compile" * item.too_slow
        return _module("modes.examine").examine(self.mode, self._examination(item, begin), slow)

    def repeat(self, item: Item, at: Place) -> None:
        _module("modes.referee").judge(MODES[self.mode], dict(self._trials(item))[at], self.device)


class _Compiled(_InMode):
    """Sweeps in a mode that compiles. It builds many forms' kernels together, which is faster."""

    @property
    def together(self) -> int:
        """A compiled call and its eager twin must both stay in the probes' cache of 64 calls."""
        return 30 // len(MODES[self.mode].checks)

    def preload(self) -> None:
        super().preload()
        with suppress(Exception):
            import_module("torch._inductor.compile_fx")

    def _is_offered(self) -> bool:
        return any(map(_module("modes.examine").is_offered, MODES[self.mode].checks.values()))

    def start(self) -> None:
        super().start()
        if self._is_offered():
            _module("trials.kernels").install()

    def require(self) -> None:
        if self._is_offered() and (reason := _module("trials.kernels").why_not(self.device)):
            raise pool.UnavailableError(reason)

    def prepare(self, items: Sequence[Item], begin: Callable[[Item], None]) -> None:
        def probes(item: Item) -> list[Any]:
            slots = plan.slots(self.mode, item.name)
            firsts = (trial for at, trial in self._trials(item) if slots[at[0]][1] == ORDINARY)
            return [_module("probes.accelerated").on(trial, self.device) for trial in firsts]

        if self._is_offered():
            work = [(item, trial) for item in items for trial in probes(item)]
            _module("trials.kernels").build_together(work, begin)


def main(folder: Path) -> NoReturn:
    job = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    mode, listed = job["mode"], job["operators"].items()
    kind = _Eager if mode == EAGER else _Compiled if MODES[mode].compiles else _InMode
    items = [Item(name, n, text) for name, texts in listed for n, text in enumerate(texts)]
    pool.run(kind(job["device"], Settings(**job["settings"]), mode, job["known"]), items)
