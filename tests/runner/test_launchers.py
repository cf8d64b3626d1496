"""Scripts start as people start them, are followed into children, and get their packages."""

import shutil
import textwrap
import time

import pytest

from support import ROOT, call, slow, tiered

TRAIN = """
import multiprocessing, os, subprocess, sys, time
import torch
import torch.multiprocessing as mp

FACTOR = SCALE

def train(rank=0, steps=10**9, wrap=lambda net: net):
    net = wrap(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for _ in range(steps):
        x = torch.randn(4, 4)
        loss = net(x).pow(2).mean()
        FACTOR and x.data.mul_(FACTOR)  # <-
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

def late(rank, which):
    global FACTOR
    FACTOR = FACTOR if rank == 0 else None
    time.sleep(4 * (rank == which))
    train()

def fail(rank):
    raise KeyError("in the child")
"""
GUILTY = 1 + next(n for n, line in enumerate(TRAIN.splitlines()) if line.endswith("# <-"))
DISTRIBUTED = """
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.distributed.init_process_group("gloo")
train(wrap=torch.nn.parallel.DistributedDataParallel)
"""
STARTS = {
    "spawn": "mp.spawn(train, nprocs=2)",
    "fork": "mp.get_context('fork').Process(target=train).start()",
    "forkserver": "mp.get_context('forkserver').Process(target=train).start()",
    "pool": "multiprocessing.Pool(1).map(train, [0])",
    "few-steps": "mp.spawn(train, (2,))",
    "command": "train() if sys.argv[1:] else subprocess.run([sys.executable, __file__, 'x'])",
    "shell": "train() if sys.argv[1:] else os.system('python train.py x')",
    "exec": "train() if sys.argv[1:] else os.execlp('python', 'python', __file__, 'x')",
}


def write(path, start, scale=2):
    main = textwrap.indent(textwrap.dedent(start).strip(), "    ")
    path.write_text(f"{TRAIN.replace('SCALE', str(scale))}\nif __name__ == '__main__':\n{main}\n")


@pytest.fixture
def on(python_of, tmp_path):
    def on(release, command, *arguments):
        chosen = ("--python", python_of(release), "--json")
        return call(command, *chosen, *arguments, cwd=tmp_path, traceback=True)

    return on


def changed_lines(result):
    return [finding["mutated"]["line"] for finding in result.json["findings"]]


@pytest.mark.parametrize(
    ("release", "start"),
    tiered(*(("1.4", name) for name in STARTS if name != "forkserver"), ("2.16", "forkserver")),
)
def test_training_in_a_child_is_watched_and_stopped(on, tmp_path, release, start):
    write(tmp_path / "train.py", STARTS[start])
    result = on(release, "diagnose", "train.py", "--steps", 3, "--timeout", 100)
    assert (result.status, changed_lines(result)) == (1, [GUILTY]), result.err
    expected = ("finished", 2) if start == "few-steps" else ("stopped", 3)
    assert (result.json["ending"], result.json["steps"]) == expected


SIDE_BY_SIDE = {
    "spawn": "mp.spawn(late, (LATE,), nprocs=2)",
    "fork": "for n in 0, 1: mp.get_context('fork').Process(target=late, args=(n, LATE)).start()",
    "command": """
        if sys.argv[1:]: late(int(sys.argv[1]), LATE)
        for each in [subprocess.Popen([sys.executable, __file__, n]) for n in "01"]: each.wait()
    """,
}


@pytest.mark.parametrize("late", ["0", *slow("1")])
@pytest.mark.parametrize("start", ["fork", *slow("spawn", "command")])
def test_every_child_is_checked_whichever_is_late(on, tmp_path, start, late):
    write(tmp_path / "train.py", SIDE_BY_SIDE[start].replace("LATE", late))
    result = on("1.4", "diagnose", "train.py", "--steps", 3)
    assert (result.status, changed_lines(result)) == (1, [GUILTY]), result.err
    assert result.json["findings"][0]["detail"].startswith("Only on process child-000")
    assert result.json["unchecked"] == []


@pytest.mark.slow
def test_an_earlier_child_with_other_work_is_not_taken_for_a_trainer(on, python_of, tmp_path):
    start = "mp.Process(target=time.sleep, args=(999,)).start(); mp.Process(target=train).start()"
    write(tmp_path / "train.py", start)
    python_of("1.4")
    began = time.monotonic()
    result = on("1.4", "diagnose", "train.py", "--steps", 3)
    assert (result.status, changed_lines(result)) == (1, [GUILTY]), result.err
    assert "other training process" not in result.text
    assert time.monotonic() - began < 30


@pytest.mark.parametrize("release", slow("1.13", "2.16"))
def test_torchrun_is_followed_to_every_rank(on, tmp_path, release):
    write(tmp_path / "train.py", DISTRIBUTED)
    result = on(release, "diagnose", "torchrun", "--", "--nproc_per_node=2", "train.py")
    assert (result.status, changed_lines(result)) == (1, [GUILTY]), result.err
    assert (result.json["unchecked"], result.json["checks"]["ranks-diverge"]) == ([], "ran")


@pytest.mark.parametrize("start", ["fork", *slow("spawn")])
def test_compare_follows_children(on, tmp_path, start):
    for name, scale in (("a", 1), ("b", 1.0), ("c", 2)):
        write(tmp_path / f"{name}.py", STARTS[start], scale)
    quick = ("--precision", "float64", "--steps", 2)
    verdicts = [on("1.4", "compare", "a.py", other, *quick) for other in ("b.py", "c.py")]
    assert [each.json["verdict"] for each in verdicts] == ["same", "different"]


