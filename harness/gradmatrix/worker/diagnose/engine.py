"""Following one backward pass: where it stops, and what each node makes of a gradient."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, Sequence

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory
from gradmatrix.worker.diagnose.reach import Reach
from gradmatrix.worker.diagnose.records import VIEW, Record
from gradmatrix.worker.diagnose.tape import Tape
from gradmatrix.worker.observe.tensors import tensors_in

_MOST_NON_FINITE = 16


class NonFiniteNode(NamedTuple):
    """A node that was given a finite gradient, and passed on one that is not."""

    record: Record
    nan: bool
    half: bool
    given: list[Tensor]
    """What it had saved from the forward pass."""


def _passes_on(leaving: Sequence[Any], arriving: Sequence[Any]) -> bool:
    """Whether a node handed on the very tensor that it was given, as that of a sum does."""
    return len(arriving) == 1 and all(each is None or each is arriving[0] for each in leaving)


class Progress:
    """Hooks every node of one backward call, to see which have run and what they passed on."""

    def __init__(self, tape: Tape, graph: Reach, creates_graph: bool) -> None:
        self.tape, self.creates_graph = tape, creates_graph
        self.waiting = dict.fromkeys(graph.records)
        self.functions = {r: getattr(n, "_forward_cls", None) for r, n in graph.nodes.items()}
        self.non_finite_nodes: list[NonFiniteNode] = []
        self.zeroing_nodes: list[Record] = []
        """The nodes that were given a gradient, and passed on nothing but zeros."""
        # These go as their nodes run, so that memory is freed as early as without us.
        self._saved = {record: [s.alias for s in record.saved] for record in graph.records}
        self._handles = [
            node.register_hook(functools.partial(self._ran, record))
            for record, node in graph.nodes.items()
        ]
        graph.nodes = {}

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._handles, self._saved = [], {}

    def _ran(self, record: Record, leaving: Any, arriving: Any) -> None:
        self.waiting.pop(record, None)
        saved = self._saved.pop(record, [])
        if self.creates_graph:
            # An error in the second derivative then leads to the line of the forward pass.
            self.tape.aside(self.tape.adopt, tensors_in(leaving), record.site)
        if not VIEW.fullmatch(record.name) and not _passes_on(leaving, arriving):
            supervisor = self.tape.supervisor
            gradients = tensors_in(leaving), tensors_in(arriving)
            with memory.unseen():
                supervisor.check(
                    supervisor.relying[Progress], self._look, record, *gradients, saved
                )

    def _look(
        self, record: Record, leaving: list[Tensor], arriving: list[Tensor], saved: list[Tensor]
    ) -> None:
        totals = [memory.total(t) for t in leaving]
        if not all(map(math.isfinite, totals)):
            bad = [t for t in leaving if not memory.is_finite(t)]
            if (
                bad
                and all(map(memory.is_finite, arriving))
                and len(self.non_finite_nodes) < _MOST_NON_FINITE
            ):
                nan = any(bool(torch.isnan(t).any()) for t in bad)
                half = any(t.dtype == torch.float16 for t in (*bad, *arriving))
                self.non_finite_nodes.append(NonFiniteNode(record, nan, half, saved))
        elif (
            totals
            and not any(totals)
            and not any(map(memory.is_nonzero, leaving))
            and any(map(memory.is_nonzero, arriving))
        ):
            self.zeroing_nodes.append(record)

    def failing(self, error: BaseException) -> Record | None:
        """The engine runs the newest node first, so it is the newest that has not finished."""
        text = str(error)
        refusing = "not implemented" in text or "differentiate twice" in text
        named = (
            record
            for record in self.waiting
            if record.name in text
            or (refusing and record.name in ("Error", "NotImplemented", "CppFunction"))
        )
        return next(named, None) or next(iter(self.waiting), None)
