"""`gradmatrix explain`, on tracebacks that real torch prints."""

import json
import re
import subprocess
import textwrap
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from failing_scripts import HEAD, RUNNER, SCRIPTS
from gradmatrix import results
from gradmatrix.corpus import selection
from gradmatrix.explain import messages, paste, ranking
from gradmatrix.releases import build
from gradmatrix.releases.uv import Index
from gradmatrix.runner.targets import of_interpreter, variables
from support import COMMAND, call

# Where a script lacks its API, or does not fail.
NOT_ON = {
    "1.5": ("hook_", "resnet_", "mobilenet_", "checkpoint_", "leaf_"),
    "1.10": ("checkpoint_",),
    "2.16": ("batchnorm_",),
}
MANGLED = {
    "as printed": lambda text: text,
    "split mid-word": lambda text: re.sub(r"(.{37})(?=.)", "\\1\n", text),
    "wrapped": lambda text: "\n".join(textwrap.fill(line, 50) for line in text.split("\n")),
    "on one line": lambda text: text.replace("\n", " "),
    "coloured": lambda text: re.sub(r"(\w+)", "\x1b[0;31m\\1\x1b[0m", text),
    "of one rank": lambda text: textwrap.indent(text, "(Worker pid=12) ").replace("\n", "\r\n"),
    "quoted": lambda text: textwrap.indent(textwrap.fill(text, 70), "> "),
    "from a web page": lambda text: text.replace("'", "\u2019").replace(" ", "&nbsp;"),
    "in a JSON log": lambda text: json.dumps({"stderr": text}),
}


@cache
def knowledge():
    cases = {case.id: case for case in selection.select([])}
    return cases, messages.recorded(results.published(), cases)


def ranked(text):
    return [match.case.id for match in ranking.rank(paste.read(text), *knowledge())]


@pytest.fixture(scope="module")
def tracebacks(python_of, tmp_path_factory):
    @cache
    def tracebacks(release):
        names = [name for name in SCRIPTS if not name.startswith(NOT_ON[release])]
        folders = [tmp_path_factory.mktemp("script") for _ in names]
        for name, folder in zip(names, folders, strict=True):
            (folder / "main.py").write_text(HEAD + SCRIPTS[name])
        command = [python_of(release), "-c", RUNNER, *folders]
        subprocess.run(command, env=variables(managed=True), check=True, timeout=600)
        found = {n: (f / "stderr").read_text() for n, f in zip(names, folders, strict=True)}
        assert [name for name, text in found.items() if not text] == []
        return found

    return tracebacks


@pytest.mark.parametrize("how", MANGLED)
@pytest.mark.parametrize("release", NOT_ON)
def test_the_cause_comes_first_and_unrelated_errors_get_nothing(tracebacks, release, how):
    texts = tracebacks(release)
    found = {name: [*ranked(MANGLED[how](text)), "none"][0] for name, text in texts.items()}
    assert found == {name: name.partition(".")[0] for name in texts}


def test_every_recorded_message_leads_to_its_case():
    _, known = knowledge()
    assert len(known) > 100
    assert [(each.case, each.text) for each in known if each.case not in ranked(each.text)] == []


def test_cases_that_share_a_message_say_how_to_tell_them_apart():
    cases, known = knowledge()
    shared = (found for text in {each.text for each in known} if len(found := ranked(text)) > 1)
    assert {name for found in shared for name in found if not cases[name].settings.tell} == set()


def test_with_no_clue_the_common_causes_come_first():
    cases, _ = knowledge()
    found = ranked("modified by an inplace operation")
    assert found[0] == "step_between_backwards" and len(found) > 10
    assert [cases[name].settings.common for name in found[:2]] == [3, 3]


def test_a_real_notebook_traceback(gradmatrix, python_of, tmp_path):
    python = python_of("2.16")
    site, owner = build.Site(None, lambda text: None), of_interpreter(str(python)).name
    layer = build.layer(owner, python, ["ipykernel", "nbclient"], Index(), site)
    runner = (
        "import sys, nbclient, nbformat; from nbformat.v4 import new_notebook, new_code_cell; "
        "n = new_notebook(cells=list(map(new_code_cell, sys.argv[1:]))); "
        "nbclient.execute(n, allow_errors=True); nbformat.write(n, 'failed.ipynb')"
    )
    names = ["step_between_backwards", "hook_before_inplace_relu", "none.matmul"]
    sources = [HEAD + SCRIPTS[name] for name in names]
    folders = dict.fromkeys(("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"), tmp_path)
    call(
        "-c", runner, *sources, cwd=tmp_path, command=[python], env={"PYTHONPATH": layer, **folders}
    )
    notebook = json.loads((tmp_path / "failed.ipynb").read_text())
    for name, cell in zip(names, notebook["cells"], strict=True):
        text = "\n".join(cell["outputs"][-1]["traceback"])
        assert "\x1b[" in text
        (tmp_path / "one.ipynb").write_text(json.dumps({"cells": [cell]}, indent=1))
        for word in (text, re.sub(r"\x1b\[[\d;]*m", "", text), "one.ipynb"):
            matches = gradmatrix("explain", "--json", word).json["matches"]
            assert [*(match["case"] for match in matches), "none"][0] == name.partition(".")[0]


