"""The table of operators in `operators/`, with each operator's forms written out."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from string import Template

import msgspec

from gradmatrix.corpus import sweep_code
from gradmatrix.errors import GradmatrixError, did_you_mean
from gradmatrix.files import decoded
from gradmatrix.locations import OPERATORS
from gradmatrix.worker.probes import plan

_CHOICE = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True)
class Operator:
    """An entry of the table, with the forms in which the sweep calls it."""

    name: str
    family: str
    forms: list[str] = field(default_factory=list)
    mode: str = ""
    """Stands for the code of the mode that it is swept in. That is empty for the eager one."""

    def hash_in(self, slots: Sequence[plan.Slot]) -> str:
        """The hash of all that decides its probes and their outcomes in these slots."""
        return sweep_code.digest([self.mode or sweep_code.of_slots(tuple(slots)), self.forms])[:10]

    @cached_property
    def hash(self) -> str:
        return self.hash_in(plan.slots(self.name))


def written_out(form: str) -> list[str]:
    """`f(x[{W|H,W}])` stands for `f(x[W])` and `f(x[H,W])`. Braces may nest."""
    found = _CHOICE.search(form)
    if not found:
        return [form]
    texts = (form[: found.start()] + each + form[found.end() :] for each in found[1].split("|"))
    return list(dict.fromkeys(each for text in texts for each in written_out(text)))


def _family(path: Path, operators: dict[str, Operator]) -> None:
    kind = dict[str, dict[str, str | list[str]]]
    sections = msgspec.toml.decode(decoded(path.read_bytes()), type=kind)
    words = sections.pop("words", {})
    for module, entries in sections.items():
        for names, given in entries.items():
            texts = [given] if isinstance(given, str) else given
            forms = [f for text in texts for f in written_out(Template(text).substitute(words))]
            for name in (f"{module}.{each}" for each in names.split()):
                operator = operators.setdefault(name, Operator(name, path.stem))
                operator.forms.extend(form for form in forms if form not in operator.forms)


@cache
def table() -> dict[str, Operator]:
    operators: dict[str, Operator] = {}
    for path in sorted(OPERATORS.glob("*.toml")):
        try:
            _family(path, operators)
        except KeyError as error:
            raise GradmatrixError(f"{path} uses ${error.args[0]}, which [words] lacks.") from error
        except ValueError as error:
            raise GradmatrixError(
                f'{path} is not valid ({error}). An entry reads: sin = ["f(x[H,W])"]'
            ) from error
    return dict(sorted(operators.items()))


def _spelling(name: str) -> str:
    """Equal for a function, its module and its in-place method."""
    return name.lower().replace("_", "")


def named(word: str, names: Collection[str]) -> list[str]:
    """A full name means one operator. The end of a name means all that end so."""
    word = re.sub(r"^F\.", "torch.nn.functional.", word.strip().removesuffix("()"))
    if word in names:
        return [word]
    ending = "." + _spelling(re.sub(r"^(torch\.)?(Tensor\.)?", "", word))
    return [name for name in names if _spelling(name).endswith(ending)]


def select(words: Sequence[str], known: Mapping[str, Operator]) -> Mapping[str, Operator]:
    """The operators that the words name, singly or by family. No word means all."""
    chosen = set[str]()
    for word in words:
        found = [*named(word, known), *(n for n, each in known.items() if each.family == word)]
        if not found:
            close = {n.rpartition(".")[2] for n in known} | {o.family for o in known.values()}
            raise GradmatrixError(
                f"the table has no operator or family called {word[:80]!r}."
                f"{did_you_mean(word.rpartition('.')[2][:80], close)} "
                "`gradmatrix sweep --list` shows them all."
            )
        chosen.update(found)
    return {name: each for name, each in known.items() if name in chosen or not words}
