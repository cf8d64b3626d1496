"""Whether a graph's compiled answer is further from its eager one than rounding explains."""

from __future__ import annotations

import functools
from contextlib import suppress
from typing import Any, Callable, NamedTuple

import numpy as np
import torch

from gradmatrix.worker.case.tolerances import precision
from gradmatrix.worker.compiled import nodes
from gradmatrix.worker.compiled.sample import (
    GRADIENT,
    RESULT,
    Answer,
    Key,
    Sample,
    generator_states,
)
from gradmatrix.worker.observe.tensors import tensors_in
from gradmatrix.worker.probes.referee import AGAINST_EAGER, HALF
from gradmatrix.worker.probes.subject import Numbers, numbers

_NUDGES = 3


class Gap(NamedTuple):
    """How far a compiled result or gradient is from the eager one."""

    key: Key
    share: float
    """The distance, as a share of the larger one's norm."""


def _norm(array: Numbers) -> float:
    return float(np.linalg.norm(array[np.isfinite(array)]))


def _distance(got: Numbers | None, expected: Numbers | None) -> float:
    """Where the eager answer is not finite, anything goes. An absent gradient is zero."""
    if got is None or expected is None:
        zeros = np.zeros_like(expected if got is None else got)
        return _distance(zeros if got is None else got, zeros if expected is None else expected)
    if got.shape != expected.shape:
        return np.inf
    gap = float(np.linalg.norm((got - expected)[np.isfinite(expected)]))
    return gap if np.isfinite(gap) else np.inf


def _nudged(by: float, turn: int, t: torch.Tensor) -> torch.Tensor:
    """Moved as rounding would move it. Ties stay tied, and round numbers stay as they are."""
    if not t.is_floating_point() or t.layout != torch.strided:
        return t
    wide = t if t.dtype == torch.float64 else t.float()
    moved = wide * (1 + by * torch.sin(wide.abs().log() * (1e4 + 977 * turn)))
    stays = (wide * 2 == (wide * 2).round()) | ~moved.isfinite()
    return torch.where(stays, wide, moved).to(t.dtype)


def _widened(t: torch.Tensor) -> torch.Tensor:
    return t.double() if t.is_floating_point() else t.cdouble() if t.is_complex() else t


class Referee:
    """Knows one sample's eager answer. What it needs for a close look, it computes when asked."""

    def __init__(self, module: Any, sample: Sample) -> None:
        self.module, self.sample = module, sample
        self.epsilon = 0.0
        """The epsilon of the coarsest dtype in the graph."""
        self.drawing: list[Any] = []
        """The nodes that draw random numbers."""
        self._states = sample.states
        self.eager = sample.answer(nodes.eagerly(module, self._see))
        self.epsilon = self.epsilon or precision("float32").epsilon
        self.in_half = self.epsilon > HALF

    def _see(self, node: Any, value: Any) -> None:
        for t in (t for t in tensors_in([value]) if t.is_floating_point() or t.is_complex()):
            name = "bfloat16" if t.element_size() == 1 else str(t.dtype).rpartition(".")[2]
            self.epsilon = max(self.epsilon, precision(name).epsilon)
        before, self._states = self._states, generator_states()
        if not all(map(torch.equal, before, self._states)):
            self.drawing.append(node)

    def suspects(
        self, got: Answer, noise: Callable[[Key], float] = lambda key: 0.0
    ) -> dict[Key, float]:
        """The distances that are faults, given the noise of each result and gradient."""
        least = 0.03 if self.in_half else 1e-3
        sizes = {key: _norm(array) for key, array in self.eager.items()}
        arriving = [_norm(numbers(v)) for v in self.sample.incoming.values()]
        # Where the true gradient is zero, what cancels in it is as large as the other gradients.
        terms = max([0, *arriving, *(s for k, s in sizes.items() if k[0] == GRADIENT)])
        floors = {GRADIENT: least * terms, RESULT: least * 1e-2}
        found = {}
        for key in {*got, *self.eager}:
            gap = _distance(got.get(key), self.eager.get(key))
            size = max(sizes.get(key, 0), floors[key[0]])
            if AGAINST_EAGER.is_fault(gap, size, self.epsilon, functools.partial(noise, key)):
                found[key] = gap
        return found

    def _movement(self, **how: Any) -> dict[Key, float]:
        moved = self.sample.answer(nodes.eagerly(self.module), **how)
        return {key: _distance(moved.get(key), array) for key, array in self.eager.items()}

    @functools.cached_property
    def _noise(self) -> dict[Key, float]:
        """Each nudge is made both ways, so that a value beside a kink is sure to cross it."""
        by = AGAINST_EAGER.nudge(self.epsilon)
        changes = (functools.partial(_nudged, s * by, n) for n in range(_NUDGES) for s in (1, -1))
        moves = [self._movement(change=change) for change in changes]
        return {key: max(each[key] for each in moves) for key in self.eager}

    @functools.cached_property
    def _exact(self) -> Answer:
        """Empty if the graph does not run in float64, which then acquits nothing."""
        with suppress(Exception):
            return self.sample.answer(nodes.eagerly(self.module), _widened)
        return {}

    def _is_nearer(self, key: Key, got: Answer, gap: float) -> bool:
        """Whether float64 sides with the compiled answer, as after a long sum in half precision."""
        return key in self._exact and _distance(got.get(key), self._exact[key]) < gap / 2

    def drew_alike(self, got: Answer) -> bool:
        """Whether its results are far nearer to the eager ones than other draws would give."""
        others = [self._movement(seed=seed) for seed in (1, 2)]
        reach = {k: min(each[k] for each in others) for k in self.eager if k[0] == RESULT}
        moving = [_distance(got.get(k), self.eager[k]) / size for k, size in reach.items() if size]
        return max(moving, default=1) < 1e-3

    def gap(self, got: Answer) -> Gap | None:
        """The widest one that counts. A gradient's comes before a result's."""
        found = []
        for key, gap in self.suspects(got, lambda key: self._noise.get(key, 0)).items():
            if not self._is_nearer(key, got, gap):
                size = max(_norm(each[key]) for each in (got, self.eager) if key in each)
                found.append(Gap(key, gap / (size or 1)))
        return max(found, key=lambda each: (each.key[0] == GRADIENT, each.share), default=None)

    def fails(self, call: Callable[..., Any]) -> bool | None:
        """Whether this form of the graph gives a wrong answer. None if it does not run."""
        with suppress(Exception):
            return self.gap(self.sample.answer(call)) is not None
        return None
