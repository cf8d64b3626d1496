"""The command line of a command that runs scripts, and the interpreters that it names.

@click.command(cls=ScriptCommand)
@click.argument("name", metavar="SCRIPT")
@running(steps=5)
def command(name: str, **given: Any) -> int:
    request = Request(**given)
    script = script_at(name, request.args)
    for target in request.targets():
        with request.interpreter(target) as interpreter, request.guard([script]) as guard:
            launch(guard, interpreter, script, TOOL, {}, request.steps, request.timeout)
"""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gradmatrix.cli import envs, options, output
from gradmatrix.cli.options import F
from gradmatrix.errors import GradmatrixError, UnavailableError
from gradmatrix.isolation.guard import Guard, Wishes, check, guarding
from gradmatrix.isolation.plan import COPY, OVERLAY
from gradmatrix.releases import build
from gradmatrix.releases.uv import Index
from gradmatrix.report.evidence import plain
from gradmatrix.report.terminal import wrap
from gradmatrix.runner import targets
from gradmatrix.runner.targets import Target
from gradmatrix.scripts.launch import Interpreter, Script

_OF_THE_RELEASE = ("torch", "torchvision")


def announce(text: str) -> None:
    output.say(wrap(plain(text), hang=0), err=True)


class ScriptCommand(click.Command):
    """Passes all that follows `--` to the function as `args`, untouched."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.NoSuchOption as error:
            hint = "The script's own arguments go after `--`."
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from error
        ctx.params["args"] = tuple(args[cut + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGS...]"]


def running(steps: int) -> Callable[[F], F]:
    """The options that make a `Request`. `steps` is the default of `--steps`."""
    return options.together(
        options.torch,
        click.option("--python", metavar="PATH", multiple=True, help="An interpreter with torch."),
        click.option(
            "--steps",
            type=click.IntRange(1),
            default=steps,
            show_default=True,
            help="Stop the script after this many optimizer steps.",
        ),
        click.option(
            "--with",
            "packages",
            metavar="PACKAGE",
            multiple=True,
            help="A package that the script needs. Repeatable.",
        ),
        click.option(
            "--requirements",
            "-r",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            multiple=True,
            help="A file that lists such packages. Its torch and torchvision are ignored.",
        ),
        click.option(
            "--timeout",
            default=600.0,
            callback=options.positive_seconds,
            show_default=True,
            help="Seconds for each run of the script.",
        ),
        click.option(
            "--keep-files",
            metavar="DIR",
            type=click.Path(path_type=Path),
            help="Put what the script wrote in this new folder. By default it is thrown away.",
        ),
        click.option(
            "--allow-writes",
            metavar="DIR",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            multiple=True,
            help="Let the script really write to this folder, such as a cache. Repeatable.",
        ),
        click.option(
            "--isolation",
            type=click.Choice([OVERLAY, COPY]),
            envvar="GRADMATRIX_ISOLATION",
            help="Insist on one way of guarding your files. [default: overlay, or else copy]",
        ),
        options.installing,
    )


def _requirement(text: str, where: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise GradmatrixError(
            f"{where}: {text[:200]!r} is not a requirement such as `einops` or `timm==0.9.2`. "
            "For anything else, install it in an environment of your own and use --python."
        ) from error


def _listed(path: Path, within: tuple[Path, ...] = ()) -> Iterator[Requirement]:
    if path.resolve() in within:
        return
    data = path.read_bytes()
    # PowerShell's `pip freeze > requirements.txt` writes UTF-16.
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    for line in re.sub(r"\\\r?\n", " ", data.decode(encoding, "replace")).splitlines():
        text = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
        if nested := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", text):
            yield from _listed(path.parent / nested[1], (*within, path.resolve()))
        elif re.match(r"-f|-i|--find-links|--(extra-)?index-url|--trusted-host", text):
            output.say([f"Ignoring an index in {path}: use --index-url for that."], err=True)
        elif text:
            yield _requirement(text, str(path))


@dataclass(frozen=True)
class Request:
    """The values of the `running` options, and the script's arguments."""

    args: tuple[str, ...]
    torch: str | None
    python: tuple[str, ...]
    steps: int
    packages: tuple[str, ...]
    requirements: tuple[Path, ...]
    timeout: float
    keep_files: Path | None
    allow_writes: tuple[Path, ...]
    isolation: str | None
    index_url: str | None
    torch_backend: str | None
    disk_budget: int | None

    @property
    def index(self) -> Index:
        return Index(self.index_url, self.torch_backend)

    @property
    def wishes(self) -> Wishes:
        return Wishes(self.isolation, self.keep_files, self.allow_writes)

    def guard(self, scripts: Sequence[Script], once: bool = False) -> AbstractContextManager[Guard]:
        return guarding(self.wishes, [script.path for script in scripts], announce, once)

    def extras(self) -> list[str]:
        named = [_requirement(text, "--with") for text in self.packages]
        if any(canonicalize_name(found.name) == "torch" for found in named):
            raise GradmatrixError("--with cannot choose torch. Use --torch or --python.")
        listed = [found for path in self.requirements for found in _listed(path)]
        kept = [found for found in listed if canonicalize_name(found.name) not in _OF_THE_RELEASE]
        return sorted({str(found) for found in named + kept})

    def targets(self) -> list[Target]:
        """Releases, then interpreters, each in the order typed. By default, the one in use."""
        self.extras()
        check(self.wishes)
        if self.torch is None and not self.python:
            return [_current()]
        words = [] if self.torch is None else self.torch.split(",")
        chosen = [choice for word in words for choice in options.choices(word, self.index)]
        releases = [targets.of_release(choice, self.index) for choice in chosen]
        return releases + [targets.of_interpreter(word) for word in self.python]

    @contextmanager
    def interpreter(self, target: Target) -> Iterator[Interpreter]:
        """Builds the environment and the extra packages if need be, and holds off eviction."""
        with ExitStack() as stack:
            with output.progress() as progress:
                if isinstance(target.source, Path):
                    python = target.source
                else:
                    lease = envs.obtain(target.source, self.disk_budget, progress)
                    stack.callback(lease.release)
                    python = lease.python
                site = build.Site(self.disk_budget, partial(progress.status, f"torch {target}"))
                layer = self._layer(target, python, site)
            yield Interpreter(target, python, layer)

    def _layer(self, target: Target, python: Path, site: build.Site) -> Path | None:
        if not (extras := self.extras()):
            return None
        try:
            return build.layer(target.name, python, extras, self.index, site)
        except UnavailableError as error:
            raise UnavailableError(
                f"torch {target}: could not install {', '.join(extras)} "
                f"({error.__cause__ or error}). Check --with and -r."
            ) from error


def _current() -> Target:
    """gradmatrix may be installed as a tool, apart from the environment that is active."""
    active = [os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    own = sys.executable if importlib.util.find_spec("torch") else None
    for word in filter(None, (active[0], own, active[1], "python")):
        with suppress(UnavailableError):
            return targets.of_interpreter(word)
    raise GradmatrixError(
        "the current environment has no torch. Name one that has with --python PATH, "
        "or a release with --torch, such as --torch latest."
    )
