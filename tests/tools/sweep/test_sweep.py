"""`gradmatrix sweep` on real torch: planted faults, crashes and hangs, and what it refuses."""

import gzip
import json
import re
import statistics
import subprocess
import sys

import pytest
from uv import find_uv_bin

from gradmatrix.corpus import operators
from gradmatrix.report import addresses, probe_script
from gradmatrix.results import findings, sweeps, timelines
from gradmatrix.worker.probes.probe import Outcome
from support import ROOT, call, snapshot, tiered

HELPERS = ROOT / "tests"
ROUNDED = r"(float\d\d|mixed-dtypes|many-channels).* silent-wrong"
"""Findings that turn on rounding, which differs between processors."""


def found(result):
    """By operator, each finding that torch does not announce."""
    return {
        each["operator"].rpartition(".")[2]: {
            f"{f['check']}:{f['situation']} {f['verdict']}"
            for f in each["findings"]
            if not f["declined"]
        }
        for each in result.json["operators"]
    }


@pytest.fixture
def sweep(gradmatrix, python_of):
    return lambda *words: gradmatrix(
        "sweep", "--device", "cpu", "--python", python_of("1.4"), *words
    )


@pytest.fixture
def planted(checkout, python_of, tmp_path):
    """Sweeps the operators of `planted_operators.py`, which an ordinary table entry reaches."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/planted.py").write_text((HELPERS / "planted_operators.py").read_text())

    def planted(names, *arguments, release="1.4"):
        entries = (f"{n} = \"__import__('planted').{n}(x[N,C,H,W])\"" for n in names.split())
        (checkout.folder / "operators/planted.toml").write_text("\n".join(["[torch]", *entries]))
        path = f"{checkout.folder / 'harness'}:{tmp_path / 'site'}"
        where = ("--python", python_of(release), "--device", "cpu", "--json")
        env = {"PYTHONPATH": path, "GRADMATRIX_HOME": tmp_path / "home"}
        return checkout.call("sweep", "planted", *where, *arguments, env=env)

    return planted


PLANTED = {
    "right": set(),
    "off_by_a_thousandth": {"reverse:ordinary silent-wrong"},
    "cut_from_the_graph": {"reverse:ordinary silent-wrong"},
    "slope_without_history": {"second:ordinary silent-wrong"},
    "wrong_when_graphed": {"create-graph:ordinary silent-wrong"},
    "assumes_dense_input": {"layout:ordinary silent-wrong"},
    "assumes_dense_gradient": {"incoming-layout:ordinary raises"},
    "wrong_in_float32": {"float32:ordinary silent-wrong"},
    "divides_by_its_input": {"reverse:zeros silent-wrong"},
    "pays_every_maximum": {"reverse:ties silent-wrong"},
    "wrong_for_one_sample": {"reverse:batch-of-one silent-wrong"},
    "wrong_on_threads": {"float32:many-elements silent-wrong"},
    "kinked": set(),
    "jumping": set(),
    "random": set(),
    "middle_of_ties": set(),
    "ill_conditioned": set(),
}


@pytest.mark.parametrize("release", tiered("1.4", "2.16"))
def test_each_planted_fault_is_found_and_no_artifact(planted, release):
    answers = found(planted(" ".join(PLANTED), release=release))
    # Up to 1.5, backward has a thread of its own, whose number of helpers cannot be changed.
    unreachable = {"wrong_on_threads": set()} if release == "1.4" else {}
    for name, expected in (PLANTED | unreachable).items():
        assert answers[name] >= expected and bool(answers[name]) == bool(expected), name


def test_a_crash_or_a_hang_costs_one_probe(planted):
    result = planted("a_crash a_hang a_late_crash right", "--timeout", "2")
    assert found(result) == {
        "a_crash": {"reverse:tall crashes"},
        "a_hang": {"reverse:tall timeout"},
        "a_late_crash": {"reverse:tall crashes"},
        "right": set(),
    }
    assert len({each["probes"] for each in result.json["operators"]}) == 1


def test_a_fresh_sweep_agrees_with_the_published_one_and_is_then_cached(sweep, tmp_path):
    words = ("trace", "F.layer_norm", "SGD", "F.prelu")
    first = sweep(*words, "--json")
    assert first.status == 0 and "0 checks fared worse" in first.text
    assert "reverse:tall silent-wrong" in found(first)["trace"]
    published = call("sweep", *words, "--published", "--torch", "1.4", "--json", cwd=tmp_path)
    assert found(first) == found(published)
    again = sweep("trace")
    assert "sweeping" in first.err and "sweeping" not in again.err
    assert "torch.trace(a)" in again.out and "Checked: reverse mode" in again.out
    out = tmp_path / "gradmatrix-results"
    assert "torch.optim.SGD" in (out / "operators.html").read_text()
    script = call("export", "trace:reverse:tall", "--from", out, cwd=tmp_path).out
    assert "Measured on torch 1.4.0" in script


def test_a_build_that_fares_worse_than_the_published_one_fails(
    gradmatrix, own_environment, tmp_path
):
    python, site = own_environment("torch", "numpy")
    patch = "import torch; real = torch.tanh; torch.tanh = lambda t: real(t.detach()) + 0 * t"
    (site / "sitecustomize.py").write_text(patch)
    # On another processor than the published one it installs 1.4, which other tests must not find.
    env = {"GRADMATRIX_HOME": tmp_path / "store"}
    result = gradmatrix("sweep", "torch.tanh", "--python", python, "--device", "cpu", env=env)
    assert result.status == 1
    assert "torch.tanh:reverse:ordinary:0: ok -> silent-wrong" in result.out
    result = gradmatrix("upgrade", "1.4", python, "--operator", "torch.tanh", "--json", env=env)
    (entry,) = result.json["operators"]
    assert (result.status, entry["group"], entry["regression"]) == (1, "now-wrong", True)


def test_spawning_gives_what_forking_gives(sweep):
    forked, spawned = (sweep("cdist", "--json", *more) for more in ((), ("--spawn",)))
    assert found(forked) == found(spawned) and found(forked)["cdist"]
    assert forked.json["operators"][0]["probes"] == spawned.json["operators"][0]["probes"]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.8", "2.16"])
def test_a_family_repeats_in_other_company(release, tmp_path):
    words = ("normalisation", "losses", "--torch", release, "--json")
    fresh = call("sweep", *words, "--device", "cpu", "--no-cache", cwd=tmp_path)
    published = call(
        "sweep", *words, "--device", "cpu", "--mode", "eager", "--published", cwd=tmp_path
    )
    exact = [
        {
            (name, f)
            for name, each in found(result).items()
            for f in each
            if not re.search(ROUNDED, f)
        }
        for result in (fresh, published)
    ]
    assert exact[0] == exact[1] and len(exact[0]) > 20


@pytest.mark.parametrize("release", tiered("1.4", "2.16"))
def test_every_finding_is_shown_by_its_script_with_torch_alone(python_of, tmp_path, release):
    (path,) = ROOT.glob(f"reports/sweep/torch-{release}.0-cpu.json.gz")
    sweep = sweeps.read(path)
    listed = [each for each in findings.of_sweep(sweep) if not each.declined]
    lengths = []
    for n, each in enumerate(listed):
        script = probe_script.render(addresses.choose(each.operator, each.id, [sweep]))
        assert "gradmatrix" not in script and "numpy" not in script
        lengths.append(len(script.splitlines()))
        (tmp_path / f"{n}.py").write_text(script)
    assert statistics.median(lengths) < 25 and max(lengths) < 80
    command = [python_of(release), "-I", HELPERS / "run_scripts.py"]
    env = {"OMP_NUM_THREADS": 1, "MALLOC_PERTURB_": 165}
    endings = call(tmp_path, cwd=tmp_path, command=command, env=env).json
    starts = {"silent-wrong": "AssertionError", "crashes": "died"}
    unseen = [
        each
        for n, each in enumerate(listed)
        if not endings[str(n)].startswith(
            starts.get(each.failure.verdict, each.failure.detail[:25])
        )
    ]
    assert len(listed) > 100 and len(unseen) < 0.05 * len(listed)
    for each in unseen:
        # These depend on the processor, or on what lies beside a tensor in memory.
        assert (
            re.search(ROUNDED, f"{each.id} {each.failure.verdict}")
            or operators.table()[each.operator].family == "linalg"
            or "memory" in each.review.reason
        ), each.id


@pytest.mark.slow
def test_a_script_ends_normally_where_torch_is_right(python_of, tmp_path):
    *older, newest = sweeps.published()
    mended = {
        each.id: addresses.choose(each.operator, each.id, [sweep])
        for sweep in older
        for each in findings.of_sweep(sweep)
        if not each.declined
    }
    for name, chosen in mended.items():
        if all(timelines.state(*spot).outcome is Outcome.OK for spot in chosen.spots([newest])):
            (tmp_path / f"{name.replace(':', '-')}.py").write_text(probe_script.render(chosen))
    command = [python_of(newest.torch), "-I", HELPERS / "run_scripts.py"]
    endings = call(tmp_path, cwd=tmp_path, command=command, env={"OMP_NUM_THREADS": 1}).json
    failed = [name for name, ending in endings.items() if ending]
    assert len(endings) > 300
    assert [name for name in failed if not re.search(ROUNDED, f"{name} silent-wrong")] == []


@pytest.mark.slow
def test_what_torchs_own_tables_hold_and_ours_does_not_is_listed(python_of, tmp_path):
    install = ["pip", "install", "--python", sys.executable, "--target", tmp_path, "expecttest"]
    subprocess.run([find_uv_bin(), "-q", *install], check=True)
    command = [python_of("latest"), HELPERS / "torch_tables.py"]
    theirs = call(cwd=tmp_path, command=command, env={"PYTHONPATH": tmp_path}).json
    ours = {name.removeprefix("torch.").removeprefix("Tensor.") for name in operators.table()}
    lines = (ROOT / "operators/uncovered.txt").read_text().splitlines()
    listed = {name for line in lines if not line.startswith("#") for name in line.split()}
    assert {name for name, spellings in theirs.items() if not ours & set(spellings)} == listed


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["sweep", "layer_nrom"], "Did you mean layer_norm"),
        (["sweep", "--published", "--torch", "1.9.0"], "no sweep of torch 1.9.0 is published"),
        (["sweep", "--published", "--python", "python"], "takes no --python"),
        (["sweep", "sin", "--python", "no/such/python"], "no such interpreter"),
        (["sweep", "sin", "--device", "cuda"], "no NVIDIA GPU"),
        (["sweep", "sin", "--device", "cuad"], "no device called cuad. Did you mean cuda"),
        (["sweep", "sin", "--device", "cuda:1"], "CUDA_VISIBLE_DEVICES chooses"),
        (["sweep", "sin", "--device", "../cpu"], "is not a device"),
        (["run", "--device", "mps"], "`gradmatrix sweep` takes other devices"),
        (["export", "torch.sin:revrese"], "Did you mean reverse"),
        (["export", "torch.sin"], "no finding of the sweep fits"),
        (["export", "softmax:second"], "could mean"),
        (["export", "torch.trace", "--notebook"], "only as a script"),
        (["export", "torch.trace", "--from", "."], "holds no sweep"),
        (["upgrade", "1.4", "1.5", "--operator", "nothing"], "no operator or family"),
    ],
)
def test_bad_input_is_refused(gradmatrix, arguments, said):
    result = gradmatrix(*arguments, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.status == 2 and said in result.text


@pytest.mark.parametrize(
    "content", [b"", b"text", gzip.compress(b"{}", mtime=0)[:-4], gzip.compress(b"[]", mtime=0)]
)
def test_a_damaged_result_is_named_and_left_alone(gradmatrix, tmp_path, content):
    path = sweeps.path_of(tmp_path / "out", "1.4.0", "cpu")
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    result = gradmatrix("export", "torch.trace", "--from", "out")
    assert result.status == 2 and f"{path.name} is truncated" in result.text
    assert path.read_bytes() == content


@pytest.mark.slow
def test_publishing_measures_only_the_edited_operator_and_takes_a_gpus_sweep(checkout, tmp_path):
    before = snapshot(checkout.folder / "reports/sweep")
    table = checkout.folder / "operators/shapes.toml"
    table.write_text(table.read_text().replace('trace = ["f(x[H,W])"', 'trace = ["f(x[W,H])"'))
    result = checkout.call("publish", "--torch", "1.4", "--device", "cpu", "--only", "sweep")
    assert result.status == 2 and "1.5.1 has not swept torch.trace" in result.text
    after = snapshot(checkout.folder / "reports/sweep")
    assert [name for name in before if before[name] != after[name]] == ["torch-1.4.0-cpu.json.gz"]
    old, new = (json.loads(gzip.decompress(s["torch-1.4.0-cpu.json.gz"])) for s in (before, after))
    assert [n for n, each in new["operators"].items() if each != old["operators"][n]] == [
        "torch.trace"
    ]

    made_up = json.loads(gzip.decompress(before["torch-2.11.0-cpu.json.gz"])) | {"device": "cuda"}
    path = tmp_path / "torch-2.11.0-cuda.json.gz"
    for gpu, said in ((None, "no GPU on record"), ("Made-up GPU", "other forms or checks")):
        made_up["environment"]["gpu"] = gpu
        path.write_bytes(gzip.compress(json.dumps(made_up).encode()))
        assert said in checkout.call("publish", "--from", path).text
    table.write_text((ROOT / "operators/shapes.toml").read_text())
    name = "torch-1.4.0-cpu.json.gz"
    (checkout.folder / "reports/sweep" / name).write_bytes(before[name])
    assert checkout.call("publish", "--from", path).status == 0
    assert "torch.trace-cuda" in (checkout.folder / "reports/operators.html").read_text()
