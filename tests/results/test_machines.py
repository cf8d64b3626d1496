"""Results name their processor, and a difference between two machines is no change in torch."""

import gzip
import importlib
import json
import shutil

import pytest
from msgspec.structs import replace

from gradmatrix import results
from gradmatrix.results import findings, merging, sweeps, timelines
from gradmatrix.runner import processor
from gradmatrix.runner.request import Request
from gradmatrix.worker.probes import plan
from gradmatrix.worker.probes.probe import Outcome
from support import ROOT, write_case

FIRST = ROOT / "tests" / "stored" / "first-sweep.json.gz"
"""It is never regenerated: it stands for the sweeps that users have stored."""


def test_a_run_and_a_sweep_record_the_processor_and_what_overrides_it(
    run, gradmatrix, python_of, tmp_path
):
    env = {"ATEN_CPU_CAPABILITY": "default"}
    (environment,) = run(write_case(tmp_path), env=env).json["environments"]
    gradmatrix("sweep", "torch.neg", "--python", python_of("1.4"), "--device", "cpu", env=env)
    (sweep,) = sweeps.read_all(sweeps.paths_in(tmp_path / "gradmatrix-results"))
    assert environment["processor"] == sweep.environment.processor != processor.name()
    assert environment["processor"].startswith(processor.name().split(",")[0])
    assert all(each.environment.processor for each in (*results.published(), *sweeps.published([])))


def test_results_from_another_processor_are_added_to_and_both_are_named():
    sheet = results.published_sheet("1.4.0", "cpu")
    old = replace(sheet, environment=replace(sheet.environment, processor=None))
    name = next(iter(sheet.cases))
    new = results.assemble(
        sheet, replace(sheet.environment, processor="B"), {name: sheet.cases[name]}, sheet.cells
    )
    both = merging.updated(old, new)
    assert (both.cells, both.environment.processor) == (sheet.cells, "B + unknown")


@pytest.fixture
def elsewhere(checkout):
    """A checkout whose 1.4.0 was published from a made-up machine, on which `trace` was right."""
    path = sweeps.path_of(checkout.folder / "reports", "1.4.0", "cpu")
    sweep = sweeps.read(path)
    trace = sweep.operators["torch.trace"]
    forms = [replace(f, outcomes=f.outcomes.replace("W", "."), failures=[]) for f in trace.forms]
    sweep = sweep.having(sweep.operators | {"torch.trace": replace(trace, forms=forms)})
    sweeps.write(path, replace(sweep, environment=replace(sweep.environment, processor="Made up")))
    return checkout


def test_a_release_is_never_worse_than_itself(elsewhere, python_of):
    python = python_of("1.4")
    upgrade = elsewhere.call("upgrade", "1.4", python, "--operator", "torch.trace", "--json")
    assert (upgrade.status, upgrade.json["operators"]) == (0, [])
    assert {
        "name": "torch.trace:reverse",
        "published": "ok",
        "here": "silent-wrong",
    } in upgrade.json["of_machine"]
    assert "fail with this machine's kernels" in upgrade.text
    sweep = elsewhere.call("sweep", "torch.trace", "--python", python, "--device", "cpu", "--json")
    assert (sweep.status, sweep.json["regressions"]) == (0, [])
    assert "torch.trace:reverse:tall:0" in [each["id"] for each in sweep.json["of_machine"]]


def test_a_difference_that_cannot_be_confirmed_is_no_change_and_no_pass(
    elsewhere, python_of, tmp_path
):
    python, env = python_of("1.4"), {"GRADMATRIX_HOME": tmp_path / "empty", "UV_OFFLINE": 1}
    upgrade = elsewhere.call(
        "upgrade", "1.4", python, "--operator", "trace", "--operator", "neg", "--json", env=env
    )
    assert (upgrade.status, upgrade.json["operators"]) == (2, [])
    assert "different machines" in upgrade.json["unchecked"][0]
    sweep = elsewhere.call("sweep", "torch.trace", "--python", python, "--json", env=env)
    assert (sweep.status, sweep.json["regressions"]) == (2, [])


