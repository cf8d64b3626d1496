"""The bounds that the manual states for a script's own values."""

import pytest

from gradmatrix.worker.case.tolerances import precision
from gradmatrix.worker.probes import referee
from gradmatrix.worker.probes.referee import AGAINST_EAGER, AGAINST_FLOAT64, BETWEEN_RELEASES


def unasked():
    raise AssertionError("a gap within the share needs no noise")


@pytest.mark.parametrize(
    ("rule", "dtype", "share"),
    [
        (AGAINST_EAGER, "float32", 0.001),
        (AGAINST_EAGER, "float16", 0.05),
        (BETWEEN_RELEASES, "float64", 1e-8),
        (BETWEEN_RELEASES, "float32", 0.001),
        (BETWEEN_RELEASES, "bfloat16", 0.09),
        (AGAINST_FLOAT64, "float32", 0.01),
        (AGAINST_FLOAT64, "bfloat16", 0.2),
    ],
)
def test_a_fault_is_more_than_the_share_and_more_than_the_noise(rule, dtype, share):
    epsilon, gap = precision(dtype).epsilon, 11 * share
    assert not rule.is_fault(9 * share, 10, epsilon, unasked)
    assert rule.is_fault(gap, 10, epsilon, lambda: gap / rule.margin / 2)
    assert not rule.is_fault(gap, 10, epsilon, lambda: gap / rule.margin * 2)


def test_only_a_true_zero_leaves_a_residue():
    epsilon = precision("float32").epsilon
    assert referee.is_residue(5 * epsilon, 0, 1, epsilon)
    assert not referee.is_residue(5 * epsilon, 1e-6, 1, epsilon)
    assert not referee.is_residue(1e-3, 0, 1, epsilon)
