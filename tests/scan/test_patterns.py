"""Telling a failing pattern from its safe form, and both from what the source leaves open."""

import pytest

from gradmatrix.corpus import operators, selection
from gradmatrix.errors import GradmatrixError
from gradmatrix.results.timelines import Spot
from gradmatrix.scan.project import scan
from support import HEALTHY, write_case

CORPUS = {case.id: case for case in selection.select([])}
HEAD = """import torch, numpy as np, torch.nn.functional as F
from torch import nn
"""
HIT, OPEN, NONE = "may apply", "less likely", "not found"
STEP = "model(x).backward(); opt.step()"
PENALTY = "\ntorch.autograd.grad(y, x, create_graph=True)"


@pytest.fixture
def answer(tmp_path):
    def answer(source, cases=(), spots=()):
        (path := tmp_path / "train.py").write_text(HEAD + source)
        found = scan([path], cases, spots)
        assert not found.unreadable
        return HIT if found.hits else OPEN if found.partial else NONE

    return answer


def module(init, forward):
    return f"class M(nn.Module):\n def __init__(self): {init}\n def forward(self, x): {forward}"


CASES = {
    "clamp_at_bound": [
        (OPEN, module("pass", "return x.clamp(0, 1)")),
        (OPEN, "def limit(x): return x.clip(0, 1)"),
        (NONE, "np.clip(x, 0, 1); self.clamp(x); config.clamp"),
    ],
    "amsgrad_foreach_forgets_maximum": [
        (HIT, "torch.optim.AdamW(ps, amsgrad=True)"),
        (HIT, "from functools import partial\npartial(torch.optim.Adam, amsgrad=True)"),
        (OPEN, "torch.optim.Adam(ps, amsgrad=flag)"),
        (OPEN, "torch.optim.Adam(ps, **options)"),
        (NONE, "torch.optim.Adam(ps, amsgrad=True, foreach=False); torch.optim.Adam(ps)"),
    ],
    "step_between_backwards": [
        (HIT, "a.backward(retain_graph=True); opt.step(); b.backward()"),
        (OPEN, "def update(): opt.step()\na.backward(retain_graph=True); update(); b.backward()"),
        (OPEN, "a.backward(); opt.step(); b.backward()"),
        (OPEN, "a.backward(retain_graph=True); b.backward(); opt.step()"),
        (NONE, STEP),
    ],
    "data_assign_before_backward": [(OPEN, "p.data = q"), (NONE, "q = p.data; self.data = q")],
    "mha_no_weights_gradient_penalty": [
        (OPEN, "self.attend(x, x, x, need_weights=False)" + PENALTY),
        (NONE, "self.attend(x, x, x, need_weights=False)"),
        (NONE, "self.attend(x, x, x, **options)" + PENALTY),
    ],
    "norm_third_order": [(OPEN, "nn.LayerNorm(2)" + PENALTY), (NONE, "nn.LayerNorm(2)")],
}


@pytest.mark.parametrize(
    ("case", "expected", "source"), [(case, *row) for case, rows in CASES.items() for row in rows]
)
def test_cases(answer, case, expected, source):
    assert answer(source, [CORPUS[case]]) == expected


def spots(operator, check, situation="ordinary", having=""):
    forms = operators.table()[operator].forms
    found = [Spot(operator, n, 0, check, situation) for n, f in enumerate(forms) if having in f]
    assert found
    return found


ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
SECOND = spots("torch.nn.MultiheadAttention", "second")
MASKED = spots(ATTENTION, "float32", "masked-row", having="x[H,W]")
TRACE = spots("torch.trace", "reverse")


@pytest.mark.parametrize(
    ("expected", "sought", "source"),
    [
        (HIT, TRACE, module("pass", "return torch.trace(x)")),
        (OPEN, TRACE, module("pass", "return x.trace()")),
        (OPEN, TRACE, "def summary(x): return torch.trace(x)"),
        (OPEN, spots("torch.cumsum", "reverse")[:1], module("pass", "return torch.cumsum(x, 0)")),
        (OPEN, spots("torch.trace", "reverse", "tall"), module("pass", "return torch.trace(x)")),
        (NONE, TRACE, "with torch.no_grad(): torch.trace(x)"),
        (NONE, TRACE, "@torch.inference_mode()\ndef forward(x): return torch.trace(x)"),
        (OPEN, TRACE, "with torch.inference_mode(False): torch.trace(x)"),
        (OPEN, TRACE, "with torch.no_grad():\n def f(x): return torch.trace(x)"),
        (OPEN, TRACE, "with torch.no_grad():\n with torch.enable_grad(): torch.trace(x)"),
        (OPEN, SECOND, "nn.MultiheadAttention(8, 1)" + PENALTY),
        (NONE, SECOND, "nn.MultiheadAttention(8, 1)"),
        (OPEN, spots("torch.mul", "forward"), "torch.func.jvp(lambda x: x * 2, a, b)"),
        (NONE, spots("torch.mul", "forward"), "(model(x) * 2).backward()"),
        (OPEN, MASKED, "F.scaled_dot_product_attention(q, k, v, attn_mask=mask)"),
        (OPEN, spots("torch.cumsum", "float16"), "model.half(); y.cumsum(0).backward()"),
        (NONE, spots("torch.cumsum", "float16"), "model(x).cumsum(0).backward()"),
        (HIT, spots("torch.optim.SGD", "fused"), "torch.optim.SGD(ps, lr=1, fused=True)"),
        (NONE, spots("torch.optim.SGD", "fused"), "torch.optim.SGD(ps, lr=1)"),
        (NONE, spots("torch.nn.BatchNorm3d", "reverse"), "nn.BatchNorm2d(3)"),
    ],
)
def test_operators(answer, expected, sought, source):
    assert answer(source, spots=sought) == expected


@pytest.mark.parametrize(
    ("apis", "expected"),
    [
        (["torch.relu & torch.Tensor.backward"], HIT),
        (["torch.relu & torch.relu"], NONE),
        (["torch.relu", "torch.sin"], OPEN),
        (["torch.relu", "needs(torch.sin)"], NONE),
        (["torch.sum(x, dim=[0])", "torch.sum(keepdim=(None, 1, ...))"], HIT),
        (["maybe(torch.relu) | torch.sin"], OPEN),
    ],
)
def test_a_users_own_entries(answer, tmp_path, apis, expected):
    path = write_case(tmp_path, f"{HEALTHY}CASE = {{'apis': {apis}}}")
    assert answer("x.relu().sum(dim=d).backward()", selection.select([str(path)])) == expected


@pytest.mark.parametrize(
    "entry",
    [
        "learned(torch.relu)",
        "before(torch.relu, BACKWARD)",
        "torch.sqrt(torch.clamp(min=0))",
        "torch.clamp(ON_BOUND)",
        "torch.nn.ReLU()(x)",
        "model(x)",
    ],
)
def test_an_entry_that_asks_for_more_than_syntax_shows_is_refused(answer, tmp_path, entry):
    path = write_case(tmp_path, f"{HEALTHY}CASE = {{'apis': {entry!r}}}")
    with pytest.raises(GradmatrixError, match=r"is not valid .* put maybe\(...\) around"):
        answer("x.relu()", selection.select([str(path)]))
