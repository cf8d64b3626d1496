"""Where attention is causal, no output depends on a later position."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from gradmatrix.worker.diagnose.claims import Causes
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.passes import Call, Pass, Value
from gradmatrix.worker.diagnose.replay import Change, Effect, OfPasses, effects, first_with
from gradmatrix.worker.observe import layers

_SHORTEST = 3


class Cause(Causes):
    """What carries a later position to an earlier one."""

    AROUND = (
        "around-the-mask",
        "norm_over_time",
        "Make this operation work on each position by itself, as with `dim=-1`, or look only at "
        "earlier positions. If it is a reshape that splits the heads, transpose after it.",
    )
    MASK = (
        "mask-lets-through",
        "causal_mask_lets_through",
        "Check the mask. In `scaled_dot_product_attention` True means attend, in "
        "`MultiheadAttention` it means hide, and a mask of numbers is added to the scores.",
    )


def _triangular(mask: Any) -> int:
    """The length of a square mask that sets later positions apart from earlier ones, or else 0."""
    if type(mask) is not Tensor or mask.layout != torch.strided or mask.dim() < 2:
        return 0
    length = mask.shape[-1]
    if length < _SHORTEST or mask.shape[-2] != length or not mask.numel():
        return 0
    square = mask[(0,) * (mask.dim() - 2)].detach().float().cpu()
    later = square[torch.ones(length, length, device="cpu").triu(1) > 0]
    earlier = square.diagonal(-1)
    return length if (later == later[0]).all() and (earlier != later[0]).all() else 0


def _causal_length(operation: Operation, result: Tensor) -> int:
    stem, args, kwargs = operation.stem, operation.args, operation.kwargs
    if stem == layers.ATTENTION[0]:
        named = dict(zip(("query", "key", "value", "attn_mask", "p", "is_causal"), args), **kwargs)
        length = named["query"].size(-2) if named.get("is_causal") else 0
        return _triangular(named.get("attn_mask")) or (length if length >= _SHORTEST else 0)
    masks = {layers.ATTENTION[1]: kwargs.get("attn_mask"), "softmax": result}
    return _triangular(args[1] if stem == "masked_fill" and args[1:] else masks.get(stem))


def _leaks(value: Value, effect: Effect, length: int) -> bool:
    """The last position is one share of a tensor, or two of a matrix of scores."""
    return effect.shares[0] * length > (2 if value.shape.count(length) > 1 else 1.5)


class FutureLeaks(OfPasses):
    """Changes the last position of the input, which may change only that of the output."""

    wording = Wording(
        "An output depends on later positions, although attention is causal",
        "that causal attention sees no later position",
        labels={"origin": "leaked", "used": "masked"},
    )
    planted: ClassVar = {
        "Leaks from later positions": """
            first, second = torch.nn.Linear(3, 5), torch.nn.Linear(5, 2)
            for _ in range(2):
                h = first(torch.rand(2, 4, 3))
                scores = (h @ h.transpose(1, 2)).masked_fill(torch.ones(4, 4).triu(1) > 0, -1e9)
                backward(second(scores.softmax(-1) @ h - h.mean(1, keepdim=True)).sum())
        """
    }

    def prepare(self) -> None:
        super().prepare()
        self.lengths: dict[Call, int] = {}
        """The recorded calls that have a causal mask."""

    def ran(self, operation: Operation, targets: list[Tensor], results: list[Tensor]) -> None:
        call = self.facts.passes.latest
        if call is not None and (length := _causal_length(operation, results[0])):
            self.lengths[call] = length

    def judge(self, recorded: Pass) -> None:
        causal, head = [call for call in recorded.calls if call in self.lengths], recorded.head
        if not causal or head is None:
            return
        length, output, leaking = self.lengths[causal[0]], head.results[0], []
        # A decoder's memory may have the same length, and may be seen whole.
        for entry in (call for call in recorded.leading_to(causal[0]) if call.batch):
            positions = math.prod(entry.shape[:-1])
            if length not in entry.shape[:-1] or positions != math.prod(output.shape[:-1]):
                continue
            axes = [axis for axis, size in enumerate(entry.shape[:-1]) if size == length]
            changes = [Change((entry,), axis, length - 1) for axis in axes]
            shares = [effects(recorded, [each])[output].shares[0] for each in changes]
            self.has_answer = True
            wide = [each for each, share in zip(changes, shares) if share * length > 1.5]
            if not wide and any(shares):
                return
            if len(wide) == 1:
                leaking += wide
        if leaking:
            self._report_leak(recorded, leaking[0], causal)

    def _report_leak(self, recorded: Pass, change: Change, causal: list[Call]) -> None:
        assert recorded.head is not None
        seen, length = effects(recorded, [change], everywhere=True), self.lengths[causal[0]]
        leaking = {value for value, effect in seen.items() if _leaks(value, effect, length)}
        call = first_with(recorded, recorded.head, leaking)
        first, here, last = map(recorded.calls.index, (causal[0], call, causal[-1]))
        stem = call.operation.stem
        # An encoder before the causal layers, or a post-net after them, may look both ways.
        is_layer = stem.startswith("conv") or stem in (*layers.RECURRENT, *layers.ATTENTION)
        is_product = stem in ("matmul", "bmm", "einsum")
        meant = (is_layer or is_product) and not first <= here <= last + 2
        attends = stem in (*layers.ATTENTION, "matmul", "bmm")
        is_masked = call in causal or last < here <= last + 2
        cause = Cause.MASK if attends and is_masked else Cause.AROUND
        detail = (
            f"A change at the last of {length} positions changes the earlier ones, from "
            f"{call.operation.name} on. The model can read what it is meant to predict."
        )
        self.report(cause, detail, call.site, meant=meant, origin=call.site, used=causal[0].site)
