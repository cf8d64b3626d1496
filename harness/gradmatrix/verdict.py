"""From an observation to a verdict. Pure."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum

from gradmatrix.observation import Observation, Outcome, Warned


class Verdict(str, Enum):
    """The one word for how a variant, or a check of an operator, fared."""

    OK = "ok"
    WARNS = "warns"
    SILENT_WRONG = "silent-wrong"
    WARNS_WRONG = "warns-wrong"
    RAISES = "raises"
    CRASHES = "crashes"
    TIMEOUT = "timeout"
    LEAKS = "leaks"
    DIFFERS = "differs"
    NOT_APPLICABLE = "n/a"
    NOT_RUN = "not-run"
    ERROR = "error"

    def __str__(self) -> str:
        return self.value


class Kind(str, Enum):
    """What a case shows: a mistake in user code, a defect in torch, or a choice of torch's."""

    MISTAKE = "mistake"
    DEFECT = "defect"
    CONVENTION = "convention"


RIGHT = frozenset({Verdict.OK, Verdict.WARNS})
WRONG = frozenset({Verdict.SILENT_WRONG, Verdict.WARNS_WRONG})
UNMEASURED = frozenset({Verdict.NOT_APPLICABLE, Verdict.NOT_RUN})
FAILING = frozenset(Verdict) - RIGHT - UNMEASURED - {Verdict.ERROR}


@dataclass(frozen=True)
class Rules:
    """What a case says about judging it. A file with no `CASE` has None for both lists."""

    kind: Kind = Kind.MISTAKE
    raises: tuple[str, ...] | None = None
    warns: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Judgement:
    """A verdict, with its reason and the warnings that counted towards it."""

    verdict: Verdict
    reason: str = ""
    relevant: tuple[int, ...] = ()
    """Positions in the observation's warnings."""


_PLAIN = {
    Outcome.SKIPPED: Verdict.NOT_APPLICABLE,
    Outcome.UNAVAILABLE: Verdict.NOT_RUN,
    Outcome.FAULTY: Verdict.ERROR,
    Outcome.DIED: Verdict.CRASHES,
    Outcome.TIMED_OUT: Verdict.TIMEOUT,
}


def _any_matches(patterns: tuple[str, ...] | None, text: str) -> bool:
    return patterns is None or any(re.search(pattern, text) for pattern in patterns)


def _relevant(warning: Warned, rules: Rules) -> bool:
    return not warning.noise and _any_matches(rules.warns, warning.text)


def _keeps_growing(counts: tuple[int, ...]) -> bool:
    """Still growing in the second half of the run: a bounded window has filled by then."""
    late = counts[len(counts) // 2 :]
    return len(late) > 1 and late[-1] > late[0] and 2 * (late[-1] - late[0]) >= len(late) - 1


def _absent(seen: Observation) -> tuple[Verdict, str] | None:
    """An exception that only says that something is not installed reproduces nothing."""
    text = seen.exception.text if seen.exception else ""
    found = re.match(r"ModuleNotFoundError: No module named '(?!torch\b)(\w+)[\w.]*'", text)
    if not found:
        return None
    return Verdict.ERROR, (
        f"the package {found[1]} is missing, so nothing was reproduced. Add CASE = "
        f'{{"packages": ["{found[1]}"]}} to the file, with its name on PyPI, or run with a '
        "--python that has it. A module of your own goes beside the file"
    )


LACKS_A_NAME = "this release lacks a name that the file uses"
_NO_GRADIENT_FAILURE = {
    r"AttributeError: module 'torch[\w.]*' has no attribute|ModuleNotFoundError: No module named "
    r"'torch\.|ImportError: cannot import name '\w+' from 'torch\b": (
        f'{LACKS_A_NAME}. CASE["needs"] can leave it out'
    ),
    "FileNotFoundError": "the code runs in an empty folder, so find data files from `__file__`",
    "NameError": "the file uses a name that it neither imports nor defines",
}


def _beside_the_point(text: str) -> str:
    causes = (cause for pattern, cause in _NO_GRADIENT_FAILURE.items() if re.match(pattern, text))
    return next((f"this is no failure of a gradient: {cause}" for cause in causes), "")


def _without_reference(reference: Observation) -> tuple[Verdict, str]:
    if reference.outcome in (Outcome.SKIPPED, Outcome.UNAVAILABLE, Outcome.FAULTY):
        return _PLAIN[reference.outcome], reference.detail
    if reference.exception:
        where = f" at line {reference.exception.line}" if reference.exception.line else ""
        return Verdict.ERROR, f"`expected` raised{where}: {reference.exception.text}"
    return Verdict.ERROR, f"`expected` failed: {reference.detail}"


def _decide(seen: Observation, rules: Rules, warned: bool) -> tuple[Verdict, str]:
    if seen.reference and seen.outcome not in (Outcome.SKIPPED, Outcome.UNAVAILABLE):
        return _absent(seen.reference) or _without_reference(seen.reference)
    if seen.outcome in _PLAIN:
        return _absent(seen) or (_PLAIN[seen.outcome], seen.detail)
    if seen.exception:
        text = seen.exception.text
        if rules.raises is None:
            return _absent(seen) or (Verdict.RAISES, _beside_the_point(text))
        if _any_matches(rules.raises, text):
            return Verdict.RAISES, ""
        unlisted = 'it raised something that no pattern in CASE["raises"] matches'
        return _absent(seen) or (Verdict.ERROR, unlisted)
    if not (seen.tensors or seen.detail):
        return Verdict.ERROR, "nothing was compared"
    wrong = [tensor for tensor in seen.tensors if not tensor.right]
    if not wrong:
        if _keeps_growing(seen.live_graphs):
            return Verdict.LEAKS, ""
        return Verdict.WARNS if warned else Verdict.OK, seen.detail
    if rules.kind is Kind.CONVENTION:
        finite = not any(tensor.fault for tensor in wrong)
        if seen.alternative or (seen.alternative is None and finite):
            return Verdict.DIFFERS, ""
    return Verdict.WARNS_WRONG if warned else Verdict.SILENT_WRONG, seen.detail


def judge(seen: Observation, rules: Rules) -> Judgement:
    relevant = tuple(n for n, warning in enumerate(seen.warnings) if _relevant(warning, rules))
    verdict, reason = _decide(seen, rules, bool(relevant))
    if verdict is Verdict.RAISES:
        reason = reason or seen.detail
    return Judgement(verdict, reason, relevant)
