"""Reproducers as users write them: rounding is not a wrong gradient, and hides none."""

import pytest

from support import tiered, write_case

HEAD = """
import math, numpy as np, torch
from torch import nn
def leaf(*values, dtype=torch.float32): return torch.tensor(values, dtype=dtype, requires_grad=True)
def through(x, function): function(x).sum().backward(); return x.grad
"""
RIGHT = {
    "true_zero_alone": """
        def bias(order):
            torch.manual_seed(1)
            net = nn.Sequential(nn.Conv1d(2, 3, 3), nn.InstanceNorm1d(3))
            net(torch.randn(9, 2, 20)[order]).pow(3).sum().backward()
            return net[0].bias.grad
        def broken(): return bias(list(range(9))[::-1])
        def expected(): return bias(list(range(9)))
    """,
    "true_zero_against_zeros": """
        def broken(): return through(leaf(0.3, -1.1, 2.0, 0.7), lambda x: 1e4 * x.softmax(0))
        def expected(): return [0, 0, 0, 0]
    """,
    "float32_behind_a_number": """
        def broken(): return through(leaf(3.1415), torch.cos).item()
        def expected(): return -math.sin(3.1415)
    """,
    "float32_behind_a_double": """
        def broken(): return through(leaf(3.1415), torch.cos).double()
        def expected(): return -np.sin([3.1415])
    """,
    "float32_reference": """
        def broken(): return through(leaf(3.1415, dtype=torch.float64), torch.cos)
        def expected(): return -torch.tensor([3.1415]).sin()
    """,
    "saturated": """
        def broken(): return through(leaf(0.0, 14.0), lambda x: -x.log_softmax(0)[1])
        def expected(): return np.array([1, -1]) / (1 + np.exp(14))
    """,
    "printout": """
        def broken(): return through(leaf(-3.0, -5.5), torch.exp)
        def expected(): return torch.tensor([0.0498, 0.0041])
    """,
    "finite_differences_of_zero": """
        def broken(): return through(leaf(0.0, 1.0, dtype=torch.float64), lambda x: x**3)
        def expected(): return [((x + 1e-5) ** 3 - (x - 1e-5) ** 3) / 2e-5 for x in (0, 1)]
    """,
}
WRONG = {
    "beside_a_far_larger_one": """
        def broken(): return through(leaf(1e12, 3.0), lambda x: x * x) * leaf(1, 1.05).data
        def expected(): return [2e12, 6.0]
    """,
    "dropped_beside_a_larger_one": """
        def broken(): return through(leaf(1e9, -1.0), lambda x: x.relu() ** 2)
        def expected(): return [2e9, -2.0]
    """,
    "tiny": """
        def broken(): return through(leaf(-40.0), lambda x: x.exp() * 1.1)
        def expected(): return torch.tensor([-40.0]).exp()
    """,
    "tiny_and_lost": """
        def broken(): return through(leaf(-40.0), lambda x: x.exp().detach() + 0 * x)
        def expected(): return torch.tensor([-40.0]).exp()
    """,
    "leak_into_a_zero": """
        def broken(): return through(leaf(2.0, -1.0), lambda x: nn.functional.leaky_relu(x, 1e-7))
        def expected(): return [1.0, 0.0]
    """,
    "float64_held_to_float64": """
        def broken(): return through(leaf(2.0, dtype=torch.float64), lambda x: x * 3.1416).item()
        def expected(): return math.pi
    """,
    "ruined_by_cancellation": """
        def broken(): return through(leaf(1.1), lambda x: ((x + 1e6) - 1e6) ** 2)
        def expected(): return [2.2]
    """,
}


@pytest.mark.parametrize("release", tiered("1.4", "1.10", "latest"))
def test_rounding_is_told_from_a_wrong_gradient(run_on, tmp_path, release):
    for name, body in (RIGHT | WRONG).items():
        write_case(tmp_path / "cases", body, name, HEAD)
    cells = {cell["case"]: cell for cell in run_on(release, "cases").json["cells"]}
    verdicts = {name: cell["verdict"] for name, cell in cells.items()}
    assert verdicts == dict.fromkeys(RIGHT, "ok") | dict.fromkeys(WRONG, "silent-wrong")
    assert "rounding in float32" in cells["true_zero_alone"]["reason"]
    assert "last decimal" in cells["printout"]["reason"]
    assert not [name for name, cell in cells.items() if "not be measured" in cell.get("reason", "")]


