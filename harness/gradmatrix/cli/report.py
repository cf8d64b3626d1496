"""`gradmatrix report`."""

from __future__ import annotations

from pathlib import Path

import click

from gradmatrix import results
from gradmatrix.cli import options, output
from gradmatrix.corpus import selection
from gradmatrix.files import some
from gradmatrix.results import baseline, merging
from gradmatrix.runner.measure import NOT_REACHED


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=Path)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="Where the merged results go. Results already there are merged too.",
)
@options.junit
@options.brief
@options.as_json
def report(
    folders: tuple[Path, ...], out: Path, junit: Path | None, brief: bool, as_json: bool
) -> int:
    """Merge the results of separate runs, and render them."""
    paths = [path for folder in folders for path in results.paths_in(folder)]
    corpus = selection.select([])
    sheets = merging.merge([*paths, *sorted(out.glob("results/torch-*.json"))], corpus)
    output.require_writable(out)
    for sheet in sheets:
        results.write(out, sheet)
    findings = baseline.audit(sheets).findings
    output.write_pages(sheets, corpus, findings, out, junit)
    output.present(sheets, findings, out, as_json, brief)
    if not any(sheet.ran for sheet in sheets):
        output.complain("nothing ran in these results: every cell is n/a or not-run.")
        return 2
    cells = (cell for sheet in sheets for cell in sheet.cells)
    if missed := [cell.name for cell in cells if cell.observation == NOT_REACHED]:
        output.complain(
            f"a run was stopped before it came to {some(missed, 3)}. "
            "Finish it with `gradmatrix run --resume`, and merge again."
        )
        return 1 if findings else 2
    return 1 if findings else 0
