"""What becomes of a `.grad` between backward and the step."""

from __future__ import annotations

import collections
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, Hashable, Iterable, Iterator

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, operations, sites
from gradmatrix.worker.diagnose.births import Births
from gradmatrix.worker.diagnose.check import Listener
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.records import Bits
from gradmatrix.worker.diagnose.sites import Lines, Site
from gradmatrix.worker.observe import places, steps
from gradmatrix.worker.observe.tags import Tags

BY_HAND = "by hand"
FEWEST_STEPS = 3
"""Fewer steps do not tell whether a parameter is being trained."""
_MOST_KEPT = 32
_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_", "_amp_non_finite_check_and_unscale_"
_RESCALES = ("clamp", "clip", "mul", "div", "truediv", operations.SET_DATA)
"""These leave an earlier step's gradient in place. `grad.data /= n` ends with the last of them."""
_LOOKS = frozenset(
    [
        "norm",
        "linalg_vector_norm",
        "linalg_norm",
        "foreach_norm",
        "abs",
        "mean",
        "sum",
        "max",
        "min",
        "std",
        "var",
        "isfinite",
        "isnan",
        "isinf",
        "any",
        "all",
        "detach",
        "eq",
        "ne",
        "histc",
        ".data",
    ]
)
"""What logging and clipping do with a gradient. Any other operation takes it for some use."""


@dataclass(eq=False)
class Contribution:
    """What one backward call added to the gradients, and whether anything has used it."""

    site: Site
    scaled: bool
    used: bool = False
    lost: bool = False


@dataclass
class Account:
    """The history of one leaf and of its gradient."""

    tensor: weakref.ref[Tensor]
    checksum: int | None = None
    """The checksum of the leaf's values before any step."""
    passes: int = 0
    steps: int = 0
    """The number of steps at which the leaf had a gradient."""
    nonzero: bool = False
    written: bool = False
    """Whether the script's own code wrote to the leaf after a backward call had reached it."""
    last_step: Site | None = None
    latest: Contribution | None = None
    taken: bool = False
    """Whether the script has read its gradient."""
    # What follows is about the gradient that it holds now.
    fresh: list[Contribution] = field(default_factory=list)
    stepped_by: set[Hashable] = field(default_factory=set)
    clipped: Site | None = None
    unscaled: bool = False

    def clear(self) -> None:
        self.fresh, self.stepped_by, self.clipped, self.unscaled = [], set(), None, False

    def has_moved(self, leaf: Tensor) -> bool:
        if self.written or self.checksum is None:
            return True
        return memory.checksum(leaf.detach()) != self.checksum


