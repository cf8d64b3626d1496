"""`python benchmarks/scan_recall.py`: whether the scan finds each case in its own variants."""

from __future__ import annotations

import ast
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import click

from gradmatrix.cli import invoke
from gradmatrix.corpus import selection
from gradmatrix.corpus.case import Case
from gradmatrix.scan.modules import spread
from gradmatrix.scan.project import scan

ANSWERS = ("may apply", "less likely", "not found")


def programs(case: Case, role: str) -> Iterator[tuple[str, str]]:
    """Each variant of that role by itself, with only the helpers that it reaches."""
    body = ast.parse(case.source).body
    defined = {n.name: n for n in body if isinstance(n, ast.FunctionDef | ast.ClassDef)}

    def mentioned(name: str) -> Iterator[str]:
        found = (node.id for node in ast.walk(defined[name]) if isinstance(node, ast.Name))
        return (each for each in found if each in defined)

    for variant in (name for name in defined if name.startswith(role)):
        kept = spread([variant], mentioned)
        nodes = (node for node in body if getattr(node, "name", variant) in kept)
        yield variant, "\n".join(map(ast.unparse, nodes))


def answers(role: str) -> dict[str, str]:
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.py")
        for case in selection.select([]):
            for variant, source in programs(case, role):
                path.write_text(source, encoding="utf-8")
                result = scan([path], [case])
                found[f"{case.id}.{variant}"] = ANSWERS[
                    0 if result.hits else 1 if result.partial else 2
                ]
    return found


@click.command()
@click.option("--list", "listed", is_flag=True, help="Name the variants.")
def recall(listed: bool) -> None:
    """Scan each `broken` variant, which should be found, and each `fixed` one."""
    for role in ("broken", "fixed"):
        found = answers(role)
        counts, names = Counter(found.values()), defaultdict(list)
        for variant, answer in found.items():
            names[answer].append(variant)
        for answer in ANSWERS:
            share = counts[answer] / len(found)
            click.echo(f"{role:<8}{answer:<13}{counts[answer]:>4} of {len(found)}{share:>6.0%}")
            if listed:
                click.echo(f"    {' '.join(names[answer])}")


if __name__ == "__main__":
    invoke(recall, "python benchmarks/scan_recall.py")
