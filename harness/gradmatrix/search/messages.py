"""Recognising a recorded message in a paste."""

from __future__ import annotations

import re
from functools import lru_cache

from gradmatrix.search.index import Message
from gradmatrix.search.paste import Paste, letters, named_alike

_SHINGLE = 10
_LONG = 50
"""In letters. A shorter sentence can differ from an unrelated one by a single word."""
_ENOUGH = 0.8
_SHORTEST_PHRASE = 20
_SUBJECT = re.compile(r"(?:Output \d+ of|Function) (\w+?)(?:Backward\d*)? (?:is a view|returned)")


@lru_cache(256)
def coverage(wanted: str, within: str) -> float:
    """The share of `wanted` that `within` has, in runs of `_SHINGLE` letters."""
    covered: set[int] = set()
    for start in range(len(wanted) - _SHINGLE + 1):
        if wanted[start : start + _SHINGLE] in within:
            covered.update(range(start, start + _SHINGLE))
    return len(covered) / max(1, len(wanted))


def subject(text: str) -> str:
    found = _SUBJECT.search(named_alike(text))
    return found[1] if found else ""


def is_in(message: Message, paste: Paste) -> bool:
    node = message.node
    sentence = letters(re.sub(rf"\b{node}\w*", "", message.sentence) if node else message.sentence)
    if message.only_node:
        others = set(map(subject, paste.readings)) - {node, ""}
        if others and letters(node) not in paste.letters:
            return False
    if message.key in paste.letters or sentence in paste.letters:
        return True
    # Someone may type a few words of it, or paste a later sentence alone.
    quotable = message.body[:600] if len(paste.letters) >= _LONG else message.sentence
    if len(paste.letters) >= _SHORTEST_PHRASE and paste.letters in letters(quotable):
        return True
    if len(sentence) < (_LONG - 20 if node else _LONG):
        return False
    return coverage(sentence, paste.letters) >= _ENOUGH