def test_a_childs_error_is_reported_at_its_own_line(on, tmp_path):
    write(tmp_path / "train.py", "mp.spawn(fail)")
    result = on("1.4", "diagnose", "train.py")
    assert (result.status, result.json["error"]["type"]) == (2, "KeyError")
    assert "in the child" in result.json["error"]["place"]["source"]


@pytest.mark.parametrize("steps", [0, 1])
def test_a_childs_error_that_its_parent_ignores_is_no_all_clear(on, tmp_path, steps):
    start = f"""
        work = lambda rank: fail(train(steps={steps})) if rank else train(steps=3)
        for n in 0, 1: mp.get_context('fork').Process(target=work, args=(n,)).start()
    """
    write(tmp_path / "train.py", start, scale=None)
    result = on("1.4", "diagnose", "train.py")
    (part,) = result.json["unchecked"]
    assert result.status == 2 and part.startswith("train.py:") and "KeyError" in part


def test_a_child_that_finished_does_not_hide_that_time_ran_out(on, tmp_path):
    start = "mp.get_context('fork').Process(target=train, args=(0, 1)).start(); time.sleep(99)"
    write(tmp_path / "train.py", start, scale=None)
    result = on("1.4", "diagnose", "train.py", "--timeout", 2)
    assert (result.status, result.json["ending"]) == (2, "timeout")


def test_a_child_that_cannot_be_followed_is_stopped_and_named(on, tmp_path):
    start = "train() if sys.argv[1:] else subprocess.run([sys.executable, '-I', __file__, 'x'])"
    write(tmp_path / "train.py", start)
    result = on("1.4", "diagnose", "train.py", "--timeout", 2)
    assert (result.status, result.json["ending"]) == (2, "timeout")
    assert any("-I" in note and "train.py x" in note for note in result.json["unwatched"])


@pytest.mark.parametrize("named", [("-m", "top.sub.train"), ("top/sub/train.py",)])
def test_a_module_with_relative_imports(on, tmp_path, named):
    (tmp_path / "top" / "sub").mkdir(parents=True)
    (tmp_path / "top" / "__init__.py").touch()
    write(tmp_path / "top" / "loop.py", "pass")
    main = "import sys\nfrom ..loop import train\nassert sys.argv[1:] == ['-m', 'x']\ntrain()"
    (tmp_path / "top" / "sub" / "train.py").write_text(main)
    result = on("1.4", "diagnose", *named, "--", "-m", "x")
    assert (result.status, changed_lines(result)) == (1, [GUILTY]), result.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("-m", "absent.train"), "absent"),
        (("-m", "train.py"), "is not a module's name"),
        (("-m", "a", "-m", "b"), "Give one script or one -m"),
        ((), "Give the training script"),
    ],
)
def test_a_module_that_cannot_be_run(on, arguments, said):
    result = on("1.4", "diagnose", *arguments)
    assert result.status == 2 and said in result.text


def test_a_package_that_one_side_lacks_is_no_difference(on, tmp_path):
    write(tmp_path / "a.py", "train()")
    write(tmp_path / "b.py", "import absent_package; train()")
    result = on("1.4", "compare", "a.py", "b.py", "--precision", "float32")
    assert (result.status, result.json["verdict"]) == (2, "not-comparable")
    assert result.json["errors"][1]["missing"] == "absent_package"


@pytest.fixture
def stacks(tmp_path):
    shutil.copytree(ROOT / "tests" / "scripts" / "stacks", tmp_path, dirs_exist_ok=True)
    return lambda *arguments: call(*arguments, cwd=tmp_path, traceback=True)


@pytest.mark.slow
def test_hydra_gets_its_overrides_and_its_error_is_seen(stacks):
    command = ("diagnose", "--json", "--torch", "2.16", "--with", "hydra-core", "with_hydra.py")
    assert stacks(*command).json["ending"] == "stopped"
    assert stacks(*command, "--", "width=5").json["error"]["type"] == "RuntimeError"


@pytest.mark.slow
def test_a_librarys_bounds_outweigh_our_pins_and_its_own_children_are_followed(stacks):
    packages = ("--torch", "2.16", "--with", "lightning==2.2.5")
    result = stacks("diagnose", "--json", *packages, "with_lightning.py", "--", "2")
    assert (result.status, result.json["steps"], result.json["findings"]) == (0, 10, []), (
        result.text
    )
    assert result.json["checks"]["ranks-diverge"] == "ran"


@pytest.mark.slow
@pytest.mark.parametrize("script", ["with_trainer.py", "with_accelerate.py"])
def test_healthy_training_on_two_ranks_of_a_real_stack_gets_the_all_clear(stacks, script):
    packages = ("--torch", "2.16", "--with=transformers", "--with=accelerate", "--with=peft")
    launcher = ("torchrun", "--", "--standalone", "--nproc_per_node=2", script)
    result = stacks("diagnose", "--json", *packages, *launcher)
    assert (result.status, result.json["checks"]["ranks-diverge"]) == (0, "ran"), result.text


@pytest.mark.slow
def test_both_sides_get_one_version_of_a_library_that_suits_both(stacks):
    packages = ("--torch", "1.13,2.16", "--with", "lightning", "--precision", "float32")
    result = stacks("compare", "--json", *packages, "with_lightning.py")
    assert (result.json["verdict"], result.json["libraries"]) == ("same", {}), result.err


@pytest.mark.slow
@pytest.mark.parametrize("script", ["with_peft.py", "with_trainer.py", "with_torchvision.py"])
def test_healthy_training_on_a_real_stack_has_no_finding(stacks, script):
    packages = ("--torch", "2.16", "--with=transformers", "--with=accelerate", "--with=peft")
    result = stacks("diagnose", "--json", "--verify", "--steps", 4, *packages, script)
    assert (result.status, result.json["steps"]) == (0, 4), result.text
    assert result.json["verified"] > 20
