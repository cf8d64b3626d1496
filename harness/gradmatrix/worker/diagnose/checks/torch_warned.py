"""torch's own warnings about training, which scripts often filter out or scroll past."""

from __future__ import annotations

import re
import warnings
from typing import Any, ClassVar, Iterable, Sequence

from gradmatrix.worker.diagnose import sites
from gradmatrix.worker.diagnose.check import Backward, Check, Concern
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.spies import Call, Spy
from gradmatrix.worker.diagnose.text import clipped

_OF_TRAINING = re.compile(
    r"grad|backward|optimizer|scheduler|learning rate|target size|softmax|dropout|batchmean|"
    r"duplicate parameters|degrees of freedom|reentrant",
    re.IGNORECASE,
)
_HARMLESS = re.compile(r"deprecated|performance|Profiler|CUDA is not available|has been overridden")
_ORDER = "`lr_scheduler.step()` before `optimizer.step()`"
_DUPLICATES = "duplicate parameters"
_LONGEST = 300


class Cause(Causes):
    """The warnings that always mean a mistake, and the rest."""

    SCHEDULER = (
        "scheduler-first",
        "scheduler_before_optimizer",
        "Call `scheduler.step()` after `optimizer.step()`, or the first learning rate is skipped.",
    )
    DUPLICATES = (
        "listed-twice",
        "shared_parameter_listed_twice",
        "Give each parameter to the optimizer once. One that is listed twice is stepped twice.",
    )
    OTHER = ("warning", None, "Do as the warning says.")


class TorchWarned(Check):
    """Hears torch's Python warnings whatever the filters are, and any other that is shown."""

    concern = Concern.VALUES
    wording = Wording(
        "torch warned about this line", "torch's own warnings", silence="only warned."
    )
    planted: ClassVar = {"torch's warnings": "torch.optim.SGD([weight, weight], lr=0.1)"}
    rehearsed = False  # Making an optimizer imports the compiler.

    def prepare(self) -> None:
        self.is_scaled = False

    def spies(self) -> Iterable[Spy]:
        return [Spy(warnings, "_showwarnmsg", self._shown)]

    def warned(self, message: Any, category: Any) -> None:
        text = " ".join(str(message).partition("(Triggered internally")[0].split())
        stale = issubclass(category or UserWarning, (DeprecationWarning, FutureWarning))
        if stale or not _OF_TRAINING.search(text) or _HARMLESS.search(text):
            return
        site = sites.capture("")
        known = {_ORDER: Cause.SCHEDULER, _DUPLICATES: Cause.DUPLICATES}
        cause = next((each for words, each in known.items() if words in text), Cause.OTHER)
        # A GradScaler skips its first steps, and a library may wind a scheduler forward.
        excused = cause is Cause.SCHEDULER and (self.is_scaled or site.library is not None)
        detail = f"torch warned: {clipped(text, _LONGEST)}"
        claim = self.claim(cause, detail, site, meant=cause is Cause.OTHER or excused)
        if site.lines:
            self.claims.setdefault((text[:40], site.lines[:1]), claim)

    def _shown(self, call: Call) -> None:
        shown = call.args[0]
        if "Triggered internally" in str(shown.message):
            self.warned(shown.message, shown.category)

    def before_backward(self, backward: Backward) -> None:
        self.is_scaled |= backward.graph.scaled

    def follows(self, claim: Claim, certain: Sequence[Claim]) -> bool:
        """A check that knows the cause says it better."""
        places = (site for c in certain if c.kind is not self.kind for site in c.places.values())
        return any(site and site.lines[:1] == claim.line for site in places)
