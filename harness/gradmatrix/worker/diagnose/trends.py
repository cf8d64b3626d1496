"""Noticing values that are heading for overflow, or for the zero at which a logarithm fails."""

from __future__ import annotations

import math
from pathlib import Path

from torch import Tensor

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.sites import Lines

_EXTREME, _GROWTH, _RECENT, _SPAN = 2.0, 0.5, 3, 16
"""The first two are in powers of ten, and the others in steps."""


class Trends:
    """Keeps for each risky line and each step how many powers of ten its worst value is from 1."""

    def __init__(self) -> None:
        self.series: dict[tuple[Lines, str], dict[int, float]] = {}

    def _add(self, lines: Lines, what: str, step: int, powers: float) -> None:
        own = self.series.setdefault((lines[:1], what), {})
        own[step] = max(own.get(step, powers), powers)

    def computed(self, operation: Operation, inputs: list[Tensor], step: int) -> None:
        if operation.stem not in ("log", "log2", "log10", "exp") or not inputs[0].requires_grad:
            return
        values = inputs[0].detach()
        if not memory.is_readable(values) or values.is_complex() or not values.numel():
            return
        lines = sites.running_line()
        if operation.stem == "exp":
            powers = float(values.float().max()) / math.log(10)
            self._add(lines, "the input of exp is growing", step, powers)
        elif (least := float(values.float().min())) > 0:
            self._add(lines, "the input of log is falling towards 0", step, -math.log10(least))

    def lost(self, loss: Tensor, lines: Lines, step: int) -> None:
        if loss.numel() == 1 and 0 < (size := memory.total(loss)) < math.inf:
            self._add(lines, "the loss is growing", step, math.log10(size))

    def heading(self, step: int) -> str:
        """What is extreme and still getting worse, if anything is."""
        for (lines, what), own in self.series.items():
            recent = [each for n, each in own.items() if n >= step - _RECENT]
            earlier = [each for n, each in own.items() if step - _SPAN <= n < step - _RECENT]
            if recent and earlier and max(recent) > max(_EXTREME, max(earlier[:_RECENT]) + _GROWTH):
                where = "".join(f"at {Path(file).name}:{line} " for file, line in lines)
                return f"{where}{what}"
        return ""
