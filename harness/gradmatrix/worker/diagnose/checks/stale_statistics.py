"""A copy of a model that follows its weights follows its BatchNorm statistics too."""

from __future__ import annotations

import collections
from typing import ClassVar

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, operations, sites
from gradmatrix.worker.diagnose.check import Check, Concern
from gradmatrix.worker.diagnose.claims import Causes
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import layers


class Cause(Causes):
    """There is one cause: `parameters()` does not hold a model's buffers."""

    NOT_COPIED = (
        "buffers-not-copied",
        "ema_without_buffers",
        "Copy or average `buffers()` as well as `parameters()`. With `AveragedModel`, pass "
        "`use_buffers=True` or call `update_bn`.",
    )


class StaleStatistics(Check):
    """Finds a BatchNorm that is evaluated with its first statistics and with updated weights."""

    concern = Concern.LOOP
    wording = Wording(
        "A copy of the model has new weights and its first BatchNorm statistics",
        "that copies of a model follow its statistics",
        labels={"mutated": "updated"},
    )
    planted: ClassVar = {
        "Statistics that a copy lacks": """
            model, copy = torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2).eval()
            for _ in range(2):
                backward(model(torch.ones(3, 2)).sum())
                copy.weight.data.copy_(model.weight.data)
            copy(torch.ones(3, 2))
        """
    }
    rehearsed = False  # BatchNorm starts torch's threads, after which a forked child hangs.

    def prepare(self) -> None:
        self.updates: collections.Counter[int] = collections.Counter()
        """How often the script has written to each vector since training began, by storage."""
        self.sites: dict[int, Site] = {}
        self.sizes: set[int] = set()
        """The numbers of channels of the BatchNorms that have run in training mode."""

    def ran(self, operation: Operation, targets: list[Tensor], results: list[Tensor]) -> None:
        if operation.name == "batch_norm":
            self._normalising(operation)
        elif targets and self.sizes and not self.facts.running():
            if operation.name == operations.SET_DATA:
                self.updates[memory.key(targets[0])] += 1
            vectors = [memory.key(t) for t in targets if t.dim() == 1 and t.numel() in self.sizes]
            if vectors:
                self.updates.update(vectors)
                self.sites.update(dict.fromkeys(vectors, sites.capture(operation.name)))

    def _normalising(self, operation: Operation) -> None:
        named = layers.norm_arguments(operation.args, operation.kwargs)
        mean, variance, weight = (named.get(k) for k in ("running_mean", "running_var", "weight"))
        if mean is None or variance is None or weight is None:
            return
        if named["training"]:
            self.sizes.add(mean.numel())
            return
        key = memory.key(weight)
        follows = self.updates[key] > 1 and key in self.sites
        if not follows or self.claims or self.ledger.accounts.get(weight):
            return
        if not memory.is_nonzero(mean) and torch.equal(variance, torch.ones_like(variance)):
            detail = "Its weights are updated here, and its means are still 0 and variances 1."
            site, used = self.sites[key], sites.capture(operation.name)
            self.report(Cause.NOT_COPIED, detail, site, mutated=site, used=used)
