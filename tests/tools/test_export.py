"""Exported scripts and notebooks, run by real torch with no gradmatrix in reach."""

import json
import math
import re
import statistics
import subprocess

import msgspec
import nbformat
import numpy
import pytest
from markdown_it import MarkdownIt

from gradmatrix import results
from gradmatrix.corpus import operators, selection
from gradmatrix.releases import build, layers, table
from gradmatrix.releases.uv import Index
from gradmatrix.report import literals, probe_script, reproducer
from gradmatrix.report.table import blocks
from gradmatrix.results import sweeps
from gradmatrix.runner.targets import of_interpreter, variables
from gradmatrix.verdict import RIGHT, Verdict
from gradmatrix.worker.probes import forms, plan
from support import HEALTHY, ROOT, SQUARE, call, tiered, write_case

# Each script in a fork, after just the imports that it would have made for itself.
EACH = """
import gc, os, pathlib, re, runpy, sys, torch
paths = [pathlib.Path(name) for name in sys.argv[1:]]
slow_to_import = "optim|compile|checkpoint|istributed|func[.]|scan"
preloads = lambda path: bool(re.search(slow_to_import, path.read_text()))
for path in sorted(paths, key=preloads):
    if preloads(path):
        import torch._dynamo
    gc.freeze()
    if not os.fork():
        sys.argv, sys.stdout = [str(path)], path.with_suffix(".out").open("w")
        runpy.run_path(str(path), run_name="__main__")
        sys.stdout.flush()
        os._exit(0)
    assert os.wait()[1] == 0, path
"""

TRY_CALLS = """
import contextlib, json, torch
from gradmatrix.worker.probes import probe, subject
found = []
for code, sources in json.load(open("calls.json")):
    with contextlib.suppress(Exception):
        given = {n: eval(text, subject.SCOPE) for n, text in zip(probe.NAMES, sources)}
        before = torch.get_rng_state()
        y = eval(code, {**subject.SCOPE, **given})
        found.append((code, not torch.is_tensor(y), not torch.equal(before, torch.get_rng_state())))
print(json.dumps(found))
"""


def layer_of(python, packages):
    site = build.Site(None, lambda text: None)
    return layers.of_case(of_interpreter(str(python)).name, python, packages, Index(), site)


