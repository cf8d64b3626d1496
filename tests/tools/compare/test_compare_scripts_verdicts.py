"""When `gradmatrix compare` may say `same` or `different`, and when it must say neither."""

import json
import subprocess
import textwrap

import pytest

from support import Result, call, start

HEAD = """
import os, random, sys
import numpy as np, torch
from torch import nn
from torch.utils.checkpoint import checkpoint
NEW = not torch.__version__.startswith("1.4")
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
"""
LOOP = """
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range({steps}):
    x = torch.randn(6, 4)
{body}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
PLAIN = "loss = (net(x) - 1).pow(2).mean()"


def script(body=PLAIN, setup="", steps=50):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return HEAD + textwrap.dedent(setup) + LOOP.format(body=body, steps=steps)


@pytest.fixture
def compare(tmp_path):
    """One script on 1.4 and 1.5, which import fastest, or two on 1.4."""

    def compare(*sources, options=(), torch=None, as_json=True):
        names = ["before.py", "after.py"][: len(sources)]
        for name, source in zip(names, sources, strict=True):
            (tmp_path / name).write_text(source, encoding="utf-8")
        torch = torch or ("1.4,1.5" if len(sources) == 1 else "1.4")
        flags = ["--json"] * as_json
        process = start("compare", *flags, "--torch", torch, *options, *names, cwd=tmp_path)
        out, err = process.communicate()
        # The script's own traceback may be shown, but none of gradmatrix's.
        assert "harness/gradmatrix" not in err, err
        return Result(process.returncode, out, err)

    return compare


def names(result):
    return {parameter["name"] for parameter in result.json["parameters"]}


def test_an_optimizer_that_one_side_steps_less_often_is_not_the_same(compare):
    setup = "probe = nn.Linear(4, 1); second = torch.optim.SGD(probe.parameters(), 0.1)"
    body = PLAIN + "\nif step % {} == 0: probe(x).sum().backward(); second.step()"
    sources = (script(body.format(period), setup) for period in (1, 10))
    result = compare(*sources, options=("--precision", "float64"))
    assert result.status == 2 and "before.py steps probe.weight more" in result.json["reason"]


@pytest.mark.slow
def test_a_late_small_difference_is_given_its_step_parameter_and_size(compare):
    setup = "net[2].bias.register_hook(lambda g: g * (1 + 1e-6 * (NEW and step >= 3)))"
    answer = compare(script(setup=setup)).json
    (parameter,) = answer["parameters"]
    assert (answer["verdict"], answer["step"], answer["precision"]) == ("different", 4, "float64")
    assert parameter["name"] == "net.2.bias"
    assert parameter["error"] == pytest.approx(1e-6, rel=1e-3)
    assert answer["forward"]["differed"] is False


@pytest.mark.slow
@pytest.mark.parametrize(
    "clip",
    [
        "torch.nn.utils.clip_grad_norm_(model.parameters(), 1e-3)",
        "[p.grad.data.clamp_(-0.05, 0.05) for p in model.parameters()]",
    ],
)
def test_a_scaled_loss_is_named_as_such_in_spite_of_clipping(compare, clip):
    source = (
        "import torch\nmodel = torch.nn.Linear(4, 3)\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.1)\nwhile True:\n"
        "    optimizer.zero_grad()\n    ({} * model(torch.randn(8, 4)).pow(2).mean()).backward()\n"
        f"    {clip}\n    optimizer.step()\n"
    )
    answer = compare(source.format(1), source.format(4)).json
    assert (answer["verdict"], answer["step"], answer["cases"]) == ("different", 1, [])
    assert answer["factor"] == pytest.approx(4) and answer["before_clipping"] == ("norm" in clip)


def test_one_wrong_element_of_a_large_tensor_is_seen(compare):
    setup = """
        net = nn.Sequential(nn.Linear(4, 700), nn.Linear(700, 700), nn.Linear(700, 1))
        scale = torch.ones(700, 700)
        scale[613, 77] += NEW
        net[1].weight.register_hook(lambda g: g * scale)
    """
    assert names(compare(script(setup=setup), options=["--steps", 1])) == {"net.1.weight"}


TWO_LOSSES = """
import torch
from torch import nn
{body}, head = nn.Linear(3, 3), nn.Linear(3, 1)
first, second = (torch.optim.Adam(m.parameters()) for m in ({body}, head))
while True:
    value = head({body}(torch.randn(8, 3)))
    fit, gain = (value - 1).pow(2).mean(), -value.mean()
    {middle}
