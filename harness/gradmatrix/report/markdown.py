"""The matrix as Markdown."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from markupsafe import Markup
from packaging.version import Version

from gradmatrix.report import evidence, table, templating
from gradmatrix.report.table import Block, Row
from gradmatrix.results import Cell, Sheet
from gradmatrix.verdict import Verdict

# An underscore inside a word, as in every case id, has no meaning to Markdown.
_ACTIVE = re.compile(r"[\\`*\[\]|~#$!@]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/(?=/)")


def escape(value: object) -> str:
    text = _ACTIVE.sub(r"\\\g<0>", evidence.plain(str(value)))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def prose(text: str) -> str:
    """Markdown in which only `code spans` keep their meaning."""
    parts = re.split(r"(`[^`$]+`)", evidence.plain(text))
    # The padding keeps the spaces at the ends of a part, which `escape` would trim.
    return "".join(p if n % 2 else escape(f"x{p}x")[1:-1] for n, p in enumerate(parts))


def with_code(text: str) -> Markup:
    """Escaped text, whose `code spans` become code elements. A template prints it as it is."""
    # Escaping trims, so the spaces around a span stand apart.
    parts = re.split(r"( ?)`([^`]+)`( ?)", evidence.plain(text, 1500))
    escaped = [part if n % 2 else escape(part) for n, part in enumerate(parts)]
    return Markup("".join(f"<code>{p}</code>" if n % 4 == 2 else p for n, p in enumerate(escaped)))


_TEMPLATES = templating.environment(lambda v: v if isinstance(v, Markup) else escape(v))


def fill(template: str, **values: object) -> str:
    """Every value that the template prints is escaped, unless it comes from `with_code`."""
    return _TEMPLATES.get_template(template).render(**values)


def _evidence(row: Row) -> Iterator[tuple[Cell, list[str]]]:
    for span in row.only(set(Verdict) - {Verdict.NOT_APPLICABLE}).spans:
        for cell, *_ in span.stories:
            if cell.reason or cell.verdict is not Verdict.OK:
                yield cell, evidence.lines(cell)


def _transitions(blocks: Sequence[Block]) -> list[tuple[str, list[tuple[Cell, Cell]]]]:
    by_release = defaultdict(list)
    for block in blocks:
        for row in block.rows:
            for before, after in row.changes:
                by_release[after.torch].append((before, after))
    return sorted(by_release.items(), key=lambda item: Version(item[0]))


def render(sheets: Sequence[Sheet], blocks: Sequence[Block]) -> str:
    return fill(
        "matrix.md.jinja",
        sheets=sorted(sheets, key=lambda sheet: sheet.order),
        releases=table.releases(sheets),
        tally=table.tally(sheets),
        blocks=blocks,
        changing=sum(any(row.changes for row in block.rows) for block in blocks),
        transitions=_transitions(blocks),
        cuda=table.ran_on_cuda(sheets),
        evidence=_evidence,
    )
