import pytest

from support import write_case

KIT = """
import torch
from gradmatrix import kit

class WrongSlope(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, gradient: gradient * 2.002)

def of(method, function, dtype=torch.float64):
    x = torch.tensor([1.0, 2.0], dtype=dtype, requires_grad=True)
    return method(lambda: function(x).sum(), {"x": x})

def expected(): return {"x": [2.0, 4.0]}
def fixed(): return of(kit.finite_differences, lambda x: x * x)
def fixed_twin(): return of(kit.checked_autograd, lambda x: x * x)
def broken(): return of(kit.checked_autograd, WrongSlope.apply)
def broken_single(): return of(kit.finite_differences, torch.sin, torch.float32)
"""


def test_references_check_themselves(run, tmp_path):
    result = run(write_case(tmp_path, KIT, head=""))
    assert result.verdicts == {
        "broken": "raises",
        "broken_single": "raises",
        "fixed": "ok",
        "fixed_twin": "ok",
    }
    assert "finite differences" in result.cells["broken"]["observation"]["exception"]["message"]


@pytest.mark.slow
def test_data_and_weights_are_the_same_on_every_release(run_on, tmp_path):
    body = """
    from gradmatrix import kit
    def broken(): return {"x": kit.seeded(torch.nn.Linear(3, 2))(kit.data(3))}
    """
    old, new = run_on("1.4,latest", write_case(tmp_path, body)).json["cells"]
    assert old["observation"]["tensors"] == new["observation"]["tensors"]
