"""`diagnose` as a tool of the script runner."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from gradmatrix.inside import script
from gradmatrix.inside.diagnose.rehearsal import blind_spots
from gradmatrix.inside.diagnose.session import Session
from gradmatrix.inside.job import Job


class _Tool(Session, script.Tool):
    def __init__(self, job: Job) -> None:
        super().__init__(blind_spots())
        self.limit = job.steps
        # Never closed: the process ends with the script.
        self.held = ExitStack()
        self.held.enter_context(self.watching())

    def report(self, error: BaseException | None) -> dict[str, Any]:
        stopped = not self.tape.is_mine() or self.count.steps >= self.limit > 1
        cut_short = stopped or error is not None
        return self.diagnosis(cut_short).as_dict()


def watch(job: Job) -> script.Tool:
    return _Tool(job)
