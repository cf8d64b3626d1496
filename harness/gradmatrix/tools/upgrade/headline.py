"""The few lines that begin the answer: what changes, what was checked, and what was not."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from gradmatrix.files import some
from gradmatrix.report.evidence import counted
from gradmatrix.results.changes import REGRESSIONS
from gradmatrix.sizes import format_size
from gradmatrix.tools.upgrade.review import Reach, Review
from gradmatrix.tools.upgrade.rows import calls
from gradmatrix.tools.upgrade.script.check import Check
from gradmatrix.tools.upgrade.script.regions import place_of
from gradmatrix.worker.script.unchecked import grouped

_MOST_NAMED = 5


def _known(review: Review, reach: Reach) -> list[str]:
    """The cases and operators, the worst first."""
    found = (change for change in review.catalogue if review.reach(change) is reach)
    ranked = sorted(found, key=lambda change: change.group.rank)
    return list(dict.fromkeys(change.case for change in ranked))


def _applying(review: Review, code: str) -> str:
    likely = _known(review, Reach.ALL)
    less = len(set(_known(review, Reach.PART)) - set(likely))
    said = f"No known change was found in {code}"
    if likely:
        names = some(likely, _MOST_NAMED)
        said = f"{counted(len(likely), 'known change')} may apply to {code}: {names}"
    return said + (f". {less} {'is' if less == 1 else 'are'} less likely." if less else ".")


def _compared(review: Review) -> str:
    found = review.comparison
    cases = {pair.case for pair in (*found.failing_on_both, *found.unchanged)}
    cases |= {change.case for change in found.changes}
    return f"{counted(len(cases), 'case')} and {counted(review.operators.compared, 'operator')}"


def _of_script(review: Review, check: Check) -> Iterator[str]:
    recording, name = check.recording, check.recording.script.name
    if check.start.failure:
        yield check.start.story + review.if_accepted(check.start)
    if recording.problem:
        yield f"This check is incomplete. {recording.problem}"
    if review.calls:
        count = len(review.calls)
        yield f"{counted(count, 'call')} of {name} {'changes' if count == 1 else 'change'}:"
        for call in review.calls[:_MOST_NAMED]:
            yield f"  {calls.where(call.probe.origin.place)}: {calls.story(review, call)}."
    elif check.replayed:
        yield f"No replayed call of {name} changes its gradient."
    else:
        yield f"No call of {name} could be replayed."
    for each in check.regions.both:
        place = calls.where(place_of(each))
        yield f"{place}: compiled code is wrong on both sides, so this is no change. {each.what}"
    if check.absorbed:
        absorbed = [
            f"{each.operator} at {calls.where(each.origin.place)}" for each in check.absorbed
        ]
        places = some(absorbed, _MOST_NAMED)
        yield f"The gradient differs at {places}, but only where the calls before it discard it."
    yield _applying(review, "the rest of this code")
    yield (
        f"Checked: {counted(len(check.replayed), 'derivative')} of the calls made in "
        f"{counted(recording.outcome.steps, 'step')} on torch {recording.torch}, replayed on both "
        "sides with their own values. The lines that ran were also searched for the changes "
        f"that {_compared(review)} show."
    )
    if graphs := check.regions.graphs:
        yield f"Compiled code was held to eager mode on each side, in {counted(graphs, 'graph')}."
    if not (check.start.failure or check.start.unchecked):
        yield check.start.story
    yield from _gaps(review, check)


def _gaps(review: Review, check: Check) -> Iterator[str]:
    report, script = check.recording.report, check.recording.script
    if missed := len(check.not_replayed):
        yield f"Not replayed: {counted(missed, 'call')}, listed below."
    if report.full:
        yield (
            f"The recording reached its limit of {format_size(check.recording.limit)}. "
            "Use a smaller batch, or raise --recording-limit."
        )
    yield from (f"Not checked: {each}" for each in grouped(check.unseen))
    if report.traced:
        yield "Not checked: what torch.fx would trace on another release."
    named = ["-m", script.name] if script.module else [script.name]
    command = ["gradmatrix", "compare", "--torch", f"{review.old.torch},{review.new.torch}", *named]
    # The script's arguments may hold a credential, and this text goes into a pull request.
    command += ["--", "YOUR_ARGUMENTS"] if script.args else []
    yield (
        "Not checked: later steps, and what lies between the calls, such as optimizers, hooks and "
        "the Python code of torch's modules. To measure those, if the script's packages install "
        f"on both releases, run `{shlex.join(command)}`."
    )


def lines(review: Review) -> Iterator[str]:
    if review.script:
        yield from _of_script(review, review.script)
    elif review.scan:
        yield _applying(review, "this project")
        yield (
            f"Checked: the source of {counted(review.scan.files, 'file')}, against the changes "
            f"that {_compared(review)} show."
        )
        skipped = len(review.scan.unreadable)
        unread = f"what is listed below as not scanned ({skipped}), " if skipped else ""
        yield (
            f"Not checked: {unread}the libraries that you call, and the values in your tensors. "
            "`--script FILE` measures the calls that your script really makes."
        )
    else:
        changed = {change.case for change in review.catalogue}
        worse = {change.case for change in review.catalogue if change.group in REGRESSIONS}
        yield f"Of {_compared(review)}, {len(changed)} changed, and {len(worse)} for the worse."
        yield "Your own code was not checked. To check it, add `--script FILE` or `--project DIR`."
    yield from (f"Not checked: {each}" for each in review.unconfirmed)
