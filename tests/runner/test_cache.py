import re

import pytest

from gradmatrix.corpus import selection
from gradmatrix.runner import cache, processor
from gradmatrix.runner.cache import Log
from gradmatrix.runner.request import Request
from support import snapshot, write_case

CASES = ("data_alias_write", "max_pair_tie")


def cached(result):
    return int(re.search(r"(\d+) from the cache", result.err)[1])


def variants(name):
    (case,) = selection.select([name])
    return len(case.variants)


@pytest.fixture
def fresh(tmp_path):
    return {"GRADMATRIX_HOME": tmp_path / "home"}


def test_editing_one_case_runs_only_that_case(checkout, python_of, fresh):
    def run(*more):
        where = ("--python", python_of("1.4"), "--device", "cpu", "--json")
        return checkout.call("run", *CASES, *where, *more, env=fresh)

    first, second = run(), run()
    assert (cached(first), cached(second)) == (0, sum(map(variants, CASES)))
    assert first.out == second.out
    assert cached(run("--no-cache")) == 0
    (path,) = checkout.folder.glob(f"cases/*/{CASES[1]}.py")
    path.write_text("# A comment moves every line, and changes no code.\n" + path.read_text())
    moved = run()
    assert cached(moved) == cached(second) and moved.out == run("--no-cache").out
    path.write_text(path.read_text() + "edited = True")
    # Until it is published, no test has held it to depending on its source alone.
    assert [cached(run()), cached(run())] == [variants(CASES[0])] * 2


NAPS = """
import os, sys, time
def nap(frame, event, _):
    if event == "call" and frame.f_code.co_name == "broken":
        time.sleep(float(os.environ["NAP"]))
if sys.argv[1:2] == ["job"]:
    os.register_at_fork(after_in_child=lambda: sys.setprofile(nap))
"""


@pytest.mark.slow
def test_a_timeout_is_not_cached(run, tmp_path, fresh):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(NAPS)
    env = fresh | {"PYTHONPATH": tmp_path / "site"}
    slow, quick = (run("carried_loss", "--timeout", 5, env=env | {"NAP": n}) for n in (60, 0))
    assert (slow.verdicts["broken"], quick.verdicts["broken"]) == ("timeout", "raises")
    assert cached(quick) == variants("carried_loss") - 1


def test_a_users_file_is_measured_every_time(run, tmp_path):
    body = """
    import os, subprocess
    def broken():
        count = subprocess.check_output(["ls", os.path.dirname(__file__)]).count(b".part")
        return {"x": gradient()["x"] * (count + float(os.environ.get("SCALE", 0)))}
    """
    path = write_case(tmp_path, body)
    assert run(path).verdicts == {"broken": "silent-wrong"}
    assert run(path, env={"SCALE": 1}).verdicts == {"broken": "ok"}
    (tmp_path / "a.part").touch()
    assert run(path).verdicts == {"broken": "ok"}
    assert cached(run(path)) == 0


@pytest.mark.slow
def test_the_variables_that_steer_torch_are_part_of_the_key(run, fresh):
    run(CASES[0], env=fresh)
    assert cached(run(CASES[0], env=fresh | {"PYTORCH_JIT": 0})) == 0
    assert cached(run(CASES[0], env=fresh | {"EDITOR": "another"})) == variants(CASES[0])


@pytest.mark.slow
def test_what_pythonpath_brings_is_part_of_the_key(run, tmp_path, fresh):
    (tmp_path / "site" / "patches").mkdir(parents=True)
    (tmp_path / "site" / "sitecustomize.py").write_text("import patches.mine")
    patch = tmp_path / "site" / "patches" / "mine.py"
    patch.write_text("")
    env = fresh | {"PYTHONPATH": tmp_path / "site"}
    run(CASES[0], env=fresh)
    assert [cached(run(CASES[0], env=env)) for _ in range(2)] == [0, variants(CASES[0])]
    patch.write_text("# changed")
    assert cached(run(CASES[0], env=env)) == 0


def test_a_cache_shared_between_machines_keeps_their_processors_apart(tmp_path, monkeypatch):
    def log(model, clock):
        info = tmp_path / "cpuinfo"
        info.write_text(f"model name\t: {model}\ncpu MHz\t\t: {clock}\nflags\t\t: avx2\n\n")
        monkeypatch.setattr(processor, "_CPUINFO", info)
        return cache.log_for("1.4.0", "cpu", Request().settings)

    assert log("Xeon", 2600) == log("Xeon", 3100)
    assert log("Xeon", 2600) != log("EPYC", 2600)


@pytest.mark.slow
def test_a_changed_interpreter_is_noticed_and_never_modified(gradmatrix, own_environment):
    python, packages = own_environment("torch", "numpy")
    before = sorted(packages.iterdir())

    def run():
        return cached(gradmatrix("run", CASES[0], "--python", python, "--device", "cpu"))

    assert [run(), run()] == [0, variants(CASES[0])]
    assert sorted(packages.iterdir()) == before
    (packages / "something-2.0.dist-info").mkdir()
    assert run() == 0


@pytest.mark.slow
def test_a_torn_cache_loses_only_its_last_entry(run, tmp_path, fresh):
    run(*CASES, env=fresh)
    (log,) = tmp_path.glob("home/results/*")
    log.write_bytes(log.read_bytes()[:-20])
    every = sum(map(variants, CASES))
    assert [cached(run(*CASES, env=fresh)) for _ in range(2)] == [every - 1, every]


@pytest.mark.slow
def test_two_runs_write_the_same_bytes(run_on, tmp_path):
    cases = ("step_between_backwards", "vgg_hook_inplace_relu", "loss_history_leak")
    run_on("1.4,1.8", *cases, "--out", "a")
    run_on("1.4,1.8", *cases, "--out", "b", "-j", 1)
    assert {"results/torch-1.4.0-cpu.json", "matrix.md", "index.html"} < set(
        snapshot(tmp_path / "a")
    )
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")


def test_blank_and_torn_lines_of_a_log_are_skipped(tmp_path):
    (tmp_path / "log").write_bytes(b'\n{"key":"torn')
    assert Log(tmp_path / "log").read() == {}
