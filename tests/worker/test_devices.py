import ast
import shutil
import sys
from importlib.util import find_spec

import pytest

from gradmatrix import results
from gradmatrix.corpus import selection
from gradmatrix.releases import table
from gradmatrix.runner import gpu
from gradmatrix.verdict import Verdict
from gradmatrix.worker.case import children, pool
from gradmatrix.worker.case.job import Settings, Task
from support import ROOT, call, write_case

needs_gpu = pytest.mark.skipif(not gpu.visible(), reason="no NVIDIA GPU is visible")
# A GPU machine may have no network, so its own torch serves if it has one.
GPU_TORCH = ("--python", sys.executable) if find_spec("torch") else ("--torch", "latest")


def takes_device(case):
    functions = (node for node in ast.parse(case.source).body if isinstance(node, ast.FunctionDef))
    return {
        f.name: [a.arg for a in f.args.args] == ["device"]
        for f in functions
        if f.name in case.variants
    }


def test_every_variant_takes_a_device_or_its_case_says_why_not():
    for case in selection.select([]):
        assert set(takes_device(case).values()) == {not case.settings.cpu_only}, case.id


@pytest.mark.slow
def test_no_case_mixes_devices(run_on, tmp_path):
    mixed = """
    def broken(device): torch.ones(2, device=device) + torch.ones(2)
    def broken_module(device): torch.nn.Linear(2, 2)(torch.ones(2, device=device))
    def broken_numpy(device): torch.ones(2, device=device).numpy()
    def broken_unused(device): torch.ones(2)
    def fixed(device):
        torch.nn.Linear(2, 2).to(device)(torch.ones(2, device=device) * torch.tensor(2))
    """
    sample = write_case(tmp_path, mixed, name="sample")
    latest = str(table.listed()[-1])
    verdicts = {
        (c.case, c.variant): c.verdict for c in results.published_sheet(latest, "cpu").cells
    }
    unfit = (Verdict.NOT_APPLICABLE, Verdict.CRASHES)
    calls = {
        f"{case.id}__{variant}": (case.path, variant)
        for case in selection.select([]) + selection.select([str(sample)])
        for variant in case.variants
        if not (case.settings.cpu_only or case.settings.slow)
        and verdicts.get((case.id, variant)) not in unfit
    }
    shutil.copy(ROOT / "tests" / "device_tracker.py", tmp_path)
    head = "from device_tracker import mistakes\ndef expected(): return {'mistakes': 0}\n"
    body = "".join(
        f"def broken_{n}(): return mistakes({str(p)!r}, {v!r})\n" for n, (p, v) in calls.items()
    )
    cells = run_on("latest", write_case(tmp_path, body, head=head)).cells
    caught = {
        name.removeprefix("broken_"): cell["observation"].get("exception", {}).get("message")
        for name, cell in cells.items()
        if cell["verdict"] not in ("ok", "warns", "leaks")
    }
    assert caught == {
        "sample__broken": "mixes devices in add",
        "sample__broken_module": "mixes devices in linear",
        "sample__broken_numpy": "mixes devices in numpy",
        "sample__broken_unused": "never uses its device",
    }