def execute(python, path, *arguments, packages=()):
    more = {"PYTHONPATH": str(layer_of(python, packages))} if packages else {}
    done = subprocess.run(
        [python, path, *arguments],
        cwd=path.parent,
        env=variables(managed=True) | more,
        capture_output=True,
        text=True,
        timeout=1500,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def shows(output, cell):
    """Whether a reader of the output would see what was published."""
    lines = re.findall(rf"(?m)^{cell.variant}\b(.*)", output)
    seen, text = cell.observation, "\n".join(lines)
    if cell.verdict is Verdict.NOT_APPLICABLE:
        return True
    if cell.verdict is Verdict.RAISES:
        return text.startswith(f" raises {seen.exception.type.rpartition('.')[2]}")
    if cell.verdict is Verdict.CRASHES:
        return text.startswith(" crashes")
    if seen.live_graphs and str(list(seen.live_graphs)) not in text:
        return False
    rows = re.findall(r"got (.*), expected (.*), total gap (\S+)", text)
    gap = sum(float(gap) if a.count("None") == b.count("None") else math.inf for a, b, gap in rows)
    if cell.verdict in RIGHT or cell.verdict is Verdict.LEAKS:
        allowed = (
            t.tolerance * ((t.expected_mean or 0) + 1) * math.prod(t.shape) for t in seen.tensors
        )
        return bool(rows) and gap <= 10 * sum(allowed)
    pairs = (
        pair for t in seen.tensors if not t.right for pair in zip(t.got, t.expected, strict=False)
    )
    least = sum(abs(complex(a) - complex(b)) for a, b in pairs)
    # A NaN is not smaller either.
    return bool(rows) and gap != 0 and not gap < (least / 2 if math.isfinite(least) else 0)


def unshown(output, release, case):
    cells = [cell for cell in results.published_sheet(release, "cpu").cells if cell.case == case]
    assert cells
    return [cell.name for cell in cells if not shows(output, cell)]


def gaps(output):
    return {name: float(gap) for name, gap in re.findall(r"(?m)^(\w+).*total gap (\S+)", output)}


@pytest.fixture
def exported(gradmatrix, tmp_path):
    def exported(word):
        result = gradmatrix("export", word)
        assert result.status == 0, result.err
        assert not re.search(r"(import|from) gradmatrix", result.out)
        path = tmp_path / "elsewhere" / "script.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(result.out, encoding="utf-8")
        return path

    return exported


@pytest.fixture(scope="module")
def scripts():
    sheets = results.published()
    rows = {block.case: block.rows for block in blocks(sheets)}
    return {
        case.id: (case, reproducer.script(reproducer.prepare(case, rows[case.id], case.variants)))
        for case in selection.select([])
    }


def test_a_script_is_hardly_longer_than_its_case_and_imports_no_more(scripts):
    more = [
        len(text.splitlines()) - len(case.source.splitlines()) for case, text in scripts.values()
    ]
    assert max(more) <= 80 and statistics.median(more) < 30
    drawn = r"numpy|gradmatrix.kit import .*(data|seeded|finite_differences|checked_autograd)"
    for case, text in scripts.values():
        assert not re.search(r"(import|from) gradmatrix", text)
        assert "import numpy" not in text or re.search(drawn, case.source), case.id


@pytest.mark.slow
def test_every_script_shows_its_published_outcome_on_the_latest_torch(scripts, python_of, tmp_path):
    release = str(table.listed()[-1])
    paths = {name: tmp_path / f"{name}.py" for name in scripts}
    for name, path in paths.items():
        path.write_text(scripts[name][1], encoding="utf-8")
    (runner := tmp_path / "each.py").write_text(EACH)
    python, groups = python_of(release), {}
    # The script of a case that is about a library names the version to install.
    cells = results.published_sheet(release, "cpu").cells
    ran = [cell for cell in cells if cell.verdict is not Verdict.NOT_APPLICABLE]
    for name, (case, _) in scripts.items():
        pins = (pin for c in ran if c.case == name for pin in case.settings.packages_of(c.variant))
        groups.setdefault(tuple(dict.fromkeys(pins)), []).append(paths[name])
    for packages, listed in groups.items():
        execute(python, runner, *listed, packages=packages)
    outputs = {name: path.with_suffix(".out").read_text() for name, path in paths.items()}
    assert [cell.name for cell in cells if not shows(outputs[cell.case], cell)] == []


@pytest.mark.parametrize(
    ("release", "case"),
    tiered(
        ("1.4.0", "step_between_backwards"),
        ("1.4.0", "loss_history_leak"),
        ("1.4.0", "max_pair_tie"),
        ("1.8.1", "vgg_hook_inplace_relu"),
        ("1.13.1", "group_norm_channels_last_frozen_input"),
    ),
)
def test_scripts_show_it_on_old_releases_too(exported, python_of, release, case):
    assert unshown(execute(python_of(release), exported(case)), release, case) == []


def test_a_script_says_what_was_measured_and_what_it_needs(exported, python_of):
    path = exported("step_between_backwards")
    assert "broken: 1.4 silent-wrong, 1.5-" in path.read_text()
    assert "# fixed_inputs needs torch>=1.8." in path.read_text()
    assert "broken actor: got [-2.0], expected [-3.0]" in execute(python_of("1.4"), path)


def test_no_variant_affects_the_next(exported, python_of, tmp_path):
    source = """
        import os, random, signal, numpy, torch
        x = torch.randn(2, requires_grad=True)
        scale = random.random() + numpy.random.rand()
        def broken(): os.kill(os.getpid(), signal.SIGSEGV)
        def broken_raises(): (x * x).sum().backward(); raise ValueError("late")
        def broken_none(): return x.grad
        def fixed(device): (scale * x * x).sum().backward(); return x.grad
        fixed_again = lambda: fixed("cpu")
        def expected(): return 2 * scale * x.detach()
    """
    output = execute(python_of("1.4"), exported(write_case(tmp_path, source, head="")))
    assert "broken crashes" in output and "broken_raises raises ValueError: late" in output
    assert "broken_none: got [None]" in output
    assert gaps(output)["fixed"] < 1e-4 and gaps(output)["fixed_again"] < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("imports", "name"),
    [
        ("from gradmatrix.kit import checked_autograd", "checked_autograd"),
        ("from gradmatrix.kit import checked_autograd as truth", "truth"),
        ("from gradmatrix.kit import *", "checked_autograd"),
        ("from gradmatrix import kit", "kit.checked_autograd"),
        ("import math, gradmatrix.kit", "gradmatrix.kit.checked_autograd"),
    ],
)
def test_a_users_names_do_not_collide_with_what_is_copied_in(
    exported, python_of, tmp_path, imports, name
):
    source = f"""
        import torch
        {imports}
        data = np = flat = show = ProcessPoolExecutor = "é mine"
        x = torch.randn(3, dtype=torch.float64, requires_grad=True)
        def broken():
            assert data == np == flat == show == ProcessPoolExecutor == "é mine"
            (x**3).sum().backward()
            return {{"x": x.grad}}
        def expected(): return {name}(lambda: (x**3).sum(), {{"x": x}})
        if __name__ == "__main__":
            raise SystemExit("never in a run")
    """
    path = exported(write_case(tmp_path, source, head=""))
    assert gaps(execute(python_of("1.4"), path)) == {"broken": 0}


