"""The script asks for a `.grad`, and gets None."""

from __future__ import annotations

from typing import ClassVar, Iterator

from torch import Tensor

from gradmatrix.worker.diagnose import raised, sites, source
from gradmatrix.worker.diagnose.check import Check, Concern, Ending
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.records import record_of


class Cause(Causes):
    """Why a tensor has no `.grad`."""

    NOT_A_LEAF = (
        "not-a-leaf",
        "input_to_nonleaf",
        "Call `requires_grad_()` or `nn.Parameter` last, after any `.to()`, `.view()` or "
        "arithmetic. To read the gradient of a result, call its `retain_grad()` before backward.",
    )
    NOT_REACHED = (
        "not-reached",
        "input_grad_not_requested",
        "Read `.grad` after backward and before `zero_grad`, of a tensor that needs a gradient "
        "and takes part in the loss.",
    )


class GradIsNone(Check):
    """Says why a `.grad` that the script read was None, if that was a mistake."""

    concern = Concern.VALUES
    wording = Wording(
        "A gradient that the script reads is None", "that each gradient which is read exists"
    )
    planted: ClassVar = {
        "Gradients that are read and are None": """
            hidden = weight + 1
            backward(hidden.sum())
            gradient = hidden.grad
        """
    }

    def prepare(self) -> None:
        self.latest: Claim | None = None
        """It counts only if the script then fails on that line: testing for None is normal."""

    def gradient_missing(self, tensor: Tensor) -> None:
        site, made = sites.capture(".grad"), self.flow.made(tensor)
        record = record_of(tensor.grad_fn)
        if tensor.grad_fn is not None and not getattr(tensor, "retains_grad", False):
            detail = "`.grad` is None, since this tensor is a result of an operation, and no leaf."
            self.latest = self.claim(Cause.NOT_A_LEAF, detail, made or site, origin=made, used=site)
            if record is not None and record.last is not None:
                self.claims.add(site.lines[:1], self.latest)
            return
        bit = self.flow.bits.of(tensor) if tensor.requires_grad and tensor.is_leaf else 0
        cuts = [*self.flow.cuts_of(tensor), *self.flow.behind_losses(bit)]
        if not tensor.requires_grad:
            detail = "`.grad` is None, since this tensor needs no gradient."
            at = cuts[0].line if cuts else made
        elif cuts and not self.ledger.accounts.get(tensor):
            detail = "`.grad` is None, since the graph was cut on the way to the loss."
            at = cuts[-1].line
        else:
            detail = "`.grad` is None: it was cleared, or no backward call has reached it yet."
            at = site
        self.latest = self.claim(Cause.NOT_REACHED, detail, at or site, origin=at, used=site)

    def found(self, ending: Ending) -> Iterator[Claim]:
        read = self.latest and self.latest.places["used"]
        for error in ending.errors:
            site = raised.site_of(error)
            failed_on_it = read and read.lines and source.feeds(read.lines, site.lines)
            if self.latest and failed_on_it and "NoneType" in str(error):
                yield self.latest.with_places(failed=site)._replace(error=str(error))
                break
        yield from self.claims.values()
