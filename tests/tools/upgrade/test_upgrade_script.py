"""`upgrade --script`: real scripts, recorded in one release and replayed in two."""

import re
import shutil
import textwrap
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from support import ROOT, call, snapshot

HEAD = """\
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
torch.manual_seed(0)
w = torch.linspace(-1, 2, 24).reshape(2, 3, 4).requires_grad_()
zero = torch.zeros(4, requires_grad=True)
"""
CLAMP = "(zero.clamp(-10, 0) + 1).pow(2).sum().backward()  # <-"


@pytest.fixture
def upgrade(python_of, tmp_path):
    def upgrade(old, new, body, *options, on=None):
        (tmp_path / "train.py").write_text(HEAD + textwrap.dedent(body).strip() + "\n")
        python_of(old), python_of(new)
        script = ("--script", "train.py", "--python", python_of(on or old))
        return call("upgrade", old, new, *script, *options, cwd=tmp_path, traceback=True)

    return upgrade


def marked(path):
    return [n for n, line in enumerate(path.read_text().splitlines(), 1) if "# <-" in line]


def test_the_answer_comes_first_and_says_what_was_not_checked(upgrade, tmp_path):
    body = """
        class Half(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x): return x / 2
            @staticmethod
            def backward(ctx, g): return g / 2
        @torch.jit.script
        def scripted(x): return x.sinh()
        open("log.txt", "w").write("x")
        scripted(Half.apply(F.relu(w * 2, True))).sum().backward()
    """
    result = upgrade("1.4", "1.4", body)
    order = [
        "No replayed call of train.py changes its gradient",
        "Checked: 3 derivatives",
        "Not replayed: 2 calls",
        "gradmatrix compare",
        "== Not replayed ==",
        "add --allow-unchecked",
    ]
    assert result.status == 2 and re.search(".*".join(order), result.text), result.text
    assert "train.py:16: The inside of TorchScript" in result.text
    assert upgrade("1.4", "1.4", body, "--allow-unchecked").status == 0
    assert "Half at train.py:11" in result.text and "TorchScript" in result.text
    assert max(map(len, result.out.splitlines())) <= 80
    assert list(snapshot(tmp_path)) == ["train.py"]


@pytest.mark.slow
def test_a_function_in_cpp_is_named_after_a_transform_too(upgrade):
    body = """
        import torchvision
        slope = torch.func.grad(lambda x: x.sin().sum())(w)
        with torch._C.DisableTorchFunction():  # as a call into an extension is
            y = torch.ops.torchvision.roi_align(slope[None], torch.zeros(1, 5), 1.0, 1, 1, 1, False)
        y.sum().backward()
    """
    result = upgrade("2.8", "2.8", body)
    assert result.status == 2 and "out of sight" in result.text, result.text
    assert "CosBackward" not in result.text


def test_a_view_through_an_attribute_is_a_call_without_function_modes_too(upgrade):
    result = upgrade("1.4", "1.4", "w.T.sum().backward()")
    assert result.status == 0 and "Checked: 2 derivatives" in result.out


def test_a_full_recording_is_noted_and_keeps_to_its_limit(upgrade):
    body = "(w.sin().sum() + (torch.rand(10**6) * zero[0]).sum()).backward()"
    result = upgrade("1.4", "1.4", body, "--recording-limit", "1MB", "--json")
    recording = result.json["script"]["recording"]
    assert recording["full"] and 0 < recording["size"] <= recording["limit"]
    assert "torch.Tensor.__mul__" in [each["operator"] for each in result.json["not_replayed"]]
    assert "--recording-limit" in result.text


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("print(w.sum())", "No backward call was seen"),
        ("import absent_package", "missing: absent_package"),
        ("w.sin().sum().backward(); 1 / 0", "This check is incomplete"),
    ],
)
def test_a_script_that_does_not_train_is_no_pass(upgrade, body, said):
    result = upgrade("1.4", "1.4", body)
    assert result.status == 2 and said in result.text


def test_a_scripts_options_need_a_script(gradmatrix):
    result = gradmatrix("upgrade", "1.4", "1.5", "--with", "einops")
    assert result.status == 2 and "need --script" in result.text