@pytest.mark.slow
def test_the_literals_of_a_finding_are_the_values_that_the_sweep_used(python_of, tmp_path):
    sources = {
        text: value
        for name in (
            "torch.linalg.cholesky",
            "torch.pow",
            "torch.gather",
            "torch.scatter",
            "torch.where",
            "torch.nn.functional.scaled_dot_product_attention",
            "torch.nn.functional.max_unpool2d",
            "torch.lu_unpack",
        )
        for form in operators.table()[name].forms
        for slot in plan.slots(name)
        for trial in plan.trials(name, form, slot)
        for each in trial.probe.inputs
        for text, value in literals.within(each.source)
    }
    assert {name for text in sources for name in re.findall(r"(\w+)\(", text)} >= {
        *literals._VALUES
    }
    (tmp_path / "sources.json").write_text(json.dumps([*sources]))
    program = (
        "import json, numpy; from gradmatrix.worker.probes import tensors; "
        "made = [eval(text, vars(tensors)) for text in json.load(open('sources.json'))]; "
        "numpy.savez('made', *(t.resolve_conj().numpy() for t in made))"
    )
    env = {"PYTHONPATH": ROOT / "harness"}
    assert call("-c", program, cwd=tmp_path, command=[python_of("latest")], env=env).status == 0
    made = numpy.load(tmp_path / "made.npz")
    for n, (text, value) in enumerate(sources.items()):
        assert made[f"arr_{n}"].dtype == value.dtype, text
        numpy.testing.assert_allclose(made[f"arr_{n}"], value, rtol=1e-12, err_msg=text)


