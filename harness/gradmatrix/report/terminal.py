"""The matrix in 80 columns. Colour only repeats what the words say."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import click

from gradmatrix.report import evidence, table
from gradmatrix.report.evidence import plain
from gradmatrix.report.table import MEASURED, Block, Row
from gradmatrix.results import Sheet
from gradmatrix.results.baseline import Finding
from gradmatrix.verdict import Verdict

WIDTH = 80
_NAME_WIDTH, _LABEL_WIDTH = 34, 12
_COLOURS = {
    Verdict.OK: "green",
    Verdict.WARNS: "cyan",
    Verdict.RAISES: "yellow",
    Verdict.DIFFERS: "blue",
    Verdict.ERROR: "magenta",
    Verdict.NOT_APPLICABLE: None,
    Verdict.NOT_RUN: None,
}


def wrap(text: str, indent: int = 0, hang: int = 2) -> list[str]:
    if indent + len(text) <= WIDTH:
        return [" " * indent + text]
    first, later = " " * indent, " " * (indent + hang)
    return textwrap.wrap(
        text, WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )


def bold(text: str, hang: int = 2) -> list[str]:
    return [click.style(line, bold=True) for line in wrap(plain(text), hang=hang)]


class Detail(NamedTuple):
    """A labelled line under a finding."""

    label: str
    text: str
    more: Sequence[str] = ()
    """Further lines under the same label."""
    is_command: bool = False
    """A command or an address, which must stay whole so that it can be copied."""
    is_evidence: bool = False
    """It shows the finding and gives no advice, so a short report leaves it out."""

    def lines(self, indent: int) -> list[str]:
        if not self.is_command:
            more = (row for line in self.more for row in wrap(plain(line), indent + _LABEL_WIDTH))
            return [*field(self.label, self.text, indent), *more]
        line = f"{' ' * indent}{self.label + ':':{_LABEL_WIDTH}}{plain(self.text)}"
        start, _, last = line.rpartition(" ")
        # A shell takes the command as it is wrapped.
        return [line] if len(line) <= WIDTH or " " not in self.text else [f"{start} \\", last]


def field(label: str, text: str, indent: int = 3) -> list[str]:
    return wrap(f"{label + ':':{_LABEL_WIDTH}}{plain(text, 700)}", indent, _LABEL_WIDTH)


def _verdicts(row: Row, devices: bool) -> Iterator[str]:
    name = plain(row.variant) + (f" [{row.device}]" if devices and row.device != "cpu" else "")
    line = f"  {name}".ljust(_NAME_WIDTH - 1)
    if len(line) >= _NAME_WIDTH:
        yield from wrap(name, 2)
        line = " " * (_NAME_WIDTH - 1)
    used = len(line)
    for span in row.spans:
        comma = "" if span is row.spans[-1] else ","
        length = 1 + len(f"{span}{comma}")
        if used + length > WIDTH and used >= _NAME_WIDTH:
            yield line
            line, used = " " * (_NAME_WIDTH - 1), _NAME_WIDTH - 1
        verdict = click.style(str(span.verdict), fg=_COLOURS.get(span.verdict, "red"))
        line += f" {span.label} {verdict}{comma}"
        used += length
    yield line


def rows(every: Sequence[Row]) -> Iterator[str]:
    devices = len({row.device for row in every}) > 1
    for row in every:
        yield from _verdicts(row, devices)


def _evidence(row: Row, short: Mapping[str, str]) -> Iterator[str]:
    """Once for each stretch of releases that tell the same story."""
    for span in row.spans:
        for cell, *_ in span.stories:
            label = f"{short[cell.torch]}:".ljust(6)
            for n, line in enumerate(evidence.lines(cell, limit=200)):
                indent = 0 if n == 0 else len(label)
                yield from wrap(f"{label if n == 0 else ''}{line}", 6 + indent, 8 - indent)


def _block(block: Block, short: Mapping[str, str], devices: bool, brief: bool) -> Iterator[str]:
    yield from bold(f"{block.case}: {block.record.title}" if block.record.title else block.case, 4)
    for row in block.rows:
        yield from _verdicts(row, devices)
        # An `ok` with a reason is a qualified one, which must never be shown bare.
        yield from _evidence(row.only({Verdict.OK} if brief else MEASURED), short)


def not_run(sheets: Sequence[Sheet]) -> Iterator[str]:
    """Why cells were not run."""
    every = table.releases(sheets)
    reasons: dict[str, set[str]] = defaultdict(set)
    for sheet in sheets:
        for cell in sheet.cells:
            if cell.verdict is Verdict.NOT_RUN:
                reasons[cell.reason].add(cell.torch)
    for reason, names in reasons.items():
        where = "" if reason.startswith("torch ") else f" on {table.stretches(names, every)}"
        yield from wrap(f"not-run{where}: {plain(reason)}")


def summary(sheets: Sequence[Sheet]) -> Iterator[str]:
    yield from not_run(sheets)
    yield from wrap(table.tally(sheets))


def matrix(sheets: Sequence[Sheet], brief: bool = False) -> Iterator[str]:
    every = table.releases(sheets)
    devices = sorted({sheet.device for sheet in sheets})
    yield from wrap(f"torch {', '.join(every)} on {' and '.join(devices)}")
    for block in table.blocks(sheets):
        yield ""
        yield from _block(block, table.labels(every), len(devices) > 1, brief)
    yield ""
    yield from summary(sheets)


def findings(
    found: Sequence[Finding], sheets: Sequence[Sheet], heading: str = "To act on:"
) -> Iterator[str]:
    every = table.releases(sheets)
    groups: dict[tuple[str, str, str, str], list[str]] = defaultdict(list)
    for finding in found:
        cell = finding.cell
        groups[cell.case, cell.variant, cell.device, finding.message].append(cell.torch)
    yield click.style(heading, bold=True)
    for (case, variant, device, message), names in sorted(groups.items()):
        where = f"{table.stretches(names, every)} {device}"
        yield from wrap(plain(f"{case}.{variant} on {where}: {message}"), 2)
