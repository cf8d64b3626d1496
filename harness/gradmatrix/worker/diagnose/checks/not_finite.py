"""Values are finite: the first operation that made a NaN or an infinity which then mattered."""

from __future__ import annotations

import math
from typing import ClassVar, Iterable, NamedTuple, Sequence

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.check import Backward, Check, Concern, Ending, Step
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.engine import Progress
from gradmatrix.worker.diagnose.findings import Kind, Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.patience import Wish
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.trends import Trends
from gradmatrix.worker.observe.tags import Tags
from gradmatrix.worker.observe.tensors import tensors_in

_LARGE = 1 << 20
_HUGE = 1e9
_MOST_OVERFLOWS = 20
"""How many overflows in a row are excused: a GradScaler halves its scale at each, from 2 ** 16."""


class Cause(Causes):
    """Where the first value that is not finite came from."""

    FORWARD = (
        "forward",
        "log_of_softmax",
        "Keep the input inside the operation's domain, or use the stable form, such as "
        "`log_softmax` or `binary_cross_entropy_with_logits`. Skip a mean over no elements, and "
        "keep one position of each row unmasked.",
    )
    BACKWARD = (
        "backward",
        "sqrt_of_zero",
        "The derivative is infinite or undefined at these values. Mend the input, as in `(x + "
        "1e-12).sqrt()`. Masking the result with `where` does not help, since 0 times infinity is "
        "NaN.",
    )
    DATA = (
        "data",
        "nan_in_targets",
        "Remove or fill the values that are not finite before they reach the model or the loss.",
    )
    DIVERGED = (
        "diverged",
        "learning_rate_diverges",
        "The values grew until they overflowed. Lower the learning rate, scale the inputs, or "
        "clip the gradients.",
    )
    UPDATE = (
        "update",
        "adam_half_epsilon",
        "Keep the weights in float32 and use autocast. In float16, Adam's `eps` rounds to zero.",
    )


class Blame(NamedTuple):
    """The operation that is to blame for a value that is not finite."""

    cause: Cause
    site: Site
    detail: str
    nan: bool
    meant: bool = False
    """An infinity that the script wrote, as in a mask."""
    half: bool = False
    overflow: bool = False
    """The data came with an infinity, which a GradScaler may pass over."""


def _span(tensor: Tensor) -> str:
    values = tensor.detach().abs() if tensor.is_complex() else tensor.detach()
    if not values.numel():
        return f"an empty tensor {list(tensor.shape)}"
    low, high = float(values.float().min()), float(values.float().max())
    told = f"all {low:.4g}" if low == high else f"from {low:.4g} to {high:.4g}"
    zeros = ", some of them 0" if low < 0 < high and (values == 0).any() else ""
    return f"a tensor {list(tensor.shape)} of values {told}{zeros}"


def _given(tensors: Sequence[Tensor], lead: str = "It was given") -> str:
    spans = [_span(t) for t in tensors[:3] if memory.is_readable(t)]
    return f" {lead} {', and '.join(spans)}." if spans else ""


def _gradients(backward: Backward) -> list[tuple[Tensor, Tensor | None]]:
    """What was differentiated for, each with its gradient."""
    if backward.accumulates:
        return [(leaf, leaf.grad) for leaf in backward.graph.leaves.values()]
    pairs = zip(backward.call.inputs, backward.call.returned)
    return [(tensor, gradient) for tensor, gradient in pairs if isinstance(tensor, Tensor)]


