"""The sweep in other modes than the eager one: what is published, and what it finds when run."""

import re
import subprocess

import pytest
from msgspec.structs import replace

from gradmatrix.corpus import modes, operators, programs
from gradmatrix.report import addresses, probe_script, publishing
from gradmatrix.results import findings, sweeps
from gradmatrix.runner.sweep import _is_lasting
from gradmatrix.worker.modes import plan
from gradmatrix.worker.modes.table import EAGER, MODES, TOO_SLOW
from support import ROOT, call

NEW_MODE = """
def doubled(f):
    return lambda *xs: [2 * y - y.detach() for y in floats(f(*xs))]
"""
NEW_ENTRY = """MODES = {
    "double": Mode("torch.double", {"twice": Check("twice the gradient", "1.4", ("doubled({})",))}),
"""


@pytest.fixture(scope="module")
def published():
    return {(s.torch, s.mode): s for s in sweeps.published(modes=MODES) if s.device == "cpu"}


def found(result):
    return {
        (each["operator"].rpartition(".")[2], f["check"], f["verdict"], f["stage"])
        for each in result.json["operators"]
        for f in each["findings"]
        if not f["declined"]
    }


def test_every_mode_is_published_where_it_is_due(published):
    releases = [str(release) for device, release in sweeps.published_paths() if device == "cpu"]
    due = {(r, mode) for r in releases for mode in publishing.due_modes(r) if mode != EAGER}
    assert due <= published.keys()
    compiled = [release for release, mode in due if mode == "compile"]
    assert set(compiled) == {"2.8.0", *releases[-4:]}
    for release in compiled:
        assert sum(bool(e.probes) for e in published[release, "compile"].operators.values()) >= 650
    for (_, mode), sweep in published.items():
        assert sweep.current(modes.table(mode)).keys() == modes.table(mode).keys()
        assert all(f.review.reason for f in findings.of_sweep(sweep)), sweep.title


def test_the_published_answer_has_every_mode_and_says_what_did_not_run(gradmatrix):
    result = gradmatrix("sweep", "--published", "F.avg_pool2d", "torch.logdet", "--json")
    entries = {(e["operator"], e["torch"]): e for e in result.json["operators"]}
    assert entries["torch.logdet", "1.4.0"]["modes"] == ["eager"]
    assert "compile" not in entries["torch.logdet", "2.12.1"]["modes"]
    assert set(entries["torch.logdet", "2.16.0"]["modes"]) == {EAGER, *MODES} - {"programs"}
    assert {f["mode"] for f in entries["torch.logdet", "2.16.0"]["findings"]} >= {"offload"}
    assert ("avg_pool2d", "compile", "silent-wrong", "inductor") in found(result)
    text = gradmatrix("sweep", "--published", "F.avg_pool2d").text
    assert "2.0-2.7 not-run, 2.8 silent-wrong, 2.9-2.12 not-run, 2.13-2.16 silent-wrong" in text


def test_upgrade_compares_the_modes_that_both_sides_have(gradmatrix):
    both = gradmatrix("upgrade", "2.8", "2.16", "--json").json
    assert set(both["modes"].values()) == {"compared"}
    assert {check["mode"] for each in both["operators"] for check in each["checks"]} > {EAGER}
    result = gradmatrix("upgrade", "2.7", "2.16", "--json")
    assert (result.json["modes"]["compile"], result.json["modes"]["vmap"]) == (
        "not-run",
        "compared",
    )
    assert "not-run on at least one side: compile, programs" in result.text


def test_a_module_is_made_before_its_call_is_compiled():
    form = "weighted(f(W, C), weights[])(x[N,W])"
    (trial,) = plan.trials("compile", "torch.nn.Linear", form, ("compile", "ordinary"))
    assert trial.probe.call == (
        "torch.compile(lambda a, b, module0: module0(b), dynamic=False)"
        "(a, b, weighted(nn.Linear(5, 3), a))"
    )


