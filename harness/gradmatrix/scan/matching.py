"""How surely each use in one file meets a pattern."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum

from gradmatrix.scan.modules import Aliases
from gradmatrix.scan.patterns import Pattern, Term, Way
from gradmatrix.scan.spellings import canonical, key
from gradmatrix.scan.uses import COMPUTED, Use

_NEAREST = 20
"""How many uses on each side are looked at, which keeps the time linear in a file's size."""
_TORCH = ("torch", "functorch", ".backward")
_TENSORS = ("torch", "torch.Tensor")
_PROPERTIES = ("data", "grad", "weight", "module", "T", "mT", "H", "mH", "real", "imag")
# A method with a plain name, such as `max`, counts only in a file that imports torch or calls
# `backward`. These count anywhere, as do those with an underscore.
_TELLING = ("step", "grad")


class Level(IntEnum):
    """What the source says about a condition. `min` is "and", and `max` is "or"."""

    NO = 0
    MAYBE = 1
    YES = 2


Found = dict[Use, Level]


def has_value(wanted: object, given: object) -> Level:
    """An argument that is left out is given as None."""
    if wanted is COMPUTED:
        return Level.YES if given is COMPUTED else Level.NO
    if wanted is ...:
        return Level.NO if given is None or given is False else Level.YES
    options = wanted if isinstance(wanted, tuple) else (wanted,)
    open_ended = ... in options if isinstance(wanted, tuple) else wanted is not None
    if given is COMPUTED:
        return Level.MAYBE if open_ended else Level.NO
    return Level.YES if given in options else Level.NO


class Matcher:
    """Finds patterns among the uses of one file. `ran` has the lines that a real run executed."""

    def __init__(self, uses: Iterable[Use], aliases: Aliases, ran: Collection[int] | None) -> None:
        self._by_key: dict[str, list[Use]] = defaultdict(list)
        self._with_keywords: list[Use] = []
        self._has_torch = any(n.startswith(_TORCH) for each in aliases.values() for n in each)
        self._found: dict[Term, Found] = {}
        for use in uses:
            self._has_torch |= any(name.startswith(_TORCH) for name in use.names)
            if ran is None or any(line in ran for line in use.scope.statement):
                if use.keywords:
                    self._with_keywords.append(use)
                for each in set(map(key, use.names)):
                    self._by_key[each].append(use)

    def find(self, pattern: Pattern) -> Found:
        """The uses that meet the first term of one of its ways."""
        found: Found = {}
        for way in (way for way in pattern.ways if self._candidates(way[0])):
            for use, level in self._way(way).items():
                found[use] = max(level, found.get(use, Level.NO))
        return {use: level for use, level in found.items() if level}

    def spelled(self, api: str, use: Use) -> str | None:
        """The name under which a use is of this API."""
        owner, _, last = api.rpartition(".")
        for name in use.names:
            found_owner, _, found = canonical(name).rpartition(".")
            same_owner = found_owner == owner or (owner in _TENSORS and found_owner in _TENSORS)
            is_method = not found_owner and self._is_method(owner, last, use)
            if found in (last, f"{last}_") and (same_owner or is_method):
                return name
        return None

    def _is_method(self, owner: str, last: str, use: Use) -> bool:
        if not (self._has_torch or "_" in last.strip("_") or last in _TELLING):
            return False
        fits = (use.arguments is None or use.is_assigned) == (last in _PROPERTIES)
        if owner not in _TENSORS:
            return fits and (
                owner.rpartition(".")[2][:1].isupper() or owner.startswith("builtins.")
            )
        # `line.split(",")` is no tensor's, and neither is `config.max`. `x.cholesky_solve` is one
        # wherever it is handed.
        of_text = last != "to" and any(isinstance(a, str) for a in (use.arguments or ())[:1])
        return not (use.is_of_self or of_text) and (fits or "_" in last)

    def _way(self, way: Way) -> Found:
        """Each further term needs a use of its own in the same function."""
        company: dict[tuple[Term, object], list[Use]] = defaultdict(list)
        for term in dict.fromkeys(way[1:]):
            for use in sorted(self._term(term), key=lambda each: each.position):
                company[term, use.scope.function].append(use)
        met = {}
        for use, level in self._term(way[0]).items():
            taken = [use]
            for term in way[1:]:
                row = company[term, use.scope.function]
                start = bisect_left(row, taken[-1].position, key=lambda each: each.position)
                near = row[start if term.is_later else max(0, start - _NEAREST) : start + _NEAREST]
                free = (each for each in near if each not in taken)
                if (other := max(free, key=self._term(term).__getitem__, default=None)) is None:
                    break
                level = min(level, self._term(term)[other])
                taken.append(other)
            else:
                met[use] = level
        return met

    def _candidates(self, term: Term) -> Sequence[Use]:
        return self._by_key.get(key(term.name), ()) if "." in term.name else self._with_keywords

    def _term(self, term: Term) -> Found:
        if term not in self._found:
            levels = ((use, self._level(term, use)) for use in self._candidates(term))
            self._found[term] = {use: level for use, level in levels if level}
        return self._found[term]

    def _level(self, term: Term, use: Use) -> Level:
        is_api = "." in term.name
        name = self.spelled(term.name, use) if is_api else term.name
        if not name or not (is_api or self._has_torch) or use.is_assigned != term.is_assigned:
            return Level.NO
        is_method = name.startswith(".")
        # A method's first argument is its object.
        given = (COMPUTED, *(use.arguments or ())) if is_method else use.arguments or ()
        values: dict[object, object] = dict([*enumerate(given), *use.keywords.items()])
        # What is handed on uncalled, or gets a `**mapping`, may have any argument.
        hidden = is_api and (None in use.keywords or (use.arguments is None and not is_method))
        level = Level.YES if term.is_sure else Level.MAYBE
        for slot, wanted in (*enumerate(term.arguments), *term.keywords):
            possible = hidden and slot not in values
            level = min(level, has_value(wanted, values.get(slot)) or Level(possible))
        return level
