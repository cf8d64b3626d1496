"""A loss does not broadcast a prediction against its target."""

from __future__ import annotations

import collections
import math
import re
from typing import ClassVar

from torch import Tensor
from torch.nn import Parameter

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.check import Backward, Check, Concern
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.observe.tags import Tags

_PAIRING = re.compile(r"r?(add|sub|mul|div|truediv)|\w+_loss")
_NORMS = ("norm", "linalg_norm", "linalg_vector_norm")
_ELEMENTWISE = re.compile(
    r"r?(add|sub|mul|div|truediv|pow)|\w+_loss|neg|abs|square|sqrt|exp|log|log1p|clamp\w*|clip|"
    r"min|max|minimum|maximum|where|relu|softplus|detach|\.data|to|float|double|clone|mean|sum"
)


class Cause(Causes):
    """There is one cause: two shapes that differ only in a dimension of 1."""

    OUTER = (
        "all-pairs",
        "mse_broadcast_target",
        "Give both the same shape, with `squeeze(-1)` on one or `unsqueeze(-1)` on the other.",
    )


def _is_outer(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether they hold the same elements, and broadcasting would pair each with many."""
    alike = [size for size in one if size != 1] == [size for size in other if size != 1]
    longest = max(len(one), len(other))
    padded = [(1,) * (longest - len(shape)) + shape for shape in (one, other)]
    return alike and math.prod(one) > 1 and padded[0] != padded[1]


class LossBroadcasts(Check):
    """Follows such a result. It is a fault if the loss just adds up its elements."""

    concern = Concern.VALUES
    wording = Wording(
        "The loss sets every prediction against every target",
        "broadcasting in the loss",
        labels={"origin": "paired"},
    )
    planted: ClassVar = {
        "Losses that broadcast": "backward((2 * weight - torch.ones(2, 1)).mean())"
    }

    def prepare(self) -> None:
        self.outer: Tags[Claim] = Tags()
        self.widened: collections.deque[tuple[int, sites.Lines]] = collections.deque(maxlen=4)
        """The latest tensors that were given a new dimension, by id, and their lines."""

    def computed(self, operation: Operation, inputs: list[Tensor], results: list[Tensor]) -> None:
        stem, result = operation.stem, results[0]
        if len(inputs) == 1 and result.dim() > inputs[0].dim() and result._base is not None:
            self.widened.append((id(result), sites.running_line()))
        claim = next(filter(None, map(self.outer.get, inputs)), None) if self.outer else None
        if claim is None:
            if len(inputs) == 2 and _PAIRING.fullmatch(stem):
                claim = self._paired(operation, *inputs)
        elif not self._keeps(operation, inputs, result):
            claim = None
        if claim is not None:
            self.outer.set(result, claim)
            if result.numel() == 1:
                self.mark(result, claim)

    def _keeps(self, operation: Operation, inputs: list[Tensor], result: Tensor) -> bool:
        """Code that means a matrix of pairs masks it, indexes it or takes its largest entries."""
        sizes = {t.numel() for t in inputs if self.outer.get(t)}
        is_masked = any(t.numel() in sizes and not self.outer.get(t) for t in inputs)
        if operation.stem in ("mean", "sum") or (operation.stem in _NORMS and result.numel() == 1):
            return True
        elementwise = _ELEMENTWISE.fullmatch(operation.stem) and not is_masked
        return bool(elementwise) and (result.numel() in sizes or operation.stem.endswith("_loss"))

    def _paired(self, operation: Operation, one: Tensor, other: Tensor) -> Claim | None:
        shapes = memory.shape(one) or (), memory.shape(other) or ()
        if shapes[0] == shapes[1] or not _is_outer(*shapes):
            return None
        site, is_loss = sites.capture(operation.name), operation.stem.endswith("_loss")
        spelled_out = any((id(t), site.lines[:1]) in self.widened for t in (one, other))
        with_itself = memory.key(one) == memory.key(other)
        is_weight = any(isinstance(t, Parameter) for t in (one, other))
        same_rank = one.dim() == other.dim()
        if not is_loss and (spelled_out or with_itself or is_weight or same_rank):
            return None
        detail = (
            f"{operation.name} was given the shapes {list(shapes[0])} and {list(shapes[1])}, so "
            "it paired each sample with every other."
        )
        meant = (same_rank and one.dim() > 2) or (
            one.requires_grad and other.requires_grad and not is_loss
        )
        return self.claim(Cause.OUTER, detail, site, meant=meant, origin=site)

    def before_backward(self, backward: Backward) -> None:
        for line, claim in {c.line: c for c in self.marks(backward.graph.records)}.items():
            self.claims.add(line, claim.with_places(backward=backward.site))
