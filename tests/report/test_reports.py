from xml.etree import ElementTree

import click
import pytest
from markdown_it import MarkdownIt

from gradmatrix import results
from gradmatrix.report import table, terminal
from support import HOSTILE, SQUARE, write_case


def test_equal_neighbours_merge(gradmatrix):
    out = gradmatrix("show", "step_between_backwards", "--torch", "1.4..2.16").out
    assert "1.4 silent-wrong, 1.5-2.16 raises" in out
    assert "1.4-1.7 n/a, 1.8-2.16 ok" in out
    assert "got -2, expected -3" in out
    assert "in backward, line" in out
    assert "https://discuss.pytorch.org/t/90256" in out


def test_the_whole_matrix_fits_80_columns_without_colour(gradmatrix):
    out = gradmatrix("show").out
    assert "CUDA is not-run" in out or "[cuda]" in out
    assert "\x1b" not in out
    with_evidence = [click.unstyle(line) for line in terminal.matrix(results.published())]
    assert max(map(len, out.splitlines() + with_evidence)) <= 80


def test_labels_are_as_short_as_is_unambiguous():
    labels = table.labels(["1.9.0", "1.9.1", "1.10.2", "2.17.0.dev20270101"])
    assert list(labels.values()) == ["1.9.0", "1.9.1", "1.10", "2.17.0.dev20270101"]


def test_a_span_does_not_reach_over_a_release_that_lacks_the_case():
    sheets = [results.published_sheet(torch, "cpu") for torch in ("1.5.1", "1.6.0", "1.7.1")]
    sheets[1] = results.assemble(sheets[1], None, {}, [])
    block = next(block for block in table.blocks(sheets) if block.case == "carried_loss")
    assert list(map(str, block.rows[0].spans)) == ["1.5 raises", "1.7 raises"]


def test_show_json_has_the_contracts_fields(gradmatrix):
    answer = gradmatrix("show", "carried_loss", "--json", "--torch", "latest").json
    assert answer["format"] == 1
    assert {"case", "variant", "torch", "device", "verdict"} <= set(answer["cells"][0])
    assert "+" not in answer["cells"][0]["torch"]
    assert answer["environments"][0]["build"].startswith(answer["cells"][0]["torch"])


@pytest.fixture
def hostile(gradmatrix, python_of, tmp_path):
    body = f"""
    def broken(): raise ValueError({HOSTILE!r})
    def broken_huge(): raise ValueError("word " * 100_000)
    def fixed(): return {{"x": [0, 0]}}
    def fixed_too(): return gradient()
    """
    path = write_case(tmp_path, body, name="<b>*odd*|", head=f"{HOSTILE!r}\n{SQUARE}")
    arguments = (
        "--python",
        python_of("1.4"),
        "--device",
        "cpu",
        "--out",
        "out",
        "--junit",
        "j.xml",
    )
    return gradmatrix("run", path, *arguments)


def test_users_text_stays_text_and_junit_fails_only_on_findings(hostile, tmp_path):
    assert "\x1b" not in hostile.out and "\\x1b[31m" in hostile.out
    assert "[cut]" in hostile.out and len(hostile.out) < 3000
    html = MarkdownIt("commonmark").enable("table").render((tmp_path / "out/matrix.md").read_text())
    assert "ValueError: &lt;script&gt;alert(1)&lt;/script&gt; | [a](b) **c** `d`" in html
    assert "<h3>&lt;b&gt;*odd*|</h3>" in html
    assert "<script" not in html
    (suite,) = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("4", "1", "0")
    (failed,) = suite.findall("testcase[failure]")
    assert (failed.get("classname"), failed.get("name")) == ("<b>*odd*|", "fixed[1.4.0-cpu]")
    assert "<script>" in suite.find("testcase/system-out").text
    assert hostile.status == 1
