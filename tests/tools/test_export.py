"""Exported scripts and notebooks, run by real torch with no gradmatrix in reach."""

import json
import re
import signal
import subprocess

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from packaging.version import Version

from gradmatrix import results
from gradmatrix.corpus import selection, settings
from gradmatrix.releases import build, layers, table
from gradmatrix.releases.uv import Index
from gradmatrix.runner.targets import of_interpreter, variables
from gradmatrix.tools.export import requirements, script
from support import HEALTHY, SQUARE, alive, call, finish, start, tiered, wait_for, write_case

# Each script in a fork, after just the imports that it would have made for itself.
EACH = """
import os, pathlib, runpy, sys, torch
paths = [pathlib.Path(name) for name in sys.argv[1:]]
preloads = lambda path: "['torch._dynamo']" in path.read_text()
for path in sorted(paths, key=preloads):
    if preloads(path):
        import torch._dynamo
    if not os.fork():
        sys.argv, sys.stdout = [str(path)], path.with_suffix(".out").open("w")
        runpy.run_path(str(path), run_name="__main__")
        os._exit(0)
    assert os.wait()[1] == 0, path
"""


def verdicts(output):
    return dict(re.findall(r"^((?:broken|tempting|fixed)\w*): (\S+)$", output, re.MULTILINE))