@pytest.mark.slow
def test_the_export_knows_which_calls_give_several_results_or_draw(python_of, tmp_path):
    listed = (
        forms.call(name, form) for name, each in operators.table().items() for form in each.forms
    )
    calls = [(each.code, [a.at().source for a in each.arguments]) for each in listed if each]
    (tmp_path / "calls.json").write_text(json.dumps(calls))
    (tmp_path / "try.py").write_text(TRY_CALLS)
    env = {"PYTHONPATH": ROOT / "harness"}
    found = call("try.py", cwd=tmp_path, command=[python_of("latest")], env=env).json
    assert len(found) > 2500
    assert [
        code for code, several, _ in found if several and not probe_script.SEVERAL.search(code)
    ] == []
    assert [code for code, _, draws in found if draws and not probe_script.DRAWS.search(code)] == []


def blocks_of(markdown):
    return {t.info: t.content for t in reversed(MarkdownIt().parse(markdown)) if t.type == "fence"}


@pytest.mark.parametrize(
    ("word", "printed", "said"),
    [
        (
            "step_between_backwards",
            "",
            ["modified by an inplace operation", "no last good release", "t/90256", "```diff"],
        ),
        (
            "torch.trace:reverse:tall",
            "they differ",
            ["finite differences give", "It is right again from", "labelled as a defect"],
        ),
    ],
)
def test_an_issue_has_a_script_that_fails(gradmatrix, python_of, tmp_path, word, printed, said):
    result = gradmatrix("export", word, "--issue")
    assert result.out.startswith("### 🐛 Describe the bug") and "\n### Versions\n" in result.out
    assert [text for text in said if text not in result.out] == []
    script = blocks_of(result.out)["python"]
    assert len(script.splitlines()) < 40 and "def fixed" not in script
    ran = call("-c", script, cwd=tmp_path, command=[python_of("1.4")], traceback=True)
    assert ran.status == bool(printed) and printed in ran.err and "got" in ran.out


def test_an_issue_names_the_last_good_and_the_first_bad_release(gradmatrix):
    said = gradmatrix("export", "F.layer_norm:third", "--issue").out
    assert "The last good release is 1.9.1, and the first bad one is 1.10.2." in said


def test_a_published_finding_makes_an_issue_although_a_local_sweep_lacks_it(gradmatrix, tmp_path):
    name = "torch.nn.functional.layer_norm"
    newest = [sweep for sweep in sweeps.published([name]) if sweep.device == "cpu"][-1]
    swept = newest.operators[name]
    passed = [msgspec.structs.replace(form, failures=[]) for form in swept.forms]
    local = newest.having({name: msgspec.structs.replace(swept, forms=passed)})
    sweeps.keep(local, tmp_path / "gradmatrix-results")
    result = gradmatrix("export", "F.layer_norm:third", "--issue")
    assert result.status == 0 and "It is labelled as a defect." in result.out


def test_an_issue_of_a_users_file_tells_only_what_was_measured(gradmatrix, run, tmp_path):
    head = '"""<b>bold</b> @someone\n\n```\n# big"""\n' + SQUARE
    body = "def broken():\n    return {'x': 2 * gradient()['x']}  # ```\n"
    path = write_case(tmp_path, body, head=head)
    before = gradmatrix("export", path, "--issue")
    assert "None has been measured yet" in before.out and "gradmatrix bisect" in before.text
    run(path)
    after = gradmatrix("export", path, "--issue").out
    assert "the first bad one is 1.4.0" in after and "x: got" in blocks_of(after)["text"]
    html = MarkdownIt().render(after)
    assert "<b>" not in html and "<h1>" not in html and "# ```" in blocks_of(after)["python"]
    path.write_text(path.read_text().replace("2 * gradient", "3 * gradient"))
    assert "None has been measured yet" in gradmatrix("export", path, "--issue").out


def test_an_issue_gives_no_all_clear_for_a_case_that_could_not_run(gradmatrix, run, tmp_path):
    needs = 'CASE = {"needs": {"broken": "torch>=2.0"}}\n'
    path = write_case(tmp_path, needs + HEALTHY + "def fixed(): return gradient()\n")
    run(path)
    said = gradmatrix("export", path, "--issue").out
    assert "None has been measured yet" in said and "has not failed" not in said


