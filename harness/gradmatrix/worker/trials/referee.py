"""Whether two answers on a script's own values are further apart than rounding explains.

Both sides import this, so it needs no torch. Distances and sizes are Euclidean norms, and an
epsilon is that of the coarsest dtype that took part.
"""

from __future__ import annotations

from typing import Callable, NamedTuple

HALF, DOUBLE = 1e-4, 1e-9
"""An epsilon above the first is of half precision, and one below the second is of float64."""
_RESIDUE = 16
"""How many roundings of its terms may be left of a sum that should cancel."""


class Referee(NamedTuple):
    """The bounds for one kind of comparison.

    A gap is a fault if it is more than a share of the answer's size, and also several times the
    *noise*, which is how far the answer moves when the inputs are nudged as rounding would.
    """

    shares: tuple[float, float, float]
    """The shares for float64, for float32 and for half precision."""
    nudge_in_float32: float
    """How many epsilons the inputs are moved by. In half precision that is always one, since
    those kernels mostly add up in float32."""
    margin: float
    """How many times the noise a gap may be."""

    def share(self, epsilon: float) -> float:
        return self.shares[(epsilon > DOUBLE) + (epsilon > HALF)]

    def nudge(self, epsilon: float) -> float:
        return epsilon * (1 if epsilon > HALF else self.nudge_in_float32)

    def is_fault(
        self, gap: float, size: float, epsilon: float, noise: Callable[[], float] = float
    ) -> bool:
        """`noise` is costly, and is asked for only if the gap is more than the share."""
        return gap > self.share(epsilon) * size and gap > self.margin * noise()


AGAINST_FLOAT64 = Referee((0.01, 0.01, 0.2), 1, 16)
"""A call in its own precision against the same call in float64, where it may lose some digits."""
BETWEEN_RELEASES = Referee((1e-8, 1e-3, 0.09), 1, 16)
"""A call on one release or device against the same call on another."""
AGAINST_EAGER = Referee((1e-3, 1e-3, 0.05), 32, 4)
"""A compiled graph against its operations one by one. A graph rounds many times."""


def is_residue(gap: float, exact: float, terms: float, epsilon: float) -> bool:
    """Whether the true answer is zero, and the gap is what rounding left of terms that cancel."""
    return exact <= 1e-8 * terms and gap <= _RESIDUE * epsilon * terms
