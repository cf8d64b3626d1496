"""Whether two answers are further apart than rounding explains. Needs no torch.

Each kind of comparison has its bounds here. An epsilon is that of the coarsest dtype in use.
"""

from __future__ import annotations

from typing import Callable, NamedTuple

from gradmatrix.worker.case.tolerances import precision

HALF, DOUBLE = 1e-4, 1e-9
"""An epsilon above the first is of half precision, and one below the second is of float64."""
_RESIDUE = 16
"""How many roundings of its terms may be left of a sum that should cancel."""


def epsilon_of(dtype: object) -> float:
    """The epsilon of one of torch's dtypes, or of its name. An integer counts as float64."""
    return precision(str(dtype).rpartition(".")[2]).epsilon


class ByPrecision(NamedTuple):
    """A number for each precision. Calling it with an epsilon chooses one."""

    float64: float
    float32: float
    float16: float
    bfloat16: float

    def __call__(self, epsilon: float) -> float:
        return self[sum(epsilon > limit for limit in (DOUBLE, HALF, epsilon_of("float16")))]


class Referee(NamedTuple):
    """The bounds for one kind of comparison.

    A gap is a fault if it is more than a share of the answer's size, and also several times the
    *noise*, which is how far the answer moves when the inputs are nudged as rounding would.
    """

    share: ByPrecision
    margin: float
    """How many times the noise a gap may be."""
    roundings: ByPrecision = ByPrecision(1, 1, 1, 1)
    """How many epsilons the inputs are nudged by. Half precision needs few, since its kernels
    mostly add up in float32."""
    floor: ByPrecision = ByPrecision(0, 0, 0, 0)
    """The share of its terms that may be left of an answer in which they cancel."""

    def nudge(self, epsilon: float) -> float:
        return epsilon * self.roundings(epsilon)

    def allowed(self, size: float, epsilon: float, terms: float = 0) -> float:
        """The gap that is no fault however small the noise is."""
        return self.share(epsilon) * size + self.floor(epsilon) * terms

    def is_noise(self, gap: float, noise: float) -> bool:
        return not gap > self.margin * noise

    def is_fault(
        self, gap: float, size: float, epsilon: float, noise: Callable[[], float] = float
    ) -> bool:
        """`noise` is costly, and is asked for only if the gap is more than the share."""
        return gap > self.allowed(size, epsilon) and not self.is_noise(gap, noise())


AGAINST_TWIN = Referee(
    share=ByPrecision(1e-6, 2e-3, 0.05, 0.1),
    margin=4,
    roundings=ByPrecision(32, 32, 2, 2),
    floor=ByPrecision(1e-10, 1e-5, 0.004, 0.03),
)
"""A probe of the sweep against its twin. Its tensors are small, so gaps and sizes are those of the
largest element. The other referees take Euclidean norms of a script's own values."""
AGAINST_FLOAT64 = Referee(share=ByPrecision(0.01, 0.01, 0.2, 0.2), margin=16)
"""A call in its own precision against the same call in float64, where it may lose some digits."""
BETWEEN_RELEASES = Referee(share=ByPrecision(1e-8, 1e-3, 0.09, 0.09), margin=16)
"""A call on one release or device against the same call on another."""
AGAINST_EAGER = Referee(
    share=ByPrecision(1e-3, 1e-3, 0.05, 0.05), margin=4, roundings=ByPrecision(32, 32, 1, 1)
)
"""A compiled graph against its operations one by one. A graph rounds many times."""


def is_residue(gap: float, exact: float, terms: float, epsilon: float) -> bool:
    """Whether the true answer is zero, and the gap is what rounding left of terms that cancel."""
    return exact <= 1e-8 * terms and gap <= _RESIDUE * epsilon * terms