ATTEND = "F.scaled_dot_product_attention(x, x, x)"
CHANGES = {
    "bound": (CLAMP, "clamp", "reverse", "convention"),
    "write-to-a-view": (
        """
        y = zero + 0
        y[:2].clamp_(min=0)  # <-
        y.sum().backward()
        """,
        "clamp_",
        "reverse",
        "convention",
    ),
    "reentrant-checkpoint": (
        """
        def part(x):
            return x.clamp(max=0)  # <-
        checkpoint(part, zero, use_reentrant=True).sum().backward()
        """,
        "clamp",
        "reverse",
        "convention",
    ),
    "only-in-float32": (
        """
        mask = torch.zeros(3, 3); mask[0] = -1e9
        F.scaled_dot_product_attention(w, w, w, mask).pow(2).sum().backward()  # <-
        """,
        "scaled_dot_product_attention",
        "reverse",
        "now-wrong",
    ),
    "backward-of-backward": (
        f"""
        x = w * 1
        y = {ATTEND}  # <-
        torch.autograd.grad(y.sum(), w, create_graph=True)[0].pow(2).sum().backward()
        """,
        "scaled_dot_product_attention",
        "second",
        "now-fails",
    ),
    "forward-mode": (
        f"""
        def f(x):
            return {ATTEND}  # <-
        torch.func.jvp(f, (w,), (torch.ones_like(w),))[0].sum().backward()
        """,
        "scaled_dot_product_attention",
        "forward",
        "now-fails",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_named_at_its_line(upgrade, tmp_path, name):
    body, operator, derivative, group = CHANGES[name]
    result = upgrade("2.8", "2.16", body, "--json")
    (found,) = result.json["calls"]
    assert result.status == 1 and found["regression"]
    assert (found["file"], [found["line"]]) == (
        str(tmp_path / "train.py"),
        marked(tmp_path / "train.py"),
    )
    assert found["operator"].endswith(f".{operator}")
    assert (found["derivative"], found["group"], found["release"]) == (derivative, group, "2.14.1")
    assert found["right"] == ("old" if group == "now-wrong" else None)


@pytest.mark.slow
def test_a_release_without_function_modes_records_too(upgrade, tmp_path):
    body = """
        tall = w.reshape(6, 4)[:, :2] * 1
        tall.trace().backward()  # <-
        """
    result = upgrade("1.13", "2.16", body, "--json", on="1.8")
    (found,) = result.json["calls"]
    assert [found["line"]] == marked(tmp_path / "train.py")
    assert (result.status, found["group"], found["right"]) == (0, "was-wrong", "new")


@pytest.mark.slow
def test_what_tempts_a_false_alarm_is_no_change(upgrade):
    body = """
        net = nn.Sequential(nn.Conv1d(3, 8, 1), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout())
        with torch.autocast("cpu"):
            narrow = nn.Linear(4, 4)(w).softmax(-1).float()
        values, vectors = torch.linalg.eigh(w[0] @ w[0].T + torch.eye(3) * torch.arange(3))
        discarded = w.relu().clamp(min=0)
        unused = zero.clamp(min=0)
        parts = (net(w), narrow, vectors.pow(4), discarded, F.gumbel_softmax(w))
        sum(part.sin().sum() for part in parts).backward()
    """
    result = upgrade("1.13", "2.16", body, "--json")
    assert (result.status, result.json["calls"], result.json["not_replayed"]) == (0, [], [])
    assert [each["source"][:9] for each in result.json["absorbed"]] == ["discarded"]


@pytest.mark.slow
def test_every_format_has_the_call_and_it_can_be_accepted(upgrade, tmp_path):
    body = CLAMP + " </code><img src=x> **b**"
    files = ("--markdown", "u.md", "--junit", "u.xml", "--isolation", "copy")
    result = upgrade("2.8", "2.16", body, *files, on="2.16")
    assert result.status == 1 and "train.py:8" in result.out.splitlines()[2]
    assert "gradmatrix show clamp_at_bound" in result.text and "ldexp" not in result.text
    html = MarkdownIt().render((tmp_path / "u.md").read_text())
    assert "train.py:8" in html and "**b**" in html and "<img" not in html
    suite = ElementTree.parse(tmp_path / "u.xml").find("testsuite")
    failed = [test.get("classname") for test in suite if test.find("failure") is not None]
    assert failed == ["torch.Tensor.clamp"]
    accepted = upgrade("2.8", "2.16", body, "--accepted", "a.txt", "--accept", "--all")
    assert accepted.status == 0 and "(accepted)" in accepted.text and "ldexp" in accepted.text
    assert "torch.Tensor.clamp:call ok -> differs" in (tmp_path / "a.txt").read_text()


@pytest.mark.slow
def test_a_known_change_applies_only_if_its_lines_ran(upgrade):
    body = """
        import sys
        if sys.argv[1:]:
            checkpoint(nn.RReLU(), w, use_reentrant=False).sum().backward()
        w.sin().sum().backward()
    """
    for arguments, applies in (((), False), (("--", "x"), True)):
        listed = upgrade("1.13", "2.16", body, "--json", *arguments).json["changes"]
        assert {c["may_apply"] for c in listed if c["case"] == "rrelu_checkpoint"} == {applies}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "packages"),
    [("with_lightning.py", ["lightning"]), ("with_trainer.py", ["transformers", "accelerate"])],
)
def test_a_framework_needs_no_pins(tmp_path, script, packages):
    shutil.copy(ROOT / "tests" / "scripts" / "stacks" / script, tmp_path)
    options = ["--torch", "1.13", "--json", *(f"--with={package}" for package in packages)]
    result = call("upgrade", "1.13", "2.16", "--script", script, *options, cwd=tmp_path)
    assert (result.status, result.json["calls"], result.json["not_replayed"]) == (0, [], [])
    assert result.json["script"]["steps"] == 3 and result.json["script"]["replayed"] >= 12


@pytest.mark.slow
def test_calls_are_recorded_in_a_spawned_child(upgrade, tmp_path):
    body = f"""
        def work(rank):
            {CLAMP}
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work)
    """
    lines = [found["line"] for found in upgrade("2.8", "2.16", body, "--json").json["calls"]]
    assert lines == marked(tmp_path / "train.py")
