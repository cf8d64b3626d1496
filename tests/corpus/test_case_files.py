"""Files as users write them, and faulty ones."""

import codecs

import pytest

from gradmatrix.corpus import selection
from gradmatrix.corpus.case import read
from gradmatrix.errors import GradmatrixError
from support import HEALTHY, SQUARE, write_case

SOURCE = f'"""Größe."""\n{SQUARE}\ndef broken():\n    raise ValueError("é")\n'
SAVED = {
    "plain": SOURCE.encode(),
    "crlf": SOURCE.replace("\n", "\r\n").encode(),
    "cr": SOURCE.replace("\n", "\r").encode(),
    "bom": codecs.BOM_UTF8 + SOURCE.replace("\n", "\r\n").encode(),
    "utf16": SOURCE.replace("\n", "\r\n").encode("utf-16"),
}


def test_encodings_line_endings_and_folder_names_change_nothing(run, tmp_path):
    folder = tmp_path / "my bugs [ü] $x; 'q'"
    folder.mkdir()
    for name, content in SAVED.items():
        (folder / f"{name} (1).py").write_bytes(content)
    (folder / "copy.py").write_text("raise SystemExit('shadows the standard library')")
    result = run(folder)
    assert result.status == 0
    assert len({record["hash"] for record in result.json["cases"].values()}) == 1
    raised = [cell["observation"]["exception"] for cell in result.json["cells"]]
    assert [(one["message"], one["line"]) for one in raised] == [("é", SOURCE.count("\n"))] * 5


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:\n", "line 1"),
        ("", "no function `broken`"),
        ("def broken(): pass", "no function `expected`"),
        ("def broken(): pass\ndef fixed2(): pass", "Name it `fixed_2`"),
        ("CASE = {'raise': []}", "Did you mean raises"),
        ("CASE = {'kind': 'bug'}", "mistake, defect, convention"),
        ("CASE = dict(kind='defect')", "literal"),
        ("CASE = ['defect']", "must be a dict"),
        ("CASE = {'rtol': 'small'}", "rtol"),
        ("CASE = {'raises': ['(']}", "regular expression"),
        ("CASE = {'needs': 'new'}", "torch>=1.8"),
        ("CASE = {'needs': {'brokn': '>=2'}}", "Did you mean broken"),
        ("CASE = {'packages': ['--index-url x']}", "name==1.0"),
        ("CASE = {'packages': ['torch==2.0']}", "cannot pin torch"),
    ],
)
def test_a_faulty_file_names_its_fault(tmp_path, source, cause):
    head = SQUARE + HEALTHY if source.startswith("CASE") else ""
    assert cause in read(write_case(tmp_path, source, head=head)).problem


def test_a_file_in_another_encoding_is_not_guessed_at(tmp_path):
    (tmp_path / "old.py").write_bytes(SOURCE.encode("cp1252"))
    assert "Save it as UTF-8" in read(tmp_path / "old.py").problem


def test_only_functions_are_variants(tmp_path):
    body = "fixed_noise = torch.ones(1)\ndef fixed(): pass\ndef broken(): pass\nfixed_too = fixed"
    assert list(read(write_case(tmp_path, body)).variants) == ["broken", "fixed", "fixed_too"]


def test_a_function_that_another_one_made_is_a_variant(tmp_path):
    body = (
        "def make(flag):\n    def variant(): pass\n    return variant\n"
        "def noise(): return torch.ones(1)\n"
        "broken = make(False)\nfixed = make(True)\nfixed_noise = noise()\n"
        "broken_compiled = torch.compile(fixed)\nfixed_helper = torch.compile(noise)"
    )
    assert list(read(write_case(tmp_path, body)).variants) == ["broken", "broken_compiled", "fixed"]


def test_faulty_files_do_not_stop_the_rest(run, tmp_path):
    write_case(tmp_path / "cases", name="good")
    write_case(tmp_path / "cases", "def broken(:", name="syntax")
    write_case(tmp_path / "cases", f"import absent_module\n{HEALTHY}", name="imports")
    result = run(tmp_path / "cases")
    verdicts = {cell["case"]: cell["verdict"] for cell in result.json["cells"]}
    assert verdicts == {"good": "ok", "imports": "error", "syntax": "error"}
    assert result.status == 1
    assert "No module named 'absent_module'" in result.out


def test_two_files_cannot_share_an_id(tmp_path):
    paths = [str(write_case(tmp_path / folder)) for folder in "ab"]
    with pytest.raises(GradmatrixError, match="both have the id 'mine'"):
        selection.select(paths)


def test_a_users_file_is_not_held_to_the_corpus_case_of_its_name(run, tmp_path):
    result = run(write_case(tmp_path, name="step_between_backwards"))
    assert (result.status, result.verdicts) == (0, {"broken": "ok"})


def test_new_writes_a_case_that_runs_and_overwrites_nothing(gradmatrix, run, tmp_path):
    assert gradmatrix("new", "my_bug").status == 0
    assert run("my_bug.py").verdicts == {"broken": "silent-wrong", "fixed": "ok"}
    (tmp_path / "my_bug.py").write_text("my work")
    for taken in ("my_bug", "step_between_backwards", "../outside"):
        assert gradmatrix("new", taken).status == 2
    assert (tmp_path / "my_bug.py").read_text() == "my work"


def test_a_file_that_declares_its_encoding_is_read_in_it(tmp_path):
    (tmp_path / "old.py").write_bytes(f"# -*- coding: cp1252 -*-\n{SOURCE}".encode("cp1252"))
    assert read(tmp_path / "old.py").title == "Größe."


def test_a_case_can_spawn_a_process_that_runs_one_of_its_functions(run, tmp_path):
    source = """
import multiprocessing

def answer(): return [2.0]
def expected(): return [2.0]

def broken():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(answer).get(30)
"""
    assert run(write_case(tmp_path, "", head=source)).verdicts == {"broken": "ok"}
