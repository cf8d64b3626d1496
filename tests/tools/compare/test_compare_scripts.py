"""`gradmatrix compare` on whole training scripts: healthy ones, and the corpus's regressions."""

import pytest

from support import ROOT, call

pytestmark = pytest.mark.slow

SCRIPTS = ROOT / "tests" / "scripts" / "compare"


@pytest.mark.parametrize(
    ("name", "releases"),
    [
        ("transformer", "1.5,2.16"),
        ("recurrent", "1.4,1.13"),
        ("gan", "1.5,1.13"),
        ("tabular", "1.5,2.16"),
        ("policy", "1.4,1.10"),
        ("by_hand", "1.4,1.8"),
        ("closure", "1.5,1.8"),
    ],
)
def test_a_healthy_script_is_the_same_in_both_precisions(name, releases, tmp_path):
    script = SCRIPTS / "healthy" / f"{name}.py"
    result = call("compare", "--json", "--torch", releases, script, cwd=tmp_path)
    passes = [(p["precision"], p["verdict"], p["steps"]) for p in result.json["passes"]]
    assert passes == [("float64", "same", 5), ("float32", "same", 5)], result.json
    assert (result.status, result.json["verdict"], result.json["runs"]) == (0, "same", 4)


def test_resnet_is_never_different_in_float32_although_its_relus_flip(tmp_path):
    script = SCRIPTS / "healthy" / "resnet.py"
    options = ("--json", "--torch", "1.5,1.13", "--precision", "float32", "--steps", 3)
    answer = call("compare", *options, script, cwd=tmp_path).json
    assert answer["compared"] == 62
    assert answer["verdict"] == "same" or "told from rounding" in answer["reason"]


@pytest.mark.parametrize(
    ("case", "releases", "step", "parameters", "forward"),
    [
        ("data_assign_before_backward", "1.8,1.10", 1, "net.0.weight net.0.bias", ""),
        ("weight_norm_second_order", "1.10,1.13", 1, "net.0.weight_v", ""),
        ("kl_div_zero_target", "1.10,1.13", 1, "peer.weight peer.bias", ""),
        ("instance_norm_batch1_permuted_grad", "1.8,1.10", 1, "features.0.weight", ""),
        ("tensor_hook_on_overwritten_view", "1.10,1.13", 1, "encoder.weight encoder.bias", ""),
        ("zero_grad_frozen_keeps_moving", "1.13,2.16", 3, "net.0.weight net.0.bias", ""),
        (
            "interpolate_nearest_scale",
            "1.8,1.10",
            1,
            "net.0.weight net.0.bias net.2.weight net.2.bias",
            "net.1",
        ),
    ],
)
def test_a_silent_change_in_the_corpus_is_caught_in_a_training_script(
    case, releases, step, parameters, forward, tmp_path
):
    script = SCRIPTS / "regressions" / f"{case}.py"
    result = call("compare", "--json", "--torch", releases, script, cwd=tmp_path)
    answer = result.json
    assert (result.status, answer["verdict"], answer["step"]) == (1, "different", step)
    assert {parameter["name"] for parameter in answer["parameters"]} == set(parameters.split())
    assert answer["forward"]["where"] == forward
    assert case in [lead["case"] for lead in answer["cases"]]


def test_a_project_is_compared_and_its_checkpoint_is_kept(tmp_path):
    out = tmp_path / "runs"
    out.mkdir()
    (out / "last.pt").write_text("a week of training")
    script, arguments = SCRIPTS / "project" / "train.py", ("--out", "runs", "--workers", 2)
    result = call("compare", "--torch", "1.4,1.13", script, "--", *arguments, cwd=tmp_path)
    assert result.status == 0, result.text
    assert result.out.startswith("same: torch 1.4.0 against torch 1.13.1\nIn float64, 6 gradients")
    assert "A bug that both sides have is invisible" in result.out
    assert "Kept from being overwritten: runs/last.pt" in result.out
    assert "runs your code twice" in result.err
    assert {path.name: path.read_text() for path in out.iterdir()} == {
        "last.pt": "a week of training"
    }
