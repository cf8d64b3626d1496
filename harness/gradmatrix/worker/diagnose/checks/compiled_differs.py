"""Compiled code that gives other gradients than eager mode. The work is in `worker/compiled/`."""

from __future__ import annotations

from typing import ClassVar, Iterable, Iterator

from gradmatrix.worker.compiled.account import FIXES, Stage
from gradmatrix.worker.compiled.graphs import Graphs
from gradmatrix.worker.diagnose.check import Check, Concern, Ending
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.script.unchecked import Part


class Cause(Causes):
    """The stage of the compiler. Those that only whole runs show are found by the controller."""

    AOT = (Stage.AOT.value, None, FIXES[Stage.AOT])
    BACKEND = (Stage.BACKEND.value, None, FIXES[Stage.BACKEND])


class CompiledDiffers(Check):
    """Keeps calls of each compiled graph, and makes them again when the watch ends."""

    concern = Concern.VALUES
    wording = Wording(
        "Compiled code disagrees with eager mode",
        "compiled code against eager mode",
        labels={"origin": "compiled", "carried": "with", "used": "called"},
    )
    planted: ClassVar = {
        "Wrongly compiled gradients": """
            def careless(graph, inputs):
                return lambda x: [2 * y - y.detach() for y in graph(x)]

            backward(torch.compile(lambda x: x.sin().sum(), backend=careless)(weight))
        """
    }
    rehearsed = False  # It needs a real backward pass.

    def prepare(self) -> None:
        self.graphs = Graphs(same_draws=False)

    def is_waiting(self) -> bool:
        return self.graphs.is_waiting()

    def finish(self, deadline: float) -> Iterator[bool]:
        judging, more = self.graphs.judge(deadline), True
        while more:
            with self.facts.tape.untapped():
                more = next(judging, False)
            yield True

    def found(self, ending: Ending) -> Iterator[Claim]:
        for each in self.graphs.differences:
            at = Site(each.at, each.operation)
            origin, used = at if each.lines else None, Site(each.call, "")
            last = Site(each.lines[-1], "") if len(each.lines) > 1 else None
            cause = Cause(each.stage.value)  # type: ignore[call-arg]
            yield self.claim(cause, each.what, at, origin=origin, used=used, carried=last)

    def has_run(self, ending: Ending) -> bool:
        return bool(self.graphs.judged)

    def unchecked(self) -> Iterable[Part]:
        return self.graphs.unchecked()
