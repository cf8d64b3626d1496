"""No rank waits for a collective that never comes."""

from __future__ import annotations

import re
import time
from typing import Any, ClassVar, Iterable, Iterator

import torch

from gradmatrix.worker.diagnose import collectives, sites
from gradmatrix.worker.diagnose.check import Backward, Check, Concern, Ending
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.patience import Wish, lines_with
from gradmatrix.worker.diagnose.peers import FAILED, FINISHED, STATUS, STOPPED, WAITING
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.spies import Call, Spy

_QUIET, _CONFIRMED = 4.0, 1.0
"""Seconds for which a rank must be idle in one call, and for which all must then stay so."""
_IDLE = 0.1
"""A rank that uses less than this share of one core counts as idle."""
_ALONE = re.compile(r"Connection (closed|reset)|[Tt]imed out|Broken pipe|[Ss]ocket closed")
_FORWARD, _BACKWARD = "the forward pass of DDP", "backward"
_ROUTINE = (_BACKWARD, "destroy_process_group", "barrier")
"""Where a rank waits that has done nothing wrong itself, the likeliest first."""


class Cause(Causes):
    """Why the other ranks do not make the call."""

    OTHER_CALLS = (
        "other-collective",
        "ddp_rank_skips_backward",
        "Every rank must make the same collective calls in the same order. Take this call out of "
        "any branch on the rank or on the data. To evaluate on one rank, call `model.module`.",
    )
    RANK_GONE = (
        "rank-finished",
        "ddp_rank_skips_backward",
        "Give every rank the same number of batches, skip a batch on all ranks or on none, or use "
        "`model.join()`. Do not make a collective call on only some ranks.",
    )


def _site(status: dict[str, Any]) -> Site:
    return Site(tuple((file, line) for file, line in status.get("lines", ())), "")


def _told(rank: int, status: dict[str, Any]) -> str:
    where = "".join(f" at line {line}" for _, line in _site(status).lines[:1])
    if status.get("state") == FINISHED:
        return f"Rank {rank} has finished."
    if status.get("call"):
        return f"Rank {rank} is in {status['call']}{where}."
    return f"Rank {rank} is in no collective call."


class RankWaits(Check):
    """Each rank posts the call that it is in. They are stuck once all of them wait or are done."""

    concern = Concern.GRAPH
    wording = Wording(
        "A rank waits for a collective call that never comes",
        "that no rank waits in vain",
        labels={"origin": "waiting", "used": "other rank"},
        silence="would have waited until its own time limit.",
    )
    planted: ClassVar = {}  # It takes two processes.

    def prepare(self) -> None:
        self.calls: list[dict[str, Any]] = []
        """The calls that this rank is inside and may wait in, outermost first."""
        self.lines: set[tuple[str, int]] = set()
        self.broken: dict[str, Any] = {}
        """The one that last raised."""
        self.clocks = (time.monotonic(), time.process_time())
        """The wall clock and the processor time at the last post."""
        self.is_waiting_now = False
        self.standstill: tuple[Any, float] | None = None
        self.stuck: dict[int, dict[str, Any]] = {}

    def spies(self) -> Iterable[Spy]:
        work = getattr(torch.distributed, "Work", None)
        others = [(collectives.DDP, "forward"), (collectives.DDP, "__init__"), (work, "wait")]
        both = (self._entering, self._leaving)
        return [*collectives.spies(*both), *(Spy(*each, *both) for each in others)]

    def _post(self, state: str = "") -> None:
        self.clocks = (time.monotonic(), time.process_time())
        self.is_waiting_now = state == WAITING
        self.peers.append(STATUS, {**(self.calls[-1] if self.calls else {}), "state": state})

    def _enter(self, name: str, site: Site) -> None:
        self.lines.update(site.lines)
        self.calls.append({"call": name, "lines": site.lines})
        self._post()

    def _leave(self, error: BaseException | None) -> None:
        if self.calls:
            left = self.calls.pop()
            self.broken = left if error is not None else {}
            self._post()

    def _entering(self, call: Call) -> None:
        if self.peers.is_joined():
            names = {"forward": _FORWARD, "__init__": "the constructor of DDP"}
            self._enter(names.get(call.name, call.name), sites.capture(""))

    def _leaving(self, call: Call) -> None:
        self._leave(call.error)

    def before_backward(self, backward: Backward) -> None:
        if self.peers.is_joined():
            self._enter(_BACKWARD, backward.site)

    def after_backward(self, backward: Backward) -> None:
        self._leave(backward.error)

    def wants_more(self) -> Wish | None:
        due = set(lines_with(r"\.(barrier|all_reduce|all_gather|broadcast)\w*\(")) - self.lines
        return Wish() if due and self.peers.is_joined() else None

    def is_stuck(self) -> bool:
        """It is asked a few times a second, on another thread."""
        now, (since, used) = time.monotonic(), self.clocks
        if self.calls and not self.is_waiting_now and now - since > _QUIET:
            idle = time.process_time() - used < _IDLE * (now - since)
            self._post(WAITING if idle else "")
        if not self.is_waiting_now:
            return False
        logs, statuses = self.peers.read(STATUS), self.peers.statuses()
        lengths = [len(log) for log in logs.values()]
        if len(statuses) < self.peers.size or not all(s.get("state") for s in statuses.values()):
            self.standstill = None
        elif self.standstill is None or self.standstill[0] != lengths:
            self.standstill = lengths, now
        elif now - self.standstill[1] > _CONFIRMED:
            self.stuck = statuses
        return bool(self.stuck)

    def watch_ended(self, ending: Ending) -> None:
        alone = any(map(_ALONE.search, ending.messages)) and self.broken
        if alone or self.is_waiting_now:
            self.calls = self.calls or [self.broken]
        own = FAILED if ending.error else STOPPED if ending.cut_short else FINISHED
        self._post(WAITING if alone or self.is_waiting_now else own)

    def found(self, ending: Ending) -> Iterator[Claim]:
        statuses = self.stuck or self.peers.statuses()
        states = {each.get("state") for each in statuses.values()}
        # A rank that we stopped, or that has an error of its own, is not waited for in vain.
        waiting = [each for each in statuses.values() if each.get("call")]
        # gloo ends a process whose call meets another of another size. Only its parent is left.
        aborted = "SIGABRT" in str(ending.error) and len(waiting) == len(statuses)
        aborted &= len({str(each["lines"]) for each in waiting}) > 1
        if not (self.is_waiting_now or aborted) or states & {STOPPED, FAILED}:
            return
        waiting.sort(key=lambda s: (*_ROUTINE, s["call"]).index(s["call"]), reverse=True)
        cause = Cause.RANK_GONE if FINISHED in states else Cause.OTHER_CALLS
        detail = " ".join(_told(rank, each) for rank, each in list(statuses.items())[:8])
        at, last = _site(waiting[0]), _site(waiting[-1])
        other = None if last == at else last
        error = str(ending.error) if ending.error else None
        # At the time limit, another rank may only be slow.
        meant = not (self.stuck or error)
        yield self.claim(cause, detail, at, meant=meant, error=error, origin=at, used=other)

    def has_run(self, ending: Ending) -> bool:
        return self.peers.is_joined()
