"""Ranks get different data, and each epoch gets another order."""

from __future__ import annotations

from typing import Any, ClassVar, Iterable, Iterator

import torch
from torch.utils.data import DataLoader
from torch.utils.data.distributed import DistributedSampler

from gradmatrix.worker.diagnose import collectives, memory, sites
from gradmatrix.worker.diagnose.check import Backward, Check, Concern, Ending
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.ledger import FEWEST_STEPS
from gradmatrix.worker.diagnose.patience import Wish
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.spies import Call, Spy
from gradmatrix.worker.observe.tags import Tags
from gradmatrix.worker.observe.tensors import tensors_in

_TOPIC, _MOST_INPUTS = "inputs", 16


class Cause(Causes):
    """Why data comes twice."""

    SAME_DATA = (
        "same-data",
        "ddp_same_data",
        "Give the DataLoader a `DistributedSampler`, or seed or slice the data by rank. As it is, "
        "more ranks add nothing.",
    )
    SAME_ORDER = (
        "same-order",
        "sampler_epoch_not_set",
        "Call `sampler.set_epoch(epoch)` at the start of each epoch.",
    )


class DataRepeated(Check):
    """Compares what the ranks give their models. Ranks that split one model share their data."""

    concern = Concern.LOOP
    wording = Wording(
        "The same data comes again", "that the ranks get different data", labels={"used": "given"}
    )
    planted: ClassVar = {}  # It takes two processes.

    def prepare(self) -> None:
        self.inputs: list[int | None] = []
        self.given: Site | None = None
        self.loader: Site | None = None
        self.made: Tags[Site] = Tags()
        self.epochs: Tags[tuple[int, int]] = Tags()
        """For each sampler, its epoch and the steps taken when it last began."""
        self.again: Site | None = None
        """Where a sampler began its last order once more, until it is known to be for training."""
        self.reduced: set[int] = set()
        self.is_replicated = self.may_repeat = self.sets_epochs = False

    def spies(self) -> Iterable[Spy]:
        return [
            Spy(DataLoader, "__init__", after=self._made),
            Spy(DataLoader, "__iter__", self._iterating),
            Spy(DistributedSampler, "__iter__", self._sampling),
            Spy(DistributedSampler, "set_epoch", lambda _: setattr(self, "sets_epochs", True)),
            Spy(collectives.DDP, "forward", self._replicated),
            Spy(torch.distributed, "all_reduce", self._reducing),
        ]

    def _made(self, call: Call) -> None:
        self.made.set(call.args[0], sites.capture("DataLoader"))

    def _iterating(self, call: Call) -> None:
        if torch.is_grad_enabled():
            self.loader = self.loader or self.made.get(call.args[0])

    def _replicated(self, call: Call) -> None:
        group = getattr(call.args[0], "process_group", None)
        self.is_replicated |= torch.distributed.get_world_size(group) == self.peers.size

    def _reducing(self, call: Call) -> None:
        leaves = (memory.follow(account.tensor) for account in self.ledger.accounts.values())
        weights = [w for w in leaves if isinstance(w, torch.nn.Parameter) and w.grad is not None]
        tensor = call.argument(0, "tensor")
        self.reduced.update(id(w) for w in weights if memory.overlap(tensor, w.grad))
        # Ranks that reduce only some gradients hold the other weights as shards.
        self.is_replicated |= bool(weights) and self.reduced.issuperset(map(id, weights))

    def _sampling(self, call: Call) -> None:
        sampler, steps = call.args[0], self.ledger.steps
        epoch, since = self.epochs.get(sampler) or (None, steps)
        self.epochs.set(sampler, (sampler.epoch, steps))
        shuffles = getattr(sampler, "shuffle", True) and torch.is_grad_enabled()
        self.may_repeat = shuffles and epoch is None and not self.sets_epochs
        if shuffles and epoch == sampler.epoch and steps > since + 1:
            self.again = sites.capture("")

    def module_entered(self, module: Any, args: Any) -> None:
        if self.facts.running() or not (torch.is_grad_enabled() and self.peers.is_joined()):
            return
        given = [t for t in tensors_in(args, 3) if memory.node(t) is None]
        given = [t for t in given if type(t) is torch.Tensor]
        if given and len(self.inputs) < _MOST_INPUTS:
            self.inputs += [memory.checksum(t.detach()) for t in given[:_MOST_INPUTS]]
            self.given = self.given or sites.capture(type(module).__name__)

    def module_left(self, module: Any, args: Any, result: Any) -> None:
        if not (module.training and torch.is_grad_enabled()) and not self.facts.running():
            self.again = None

    def before_backward(self, backward: Backward) -> None:
        if self.again is not None:
            detail = (
                "A shuffling `DistributedSampler` began the same epoch again, in the same order."
            )
            self.claims.setdefault(
                Cause.SAME_ORDER, self.claim(Cause.SAME_ORDER, detail, self.again)
            )
        self.peers.append(_TOPIC, self.inputs)
        self.inputs, self.again = [], None

    def wants_more(self) -> Wish | None:
        return Wish() if self.may_repeat else None

    def found(self, ending: Ending) -> Iterator[Claim]:
        yield from self.claims.values()
        rounds = [each for each in zip(*self.peers.gather(_TOPIC).values()) if all(each)]
        same = all(len(each) > 1 and each.count(each[0]) == len(each) for each in rounds)
        if same and len(rounds) >= FEWEST_STEPS:
            detail = (
                f"All ranks gave their models the same inputs, in each of {len(rounds)} passes."
            )
            at, meant = self.loader or self.given, not self.is_replicated
            yield self.claim(
                Cause.SAME_DATA, detail, at, meant=meant, origin=self.loader, used=self.given
            )

    def has_run(self, ending: Ending) -> bool:
        return self.given is not None and len(self.peers.read(_TOPIC)) > 1
