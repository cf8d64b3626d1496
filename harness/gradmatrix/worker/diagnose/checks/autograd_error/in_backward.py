"""The cause of an error that a backward call raised."""

from __future__ import annotations

import re

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, source
from gradmatrix.worker.diagnose.check import Backward, Check
from gradmatrix.worker.diagnose.checks.autograd_error.causes import OF_AUTOGRAD, Cause
from gradmatrix.worker.diagnose.claims import Claim
from gradmatrix.worker.diagnose.collectives import DDP
from gradmatrix.worker.diagnose.cuts import Cause as CutCause
from gradmatrix.worker.diagnose.cuts import Cut
from gradmatrix.worker.diagnose.findings import Kind
from gradmatrix.worker.diagnose.raised import site_of
from gradmatrix.worker.diagnose.reach import Reach, reach
from gradmatrix.worker.diagnose.records import Record, record_of
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import steps
from gradmatrix.worker.observe.tensors import tensors_in

_NOT_OURS = re.compile(r"out of memory|allocate memory|Connection (closed|reset)|NCCL|[Tt]imed out")
_OF_REDUCER = re.compile(r"ready (only once|twice)|DDP|DistributedDataParallel|reducer")
_METADATA = re.compile(r"position (\d+):\s*saved metadata: (.*)\s*recomputed metadata: (.*)")
_NO_GRAPH = "The result has no graph, so there is nothing to differentiate."


