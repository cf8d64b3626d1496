"""`gradmatrix gpu`, rehearsed on the CPU."""

import json
import math
import shutil
import sys
import zipfile

import pytest

from gradmatrix import results
from gradmatrix.cli.run import run
from gradmatrix.cli.sweep import sweep
from gradmatrix.corpus import operators
from gradmatrix.results import sweeps
from gradmatrix.tools.gpu import stages
from gradmatrix.tools.gpu.visit import Summary, Visit
from gradmatrix.verdict import Verdict
from support import finish, start, wait_for


@pytest.fixture
def rehearsal(python_of):
    return ("gpu", "--python", python_of("1.4"), "--device", "cpu")


@pytest.mark.slow
def test_a_rehearsal_that_is_cut_short_resumes_from_its_archive_and_is_published(
    gradmatrix, rehearsal, checkout, tmp_path
):
    only = ("--only", "corpus", "--only", "sweep", "--only", "slow-cases")
    late = gradmatrix(*rehearsal, *only, "--minutes", 0.1)
    assert late.status == 2 and "sweep: not finished" in late.text and "again to go on" in late.text

    path = sweeps.path_of(tmp_path / "gpu", "1.4.0", "cpu")
    process = start(*rehearsal, *only, cwd=tmp_path, env={"GRADMATRIX_HOME": tmp_path / "first"})
    wait_for(path.exists, 1200)
    process.terminate()
    assert finish(process).status == 130
    before = len(sweeps.read(path).operators)
    assert 0 < before < len(operators.table())

    # Another machine has only the archive.
    shutil.rmtree(tmp_path / "gpu")
    result = gradmatrix(*rehearsal, *only, env={"GRADMATRIX_HOME": tmp_path / "second"})
    assert "on cpu: corpus" not in result.err and "not finished" not in result.text
    log = (tmp_path / "gpu/logs/sweep.txt").read_text()
    assert f"sweeping, {before} of" in log
    sheet = results.read(results.path_of(tmp_path / "gpu", "1.4.0", "cpu"))
    assert Verdict.NOT_RUN not in {cell.verdict for cell in sheet.cells}

    reports = checkout.folder / "reports"
    for each in (results.path_of, sweeps.path_of):
        each(reports, "1.4.0", "cpu").unlink()
    published = checkout.call("publish", "--from", tmp_path / "gpu.zip")
    assert published.status == 0, published.text
    assert results.read(results.path_of(reports, "1.4.0", "cpu")).cells == sheet.cells
    assert sweeps.read(sweeps.path_of(reports, "1.4.0", "cpu")) == sweeps.read(path)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--minutes", "0"], "must be a positive number"),
        (["--minutes", "nan"], "must be a positive number"),
        (["--device", "mps", "--only", "corpus"], "runs only on cpu and cuda"),
        (["--out", "mine"], "notes.txt is not from this command"),
        (["--out", "packed"], "packed.zip is truncated"),
        (["--out", "other"], "holds a run of torch 2.0.1 on cuda"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(gradmatrix, rehearsal, tmp_path, arguments, said):
    files = {"mine/notes.txt": "mine", "packed.zip": "PK"}
    files["other/summary.json"] = json.dumps({"torch": "2.0.1", "device": "cuda"})
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    result = gradmatrix(*rehearsal, *arguments)
    assert result.status == 2 and said in result.text
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_an_archive_of_the_users_own_is_left_alone(gradmatrix, rehearsal, tmp_path):
    with zipfile.ZipFile(tmp_path / "gpu.zip", "w") as archive:
        archive.writestr("photo.png", "mine")
    result = gradmatrix(*rehearsal)
    assert result.status == 2 and "gpu.zip is not from this command" in result.text
    assert [path.name for path in tmp_path.iterdir()] == ["gpu.zip"]
    assert zipfile.ZipFile(tmp_path / "gpu.zip").namelist() == ["photo.png"]


@pytest.mark.parametrize(
    ("stage", "jobs"),
    [("corpus", 16), ("candidates", 3), ("sweep", 16), ("slow-cases", 16), ("modes", 16)],
)
def test_a_stage_gives_its_command_options_that_it_takes(monkeypatch, tmp_path, stage, jobs):
    given = []

    def parse(visit, log, name, *arguments):
        command = {"run": run, "sweep": sweep}[name]
        given.append(command.make_context(name, list(map(str, arguments))).params["gpu_jobs"])
        return 0, b""

    monkeypatch.setattr(Visit, "call", parse)
    visit = Visit(sys.executable, Summary("1.4.0", "cpu"), 16, tmp_path, tmp_path, math.inf)
    stages.STAGES[stage](visit)
    assert set(given) == {jobs}
