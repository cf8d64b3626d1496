"""Exit status 0 means that all of the user's work was checked, and the report says what ran."""

import textwrap
from xml.etree import ElementTree

import pytest

from support import call, tiered

HEAD = """\
import multiprocessing, os, subprocess, sys, threading, time
import torch
net = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
def train(forward=net):
    for _ in range(12):
        optimizer.zero_grad(); forward(torch.randn(4, 3)).pow(2).mean().backward(); optimizer.step()
"""
OUT_OF_SIGHT = {
    "script": "traced = torch.jit.trace(net, torch.ones(1, 3))\ntrain(lambda x: traced(x))  # <-",
    "failed-thread": """
        side = lambda: net(torch.ones(7))  # <-
        thread = threading.Thread(target=side); thread.start(); thread.join(); train()
    """,
    "fork": """
        if not os.fork():
            torch.ones(1, requires_grad=True).backward(); os._exit(0)  # <-
        os.wait(); train()
    """,
    "late-child": """
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=train).start()  # <-
            train()
    """,
    "ignored-status": """
        if sys.argv[1:]:
            sys.exit(1)
        subprocess.run([sys.executable, __file__, "x"])  # <-
        train()
    """,
    "isolated-python": "subprocess.run([sys.executable, '-I', '-c', ''])  # <-\ntrain()",
    "traced": """
        branch = lambda x: torch.cond(x.sum() > 0, net, net, (x,))  # <-
        train(branch)
    """,
}
IN_SIGHT = """
import queue
batches = queue.Queue()
threading.Thread(target=lambda: [batches.put(torch.randn(4, 3) * 2) for _ in range(12)]).start()
subprocess.run(["true"])
multiprocessing.Process(target=time.sleep, args=(99,), daemon=True).start()
unused = getattr(torch, "compile", id)(lambda x: x)
train(lambda _: net(batches.get()))
"""


@pytest.fixture
def on(python_of, tmp_path):
    def on(release, body, *arguments):
        (tmp_path / "train.py").write_text(HEAD + textwrap.dedent(body).strip() + "\n")
        chosen = ("--python", python_of(release), "--json")
        return call(*arguments, "train.py", *chosen, cwd=tmp_path, traceback=True)

    return on


def marked(tmp_path):
    lines = (tmp_path / "train.py").read_text().splitlines()
    return next(f"train.py:{n}: " for n, line in enumerate(lines, 1) if "# <-" in line)


@pytest.mark.parametrize(
    ("release", "part"),
    tiered(
        *(("1.4", part) for part in OUT_OF_SIGHT if part not in ("traced", "late-child")),
        ("1.13", "script"),
        *(("2.16", part) for part in ("failed-thread", "traced")),
    ),
)
def test_diagnose_names_what_it_did_not_see(on, tmp_path, release, part):
    result = on(release, OUT_OF_SIGHT[part], "diagnose")
    assert (result.status, result.json["findings"]) == (2, []), result.text
    assert any(each.startswith(marked(tmp_path)) for each in result.json["unchecked"]), result.text
    assert "add --allow-unchecked" in result.text


@pytest.mark.parametrize(
    ("release", "part"),
    tiered(("1.4", "failed-thread"), ("1.4", "fork"), ("1.4", "late-child"), ("1.13", "script")),
)
def test_so_does_upgrade(on, tmp_path, release, part):
    command = ("upgrade", release, release, "--junit", "u.xml")
    for options, status, tag in (((), 2, "error"), (("--allow-unchecked",), 0, "skipped")):
        result = on(release, OUT_OF_SIGHT[part], *command, *options, "--script")
        assert result.status == status, result.text
        assert any(each.startswith(marked(tmp_path)) for each in result.json["unchecked"])
        tests = ElementTree.parse(tmp_path / "u.xml").iter("testcase")
        assert {test[0].tag for test in tests if test.get("classname") == "unchecked"} == {tag}


@pytest.mark.parametrize("release", tiered("1.4", "2.16"))
def test_diagnose_waits_for_a_child_that_starts_late(on, release):
    result = on(release, OUT_OF_SIGHT["late-child"], "diagnose")
    assert (result.status, result.json["unchecked"]) == (0, []), result.text


