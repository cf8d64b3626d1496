"""`--cases`: a finding in a script becomes a small case file with none of the script's data."""

import re
import shutil
import textwrap

import numpy as np
import pytest

from gradmatrix.shrinking import simpler
from gradmatrix.shrinking.drafts import Draft, Tensor
from support import ROOT, call

HEAD = """
import math
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
layer = nn.Linear(12, 24)

def train(loss_of):
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        loss_of(layer(torch.randn(6, 10, 12))).backward()
        optimizer.step()
"""
FUNCTION = """
    SLOPE = 0.37
    def slope(x):
        return {slope}
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.save_for_backward(x)
            ctx.scale = scale
            return x * x * scale
        @staticmethod
        def backward(ctx, gradient):
            return gradient * slope(*ctx.saved_tensors) * ctx.scale, None
    train(lambda h: Square.apply(h, 1.75).mean())
"""
ATTENTION = """
    def loss_of(h):
        q, k, v = (t.reshape(6, 10, 2, 4).transpose(1, 2) for t in h.chunk(3, -1))
        keep = (torch.arange(10) < torch.tensor([10, 10, 7, 10, 9, 10])[:, None]).float()
        mask = (1 - keep[:, None, :, None] * keep[:, None, None, :]) * -1e9
        if {merged}:
            q, k, v, mask = (t.expand(6, 2, 10, -1).flatten(0, 1) for t in (q, k, v, mask))
        return F.scaled_dot_product_attention(q, k, v, attn_mask=mask).square().mean()
    train(loss_of)
"""


@pytest.fixture
def shrink(python_of, tmp_path):
    """The command's result, and the text of each case that it wrote."""

    def shrink(release, script, *command):
        if (compiled := ROOT / "tests/scripts/compiled" / f"{script[:40]}.py").exists():
            shutil.copy(compiled, tmp_path / "train.py")
        else:
            (tmp_path / "train.py").write_text(HEAD + textwrap.dedent(script))
        arguments = ("train.py", "--python", python_of(release), "--cases", "found", "--json")
        result = call(*(command or ["diagnose"]), *arguments, cwd=tmp_path, traceback=True)
        texts = [path.read_text() for path in sorted(tmp_path.glob("found/*"))]
        for text in texts:
            assert len(text.splitlines()) < 50 and str(tmp_path) not in text
            assert not re.search(r"\d\.\d{3}", text.partition("def expected")[0]), text
        return result, texts

    return shrink


def rerun(result, release, python_of, tmp_path):
    (written,) = result.json["reproducers"]
    arguments = (written["file"], "--python", python_of(release), "--device", "cpu", "--json")
    return call("run", *arguments, cwd=tmp_path).verdicts["broken"]


def test_a_wrong_function_becomes_a_case_with_its_source(shrink, python_of, tmp_path):
    script = FUNCTION.format(slope="torch.where(x < -1, SLOPE * x, 2 * x) * math.cos(0)")
    result, (text,) = shrink("1.4", script)
    assert result.status == 1 and "found/wrong_square.py" in result.text
    assert "torch.tensor([[[-2.0]]]" in text and "Square.apply(a, 1.0)" in text
    assert "SLOPE = 0.37" in text and "def train" not in text
    assert rerun(result, "1.4", python_of, tmp_path) == "silent-wrong"

    # The same case is not written twice, and a file of the user's is never replaced.
    assert shrink("1.4", script)[1] == [text]
    (tmp_path / "found/wrong_square.py").write_text("mine")
    assert shrink("1.4", script)[1] == ["mine", text]


def test_at_a_tie_the_expected_answer_holds_for_every_convention(shrink, python_of, tmp_path):
    script = """
        class Top(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.tops = (x == x.max()).to(x)
                return x.max()
            @staticmethod
            def backward(ctx, gradient):
                return gradient * ctx.tops / 1
        train(lambda h: Top.apply(h.clamp(max=1.25)))
    """
    result, (text,) = shrink("1.4", script)
    assert rerun(result, "1.4", python_of, tmp_path) == "silent-wrong"
    (tmp_path / "found/wrong_top.py").write_text(text.replace("/ 1", "/ ctx.tops.sum()"))
    assert rerun(result, "1.4", python_of, tmp_path) == "ok"


def test_a_fault_that_needs_many_elements_gets_a_constant(shrink):
    _, (text,) = shrink("1.4", FUNCTION.format(slope="x * (3 if x.shape[-1] > 17 else 2)"))
    assert "torch.full((1, 1, 18), " in text


@pytest.mark.parametrize(
    ("slope", "said"),
    [
        ("x * (2 + (len(x.detach().unique()) > 200))", "your data is not written out"),
        ("x * 3 + 0 * layer.bias.detach()", "reads `layer`, which cannot be written down"),
        ("x * 3 if x.numel() else torch.save(x, '/nowhere')", "may use files"),
    ],
)
def test_what_cannot_be_shrunk_is_named_and_nothing_is_written(shrink, tmp_path, slope, said):
    result, _ = shrink("1.4", FUNCTION.format(slope=slope))
    (written,) = result.json["reproducers"]
    assert (result.status, written["file"]) == (1, None) and said in written["note"], result.text
    assert "No case was written for Square" in result.text and not (tmp_path / "found").exists()