def test_the_answer_has_fixes_traps_and_releases(gradmatrix, tracebacks):
    result = gradmatrix("explain", tracebacks("1.5")["step_between_backwards"])
    assert result.status == 0
    for part in (
        "1. step_between_backwards",
        "Yours if: Two losses share one forward pass",
        '"actor_loss"',
        "Measured: 1.4 silent-wrong, 1.5-2.16 raises",
        "`backward(inputs=...)`. (right on 1.8-2.16; needs torch>=1.8)",
        "each loss trains both nets. (1.4-2.16 silent-wrong)",
        "gradmatrix show step_between_backwards",
    ):
        assert part.replace("2.16", latest()) in result.text
    assert max(map(len, result.out.splitlines())) <= 80


def latest():
    return max((s.torch for s in results.published() if s.device == "cpu"), key=Version).rpartition(
        "."
    )[0]


def test_a_freed_recurrent_graph_ranks_above_a_carried_loss(gradmatrix, tracebacks):
    text = tracebacks("2.16")["rnn_hidden_not_detached.freed"]
    first, second, *_ = gradmatrix("explain", text, "--json").json["matches"]
    assert first["case"] == "rnn_hidden_not_detached" and "a second time" in first["message"]
    assert second["case"] == "carried_loss" and "a second time" in second["message"]


def test_a_match_by_a_clue_alone_says_so(gradmatrix, tracebacks):
    text = tracebacks("2.16")["clamp_guards_sqrt"]
    first, *_ = gradmatrix("explain", text, "--json").json["matches"]
    assert (first["case"], first["message"]) == ("clamp_guards_sqrt", None)
    assert "not measured with your message" in gradmatrix("explain", text).text


def test_argument_words_file_and_stdin_agree(gradmatrix, tracebacks, tmp_path):
    text = tracebacks("1.5")["chunk_inplace"]
    wanted = gradmatrix("explain", "--json", text).json
    assert wanted["matches"][0]["case"] == "chunk_inplace"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "error.log").write_text(text, encoding, newline="\r\n")
        assert gradmatrix("explain", "--json", "error.log").json == wanted
    for dash in ([], ["-"]):
        command = [*COMMAND, "explain", "--json", *dash]
        done = subprocess.run(command, input=text.encode() + b"\xff", capture_output=True)
        assert json.loads(done.stdout) == wanted
    words = gradmatrix("explain", "--json", *text.splitlines()[-1].split()).json
    assert words["matches"][0]["case"] == "chunk_inplace"


def test_an_error_in_a_huge_log_is_found(gradmatrix, tracebacks, tmp_path):
    filler = "".join(f"step {n} loss 0.5 UserWarning: slow disk {n}\n" for n in range(200_000))
    (tmp_path / "job.out").write_text(filler + tracebacks("1.5")["carried_loss"] + filler)
    result = gradmatrix("explain", "job.out", "--json")
    assert result.json["matches"][0]["case"] == "carried_loss"
    assert result.json["cut"] and "cut" in result.err


@pytest.mark.parametrize(
    "text",
    [
        "hello",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "Segmentation fault (core dumped)",
        'RuntimeError: ready INTERNAL ASSERT FAILED at "x.cpp":8, please report a bug to PyTorch.',
        "my critic and my lstm have a gradient hook",
    ],
)
def test_unrelated_text_gets_no_match(gradmatrix, text):
    result = gradmatrix("explain", text)
    assert result.status == 0 and result.out.startswith("no match")
    assert gradmatrix("explain", text, "--json").json["matches"] == []


@given(st.text())
def test_any_text_can_be_read(text):
    assert paste.read(text).readings


def test_control_characters_in_a_paste_do_not_reach_the_terminal(gradmatrix):
    text = "y[:, \x07\x1b]0;title\x9b] = 1\nRuntimeError: modified by an inplace operation"
    out = gradmatrix("explain", "--all", text).out
    assert "slice_assign_softplus" in out and not re.search("[\x07\x1b\x9b]", out)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [([], "nothing to explain"), ([" "], "nothing to explain"), (["gone.log"], "no file gone.log")],
)
def test_bad_input_is_refused(gradmatrix, arguments, said):
    result = gradmatrix("explain", *arguments)
    assert result.status == 2 and said in result.err
