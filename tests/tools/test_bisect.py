"""`bisect`: the search by itself, and the command on a local index of real releases."""

import math
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from gradmatrix.corpus import selection
from gradmatrix.tools.bisect.search import Search
from gradmatrix.tools.bisect.subjects import Seen, of_case
from gradmatrix.verdict import Verdict
from local_index import LocalIndex
from support import HEALTHY, call, write_case

LETTERS = {"o": Verdict.OK, "w": Verdict.WARNS, "S": Verdict.SILENT_WRONG, "R": Verdict.RAISES}

STEP_BETWEEN = """
import torch

def broken():
    actor, critic = (torch.tensor(v, requires_grad=True) for v in (2.0, 3.0))
    value = critic * actor
    (value - 5).pow(2).backward(retain_graph=True)
    torch.optim.SGD([critic], lr=0.25).step()
    return torch.autograd.grad(-value, actor)[0]

def expected():
    return -3.0
"""


def search(history, installed=(), published=()):
    """Each letter is a release's verdict, and `-` stands for one that cannot run it."""
    releases = [Version(f"1.{n}") for n in range(len(history))]
    seen = {
        torch: Seen(torch, {"broken": LETTERS[letter]} if letter in LETTERS else {})
        for torch, letter in zip(releases, history, strict=True)
    }
    known = {releases[n]: seen[releases[n]] for n in published}
    found = Search(known, lambda torch: torch.minor in installed, seen.get, lambda *_: None)
    same, changed, _ = found.run(releases)
    return same.torch.minor, changed and changed.torch.minor, [t.minor for t in found.tried]


@given(st.integers(1, 20), st.integers(1, 20), st.sets(st.integers(0, 39)))
def test_one_change_is_found_with_the_fewest_installs(before, after, installed):
    same, changed, tried = search("o" * before + "S" * after, installed)
    assert (same, changed) == (before - 1, before) and len(tried) == len(set(tried))
    ends = {0, before + after - 1}
    low, high = (
        f(n for n in installed | ends if side(n))
        for f, side in ((max, lambda n: n < before), (min, lambda n: n >= before))
    )
    assert len(set(tried) - installed - ends) <= math.ceil(math.log2(high - low))


@given(st.text("owSR-", max_size=20), st.sampled_from("oSR"))
def test_whatever_the_history_the_answer_is_two_neighbours_that_differ(history, last):
    history += last
    same, changed, _ = search("o" + history)
    if changed is None:
        assert last == "o"
    else:
        between = ("o" + history)[same : changed + 1]
        assert between[0] != between[-1] and set(between[1:-1]) <= {"-"}


@pytest.mark.parametrize(
    ("history", "published", "answer"),
    [
        ("oowwwwSS", (), (5, 6)),
        ("oowwwwww", (), (1, 2)),
        ("-----oSS", (), (5, 6)),
        ("ooo--SSS", (), (2, 5)),
        ("ooSSoooo", (), (7, None)),
        ("ooSSoooo", (3,), (1, 2)),
        ("oRRoooSS", range(8), (0, 1)),
    ],
)
def test_warnings_gaps_and_changes_that_are_taken_back(history, published, answer):
    same, changed, tried = search(history, published=published)
    assert (same, changed) == answer and not {*tried} & {*published}


def test_a_release_that_runs_only_the_fixes_does_not_count(tmp_path):
    published = of_case(selection.one("hardsigmoid_saturated"), "cpu", tmp_path).published
    oldest = published[min(published)]
    assert not oldest.verdicts and oldest.why_not


def test_a_variant_that_the_oldest_release_lacks_is_followed():
    later = [{}, {"broken_too": Verdict.OK}, {"broken_too": Verdict.SILENT_WRONG}]
    seen = [Seen(Version(f"1.{n}"), {"broken": Verdict.OK, **v}) for n, v in enumerate(later)]
    known = {each.torch: each for each in seen}
    found = Search(known, lambda _: False, known.get, lambda *_: None)
    assert found.run([*known])[:2] == (seen[1], seen[2])


@pytest.fixture
def index():
    with LocalIndex() as index:
        threading.Thread(target=index.serve_forever, args=(0.05,), daemon=True).start()
        yield index
        index.shutdown()


