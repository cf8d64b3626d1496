"""The figures in docs/reference/compare.md: `compare.py noise|smallest|overhead`."""

from __future__ import annotations

import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import psutil

from gradmatrix.cli import invoke
from gradmatrix.cli.scripts import prepared
from gradmatrix.runner.isolation.guard import Guard
from gradmatrix.runner.request import Request
from gradmatrix.runner.scripts import UNTOUCHED, Script, launch
from gradmatrix.runner.supply import Interpreter
from gradmatrix.runner.targets import of_script
from gradmatrix.sizes import MB
from gradmatrix.tools.compare import runs
from gradmatrix.tools.compare.answer import Pass

HEALTHY = Path(__file__).resolve().parents[1] / "tests" / "scripts" / "compare" / "healthy"
STEPS, TIMEOUT = 5, 3600
Ready = tuple[Guard, list[Interpreter]]

# The fault: on the newer release, the gradient that reaches the encoder is too large by a share.
FAULT = """
def fault(module, inputs, output):
    output.register_hook(lambda gradient: gradient * (1 + {size}))


if torch.__version__.startswith("2"):
    model.core.encoder.register_forward_hook(fault)
"""


def interpreters() -> AbstractContextManager[Ready]:
    request = Request(torch="1.5,2.16", steps=STEPS, timeout=TIMEOUT)
    return prepared(request, of_script(request), [])


def plan_for(script: Path, ready: Ready, precision: str) -> runs.Plan:
    guard, found = ready
    old, new = (runs.Side(str(each.target), each, Script(str(script))) for each in found)
    return runs.Plan(guard, (old, new), 0, precision, lambda _: None)


def told(seen: Pass) -> str:
    return seen.verdict.value + ("" if seen.largest is None else f" {seen.largest:.1e}")


@click.group()
def benchmark() -> None:
    """Measure `gradmatrix compare` between torch 1.5 and 2.16."""


@benchmark.command()
@click.argument("names", nargs=-1)
@click.option("--seed", "seeds", type=int, multiple=True, default=range(5))
def noise(names: tuple[str, ...], seeds: tuple[int, ...]) -> None:
    """Healthy scripts, in each precision by itself: the verdict and the largest distance."""
    with interpreters() as ready:
        for name in names or ("resnet", "transformer", "gan", "recurrent"):
            for seed in seeds:
                plans = (plan_for(HEALTHY / f"{name}.py", ready, p) for p in ("float64", "float32"))
                seen = [runs.compare(replace(plan, seed=seed)).deciding for plan in plans]
                click.echo(
                    f"{name:<12} seed {seed}  float64 {told(seen[0])}  float32 {told(seen[1])}"
                )


@benchmark.command()
def smallest() -> None:
    """Faults of known size in the transformer, on either side of each precision's limit."""
    head, mark, tail = (HEALTHY / "transformer.py").read_text().partition("optimizer = ")
    sizes = {"float64": (1e-9, 3e-9, 1e-8), "float32": (3e-5, 1e-4, 3e-4, 1e-3)}
    with interpreters() as ready, tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "faulty.py")
        for precision, each in sizes.items():
            for size in each:
                script.write_text(head + FAULT.format(size=size) + mark + tail)
                answer = runs.compare(plan_for(script, ready, precision))
                click.echo(f"{precision}  fault {size:.0e}  {told(answer.deciding)}")


def cost(action: Callable[[], object], folder: Path) -> tuple[float, float, float]:
    """Seconds, the peak memory of any one child in MB, and the peak size of temporary files."""
    memory, disk, done = [0], [0], threading.Event()

    def sample() -> None:
        while not done.wait(0.1):
            with suppress(psutil.Error, OSError):
                family = psutil.Process().children(recursive=True)
                memory.extend(child.memory_info().rss for child in family)
                disk.append(sum(path.stat().st_size for path in folder.glob("*/*/*")))

    threading.Thread(target=sample).start()
    began = time.perf_counter()
    try:
        action()
    finally:
        done.set()
    return time.perf_counter() - began, max(memory) / MB, max(disk) / MB


def unrecorded(plan: runs.Plan) -> None:
    for side in plan.sides:
        launch(plan.guard, side.interpreter, side.script, UNTOUCHED, {})


@benchmark.command()
@click.option("--repeats", default=1, help="The median of this many is given.")
def overhead(repeats: int) -> None:
    """Against running the same steps once on each release. Use an idle machine."""
    with interpreters() as ready:
        for name, steps in (("resnet", STEPS), ("transformer", STEPS), ("transformer", 20)):
            plan = plan_for(HEALTHY / f"{name}.py", ready, "both")
            plan.guard.request = replace(plan.guard.request, steps=steps)
            actions: dict[str, Callable[[], object]] = {"plain": partial(unrecorded, plan)}
            for precision in ("float32", "both"):
                actions[precision] = partial(runs.compare, replace(plan, precision=precision))
            for label, action in actions.items():
                costs = zip(*(cost(action, plan.guard.shared) for _ in range(repeats)), strict=True)
                seconds, memory, disk = map(statistics.median, costs)
                click.echo(
                    f"{name:<12}{steps:>3} steps  {label:<8}{seconds:6.1f} s"
                    f"{memory:6.0f} MB of memory{disk:6.0f} MB of disk"
                )


if __name__ == "__main__":
    invoke(benchmark, "python benchmarks/compare.py")
