"""The cause of an error that autograd raised.

It is worked out while the tensors are at hand, and is reported only if that error ends the run:
libraries catch many.
"""

from __future__ import annotations

import linecache
import re
from typing import Any, ClassVar, Iterable, Iterator, Sequence

import torch

from gradmatrix.worker.diagnose import memory, sites, source
from gradmatrix.worker.diagnose.check import Backward, Check, Concern, Ending
from gradmatrix.worker.diagnose.checks import grad_is_none, parameter_not_trained
from gradmatrix.worker.diagnose.checks.autograd_error import of_ddp
from gradmatrix.worker.diagnose.checks.autograd_error.causes import OF_AUTOGRAD, Cause
from gradmatrix.worker.diagnose.checks.autograd_error.in_backward import BackwardErrors
from gradmatrix.worker.diagnose.claims import Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.raised import frames_of, site_of
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import places, steps
from gradmatrix.worker.observe.tensors import tensors_in


def _public_contents(module: Any) -> Iterator[Any]:
    """Its public attributes, with the items of a list, tuple or dict in the place of that."""
    for value in (each for name, each in vars(module).items() if not name.startswith("_")):
        if isinstance(value, dict):
            yield from value.values()
        else:
            yield from value if isinstance(value, (list, tuple)) else [value]


class AutogradError(Check):
    """Remembers the cause of the latest error, in case that is the one which ends the run."""

    concern = Concern.GRAPH
    wording = Wording("Autograd raised an error")
    planted: ClassVar = {"The causes of autograd's errors": "weight.mul_(2)"}
    rehearsed = False  # An error cannot pass in silence.

    def prepare(self) -> None:
        self.of_backward = BackwardErrors(self)
        self.latest: Claim | None = None

    def failed(self, operation: Operation, error: BaseException) -> None:
        site = sites.capture(operation.name)
        if claim := self._of_operation(operation, site, str(error)):
            self.latest = claim.with_places(failed=site)._replace(error=str(error))

    def _of_operation(self, operation: Operation, site: Site, text: str) -> Claim | None:
        inputs = operation.inputs()
        inferred = [t for t in inputs if getattr(t, "is_inference", bool)()]
        if inferred and "nference" in text:
            made = self.flow.made(inferred[0])
            detail = "This tensor was made in inference mode, and autograd cannot use it."
            at = made and source.switch(made)
            return self.claim(Cause.INFERENCE_TENSOR, detail, at, tensors=inferred[:1], origin=made)
        graphed = next((t for t in inputs if t.requires_grad), None)
        if graphed is None or not (OF_AUTOGRAD.search(text) or "graph leaves" in text):
            return None
        made = self.flow.made(graphed)
        if "numpy()" in text:
            frame, line = next(places.user_frames(), None), site.lines[:1]
            named = [frame.f_locals.get(n) for n in source.loaded(*line[0])] if frame else []
            # Otherwise it was collected earlier, as in a list of losses.
            direct = any(t is graphed for t in named)
            direct = direct or any("numpy(" in linecache.getline(*each) for each in line)
            detail = "A tensor that is part of a graph was handed to numpy."
            return self.claim(Cause.TO_NUMPY, detail, site if direct else made, origin=made)
        if operation.name == "__deepcopy__":
            kept = self.births.kept.get(graphed) or made
            detail = "What is being copied holds a tensor that is part of a graph."
            return self.claim(Cause.KEPT_RESULT, detail, kept, origin=kept)
        if re.search("in-?place", text):
            at, leaf = self.births.setting(site, "inplace", True), "leaf" in text
            cause = Cause.LEAF_WRITE if leaf else Cause.VIEW_WRITE
            what = "leaf that needs a gradient" if leaf else "view that autograd cannot rewrite"
            detail = f"An in-place operation wrote to a {what}."
            return self.claim(cause, detail, at, tensors=[graphed], origin=made)
        return self.claim(Cause.UNTRACED, "", site, origin=made)

    def after_backward(self, backward: Backward) -> None:
        self.of_backward.note(backward)
        error = backward.error
        if error is not None and (claim := self.of_backward.cause(backward, error)):
            self.latest = claim._replace(error=str(error))

    def found(self, ending: Ending) -> Iterable[Claim]:
        for error in ending.errors:
            text, site = str(error), site_of(error)
            if self.latest and self.latest.error == text:
                return [self.latest._replace(at=self.latest.at or site)]
            if claim := of_ddp.cause(self, text, site) or self._elsewhere(error, site):
                return [claim.with_places(failed=site)._replace(at=claim.at or site, error=text)]
        return []

    def follows(self, claim: Claim, certain: Sequence[Claim]) -> bool:
        """Another check may know more about the same error."""
        return any(other is not claim and other.error == claim.error for other in certain)

    def _elsewhere(self, error: BaseException, site: Site) -> Claim | None:
        """It was raised by neither an operation nor a backward call."""
        text, frames = str(error), frames_of(error)
        variables = frames[-1][0].f_locals if frames else {}
        home = places.module_of(frames[-1][0]) if frames else ""
        in_torch = home.startswith(("torch", "gradmatrix"))
        if not in_torch and not isinstance(error, RuntimeError):
            return None
        if "non-leaf" in text:
            results = [t for t in tensors_in(variables.values()) if memory.node(t) is not None]
            made = self.flow.made(results[0]) if results else None
            detail = "This tensor is the result of an operation, and no leaf."
            return self.claim(grad_is_none.Cause.NOT_A_LEAF, detail, made, origin=made)
        if "empty parameter list" in text:
            detail, at = "The optimizer was given no parameter.", self._unregistered()
            return self.claim(parameter_not_trained.Cause.UNREGISTERED, detail, at)
        if (
            in_torch
            and not places.is_users(frames[-1][0].f_code.co_filename)
            and isinstance(error, (RuntimeError, ValueError, AssertionError))
            and OF_AUTOGRAD.search(text)
        ):
            return self.claim(Cause.UNTRACED, "", site)
        return None

    def _unregistered(self) -> Site | None:
        """Where a module was given what it does not register, such as a list of layers."""
        bare = (m for m in steps.instances(torch.nn.Module) if next(m.parameters(), None) is None)
        for item in (each for module in bare for each in _public_contents(module)):
            is_born = isinstance(item, (torch.nn.Module, torch.nn.Parameter))
            if site := self.births.kept.get(item) or (self.births.site(item) if is_born else None):
                return site
        return None
