"""Each step takes the same number of backward calls."""

from __future__ import annotations

import collections
from typing import ClassVar, Hashable, Iterator

from torch import Tensor

from gradmatrix.worker.diagnose.check import Check, Concern, Ending
from gradmatrix.worker.diagnose.claims import Causes, Claim
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.ledger import BY_HAND, Account, Ledger
from gradmatrix.worker.diagnose.patience import Wish
from gradmatrix.worker.diagnose.sites import Site

_SHOWN = 12


class Cause(Causes):
    """There is one cause: the test that decides when to step."""

    IRREGULAR = (
        "irregular",
        "accumulation_condition_inverted",
        "Step when `(batch + 1) % accumulation == 0`. Without the `== 0`, the loop steps on every "
        "batch but that one.",
    )


class IrregularSteps(Check):
    """A shorter group at the end of an epoch is normal. A longer one, again and again, is not."""

    concern, relies_on = Concern.LOOP, (Ledger,)
    wording = Wording(
        "Gradients are accumulated over uneven numbers of batches", "that steps come regularly"
    )
    planted: ClassVar = {
        "Irregular steps": """
            optimizer = SGD([weight], lr=0.1)
            for batch in range(1, 12):
                backward(weight.sum())
                if batch % 4:
                    optimizer.step()
                    optimizer.zero_grad()
        """
    }

    def prepare(self) -> None:
        self.counts: dict[Hashable, tuple[Site, Site, list[int]]] = {}
        """For an optimizer and a backward line: the step, that line, and its calls in each step."""

    def gradients_applied(
        self, by: Hashable, present: list[tuple[Tensor, Account]], site: Site
    ) -> None:
        calls = max((account.fresh for _, account in present), key=len, default=[])
        for lines, count in collections.Counter(call.site.lines for call in calls).items():
            backward = next(call.site for call in calls if call.site.lines == lines)
            if by is not BY_HAND:
                self.counts.setdefault((by, lines), (site, backward, []))[2].append(count)

    def _longer(self, counts: list[int]) -> list[int]:
        """The steps that took more calls than most do."""
        (usual, often), *_ = collections.Counter(counts).most_common(1)
        return [n for n, each in enumerate(counts) if each > usual and 2 * often > len(counts)]

    def wants_more(self) -> Wish | None:
        lone = (self._longer(counts) for _, _, counts in self.counts.values() if len(counts) < 40)
        return Wish() if any(len(longer) == 1 for longer in lone) else None

    def found(self, ending: Ending) -> Iterator[Claim]:
        for step, backward, counts in self.counts.values():
            longer = self._longer(counts)
            gaps = {later - earlier for earlier, later in zip(longer, longer[1:])}
            # A schedule that accumulates more and more has its longer steps in a row.
            if gaps and min(gaps) > 1:
                listed = ", ".join(map(str, counts[:_SHOWN]))
                detail = f"The numbers of backward calls for each step were {listed}."
                meant = min(counts) > 1 or counts.count(1) < len(counts) - len(longer)
                yield self.claim(
                    Cause.IRREGULAR, detail, step, meant=meant, backward=backward, step=step
                )