def test_a_healthy_script_gives_no_case(shrink):
    result, texts = shrink("1.4", "train(lambda h: h.tanh().mean())")
    assert (result.status, result.json["reproducers"], texts) == (0, [], [])


def test_bad_input_is_refused(gradmatrix, tmp_path):
    (tmp_path / "train.py").write_text("")
    for arguments, said in (
        (["diagnose", "train.py", "--cases", "train.py"], "is a file"),
        (["diagnose", "train.py", "--cases", "train.py/found"], "cannot be written to"),
        (["upgrade", "1.4", "1.5", "--cases", "found"], "need --script"),
    ):
        result = gradmatrix(*arguments)
        assert result.status == 2 and said in result.text


def test_a_long_tensor_of_bytes_is_cut_down():
    mask = np.arange(512) == 511
    a, b = Tensor(mask.astype("float32"), "float32", True), Tensor(mask.view("u1"), "uint8", False)
    draft = Draft({"a": a, "b": b}, ("y = a * b",), ("y",))

    def fails(draft):
        return "b" in draft.tensors and draft.tensors["b"].values.size >= 300

    assert simpler.shrunk(draft, fails, lambda: True).tensors["b"].values.size == 300


def test_the_one_element_that_matters_is_kept_and_indices_follow_their_table():
    random = np.random.RandomState(0)
    table, ids = random.randn(50, 16), random.randint(50, size=(8, 20))
    table[ids[5, 13], 11] = -1e9
    tensors = {"a": Tensor(ids, "int64", False), "b": Tensor(table, "float32", True)}
    draft = Draft(tensors, ("y = F.embedding(a, b, sparse=False)",), ("y",))

    def fails(draft):
        a, b = (getattr(draft.tensors.get(name), "values", None) for name in "ab")
        return a is not None and b is not None and a.max() < len(b) and (b[a] < -1e8).any()

    found = simpler.shrunk(draft, fails, lambda: True)
    assert [t.values.tolist() for t in found.tensors.values()] == [[[0]], [[-1e9]]]
    assert found.statements == ("y = F.embedding(a, b)",)


@pytest.mark.slow
def test_attention_masked_by_a_large_number(shrink, python_of, tmp_path):
    result, (text,) = shrink("2.16", ATTENTION.format(merged=False))
    assert "-1e9" in text and rerun(result, "2.16", python_of, tmp_path) == "silent-wrong"
    # It is still the fault of the script's call, which 2.8 has too.
    assert rerun(result, "2.8", python_of, tmp_path) == "silent-wrong"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sides", "script", "verdicts", "said"),
    [
        (("2.8", "2.16"), ATTENTION.format(merged=True), ["silent-wrong", "ok"], "-1e9"),
        (
            ("1.13", "2.16"),
            "train(lambda h: (h - h.detach()).clamp(0, 1).add(h).square().mean())",
            ["differs", "ok"],
            "What torch 1.13.1 gives",
        ),
        (
            ("1.4", "1.5"),
            """
            def loss_of(h):
                scores = h.view(6, 10, 2, 12).permute(0, 3, 1, 2).log_softmax(1)
                scores = scores.contiguous(memory_format=torch.channels_last)
                return F.nll_loss(scores, torch.randint(12, (6, 10, 2)))
            train(loss_of)
            """,
            ["raises", "ok"],
            "permute",
        ),
    ],
)
def test_a_call_that_changes_between_two_releases(shrink, sides, script, verdicts, said):
    result, (text,) = shrink(sides[0], script, "upgrade", *sides, "--script")
    (written,) = result.json["reproducers"]
    assert [*written["verdicts"].values()] == verdicts and said in text


@pytest.mark.slow
def test_a_third_derivative(shrink):
    script = """
        def loss_of(h):
            (first,) = torch.autograd.grad(F.layer_norm(h, (24,)).sin().sum(), h, create_graph=True)
            (second,) = torch.autograd.grad(first.square().sum(), h, create_graph=True)
            return second.square().mean()
        train(loss_of)
    """
    _, (text,) = shrink("2.16", script)
    assert "layer_norm" in text and text.count("create_graph=True") == 2


@pytest.mark.slow
def test_compiled_pooling(shrink):
    result, (text,) = shrink("2.16", "bug_pooling")
    assert [*result.json["reproducers"][0]["verdicts"].values()] == ["silent-wrong"]
    assert "ceil_mode=True" in text and "torch.compile(f)" in text and "def fixed" in text


@pytest.mark.slow
def test_compiled_code_in_an_upgrade(shrink, python_of, tmp_path):
    result, (text,) = shrink("2.16", "bug_idle_dropout", "upgrade", "2.8", "2.16", "--script")
    assert "dropout" in text and 'backend="aot_eager"' in text.replace("'", '"')
    verdicts = [rerun(result, each, python_of, tmp_path) for each in ("2.8", "2.16")]
    assert verdicts == ["silent-wrong", "ok"]


@pytest.mark.slow
def test_a_fault_in_tracing_gives_no_case_and_says_why(shrink):
    result, texts = shrink("2.8", "bug_dropped_jvp")
    assert texts == [] and "Dynamo" in result.json["reproducers"][0]["note"]