@pytest.mark.slow
def test_autocast_is_allowed_its_rounding_and_no_more(run_on, tmp_path):
    body = """
    def gradient(low, share=1):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))
        with torch.autocast("cpu", enabled=low):
            (share * net(torch.randn(32, 6)).float().pow(2).mean()).backward()
        return [parameter.grad for parameter in net.parameters()]
    def broken(): return gradient(True, 1.2)
    def fixed(): return gradient(True)
    def expected(): return gradient(False)
    """
    result = run_on("latest", write_case(tmp_path, body, head=HEAD))
    assert result.verdicts == {"broken": "silent-wrong", "fixed": "ok"}
    assert all("bfloat16 under autocast" in cell["reason"] for cell in result.cells.values())
    assert "rtol" in result.cells["broken"]["reason"]


def test_a_cell_says_so_when_its_rounding_could_not_be_measured(gradmatrix, python_of, tmp_path):
    body = """
    from pathlib import Path
    def broken():
        Path(__file__).with_name("once").touch(exist_ok=False)
        return [1e9, 1.5]
    def expected(): return [1e9, 1.0]
    """
    path = write_case(tmp_path, body, head="")
    result = gradmatrix("run", path, "--python", python_of("1.4"), "--device", "cpu", "--brief")
    for text in (result.text, (tmp_path / "gradmatrix-results/matrix.md").read_text()):
        assert "its rounding could not be measured" in text


@pytest.mark.parametrize(
    "draw", ["np.random.default_rng().normal()", "__import__('time').time() % 1 + 1e-3"]
)
def test_an_expected_that_does_not_repeat_is_an_error(run, tmp_path, draw):
    body = f"X = {draw}\ndef broken(): raise ValueError\ndef expected(): return X"
    result = run(write_case(tmp_path, body, head=HEAD))
    assert (result.status, result.verdicts) == (1, {"broken": "error"})
    assert "does not repeat" in result.cells["broken"]["reason"]


def test_gradients_are_taken_in_the_form_that_torch_gives_them(run, tmp_path):
    body = """
    def grads():
        x, y = leaf(1.0, 2.0), leaf(3.0)
        return torch.autograd.grad((x * y).sum(), (x, y, leaf(0.0)), allow_unused=True)
    def expected(): return [3, 3], torch.tensor([3.0]), None
    def fixed(): return grads()
    def fixed_generator(): return (each for each in grads())
    def broken(): return [grads()[0], 2 * grads()[1], None]
    def broken_none(): return leaf(1.0).grad
    def broken_short(): return grads()[:2]
    def broken_forgot(): grads()
    """
    result = run(write_case(tmp_path, body, head=HEAD))
    assert result.verdicts == {
        "broken": "silent-wrong",
        "broken_none": "silent-wrong",
        "broken_short": "error",
        "broken_forgot": "error",
        "fixed": "ok",
        "fixed_generator": "ok",
    }
    tensors = result.cells["broken"]["observation"]["tensors"]
    assert [tensor["name"] for tensor in tensors if tensor["error"]] == ["gradient[1]"]


@pytest.mark.slow
@pytest.mark.parametrize("where", ["", "def broken():\n    ", "def expected():\n    "])
def test_a_missing_package_is_no_reproduction(run, tmp_path, where):
    body = f"def broken(): return gradient()\n{where}import addict.addict; 1 / 0"
    cell = run(write_case(tmp_path, body)).cells["broken"]
    assert cell["verdict"] == "error"
    assert 'CASE = {"packages": ["addict"]}' in cell["reason"]


@pytest.mark.slow
def test_the_advice_on_a_missing_package_works(run, tmp_path):
    body = 'CASE = {"packages": ["addict"]}\ndef broken(): import addict; raise KeyError'
    assert run(write_case(tmp_path, body)).verdicts == {"broken": "raises"}