class NotFinite(Check):
    """Follows each NaN and infinity from where it is made, and reports the first that matters."""

    concern, relies_on = Concern.VALUES, (Progress,)
    wording = Wording("A value became NaN or infinite", "NaN and infinities")
    planted: ClassVar = {"NaN and infinities": "backward((weight - 2).log().sum())"}

    def prepare(self) -> None:
        self.blames: Tags[Blame] = Tags()
        self.first: Claim | None = None
        self.mendable: Claim | None = None
        """That claim, while the script may yet clean the gradients or a GradScaler skip them."""
        self.overflows, self.trends = 0, Trends()

    def computed(self, operation: Operation, inputs: list[Tensor], results: list[Tensor]) -> None:
        if self.first and not self.first.meant:
            return
        self.trends.computed(operation, inputs, self.ledger.steps)
        blamed = [b for b in map(self.blames.get, inputs) if b] if self.blames else []
        if "empty" in operation.name or (operation.is_view() and not blamed):
            return
        for result in results:
            # A write to a replay buffer must not read the whole of it.
            in_place = inputs and result is inputs[0]
            is_buffer = in_place and result.numel() > _LARGE and not result.requires_grad
            looked_at = inputs[1:] if is_buffer and not blamed else [result]
            if all(map(memory.is_finite, looked_at)):
                self.blames.drop(result)
                continue
            blame = self._blame(operation, inputs, result, blamed)
            self.blames.set(result, blame)
            self.mark(result, blame)

    def _blame(
        self, operation: Operation, inputs: list[Tensor], result: Tensor, blamed: list[Blame]
    ) -> Blame:
        nan = bool(torch.isnan(result).any())
        inherited = [blame for blame in blamed if not (nan and blame.meant)]
        if inherited:
            return min(inherited, key=lambda blame: (blame.meant, nan and not blame.nan))
        site, what = sites.capture(operation.name), "NaN" if nan else "an infinity"
        others = [t for t in inputs if t is not result]
        bad = [t for t in others if not self.blames.get(t) and not memory.is_finite(t)]
        numbers = [v for v in (*operation.args, *operation.kwargs.values()) if isinstance(v, float)]
        if step := next(filter(None, map(self.ledger.last_step, bad)), None):
            detail = "A step on finite gradients left a weight not finite."
            return Blame(Cause.UPDATE, step, detail, nan)
        given_nan = any(bool(torch.isnan(t).any()) for t in bad)
        if not inputs or given_nan or not all(map(math.isfinite, numbers)) or (bad and not nan):
            overflow = bool(inputs) and not given_nan and not any(map(math.isnan, numbers))
            held = "an infinity" if overflow else what
            detail = f"The data already held {held} when it came to {operation.name}."
            return Blame(Cause.DATA, site, detail, nan, meant=not nan, overflow=overflow)
        huge = any(
            memory.is_readable(t) and t.numel() and _HUGE < float(t.detach().abs().max()) < math.inf
            for t in others
            if t.requires_grad
        )
        cause = Cause.DIVERGED if huge and self.ledger.steps and not blamed else Cause.FORWARD
        detail = f"{operation.name} made {what} in the forward pass.{_given(others)}"
        return Blame(cause, site, detail, nan, half=result.dtype == torch.float16)

    def _in_backward(
        self, progress: Progress, bad: list[Tensor]
    ) -> tuple[Blame, Site | None] | None:
        mask = sum(self.facts.bits.of(t) for t in bad if t.is_leaf)
        relevant = [each for each in progress.non_finite_nodes if each.record.sources & mask]
        for record, nan, half, given in (relevant or progress.non_finite_nodes)[:1]:
            earlier = next(iter(self.marks([record, *record.parents])), None)
            if earlier and not earlier.meant and earlier.cause is not Cause.DATA:
                hidden = " The loss does not show it, but the gradient does."
                return earlier._replace(detail=earlier.detail + hidden), record.site
            what = "NaN" if nan else "an infinity"
            detail = f"The derivative of {record.site.operation} made {what} in backward."
            detail += _given(given, "The forward pass had saved for it")
            blame = Blame(Cause.BACKWARD, record.site, detail, nan, half=half)
            return blame, earlier and earlier.site
        return None

    def after_backward(self, backward: Backward) -> None:
        if backward.error is not None or (self.first and not self.first.meant):
            return
        progress, site = backward.progress, backward.site
        outputs, scaled = backward.call.outputs, backward.graph.scaled
        for loss in tensors_in(outputs)[:1] if not scaled else ():
            self.trends.lost(loss, site.lines, self.ledger.steps)
        blame = next((b for b in map(self.blames.get, outputs) if b), None)
        losses = (t for t in outputs if isinstance(t, Tensor) and t.numel() == 1)
        lost = not all(map(memory.is_finite, losses))
        other, self.mendable = None, None
        if lost and blame is None:
            detail = "The loss is not finite. That began out of sight."
            blame = Blame(Cause.FORWARD, site, detail, nan=True)
        elif not lost:
            pairs = _gradients(backward) if progress.non_finite_nodes else []
            bad = [t for t, g in pairs if g is not None and not memory.is_finite(g)]
            blame, other = (bad and self._in_backward(progress, bad)) or (None, None)
        self.overflows = self.overflows + 1 if blame else 0
        if blame is None:
            return
        may_overflow = scaled and self.overflows < _MOST_OVERFLOWS
        if may_overflow and (blame.half or not blame.nan) and not lost:
            return
        at = self.ledger.optimizer_site if blame.cause in (Cause.DIVERGED, Cause.UPDATE) else None
        detail = f"At step {self.ledger.steps + 1}: {blame.detail}"
        claim = self.claim(blame.cause, detail, at or blame.site, meant=may_overflow and blame.half)
        self.first = claim.with_places(origin=blame.site, used=other, backward=site)
        may_be_mended = blame.overflow if scaled else not lost
        self.mendable = self.first if may_be_mended else None

    def before_step(self, step: Step) -> None:
        """Every optimizer that steps on those gradients must find them finite."""
        if self.mendable:
            gradients = [p.grad for p in step.parameters if p.grad is not None]
            if not all(map(memory.is_finite, gradients)):
                self.first, self.mendable = self.mendable, None
            elif gradients:
                detail = f"{self.mendable.detail} The gradients were finite again at the next step."
                self.first = self.mendable._replace(meant=True, detail=detail)

    def wants_more(self) -> Wish | None:
        heading = "" if self.first else self.trends.heading(self.ledger.steps)
        warning = f"Later steps, although {heading}, which may end in a NaN. Raise --steps."
        return Wish(warning) if heading else None

    def found(self, ending: Ending) -> Iterable[Claim]:
        return [self.first] if self.first else []

    def follows(self, claim: Claim, certain: Sequence[Claim]) -> bool:
        """Gradients that are stepped on, but not as they were computed, make training diverge."""
        misused = any(other.kind is Kind.MISUSED and other.cause != "no-step" for other in certain)
        return misused and claim.cause is Cause.DIVERGED and not claim.meant
