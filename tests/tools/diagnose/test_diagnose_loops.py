"""The watcher on loops with known faults, on healthy ones, and on the corpus's fixes."""

import ast
import re
import runpy
from functools import cache

import pytest
from packaging.version import Version

from gradmatrix.corpus import selection
from support import ROOT

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "diagnose_corpus.py"))
LOOPS = ROOT / "tests" / "scripts" / "diagnose"
RELEASES = ("1.4", "1.8", "1.10", "1.13", "2.16")


def loops(path):
    functions = (n for n in ast.parse(path.read_text()).body if isinstance(n, ast.FunctionDef))
    return {function.name: function for function in functions if function.name[0] != "_"}


HEALTHY, FAULTY = (
    {name: path for path in sorted(LOOPS.glob(f"{kind}*.py")) for name in loops(path)}
    for kind in ("healthy", "faulty")
)
FAULTS = {name: function for path in set(FAULTY.values()) for name, function in loops(path).items()}


def faults(release):
    return [
        name
        for name, function in sorted(FAULTS.items())
        if Version(ast.get_docstring(function).split()[1]) <= Version(release)
    ]


def plain_and_watched(python, pairs):
    seen = BENCHMARK["sweep"](
        python, [(*pair, way) for pair in pairs for way in ("plain", "watch")]
    )
    return dict(zip(pairs, zip(seen[::2], seen[1::2], strict=True), strict=True))


@pytest.fixture(scope="module")
def runs(python_of):
    @cache
    def runs(release):
        pairs = [(FAULTY[name], name) for name in faults(release)]
        return plain_and_watched(python_of(release), pairs + [(p, n) for n, p in HEALTHY.items()])

    return runs


def assert_undisturbed(plain, watched):
    assert (watched["error"], watched["values"]) == (plain["error"], plain["values"])
    assert not [part for part in watched["unchecked"] if "failed" in part["what"]]


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), [(r, name) for r in RELEASES for name in faults(r)])
def test_a_fault_is_one_finding_with_its_lines(runs, release, name):
    plain, watched = runs(release)[FAULTY[name], name]
    assert_undisturbed(plain, watched)
    function, lines = FAULTS[name], FAULTY[name].read_text().split("\n")
    marked = {
        role: number
        for number in range(function.lineno, function.end_lineno + 1)
        for role in lines[number - 1].partition("  # ")[2].split()
    }
    (finding,) = watched["findings"]
    assert finding["cause"] == ast.get_docstring(function).split()[0]
    assert {role: finding[role] and finding[role]["line"] for role in marked} == marked
    assert finding["raised"] == bool(plain["error"])


@pytest.mark.slow
@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.parametrize("release", RELEASES)
def test_a_healthy_loop_has_no_finding_and_the_same_weights(runs, release, name):
    plain, watched = runs(release)[HEALTHY[name], name]
    assert plain["error"] is None
    assert_undisturbed(plain, watched)
    assert watched["findings"] == []


@pytest.mark.slow
def test_verify_finds_a_defect_in_torch_and_changes_no_number(python_of):
    (case,) = selection.select(["weight_norm_second_order"])
    tasks = [(case.path, "broken", way) for way in ("plain", "watch", "verify")]
    plain, watched, verified = BENCHMARK["sweep"](python_of("2.16"), tasks)
    assert_undisturbed(plain, verified)
    (finding,) = verified["findings"]
    assert watched["findings"] == [] and finding["kind"] == "wrong-gradient"
    assert "second derivative" in finding["detail"] and "# <-" in finding["at"]["source"]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.4", "2.16"])
def test_verify_has_no_finding_in_a_healthy_loop(python_of, runs, release):
    pairs = [(path, name) for name, path in HEALTHY.items()]
    seen = BENCHMARK["sweep"](python_of(release), [(*pair, "verify") for pair in pairs])
    for pair, verified in zip(pairs, seen, strict=True):
        assert_undisturbed(runs(release)[pair][0], verified)
        assert verified["findings"] == [], pair
    assert sum(each["verified"] for each in seen) > 100


@pytest.mark.slow
def test_no_fix_in_the_corpus_has_a_finding(python_of):
    fixed = BENCHMARK["runnable"](Version("2.16.0"), "fixed")
    tasks = [(case.path, variant, "verify") for case, variant in fixed]
    seen = BENCHMARK["sweep"](python_of("2.16"), tasks)
    assert len(seen) > 150
    for task, watched in zip(tasks, seen, strict=True):
        assert (watched["error"], watched["findings"]) == (None, []), task
        assert not re.search("failed: ", str(watched["unchecked"])), task


def test_the_benchmark_names_only_cases_that_exist():
    cases = {path.stem for path in selection.corpus_paths()}
    assert {case for labelled in BENCHMARK["KINDS"].values() for case in labelled} <= cases
