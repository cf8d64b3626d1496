"""Asking the index which patches and nightlies lie between two releases."""

from __future__ import annotations

from collections.abc import Collection

from packaging.version import Version

from gradmatrix.errors import UnavailableError
from gradmatrix.releases import resolve, table, uv


def _end_of(
    bounds: str, without: Collection[Version], which: str, like: Version, index: uv.Index
) -> Version | None:
    """The `lowest` or the `highest` version within these bounds, for the Pythons of `like`."""
    options = [*resolve.universal(min(table.find(like).pythons)), "--no-deps"]
    options += ["--resolution", which, "--prerelease", "allow" if "dev" in bounds else "disallow"]
    wanted = ",".join([f"torch{bounds}", *(f"!={each}" for each in without)])
    try:
        package = resolve.lock([wanted], options, index)[0]
    except uv.UvError as error:
        if "No solution" in str(error):
            return None
        raise UnavailableError(f"the package index could not be asked ({error}).") from error
    return Version(Version(package["version"]).public)


def patch_between(
    low: Version, high: Version, without: Collection[Version], index: uv.Index
) -> Version | None:
    """The oldest, since most changes come with the first release of a minor."""
    if low.is_devrelease or high.is_devrelease:
        return None
    return _end_of(f">{low},<{high}", without, "lowest", high, index)


def _day(nightly: Version) -> int:
    """Counted as if every month had 32 days, which keeps the days in order."""
    date = nightly.dev or 0
    return (date // 10000 * 13 + date // 100 % 100) * 32 + date % 100


def nightly_between(
    low: Version, high: Version, without: Collection[Version], index: uv.Index
) -> Version | None:
    """The one in the middle. A patch is made on a branch of its own, so no nightly leads to it."""
    if high.micro:
        return None
    start = f">{low}" if low.is_devrelease else f">={high.base_version}.dev0"
    stop = f"<{high}" if high.is_devrelease else f"<={high}.dev99999999"
    first = _end_of(f"{start},{stop}", without, "lowest", high, index)
    last = first and _end_of(f"{start},{stop}", without, "highest", high, index)
    if not (first and last):
        return None
    months, day = divmod((_day(first) + _day(last)) // 2, 32)
    middle = f"{last.base_version}.dev{months // 13}{months % 13:02}{day:02}"
    return _end_of(f"{start},<={middle},{stop}", without, "highest", high, index) or first