def test_forms_that_differ_only_in_shape_are_compiled_once():
    name = "torch.nn.functional.avg_pool2d"
    every, compiled = operators.table()[name].forms, modes.table("compile")[name].forms
    assert set(every) - set(compiled) == {"f(x[C,H,W], 2)"}


def test_a_form_that_compiled_too_slowly_is_tried_again_next_time(published):
    swept = published["2.16.0", "compile"].operators["torch.sin"]
    slow = replace(swept.forms[0], absent=f"{TOO_SLOW} 40 s to compile")
    assert _is_lasting(swept) and not _is_lasting(replace(swept, forms=[slow]))


def test_the_programs_are_seeded_and_most_of_them_run(published):
    assert list(programs._generated()) == list(programs._generated())
    swept = published["2.16.0", "programs"].operators.values()
    assert sum(bool(each.probes) for each in swept) > 0.8 * len(swept)


def test_a_mode_is_one_file_and_one_entry_and_stales_no_other(checkout, python_of, tmp_path):
    folder = checkout.folder / "harness/gradmatrix/worker/modes"
    imports = "from gradmatrix.worker.probes.derivatives import floats\n"
    (folder / "double.py").write_text(imports + NEW_MODE)
    (folder / "table.py").write_text(
        (folder / "table.py").read_text().replace("MODES = {\n", NEW_ENTRY)
    )
    where = ("--python", python_of("1.4"), "--device", "cpu", "--out", tmp_path / "out", "--json")
    result = checkout.call("sweep", "torch.sin", "torch.sign", "--mode", "double", *where)
    assert found(result) == {("sin", "twice", "silent-wrong", None)}, result.text
    script = checkout.call("export", "torch.sin:twice", "--from", tmp_path / "out").out
    ended = subprocess.run([python_of("1.4"), "-I", "-c", script], capture_output=True, text=True)
    assert "they differ" in ended.stderr
    assert checkout.call("publish", "--render").text.count("has not swept") == 1
    assert "in double mode" in checkout.call("publish", "--render").text


@pytest.mark.slow
def test_a_new_check_measures_only_itself(checkout, python_of, tmp_path):
    names = ("torch.cumprod", "torch.amax", "torch.mm", "torch.prod", "torch.norm")

    def swept(out, *more):
        where = ("--python", python_of("1.4"), "--device", "cpu", "--out", tmp_path / out)
        result = checkout.call("sweep", *names, *where, "--no-cache", *more)
        assert result.status in (0, 1), result.text
        return sweeps.kept_in(tmp_path / out, "1.4.0", "cpu", "eager")

    def edit(name, old, new):
        path = checkout.folder / "harness/gradmatrix" / name
        path.write_text(path.read_text().replace(old, new, 1))

    before = swept("out")
    plan = "worker/probes/plan.py"
    edit(plan, "CHECKS = {\n", 'CHECKS = {\n    "anew": Check(_anew, "reverse"),\n')
    edit(
        plan, "class Check(", "def _anew(setting):\n    yield Trial(setting.probe())\nclass Check("
    )
    edit(plan, '"tall": Situation("reverse', '"tall": Situation("reverse anew')
    edit(plan, '"ties": Situation("reverse', '"ties": Situation("reverse anew')
    edit("report/checks.py", "CHECKS = {\n", 'CHECKS = {\n    "anew": "the gradient, anew",\n')
    whole = swept("whole")
    assert any(form.failures for each in whole.operators.values() for form in each.forms)
    assert whole.operators["torch.amax"].slots != before.operators["torch.amax"].slots
    assert swept("out", "--resume") == whole

    # A mark on a stored outcome survives only if that slot is not measured again.
    old = before.operators["torch.mm"]
    forms = [
        replace(form, outcomes=form.outcomes[0] + "?" + form.outcomes[2:]) for form in old.forms
    ]
    sweeps.keep(before.having({"torch.mm": replace(old, forms=forms)}), tmp_path / "marked")
    assert swept("marked", "--resume").operators["torch.mm"].forms[0].outcomes[1] == "?"
    assert "in vmap mode" not in checkout.call("publish", "--render").text

    edit(plan, '_by_differences("third", "second")', '_by_differences("third", "reverse")')
    assert swept("marked", "--resume").operators["torch.mm"] == swept("whole").operators["torch.mm"]


