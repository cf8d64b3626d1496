"""The rules by which `upgrade --script` judges what it saw, with no script run."""

from gradmatrix.results.changes import Group
from gradmatrix.runner.replays import Answer
from gradmatrix.runner.sketches import Sketch
from gradmatrix.tools.upgrade.script.judge import judge


def test_a_nan_on_one_side_counts_although_the_call_is_random():
    def answer(broken):
        made = [Sketch(1, 1.0, broken, bytes(8))]
        return Answer(0, "done", epsilon=1e-7, outputs=made, gradients=made, random=True)

    found = judge(answer(0), answer(1))
    assert found and (found.group, found.finite) == (Group.NOW_WRONG, (True, False))
    assert judge(answer(1), answer(2)) is None