class BackwardErrors:
    """Traces an error to the loss that backward was given, or to the node at which it stopped."""

    def __init__(self, check: Check) -> None:
        self.flow, self.births, self.ledger = check.flow, check.births, check.ledger
        self.claim = check.claim
        self.twice: tuple[Site, Site] | None = None
        """The last two calls that ran through one graph. DDP may raise on that a step later."""

    def note(self, backward: Backward) -> None:
        earlier = [c for c in backward.survey.earlier.values() if c.site.operation != "grad"]
        if backward.accumulates and earlier:
            self.twice = earlier[0].site, backward.site

    def cause(self, backward: Backward, error: BaseException) -> Claim | None:
        text = str(error)
        claim = self._at_the_start(backward, text)
        if claim is None and self.twice and _OF_REDUCER.search(text):
            detail = "These two backward calls ran through one forward pass of DDP."
            first, second = self.twice
            return self.claim(Cause.DDP_SPLIT, detail, second, origin=first, backward=second)
        if claim is None and not _NOT_OURS.search(text):
            claim = self._on_the_way(backward, error)
        return claim and claim.with_places(backward=backward.site)

    def _no_graph(self, loss: Tensor, site: Site) -> Claim:
        weights = {p for o in self.ledger.all_optimizers() for p in steps.parameters_of(o)}
        held = sum(map(self.flow.bits.of, weights))

        def blame(cut: Cut) -> tuple[int, bool, int]:
            return bin(cut.sources & held).count("1"), cut.cause is not CutCause.FROZEN, -cut.order

        if cut := max(self.flow.cuts_of(loss), key=blame, default=None):
            return self.claim(cut.cause, _NO_GRAPH, cut.line, origin=cut.site)
        made = self.flow.made(loss)
        switch = made and source.switch(made, left_off=not torch.is_grad_enabled())
        if switch is not made:
            return self.claim(CutCause.NO_GRAD, _NO_GRAPH, switch, origin=made)
        return self.claim(Cause.CONSTANT, _NO_GRAPH, made or site, origin=made)

    def _not_scalar(self, loss: Tensor, site: Site) -> Claim:
        record = record_of(loss.grad_fn)
        # In a sum of terms, it is the one that was not reduced.
        while record and record.name.startswith("Add"):
            wide = [parent for parent in record.parents if parent.shape]
            if len(wide) != 1:
                break
            record = wide[0]
        made = record.site if record else None
        is_elsewhere = made and (made.module or made.lines[1:] != site.lines[1:])
        at = self.births.setting(made, "reduction", "none") if is_elsewhere else site
        detail = f"The loss has the shape {list(loss.shape)}, and not one element."
        return self.claim(Cause.NOT_SCALAR, detail, at, origin=made)

    def _at_the_start(self, backward: Backward, text: str) -> Claim | None:
        call, site = backward.call, backward.site
        outputs, inputs = tensors_in(call.outputs), tensors_in(call.inputs)
        loose = [t for t in outputs if not t.requires_grad]
        if loose and "does not require grad" in text and "differentiated" not in text:
            return self._no_graph(loose[0], site)._replace(kind=Kind.CUT)
        if outputs and "only for scalar outputs" in text:
            return self._not_scalar(outputs[0], site)
        if not re.search("differentiated Tensors?|not have been used|does not require grad", text):
            return None
        whole = reach(call.outputs, ()) if inputs else backward.graph
        used = set(whole.records)
        for tensor in inputs:
            takes_part = id(tensor) in whole.leaves or record_of(memory.node(tensor)) in used
            if not (tensor.requires_grad and takes_part):
                bit = self.flow.bits.of(tensor) if tensor.requires_grad and tensor.is_leaf else 0
                cuts = [c for record in whole.records for c in record.cuts if c.sources & bit]
                cuts += [c for c in self.flow.cuts_of(tensor) if not tensor.requires_grad]
                made = cuts[0].line if cuts else self.flow.made(tensor)
                why = "took no part in the output" if tensor.requires_grad else "needs no gradient"
                detail = f"A gradient was asked for a tensor that {why}."
                at = made if made and (cuts or not isinstance(tensor, torch.nn.Parameter)) else site
                return self.claim(Cause.NOT_IN_GRAPH, detail, at, tensors=[tensor], origin=made)
        return None

    def _on_the_way(self, backward: Backward, error: BaseException) -> Claim | None:
        progress, graph, site = backward.progress, backward.graph, backward.site
        text, record, raised = str(error), progress.failing(error), site_of(error)
        if "ready only once" in text or "ready twice" in text:
            ddp = next(iter(steps.instances(DDP)), None)
            checkpoints = (r.site for r in graph.records if r.name.startswith("CheckpointFunction"))
            again = next(checkpoints, None)
            at = self.births.site(ddp) if getattr(ddp, "find_unused_parameters", False) else again
            detail = "DistributedDataParallel met the gradient of one parameter twice in one pass."
            return self.claim(Cause.DDP_TWICE, detail, at or site, origin=again)
        if "CheckpointError" in type(error).__name__ or "torch.utils.checkpoint" in text:
            return self._recomputed(graph, record, text, site)
        function = progress.functions.get(record) if record else None
        if record and function and not function.__module__.startswith("torch."):
            at = raised if raised.lines else source.of_backward(function)
            detail = (
                f"The `backward` of {function.__name__} failed, or did not return one fitting "
                "gradient for each input."
            )
            return self.claim(Cause.FUNCTION, detail, at or record.site, origin=record.site)
        if raised.lines and not OF_AUTOGRAD.search(text):
            # A hook of the script's own has failed.
            return None
        if record is None:
            return self.claim(Cause.UNTRACED, "", site)
        if (wide := record.wide) and re.search("Double|double", text):
            detail = "A float64 tensor met a float32 one."
            return self.claim(Cause.MIXED_DTYPES, detail, wide, origin=wide, used=record.site)
        is_lacking = re.search("not implemented|differentiate twice", text)
        cause = Cause.NO_DERIVATIVE if is_lacking else Cause.UNTRACED
        detail = f"Backward stopped in the derivative of {record.site.operation}."
        return self.claim(cause, detail, record.site, origin=record.site)

    def _recomputed(self, graph: Reach, failing: Record | None, text: str, site: Site) -> Claim:
        found = _METADATA.search(text)
        record, detail = failing, "The checkpoint's second run did not do what its first had done."
        if found and failing:
            own, position = failing.checkpoint, int(found[1])
            later = (
                r
                for r in reversed(graph.records)
                if own and r.checkpoint and r.checkpoint[0] is own[0] and r.checkpoint[1] > position
            )
            record = next(later, failing)
            first, second = (
                re.sub(r"torch\.Size|, 'device.*|[{}'()]", "", each) for each in found.groups()[1:]
            )
            detail = f"This line saved a tensor of {first}, and on its second run one of {second}."
        made = record.site if record else None
        if "use_reentrant=True" in text or "incompatible with" in text:
            return self.claim(Cause.UNTRACED, "", made or site)
        return self.claim(Cause.RECOMPUTED, detail, made or site, origin=made)