class Ledger:
    """Keeps an account of each leaf, and knows the optimizers."""

    def __init__(self, bits: Bits, births: Births, checks: Listener) -> None:
        self.bits, self.births, self.checks = bits, births, checks
        self.trained: dict[Lines, int] = {}
        """For each backward call's line, the parameters that were stepped on its gradient."""
        self.accounts: Tags[Account] = Tags()
        self.optimizer_site: Site | None = None
        """Where the one that stepped last was made."""
        self.taken: collections.Counter[Hashable] = collections.Counter()
        self.by_gradient: dict[int, list[Account]] = {}
        self.by_value: dict[int, list[Account]] = {}
        """Both by storage, which may hold several: a bucket of gradients, or an RNN's weights."""
        self.latest: Contribution | None = None
        self.fed: set[int] = set()
        """The parameters whose `.grad` was filled by something else than a pass that we saw."""
        self.kept: dict[int, Any] = {}
        """The optimizers, which must outlive the function that made them to be judged."""
        self.input_reads = 0
        self.steppers: set[int] = set()
        """The threads that are inside an optimizer's step, whose writes are not the script's."""
        self.hooked = False
        """Whether the script has hooks, by which it may take gradients unseen."""
        self._held: set[int] | None = None

    @property
    def stepping(self) -> bool:
        return threading.get_ident() in self.steppers

    @property
    def steps(self) -> int:
        return max(self.taken.values(), default=0)

    def all_optimizers(self) -> list[Any]:
        """The live optimizers and the latest dropped ones, in the order in which they were made."""
        self.kept.update((id(each), each) for each in steps.optimizers())
        found = sorted(self.kept.values(), key=lambda o: getattr(self.births.of(o), "order", -1))
        alive = set(map(id, steps.optimizers()))
        self.kept = {
            id(o): o for n, o in enumerate(found) if id(o) in alive or len(found) - n <= _MOST_KEPT
        }
        return list(self.kept.values())

    def is_held(self, tensor: Tensor) -> bool:
        if self._held is None:
            self._held = {id(p) for o in self.all_optimizers() for p in steps.parameters_of(o)}
        return id(tensor) in self._held

    def steps_of(self, optimizer: Any) -> int:
        held = steps.parameters_of(optimizer)
        return self.taken[id(held[0])] if held else 0

    def accounts_of(self, optimizer: Any) -> list[tuple[Tensor, Account]]:
        """The optimizer's parameters that a backward call has reached, with their accounts."""
        return [(p, a) for p in steps.parameters_of(optimizer) if (a := self.accounts.get(p))]

    def last_step(self, tensor: Tensor) -> Site | None:
        account = self.accounts.get(tensor)
        return account.last_step if account else None

    def adding(self, call: Contribution, leaves: Iterable[Tensor]) -> None:
        """Just before a pass reaches them."""
        if call is not self.latest:
            self.latest, self._held = call, None
            self.all_optimizers()
        for leaf in leaves:
            account = self.accounts.get(leaf)
            if account is None:
                account = Account(weakref.ref(leaf))
                self.accounts.set(leaf, account)
                if isinstance(leaf, torch.nn.Parameter) or self.is_held(leaf):
                    account.checksum = memory.checksum(leaf.detach())
            if call not in account.fresh:
                if leaf.grad is None or not memory.is_nonzero(leaf.grad):
                    account.clear()
                account.passes, account.latest = account.passes + 1, call
                account.fresh = [*account.fresh[-8:], call]
                account.unscaled = False

    def added(self) -> None:
        self.by_value, self.by_gradient = {}, {}
        for account in self.accounts.values():
            leaf = memory.follow(account.tensor)
            if leaf is not None:
                self.by_value.setdefault(memory.key(leaf), []).append(account)
            if leaf is not None and leaf.grad is not None:
                self.by_gradient.setdefault(memory.key(leaf.grad), []).append(account)
        for each in (self.by_value, self.by_gradient):
            each.pop(0, None)

    def read(self, tensor: Tensor) -> None:
        """The script asked for the gradient of something that is no parameter."""
        account = self.accounts.get(tensor)
        if account and not self.is_held(tensor):
            self.input_reads, account.taken = self.input_reads + 1, True
            self._use(account)

    def _use(self, account: Account) -> None:
        for call in account.fresh:
            call.used = True

    def replaced(self, tensor: Tensor) -> None:
        account = self.accounts.get(tensor)
        if account and tensor.grad is None:
            self._wiped(account)
        elif account:
            self._use(account)
            others = self.by_gradient.get(memory.key(tensor.grad), ())
            # `grad /= n` assigns the gradient that was there.
            if not (account.fresh and any(each is account for each in others)):
                account.stepped_by.clear()
            self.by_gradient[memory.key(tensor.grad)] = [
                *(a for a in others if a is not account),
                account,
            ]

    def _wiped(self, account: Account) -> None:
        leaf = memory.follow(account.tensor)
        for call in account.fresh if leaf is not None and self.is_held(leaf) else ():
            if not call.lost and not call.used:
                call.lost = True
                self.checks.gradient_lost(call)
        account.clear()

    def after(self, operation: Operation, inputs: list[Tensor], targets: list[Tensor]) -> None:
        if not self.by_value:
            return
        written = [a for target in targets for a in self._holding(target, as_gradient=True)]
        changed = set(map(id, written))
        for tensor in inputs if operation.stem not in _LOOKS else ():
            for account in () if tensor.requires_grad else self._holding(tensor, as_gradient=True):
                if id(account) not in changed:
                    self._use(account)
        if operation.name == operations.SET_DATA and (own := self.accounts.get(inputs[0])):
            self._value_written(own)
        for account in written:
            self._gradient_written(operation, account)
        for target in targets:
            for account in self._holding(target, as_gradient=False):
                self._value_written(account)

    def _holding(self, tensor: Tensor, as_gradient: bool) -> Iterator[Account]:
        """The accounts whose gradient, or value, overlaps the tensor. An address is soon reused."""
        for account in (self.by_gradient if as_gradient else self.by_value).get(
            memory.key(tensor), ()
        ):
            leaf = memory.follow(account.tensor)
            held = leaf.grad if as_gradient and leaf is not None else leaf
            if held is not None and memory.overlap(held, tensor):
                yield account

    def _gradient_written(self, operation: Operation, account: Account) -> None:
        if operation.stem in ("zero", "foreach_zero"):
            self._wiped(account)
        elif operation.name in _UNSCALE:
            self._use(account)
            self.checks.gradient_unscaled(account)
            account.unscaled = True
        elif places.is_called_from("clip_grad.py"):
            account.clipped = sites.capture("clipping")
            self.checks.gradient_clipped(account)
        elif not (account.fresh and operation.stem in _RESCALES):
            # The script edits its gradients, so what stays in them is meant to.
            account.stepped_by.clear()

    def _value_written(self, account: Account) -> None:
        leaf = memory.follow(account.tensor)
        if leaf is None or not account.passes or self.stepping:
            return
        account.written = True
        if account.fresh and not self.is_held(leaf) and any(call.used for call in account.fresh):
            self._stepped(BY_HAND, [(leaf, account)], sites.capture("the update"))

    def present(self, parameters: Iterable[Tensor]) -> list[tuple[Tensor, Account]]:
        given = [p for p in parameters if p.grad is not None]
        found = [(p, a) for p in given if (a := self.accounts.get(p))]
        self.fed.update(id(p) for p in given if not self.accounts.get(p))
        for parameter, account in found:
            account.nonzero = account.nonzero or memory.is_nonzero(parameter.grad)
        return found

    def step(self, optimizer: Any, present: list[tuple[Tensor, Account]], site: Site) -> None:
        key = steps.key_of(optimizer)
        self.optimizer_site, self._held = self.births.site(optimizer), None
        self.taken[key] += 1
        self._stepped(key, present, site)

    def _stepped(self, by: Hashable, present: list[tuple[Tensor, Account]], site: Site) -> None:
        self.checks.gradients_applied(by, present, site)
        for parameter, account in present:
            for lines in (call.site.lines for call in account.fresh):
                self.trained[lines] = self.trained.get(lines, 0) | self.bits.of(parameter)
            self._use(account)
            account.steps += 1
            account.fresh, account.last_step, account.clipped = [], site, None
            account.stepped_by.add(by)