def test_an_exception_that_is_not_about_gradients_says_so(run, tmp_path):
    body = """
    def broken(): return torch.func.grad
    def broken_data(): return open("data.csv")
    def broken_gpu(): return torch.ones(1).cuda()
    """
    cells = run(write_case(tmp_path, body), env={"CUDA_VISIBLE_DEVICES": ""}).cells
    assert "this release lacks a name" in cells["broken"]["reason"]
    assert "empty folder" in cells["broken_data"]["reason"]
    assert cells["broken_gpu"]["verdict"] == "not-run"


SCRIPTS = {
    "fails": "y = leaf(1.0).exp()\ny += 1\ny.backward()",
    "guarded": "if __name__ == '__main__': raise ValueError('ran as main')",
    "finishes": "import sys\nprint(through(leaf(1.0), torch.exp))\nsys.exit(0)",
    "warns": "import warnings; warnings.warn('careful')",
    "calls_its_own": "def broken(): pass\nbroken()",
    "in_a_thread": "import threading\nthreading.Timer(0.2, lambda: 1 / 0).start()",
    "in_a_child": "import multiprocessing as m\nm.Process(target=int, args='x').start()",
    "leaves_pools_open": (
        "import concurrent.futures as c, multiprocessing as m, time\n"
        "kept = [c.ThreadPoolExecutor(), c.ProcessPoolExecutor(1), m.Manager()]\n"
        "[pool.submit(int).result() for pool in kept[:2]]\n"
        "ended = m.Process(target=time.sleep, args=(99,))\nended.start()\nended.terminate()"
    ),
}


def test_a_plain_script_runs_when_named_and_is_listed_when_passed_over(run, tmp_path):
    paths = [write_case(tmp_path / "bugs", body, name, HEAD) for name, body in SCRIPTS.items()]
    cells = {cell["case"]: cell for cell in run(*paths).json["cells"]}
    assert {name: cell["verdict"] for name, cell in cells.items()} == {
        "fails": "raises",
        "guarded": "raises",
        "finishes": "ok",
        "warns": "warns",
        "calls_its_own": "ok",
        "in_a_thread": "raises",
        "in_a_child": "raises",
        "leaves_pools_open": "ok",
    }
    assert cells["fails"]["observation"]["exception"]["phase"] == "backward"
    assert all("no gradient was compared" in cell["reason"] for cell in cells.values())
    write_case(tmp_path / "bugs")
    result = run("bugs")
    assert list(result.json["cases"]) == ["mine"]
    assert all(f"bugs/{name}.py" in result.text.partition("Passed over")[2] for name in SCRIPTS)


@pytest.mark.parametrize(("fixed", "calls"), [("gradient()", 1), ("{'x': [0, 0]}", 2)])
def test_expected_is_repeated_only_if_no_variant_agrees_with_it(run, tmp_path, fixed, calls):
    body = f"""
    def expected():
        print("call", file=open(__file__ + ".log", "a"))
        return {{"x": [2.0, 4.0]}}
    def broken(): raise ValueError
    def broken_too(): return {fixed}
    """
    assert run(write_case(tmp_path, body)).verdicts["broken"] == "raises"
    assert len((tmp_path / "mine.py.log").read_text().split()) == calls


def test_a_cell_says_when_nothing_was_compared_and_when_it_was_a_near_miss(run, tmp_path):
    nothing = "def broken(): return {'x': None}\ndef expected(): return {'x': None}\n"
    cell = run(write_case(tmp_path, nothing, head="")).cells["broken"]
    assert cell["reason"].startswith("nothing was compared")
    near = """
        def broken(): return through(leaf(0.5, 2.0, dtype=torch.float64), torch.exp)
        def expected(): return [(math.exp(x + 1e-4) - math.exp(x)) / 1e-4 for x in (0.5, 2.0)]
    """
    cell = run(write_case(tmp_path, near, head=HEAD)).cells["broken"]
    assert cell["verdict"] == "silent-wrong"
    assert "off by only 5e-05" in cell["reason"] and 'CASE["rtol"]' in cell["reason"]


def test_a_log_line_about_a_missing_cuda_runtime_is_noise(run, tmp_path):
    line = "W0101 12:00:00.000000 7 torch/utils/cpp_extension.py:1] No CUDA runtime is found"
    body = f"def broken():\n    __import__('os').write(2, b{line!r})\n    return gradient()\n"
    assert run(write_case(tmp_path, body)).verdicts == {"broken": "ok"}
