"""JUnit XML. For a matrix there is a suite for each release and device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from gradmatrix.report import evidence
from gradmatrix.report.evidence import plain
from gradmatrix.results import Cell, Sheet
from gradmatrix.results.baseline import Finding
from gradmatrix.verdict import UNMEASURED, Verdict


class Test(NamedTuple):
    """One test case of a suite."""

    classname: str
    name: str
    tag: str | None
    """`failure`, `error` or `skipped`. It is None for a pass."""
    message: str
    details: Sequence[str] = ()


def _suite(name: str, tests: Iterable[Test]) -> bytes:
    suite = Element("testsuite", name=name)
    for test in tests:
        case = SubElement(suite, "testcase", classname=plain(test.classname), name=plain(test.name))
        attributes = {"message": plain(test.message)} if test.tag else {}
        outcome = SubElement(case, test.tag or "system-out", attributes)
        outcome.text = "\n".join(map(plain, [test.message, *test.details]))
    counts = Counter(outcome.tag for case in suite for outcome in case)
    suite.set("tests", str(len(suite)))
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(counts[tag]))
    return tostring(suite, encoding="utf-8")


def document(name: str, suites: Iterable[tuple[str, Iterable[Test]]]) -> bytes:
    head = f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="{name}">'.encode()
    return b"\n".join([head, *(_suite(*suite) for suite in suites), b"</testsuites>\n"])


def _test(cell: Cell, finding: str | None) -> Test:
    """It fails only on a finding."""
    names = (cell.case, f"{cell.variant}[{cell.torch}-{cell.device}]")
    if finding is not None:
        tag = "error" if cell.verdict is Verdict.ERROR else "failure"
        return Test(*names, tag, finding, [str(cell.verdict), *evidence.lines(cell)])
    if cell.verdict in UNMEASURED:
        return Test(*names, "skipped", f"{cell.verdict}: {cell.reason}")
    return Test(*names, None, str(cell.verdict), evidence.lines(cell))


def render(sheets: Sequence[Sheet], findings: Sequence[Finding]) -> bytes:
    messages = {finding.cell.name: finding.message for finding in findings}

    def tests(sheet: Sheet) -> Iterator[Test]:
        return (_test(cell, messages.get(cell.name)) for cell in sheet.cells)

    return document("gradmatrix", ((f"torch {s.torch} {s.device}", tests(s)) for s in sheets))
