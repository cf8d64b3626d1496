"""Every verdict in the contract, from real torch."""

import pytest

from support import ROOT, tiered, write_case

EVERY = """
import os, signal, time, unittest, warnings
from gradmatrix.kit import track_graph

def wrong():
    return {"x": gradient()["x"] * 1.01}

def steps(keep):
    kept = []
    for _ in range(10):
        kept.append(track_graph(torch.ones(1, requires_grad=True) * 2))
        del kept[:-keep]
    return gradient()

def fixed(): return gradient()
def fixed_window(): return steps(keep=3)
def fixed_sparse(): return {"x": gradient()["x"].to_sparse()}
def fixed_half(): return {"x": (gradient()["x"] * 1.01).to(torch.bfloat16)}
def broken(): return wrong()
def broken_nan(): return {"x": gradient()["x"] * float("nan")}
def broken_missing(): return {"x": None}
def broken_warns(): warnings.warn("careful"); return gradient()
def broken_warns_wrong(): warnings.warn("careful"); return wrong()
def broken_leaks(): return steps(keep=100)
def broken_crashes(): warnings.warn("last words"); os.kill(os.getpid(), signal.SIGSEGV)
def broken_hangs(): time.sleep(600)
def broken_skips(): raise unittest.SkipTest("no such API")
def broken_keys(): return {"y": 1.0}
def broken_shape(): return {"x": [[2.0, 4.0]]}
def broken_arguments(size): return gradient()

def broken_raises():
    y = torch.ones(1, requires_grad=True).exp()
    warnings.warn("before it")
    y.add_(1).backward()  # here
"""


@pytest.mark.parametrize("release", tiered("1.4", "1.8", "latest"))
def test_a_plain_file_gets_each_verdict(run_on, tmp_path, release):
    path = write_case(tmp_path, EVERY)
    result = run_on(release, path, "--timeout", 4)
    assert result.verdicts == {
        "fixed": "ok",
        "fixed_window": "ok",
        "fixed_sparse": "ok",
        "fixed_half": "ok",
        "broken": "silent-wrong",
        "broken_nan": "silent-wrong",
        "broken_missing": "silent-wrong",
        "broken_warns": "warns",
        "broken_warns_wrong": "warns-wrong",
        "broken_leaks": "leaks",
        "broken_crashes": "crashes",
        "broken_hangs": "timeout",
        "broken_skips": "n/a",
        "broken_keys": "error",
        "broken_shape": "error",
        "broken_arguments": "error",
        "broken_raises": "raises",
    }
    assert result.status == 1
    (tensor,) = result.cells["broken"]["observation"]["tensors"]
    assert (tensor["got"], tensor["expected"], tensor["error"]) == ([2.02, 4.04], [2, 4], 0.01)
    raised = result.cells["broken_raises"]["observation"]
    assert "modified by an inplace operation" in raised["exception"]["message"]
    assert raised["exception"]["phase"] == "backward"
    assert path.read_text().splitlines()[raised["exception"]["line"] - 1].endswith("# here")
    assert "before it" in [warning["message"] for warning in raised["warnings"]]
    crashed = result.cells["broken_crashes"]
    assert "SIGSEGV" in crashed["reason"]
    assert "last words" in [warning["message"] for warning in crashed["observation"]["warnings"]]


def test_a_case_counts_only_what_it_is_about(run, tmp_path):
    body = """
    import warnings
    CASE = {"raises": ["KeyError"], "warns": ["stale"], "needs": {"fixed": ">=1.8"}, "rtol": 0.1}
    def broken(): raise KeyError("known")
    def broken_typo(): return gradeint()
    def broken_relevant(): warnings.warn("stale weight"); return {"x": [0, 0]}
    def broken_unrelated(): warnings.warn("old spelling"); return {"x": [0, 0]}
    def broken_near(): return {"x": [2.1, 4.0]}
    def fixed(): raise AssertionError("must not be called")
    """
    assert run(write_case(tmp_path, body)).verdicts == {
        "broken": "raises",
        "broken_typo": "error",
        "broken_relevant": "warns-wrong",
        "broken_unrelated": "silent-wrong",
        "broken_near": "ok",
        "fixed": "n/a",
    }


