"""A module that runs reaches the loss."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, ClassVar, Iterator, NamedTuple

from torch import Tensor

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.check import Check, Concern, Ending
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.ledger import FEWEST_STEPS, Ledger
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.records import Record, record_of
from gradmatrix.worker.diagnose.sites import Lines, Site
from gradmatrix.worker.observe.tensors import tensors_in


class Cause(Causes):
    """There is one cause: a result that nothing keeps."""

    DROPPED = (
        "result-dropped",
        "result_not_assigned",
        "Assign this layer's result, and give that variable to the next layer. If the layer is not "
        "needed, remove it.",
    )


class _Result(NamedTuple):
    """The nodes that one call of a module returned."""

    line: _Line
    records: list[weakref.ref[Record]]
    since: int
    sources: int


@dataclass
class _Line:
    """The calls of one module at one line."""

    site: Site
    module: Any
    dropped: int = 0
    is_used: bool = False


class OutputDropped(Check):
    """Finds a layer whose result, and all that was built on it, is gone when its caller returns.

    A result that is returned and then left unused, as a pooler's often is, is not reported here.
    """

    concern, relies_on = Concern.LOOP, (Ledger,)
    wording = Wording(
        "A layer runs, and its result is thrown away",
        "that each layer's result is used",
        labels={"origin": "called"},
    )
    planted: ClassVar = {
        "Layers whose result is thrown away": """
            class Model(torch.nn.Module):
                def forward(self, x):
                    activation(x)
                    return x.sum()

            activation = torch.nn.Tanh()
            for _ in range(3):
                backward(Model()(weight * 2))
        """
    }

    def prepare(self) -> None:
        self.pending: dict[int, list[_Result]] = {}
        """For each running module, what the layers that it called have returned."""
        self.lines: dict[tuple[Lines, int], _Line] = {}
        self.read: list[tuple[int, int]] = []
        """When a value left the graph during a forward pass, and the weights that it came from."""

    def computed(self, operation: Operation, inputs: list[Tensor], results: list[Tensor]) -> None:
        if self.pending and operation.reads_values() and not any(t.requires_grad for t in results):
            self._read(inputs)

    def escaped(self, tensor: Tensor) -> None:
        self._read([tensor] if self.pending else [])

    def _read(self, tensors: list[Tensor]) -> None:
        records = (record_of(memory.node(t)) for t in tensors)
        self.read += [(record.time, record.sources) for record in records if record]

    def _line(self, module: Any) -> _Line:
        key = (sites.running_line(), id(module))
        if key not in self.lines:
            site = sites.capture(type(module).__name__)._replace(module=weakref.ref(module))
            self.lines[key] = _Line(site, module)
        return self.lines[key]

    def module_left(self, module: Any, args: Any, result: Any) -> None:
        for each in self.pending.pop(id(module), ()):
            line = each.line
            # A layer that only makes a choice, as a router does, is used without a gradient.
            read = (t >= each.since and s & each.sources == each.sources for t, s in self.read)
            line.is_used |= result is None or any(r() for r in each.records) or any(read)
            line.dropped += 1
        callers = self.facts.running()
        if not callers:
            self.read = []
            return
        records = [record_of(memory.node(t)) for t in tensors_in([result], 3)]
        made = [record for record in records if record]
        if made and not any(t is result for t in tensors_in(args)):
            line = self._line(module)
            if not line.is_used:
                found = _Result(line, list(map(weakref.ref, made)), made[0].time, made[0].sources)
                self.pending.setdefault(id(callers[-1]), []).append(found)

    def _is_tapped(self, line: _Line) -> bool:
        """Whether features are taken on the way, by hooks or by a loop over layers."""
        parts = list(line.module.modules())
        beside = (each for (at, _), each in self.lines.items() if at == line.site.lines[:1])
        is_in_loop = any(each.is_used and each.module not in parts for each in beside)
        return is_in_loop or any(each._forward_hooks for each in parts)

    def found(self, ending: Ending) -> Iterator[Claim]:
        told: set[tuple[str, int]] = set()
        for line in sorted(self.lines.values(), key=lambda each: len(each.site.lines)):
            weights = [p for p in line.module.parameters() if p.requires_grad]
            is_trained = any(map(self.ledger.accounts.get, weights))
            inside = not told.isdisjoint(line.site.lines)
            if line.dropped >= FEWEST_STEPS and not (line.is_used or is_trained or inside):
                told.update(line.site.lines[:1])
                detail = "Nothing that was computed from this call is left when its caller returns."
                at, meant = line.site, line.site.library is not None
                meant |= not weights and self._is_tapped(line)
                yield self.claim(Cause.DROPPED, detail, at, tensors=weights, meant=meant, origin=at)

    def has_run(self, ending: Ending) -> bool:
        return bool(self.lines)
