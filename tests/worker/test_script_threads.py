"""`diagnose` and `upgrade --script` follow a script onto its threads."""

import textwrap

import pytest

from support import call, tiered

HEAD = """\
import concurrent.futures, sys, threading
import torch
from torch import nn
torch.manual_seed(0)
sys.setswitchinterval(1e-5)
pool = concurrent.futures.ThreadPoolExecutor(2)
def model():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
def train(net, loss=lambda net, x: net(x).pow(2).mean()):
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(12):
        optimizer.zero_grad(); loss(net, torch.randn(4, 3)).backward(); optimizer.step()
def beside(*functions):
    threads = [threading.Thread(target=each) for each in functions]
    [each.start() for each in threads]; [each.join() for each in threads]
"""
FAULTY = {
    "not-finite": """
        bad = lambda net, x: (net(x) - 100).log().mean()  # <-
        beside(lambda: train(model(), bad))
    """,
    "saved-tensor-changed": """
        def loss(net, x):
            hidden = net(x) + 1; result = hidden.sin().mean()
            pool.submit(lambda: hidden.data.zero_()).result()  # <-
            return result
        train(model(), loss)
    """,
    # The pool runs none of the user's code, so the line that waits for it is named.
    "graph-cut": """
        def loss(net, x):
            hidden = pool.submit(torch.Tensor.detach, net[:2](x)).result()  # <-
            return net[2](hidden).pow(2).mean()
        train(model(), loss)
    """,
}
HEALTHY = {
    "replicas": "train(model(), lambda net, x: torch.cat([*pool.map(net, x.chunk(2))]).std())",
    "side-by-side": "beside(*[lambda net=model(): train(net) for _ in range(3)])",
    "closure": """
        net, x = model(), torch.randn(4, 3)
        optimizer = torch.optim.LBFGS(net.parameters(), 0.1, max_iter=2)
        def closure():
            optimizer.zero_grad(); loss = pool.submit(net, x).result().pow(2).mean()
            loss.backward(); return loss
        for _ in range(12): optimizer.step(closure)
    """,
}


@pytest.fixture
def on(python_of, tmp_path):
    def on(release, body, *arguments):
        (tmp_path / "train.py").write_text(HEAD + textwrap.dedent(body).strip() + "\n")
        return call(*arguments, "train.py", "--python", python_of(release), "--json", cwd=tmp_path)

    return on


@pytest.mark.parametrize("kind", FAULTY)
@pytest.mark.parametrize("release", tiered("1.4", "2.16"))
def test_a_fault_on_a_thread_is_found_at_its_line(on, release, kind):
    result = on(release, FAULTY[kind], "diagnose")
    (finding,) = result.json["findings"]
    assert (result.status, finding["kind"], result.json["unchecked"]) == (1, kind, [])
    assert "# <-" in finding["at"]["source"]


@pytest.mark.parametrize("shape", HEALTHY)
@pytest.mark.parametrize("release", tiered("1.4", "2.16"))
def test_healthy_training_on_threads_is_cleared(on, release, shape):
    result = on(release, HEALTHY[shape], "diagnose", "--verify")
    assert (result.status, result.json["notes"]) == (0, []), result.text
    assert result.json["verified"] >= 4


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.4", "2.16"])
@pytest.mark.parametrize(
    "applied",
    [
        "pool.submit(tied, net(x)).result()",
        # On 1.4, as on an accelerator, backward has a thread of its own.
        "checkpoint(tied, net(x), **{'use_reentrant': True} if hasattr(torch, 'func') else {})",
    ],
)
def test_upgrade_finds_a_call_that_changes_on_another_thread(on, release, applied):
    body = f"""
        from torch.utils.checkpoint import checkpoint
        tied = lambda h: torch.max(h, h.detach() * 1)  # <-
        train(model(), lambda net, x: {applied}.mean())
    """
    result = on(release, body, "upgrade", "1.4", "2.16", "--operator", "torch.neg", "--script")
    assert (result.status, result.json["unchecked"]) == (1, []), result.text
    assert [each["operator"] for each in result.json["calls"]] == ["torch.max"]


@pytest.mark.parametrize("release", tiered("1.4", "2.16"))
def test_verify_checks_the_calls_inside_a_reentrant_checkpoint(on, release):
    body = """
        from torch.utils.checkpoint import checkpoint
        options = {"use_reentrant": True} if hasattr(torch, "func") else {}
        train(model(), lambda net, x: checkpoint(lambda h: %s, net(x), **options).mean())
    """
    few, more = (on(release, body % f, "diagnose", "--verify") for f in ("-h", "-h.sin().exp()"))
    assert (few.status, more.status) == (0, 0)
    assert more.json["verified"] >= few.json["verified"] + 2