@pytest.mark.parametrize(
    ("listed", "other"),
    [("", "differs"), ("def alternatives(): return [{'x': [6, 0]}]", "silent-wrong")],
)
def test_a_convention_differs_only_with_a_valid_answer(run, tmp_path, listed, other):
    body = f"""
    CASE = {{"kind": "convention"}}
    {listed}
    def broken(): return {{"x": [6, 0]}}
    def broken_other(): return {{"x": [7, 7]}}
    def broken_nan(): return {{"x": [float("nan"), 0]}}
    """
    verdicts = run(write_case(tmp_path, body)).verdicts
    assert verdicts == {"broken": "differs", "broken_other": other, "broken_nan": "silent-wrong"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("return {'x': [1, float('inf')]}", "NaN or infinity"),
        ("import os; os._exit(0)", "no result"),
    ],
)
def test_nothing_is_judged_against_a_failed_expected(run, tmp_path, body, cause):
    result = run(write_case(tmp_path, f"def broken(): return gradient()\ndef expected(): {body}"))
    assert (result.status, result.verdicts) == (1, {"broken": "error"})
    assert cause in result.cells["broken"]["reason"]


@pytest.mark.slow
def test_noise_leaves_a_wrong_gradient_silent(run_on, tmp_path):
    """1.7.1 warns of the NVIDIA driver in any backward, and 1.10 of CUDA in any checkpoint."""
    body = """
    import sys, warnings
    from torch.utils.checkpoint import checkpoint
    warnings.warn("from an import")

    def broken():
        print("Warning: only a print", file=sys.stderr)
        checkpoint(torch.sin, torch.ones(1, requires_grad=True)).backward()
        return {"x": gradient()["x"] * 2}
    """
    cells = run_on("1.7.1,1.10.2", write_case(tmp_path, body)).json["cells"]
    assert [cell["verdict"] for cell in cells] == ["silent-wrong", "silent-wrong"]
    for cell in cells:
        assert all(warning["noise"] for warning in cell["observation"]["warnings"])
        assert "from an import" in str(cell["observation"]["warnings"])


def test_a_warning_that_only_cpp_prints_counts(run, tmp_path):
    body = """
    def broken():
        torch.autograd.set_detect_anomaly(True)
        y = torch.ones(1, requires_grad=True).exp()
        try:
            y.add_(1).backward()
        except RuntimeError:
            return gradient()
    """
    cell = run(write_case(tmp_path, body)).cells["broken"]
    assert cell["verdict"] == "warns"
    assert [warning["category"] for warning in cell["observation"]["warnings"]] == ["stderr"]


def test_the_warnings_of_ranks_are_kept_in_rank_order(run, tmp_path):
    body = """
    import os
    def broken():
        os.write(2, b"[rank1]:[W a.cpp:1] one\\n[rank0]:[W a.cpp:1] zero\\n")
        return gradient()
    """
    seen = run(write_case(tmp_path, body)).cells["broken"]["observation"]
    assert [warning["message"].split()[-1] for warning in seen["warnings"]] == ["zero", "one"]


def test_a_graph_that_another_thread_is_about_to_free_is_no_leak(run, tmp_path):
    body = """
    import threading
    from gradmatrix.kit import track_graph
    def broken():
        import gc; gc.freeze()  # so that counting takes no time
        for step in range(6):
            held = [track_graph(torch.ones(1, requires_grad=True))]
            if step == 4:
                threading.Timer(0.02, held.clear).start()
            del held
        return gradient()
    """
    cell = run(write_case(tmp_path, body)).cells["broken"]
    assert (cell["verdict"], cell["observation"]["live_graphs"]) == ("ok", [0] * 6)


@pytest.mark.slow
def test_a_warn_once_warning_reaches_every_variant(run_on, tmp_path):
    body = """
    def broken():
        torch.norm(torch.ones(2, 2, dtype=torch.complex64).to(torch.float32))
        return gradient()
    broken_again = broken
    broken_once_more = broken
    """
    assert set(run_on("latest", write_case(tmp_path, body), "-j", 1).verdicts.values()) == {"warns"}


@pytest.mark.slow
def test_spoiling_a_fix_by_one_percent_turns_it_wrong(run, tmp_path):
    (original,) = ROOT.glob("cases/*/step_between_backwards.py")
    spoil = """
    honest = fixed
    def fixed(device):
        return {name: 1.01 * gradient for name, gradient in honest(device).items()}
    """
    assert run(original).verdicts["fixed"] == "ok"
    result = run(write_case(tmp_path, spoil, head=original.read_text()))
    assert (result.status, result.verdicts["fixed"]) == (1, "silent-wrong")


def test_a_run_in_which_nothing_ran_fails(run, tmp_path):
    result = run(write_case(tmp_path, "CASE = {'needs': 'torch>=2'}\ndef broken(): pass"))
    assert (result.status, result.verdicts) == (2, {"broken": "n/a"})
