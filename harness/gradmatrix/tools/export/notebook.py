"""An export as a notebook for a class: read a variant, predict, run it, then read why."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator

from gradmatrix.corpus import definitions
from gradmatrix.corpus.case import role
from gradmatrix.corpus.source import parse_source
from gradmatrix.report import reproducer
from gradmatrix.report.markdown import escape, prose
from gradmatrix.report.reproducer import Reproducer

_MARK = "# case:"
_HEADINGS = {"broken": "The failure", "tempting": "A tempting fix", "fixed": "A fix"}
_HOW = (
    "Run the cells in order. Before each `{run}(...)`, predict whether the variant will be right, "
    "raise, or be silently wrong. Each runs in a new interpreter, so a crash leaves the notebook "
    f"alive. You can edit any cell that starts with `{_MARK}`: keep that line, run the cell again, "
    "and `{run}` uses your version. It needs {packages}."
)


def _split(export: Reproducer) -> tuple[str, dict[str, str]]:
    """The setup, and each variant that nothing else refers to and so can be defined later."""
    body = reproducer.body(export, with_main=True)
    tree, lines = parse_source(body), body.split("\n")
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    variants: dict[str, str] = {}
    for node in reversed(tree.body):
        if isinstance(node, ast.FunctionDef) and node.name in export.case.variants.keys() - used:
            start, end = definitions.first_line(node, lines), node.end_lineno or 0
            variants.setdefault(node.name, "\n".join(lines[start:end]))
            while end < len(lines) and not lines[end].strip():
                end += 1
            del lines[start:end]
    return "\n".join(lines).strip("\n"), variants


def _cells(export: Reproducer) -> Iterator[tuple[str, str]]:
    case, (setup, variants) = export.case, _split(export)
    run = "run_variant" if re.search(r"\brun\b", ast.unparse(parse_source(setup))) else "run"
    packages = sorted({"torch"} | export.code.modules & {"numpy", "torchvision"})
    needs = [", ".join(packages + export.neighbours), *filter(None, [case.settings.needs.get("*")])]
    how = _HOW.format(run=run, packages=", with ".join(needs))
    yield "markdown", f"# {prose(case.title or case.id)}\n\n{prose(how)}"
    yield "markdown", "## Setup\n\n`expected` gives the right answer, by another route."
    yield "code", f"{_MARK} setup\n{setup}"
    main = reproducer.fill("main.py.jinja", export)
    yield "hidden", reproducer.fill("run.py.jinja", export, mark=_MARK, run=run, main=main)
    for name, summary in case.variants.items():
        yield "markdown", f"## {_HEADINGS[role(name)]}: `{name}`\n\n{prose(summary)}".strip()
        if name in variants:
            yield "code", f"{_MARK} {name}\n{variants[name]}"
        yield "code", f'{run}("{name}")'
    if case.explanation:
        yield "markdown", "\n\n".join(["## Why", *map(prose, case.explanation.split("\n\n"))])
    if export.rows:
        rows = (f"| `{row.variant}` | {row.text} |" for row in export.rows)
        head = "## What each release does\n\n| Variant | Measured on the CPU |\n|---|---|"
        yield "markdown", "\n".join([head, *rows])
    if case.settings.sources:
        listed = (f"- {escape(address)}" for address in case.settings.sources)
        yield "markdown", "\n".join(["## Sources\n", *listed])


def _cell(number: int, kind: str, text: str) -> dict[str, object]:
    cell = {"id": f"cell-{number}", "metadata": {}, "source": re.findall(r".*\n|.+", text)}
    if kind == "markdown":
        return {"cell_type": kind, **cell}
    if kind == "hidden":
        cell["metadata"] = {"jupyter": {"source_hidden": True}, "cellView": "form"}
    return {"cell_type": "code", "execution_count": None, **cell, "outputs": []}


def render(export: Reproducer) -> str:
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    notebook = {
        "cells": [_cell(n, *cell) for n, cell in enumerate(_cells(export))],
        "metadata": {"kernelspec": kernel, "language_info": {"name": "python"}},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return json.dumps(notebook, indent=1) + "\n"
