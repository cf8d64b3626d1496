"""A loss on probabilities, their logarithms or logits is given the one that it expects."""

from __future__ import annotations

import re
from typing import ClassVar

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.check import Backward, Check, Concern
from gradmatrix.worker.diagnose.claims import Causes
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.records import VIEW, Record, record_of

_SQUASHED = re.compile(r"(Softmax|Sigmoid)Backward\d*")
_ACTIVATION = re.compile("Softmax|Sigmoid|LogSoftmax|Relu|Tanh")
_CARRIES = re.compile(
    rf"{VIEW.pattern}|(Clone|ToCopy|Copy|Index|IndexSelect|MaskedSelect)Backwards?\d*"
)
_BUILT_IN = {"cross_entropy_loss": "cross_entropy", "nll_loss_nd": "nll_loss"}
"""Some releases without function modes, such as 1.10, show these losses by their built-in names."""
_OF_LOGITS = ("cross_entropy", "binary_cross_entropy_with_logits", "log_softmax", "logsumexp")
_OF_LOGARITHMS = {"nll_loss": 1, "nll_loss2d": 1, "kl_div": None, "ctc_loss": -1}
"""Each with the dimension over which its probabilities must add up to 1, where it has one."""
_SLACK = 0.05


class Cause(Causes):
    """What the loss got in place of what it expects."""

    TWICE = (
        "squashed-twice",
        "softmax_before_cross_entropy",
        "Give the loss the raw scores. It applies the softmax or the sigmoid itself.",
    )
    BOUNDED = (
        "bounded-logits",
        "relu_on_the_output",
        "Leave out the activation after the last layer.",
    )
    NO_LOGARITHM = (
        "not-log-probabilities",
        "nll_loss_without_log",
        "Give the loss `log_softmax` of the scores, taken over the dimension of the classes.",
    )
    LOG_TARGET = (
        "log-target",
        "kl_div_argument_spaces",
        "Give `kl_div` probabilities as its target, or pass `log_target=True`.",
    )


def _maker(tensor: Tensor) -> Record | None:
    """The node that computed its values."""
    record = record_of(memory.node(tensor))
    while record and _CARRIES.fullmatch(record.name) and len(record.parents) == 1:
        record = record.parents[0]
    return record


def _logarithms(
    name: str, operation: Operation, given: Tensor, maker: Record
) -> tuple[str, bool] | None:
    """What shows that these are no log-probabilities, and whether that may be meant."""
    values, dim = given.detach().float(), _OF_LOGARITHMS[name]
    if float(values.max()) > _SLACK:
        # Without a reduction, `nll_loss` is a way to pick one score for each sample.
        picks = name != "kl_div" and operation.kwargs.get("reduction") == "none"
        return f"values up to {float(values.max()):.3g}, and no logarithm is above 0", picks
    if dim is not None and maker.name.startswith("LogSoftmax") and values.dim() > 1:
        totals = torch.logsumexp(values, dim)
        # A loss on some of the classes is given probabilities that add up to less than 1.
        if float(totals.abs().max()) > _SLACK and maker.shape == tuple(given.shape):
            return "a `log_softmax` that was not taken over its classes", False
    return None


class LossMisfed(Check):
    """Looks at the values that a loss is given, and at the operation that made them."""

    concern = Concern.VALUES
    wording = Wording(
        "A loss was not given what it expects",
        "what each loss is given",
        labels={"used": "loss"},
    )
    planted: ClassVar = {
        "Losses that are given the wrong values": """
            scores = weight[None].softmax(1)
            backward(torch.nn.functional.cross_entropy(scores, torch.tensor([0])))
        """
    }

    def computed(self, operation: Operation, inputs: list[Tensor], results: list[Tensor]) -> None:
        name = _BUILT_IN.get(operation.name, operation.name)
        if name not in _OF_LOGITS and name not in _OF_LOGARITHMS:
            return
        given, record = inputs[0], record_of(memory.node(results[0]))
        maker = _maker(given)
        if not (record and maker and memory.is_readable(given) and given.numel()):
            return
        site, made = sites.capture(name), maker.site
        expects = "logits" if name in _OF_LOGITS else "log-probabilities"
        if name in _OF_LOGITS and _SQUASHED.fullmatch(maker.name):
            cause, what = Cause.TWICE, f"the result of {made.operation}"
            # Gates that are weighed against each other are no logits that were squashed twice.
            meant = name in _OF_LOGITS[2:] and maker.name.startswith("Sigmoid")
        elif name in _OF_LOGITS[:2] and maker.name.startswith(("Relu", "Tanh")):
            cause, what, meant = Cause.BOUNDED, f"the result of {made.operation}", False
        elif name in _OF_LOGARITHMS and (wrong := _logarithms(name, operation, given, maker)):
            cause, (what, meant) = Cause.NO_LOGARITHM, wrong
        elif name == "kl_div" and self._is_log_target(operation, inputs[1]):
            cause, what, meant, made = Cause.LOG_TARGET, "a target below 0", False, site
            expects = "probabilities as its target"
        else:
            return
        at = made if _ACTIVATION.match(maker.name) else site
        detail = f"{name} expects {expects}. It was given {what}."
        at = self.births.of_torchs(at) or at
        record.marks[self.kind] = self.claim(cause, detail, at, meant=meant, origin=made, used=site)

    def _is_log_target(self, operation: Operation, target: Tensor) -> bool:
        declared = operation.kwargs.get("log_target") or operation.args[-1] is True
        return not declared and memory.is_readable(target) and float(target.min()) < -_SLACK

    def before_backward(self, backward: Backward) -> None:
        for claim in self.marks(backward.graph.records):
            self.claims.add((claim.cause, claim.line), claim)
