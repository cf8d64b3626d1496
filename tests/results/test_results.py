"""Storing, merging and publishing results."""

import json
import shutil
from functools import cache

import msgspec
import pytest

from gradmatrix import results
from gradmatrix.corpus import selection
from gradmatrix.report import publishing
from gradmatrix.results import merging
from gradmatrix.runner.measure import NOT_REACHED
from gradmatrix.verdict import Verdict
from support import ROOT, call, snapshot, write_case

SHEET = "results/torch-1.4.0-cpu.json"


@pytest.fixture(scope="module")
def measured(python_of, home, tmp_path_factory):
    """One real run for each set of cases, which the tests then copy."""

    @cache
    def measured(cases):
        folder = tmp_path_factory.mktemp("shard")
        where = ("--python", python_of("1.4"), "--device", "cpu", "--out", "out")
        call("run", *cases, *where, cwd=folder, env={"GRADMATRIX_HOME": home})
        return folder / "out"

    return measured


@pytest.fixture
def shard(measured, tmp_path):
    return lambda out, *cases: shutil.copytree(measured(cases), tmp_path / out) / SHEET


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.slow
def test_merged_shards_equal_one_run(shard, gradmatrix, tmp_path):
    shard("shards/a", "step_between_backwards")
    shard("shards/b", "carried_loss", "step_between_backwards")
    shard("shards/c", "loss_history_leak")
    shard("whole", "carried_loss", "loss_history_leak", "step_between_backwards")
    assert gradmatrix("report", "shards", "--out", "merged").status == 0
    assert snapshot(tmp_path / "merged") == snapshot(tmp_path / "whole")


def test_a_second_run_into_one_folder_keeps_the_first(shard, run):
    path = shard("out", "step_between_backwards")
    run("carried_loss", "--out", "out")
    sheet = results.read(path)
    assert set(sheet.cases) == {"carried_loss", "step_between_backwards"}


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (
            '"verdict":"silent-wrong"',
            '"verdict":"ok"',
            "step_between_backwards.broken on 1.4.0 cpu",
        ),
        ('"code":"', '"code":"0', "step_between_backwards was measured from different sources"),
        ('"build":"1.4.0', '"build":"1.4.0+cpu', "1.4.0 cpu is 1.4.0 in"),
    ],
)
def test_conflicts_are_refused_by_name(shard, gradmatrix, tmp_path, old, new, named):
    shard("a", "step_between_backwards")
    edit(shard("b", "step_between_backwards"), old, new)
    result = gradmatrix("report", "a", "b", "--out", "merged")
    assert result.status == 2
    assert named in result.err
    assert not (tmp_path / "merged").exists()


def test_a_measured_cell_replaces_a_not_run_one(shard, tmp_path):
    path = shard("a", "step_between_backwards")
    sheet = results.read(path)
    cells = [results.not_run(cell, "cpu", "no disk") for cell in sheet.cells]
    blank = msgspec.structs.replace(sheet, environment=None, cells=cells)
    results.write(tmp_path / "b", blank)
    other = tmp_path / "b" / SHEET
    assert merging.merge([path, other]) == merging.merge([other, path]) == [sheet]
    assert merging.updated(sheet, blank) == sheet


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[]", "not a results file"),
        (lambda text: text.replace('"format":1', '"format":2'), "Upgrade gradmatrix"),
        (lambda text: text.replace('"torch":"1.4.0"', '"torch":"../x"'), "not a results file"),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(shard, gradmatrix, run, spoil, words):
    path = shard("a", "step_between_backwards")
    path.write_text(spoiled := spoil(path.read_text()))
    for result in (gradmatrix("report", "a", "--out", "b"), run("carried_loss", "--out", "a")):
        assert result.status == 2
        assert words in result.err and path.name in result.err
    assert path.read_text() == spoiled


def test_a_verdict_other_than_the_published_one_is_a_finding(shard, gradmatrix):
    edit(shard("a", "step_between_backwards"), '"verdict":"silent-wrong"', '"verdict":"raises"')
    result = gradmatrix("report", "a", "--out", "b", "--json")
    assert result.status == 1
    (finding,) = result.json["findings"]
    assert (finding["variant"], finding["published"]) == ("broken", "silent-wrong")


def test_a_stopped_run_is_not_reported_as_a_pass(shard, gradmatrix, tmp_path):
    sheet = results.read(shard("whole", "step_between_backwards"))
    last = results.not_run(sheet.cells[-1], "cpu", NOT_REACHED.detail)
    results.write(tmp_path / "a", msgspec.structs.replace(sheet, cells=[*sheet.cells[:-1], last]))
    result = gradmatrix("report", "a", "--out", "b")
    assert result.status == 2
    assert f"stopped before it came to {last.name}" in result.text
    assert gradmatrix("report", "whole", "--out", "b").status == 0


def test_a_run_cannot_write_the_published_results(run, tmp_path):
    result = run(write_case(tmp_path), "--out", ROOT / "reports")
    assert result.status == 2
    assert "nox -s publish" in result.err


def test_a_run_does_not_overwrite_someone_elses_page(run, tmp_path):
    (tmp_path / "index.html").write_text("my home page")
    result = run(write_case(tmp_path), "--out", ".")
    assert result.status == 2
    assert "would be overwritten" in result.err
    assert (tmp_path / "index.html").read_text() == "my home page"


def test_only_whole_current_measured_sheets_can_be_published():
    corpus = selection.select([])
    sheet = results.published_sheet("1.4.0", "cpu")
    replace = msgspec.structs.replace

    def objection(**changes):
        return " ".join(publishing.objections(replace(sheet, **changes), corpus))

    assert objection() == ""
    assert "did not run" in objection(environment=None)
    assert "did not run" in objection(device="cuda")
    assert "current corpus" in objection(cases=dict(list(sheet.cases.items())[1:]))
    for verdict in (Verdict.TIMEOUT, Verdict.NOT_RUN, Verdict.ERROR):
        assert sheet.cells[0].name in objection(cells=[replace(sheet.cells[0], verdict=verdict)])


def test_format_1_opens_whole(tmp_path):
    """The sample is never regenerated: it stands for the files that users have stored."""
    stored = ROOT / "tests" / "stored" / "format-1.json"
    results.write(tmp_path, results.read(stored))
    assert json.loads((tmp_path / SHEET).read_text()) == json.loads(stored.read_text())
