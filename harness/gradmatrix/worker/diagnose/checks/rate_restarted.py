"""After a load, the learning rate goes on from the saved one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Iterable

import torch
from torch.optim import lr_scheduler

from gradmatrix.worker.diagnose import sites
from gradmatrix.worker.diagnose.check import Check, Concern, Ending, Step
from gradmatrix.worker.diagnose.claims import Causes
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.patience import Wish
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.spies import Call, Spy

_SCHEDULER = getattr(lr_scheduler, "LRScheduler", lr_scheduler._LRScheduler)


class Cause(Causes):
    """What takes the learning rate back to the start of its schedule."""

    MADE_LATER = (
        "scheduler-after-load",
        "scheduler_resumed_without_state",
        "Making a scheduler sets the learning rate to its first value. Make the scheduler first, "
        "and then load the optimizer and the scheduler.",
    )
    NOT_RESTORED = (
        "scheduler-not-restored",
        "scheduler_resumed_without_state",
        "Save `scheduler.state_dict()` with the optimizer's, and load both.",
    )


@dataclass
class _Schedule:
    """A scheduler, where it was made, and the settings that it was made with."""

    scheduler: Any
    site: Site
    settings: dict[str, Any]


@dataclass
class _Load:
    """An optimizer's load, until the steps after it show what became of the rate."""

    optimizer: Any
    site: Site
    fresh: float
    """The rate before the load."""
    saved: float = 0.0
    reset: tuple[_Schedule, float] | None = None
    """A scheduler that was made after the load, and the rate that it set."""
    at_start: _Schedule | None = None
    """A scheduler that had not been restored at the first step."""
    has_stepped: bool = False


def _rate(optimizer: Any) -> float:
    return float(optimizer.param_groups[0].get("lr") or 0)


class RateRestarted(Check):
    """A schedule that starts again may be meant. It is not if the same training is going on."""

    concern = Concern.VALUES
    wording = Wording(
        "The learning rate does not go on from the saved one",
        "the learning rate after a load",
        labels={"used": "loaded", "origin": "scheduler"},
    )
    planted: ClassVar = {
        "Learning rates that restart": """
            optimizer = SGD([weight], lr=0.1)
            saved = optimizer.state_dict()
            saved["param_groups"][0].update(lr=0.01, initial_lr=0.1)
            optimizer.load_state_dict(saved)
            torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 1 / (1 + n)).last_epoch = 9
            backward(weight.sum())
            optimizer.step()
        """
    }
    rehearsed = False  # Making an optimizer imports the compiler.

    def prepare(self) -> None:
        self.schedules: list[_Schedule] = []
        self.loads: dict[int, _Load] = {}
        self.has_loaded = False

    def spies(self) -> Iterable[Spy]:
        return [
            Spy(torch.optim.Optimizer, "load_state_dict", self._loading, self._loaded),
            Spy(_SCHEDULER, "__init__", after=self._made),
        ]

    def _loading(self, call: Call) -> None:
        optimizer, site = call.args[0], sites.capture("load_state_dict")
        self.loads[id(optimizer)], self.has_loaded = _Load(optimizer, site, _rate(optimizer)), True

    def _loaded(self, call: Call) -> None:
        self.loads[id(call.args[0])].saved = _rate(call.args[0])

    def _made(self, call: Call) -> None:
        if call.error is not None:
            return
        scheduler = call.args[0]
        settings = {k: v for k, v in vars(scheduler).items() if isinstance(v, (int, float))}
        settings.update((f"rate {n}", float(each)) for n, each in enumerate(scheduler.base_lrs))
        schedule = _Schedule(scheduler, sites.capture(type(scheduler).__name__), settings)
        self.schedules = [*self.schedules[-16:], schedule]
        load = self.loads.get(id(scheduler.optimizer))
        if load and not load.has_stepped and scheduler.last_epoch == 0:
            load.reset = schedule, _rate(load.optimizer)

    def _claim(self, cause: Cause, detail: str, load: _Load, of: _Schedule, meant: bool) -> None:
        at = of.site if load.reset or cause is Cause.MADE_LATER else load.site
        claim = self.claim(cause, detail, at, meant=meant, origin=of.site, used=load.site)
        self.claims.add(claim.line, claim)

    def before_step(self, step: Step) -> None:
        for key, load in list(self.loads.items()):
            if step.optimizer is load.optimizer and not load.has_stepped:
                load.has_stepped = True
                self._first_step(load)
            elif step.optimizer is load.optimizer:
                self._later_step(load)
            if load.has_stepped and not load.at_start:
                del self.loads[key]

    def _first_step(self, load: _Load) -> None:
        own = [each for each in self.schedules if each.scheduler.optimizer is load.optimizer]
        rate = _rate(load.optimizer)
        if load.reset and load.reset[0].scheduler.last_epoch > 0:
            if rate == load.reset[1] and not math.isclose(rate, load.saved, rel_tol=1e-6):
                detail = (
                    f"The saved rate was {load.saved:.4g}. The scheduler was set to go on, but "
                    f"making it had changed the rate, and the next step used {rate:.4g}."
                )
                self._claim(Cause.MADE_LATER, detail, load, load.reset[0], meant=False)
        elif own and all(each.scheduler.last_epoch <= 0 for each in own):
            load.at_start = own[-1]
            self._restarted(load, is_certain=False)

    def _later_step(self, load: _Load) -> None:
        """A scheduler that is told its epoch at each step needs no state."""
        assert load.at_start is not None
        position, rate = load.at_start.scheduler.last_epoch, _rate(load.optimizer)
        if position > 0:
            for key in (load.site.lines[:1], load.at_start.site.lines[:1]):
                self.claims.pop(key, None)
            jumped = not load.reset and abs(rate - load.fresh) < abs(rate - load.saved)
            if position == 1:
                self._restarted(load, jumped or self._was_under_way(load.at_start))
            load.at_start = None

    def _was_under_way(self, schedule: _Schedule) -> bool:
        """Whether this process has run the same schedule before."""
        return any(
            each.scheduler.last_epoch > 0
            and each.scheduler is not schedule.scheduler
            and (type(each.scheduler), each.settings)
            == (type(schedule.scheduler), schedule.settings)
            and each.site.lines[:1] == schedule.site.lines[:1]
            for each in self.schedules
        )

    def _restarted(self, load: _Load, is_certain: bool) -> None:
        assert load.at_start is not None
        has_moved = not math.isclose(load.saved, load.fresh, rel_tol=1e-6)
        if has_moved or self._was_under_way(load.at_start):
            detail = (
                f"The optimizer was loaded with the rate {load.saved:.4g}, and its scheduler "
                "starts again from its first step."
            )
            self._claim(Cause.NOT_RESTORED, detail, load, load.at_start, meant=not is_certain)

    def wants_more(self) -> Wish | None:
        return Wish() if any(load.at_start for load in self.loads.values()) else None

    def has_run(self, ending: Ending) -> bool:
        return self.has_loaded
