"""A sweep's failures as findings: reviewed, and gathered over an operator's forms. Pure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gradmatrix.corpus import reviews
from gradmatrix.corpus.reviews import Review
from gradmatrix.results.sweeps import Failure, Form, Sweep
from gradmatrix.worker.probes.probe import Outcome


@dataclass(frozen=True)
class Finding:
    """One way in which a check of an operator fails, with its review and the forms that show it."""

    operator: str
    failure: Failure
    """That of the first form."""
    review: Review
    forms: list[int]

    @property
    def declined(self) -> bool:
        return self.failure.outcome is Outcome.DECLINED

    @property
    def id(self) -> str:
        return address(self.operator, self.failure.check, self.failure.situation, self.forms[0])


def address(operator: str, check: str, situation: str, form: int) -> str:
    """What `export` takes."""
    return f"{operator}:{check}:{situation}:{form}"


def review_of(operator: str, form: Form, failure: Failure, torch: str) -> Review:
    slot = f"{failure.check}:{failure.situation}"
    review = reviews.of(operator, slot, failure.verdict.value, form.text, failure.detail, torch)
    # A refusal is a convention, unless a review quotes it.
    return reviews.DECLINED if failure.outcome is Outcome.DECLINED and not review.detail else review


def of_operator(sweep: Sweep, operator: str) -> list[Finding]:
    found: dict[object, Finding] = {}
    for number, form in enumerate(sweep.operators[operator].forms):
        for failure in form.failures:
            review = review_of(operator, form, failure, sweep.torch)
            key = (failure.check, failure.situation, failure.outcome, review)
            found.setdefault(key, Finding(operator, failure, review, [])).forms.append(number)
    return list(found.values())


def of_sweep(sweep: Sweep) -> Iterator[Finding]:
    for operator in sweep.operators:
        yield from of_operator(sweep, operator)