def test_without_a_gpu_cuda_is_not_run_and_nothing_is_downloaded(gradmatrix, tmp_path):
    arguments = ("run", write_case(tmp_path), "--torch", "latest", "--device", "cuda", "--json")
    result = gradmatrix(*arguments, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (result.status, result.verdicts) == (2, {"broken": "not-run"})
    assert "no NVIDIA GPU" in result.cells["broken"]["reason"]
    assert "download" not in result.err


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.4", "latest"])
def test_a_build_that_cannot_use_the_gpu_is_not_run_and_the_cpu_goes_on(
    python_of, tmp_path, release
):
    """The driver's tool reports a GPU, and real torch finds that it cannot use one."""
    tool = tmp_path / "bin" / "nvidia-smi"
    tool.parent.mkdir()
    tool.write_text("#!/bin/sh\necho 'Some GPU, 500.1'\n")
    tool.chmod(0o755)
    env = {"PATH": tool.parent, "CUDA_VISIBLE_DEVICES": "99", "GRADMATRIX_HOME": tmp_path / "home"}
    path = write_case(tmp_path, "def broken(device): return gradient()")
    arguments = ("run", path, "--python", python_of(release), "--json")
    for named, status in (((), 0), (("--device", "cpu,cuda"), 2)):
        result = call(*arguments, *named, cwd=tmp_path, env=env)
        cpu, cuda = result.json["cells"]
        assert (result.status, cpu["verdict"], cuda["verdict"]) == (status, "ok", "not-run")
        assert "finds no GPU that it can use" in cuda["reason"]


def test_which_builds_can_drive_which_gpus(run, tmp_path):
    body = """
    from gradmatrix.worker.devices import can_drive
    def broken():
        assert can_drive(["sm_70", "sm_80"], (8, 6))
        assert can_drive(["sm_90a"], (9, 0)) and can_drive(["sm_120"], (12, 0))
        assert can_drive(["sm_70", "compute_70"], (9, 0))
        assert not can_drive(["sm_37", "sm_70", "sm_86"], (9, 0))
        assert not can_drive(["sm_75", "compute_120"], (7, 0))
        return gradient()
    """
    assert run(write_case(tmp_path, body)).verdicts == {"broken": "ok"}


def test_the_scheduler_bounds_the_children_on_the_gpu(monkeypatch, tmp_path):
    running, crowds = [], []

    def start(task, *_):
        running.append(children.Child(task, tmp_path, 0, 0, None))
        crowds.append([child.task.device for child in running])
        return running[-1]

    monkeypatch.setattr(children, "start", start)
    monkeypatch.setattr(children, "collect", lambda child, _: running.remove(child) or {})
    monkeypatch.setattr(pool.processes, "kill_orphans", lambda spare=(): None)
    monkeypatch.setattr(pool.processes, "is_abandoned", lambda: False)
    tasks = [Task(n, "broken", "cuda" if n < 6 else "cpu") for n in range(12)]
    settings = Settings(False, jobs=4, gpu_jobs=2, threads=1, timeout=1, memory=1)
    assert len(list(filter(None, pool._outcomes(tmp_path, settings, tasks)))) == 12
    assert max(crowd.count("cuda") for crowd in crowds) == 2
    assert max(map(len, crowds)) == 4


@pytest.mark.slow
@needs_gpu
def test_a_gpu_is_recorded_and_judged_in_full_float32(tmp_path):
    body = """
    def broken(): return gradient()
    def fixed(device):
        assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
        return {"x": gradient()["x"].to(device)}
    def broken_kernel(device):
        torch.ones(2, device=device)[torch.tensor([5], device=device)]
        return gradient()
    """
    arguments = (*GPU_TORCH, "--device", "cuda", "--json", "--no-cache")
    result = call("run", write_case(tmp_path, body), *arguments, cwd=tmp_path)
    assert result.verdicts == {"broken": "n/a", "broken_kernel": "raises", "fixed": "ok"}
    (environment,) = result.json["environments"]
    assert environment["gpu"] and environment["driver"]


@pytest.mark.slow
@needs_gpu
def test_on_a_gpu_every_fix_is_right_and_no_case_is_in_error(tmp_path):
    result = call("run", *GPU_TORCH, "--device", "cuda", "--json", cwd=tmp_path)
    assert (result.status, result.json["findings"]) == (0, [])


@needs_gpu
@pytest.mark.slow
def test_the_sweep_runs_on_a_gpu(tmp_path):
    words = ("torch.sin", "F.conv2d", "torch.nn.LSTM", "torch.optim.Adam", "--device", "cuda")
    result = call("sweep", *words, *GPU_TORCH, "--json", cwd=tmp_path)
    listed = {each["operator"]: each for each in result.json["operators"]}
    assert all(each["device"] == "cuda" and each["probes"] > 20 for each in listed.values())
    assert len(listed) == 4 and not listed["torch.sin"]["findings"]


def test_a_variant_on_the_cpu_sees_no_gpu(run, tmp_path):
    body = """
    def broken():
        assert __import__("os").environ["CUDA_VISIBLE_DEVICES"] == ""
        return gradient()
    """
    result = run(write_case(tmp_path, body), env={"CUDA_VISIBLE_DEVICES": "0"})
    assert result.verdicts == {"broken": "ok"}


@pytest.mark.slow
def test_diagnose_leaves_the_driver_to_the_script(gradmatrix, python_of, tmp_path):
    """torch marks a forked child as unable to use CUDA once its parent has asked the driver."""
    (tmp_path / "train.py").write_text("""
import os, torch
if not os.fork():
    os._exit(torch.cuda._is_in_bad_fork())
assert os.wait()[1] == 0
torch.ones(1, requires_grad=True).sum().backward()
""")
    result = gradmatrix("diagnose", "train.py", "--verify", "--python", python_of("2.16"))
    assert result.status == 0, result.text


@pytest.mark.slow
def test_a_replay_keeps_the_scripts_attention_kernel_gpu_and_tf32(run_on, tmp_path):
    body = """
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from gradmatrix.worker.calls import layout, setting, soundness
    from gradmatrix.worker.calls.subject import Replay
    def broken():
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            chosen = setting.current("cuda")
        for wide, off in ((False, ["flash", "math", "mem_efficient"]), (True, [])):
            with setting.restored(chosen, "cuda", wide, moved=False):
                assert setting.current("cuda").off == off
        replay = Replay(layout.Probe("", "cuda"), None, "cuda")
        assert [replay._device(each) for each in ("cuda:1", "cpu")] == ["cuda:1", "cpu"]
        assert replay.on_cpu()._device("cuda:1") == "cpu"
        with soundness.apart():
            assert not torch.backends.cudnn.allow_tf32
        assert torch.backends.cudnn.allow_tf32
        matmul = torch.backends.cuda.matmul
        matmul.fp32_precision = "tf32"
        with soundness.apart():
            assert matmul.fp32_precision == "ieee"
        assert matmul.fp32_precision == "tf32"
        return gradient()
    """
    result = run_on("2.16", write_case(tmp_path, body))
    assert result.verdicts == {"broken": "ok"}, result.cells
