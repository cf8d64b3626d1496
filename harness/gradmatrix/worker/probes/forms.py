"""From a form of the operator table, such as `f(x[N,W], dim=-1)`, to a probe. Needs no torch."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Iterator, Mapping, NamedTuple

from gradmatrix.worker.probes.probe import NAMES, Input

SIZES = {"N": 2, "C": 3, "D": 3, "H": 4, "W": 5}
MOST_ELEMENTS = 50_000
_WIDEST_MATRIX, _MOST_ROWS = 150, 1100


class Kind(NamedTuple):
    """A sort of tensor that a form can ask for, such as `pos` or `mask`, and how to make one."""

    source: str
    domain: tuple[str, ...] | None = None
    """The steps that bring special values back to valid ones. None if it takes no such values."""
    real: bool = True
    refuses: str = "identity|with_infinities"
    """Matches the special values that it does not take."""


_CONDITIONED = "with_infinities|with_masked_row|constant"
_FACTORABLE = "(?!identity|complexed|small)"

KINDS = {
    "x": Kind("uniform({shape}, -2, 2, {seed})", (), refuses="identity"),
    "z": Kind("complexed(uniform({shape}, -2, 2, {seed}))"),
    "pos": Kind("uniform({shape}, 0.3, 2.5, {seed})", (".abs()",)),
    "prob": Kind("uniform({shape}, 0.1, 0.9, {seed})", (".abs()", ".clamp(max=1)")),
    "unit": Kind("uniform({shape}, -0.9, 0.9, {seed})", (".clamp(-1, 1)",)),
    "over1": Kind("uniform({shape}, 1.2, 3, {seed})", (".abs()", ".clamp(min=1)")),
    "weights": Kind("uniform((61,), -2, 2, {seed})"),
    "matrix": Kind("regular({shape}, {seed})", (), refuses=_CONDITIONED),
    "spd": Kind("regular({shape}, {seed})", ("hermitian",), refuses=_FACTORABLE),
    "lower": Kind("regular({shape}, {seed})", ("hermitian", ".tril()"), refuses=_FACTORABLE),
    "upper": Kind("regular({shape}, {seed})", ("hermitian", ".triu()"), refuses=_FACTORABLE),
    "const_sign": Kind("(integers({shape}, 2, {seed}) * 2 - 1).double()"),
    "index": Kind("integers({shape}, {bound}, {seed})", real=False),
    "distinct": Kind("distinct({shape}, {bound}, {seed})", real=False),
    "unique": Kind("unique({shape}, {bound}, {seed})", real=False),
    "mask": Kind("(uniform({shape}, 0, 1, {seed}) < 0.6)", real=False),
    "ints": Kind("listed(*{shape})", real=False),
}
_TENSOR = re.compile(rf"\b((?:const_)?(?:{'|'.join(KINDS)}))\[(?:([^][;]*);)?([^][]*)\]")
_SIZE = re.compile(rf"(?<![\w.])[{''.join(SIZES)}]\b")


class Argument(NamedTuple):
    """One tensor of a call: its key in `KINDS`, its shape and its values."""

    kind: str
    shape: tuple[int, ...]
    plain: Input
    """The input before the steps of its kind's `domain` are applied."""

    @property
    def is_float(self) -> bool:
        return KINDS[self.kind].real

    def takes(self, step: str) -> bool:
        if step == "whole":
            return self.kind in ("x", "pos")
        if step == "with_false_row":
            return self.kind == "mask"
        kind = KINDS[self.kind]
        return kind.domain is not None and not re.match(kind.refuses, step)

    def at(self, step: str = "") -> Input:
        """The input after a step that makes its values special or complex, and still valid."""
        domain = KINDS[self.kind].domain or ()
        if step in ("", "complexed", "whole"):
            domain = tuple(each for each in domain if not each.startswith((".abs", ".clamp")))
        found = self.plain.through(step, *domain)
        return found._replace(wanted=False) if step == "whole" else found


class Call(NamedTuple):
    """A form with its sizes filled in: the call's source, and the tensors that it names."""

    code: str
    arguments: tuple[Argument, ...]


def short(operator: str) -> str:
    return re.sub(r"^torch\.nn\.(functional\.)?", lambda m: "F." if m[1] else "nn.", operator)


@lru_cache(256)
def _numbers(text: str) -> tuple[int, ...]:
    return tuple(eval(f"[{text}]", {}))


def sized(form: str, sizes: Mapping[str, int]) -> str:
    """The form with numbers in place of its letters."""
    return _SIZE.sub(lambda found: str(sizes[found[0]]), form)


def call(operator: str, form: str, sizes: Mapping[str, int] = SIZES) -> Call | None:
    """None if a tensor would be too large, or an index would have nothing to point at."""
    arguments: list[Argument] = []
    bounds: list[int] = []

    def named(found: re.Match[str]) -> str:
        word, bound, listed = found.groups()
        kind = word if word in KINDS else word[len("const_") :]
        shape, seed = _numbers(listed), len(arguments)
        bounds.extend(_numbers(bound or "1"))
        source = KINDS[kind].source.format(shape=shape, seed=seed, bound=bounds[-1])
        wanted = KINDS[kind].real and not word.startswith("const_")
        plain = Input(source, wanted, symmetric=kind == "spd")
        arguments.append(Argument(kind, (len(shape),) if kind == "ints" else shape, plain))
        return NAMES[seed]

    text = _TENSOR.sub(named, sized(form, sizes))
    if 0 in bounds or any(math.prod(argument.shape) > MOST_ELEMENTS for argument in arguments):
        return None
    return Call(re.sub(r"(?<![\w.])f\b", short(operator), text), tuple(arguments))


def _is_quick(found: Call) -> bool:
    """Factorising a matrix takes a time that grows with the cube of its side."""
    matrices = (a for a in found.arguments if KINDS[a.kind].source.startswith("regular"))
    return all(max(a.shape[-2:]) <= _WIDEST_MATRIX for a in matrices)


def lengthened(operator: str, form: str) -> Iterator[Call]:
    """The call with many rows, and the call with rows nearly as long as a tensor may be.

    Many calls pair every row with every other, so the number of rows stays lower.
    """
    letters = [letter for letter in SIZES if letter in _SIZE.findall(form)]
    for letter in dict.fromkeys(letters[:1] + ["W"] * ("W" in letters)):
        size = MOST_ELEMENTS - 1 if letter == "W" else _MOST_ROWS
        while size > 67:
            found = call(operator, form, {**SIZES, letter: size})
            if found and _is_quick(found):
                yield found
                break
            size = size * 3 // 4
