"""Filling HTML and SVG templates. Every value is escaped unless it is `Markup` made here."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from itertools import groupby
from urllib.parse import quote

import msgspec
from markupsafe import Markup, escape

from gradmatrix.corpus.case import role
from gradmatrix.report import evidence, table, templating
from gradmatrix.report.code import REMEMBERED
from gradmatrix.report.legend import LEGEND


@lru_cache(REMEMBERED)
def highlighted(source: str) -> list[Markup]:
    """Each line of the source. Few token classes, so that Pygments' releases all agree."""
    from pygments.lexers.python import PythonLexer
    from pygments.token import Comment, Keyword, Number, Operator, String

    styles = ((Comment, "c"), (String, "s"), (Number, "n"), (Keyword, "k"), (Operator.Word, "k"))
    style_of = cache(lambda token: next((name for kind, name in styles if token in kind), None))
    printable = "\n".join(evidence.visible(line.expandtabs(4)) for line in source.split("\n"))
    parts = []
    tokens = PythonLexer().get_tokens_unprocessed(printable)
    for style, run in groupby(tokens, key=lambda found: style_of(found[1])):
        text = str(escape("".join(text for _, _, text in run)))
        start, end = (f'<i class="{style}">', "</i>") if style else ("", "")
        parts.append(start + text.replace("\n", f"{end}\n{start}") + end)
    return [Markup(line) for line in "".join(parts).split("\n")]


def prose(text: str) -> Markup:
    """Text in which backticks mark code."""
    parts = re.split(r"`([^`]+)`", evidence.plain(text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts)
    )


def embedded(value: object) -> Markup:
    """JSON that nothing in it can take out of its script element."""
    return Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))


def _visible(value: object) -> object:
    return evidence.visible(value) if type(value) is str else value


_TEMPLATES = templating.environment(_visible, autoescape=True)
_TEMPLATES.filters |= {
    "prose": prose,
    "embedded": embedded,
    "twice": lambda value: (value, value),
    "extract": lambda key, mapping: mapping[key],
    "quoted": lambda text: quote(text, safe=""),
}
_TEMPLATES.globals |= {
    "LEGEND": LEGEND,
    "evidence": evidence,
    "highlighted": highlighted,
    "labels": table.labels,
    "role": role,
}


def compile_templates() -> None:
    for name in ("base", "parts", "index", "lesson"):
        _TEMPLATES.get_template(f"site/{name}.html.jinja")


def fill(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"site/{template}").render(**values)