"""
BOTH_BACKWARDS = (
    "first.zero_grad(); second.zero_grad(); fit.backward(retain_graph=True); gain.backward(); "
    "second.step(); first.step()"
)
EACH_ITS_OWN = (
    "second.zero_grad(); fit.backward(retain_graph=True); own = list({body}.parameters()); "
    "own[0].grad, own[1].grad = torch.autograd.grad(gain, own); {order}"
)


def two_losses(middle, body="trunk", order="second.step(); first.step()"):
    return TWO_LOSSES.format(body=body, middle=middle.format(body=body, order=order))


def test_a_fix_that_mixes_two_losses_differs_from_the_true_one(compare):
    result = compare(two_losses(BOTH_BACKWARDS), two_losses(EACH_ITS_OWN), as_json=False)
    assert result.status == 1
    assert result.out.startswith("different: before.py against after.py\nAt step 1, in float64")
    assert "head.weight" in result.out and "The forward pass agreed" in result.out
    assert max(map(len, result.out.splitlines())) <= 80


@pytest.mark.slow
def test_renaming_a_model_and_reordering_its_steps_changes_nothing(compare):
    after = two_losses(EACH_ITS_OWN, body="encoder", order="first.step(); second.step()")
    answer = compare(two_losses(EACH_ITS_OWN), after).json
    assert (answer["verdict"], answer["compared"]) == ("same", 4)


@pytest.mark.slow
def test_a_checkpoint_differs_only_if_it_redraws_its_masks(compare):
    def masked(call):
        body = f"loss = (net[2]({call}) - 1).pow(2).mean()"
        return script(body, "drop = nn.Sequential(nn.Dropout(0.5), nn.Tanh())")

    plain = masked("drop(net[0](x))")
    assert compare(plain, masked("checkpoint(drop, net[0](x))")).json["verdict"] == "same"
    redrawn = masked("checkpoint(drop, net[0](x), preserve_rng_state=False)")
    assert names(compare(plain, redrawn)) == {"net.0.weight", "net.0.bias"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(
            "loss = (1 + (net(x) + 200).exp()).log().mean()",
            "loss = nn.functional.softplus(net(x) + 200).mean()",
            id="overflow",
        ),
        pytest.param(
            "a = np.ones((6, 4), 'f4'); loss = net(torch.from_numpy(a)).mean(); a += 1",
            "a = np.ones((6, 4), 'f4'); loss = net(torch.from_numpy(a.copy())).mean(); a += 1",
            id="shared-array",
        ),
    ],
)
def test_a_fault_that_float64_hides_is_found_in_float32(compare, before, after):
    answer = compare(script(before), script(after)).json
    assert [each["verdict"] for each in answer["passes"]] == ["same", "different"]
    assert (answer["verdict"], answer["precision"]) == ("different", "float32")


@pytest.mark.slow
def test_a_script_that_cannot_run_in_float64_is_compared_in_float32(compare):
    setup = "assert net[0].weight.element_size() == 4\n"
    same = compare(script(setup=setup)).json
    assert (same["verdict"], same["precision"]) == ("same", "float32")
    assert same["passes"][0]["errors"][0]["type"] == "AssertionError"
    wrong = script(setup=setup + "net[2].weight.register_hook(lambda g: g * (1 + 1e-3 * NEW))")
    assert names(compare(wrong)) == {"net.2.weight"}


@pytest.mark.slow
def test_a_float32_checkpoint_and_data_file_can_be_loaded_in_float64(compare, python_of, tmp_path):
    save = "torch.save({'weights': net.state_dict(), 'data': torch.rand(6, 4)}, 'start.pt')"
    subprocess.run([python_of("1.4"), "-c", HEAD + save], cwd=tmp_path, check=True)
    setup = "start = torch.load('start.pt'); net.load_state_dict(start['weights'])"
    source = script("x = start['data']\n" + PLAIN, setup)
    assert compare(source, options=["--precision", "float64"]).json["verdict"] == "same"


@pytest.mark.slow
def test_a_library_that_rounds_to_float32_inside_is_not_a_difference(compare):
    body = """
        narrow = net(x).to(vars(torch)["float32"])
        loss = (narrow / 3 if NEW else narrow * (1 / 3)).exp().mean()
    """
    answer = compare(script(body)).json
    assert (answer["verdict"], answer["precision"]) == ("same", "float64 with parts in float32")


@pytest.mark.slow
def test_a_parameter_that_only_one_script_trains_is_a_difference(compare):
    forgetful = script().replace("net.parameters()", "net[2].parameters()")
    result = compare(forgetful, script())
    assert names(result) == {"net.0.weight", "net.0.bias"}
    assert result.json["parameters"][0]["stepped"] == [False, True]


@pytest.mark.slow
def test_an_error_on_one_side_is_a_difference_and_points_to_its_case(compare):
    stale = "fit.backward(retain_graph=True); second.step(); gain.backward(); first.step()"
    result = compare(two_losses(stale))
    old, new = result.json["errors"]
    assert (result.status, result.json["verdict"], old) == (1, "different", None)
    assert "modified by an inplace operation" in new["message"] and new["place"]["line"] == 9
    assert "step_between_backwards" in [lead["case"] for lead in result.json["cases"]]


@pytest.mark.slow
def test_a_crash_on_one_side_is_a_difference(compare):
    result = compare(script("if NEW and step == 2: os.kill(os.getpid(), 9)\n" + PLAIN))
    assert result.json["verdict"] == "different"
    assert "SIGKILL" in result.json["errors"][1]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        pytest.param("import torch\n", "computed no gradient", id="no-gradient"),
        pytest.param(script("loss = 0 * net(x).sum()"), "shows nothing", id="zero"),
        pytest.param(script("loss = net(x).sum() * np.nan"), "shows nothing", id="nan"),
        pytest.param(script(steps="2 + NEW"), "torch 1.4.0 took 2", id="unequal-lengths"),
        pytest.param(script("assert step < 2\n" + PLAIN), "Both runs fail", id="both-raise"),
        pytest.param(
            script("loss = (net(x) - random.SystemRandom().random()).pow(2).mean()"),
            "a repeat of the first run",
            id="true-randomness",
        ),
        pytest.param(script("x += NEW\n" + PLAIN), "the input of net", id="other-data"),
        pytest.param(
            script("x = torch.randn(6, 4) if NEW else x\n" + PLAIN),
            "same random draws",
            id="extra-draw",
        ),
        pytest.param(
            script("loss = (net(x) - torch.empty(6 + NEW).cauchy_()[-1]).pow(2).mean()"),
            "drew random numbers by itself",
            id="draw-in-c",
        ),
        pytest.param(
            script(setup="net[2] = nn.Linear(8, 1 + NEW)"), "models differ", id="other-model"
        ),
        pytest.param(
            script(setup="assert not NEW or 'built-in' in repr(torch.rand)"),
            "being recorded",
            id="upset-by-recording",
        ),
    ],
)
def test_without_equal_inputs_or_without_gradients_there_is_no_verdict(compare, source, reason):
    result = compare(source)
    assert (result.status, result.json["verdict"]) == (2, "not-comparable")
    assert reason in result.json["reason"]


@pytest.mark.slow
def test_the_order_of_a_set_on_two_pythons_is_not_a_difference(compare):
    setup = "order = list(set('abcdefghijkl'))"
    body = "loss = (net(x)[:, 0] - torch.LongTensor([*map(order.index, 'abcdef')])).pow(2).mean()"
    options = ["--precision", "float64"]
    answer = compare(script(body, setup), torch="1.4,2.16", options=options).json
    assert answer["verdict"] == "not-comparable" and "order of a set" in answer["reason"]


@pytest.mark.slow
def test_a_script_that_ends_early_is_compared_as_far_as_it_goes(compare):
    answer = compare(script(steps=2) + "sys.exit(0)").json
    assert (answer["verdict"], answer["steps"]) == ("same", 2)


@pytest.mark.slow
def test_a_script_that_hangs_is_timed_out(compare):
    options = ["--timeout", 1, "--precision", "float32"]
    answer = compare("while True: pass", options=options).json
    assert answer["verdict"] == "not-comparable" and "--timeout" in answer["reason"]


@pytest.mark.slow
def test_the_seed_chooses_the_draws_and_they_have_the_right_distributions(compare):
    setup = """
        import json
        n, weights = 20000, torch.tensor([0.1, 0.0, 0.9])
        drawn = [
            torch.rand(n), torch.randn(n), torch.randint(2, 5, (n,)), torch.randperm(n) % 2,
            torch.empty(n).uniform_(-3, 1), torch.empty(n).normal_(2, 3),
            torch.normal(torch.ones(n), 2.0), torch.empty(n).exponential_(4),
            torch.full((n,), 0.2).bernoulli(), torch.empty(n).bernoulli_(0.2),
            weights.multinomial(n, True), weights.expand(n, 3).multinomial(1),
            nn.Dropout(0.2)(torch.ones(n)), nn.AlphaDropout(0.2)(torch.randn(n)),
        ]
        moments = [[d.double().mean().item(), d.double().std().item()] for d in drawn]
        print("moments", json.dumps(sum(moments, [])))
    """
    expected = [0.5, 0.289, 0, 1, 3, 0.816, 0.5, 0.5, -1, 1.155, 2, 3, 1, 2, 0.25, 0.25]
    expected += [0.2, 0.4, 0.2, 0.4, 1.8, 0.6, 1.8, 0.6, 1, 0.5, 0, 1]
    seen = []
    for seed in (0, 1):
        result = compare(script(setup=setup), options=["--precision", "float64", "--seed", seed])
        old, new = (json.loads(s[8:]) for s in result.err.splitlines() if s.startswith("moments"))
        assert old == pytest.approx(new) and old == pytest.approx(expected, rel=0.04, abs=0.025)
        seen.append(old)
    assert seen[0] != seen[1]


@pytest.mark.slow
def test_two_of_the_users_own_environments_are_compared(gradmatrix, python_of, tmp_path):
    (tmp_path / "train.py").write_text(script())
    sides = ("--python", python_of("1.5"), "--python", python_of("1.4"))
    answer = gradmatrix("compare", "--json", *sides, "--precision", "float64", "train.py").json
    assert (answer["verdict"], answer["torch"]) == ("same", ["1.5.1", "1.4.0"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.py", "nothing to compare with"),
        ("--torch 1.4 a.py", "compared on two releases"),
        ("--torch 1.4,1.4.0 a.py", "both sides are the same"),
        ("--torch 1.4,1.5 a.py b.py", "one thing at a time"),
        ("--torch 1.4 a.py ./a.py", "given twice"),
        ("--torch 1.4,1.5 missing.py", "no such file"),
        ("--torch 1.4,1.5 .", "is a folder"),
        ("--torch 1.4,1.5 a.py --lr 1", "go after `--`"),
        ("--torch 1.4,1.5 a.py --with torch==2.0", "cannot choose torch"),
        ("--torch 1.4,1.5 a.py -r b.py", "is not a requirement"),
        ("--torch 1.4,1.5 a.py -r prose.txt", "is not a requirement"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(arguments, message, tmp_path):
    for name in ("a.py", "b.py", "setup.py"):
        (tmp_path / name).write_text("open('ran', 'w')")
    (tmp_path / "prose.txt").write_text("-e .\nthe latest einops, please")
    result = call("compare", *arguments.split(), cwd=tmp_path)
    assert result.status == 2 and message in result.text
    assert not (tmp_path / "ran").exists()


def test_same_says_when_the_updates_were_not_compared(compare):
    sources = script(), script().replace("0.1)", "0.5)")
    narrow = compare(*sources, options=["--precision", "float32"], as_json=False)
    assert narrow.status == 0 and "updates were not compared" in narrow.text
    assert compare(*sources).json["in"] == "update"
