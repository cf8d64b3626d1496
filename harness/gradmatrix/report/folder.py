"""Every rendered file of a results folder: a user's own, or the published `reports/`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gradmatrix import costs, graphs, results
from gradmatrix.corpus import threads
from gradmatrix.corpus.case import Case
from gradmatrix.locations import REPORTS
from gradmatrix.report import headlines, html, lesson, markdown, site, table
from gradmatrix.report.table import Block
from gradmatrix.results import Sheet

File = tuple[str, str | bytes]
"""A path within the folder, and its content."""


def _sources(blocks: Sequence[Block], cases: Sequence[Case]) -> dict[str, Case]:
    """The cases whose source is the one that was measured."""
    measured = {block.case: block.record.hash for block in blocks}
    return {case.id: case for case in cases if measured.get(case.id) == case.hash}


def of_run(sheets: Sequence[Sheet], cases: Sequence[Case]) -> Iterator[File]:
    """A published case gets its published lesson, which covers every release."""
    blocks, releases = table.blocks(sheets), table.releases(sheets)
    sources = _sources(blocks, cases)
    yield "matrix.md", markdown.render(sheets, blocks)
    yield "lessons/gradmatrix.css", html.fill("site.css")
    known = results.published_cases()
    taught = set()
    for block in blocks:
        path = f"lessons/{block.case}.html"
        if known.get(block.case) == block.record and (REPORTS / path).is_file():
            yield path, (REPORTS / path).read_bytes()
        elif block.case in sources:
            yield path, site.lesson_page(lesson.build(sources[block.case], block, releases))
        else:
            continue
        taught.add(block.case)
    yield "index.html", site.index(sheets, blocks, sources, taught)


def published(sheets: Sequence[Sheet], corpus: Sequence[Case]) -> Iterator[File]:
    blocks, releases = table.blocks(sheets), table.releases(sheets)
    sources = _sources(blocks, corpus)
    on_cpu = table.releases(sheet for sheet in sheets if sheet.device == "cpu")
    runs, traced = costs.read(REPORTS), graphs.read(REPORTS)
    lessons = {
        block.case: lesson.build(sources[block.case], block, releases, runs)
        for block in blocks
        if block.case in sources
    }
    for name, content in lessons.items():
        yield f"lessons/{name}.html", site.lesson_page(content, traced.get(name), published=True)
    yield "lessons/gradmatrix.css", html.fill("site.css")
    yield "index.html", site.index(sheets, blocks, sources, lessons, published=True)
    yield "course.html", site.course(lessons)
    yield "matrix.md", markdown.render(sheets, blocks)
    yield "costs.md", markdown.fill("costs.md.jinja", runs=runs)
    yield (
        "matrix.svg",
        html.fill("picture.svg.jinja", threads=threads.THREADS, lessons=lessons, releases=on_cpu),
    )
    yield (
        "README.md",
        markdown.fill(
            "summary.md.jinja",
            headlines=headlines.build(blocks, on_cpu[-1], sources),
            blocks=blocks,
            releases=releases,
            tally=table.tally(sheets),
            cuda=table.ran_on_cuda(sheets),
        ),
    )
