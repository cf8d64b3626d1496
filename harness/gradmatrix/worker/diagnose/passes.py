"""Recording the torch calls of a few forward passes, so that `replay.py` can make them again.

A recording holds the weights and the batch, and no activation. It runs none of the script's code.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Any, Callable, Sequence

import torch
from torch import Tensor
from torch.utils.data import dataloader

from gradmatrix.worker.diagnose import memory, operations, sites
from gradmatrix.worker.diagnose.ledger import Ledger
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.sites import Lines, Site
from gradmatrix.worker.diagnose.spies import Call as SpiedCall
from gradmatrix.worker.diagnose.spies import Spy
from gradmatrix.worker.observe import layers
from gradmatrix.worker.observe.tags import Tags
from gradmatrix.worker.observe.tensors import mapped, tensors_in

_MOST_CALLS, _MOST_BYTES, _MOST_PASSES, _LAST_ROUND = 20_000, 256 << 20, 2, 4
_CONSTANT = re.compile(r"(new_)?(arange|zeros|ones|full|eye|linspace|empty)(_like)?")
_LAYER = re.compile(
    r"linear|conv\w*\dd|embedding|getitem|r?matmul|b?mm|addmm|einsum|\w+_cell|\w+_norm|"
    + "|".join((*layers.RECURRENT, *layers.ATTENTION))
)


@dataclass(eq=False)
class Value:
    """One tensor of a pass."""

    shape: tuple[int, ...]
    is_floating: bool
    of_weights: bool = False
    of_data: bool = False
    held: Tensor | None = None
    """The tensor itself, if no recorded call made it."""
    base: Value | None = None
    """What it is a view of."""


@dataclass(eq=False)
class Call:
    """One torch call, with a `Value` in the place of each tensor."""

    operation: Operation
    inputs: list[Value]
    results: list[Value]
    written: list[Value]
    site: Site
    has_weights: bool
    """Whether it applies weights to data, as a layer does."""
    batch: Value | None
    """If this is where data first meets the weights, that data."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch's shape as the model takes it in. For indices, that of their embeddings."""
        assert self.batch is not None
        return (self.batch if self.batch.is_floating else self.results[0]).shape


@dataclass(eq=False)
class Pass:
    """The calls that lead to one loss."""

    calls: list[Call]
    loss: Value
    backward: Site
    is_whole: bool
    """It is not if part of it ran out of sight, as in TorchScript."""
    loader_sizes: set[int]
    """How many samples the script's DataLoaders put in a batch."""
    answers: dict[Any, Any] = field(default_factory=dict)
    """What replays have shown so far."""

    @property
    def entries(self) -> list[Call]:
        """Where data enters the model, with the largest first."""
        found = (call for call in self.calls if call.batch and len(call.shape) > 1)
        return sorted(found, key=lambda call: -math.prod(call.results[0].shape))

    @property
    def head(self) -> Call | None:
        """The last layer. What follows it is taken to be the loss."""
        return next((call for call in reversed(self.calls) if call.has_weights), None)

    def leading_to(self, call: Call) -> list[Call]:
        return _leading_to(self.calls[: self.calls.index(call) + 1], call.results[0])


def _leading_to(calls: Sequence[Call], end: Value) -> list[Call]:
    needed, kept = {end, end.base}, []
    for call in reversed(calls):
        if not needed.isdisjoint([*call.results, *(each.base or each for each in call.written)]):
            kept.append(call)
            needed.update(call.inputs, (each.base for each in call.inputs))
    return kept[::-1]


def _is_torchs(operation: Operation) -> bool:
    """Anything else may have effects: a collective, a custom Function or a custom operator."""
    home = getattr(operation.function, "__module__", None) or "torch"
    elsewhere = home.startswith(("torch.distributed", "torch._ops", "torch.autograd"))
    plain = operation.function is not None and not operation.name.endswith("=")
    return plain and home.partition(".")[0] == "torch" and not elsewhere


