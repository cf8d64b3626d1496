"""Bisecting a range of releases, and saying what was found, tried and assumed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from packaging.version import Version

from gradmatrix.errors import GradmatrixError, UnavailableError
from gradmatrix.files import some
from gradmatrix.releases import listing, store, table
from gradmatrix.releases.selection import Choice
from gradmatrix.report.evidence import counted
from gradmatrix.runner import targets
from gradmatrix.runner.request import Request
from gradmatrix.runner.supply import Progress
from gradmatrix.runner.targets import Target
from gradmatrix.tools.bisect.search import Change, Search
from gradmatrix.tools.bisect.subjects import Seen, Subject


@dataclass(frozen=True)
class Answer:
    """What `bisect` found, as lines of text and as JSON fields."""

    lines: list[str]
    fields: dict[str, Any]
    complete: bool
    """False if a release that matters could not be tried."""


def releases_of(request: Request) -> list[Version]:
    """The two ends of `--torch`, and the newest patch of each minor release between them."""
    start, dots, stop = (request.torch or "..").partition("..")
    if not dots or "," in start + stop or ".." in stop or "all" in (start, stop):
        raise GradmatrixError("bisect takes one range, such as --torch 1.13..2.8.")
    ends = (start.strip() or str(table.OLDEST), stop.strip() or "latest")
    old, new = (targets.choices(end, request.index)[0].release.version for end in ends)
    if old >= new:
        raise GradmatrixError(
            f"the range must run from an older release to a newer, and {old}..{new} does not."
        )
    return [old, *(r.version for r in table.newest_patches() if old < r.version < new), new]


def _verdicts(seen: Seen, names: Collection[str]) -> str:
    listed = [(name, verdict) for name, verdict in seen.verdicts.items() if name in names]
    if len(seen.verdicts) == 1 and listed:
        return str(listed[0][1])
    return ", ".join(f"{name} {verdict}" for name, verdict in listed) or "skipped"


def _found(name: str, same: Seen, changed: Seen, change: Change) -> Iterator[str]:
    yield f"{name} is the same up to torch {same.torch}, and changes in {changed.torch}."
    for variant in change.between(same, changed):
        then, now = same.verdicts[variant], changed.verdicts[variant]
        detail = changed.details[variant] or same.details[variant]
        said = f"{then} -> {now}" if then is not now else f"another gradient, and still {now}"
        yield f"  {variant}: {said}" + f" ({detail})" * bool(detail)


def _later(known: Sequence[Seen], changed: Seen, change: Change) -> Iterator[str]:
    told = [each for each in known if each.torch >= changed.torch and change.can_tell(each)]
    for one, other in pairwise(told):
        if names := change.between(one, other):
            yield (
                f"It changes again after {one.torch} and by {other.torch}: "
                f"{_verdicts(one, names)} -> {_verdicts(other, names)}."
            )


def _assumed(search: Search, releases: Sequence[Version], until: Version) -> Iterator[str]:
    if untried := [str(each) for each in releases if each < until and each not in search.known]:
        yield (
            f"Assumed: it does not change and change back in {some(untried, 30)}, which "
            f"{'were' if untried[1:] else 'was'} not tried."
        )
    yield "Assumed: it does not change and change back within the patches that were not tried."
    if any(each in search.published for each in releases):
        yield "Assumed: the published results hold on this machine. --no-cache measures them again."


def _answer(name: str, search: Search, releases: Sequence[Version], doubts: list[str]) -> Answer:
    """Run the search, during which `doubts` may grow, and say what came of it."""
    same, changed, change = search.run(releases)
    known = list(search.known.values())
    oldest = next(each for each in known if each.verdicts)
    gap = [each for each in known if changed and same.torch < each.torch < changed.torch]
    if changed:
        lines = [*_found(name, same, changed, change), *_later(known, changed, change)]
    else:
        said = _verdicts(same, same.verdicts)
        lines = [f"No change was found: {name} is {said} on torch {oldest.torch} and {same.torch}."]
    if oldest is not known[0]:
        lines.append(f"The search starts at {oldest.torch}, since {known[0].torch} cannot run it.")
    missed = [
        s for s in known if s in gap or (s.unavailable and (not changed or s.torch < oldest.torch))
    ]
    doubts += [f"Torch {s.torch} may matter, and was not measured: {s.why_not}" for s in missed]
    if changed and not (changed.torch.micro or changed.torch.dev or same.torch.dev or doubts):
        lines.append("The index has no nightly between them. --nightly-index names one that has.")
    tried = ", ".join(f"{t} ({_verdicts(s, change.variants)})" for t, s in search.tried.items())
    installs = counted(len(search.installed), "install")
    lines += [*doubts, f"Tried, with {installs}: {tried or 'no release'}."]
    if search.published:
        lines.append(f"Published results stood for {counted(len(search.published), 'release')}.")
    assumed = list(_assumed(search, releases, (changed or same).torch))
    fields = {
        "subject": name,
        "last_same": str(same.torch),
        "first_changed": changed and str(changed.torch),
        "changed": change.between(same, changed) if changed else [],
        "tried": list(map(str, search.tried)),
        "installed": list(map(str, search.installed)),
        "releases": [
            {
                "torch": str(seen.torch),
                "published": seen.torch in search.published,
                "verdicts": seen.verdicts,
                "why_not": seen.why_not,
            }
            for seen in known
        ],
        "assumed": assumed,
        "unchecked": doubts,
    }
    return Answer([*lines, *assumed], fields, not doubts)


def bisect(
    subject: Subject,
    wanted: Sequence[Version],
    request: Request,
    nightly_index: str | None,
    progress: Progress,
) -> Answer:
    releases = [each for each in wanted if subject.can_run(each)]
    if len(releases) < 2:
        raise GradmatrixError(
            f"{subject.name} can run on fewer than two releases from {wanted[0]} to {wanted[-1]}. "
            "Give a wider range with --torch."
        )
    nightly = (
        replace(request, index_url=nightly_index, torch_backend=None) if nightly_index else request
    )
    doubts: list[str] = []

    def target(torch: Version) -> Target:
        index = (nightly if torch.is_devrelease else request).index
        return targets.of_release(Choice(table.find(torch), named=True), index)

    def measure(torch: Version) -> Seen:
        seen = subject.measure(target(torch), nightly if torch.is_devrelease else request, progress)
        said = _verdicts(seen, seen.verdicts) + f" ({seen.why_not})" * bool(seen.why_not)
        progress.say(f"[{len(search.tried) + 1}] torch {torch}: {said}")
        return seen

    def finer(low: Version, high: Version, known: Collection[Version]) -> Version | None:
        try:
            found = listing.patch_between(low, high, known, request.index)
            return found or listing.nightly_between(low, high, known, nightly.index)
        except UnavailableError as error:
            doubts.append(f"What lies between {low} and {high} was not tried: {error}")
            return None

    inside = {t: seen for t, seen in subject.published.items() if releases[0] <= t <= releases[-1]}
    search = Search(
        {} if request.no_cache else inside, lambda t: store.has(target(t).name), measure, finer
    )
    return _answer(subject.name, search, releases, doubts)
