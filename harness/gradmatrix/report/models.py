"""Which operators typical models call. `benchmarks/typical_models.py` records that."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

import msgspec

from gradmatrix.locations import REPORTS
from gradmatrix.search.operators import spelled

FILE = REPORTS / "models.json"
KINDS = {
    "transformer": "a transformer",
    "convolutional": "a convolutional net",
    "recurrent": "a recurrent net",
    "diffusion": "a diffusion model",
    "physics": "physics-informed training",
}


@cache
def _orders() -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = {}
    for kind, calls in msgspec.json.decode(FILE.read_bytes()).items():
        # The highest order stands where a function and its module are spelled alike.
        ordered = sorted(calls.items(), key=lambda each: each[1])
        found[kind] = {spelled(name): order for name, order in ordered}
    return found


def calling(operators: Collection[str], order: int) -> list[str]:
    """The kinds of model that take a derivative of this order, or a higher one, of one of them."""
    names = [spelled(name) for name in operators]
    return [k for k, calls in _orders().items() if any(calls.get(n, 0) >= order for n in names)]