class Passes:
    """Records the first pass of each backward line, from the second backward call on."""

    def __init__(self, ledger: Ledger, running: Callable[[], Sequence[Any]]) -> None:
        """`running` gives the modules whose `forward` is under way."""
        self.ledger, self.running = ledger, running
        self.recorded: dict[Lines, Pass] = {}
        self.loader_sizes: set[int] = set()
        self.latest: Call | None = None
        """The operation that has just run, if it was recorded."""
        self._rounds, self._constants = 0, Tags[bool]()
        self._begin(False)

    def _begin(self, recording: bool) -> None:
        self._calls: list[Call] | None = [] if recording else None
        self._values, self._bytes = Tags[Value](), 0

    def spies(self) -> list[Spy]:
        return [Spy(dataloader.DataLoader, "__iter__", self._loading)]

    def _loading(self, call: SpiedCall) -> None:
        loader = call.args[0]
        if loader.collate_fn is dataloader.default_collate and loader.batch_size:
            self.loader_sizes.add(loader.batch_size)

    def _is_weight(self, tensor: Tensor) -> bool:
        return isinstance(tensor, torch.nn.Parameter) or bool(self.ledger.accounts.get(tensor))

    def _is_constant(self, tensor: Tensor) -> bool:
        buffers = (each for module in self.running()[-1:] for each in module._buffers.values())
        return bool(self._constants.get(tensor)) or any(tensor is each for each in buffers)

    def _is_of_model(self, tensor: Tensor) -> bool:
        value = self._values.get(tensor)
        if value is not None:
            return value.of_weights
        return self._is_weight(tensor) or memory.node(tensor) is not None

    def _value(self, tensor: Tensor) -> Value:
        value = self._values.get(tensor)
        if value is not None:
            return value
        base = tensor._base
        if base is not None and memory.node(tensor) is not None and base.dtype == tensor.dtype:
            # An attribute such as `.T` makes a view unseen, and so does indexing before 1.13.
            view = (base, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
            self._record(Operation("as_strided", view, {}, torch.as_strided), [], [tensor])
            return self._value(tensor)
        is_weight = self._is_weight(tensor)
        value = Value(
            memory.shape(tensor) or (),
            tensor.is_floating_point(),
            self._is_of_model(tensor),
            not (is_weight or self._is_constant(tensor)),
            tensor.detach(),
        )
        self._bytes += 0 if is_weight else tensor.numel() * tensor.element_size()
        self._values.set(tensor, value)
        return value

    def ran(
        self,
        operation: Operation,
        inputs: list[Tensor],
        targets: list[Tensor],
        results: list[Tensor],
    ) -> None:
        self.latest = None
        if self._rounds >= _LAST_ROUND or not results:
            return
        if _CONSTANT.fullmatch(operation.name) or (inputs and all(map(self._is_constant, inputs))):
            for each in results:
                self._constants.set(each, True)
        else:
            for each in targets:
                self._constants.drop(each)
        if self._calls is None or not (operation.reads_values() or operation.name.endswith("_as")):
            return
        if _is_torchs(operation) and any(map(self._is_of_model, inputs)):
            self._record(operation, targets, results)
            self.latest = self._calls[-1]
            if len(self._calls) > _MOST_CALLS or self._bytes > _MOST_BYTES:
                self._begin(False)

    def _record(self, operation: Operation, targets: list[Tensor], results: list[Tensor]) -> None:
        inputs = [self._value(each) for each in operation.inputs()]
        weights = [each for each in inputs if each.of_weights and not each.of_data]
        data = [each for each in inputs if each.of_data]
        is_layer = bool(weights and data and _LAYER.fullmatch(operation.stem))
        batch = data[0] if is_layer and not data[0].of_weights else None
        if batch and not batch.is_floating and operation.stem not in ("embedding", "getitem"):
            batch = None
        args, kwargs = mapped(operation[1:3], Tensor, self._value)
        kwargs.pop("generator", None)
        made = []
        for tensor in results:
            value = self._values.get(tensor)
            if value is None:
                base = None if tensor._base is None else self._values.get(tensor._base)
                value = Value(memory.shape(tensor) or (), tensor.is_floating_point(), base=base)
                self._values.set(tensor, value)
            value.of_weights, value.of_data = True, value.of_data or bool(data)
            made.append(value)
        written = [] if operation.name in operations.NORMS_WITH_STATISTICS else targets
        assert self._calls is not None
        self._calls.append(
            Call(
                operation._replace(args=args, kwargs=kwargs),
                inputs,
                made,
                [self._value(each) for each in written],
                sites.capture(operation.name),
                is_layer,
                batch,
            )
        )

    def before_backward(self, outputs: Sequence[Any], site: Site) -> None:
        losses = [each for each in map(self._values.get, tensors_in(outputs)) if each]
        if self._calls and losses and site.lines not in self.recorded:
            calls = _leading_to(self._calls, losses[0])
            held = [each for call in calls for each in call.inputs if each.held is not None]
            whole = not any(each.of_weights and each.of_data for each in held)
            self.recorded[site.lines] = Pass(calls, losses[0], site, whole, self.loader_sizes)
        self._rounds += 1
        self._begin(self._rounds < _LAST_ROUND and len(self.recorded) < _MOST_PASSES)
