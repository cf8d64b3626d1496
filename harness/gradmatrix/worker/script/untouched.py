"""The tool that changes nothing: it only lets the script take its steps, and reports its error."""

from __future__ import annotations

import sys
from typing import Any

from gradmatrix.worker.script import execution
from gradmatrix.worker.script.job import Job


class _Tool(execution.Tool):
    def report(self, error: BaseException | None) -> dict[str, Any]:
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        return {"has_compiled": bool(counters.get("stats", {}).get("unique_graphs"))}


def watch(job: Job) -> execution.Tool:
    return _Tool()
