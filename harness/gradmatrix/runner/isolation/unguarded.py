"""`--isolation none`: the script runs on the user's own files, and we only note what changed."""

from __future__ import annotations

import os
from contextlib import suppress

from gradmatrix.worker.isolation.plan import Changes, Plan
from gradmatrix.worker.isolation.survey import stamp, survey


def _is_our_output(path: str) -> bool:
    """Whether our standard error goes to this file, as with `2> log.txt`."""
    with suppress(OSError):
        return os.path.samestat(os.stat(path), os.fstat(2))
    return False


class Unguarded:
    """The state of the project's files before a run with no isolation, to tell what changed."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.before = self._state()

    def _state(self) -> dict[str, object]:
        files = survey(self.plan.project, self.plan.ours).files
        return {path: stamp(path) for path in files if not _is_our_output(path)}

    def changes(self) -> Changes:
        before, after = self.before, self._state()
        return Changes(changed=sorted(p for p in before | after if before.get(p) != after.get(p)))