@pytest.fixture
def bisect(index, tmp_path):
    def bisect(*arguments):
        env = {"GRADMATRIX_HOME": tmp_path / "home", "GRADMATRIX_INDEX_URL": index.url}
        env |= {"CUDA_VISIBLE_DEVICES": "", "UV_PYTHON_DOWNLOADS": "never"}
        return call("bisect", *arguments, cwd=tmp_path, env=env)

    return bisect


@pytest.mark.slow
def test_it_goes_down_to_the_patch_and_then_to_the_day(index, bisect, python_of, tmp_path):
    for torch, torchvision in (("1.4.0", "0.5.0"), ("1.5.1", "0.6.1"), ("1.8.1", "0.9.1")):
        index.add_release(python_of(torch), torch, torchvision)
    index.add_renamed(python_of("1.5"), "1.5.0", "0.6.0")
    arguments = (write_case(tmp_path, STEP_BETWEEN, head=""), "--torch", "1.4..1.5", "--json")
    first = bisect(*arguments)
    assert (first.status, first.json["last_same"], first.json["first_changed"]) == (
        0,
        "1.4.0",
        "1.5.0",
    )
    assert first.json["tried"] == first.json["installed"] == ["1.5.1", "1.4.0", "1.5.0"]
    assert "silent-wrong -> raises" in first.text and "no nightly" in first.text
    issue = call("export", arguments[0], "--issue", cwd=tmp_path).out
    assert "silent-wrong on 1.4.0; raises on 1.5.0, 1.5.1" in issue

    days = [*range(20191220, 20191232), *range(20200101, 20200105)]
    for day in days:
        index.add_renamed(python_of("1.4" if day < 20191230 else "1.5"), f"1.5.0.dev{day}")
    found = bisect(*arguments, "--disk-budget", "200MB")
    ends = (found.json["last_same"], found.json["first_changed"])
    assert (found.status, *ends) == (0, "1.5.0.dev20191229", "1.5.0.dev20191230"), found.text
    assert len(found.json["installed"]) <= 5


def test_published_results_need_no_install(index, bisect):
    for word, ends in (
        ("step_between_backwards", ("1.4.0", "1.5.1")),
        ("F.layer_norm:third", ("1.9.1", "1.10.2")),
    ):
        result = bisect(word, "--json")
        assert (result.json["last_same"], result.json["first_changed"]) == ends
        assert (result.status, result.json["tried"], index.downloads) == (0, [], [])
        assert "the published results hold on this machine" in result.text


def test_a_patch_that_cannot_be_installed_leaves_the_answer_open(index, bisect):
    index.add("torch", "1.5.0", tag="cp38-cp38-win32")
    result = bisect("step_between_backwards", "--json")
    assert (result.status, result.json["tried"], result.json["first_changed"]) == (
        2,
        ["1.5.0"],
        "1.5.1",
    )
    assert "Torch 1.5.0 may matter, and was not measured" in result.json["unchecked"][0]


@pytest.mark.parametrize(
    ("source", "arguments", "said"),
    [
        (HEALTHY, ["mine.py", "--torch", "1.8"], "one range"),
        (HEALTHY, ["mine.py", "--torch", "1.8..1.5"], "from an older release to a newer"),
        (HEALTHY, ["mine.py", "--torch", "1.8..9"], "unknown torch release"),
        (HEALTHY, ["mine.py", "--device", "mps"], "cpu or cuda"),
        (HEALTHY, ["mine.py", "--torch", "1.4..1.5"], "nothing could be measured on torch 1.5.1"),
        (
            'CASE = {"needs": "torch>=2.0"}\n' + HEALTHY,
            ["mine.py", "--torch", "..1.8"],
            "fewer than two",
        ),
        ("def broken(:", ["mine.py"], "Mend the file"),
        (HEALTHY, ["two_losses"], "Name one"),
        (HEALTHY, ["torch.sin"], "no finding of the sweep fits"),
    ],
)
def test_bad_input_is_refused(bisect, tmp_path, source, arguments, said):
    write_case(tmp_path, source)
    result = bisect(*arguments)
    assert result.status == 2 and said in result.text