@pytest.mark.slow
def test_a_notebook_executes_and_follows_a_students_edit(gradmatrix, python_of, tmp_path):
    python, path = python_of("latest"), tmp_path / "class.ipynb"
    assert gradmatrix("export", "step_between_backwards", "--notebook", "-o", path).status == 0
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    # A student calls a variant in the kernel, then mends it and runs it again.
    (fixed,) = (c.source for c in notebook.cells if c.source.startswith("# case: fixed\n"))
    edits = ['fixed("cpu");', fixed.replace("fixed", "broken"), 'run("broken")']
    notebook.cells += map(nbformat.v4.new_code_cell, edits)
    nbformat.write(notebook, path)
    layer = layer_of(python, ["ipykernel", "nbclient"])
    runner = (
        "import nbclient, nbformat; n = nbformat.read('class.ipynb', 4); "
        "nbclient.execute(n); nbformat.write(n, 'class.ipynb')"
    )
    folders = dict.fromkeys(("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"), tmp_path)
    done = call("-c", runner, cwd=tmp_path, command=[python], env={"PYTHONPATH": layer, **folders})
    assert done.status == 0, done.err
    cells = nbformat.read(path, 4).cells
    *printed, edited = (o.text for c in cells for o in c.get("outputs", ()) if o.name == "stdout")
    latest = str(table.listed()[-1])
    assert unshown("".join(printed), latest, "step_between_backwards") == []
    assert gaps(edited) == {"broken": 0}


@pytest.mark.slow
def test_a_notebooks_code_also_runs_as_a_plain_script(gradmatrix, python_of, tmp_path):
    cells = json.loads(gradmatrix("export", "loss_history_leak", "--notebook").out)["cells"]
    path = tmp_path / "converted.py"
    path.write_text("\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code"))
    assert unshown(execute(python_of("1.4"), path), "1.4.0", "loss_history_leak") == []


def test_markup_in_a_title_stays_text(gradmatrix, tmp_path):
    head = '"""<script>x</script> **b** [l](u) `a<b` \\x1b[31m\n\n# big"""\n' + SQUARE
    path = write_case(tmp_path, head=head, name="odd\nimport nothing")
    cells = json.loads(gradmatrix("export", path, "--notebook").out)["cells"]
    text = "\n\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")
    html = MarkdownIt().render(text)
    assert "&lt;script&gt;x&lt;/script&gt; **b** [l](u) <code>a&lt;b</code>" in html
    assert "\x1b" not in html and "<p># big</p>" in html
    assert "\nimport nothing" not in gradmatrix("export", path).out


def test_a_module_beside_the_file_is_named(gradmatrix, tmp_path):
    (tmp_path / "my_model.py").write_text("")
    result = gradmatrix("export", write_case(tmp_path, "import my_model\n" + HEALTHY))
    assert result.status == 0
    assert "my_model" in result.err


@pytest.mark.parametrize(
    ("source", "arguments", "said"),
    [
        (HEALTHY, ["step_between_backward"], "Did you mean step_between_backwards"),
        (HEALTHY, ["two_losses"], "Name one"),
        (HEALTHY, ["mine.py", "--issue", "--notebook"], "not both"),
        (HEALTHY, ["mine.py", "-o", "mine.py"], "exists already"),
        ("def broken(:", ["mine.py"], "line 11"),
        ("from gradmatrix.kit import dta\n" + HEALTHY, ["mine.py"], "Did you mean data"),
        ("import gradmatrix.results\n" + HEALTHY, ["mine.py"], "only gradmatrix.kit"),
    ],
)
def test_bad_input_is_refused(gradmatrix, tmp_path, source, arguments, said):
    path = write_case(tmp_path, source)
    result = gradmatrix("export", *arguments)
    assert (result.status, result.out) == (2, "")
    assert said in result.text
    assert path.read_text() == SQUARE + source
