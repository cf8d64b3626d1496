"""No tensor is changed between being saved for backward and being read by it."""

from __future__ import annotations

from typing import ClassVar, Sequence

from gradmatrix.worker.diagnose import operations
from gradmatrix.worker.diagnose.check import Backward, Check, Concern
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.records import Keeper, Saved
from gradmatrix.worker.diagnose.tape import UNSEEN_WRITE

_AFTER = "Move the write after the backward call"
_STEP = (
    "Take every gradient before the first step, each for its own parameters: "
    "`loss.backward(inputs=list(net.parameters()))` from 1.8, or `torch.autograd.grad`. Or run the "
    "forward pass again after the step. Only moving the steps down is silently wrong if a loss "
    "reaches both networks."
)


class Cause(Causes):
    """The ways in which a saved tensor gets written to."""

    INPLACE = (
        "inplace",
        "relu_then_inplace_mask",
        "Use the out-of-place form (`x = x + y` for `x += y`, `inplace=False`, no trailing "
        "underscore), or write to a `.clone()`. If it updates a weight, do it after backward.",
    )
    SLICE = (
        "slice",
        "slice_assign_softplus",
        "A write to a slice counts against the whole tensor. Build the result with `torch.stack`, "
        "`torch.cat` or `torch.where`, or give the saving line a `.clone()` of its input.",
    )
    STEP = ("step", "step_between_backwards", _STEP)
    UNCOUNTED_STEP = (
        "uncounted-step",
        "fused_step_between_backwards",
        f"This optimizer does not tell autograd of its writes. {_STEP}",
    )
    DATA_WRITE = (
        "data-write",
        "data_alias_write",
        f"A write through `.data` is hidden from autograd's check. {_AFTER}, or compute a new "
        "tensor in its place.",
    )
    DATA_ASSIGN = (
        "data-assign",
        "data_assign_before_backward",
        f"Backward reads the newly assigned `.data`, not what forward used. {_AFTER}.",
    )
    NUMPY = (
        "numpy",
        "numpy_buffer_reuse",
        "The tensor shares its memory with a numpy array. Copy it: `torch.tensor(array)` for "
        "`from_numpy` or `as_tensor`, and `.numpy().copy()` the other way.",
    )
    FOREACH = ("foreach", "foreach_inplace_no_version_bump", f"{_AFTER}.")
    MAX_NORM = (
        "max-norm",
        "embedding_max_norm",
        "A lookup with `max_norm` rescales the table. Use `weight.clone()` on the saving line.",
    )
    STATISTICS = (
        "statistics",
        "batchnorm_eval_then_train",
        "A pass in training mode updates the statistics that the pass in eval mode saved, even "
        "under `no_grad`. Call backward before it.",
    )
    BROADCAST = (
        "broadcast",
        "batchnorm_two_forwards_ddp",
        "DistributedDataParallel rewrites buffers at each forward pass. If you use it, pass "
        "`broadcast_buffers=False`, or make one forward pass for each backward call.",
    )
    CTX = (
        "ctx",
        "function_ctx_attribute",
        "torch does not check a tensor kept as an attribute of `ctx`. Keep it with "
        "`ctx.save_for_backward`, and make the write out of place.",
    )
    CHECKPOINT = (
        "checkpoint",
        "checkpoint_input_mutated",
        f"The checkpoint recomputes from the changed value. {_AFTER}, or pass the checkpoint a "
        "`.clone()` as an argument.",
    )
    SAVED_HOOKS = (
        "saved-hooks",
        "saved_hooks_skip_version_check",
        f"Saved-tensor hooks turn torch's check off. {_AFTER}, or make the pack hook copy.",
    )
    UNSEEN = (
        "unseen",
        "relu_then_inplace_mask",
        "The write happened out of sight: in compiled or scripted code, an extension, a hook, or a "
        "reentrant checkpoint. Turn those off and diagnose again.",
    )


_BY_KEEPER = {
    Keeper.CTX: Cause.CTX,
    Keeper.CHECKPOINT: Cause.CHECKPOINT,
    Keeper.HOOKS: Cause.SAVED_HOOKS,
}


def _cause(saved: Saved) -> Cause:
    operation = saved.write.operation if saved.write else UNSEEN_WRITE
    counted = saved.is_recounted()
    if operation == operations.STEP:
        return Cause.STEP if counted or operations.release() < (1, 5) else Cause.UNCOUNTED_STEP
    if operation == operations.NUMPY or (saved.write is None and saved.probe):
        return Cause.NUMPY
    if saved.keeper in _BY_KEEPER:
        return _BY_KEEPER[saved.keeper]
    if operation in operations.NORMS_WITH_STATISTICS:
        return Cause.STATISTICS
    if operation == UNSEEN_WRITE:
        of_norm = saved.site.operation in operations.NORMS_WITH_STATISTICS
        return Cause.BROADCAST if of_norm and saved.alias.dim() == 1 else Cause.UNSEEN
    if operation == operations.SET_DATA:
        return Cause.DATA_ASSIGN
    if operation.startswith("embedding"):
        return Cause.MAX_NORM
    if operation.startswith("_foreach"):
        return Cause.FOREACH
    if not counted:
        return Cause.DATA_WRITE
    return Cause.SLICE if operation == "__setitem__" else Cause.INPLACE


_OVERWRITE = """
hidden = weight + 1
loss = {}.sum()
hidden.data.mul_(2)
backward(loss)
"""
_SQUARE = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * gradient
"""
_IN_OPERATION = _OVERWRITE.format("hidden.sin()")
_IN_FUNCTION = _SQUARE + _OVERWRITE.format("Square.apply(hidden)")
_IN_CHECKPOINT = "from torch.utils.checkpoint import checkpoint" + _OVERWRITE.format(
    "checkpoint(torch.sin, hidden, use_reentrant=False, preserve_rng_state=False)"
)


class SavedTensorChanged(Check):
    """Names the line that saved a tensor, and the line that then wrote to it."""

    concern = Concern.GRAPH
    wording = Wording(
        "A tensor was changed after it was saved for backward",
        "changes to saved tensors",
        always=("saved", "mutated"),
    )
    planted: ClassVar = {
        "Silent changes to tensors that torch's operations save": _IN_OPERATION,
        "Silent changes to tensors that a custom Function saves": _IN_FUNCTION,
        "Silent changes to tensors that a checkpoint reads": _IN_CHECKPOINT,
    }

    def after_backward(self, backward: Backward) -> None:
        survey, site, names = backward.survey, backward.site, self.facts.supervisor.names
        if error := survey.untraced:
            claim = self.claim(Cause.UNSEEN, "", site, error=error, backward=site)
            self.claims.add(site.lines, claim, names)
        for damage in (each for each in survey.damage if each.carried is None):
            saved = damage.saved
            at = self.births.setting(saved.write, "inplace", True)
            claim = self.claim(_cause(saved), "", at, error=damage.error, subjects=damage.subjects)
            claim = claim.with_places(mutated=saved.write, saved=saved.site, backward=site)
            self.claims.add(damage.line, claim, names)

    def follows(self, claim: Claim, certain: Sequence[Claim]) -> bool:
        """A write whose line was found only at a later step is reported with that line."""
        saved = claim.places.get("saved")
        return (
            saved is not None
            and not claim.places["mutated"]
            and any(c.places.get("mutated") and c.places.get("saved") == saved for c in certain)
        )
