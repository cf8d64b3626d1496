"""The comparison rule: each element against its own expected value. Needs numpy alone.

An element is right if it is within the tolerance, or if rounding explains the gap. How far
rounding reaches is measured by `rounding.py` wherever the verdict depends on it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradmatrix.worker.case.job import Record
from gradmatrix.worker.case.returned import CaseError, Pair, Tree, Value, pairs
from gradmatrix.worker.case.tolerances import NEGLIGIBLE, precision

SAMPLES = 4
_NEAR_MISS = 1e-3
_NO_GRADIENT = (
    "nothing was compared, since neither this variant nor `expected` has a gradient. "
    "Note that `torch.autograd.grad` returns gradients, and fills no `.grad`"
)
_MEASURED = "differs from `expected` by no more than its rounding in"


@dataclass
class Rounding:
    """What was measured of both sides' rounding. Left as it is, it allows for none."""

    noise: dict[str, Any] = field(default_factory=dict)
    """How far each element moves when every operation rounds differently, by the tensor's name."""
    dtype: str = "float64"
    """The coarsest that anything was computed in."""
    flowing: float = 1.0
    """The largest gradient inside the backward pass."""
    autocast: bool = False
    opaque: bool | None = None
    """`expected` does no arithmetic in torch, so its rounding is unknown. None if not yet run."""

    def named(self, dtype: str) -> str:
        return f"{dtype} under autocast" if self.autocast else dtype


def _largest(value: Value | None) -> float:
    return 0.0 if value is None else float(np.abs(value.array).max(initial=0))


def _dtype(got: Value | None, expected: Value | None) -> str:
    return (got and got.dtype) or (expected and expected.dtype) or "float64"


def _last_digit(expected: Value) -> float:
    """Half a unit of the last decimal, if the values look copied from a printout; else 0."""
    array, slack = np.abs(expected.array.real), 2 * precision(expected.dtype).epsilon
    longer = np.zeros(array.shape, bool)
    for decimals in range(2, 9):
        rest = np.abs(array - array.round(decimals)) > slack * array
        if not rest.any():
            has_three_digits = (array[longer] >= 10.0 ** (2 - decimals)).any()
            return 0.5 * 10.0**-decimals if has_three_digits else 0.0
        longer = rest
    return 0.0


def _allowances(
    pair: Pair, rtol: float | None, rounding: Rounding | None, largest: float
) -> dict[str, Any]:
    """How large a gap each source of rounding explains, by what a cell that needs it then says."""
    name, got, expected = pair
    assert got is not None and expected is not None
    own = precision(_dtype(got, expected))
    if rounding is None:
        guess = (own.tolerance if rtol is None else rtol) / 100 * (largest or 1)
        return {"is off only where it is small, and its rounding could not be measured": guess}
    if name not in rounding.noise:
        return {}
    coarsest = max(own, precision(rounding.dtype), precision(expected.dtype))
    tolerance = coarsest.tolerance if rtol is None else rtol
    noise = rounding.noise[name] + precision(expected.dtype).epsilon * np.abs(expected.array)
    noise = noise * coarsest.margin * max(1, tolerance / coarsest.tolerance)
    # Beyond this, a result that rounding has ruined is simply wrong.
    noise = np.minimum(noise, tolerance * max(largest, rounding.flowing))
    underflow = min(coarsest.smallest * coarsest.margin, tolerance * _largest(expected))
    how = max(rounding.dtype, _dtype(got, expected), expected.dtype or "float64", key=precision)
    found = {f"{_MEASURED} {rounding.named(how)}": noise + underflow}
    if rounding.opaque is not None:
        negligible = NEGLIGIBLE * (1 if rounding.opaque else min(1, largest))
        doubt = f"is zero where `expected` is under {NEGLIGIBLE:g}, which may be its own rounding"
        found[doubt] = np.where(np.abs(got.array) <= noise, negligible, 0)
    if rounding.opaque:
        doubt = "agrees to the last decimal that `expected` gives, which may have been rounded"
        found[doubt] = _last_digit(expected) + noise
    return found


def _rounded_error(error: float, tolerance: float) -> float:
    """Three digits, unless that would cross the tolerance. Mere rounding noise becomes zero."""
    if error <= tolerance / 100:
        return 0.0
    rounded = float(f"{min(error, 1e300):.3g}")
    return rounded if (rounded <= tolerance) == (error <= tolerance) else error


def _samples(value: Value | None, at: Any, digits: int) -> list[float | str]:
    if value is None:
        return []
    texts = [f"{number + 0:.{digits}g}" for number in value.array.ravel()[at].tolist()]
    # JSON has no NaN, infinity or complex numbers.
    return [text if "n" in text or "j" in text else float(text) for text in texts]


def _errors(
    got: Value, expected: Value, tolerance: float, allowances: dict[str, Any]
) -> tuple[Any, str]:
    """Each element's relative error, and what excused some of them, if that is worth saying."""
    gaps, sizes = np.abs(got.array - expected.array), np.abs(expected.array)
    # Against a zero, or next to one, any gap is the whole of the value.
    errors = np.where(gaps == 0, 0, gaps / np.where(sizes > 1e-6 * gaps, sizes, gaps))
    # Nothing hides in a slight gap, nor in one around an exact zero among far larger values.
    slight = (gaps <= tolerance * sizes.max(initial=0)) & ((errors <= 0.01) | (sizes == 0))
    doubt = ""
    for text, allowed in allowances.items():
        excused = (errors > tolerance) & (gaps <= allowed)
        errors = np.where(excused, 0, errors)
        doubt = text if (excused & ~(slight & text.startswith(_MEASURED))).any() else doubt
    return errors.ravel(), doubt


