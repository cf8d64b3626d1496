"""A run that is cut short or offline, and publishing its sheet. The CUDA sheets here are made up,
and are published only into a copy of the checkout."""

import re
import signal
import sys

import pytest
from msgspec.structs import replace
from packaging.version import Version

from gradmatrix import results
from gradmatrix.corpus import selection
from gradmatrix.results import sweeps
from gradmatrix.verdict import Verdict
from support import ROOT, call, finish, start, tiered, wait_for, write_case

GPU = "Made-up GPU"


def made_up(torch="2.11.0", **changes):
    """The CPU's cells, as if a GPU had given them; `changes` gives some cases another verdict."""
    sheet = results.published_sheet("2.11.0", "cpu")
    cells = [
        replace(cell, torch=torch, device="cuda", verdict=changes.get(cell.case, cell.verdict))
        for cell in sheet.cells
    ]
    environment = replace(sheet.environment, gpu=GPU, driver="1.0")
    return replace(sheet, torch=torch, device="cuda", environment=environment, cells=cells)


def verdicts(checkout, case):
    sheet = results.read(results.path_of(checkout.folder / "reports", "2.11.0", "cuda"))
    return {cell.verdict for cell in sheet.cells if cell.case == case}


@pytest.mark.slow
def test_publishing_cuda_breaks_no_test_and_no_doc(checkout, tmp_path):
    # A GPU machine's own torch may be a patch, or a nightly, that has no CPU results.
    for torch in ("1.13.0", "2.11.0", "2.99.0.dev1"):
        results.write(tmp_path / "gpu", made_up(torch, carried_loss=Verdict.NOT_RUN))
    result = checkout.call("publish", "--from", tmp_path / "gpu")
    assert result.status == 0, result.text
    readme = (checkout.folder / "README.md").read_text()
    assert f"CUDA is published for torch 1.13.0 ({GPU}), 2.11.0" in readme
    assert "No run on a GPU" not in readme
    names = ("corpus", "docs", "reports", "lessons", "explain", "upgrade", "site")
    # These take long, and do not turn on which sheets are published.
    slow = "threads stays_text junit a_real_ fresh_trace every_page comes_first_and"
    chosen = " and ".join(f"not {word}" for word in slow.split())
    files = (path for name in names for path in checkout.folder.glob(f"tests/**/test_{name}.py"))
    arguments = ("-q", "--tb=short", "-k", chosen, *files)
    result = checkout.call(*arguments, command=[sys.executable, "-m", "pytest"])
    assert result.status == 0, result.out[-3000:]


@pytest.mark.slow
def test_an_unfit_case_is_held_back_on_request_and_a_shorter_run_loses_nothing(checkout, tmp_path):
    results.write(tmp_path / "a", made_up(carried_loss=Verdict.ERROR))
    refused = checkout.call("publish", "--from", tmp_path / "a")
    assert refused.status == 1 and "--partial" in refused.err
    assert checkout.call("publish", "--from", tmp_path / "a", "--partial").status == 0
    assert verdicts(checkout, "carried_loss") == {Verdict.NOT_RUN}
    short = made_up(step_between_backwards=Verdict.NOT_RUN)
    cases = {name: record for name, record in short.cases.items() if name != "max_pair_tie"}
    results.write(tmp_path / "b", results.assemble(short, short.environment, cases, short.cells))
    assert checkout.call("publish", "--from", tmp_path / "b").status == 0
    for case in ("carried_loss", "step_between_backwards", "max_pair_tie"):
        assert Verdict.NOT_RUN not in verdicts(checkout, case)


@pytest.mark.slow
def test_a_killed_run_has_saved_its_cells_and_resumes_on_a_bare_machine(run, python_of, tmp_path):
    stalls = write_case(tmp_path, "def broken(): __import__('time').sleep(600)")
    cases = ("carried_loss", "data_alias_write")
    arguments = ("run", *cases, stalls, "--python", python_of("1.4"), "--device", "cpu", "-j", 2)
    process = start(*arguments, cwd=tmp_path, env={"GRADMATRIX_HOME": tmp_path / "first"})
    path = tmp_path / "gradmatrix-results/results/torch-1.4.0-cpu.json"
    wait_for(lambda: path.exists() and path.read_text().count('"verdict":"not-run"') == 1)
    process.send_signal(signal.SIGKILL)
    finish(process)

    result = run(*cases, "max_pair_tie", "--resume", env={"GRADMATRIX_HOME": tmp_path / "second"})
    kept = sum(len(case.variants) for case in selection.select(cases))
    assert result.status == 0 and f"{kept} from the cache" in result.err

    path.write_text(re.sub(r'"numpy":"[^"]*"', '"numpy":"0.1"', path.read_text()))
    result = run(*cases, "max_reduce_tie", "--resume", "--no-cache")
    assert result.status == 2 and "another build" in result.err


