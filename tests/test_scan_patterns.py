"""Telling a failing pattern from its safe form, and both from what the source leaves open."""

import pytest

from gradmatrix.corpus import operators, selection
from gradmatrix.results.timelines import Spot
from gradmatrix.scan.project import scan
from support import HEALTHY, write_case

CORPUS = {case.id: case for case in selection.select([])}
HEAD = """import torch, numpy as np, torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.utils.checkpoint import checkpoint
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
        (HIT, "nn.init.zeros_(head.bias)\nhead(x).clamp(-10, 0).backward()"),
        (HIT, module("self.w = nn.Parameter(torch.ones(1))", "return x * self.w.clamp(max=1)")),
        (OPEN, module("pass", "return x.clamp(0, 1)")),
        (OPEN, "def limit(x): return x.clip(0, 1)"),
        (OPEN, "b = torch.zeros(3); b[0] = model(x); b.clamp(2, 3).sum().backward()"),
        (OPEN, "b = torch.zeros(3); b.requires_grad = True; b.clamp(2, 3).sum().backward()"),
        (OPEN, "@torch.no_grad()\ndef f(x):\n with torch.enable_grad(): return x.clamp(0, 1)"),
        (OPEN, "w = None\ndef a():\n global w; w = load()\ndef b(): return w.clamp(0, 1)"),
        (OPEN, "a, _ = policy.sample(x); critic(a.clamp(-1, 1)).backward()"),
        (OPEN, "print(train(model(x).clamp(0, 1)).item())"),
        (NONE, "with torch.no_grad(): y = model(x).clamp(0, 1)"),
        (NONE, "@torch.inference_mode()\ndef f(x): return model(x).clamp(0, 1)"),
        (NONE, "p.data.clamp_(-1, 1); p.grad.clamp_(-1, 1); model(x).detach().clamp(0, 1)"),
        (NONE, "(model(x) + torch.randn(3).clamp(-1, 1)).backward()"),
        (NONE, "image = model(x).clamp(0, 1).mul(255).byte()"),
    ],
    "clamp_guards_sqrt": [
        (HIT, module("pass", "d = torch.clamp(x, min=0.0); return torch.sqrt(d)")),
        (OPEN, module("pass", "return x.clamp(min=config.floor).sqrt()")),
        (NONE, "EPS = 1e-8\n" + module("pass", "return x.clamp(min=EPS).sqrt()")),
        (NONE, module("pass", "return x.clamp(min=0) + x.sqrt()")),
    ],
    "clip_spent_generator": [
        (HIT, "ps = net.parameters(); opt = Adam(ps); clip_grad_norm_(ps, 1)"),
        (HIT, "ps = (p for p in net.parameters())\nfor x in xs: clip_grad_norm_(ps, 1)"),
        (HIT, module("self.ps = net.parameters()", "clip_grad_norm_(self.ps, 1)")),
        (HIT, "ps = net.parameters(); Adam(ps)\ndef step(): clip_grad_norm_(ps, 1)"),
        (OPEN, "def step(ps): clip_grad_norm_(ps, 1)"),
        (NONE, "ps = list(net.parameters()); opt = Adam(ps); clip_grad_norm_(ps, 1)"),
        (NONE, "opt = Adam(net.parameters())\nfor x in xs: clip_grad_norm_(net.parameters(), 1)"),
    ],
    "zero_grad_then_add": [
        (HIT, "opt.zero_grad()\nfor p in ps: p.grad += g"),
        (HIT, "opt.zero_grad()\nfor p in ps: p.grad.data.copy_(g)"),
        (OPEN, "opt.zero_grad(); loss.backward(); p.grad.add_(noise)"),
        (NONE, "opt.zero_grad(set_to_none=False)\nfor p in ps: p.grad += g"),
        (NONE, "opt.zero_grad()\nif p.grad is not None: p.grad += g"),
    ],
    "stored_grad_alias": [
        (HIT, "old = [p.grad for p in ps]; opt.zero_grad(); loss.backward(); compare(old)"),
        (HIT, "kept = []\nfor x in xs:\n opt.zero_grad(); kept.append(p.grad.detach())\nf(kept)"),
        (OPEN, "def keep(self): self.last = p.grad\nopt.zero_grad()"),
        (NONE, "old = p.grad.clone(); opt.zero_grad(); compare(old)"),
        (NONE, "opt.zero_grad(); loss.backward(); log(p.grad.norm())"),
    ],
    "zero_grad_frozen_keeps_moving": [
        (HIT, f"opt.zero_grad(); {STEP}\nfor p in ps: p.requires_grad = False"),
        (OPEN, f"def freeze(): body.requires_grad_(False)\nopt.zero_grad(); {STEP}"),
        (NONE, f"x.requires_grad_(); opt.zero_grad(); {STEP}"),
        (NONE, f"opt.zero_grad(set_to_none=True); {STEP}; body.requires_grad_(False)"),
    ],
    "step_between_backwards": [
        (HIT, "def update(): opt.step()\na.backward(retain_graph=True); update(); b.backward()"),
        (OPEN, "a.backward(); opt.step(); b.backward()"),
        (NONE, "if amp: a.backward(); opt.step()\nelse: b.backward(); opt.step()"),
    ],
    "rnn_hidden_not_detached": [
        (HIT, "h = None\nfor x in xs: y, h = rnn(x, h); y.backward(); opt.step()"),
        (NONE, "h = z\nfor x in xs: y, h = rnn(x, h.detach()); y.backward(); opt.step()"),
    ],
    "autocast_cache_after_no_grad": [
        (HIT, "with torch.autocast('cuda'):\n with torch.no_grad(): t = net(x)\n y = net(x)"),
        (OPEN, "with torch.autocast('cuda'):\n with torch.no_grad(): t = ema(x)\n y = net(x)"),
        (NONE, "with torch.no_grad():\n with torch.autocast('cuda'): y = net(x)"),
        *(
            (NONE, f"with {first}:\n net(x)\nwith torch.autocast('cpu'): y = net(x)\ny.backward()")
            for first in (
                "torch.no_grad(), torch.autocast('cpu')",
                "torch.autocast('cpu'), torch.no_grad()",
            )
        ),
    ],
    "norm_third_order": [
        (
            HIT,
            "def d(y): return torch.autograd.grad(y, x, create_graph=True)[0]\n"
            "d(d(nn.LayerNorm(2)(x)))",
        ),
        (OPEN, "nn.LayerNorm(2)" + PENALTY),
        (NONE, "nn.LayerNorm(2)"),
    ],
    "checkpoint_input_mutated": [
        (HIT, "y = checkpoint(f, x); x += y"),
        (NONE, "x += 1; x = checkpoint(f, x); x = x + 1"),
    ],
    "mha_all_padding": [
        (OPEN, module("self.a = nn.MultiheadAttention(8, 1)", "self.a(x, key_padding_mask=m)")),
        (NONE, module("self.a = nn.MultiheadAttention(8, 1)", "return self.a(x, x, x)")),
    ],
    "rewrap_in_tensor": [
        (HIT, "torch.tensor([f(x) for x in xs]).mean().backward()"),
        (NONE, "(model(x) * torch.tensor([1, 2]) * torch.tensor(np.ones(2))).backward()"),
    ],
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
ATTEND = "F.scaled_dot_product_attention(model(x), k, v{}).backward()"
SECOND = spots("torch.nn.MultiheadAttention", "second")
BY_FREQUENCY = spots("torch.nn.functional.embedding_bag", "reverse", having="scale_grad_by_freq")
BAG = "F.embedding_bag(i, model.weight, mode='sum'{}).backward()"
SCALED = spots("torch.nn.functional.interpolate", "reverse", having="1.15, mode='nearest'")
MASKED = spots(ATTENTION, "float32", "masked-row", having="x[H,W]")


@pytest.mark.parametrize(
    ("expected", "sought", "source"),
    [
        (HIT, SECOND, "nn.MultiheadAttention(8, 1)" + PENALTY),
        (NONE, SECOND, "nn.MultiheadAttention(8, 1)"),
        (HIT, spots("torch.mul", "forward"), "torch.func.jvp(lambda x: x * 2, a, b)"),
        (NONE, spots("torch.mul", "forward"), "(model(x) * 2).backward()"),
        (HIT, BY_FREQUENCY, BAG.format(", scale_grad_by_freq=True")),
        (OPEN, BY_FREQUENCY, BAG.format(", **options")),
        (NONE, BY_FREQUENCY, BAG.format("")),
        (OPEN, SCALED, "F.interpolate(model(x), scale_factor=s).backward()"),
        (NONE, SCALED, "F.interpolate(model(x), scale_factor=2).backward()"),
        (NONE, SCALED, "F.interpolate(model(x), scale_factor=s, mode='bilinear').backward()"),
        (HIT, MASKED, ATTEND.format(", attn_mask=pad * -1e9")),
        (OPEN, MASKED, ATTEND.format(", attn_mask=mask")),
        (NONE, MASKED, ATTEND.format(", is_causal=True")),
        (HIT, spots("torch.cumsum", "float16"), "model(x).half().cumsum(0).backward()"),
        (OPEN, spots("torch.cumsum", "float16"), "model.half(); y.cumsum(0).backward()"),
        (NONE, spots("torch.cumsum", "float16"), "model(x).cumsum(0).backward()"),
        (HIT, spots("torch.optim.SGD", "fused"), "torch.optim.SGD(ps, lr=1, fused=True)"),
        (NONE, spots("torch.optim.SGD", "fused"), "torch.optim.SGD(ps, lr=1)"),
        (OPEN, spots("torch.trace", "reverse", "tall"), "model(x).trace().backward()"),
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
