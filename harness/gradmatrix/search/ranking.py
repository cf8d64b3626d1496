"""Ordering the causes: by the message, by the rest of the paste, and by how common they are."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gradmatrix.search import messages, operators, words
from gradmatrix.search.index import Cause, Index, Message, Operator
from gradmatrix.search.paste import Paste, letters

# One clue outweighs any difference in `common`, and an error outweighs the warnings above it.
_CLUE, _COMMON, _ERROR = 2.0, 0.6, 6.0
_OWN_FILE, _API, _WORDING, _SECOND_MESSAGE = 8.0, 1.0, 1.0, 1.0
_OTHER_PHASE, _ONLY_TEMPTING, _AGAINST = -1.0, -1.0, -4.0
_UNMEASURED = _ERROR + _WORDING / 2
_REMARK, _FULL_REMARK = 3.0, 25.0
"""The most that words beside an error can add, and the score at which they add it."""
_PRIOR = 0.2
"""What each step of `common` adds to a symptom's score, as a share of it."""
_MENDED = 0.7
"""The share of a symptom's score that is left to a defect which torch has mended."""
_FIRST = 3
_VERBATIM = 60
"""In characters. A sentence may end as early as `The size of tensor a`."""
_WEAKEST, _MOST_BY_WORDS = 0.4, 10


@dataclass(frozen=True)
class Match:
    cause: Cause
    score: float
    messages: list[Message]
    """Those in the paste, the closest first. None where a clue or words pointed to the case."""
    evidence: list[str]
    """The parts of the paste that speak for this case."""


@dataclass(frozen=True)
class Answer:
    matches: list[Match]
    """The best first, with a second case of one cause after all the different causes."""
    by_words: bool
    operators: list[Operator]
    command: str
    """The one that looks for the cause in the user's own script."""
    generic: bool
    """The matches rest on a message that any code can get, and nothing ties it to gradients."""
    experiment: str
    """A `compare --against` command that settles one of the first causes, if there is one."""


def _search(pattern: str, texts: Sequence[str]) -> str | None:
    found = (re.search(pattern, text, re.IGNORECASE) for text in texts)
    return next((each[0] for each in found if each), None)


def _is_meant(message: Message, paste: Paste) -> bool:
    """A generic message needs to come from backward, or to be pasted alone and word for word."""
    if not message.generic or (message.in_backward and paste.in_backward):
        return True
    opening = message.body[: max(len(message.sentence), _VERBATIM)]
    return not paste.frames and any(opening in reading for reading in paste.readings)


def _evidence(cause: Cause, seen: Sequence[Message], paste: Paste) -> Iterator[tuple[str, float]]:
    """What speaks for a case, and with what weight."""
    if f"{cause.case}.py" in paste.readings[0]:
        yield f"{cause.case}.py", _OWN_FILE
    for clue in cause.clues:
        # The tensor that torch names is a fact. A name in someone's code is only a hint.
        if found := _search(clue, paste.culprits):
            yield found, 2 * _CLUE
        elif found := _search(clue, paste.readings):
            yield found, _CLUE
    # A message's own advice names some functions, which does not count.
    said = " ".join(message.text for message in seen)
    called = (n for n in cause.calls if n not in said and re.search(rf"\b{n}\(", paste.readings[0]))
    if name := next(called, None):
        yield name, _API


def _fit(seen: Sequence[Message], paste: Paste, closeness: float) -> float:
    """How well a case's messages, the closest first, fit the paste."""
    best = seen[0]
    keys = (messages.coverage(message.key, letters(best.text)) for message in seen)
    phases = {message.in_backward for message in seen if message.raised}
    return (
        _ERROR * best.raised
        + _WORDING * closeness
        + _SECOND_MESSAGE * any(share < 0.5 for share in keys)
        + _ONLY_TEMPTING * (not any(message.of_broken for message in seen))
        + _OTHER_PHASE * (paste.frames and best.raised and paste.in_backward not in phases)
    )


def _match(
    cause: Cause, seen: list[Message], paste: Paste, close: dict[str, float]
) -> Match | None:
    alone = next(filter(None, (_search(clue, paste.readings) for clue in cause.enough)), None)
    if not seen and not alone:
        return None
    weighed = list(_evidence(cause, seen, paste))
    evidence = list(dict.fromkeys(text for text, _ in weighed))
    score = sum(weight for _, weight in weighed) + _COMMON * cause.common
    score += _AGAINST * any(_search(clue, paste.readings) for clue in cause.against)
    seen = [each for each in seen if evidence or _is_meant(each, paste)]
    seen.sort(key=lambda message: (not message.raised, -close[message.body]))
    if seen:
        # A warning of this case, beside an error that a clue knows, says more than the clue alone.
        both = _UNMEASURED * bool(alone and not seen[0].raised)
        return Match(cause, score + both + _fit(seen, paste, close[seen[0].body]), seen, evidence)
    return Match(cause, score + _UNMEASURED, [], evidence or [alone]) if alone else None