@pytest.mark.slow
def test_with_no_network_only_the_cases_with_extra_packages_are_not_run(
    gradmatrix, python_of, tmp_path
):
    env = {"GRADMATRIX_HOME": tmp_path / "home", "UV_OFFLINE": 1}
    where = ("--python", python_of("1.8"), "--device", "cpu", "--json")
    cells = gradmatrix("run", "wandb_watch", "carried_loss", *where, env=env).json["cells"]
    assert {cell["case"] for cell in cells if cell["verdict"] == "not-run"} == {"wandb_watch"}


@pytest.mark.slow
def test_only_a_function_that_takes_the_device_starts_cuda(python_of, tmp_path):
    """With no GPU in sight, starting CUDA fails, so whatever succeeds has not tried."""
    (tmp_path / "count.py").write_text("""
import json, pathlib, sys
from gradmatrix.worker.case import child
from gradmatrix.worker.case import job
settings = job.Settings(True, 1, 1, 1, 60, 1 << 32)
top, out = pathlib.Path(sys.argv[1]), sys.stdout
source = "def expected(): return 1\\ndef fixed(): return 1\\ndef broken(device): return 1"
for n, name in enumerate(["expected", "fixed", "broken"]):
    folder = top / str(n); (folder / "work").mkdir(parents=True)
    child.run(job.Task(n, name, "cuda", 0, "case.py", source), settings, folder)
    print(json.loads((folder / "result").read_text())["outcome"], file=out, flush=True)
""")
    command = ["sh", "-c", '"$0" count.py "$1" 2>log', python_of("1.10"), tmp_path]
    env = {"PYTHONPATH": ROOT / "harness", "CUDA_VISIBLE_DEVICES": ""}
    assert call(cwd=tmp_path, command=command, env=env).out.split() == [
        "returned",
        "skipped",
        "unavailable",
    ]


@pytest.mark.parametrize("release", tiered("1.4", "1.5"))
def test_the_oldest_releases_know_that_they_cannot_drive_ampere(run_on, tmp_path, release):
    body = """
    from gradmatrix.worker.devices import can_drive, cuda_architectures
    def broken():
        assert can_drive(cuda_architectures(), (7, 5))
        assert not can_drive(cuda_architectures(), (8, 0))
        return gradient()
    """
    assert run_on(release, write_case(tmp_path, body)).verdicts == {"broken": "ok"}


def test_compare_seeds_and_watches_every_devices_generator(run, tmp_path):
    """A second CPU generator stands where a GPU's would."""
    body = """
    from gradmatrix.worker.compare.draws import Draws
    def broken():
        draws, second = Draws(0, lambda: 0, print), torch.Generator()
        torch.cuda.default_generators, torch.cuda.is_initialized = (second,), lambda: True
        assert not draws.strayed()
        draws.stream("normal", 3, torch.device("cuda", 0))
        assert second.initial_seed() == torch.initial_seed() and not draws.strayed()
        torch.rand(1, generator=second)
        assert draws.strayed()
        return gradient()
    """
    assert run(write_case(tmp_path, body)).verdicts == {"broken": "ok"}


def test_publishing_only_what_the_folder_lacks_is_refused(checkout, tmp_path):
    sweep = sweeps.read(sweeps.published_paths()["cpu", Version("1.4.0")], ["torch.neg"])
    sweeps.keep(sweep, tmp_path / "swept")
    results.write(tmp_path / "ran", made_up())
    for folder, only, said in (("swept", "cases", "no results"), ("ran", "sweep", "no sweep")):
        result = checkout.call("publish", "--from", tmp_path / folder, "--only", only)
        assert result.status == 2 and f"holds {said}" in result.text
