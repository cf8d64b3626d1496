"""How surely each use in one file meets a pattern."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from gradmatrix.scan import calls, gradients, lifetimes, values
from gradmatrix.scan.patterns import Pattern, Term, Way
from gradmatrix.scan.spellings import key
from gradmatrix.scan.uses import Function, Level, Use, exclusive, resolved, spread

NO, MAYBE, YES = Level
_MOST_SITES = 20
_NEEDING = ("inside", "before", "after", "again", "feeds")

Found = dict[Use, Level]
Site = tuple[Use, Use, Level]
"""Where a function meets a term, by itself or through a call, and the use that does meet it."""


def _best(levels: Iterable[Level]) -> Level:
    return max(levels, default=NO)


def _sure(condition: object) -> Level:
    return YES if condition else NO


def _sites(use: Use) -> list[Use]:
    """It, and the calls in its file that lead to it."""
    return spread([use], lambda each: each.function.calls, _MOST_SITES)


def _same_weights(one: Use, other: Use) -> bool:
    """Whether two calls are of one model, or of one function with an argument in common."""
    if not one.callee or not other.callee:
        return False
    if one.callee.paths:
        return one.names == other.names and not {*one.operands}.isdisjoint(other.operands)
    held = one.callee.origins if one.receiver else (one.callee,)
    return bool(held) and held == (other.callee.origins if other.receiver else (other.callee,))


class Matcher:
    def __init__(self, uses: Sequence[Use], ran: Collection[int] | None = None) -> None:
        self.uses = uses
        self.by_key: dict[str, list[Use]] = defaultdict(list)
        names = {name for use in uses for name in (*use.names, *use.paths)}
        self.torch = ".backward" in names or any(
            n.startswith(("torch", "functorch")) for n in names
        )
        spans = {use.statement for use in uses}
        self.ran = {span for span in spans if ran is None or any(line in ran for line in span)}
        for use in uses:
            for each in {key(name) for name in use.names}:
                self.by_key[each].append(use)
        self.calls = [use for use in uses if use.callee and not use.callee.paths]
        self._found: dict[object, Found] = {}
        self._placed: dict[object, dict[Function, list[Site]]] = {}

    def find(self, pattern: Pattern) -> Found:
        """The uses that meet the first term of one of its ways."""
        if pattern not in self._found:
            found: Found = {}
            for way in pattern.ways:
                for use in self._candidates(way[0]):
                    if level := self._way(way, use, use):
                        found[use] = max(level, found.get(use, NO))
            self._found[pattern] = found
        return self._found[pattern]

    def operands(self, pattern: Pattern, use: Use) -> Level:
        """Whether one of a use's operands meets it."""
        return _best(self._meets(pattern, each, use) for each in use.operands)

    def _candidates(self, term: Term) -> Sequence[Use]:
        if term.callee:
            return self.calls if self.find(term.callee) else ()
        words = [word for word, _ in term.conditions]
        if "." not in term.name or "derived" in words:
            if not self.torch or any(
                w in _NEEDING and p and not self.find(p) for w, p in term.conditions
            ):
                return ()
            if "assigned" in words:
                return [use for use in self.uses if use.assigned]
            called = "derived" not in words and (term.arguments or term.keywords)
            return [use for use in self.uses if use.callee] if called else self.uses
        return self.by_key.get(key(term.name), ())

    def _meets(self, pattern: Pattern, use: Use, at: Use) -> Level:
        """`use` is a value that `at` takes, or `at` itself."""
        return _best(
            self._way(way, each, at)
            for way in pattern.ways
            for each in (resolved(use) if "." in way[0].name else [use])
        )

    def _way(self, way: Way, use: Use, at: Use) -> Level:
        level = self._term(way[0], use, at)
        if not level or len(way) == 1:
            return level
        return min(level, _best(self._company(way[1:], site) for site in _sites(use)))

    def _company(self, terms: Way, site: Use) -> Level:
        """Each term needs a further use in the site's function."""
        level, taken = YES, [site]
        for term in terms:
            free = [each for each in self._around(term, site) if each[0] not in taken]
            if not free:
                return NO
            other, _, found = max(free, key=lambda each: each[2])
            level = min(level, found)
            taken.append(other)
        return level

    def _around(self, sought: Term | Pattern, site: Use) -> list[Site]:
        """The nearest places in the site's function that meet it and can run with the site."""
        if sought not in self._placed:
            pattern = sought if isinstance(sought, Pattern) else Pattern(((sought,),))
            placed = self._placed[sought] = defaultdict(list)
            for use, level in self.find(pattern).items():
                for each in _sites(use):
                    placed[each.function].append((each, use, level))
            for row in placed.values():
                row.sort(key=lambda each: each[0].order)
        row = self._placed[sought].get(site.function, [])
        middle = bisect_left(row, site.order, key=lambda each: each[0].order)
        near = row[max(0, middle - _MOST_SITES) : middle + _MOST_SITES]
        return [each for each in near if each[0] is not site and not exclusive(site, each[0])]

    def _term(self, term: Term, use: Use, at: Use) -> Level:
        words = [word for word, _ in term.conditions]
        if "derived" in words:
            cut = words.index("derived")
            source = Term(
                term.name, term.arguments, term.keywords, term.conditions[:cut], term.callee
            )
            level, conditions = self._downstream(source).get(use, NO), term.conditions[cut + 1 :]
        else:
            level, conditions = self._call(term, use, at), term.conditions
            if use.assigned and use.base is None and "assigned" not in words and "." in term.name:
                return NO
        for n, (word, other) in enumerate(conditions):
            block = next((pattern for w, pattern in conditions[n + 1 :] if w == "inside"), None)
            if level and other:
                level = min(level, self._related(word, other, use, at, block))
            elif level:
                level = min(level, _alone(word, use, at))
        return level

    def _call(self, term: Term, use: Use, at: Use) -> Level:
        if use is at and use.statement not in self.ran:
            return NO
        if term.callee:
            level, name = self._meets(term.callee, use.callee, use) if use.callee else NO, ""
        elif "." not in term.name:
            called = use.callee or use.assigned or not (term.arguments or term.keywords)
            level, name = values.meets(term.name, use, at) if called else NO, ""
        else:
            name = calls.spelled(term.name, use, self.torch) or ""
            level = _sure(name)
        if not level or not (term.arguments or term.keywords):
            return level
        given, keywords = calls.positional(use, name), dict(use.keywords)
        # What is handed on uncalled, or gets a `**mapping`, may have any argument.
        hidden = None in keywords or (use.arguments is None and not use.receiver)
        hidden = hidden and "." in term.name
        pairs = [(w, given[n] if n < len(given) else None) for n, w in enumerate(term.arguments)]
        for wanted, value in [*pairs, *((w, keywords.get(k)) for k, w in term.keywords)]:
            if isinstance(wanted, Pattern):
                found = self._meets(wanted, value, use) if value else NO
            else:
                found = calls.has_value(wanted, value)
            level = min(level, found or (MAYBE if hidden and not value else NO))
            if not level:
                break
        return level

    def _reach(self, name: object, found: Found, forwards: bool) -> Found:
        def step(use: Use) -> Iterable[Use]:
            if forwards:
                return (each for each in use.readers if not gradients.drops(each))
            return () if gradients.drops(use) else use.inputs

        reached = self._found[name] = {}
        for level in (MAYBE, YES):
            reached.update(
                dict.fromkeys(spread((u for u in found if found[u] is level), step), level)
            )
        return reached

    def _downstream(self, term: Term) -> Found:
        if term in self._found:
            return self._found[term]
        return self._reach(term, self.find(Pattern(((term,),))), forwards=True)

    def _upstream(self, pattern: Pattern) -> Found:
        if (name := ("feeds", pattern)) in self._found:
            return self._found[name]
        return self._reach(name, self.find(pattern), forwards=False)

    def _contexts(self, use: Use) -> Iterator[Use]:
        """What covers it or a call of its function, and what its function is handed to."""
        for site in _sites(use):
            yield from (block.context for block in site.block.outwards() if block.context)
            if handle := site.function.handle:
                for each in lifetimes.aliases(handle):
                    yield from (r for r in islice(each.readers, _MOST_SITES) if r.arguments)

    def _share(self, block: Pattern | None, one: Use, other: Use) -> bool:
        """Whether one and the same block of this kind covers both, if a kind is given."""
        if block is None:
            return True
        common = {*self._contexts(one)} & {*self._contexts(other)}
        return any(each in self.find(block) for context in common for each in resolved(context))

    def _related(
        self, word: str, other: Pattern, use: Use, at: Use, block: Pattern | None
    ) -> Level:
        """An order that is asked for inside a `block` must hold within one such block."""
        if word == "unless":
            return Level(YES - self._meets(other, use, at))
        found = self.find(other)
        if not found:
            return _sure(word == "without")
        if word == "feeds":
            return self._upstream(other).get(use, NO)
        if word == "inside":
            return _best(found.get(e, NO) for c in self._contexts(use) for e in resolved(c))
        if word == "shared":
            return _best(found.get(each, NO) for each in lifetimes.takers(use) if each is not at)
        if word == "again":
            later = (each for each in self._around(other, use) if each[0].order > use.order)
            return _best(
                level
                for _, call, level in later
                if _same_weights(use, call) and self._share(block, use, call)
            )
        if word == "across":
            return _best(n for s, _, n in self._around(other, use) if lifetimes.outlives(use, s))
        near = [
            (s.order - site.order, n)
            for site in _sites(use)
            for s, each, n in self._around(other, site)
            if word == "without" or self._share(block, use, each)
        ]
        if word == "without":
            return Level(YES - _best(level for _, level in near))
        return _best(level for gap, level in near if (gap > 0) == (word == "before"))


def _alone(word: str, use: Use, at: Use) -> Level:
    """The conditions that take one pattern."""
    match word:
        case "maybe":
            return MAYBE
        case "assigned":
            return _sure(use.assigned)
        case "tracked":
            return use.tracked
        case "trained":
            return use.trained
        case "learned":
            return gradients.learned(use)
        case "looped":
            return _sure(any(b.loop for site in _sites(use) for b in site.block.outwards()))
        case "chosen":
            return _sure(any(block.choice for block in use.block.outwards()))
        case "written":
            return _sure(lifetimes.is_written(use, at))
        case "reused":
            return _sure(lifetimes.is_reused(use, at))
        case "stored":
            return _sure(lifetimes.is_stored(use))
        case "carried":
            return lifetimes.carried(use, at)
    return YES