@pytest.mark.slow
def test_a_case_is_confirmed_too_and_a_real_change_stands(checkout, python_of):
    sheet = results.published_sheet("1.4.0", "cpu")
    cells = [
        replace(c, verdict=results.Verdict.OK) if c.case == "data_alias_write" else c
        for c in sheet.cells
    ]
    made_up = replace(sheet.environment, processor="Made up")
    results.write(checkout.folder / "reports", replace(sheet, cells=cells, environment=made_up))
    python_of("1.4")
    cases = ("--case", "data_alias_write", "--case", "step_between_backwards")
    result = checkout.call("upgrade", "1.4", python_of("1.5"), *cases, "--json")
    assert {change["case"] for change in result.json["changes"]} == {"step_between_backwards"}
    assert "data_alias_write.broken" in [each["name"] for each in result.json["of_machine"]]


def spots_and_failures(sweep):
    failing = {
        (spot.id, state.outcome)
        for name in sweep.operators
        for spot in timelines.spots(name, [sweep])
        if (state := timelines.state(sweep, spot)).outcome in (Outcome.WRONG, Outcome.RAISES)
    }
    named = {
        (findings.address(name, f.check, f.situation, n), f.outcome)
        for name, swept in sweep.operators.items()
        for n, form in enumerate(swept.forms)
        for f in form.failures
        if f.outcome in (Outcome.WRONG, Outcome.RAISES)
    }
    return failing, named


def test_a_stored_sweep_keeps_its_names_when_the_plan_changes(tmp_path, monkeypatch):
    assert "slots" not in json.loads(gzip.decompress(FIRST.read_bytes()))
    sweeps.write(again := tmp_path / "again.json.gz", sweeps.read(FIRST))
    monkeypatch.setattr(plan, "_SLOTS", [("reverse", "something-new"), *plan.slots("torch.sin")])
    assert sweeps.read(again) == sweeps.read(FIRST)
    failing, named = spots_and_failures(sweeps.read(FIRST))
    assert failing == named and ("torch.trace:reverse:tall:0", Outcome.WRONG) in failing
    assert sweeps.read(FIRST).operators["torch.optim.Adam"].slots[0] == ("loop", "ordinary")


def test_a_new_sweep_leaves_a_stored_one_whole(gradmatrix, python_of, tmp_path):
    path = sweeps.path_of(tmp_path / "out", "2.8.0", "cpu")
    path.parent.mkdir(parents=True)
    shutil.copy(FIRST, path)
    gradmatrix(
        "sweep", "torch.neg", "--python", python_of("1.4"), "--device", "cpu", "--out", "out"
    )
    assert "torch.optim.Adam" in (tmp_path / "out" / "operators.html").read_text()
    script = gradmatrix("export", "torch.trace:reverse:tall", "--from", "out").out
    assert "Measured on torch 2.8.0" in script and path.read_bytes() == FIRST.read_bytes()


def test_a_finished_sweep_of_another_build_is_not_resumed(gradmatrix, python_of, tmp_path):
    sweep = ("sweep", "torch.neg", "--python", python_of("1.4"), "--device", "cpu", "--out", "out")
    gradmatrix(*sweep)
    assert gradmatrix(*sweep, "--resume").status == 0
    stored = sweeps.read(path := sweeps.path_of(tmp_path / "out", "1.4.0", "cpu"))
    sweeps.write(path, replace(stored, environment=replace(stored.environment, build="1.4.0+old")))
    result = gradmatrix(*sweep, "--resume")
    assert result.status == 2 and "another build" in result.text


def test_a_new_finding_with_nothing_to_compare_it_with_is_no_pass(monkeypatch):
    command = importlib.import_module("gradmatrix.cli.sweep")
    monkeypatch.setattr(sweeps, "published_paths", lambda mode: {})
    sweep, news = sweeps.read(FIRST, ["torch.trace"]), command._News()
    assert "compared with nothing" in " ".join(command._add_news(news, sweep, Request()))
    assert news.confirmed
    list(
        command._add_news(
            news, sweep.having({"torch.neg": sweep.operators["torch.trace"]}), Request()
        )
    )
    assert not news.confirmed
