"""The command line of a command that runs scripts, and getting ready to run them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from gradmatrix.cli import options, output
from gradmatrix.cli.options import F
from gradmatrix.credentials import hidden
from gradmatrix.releases import extras
from gradmatrix.report.evidence import plain
from gradmatrix.report.terminal import wrap
from gradmatrix.runner import packages
from gradmatrix.runner.isolation.guard import Guard, guarding
from gradmatrix.runner.request import Request
from gradmatrix.runner.scripts import Script, module_called, script_at
from gradmatrix.runner.supply import Interpreter, ready
from gradmatrix.runner.targets import Target


def announce(text: str) -> None:
    output.say(wrap(plain(hidden(text)), hang=0), err=True)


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
            "-m",
            "modules",
            metavar="MODULE",
            multiple=True,
            help="Run this module, as `python -m` does, in place of a script.",
        ),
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
            help="A requirements file, as pip takes it. Its torch and torchvision are ignored.",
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
        options.guarding,
        click.option(
            "--allow-unchecked",
            is_flag=True,
            help="Exit with 0 if nothing was found, even if part of the work was not checked.",
        ),
        options.installing,
    )


def _cases_folder(_: click.Context, __: click.Parameter, folder: Path | None) -> Path | None:
    if folder is None:
        return None
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise click.BadParameter(f"{folder} cannot be written to.")
    return folder


cases = click.option(
    "--cases",
    "cases_folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    callback=_cases_folder,
    help="Shrink each wrong or changed call to a case file with none of your data, in this folder.",
)


def named(files: Sequence[str], modules: Sequence[str], args: tuple[str, ...]) -> list[Script]:
    if not files and not modules:
        raise click.UsageError("Missing argument 'SCRIPT'. Give the training script, or -m MODULE.")
    return [script_at(name, args) for name in files] + [module_called(m, args) for m in modules]


def only(scripts: Sequence[Script]) -> Script:
    if len(scripts) > 1:
        raise click.UsageError("Give one script or one -m MODULE. Its own arguments go after `--`.")
    return scripts[0]


@contextmanager
def prepared(
    request: Request, targets: Sequence[Target], scripts: Sequence[Script], once: bool = False
) -> Iterator[tuple[Guard, list[Interpreter]]]:
    wanted = extras.wanted(request.packages, request.requirements)
    with ExitStack() as stack:
        paths = [script.path for script in scripts]
        guard = stack.enter_context(guarding(request, paths, announce, once))
        with output.progress() as progress:
            found = [stack.enter_context(ready(target, request, progress)) for target in targets]
            found = packages.added(guard, found, wanted, progress)
        yield guard, found
