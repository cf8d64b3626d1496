"""What `runner.compiled` makes of the traces of a script's runs. Needs no torch."""

from array import array
from base64 import b64encode

import pytest

from gradmatrix.runner.compiled import beyond_graphs
from gradmatrix.runner.scripts import Ending, Outcome
from gradmatrix.worker.compiled.account import Stage, Way


def event(kind, value):
    sums = b64encode(array("d", [value]).tobytes()).decode()
    sketch = {"size": 1, "norm": abs(value), "broken": 0, "sums": sums}
    return {"kind": kind, "lines": [["train.py", 1]], "tensors": {"0": sketch}}


def run(*steps, **fields):
    """Each step is a loss and its gradient."""
    events = [each for step in steps for each in map(event, ("call", "backward"), step)]
    return Outcome(Ending.STOPPED, report={"compiled": dict(called=True, events=events, **fields)})


def stages(compiled, eager):
    """The run with Dynamo's graphs left uncompiled gives what the compiled one gave."""
    found = beyond_graphs(
        compiled, lambda: eager, lambda given: eager if given["way"] is Way.EAGER else compiled
    )
    assert not found.unchecked
    return [each.stage for each in found.differences]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(1.0005, 2.0), (1.0, 1.0)], [Stage.DYNAMO]),
        # What has drifted apart in one step says nothing of the next.
        ([(1.0005, 1.0005), (1.5, 2.0)], []),
    ],
)
def test_a_loss_that_hardly_differs_does_not_excuse_its_gradient(steps, expected):
    assert stages(run(*steps), run((1.0, 1.0), (1.0, 1.0))) == expected


def test_a_fault_in_one_graph_does_not_hide_a_fault_of_dynamos():
    known = {"stage": "backend", "share": 0.5, "what": "", "call": []}
    assert stages(run((1.0, 2.0), differences=[known]), run((1.0, 1.0))) == [Stage.DYNAMO]