def _closeness(seen: Sequence[Message], paste: Paste) -> dict[str, float]:
    """How much of each wording the paste has. The toy tensor in a recorded one is left out."""
    bodies = {message.body: message.body.partition(": [")[0][:300] for message in seen}
    found = {body: messages.coverage(letters(head), paste.letters) for body, head in bodies.items()}
    best = max(found.values(), default=0) or 1
    return {body: int(10 * share / best + 0.5) / 10 for body, share in found.items()}


def _is_generic(match: Match) -> bool:
    # An assertion that was pasted word for word names its own condition, which is specific.
    vague = [each.generic and "INTERNAL ASSERT" not in each.text for each in match.messages]
    return bool(vague) and all(vague) and not match.evidence


def _ordered(matches: Sequence[Match]) -> list[Match]:
    # Of two that are as likely, the one with fixes that mislead is the one to read first.
    return sorted(matches, key=lambda m: (-int(1000 * m.score + 0.5), -len(m.cause.tempting)))


def leading(matches: Sequence[Match]) -> Sequence[Match]:
    """Of an answer's matches, the first few that are different causes."""
    return matches[: min(_FIRST, len({match.cause.family for match in matches}))]


def _by_cause(matches: Sequence[Match]) -> list[Match]:
    first: dict[str, Match] = {}
    for match in matches:
        before = first.setdefault(match.cause.family, match)
        if before.cause.mended and not (match.cause.mended or before.messages):
            first[match.cause.family] = match
    return [*first.values(), *(m for m in matches if first[m.cause.family] is not m)]


class Search:
    def __init__(self, index: Index) -> None:
        self.index, self.vocabulary = index, words.Vocabulary(index.words)

    def _by_message(self, paste: Paste) -> list[Match]:
        present: dict[tuple[str, str], bool] = {}
        by_case = defaultdict(list)
        for message in self.index.messages:
            if (key := (message.body, message.key)) not in present:
                present[key] = messages.is_in(message, paste)
            if present[key]:
                by_case[message.case].append(message)
        seen = [message for each in by_case.values() for message in each]
        closeness = _closeness(seen, paste)
        quoted = set(words.plain(" ".join({message.text for message in seen})))
        remarks = self.vocabulary.scores([w for w in words.plain(paste.prose) if w not in quoted])
        found = []
        for n, cause in enumerate(self.index.causes):
            if match := _match(cause, by_case[cause.case], paste, closeness):
                bonus = _REMARK * min(1, remarks.get(n, 0) / _FULL_REMARK)
                found.append(replace(match, score=match.score + bonus))
        return _ordered(found)

    def _by_words(self, said: Sequence[str]) -> list[Match]:
        found = []
        for n, score in sorted(self.vocabulary.scores(said).items()):
            cause = self.index.causes[n]
            weighed = score * (1 + _PRIOR * cause.common) * (_MENDED if cause.mended else 1)
            found.append(Match(cause, weighed, [], []))
        found = _ordered(found)
        return [m for m in found[:_MOST_BY_WORDS] if m.score >= _WEAKEST * found[0].score]

    def answer(self, paste: Paste) -> Answer:
        """It has no matches and no operators for text that is about something else."""
        matches, by_words = self._by_message(paste), False
        named = operators.named(f"{paste.prose} {paste.nodes}", self.index.operators)
        if matches:
            named = [each for each in named if each.history]
        else:
            said, vocabulary = words.plain(paste.prose), self.vocabulary
            on_topic = bool(named or words.training_terms(said))
            is_topic = on_topic and (vocabulary.is_phrase(said) or len(said) <= words.FEW)
            if vocabulary.is_symptom(said) or is_topic:
                matches, by_words = self._by_words(said), True
            elif len(said) > words.FEW and not words.training_terms(said):
                named = []
        matches = _by_cause(matches)
        verify = matches[0].cause.verify if matches else True
        command = f"gradmatrix diagnose {'--verify ' if verify else ''}{paste.script}"
        generic = bool(matches) and not paste.in_backward and all(map(_is_generic, matches))
        against = next(filter(None, (m.cause.compare for m in leading(matches))), "")
        experiment = against and f"gradmatrix compare --against {against} {paste.script}"
        return Answer(matches, by_words, named, command, generic, experiment)
