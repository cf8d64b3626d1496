"""The rules by which `upgrade --script` judges what it saw, with no script run."""

from types import SimpleNamespace

from gradmatrix.results.changes import Group
from gradmatrix.runner.replays import Answer
from gradmatrix.runner.scripts import Ending, Outcome
from gradmatrix.runner.sketches import Sketch
from gradmatrix.scan.project import Place, Scan
from gradmatrix.tools.upgrade.script.judge import judge
from gradmatrix.tools.upgrade.script.known import settled
from gradmatrix.tools.upgrade.script.start import tried


def test_a_nan_on_one_side_counts_although_the_call_is_random():
    def answer(broken):
        made = [Sketch(1, 1.0, broken, bytes(8))]
        return Answer(0, "done", epsilon=1e-7, outputs=made, gradients=made, random=True)

    found = judge(answer(0), answer(1))
    assert found and (found.group, found.finite) == (Group.NOW_WRONG, (True, False))
    assert judge(answer(1), answer(2)) is None


def still_open(case, scanned, ran):
    """Whether the scan's hit is left, once the script has run that line."""
    scan = Scan({case: [Place(str(scanned), None, 1, "")]}, {}, 1, [], {case})
    check = SimpleNamespace(not_replayed=[], recording=SimpleNamespace(ran={str(ran): {1}}))
    return case in settled(scan, check, []).hits


def test_a_replay_settles_no_case_of_an_optimizer_or_a_hook(tmp_path):
    file = tmp_path / "train.py"
    assert not still_open("clamp_at_bound", file, file)
    assert still_open("amsgrad_foreach_forgets_maximum", file, file)
    assert still_open("hooks_lstm_strides", file, file)


def test_a_project_is_settled_by_whatever_path_it_is_named(tmp_path):
    assert not still_open("clamp_at_bound", tmp_path / "src/../train.py", tmp_path / "train.py")


def test_a_start_that_ends_early_is_not_checked():
    def start(ending, backwards):
        new, recorded = Outcome(ending, backwards, backwards), Outcome(Ending.STOPPED, 3, 3)
        return tried("2.8.0", lambda: new, lambda: recorded, recorded, None)

    assert "after 1 of the 3 backward calls" in start(Ending.FINISHED, 1).unchecked.what
    assert not start(Ending.FINISHED, 3).unchecked and not start(Ending.STOPPED, 2).unchecked