def execute(python, path, *arguments):
    done = subprocess.run(
        [python, path, *arguments],
        cwd=path.parent,
        env=variables(managed=True),
        capture_output=True,
        text=True,
        timeout=1500,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def published(release, case):
    sheet = results.published_sheet(release, "cpu")
    return {cell.variant: str(cell.verdict) for cell in sheet.cells if cell.case == case}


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


@pytest.mark.slow
def test_every_script_agrees_with_its_published_verdicts_on_the_latest_torch(python_of, tmp_path):
    release = str(table.listed()[-1])
    python = python_of(release)
    cases = [case for case in selection.select([]) if not case.settings.slow]

    paths = [tmp_path / f"{case.id}.py" for case in cases]
    sheets = [results.published_sheet(release, "cpu")]
    for case, path in zip(cases, paths, strict=True):
        path.write_text(script.render(script.prepare(case, sheets)), encoding="utf-8")
    (runner := tmp_path / "each.py").write_text(EACH)
    execute(python, runner, *paths)
    found = {path.stem: verdicts(path.with_suffix(".out").read_text()) for path in paths}
    assert found == {case.id: published(release, case.id) for case in cases}
    assert all(found.values())


@pytest.mark.parametrize(
    ("release", "case", "arguments"),
    tiered(
        ("1.4.0", "step_between_backwards", ["--spawn"]),
        ("1.4.0", "loss_history_leak", []),
        ("1.4.0", "max_pair_tie", []),
        ("1.4.0", "mobilenet_residual_hooks", []),
        ("1.8.1", "vgg_hook_inplace_relu", []),
        ("1.13.1", "group_norm_channels_last_frozen_input", []),
    ),
)
def test_scripts_agree_on_old_releases_too(exported, python_of, release, case, arguments):
    output = execute(python_of(release), exported(case), *arguments)
    assert verdicts(output) == published(release, case)


@pytest.mark.slow
def test_a_script_carries_its_evidence_and_the_published_verdicts(exported, python_of):
    path = exported("step_between_backwards")
    assert "# - broken: 1.4 silent-wrong, 1.5-" in path.read_text()
    assert "actor: got [-2.0], expected [-3.0]" in execute(python_of("1.4"), path, "broken")
    raised = execute(python_of("1.5"), path, "broken")
    assert verdicts(raised) == {"broken": "raises"}
    assert "actor_loss.backward()" in raised


@pytest.mark.slow
def test_a_script_survives_a_crash_a_hang_and_an_exit(exported, python_of, tmp_path):
    body = """
        import os, signal, sys, time, unittest, warnings
        def broken(): os.kill(os.getpid(), signal.SIGSEGV)
        def broken_hang(): time.sleep(600)
        def broken_exit(): sys.exit(0)
        def broken_skip(): raise unittest.SkipTest("not here")
        def broken_keys(): return {"y": 1}
        def broken_loud(): raise ValueError("\\x1b[31m" + "long " * 9000)
        def broken_warns(): warnings.warn("mind"); return gradient()
        def fixed(): print("fixed: raises"); return gradient()
    """
    path = write_case(tmp_path, body)
    output = execute(python_of("1.4"), exported(path), "--timeout", "5")
    assert verdicts(output) == {
        "broken": "crashes",
        "broken_hang": "timeout",
        "broken_exit": "crashes",
        "broken_skip": "n/a",
        "broken_keys": "error",
        "broken_loud": "raises",
        "broken_warns": "warns",
        "fixed": "ok",
    }
    assert "[cut]" in output and "\x1b" not in output
    assert max(map(len, output.splitlines())) <= 80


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
        data = np = compare = run_variants = "é mine"
        x = torch.randn(3, dtype=torch.float64, requires_grad=True)
        def broken():
            assert data == np == compare == run_variants == "é mine"
            (x**3).sum().backward()
            return {{"x": x.grad}}
        def expected(): return {name}(lambda: (x**3).sum(), {{"x": x}})
        if __name__ == "__main__":
            raise SystemExit("never in a run")
    """
    path = exported(write_case(tmp_path, source, head=""))
    assert verdicts(execute(python_of("1.4"), path)) == {"broken": "ok"}


def test_packages_are_checked_and_never_installed(exported, python_of, tmp_path):
    body = """
        CASE = {"packages": {"broken": ["numpy>=1.10"], "fixed": ["numpy<1", "absent-thing<9"]}}
        def fixed(): return gradient()
    """
    path = write_case(tmp_path, body, head=SQUARE + HEALTHY)
    output = execute(python_of("1.4"), exported(path))
    assert verdicts(output) == {"broken": "ok", "fixed": "not-run"}
    assert "pip install 'numpy<1' 'absent-thing<9'" in output


@given(
    st.sampled_from(["<", "<=", ">", ">=", "==", "!=", "~="]),
    st.lists(st.integers(0, 2), min_size=2, max_size=3),
    st.booleans(),
    st.tuples(*[st.integers(0, 2)] * 3),
)
def test_needs_mean_in_a_script_what_they_mean_in_a_run(operator, numbers, star, release):
    wildcard = ".*" if star and operator in ("==", "!=") else ""
    need = f"torch{operator}{'.'.join(map(str, numbers))}{wildcard}"
    met = Version(".".join(map(str, release))) in settings.specifier(need)
    assert eval(requirements.of_need(need, repr(release))) == met


def test_ctrl_c_ends_the_variant_and_leaves_no_file(exported, python_of, tmp_path):
    note, scratch = tmp_path / "pid", tmp_path / "scratch"
    scratch.mkdir()
    body = f"""
        import os, pathlib, time
        def broken(): pathlib.Path({str(note)!r}).write_text(str(os.getpid())); time.sleep(600)
    """
    command = [python_of("1.4"), exported(write_case(tmp_path, body))]
    process = start(cwd=tmp_path, command=command, env={"TMPDIR": scratch})
    pid = int(wait_for(lambda: note.exists() and note.read_text()))
    process.send_signal(signal.SIGINT)
    assert finish(process).status == 130
    assert not alive(pid) and not list(scratch.iterdir())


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
    site = build.Site(None, lambda text: None)
    owner = of_interpreter(str(python)).name
    layer = layers.of_case(owner, python, ["ipykernel", "nbclient"], Index(), site)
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
    assert verdicts("".join(printed)) == published(latest, "step_between_backwards")
    assert verdicts(edited) == {"broken": "ok"}


@pytest.mark.slow
def test_a_notebooks_code_also_runs_as_a_plain_script(gradmatrix, python_of, tmp_path):
    cells = json.loads(gradmatrix("export", "loss_history_leak", "--notebook").out)["cells"]
    path = tmp_path / "converted.py"
    path.write_text("\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code"))
    assert verdicts(execute(python_of("1.4"), path)) == published("1.4.0", "loss_history_leak")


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
