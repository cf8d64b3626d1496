"""Cases that take long stay out of the first run, and say what they need."""

import pytest

from gradmatrix.corpus import selection
from support import HEALTHY, ROOT, write_case

CORPUS = selection.select([])


def test_inductor_and_the_training_libraries_are_marked_slow():
    dear = [c for c in CORPUS if c.topic == "stacks" or c.id.startswith("inductor_")]
    assert dear and all(case.settings.slow for case in dear)


def test_the_whole_corpus_leaves_them_out_and_says_so(checkout, python_of):
    for path in checkout.folder.glob("cases/*/*.py"):
        if path.stem != "carried_loss":
            path.unlink()
    text = HEALTHY + 'CASE = {"slow": "it compiles"}'
    write_case(checkout.folder / "cases" / "graphs", text, name="dear")
    where = ("--python", python_of("1.4"), "--device", "cpu")

    def ran(*arguments):
        result = checkout.call("run", *arguments, *where, "--json")
        return {cell["case"] for cell in result.json["cells"]}, result.json["left_out"]

    assert ran() == ({"carried_loss"}, ["dear"])
    assert ran("--slow") == ran("graphs") == ({"carried_loss", "dear"}, [])
    assert "Left out 1 slow case: dear. Add --slow" in checkout.call("run", *where).out

    write_case(checkout.folder / "cases" / "graphs", HEALTHY + 'CASE = {"packages": ["no-such"]}')
    offline = {"UV_OFFLINE": "1"}
    result = checkout.call("run", *where, env=offline)
    assert result.status == 2 and "packages of mine could not be installed" in result.text
    assert checkout.call("run", *where, "--allow-unchecked", env=offline).status != 2


@pytest.mark.slow
def test_without_a_compiler_inductor_is_not_run(gradmatrix):
    case = next(case for case in CORPUS if case.id.startswith("inductor_"))
    where = ("--torch", "latest", "--device", "cpu", "--no-cache", "--json")
    result = gradmatrix("run", case.id, *where, env={"CXX": "no-such-compiler"})
    (cell,) = (cell for cell in result.json["cells"] if cell["variant"] == "broken")
    assert cell["verdict"] == "not-run" and "compiler" in cell["reason"]
    assert result.json["findings"] == []


@pytest.mark.slow
def test_the_candidates_for_a_gpu_are_right_or_skipped_on_the_cpu(gradmatrix):
    result = gradmatrix(
        "run", ROOT / "candidates", "--torch", "latest", "--device", "cpu", "--json"
    )
    cells = result.json["cells"]
    assert {cell["case"] for cell in cells} == {path.stem for path in ROOT.glob("candidates/*.py")}
    assert {cell["verdict"] for cell in cells} <= {"ok", "n/a"}
