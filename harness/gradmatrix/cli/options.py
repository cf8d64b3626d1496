"""Options that several commands share. Their values make a `Request`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gradmatrix.cli.output import DEFAULT_OUT, complain
from gradmatrix.errors import did_you_mean
from gradmatrix.results import DEVICES
from gradmatrix.runner import targets
from gradmatrix.runner.request import Request
from gradmatrix.runner.targets import Target
from gradmatrix.sizes import format_size, parse_size
from gradmatrix.worker.accelerators import ACCELERATORS, KNOWN
from gradmatrix.worker.isolation.plan import COPY, NONE, OVERLAY
from gradmatrix.worker.modes.table import NAMES as MODES

F = TypeVar("F", bound=Callable[..., Any])


def size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else parse_size(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def positive_seconds(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise click.BadParameter("it must be a positive number of seconds")
    return seconds


def _device_name(word: str) -> str:
    """Whether torch has such a device is known only once that torch runs."""
    kind, colon, _ = word.strip().lower().partition(":")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,30}", kind) or kind == "gpu":
        raise click.BadParameter(f"{word[:40]!r} is not a device, such as {', '.join(KNOWN)}.")
    if colon:
        variable = kind in ACCELERATORS and ACCELERATORS[kind].chosen_by
        hint = f" {variable} chooses among GPUs." if variable else ""
        raise click.BadParameter(f"{word[:40]!r} has an index. Give {kind} alone.{hint}")
    return kind


def one_device(_: click.Context, __: click.Parameter, word: str) -> str:
    return _device_name(word)


def _any_devices(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(sorted(set(map(_device_name, text.split(",")))))


def _modes(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, ...]:
    words = [] if text is None else [word.strip().lower() for word in text.split(",")]
    if unknown := [word[:40] for word in words if word not in (*MODES, "all")]:
        raise click.BadParameter(
            f"{unknown[0]!r} is not a mode.{did_you_mean(unknown[0], MODES)} "
            f"The modes are {', '.join(MODES)} and all."
        )
    return tuple(name for name in MODES if name in words or "all" in words)


def modes(said: str) -> Callable[[F], F]:
    listed = f"{said} They are {', '.join(MODES)}, or all."
    return click.option("--mode", "named_modes", metavar="MODE,...", callback=_modes, help=listed)


def _devices(c: click.Context, p: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    found = _any_devices(c, p, text)
    if not set(found or ()) <= set(DEVICES):
        raise click.BadParameter(
            f"{text!r} is not cpu, cuda or cpu,cuda, on which the cases run. "
            "`gradmatrix sweep` takes other devices."
        )
    return found


def _joined(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> str | None:
    return ",".join(texts) if texts else None


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
brief = click.option("--brief", is_flag=True, help="Verdicts only, without the evidence.")
junit = click.option(
    "--junit", type=click.Path(dir_okay=False, path_type=Path), help="Also write JUnit XML here."
)
torch = click.option(
    "--torch",
    metavar="RELEASES",
    multiple=True,
    callback=_joined,
    help="A comma list of 1.8.1, 1.8, 1.13..2.4, latest, newest (on the index) and all.",
)
device = click.option("--device", metavar="LIST", callback=_devices, help="cpu, cuda or cpu,cuda.")
any_device = click.option(
    "--device",
    metavar="LIST",
    callback=_any_devices,
    help="A comma list of cpu, cuda, mps, xpu or any other device that torch has.",
)
index_url = click.option(
    "--index-url", metavar="URL", envvar="GRADMATRIX_INDEX_URL", help="Use this index, not PyPI."
)
installing = together(
    index_url,
    click.option(
        "--torch-backend",
        metavar="NAME",
        envvar="GRADMATRIX_TORCH_BACKEND",
        help="Take torch from PyTorch's own index: cpu (far smaller), cu128, auto...",
    ),
    click.option(
        "--disk-budget",
        metavar="SIZE",
        envvar="GRADMATRIX_DISK_BUDGET",
        callback=size,
        help="Evict environments to stay under this. [default: 30GB, or what the disk has]",
    ),
)
guarding = together(
    click.option(
        "--isolation",
        type=click.Choice([OVERLAY, COPY, NONE]),
        envvar="GRADMATRIX_ISOLATION",
        help="Insist on one way of guarding your files from a script. With none, its writes are "
        "real. [default: overlay, or else copy]",
    ),
    click.option(
        "--allow-network", is_flag=True, help="Let a script reach other hosts and services."
    ),
)
_python = click.option(
    "--python", metavar="PATH", multiple=True, help="An interpreter that has torch. Repeatable."
)
placing = together(torch, _python, device, installing)


def limits_of(unit: str, timeout: float) -> Callable[[F], F]:
    return together(
        click.option(
            "--timeout",
            default=timeout,
            callback=positive_seconds,
            show_default=True,
            help=f"Seconds per {unit}.",
        ),
        click.option(
            "--memory",
            metavar="SIZE",
            default=format_size(Request.memory),
            callback=size,
            show_default=True,
            help=f"What a {unit} may allocate.",
        ),
        click.option(
            "--jobs",
            "-j",
            type=click.IntRange(1),
            help=f"{unit.title()}s at once. [default: cores]",
        ),
        click.option(
            "--gpu-jobs",
            type=click.IntRange(1),
            default=Request.gpu_jobs,
            show_default=True,
            help=f"{unit.title()}s on the GPU at once.",
        ),
        click.option(
            "--threads",
            type=click.IntRange(1),
            default=Request.threads,
            show_default=True,
            help=f"torch threads in each {unit}.",
        ),
        click.option(
            "--spawn",
            is_flag=True,
            envvar="GRADMATRIX_SPAWN",
            help="Start new interpreters and do not fork, as on macOS and Windows.",
        ),
        click.option("--no-cache", is_flag=True, help="Measure again what is cached."),
    )


def measuring_of(unit: str, timeout: float, devices: Callable[[F], F]) -> Callable[[F], F]:
    return together(torch, _python, devices, installing, limits_of(unit, timeout))


measuring = measuring_of("variant", Request.timeout, device)


def out(text: str) -> Callable[[F], F]:
    folder = click.Path(file_okay=False, path_type=Path)
    return click.option("--out", type=folder, default=DEFAULT_OUT, show_default=True, help=text)


def matrix_targets(request: Request, default: str | None = None) -> tuple[list[Target], bool]:
    """The targets, and whether all could be had. An unusable interpreter is reported."""
    found, problems = targets.of_matrix(request, default)
    for problem in problems:
        complain(problem)
    return found, not problems