def test_compare_does_not_pass_a_process_that_it_did_not_compare(on, tmp_path):
    body = OUT_OF_SIGHT["fork"]
    (tmp_path / "twin.py").write_text(HEAD + textwrap.dedent(body))
    for options, status in (((), 2), (("--allow-unchecked",), 0)):
        result = on("1.4", body, "compare", "--precision", "float32", *options, "twin.py")
        assert (result.status, result.json["verdict"]) == (status, "same")
        assert any(each.startswith(marked(tmp_path)) for each in result.json["unchecked"])


@pytest.mark.parametrize("release", tiered("1.4", "2.16"))
def test_helpers_that_make_no_gradient_leave_the_all_clear(on, release):
    for command in (("diagnose",), ("upgrade", release, release, "--script")):
        result = on(release, IN_SIGHT, *command)
        assert (result.status, result.json["unchecked"]) == (0, []), result.text


def test_the_option_accepts_what_was_not_seen_and_nothing_else(on):
    body = OUT_OF_SIGHT["script"]
    assert on("1.4", body, "diagnose", "--allow-unchecked").status == 0
    cut = body.replace("(x))", "(x).detach().requires_grad_())")
    assert on("1.4", cut, "diagnose", "--allow-unchecked").status == 1
    assert (
        on("1.4", "net.bias.sum().backward(); 1 / 0", "diagnose", "--allow-unchecked").status == 2
    )


def test_checked_lists_only_what_ran(on):
    short = on("1.4", "train()", "diagnose", "--steps", 2)
    skipped = {kind for kind, state in short.json["checks"].items() if state == "skipped"}
    assert skipped > {"graphs-pile-up", "parameter-not-trained", "wrong-gradient", "ranks-diverge"}
    assert (short.status, skipped & set(short.json["checked"])) == (0, set())
    assert "NaN and infinities" in short.text and "graphs that pile up" not in short.text
    assert on("1.4", "pass", "diagnose").json["checked"] == []


@pytest.mark.parametrize(
    ("broken", "kinds"),
    [
        ("checks.not_finite.NotFinite.found", {"not-finite"}),
        ("checks.graphs_pile_up._Rounds.tick", {"graphs-pile-up"}),
        (
            "ledger.Ledger.added",
            {"gradient-misused", "parameter-not-trained", "output-dropped", "irregular-steps"},
        ),
        ("checks.wrong_gradient.WrongGradient.is_waiting", {"wrong-gradient"}),
    ],
)
def test_a_check_that_raises_costs_only_itself(on, broken, kinds):
    module = broken.partition(".")[0]
    sabotage = f"from gradmatrix.worker.diagnose import {module}\n{broken} = lambda *_: 1 / 0\n"
    healthy = on("1.4", sabotage + "train()", "diagnose")
    assert {kind for kind, state in healthy.json["checks"].items() if state == "failed"} == kinds
    assert healthy.status == 2 and not kinds & set(healthy.json["checked"])
    assert "ZeroDivisionError" in healthy.json["unchecked"][0]
    faulty = on("1.4", sabotage + "train(lambda x: net(x).detach().requires_grad_())", "diagnose")
    assert (faulty.status, faulty.json["findings"][0]["kind"]) == (1, "graph-cut")


def test_a_file_that_was_not_scanned_is_not_counted(gradmatrix, tmp_path):
    (tmp_path / "fine.py").write_text("import torch\n")
    (tmp_path / "later.py").write_text("import torch\n\nsyntax of a later Python\n")
    command = ("upgrade", "1.13", "2.16", "--project", ".", "--only-project", "--json")
    result = gradmatrix(*command)
    assert (result.status, result.json["project"]["files"]) == (2, 1)
    assert [part.split(": ")[0] for part in result.json["unchecked"]] == ["later.py:3"]
    assert gradmatrix(*command, "--allow-unchecked").status == 0
    every = gradmatrix(*command[:5])
    assert every.status == 1 and "none was found in your project" in " ".join(
        every.out.split()[-30:]
    )
