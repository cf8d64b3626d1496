"""A loss is not also the gradient that its backward call starts from."""

from __future__ import annotations

from typing import ClassVar, Iterator

import torch

from gradmatrix.worker.diagnose import memory
from gradmatrix.worker.diagnose.check import Backward, Check, Concern, Ending, Step
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording

_DETAIL = (
    "The loss is passed to its own backward call, which multiplies every gradient by its value."
)


class Cause(Causes):
    """There is one cause: `loss.backward(loss)`, also with a detached loss as the argument."""

    OWN_GRADIENT = (
        "own-gradient",
        "backward_given_the_loss",
        "Call `loss.backward()`, or `loss.mean().backward()` if it has an element for each sample.",
    )


class LossWeightsItself(Check):
    """Only a note for a feature map, as in DeepDream, or where no optimizer takes a step."""

    concern = Concern.VALUES
    wording = Wording("The gradients are multiplied by the loss", "the argument of backward")
    planted: ClassVar = {
        "A loss that is passed to its own backward": """
            loss = weight.sum()
            backward(loss, loss)
            SGD([weight], lr=0.1).step()
        """
    }

    def prepare(self) -> None:
        self.trains = False

    def before_backward(self, backward: Backward) -> None:
        pairs = zip(backward.call.outputs, backward.call.arriving) if backward.accumulates else ()
        for loss, given in pairs:
            if torch.is_tensor(loss) and torch.is_tensor(given) and memory.overlap(loss, given):
                is_map = sum(size > 1 for size in loss.shape) > 1
                self.report(Cause.OWN_GRADIENT, _DETAIL, backward.site, meant=is_map)

    def after_step(self, step: Step) -> None:
        self.trains = True

    def found(self, ending: Ending) -> Iterator[Claim]:
        for claim in self.claims.values():
            yield claim._replace(meant=claim.meant or not self.trains)