@pytest.mark.slow
def test_a_fresh_sweep_finds_the_faults_and_no_tie_or_draw(gradmatrix):
    names = ("F.avg_pool1d", "torch.as_strided", "F.dropout", "torch.amax", "torch.logdet")
    where = ("--torch", "2.16", "--device", "cpu", "--no-cache", "--json")
    result = gradmatrix("sweep", *names, "program.1", "--mode", "compile,offload,programs", *where)
    fresh = found(result)
    published = gradmatrix("sweep", *names, "program.1", "--published", "--torch", "2.16", "--json")
    checks = {*MODES["compile"].checks, *MODES["offload"].checks, *MODES["programs"].checks}
    assert result.status == 0 and fresh == {each for each in found(published) if each[1] in checks}
    assert ("as_strided", "compile", "silent-wrong", "aot-autograd") in fresh
    assert ("logdet", "offload", "silent-wrong", None) in fresh
    assert not {"dropout", "amax"} & {each[0] for each in fresh}
    # The program is cut down to a view and its update.
    (entry,) = (each for each in result.json["operators"] if each["operator"] == "program.1")
    assert "unfold" in (shrunk := entry["findings"][0]["call"][0]) and "fitted" not in shrunk


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "said"),
    [({"CXX": "none"}, "compiler"), ({"TORCHDYNAMO_DISABLE": 1}, "compiles nothing")],
)
def test_where_nothing_compiles_nothing_is_ok(gradmatrix, variables, said):
    where = ("--torch", "2.16", "--device", "cpu", "--no-cache", "--json")
    result = gradmatrix("sweep", "torch.sin", "--mode", "compile", *where, env=variables)
    assert (result.status, result.json["operators"]) == (2, []) and said in result.text


@pytest.mark.slow
def test_the_script_of_each_wrong_gradient_shows_it_with_torch_alone(
    published, python_of, tmp_path
):
    chosen = [
        (sweep, each)
        for mode in ("vmap", "offload", "compile")
        for sweep in [published["2.16.0", mode]]
        for each in findings.of_sweep(sweep)
        if each.failure.verdict == "silent-wrong" and each.failure.stage != "inductor"
    ]
    for n, (sweep, each) in enumerate(chosen):
        script = probe_script.render(addresses.choose(each.operator, each.id, [sweep]))
        (tmp_path / f"{n}.py").write_text(
            re.sub("dynamic=", "backend='aot_eager', dynamic=", script)
        )
    command = [python_of("2.16"), "-I", ROOT / "tests" / "run_scripts.py"]
    endings = call(tmp_path, cwd=tmp_path, command=command, env={"OMP_NUM_THREADS": 1}).json
    unseen = [e.id for n, (_, e) in enumerate(chosen) if "AssertionError" not in endings[str(n)]]
    assert len(chosen) > 20 and unseen == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["sweep", "--mode", "compiled"], "Did you mean compile"),
        (["sweep", "SGD", "--mode", "vmap"], "cannot be swept in that mode"),
        (
            ["sweep", "--published", "--mode", "compile", "--torch", "2.4"],
            "published in compile mode",
        ),
        (["upgrade", "2.8", "2.16", "--mode", "inductor"], "is not a mode"),
    ],
)
def test_bad_input_is_refused(gradmatrix, arguments, said):
    result = gradmatrix(*arguments)
    assert result.status == 2 and said in result.text


def test_a_release_without_the_mode_runs_nothing(gradmatrix, python_of):
    where = ("--python", python_of("1.4"), "--device", "cpu")
    result = gradmatrix("sweep", "torch.sin", "--mode", "compile,vmap", *where)
    assert result.status == 2 and "nothing ran" in result.text
