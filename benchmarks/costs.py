"""`nox -s bench`: run `fixes/` under pytest-benchmark in each release, and report ratios."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import click

from gradmatrix.cli import invoke, options, output
from gradmatrix.cli.output import DEFAULT_OUT
from gradmatrix.corpus import selection
from gradmatrix.errors import GradmatrixError
from gradmatrix.files import write_atomically
from gradmatrix.locations import PACKAGE, REPORTS
from gradmatrix.releases import layers
from gradmatrix.releases.build import Site
from gradmatrix.report import cost_page
from gradmatrix.results import FORMAT, costs
from gradmatrix.results.costs import Cost, Costs
from gradmatrix.runner import gpu, targets
from gradmatrix.runner.request import Request
from gradmatrix.runner.supply import ready
from gradmatrix.tools.publish import finish

SUITE = Path(__file__).parent / "fixes" / "bench_fixes.py"
PACKAGES = ("pytest", "pytest-benchmark")
EXACT_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "0"}
"""glibc then maps each tensor by itself, and gives it back when it is freed. That is slow."""
STEADY_TIME = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
"""It then keeps all freed memory, so that a round does not depend on what ran before it."""


def benchmark(python: Path, test: str, variables: dict[str, str]) -> Any:
    with tempfile.TemporaryDirectory() as name:
        record = Path(name) / "record.json"
        command: list[str | Path] = [python, "-m", "pytest", f"{SUITE}::{test}", "-c", os.devnull]
        command += ["--rootdir", SUITE.parent, "-p", "no:cacheprovider", "-p", "no:gradmatrix"]
        command += ["-q", "--disable-warnings", "--benchmark-quiet", f"--benchmark-json={record}"]
        if variables["BENCH_DEVICE"] == "cpu":
            command += ["--benchmark-timer=time.process_time"]
        if subprocess.run(command, env=variables, cwd=name, stdout=2).returncode:
            raise GradmatrixError("a fix failed, as pytest says above, so no cost is reported.")
        return json.loads(record.read_text(encoding="utf-8"))


def ratios(checked: list[Any], timed: list[Any]) -> Iterator[Cost]:
    rounds = defaultdict(list)
    for row in timed:
        rounds[row["extra_info"]["family"], row["extra_info"]["name"]].append(row["stats"]["min"])
    for family, group in groupby((row["extra_info"] for row in checked), itemgetter("family")):
        rows = list(group)
        fixes = [row for row in rows if row["is_fix"]]
        if not fixes:
            continue
        fastest, baseline = min((min(rounds[family, row["name"]]), row["name"]) for row in fixes)
        smallest = min(row["peak"] or 0 for row in fixes)
        for row in rows:
            seconds = rounds[family, row["name"]]
            low, median, high = (
                statistics.quantiles(seconds, method="inclusive") if seconds[1:] else seconds * 3
            )
            yield Cost(
                family,
                row["name"],
                baseline,
                round(min(seconds), 4),
                round((high - low) / median, 3),
                round(min(seconds) / fastest, 3),
                row["peak"] if smallest else None,
                round(row["peak"] / smallest, 3) if smallest else None,
                tuple(row["variants"]),
                row["is_fix"],
            )


@click.command()
@options.placing
@click.option("--rounds", type=click.IntRange(1), default=7, show_default=True)
@click.option("--out", type=Path, default=DEFAULT_OUT, show_default=True)
@click.option("--publish", is_flag=True, help="Write to reports/ instead.")
def bench(rounds: int, out: Path, publish: bool, **given: Any) -> int:
    """Measure what competing fixes cost. By default on the five releases of `gradmatrix run`."""
    request = Request(**given)
    gpus = gpu.visible()
    if "cuda" in request.devices and not gpus:
        raise GradmatrixError(f"{gpu.NO_GPU}.")
    chosen, complete = options.matrix_targets(request)
    folder = REPORTS if publish else out
    for target in chosen:
        with ExitStack() as stack:
            with output.progress() as progress:
                interpreter = stack.enter_context(ready(target, request, progress))
                site = Site(request.disk_budget, partial(progress.status, "Packages"))
                layer = layers.of_case(
                    target.name, interpreter.python, PACKAGES, request.index, site
                )
            variables = targets.variables(managed=not isinstance(target.source, Path))
            path = (str(layer), str(PACKAGE.parent), variables.get("PYTHONPATH"))
            variables |= {"PYTHONPATH": os.pathsep.join(filter(None, path))}
            for device in request.devices:
                variables |= {"BENCH_DEVICE": device, "BENCH_ROUNDS": str(rounds)}
                python = interpreter.python
                checked = benchmark(python, "test_gradient_and_memory", variables | EXACT_MEMORY)
                record = benchmark(python, "test_one_round", variables | STEADY_TIME)
                cpu = record["machine_info"]["cpu"].get("brand_raw", "an unknown CPU")
                hardware = gpus.names[0] if gpus and device == "cuda" else cpu
                found = list(ratios(checked["benchmarks"], record["benchmarks"]))
                costs.write(folder, Costs(FORMAT, str(target), device, hardware, rounds, found))
    if chosen:
        text = cost_page.render(costs.read(folder))
        write_atomically(folder / "costs.md", text)
        click.echo(text)
        if publish:
            with output.progress() as progress:
                finish(selection.select([]), request, progress)
    return 0 if complete else 2


if __name__ == "__main__":
    invoke(bench, "nox -s bench --")