def _near_miss(
    got: Value, expected: Value, error: float, rounding: Rounding | None, largest: float
) -> str:
    """Why a wrong tensor might yet be right."""
    gap, own = float(np.abs(got.array - expected.array).max()), precision(_dtype(got, expected))
    if rounding is None:
        unmeasured = gap <= own.tolerance * max(1, largest)
        return "is off by little, and its rounding could not be measured" if unmeasured else ""
    if precision(rounding.dtype).tolerance > 1e-3 and gap <= _largest(expected) / 2:
        return (
            f"is off by more than the rounding measured in {rounding.named(rounding.dtype)}; "
            'if such a gap is acceptable there, set CASE["rtol"]'
        )
    if error <= 3 * own.tolerance:
        return 'is only just past the tolerance, as a very long sum can be; see CASE["rtol"]'
    if rounding.opaque and gap <= own.tolerance * largest:
        return "is off only where it is small; check that `expected` is exact there"
    if error <= _NEAR_MISS:
        return (
            f"is off by only {error:.1g} of its value. That is a near miss, which an `expected` "
            'made by finite differences can cause; if the gap is acceptable, set CASE["rtol"]'
        )
    return ""


def check(pair: Pair, rtol: float | None, rounding: Rounding | None, largest: float) -> Record:
    """The worst element's relative error, and a few values."""
    name, got, expected = pair
    present = [value.array for value in (got, expected) if value is not None]
    dtype = _dtype(got, expected)
    tolerance = precision(dtype).tolerance if rtol is None else rtol
    record: Record = {"name": name, "dtype": dtype, "tolerance": tolerance}
    if not present:
        return {**record, "error": 0.0}
    at = np.arange(min(SAMPLES, present[0].size))
    if got is None or expected is None:
        record["fault"] = "missing" if got is None else "unexpected"
    else:
        allowances = _allowances(pair, rtol, rounding, largest)
        errors, record["doubt"] = _errors(got, expected, tolerance, allowances)
        finite = np.isfinite(got.array.ravel())
        if finite.all():
            record["error"] = _rounded_error(float(errors.max(initial=0)), tolerance)
        else:
            record["fault"] = "not-finite"
        if not is_right(record):
            record["doubt"] = _near_miss(got, expected, errors.max(), rounding, largest)
            # The largest gaps among the wrong, rounded so that a last digit does not choose.
            gaps = np.abs(got.array - expected.array).ravel() * (errors > tolerance)
            worst = np.where(finite, np.minimum(gaps, 1e30), np.inf).astype(np.float32)
            at = np.sort(np.argsort(-worst, kind="stable")[:SAMPLES])
    digits = 7 if tolerance < 1e-4 else 5
    record.update(shape=list(present[-1].shape), at=at.tolist())
    record.update(got=_samples(got, at, digits), expected=_samples(expected, at, digits))
    if expected is not None:
        mean = np.abs(expected.array).sum() / max(1, expected.array.size)
        record["expected_mean"] = float(f"{mean:.7g}")
    return record


def is_right(record: Record) -> bool:
    return "error" in record and record["error"] <= record["tolerance"]


def compare(got: Tree, expected: Tree, rtol: float | None, rounding: Rounding | None) -> Record:
    """`tensors`, and a `detail` on what cannot be told from rounding.

    Without a `rounding`, a hundredth of the tolerance at the largest element stands in for it.
    """
    found = list(pairs(got, expected))
    largest = max((_largest(right) for _, _, right in found), default=0.0)
    with np.errstate(all="ignore"):
        tensors = [check(pair, rtol, rounding, largest) for pair in found]
    if all(ours is None and right is None for _, ours, right in found):
        return {"tensors": tensors, "detail": _NO_GRADIENT}
    deciding = [tensor for tensor in tensors if not is_right(tensor)]
    doubts = [f"{t['name']} {t['doubt']}" for t in deciding or tensors if t.get("doubt")]
    certain = len(doubts) < len(deciding)
    return {"tensors": tensors, "detail": "" if certain or not doubts else doubts[0]}


def all_right(compared: Record) -> bool:
    return all(map(is_right, compared["tensors"]))


def at_first_sight(got: Tree, expected: Tree, rtol: float | None) -> tuple[Record, bool]:
    """The comparison, and whether it stands only until rounding has been measured."""
    strict = compare(got, expected, rtol, Rounding())
    if all_right(strict):
        return strict, False
    guessed = compare(got, expected, rtol, None)
    if any("fault" in tensor for tensor in guessed["tensors"]):
        return guessed, False
    found = [(ours.array, right.array) for _, ours, right in pairs(got, expected) if ours and right]
    gap = max(np.abs(ours - right).max(initial=0) for ours, right in found)
    largest = max(np.abs(right).max(initial=0) for _, right in found)
    return guessed, bool(largest < 0.1 or gap < largest / 4 or all_right(guessed))


def require_repeat(first: Tree, second: Tree, rtol: float | None) -> None:
    """Threads and GPUs add in any order, so the two answers may differ by rounding."""
    try:
        tensors = compare(second, first, rtol, None)["tensors"]
        changed = [repr(tensor["name"]) for tensor in tensors if not is_right(tensor)]
    except CaseError:
        changed = ["its keys or shapes"]
    if changed:
        raise CaseError(
            f"does not repeat: a second call gave other values for {changed[0]}. Seed what it "
            "draws, as in `numpy.random.default_rng(0)`, and keep the clock out of it"
        )


def without_values(record: Record) -> Record:
    """The record of a wrong tensor without the values, which uninitialised memory makes vary."""
    if is_right(record) or record.get("fault") in ("missing", "unexpected"):
        return record
    varying = ("error", "at", "got", "expected")
    return {**{k: v for k, v in record.items() if k not in varying}, "fault": "volatile"}
