"""Keeping credentials out of reports, JSON and messages."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

HIDDEN = "****"
_SHORTEST = 6
_WORD = r"token|secret|passw(or)?d|passphrase|pwd?|pass|credentials?|auth(orization)?|(api)?key|dsn"
_NAME = re.compile(rf"(?i)(?<![a-z])({_WORD})(?![a-z])|(token|secret|password)$")
"""`hf-token`, `API_KEY` and `authToken` match, and `max_tokens` and `tokenizer` do not."""
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])(\w+[-_.]){0,3}[a-zA-Z\d+=]{20,}[\w+=.-]*")
_VALUE = r"(?!--)(?=[\w+/=.-]*\d)[^'\"`\s]{8,}"
_IN_ANY_TEXT = [
    # A password may hold a slash. Digits before the slash are a port.
    re.compile(r"(?P<before>://)[^/\s'\"`:@\[]*:(?!\d+/)[^\s'\"`]+(?=@)"),
    re.compile(r"(?P<before>://|(https?|ssh):/)[^/\s'\"`]+(?=@)"),
    re.compile(rf"(?i)(?P<before>[?&][\w-]*({_WORD}|sig|signature)=)[^&\s'\"`]+"),
    re.compile(r"(?P<before>\bBearer |Authorization\W+(Basic|[Tt]oken) )[\w.~+/=-]{12,}"),
    re.compile(r"(?P<before>\b)eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
    # A connection string, as in `AccountName=me;AccountKey=...`.
    re.compile(r"(?i)(?P<before>;\w*(key|password|pwd|secret|token|signature)=)[^;'\"`\s]+"),
    re.compile(
        r"(?i)(?P<before>(key|password|secret|token)(=|: ))(?=[a-z+/]*\d)[a-z\d+/]{20,}[\w+/=-]*"
    ),
    re.compile(
        r"(?P<before>\b)(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|pypi-|AKIA|AIza)(?=[\w-]*[A-Z\d])[\w-]{16,}"
    ),
    re.compile(
        rf"(?i)(?P<before>((?<![a-z])({_WORD})|token|secret|password)['\"\]]*"
        r"(: *str)? *[=:] *['\"])(?=[^'\"]*\d)[^'\"\s]{8,}"
    ),
    # An error repeats a command that the script started, as a list or as a line for the shell.
    re.compile(rf"(?i)(?P<before>(?<![a-z])({_WORD})['\"], *['\"]){_VALUE}"),
    re.compile(rf"(?i)(?P<before>(?<![\w-])--([\w-]*[_-])?({_WORD})[ =]){_VALUE}"),
    re.compile(rf"(?P<before>\b[A-Z_]*(KEY|TOKEN|SECRET|PASSWORD)=){_VALUE}"),
]
_PROSE = frozenset({"message", "error", "detail", "source", "reason", "what", "missing", "output"})


def _is_harmless(value: str) -> bool:
    return len(value) < _SHORTEST or os.path.exists(value)  # noqa: PTH110


def _among(words: Sequence[str]) -> Iterator[str]:
    """The values that their option's name, or their own look, marks as a credential."""
    for before, word in pairwise(["", *words]):
        name, sign, value = word.partition("=")
        if sign and _NAME.search(name):
            yield value
        if before.startswith("-") and "=" not in before and _NAME.search(before):
            yield from [word] * (not word.startswith("--"))
        yield from (each for each in (word, value) if _OPAQUE.fullmatch(each))
        yield from re.findall(r"://[^/\s:]*:([^/\s]+)@", word)


@cache
def _known() -> list[str]:
    """The credentials on this command line and in the environment, the longest first."""
    variables = (value for name, value in os.environ.items() if _NAME.search(name))
    found = {value for value in (*_among(sys.argv[1:]), *variables) if not _is_harmless(value)}
    return sorted(found, key=len, reverse=True)


def hidden(text: str) -> str:
    for value in _known():
        text = text.replace(value, HIDDEN)
    for pattern in _IN_ANY_TEXT:
        text = pattern.sub(rf"\g<before>{HIDDEN}", text)
    return text


def hidden_in_command(command: str) -> str:
    for value in _among(command.split()):
        command = command.replace(value, HIDDEN) if value else command
    return hidden(command)


def hidden_in(value: Any, key: str = "") -> Any:
    """What a worker sent, as JSON. Names and paths stay, since the controller acts on them."""
    if isinstance(value, dict):
        return {name: hidden_in(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [hidden_in(item, key) for item in value]
    return hidden(value) if isinstance(value, str) and key in _PROSE else value
