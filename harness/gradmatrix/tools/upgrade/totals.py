"""The lines that end the answer: what was counted, and what follows from it."""

from __future__ import annotations

from collections.abc import Iterator

from gradmatrix.files import some
from gradmatrix.report.evidence import counted
from gradmatrix.results.changes import REGRESSIONS, Change, Pair
from gradmatrix.tools.upgrade.operators import Shift
from gradmatrix.tools.upgrade.review import Reach, Review
from gradmatrix.verdict import FAILING, WRONG, Verdict
from gradmatrix.worker.modes.table import EAGER
from gradmatrix.worker.script import unchecked


def why_not(pair: Pair) -> str:
    for cell in (pair.old, pair.new):
        if cell is None:
            return "not measured on one side"
        if cell.verdict in (Verdict.NOT_APPLICABLE, Verdict.NOT_RUN, Verdict.ERROR):
            return f"{cell.verdict} on {cell.torch} {cell.device}: {cell.reason}"
    return "the two sides measured different versions of the case file"


def _counts(review: Review) -> Iterator[str]:
    comparison = review.comparison
    changed = len({change.case for change in comparison.changes})
    wrong = sum(pair.verdicts[1] in WRONG for pair in comparison.failing_on_both)
    born = sum(pair.verdicts[1] in FAILING for pair in comparison.not_compared)
    yield f"Changed: {counted(len(comparison.changes), 'variant')}, in {counted(changed, 'case')}."
    yield (
        f"Wrong on both sides: {wrong}. Failing in another way on both: "
        f"{len(comparison.failing_on_both) - wrong}. Right on both: {len(comparison.unchanged)}."
    )
    yield f"Could not be compared: {len(comparison.not_compared)}" + (
        f", with {born} of them failing on {review.new.torch}." if born else "."
    )
    swept = review.operators
    if swept.compared or swept.not_compared:
        shifted = len({shift.case for shift in swept.shifts})
        yield (
            f"Operators: {shifted} changed, of {swept.compared} that were compared. "
            f"Could not be compared: {len(swept.not_compared)}."
        )
    qualified = [pair.new for pair in comparison.unchanged if pair.new and pair.new.reason]
    for cell in qualified[:5]:
        yield f"Counted as right, with a reservation: {cell.name}: {cell.reason}."


def lines(review: Review, everything: bool = False) -> Iterator[str]:
    yield _origin(review)
    if everything or not review.script:
        yield from _counts(review)
    yield from _of_modes(review)
    yield from _of_machine(review)
    if not everything and (hidden := {c.case for c in review.catalogue if not review.is_shown(c)}):
        yield f"No use was found of {counted(len(hidden), 'other known change')}. --all lists them."
    for cell in review.faulty[:5]:
        yield f"In error: {cell.name}: {cell.reason}"
    if accepted := sum(map(review.is_accepted, review.changes)):
        yield f"Accepted: {counted(accepted, 'change')}."
    rules = review.gate.accepted
    if idle := [str(r.line) for r in rules if not any(map(r.covers, review.changes))]:
        yield f"Lines of the accepted file that match no change here: {', '.join(idle)}."


def _of_modes(review: Review) -> Iterator[str]:
    counts = {mode: count for mode, count in review.operators.modes.items() if mode != EAGER}
    if ran := [f"{mode} ({count})" for mode, count in counts.items() if count]:
        yield f"Also compared in these modes: {', '.join(ran)}."
    if others := [mode for mode, count in counts.items() if not count]:
        yield (
            f"These modes are not-run on at least one side: {', '.join(others)}. "
            "--mode measures one that both releases have."
        )


def _of_machine(review: Review) -> Iterator[str]:
    faults = dict.fromkeys(each.name for each in review.of_machine if each.group in REGRESSIONS)
    if faults:
        yield (
            "These fail with this machine's kernels, and not in the published results of the same "
            f"release, so they are no change in torch: {some(list(faults), 10)}."
        )
    if others := {each.name for each in review.of_machine} - faults.keys():
        yield f"{counted(len(others), 'difference')} came from the machine, and not from torch."


def conclusion(review: Review) -> str:
    noun = "change" if review.gate.strict else "regression"
    blocking = review.blocking
    known = [each for each in blocking if isinstance(each, Change | Shift)]
    unseen = known == blocking and all(review.reach(c) is not Reach.ALL for c in known)
    if blocking and unseen and not review.gate.only_project:
        unsure = sum(review.reach(each) is Reach.PART for each in known)
        doubt = f" (the source alone cannot tell for {unsure})" if unsure else ""
        return (
            f"The check fails on {counted(len(known), f'known {noun}')}, though none was found in "
            f"your project{doubt}. "
            "Add --only-project to fail only on those that your code may meet."
        )
    if blocking:
        return (
            f"{counted(len(blocking), noun)} to act on. To pass those that do not concern "
            "you, add --accepted FILE to the command, and run it once with --accept."
        )
    if review.script and review.script.recording.problem:
        return f"No {noun} was found, but the script did not take its steps."
    if review.status == 2:
        return f"No {noun} was found. {unchecked.ADVICE}"
    if review.script:
        return f"No {noun} is left to act on in what was checked."
    return (
        f"No {noun} is left to act on among the cases and operators compared. They are small "
        "calls only: `--script` and `gradmatrix compare` measure your own script."
    )


def _origin(review: Review) -> str:
    if review.measured:
        return f"The known changes were measured here: {' and '.join(review.measured)}."
    return "The known changes are from published results."
