"""`gradmatrix sweep`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from gradmatrix.cli import options, output
from gradmatrix.cli.measuring import sweep_each
from gradmatrix.corpus import modes
from gradmatrix.corpus.operators import Operator
from gradmatrix.corpus.reviews import Status
from gradmatrix.errors import GradmatrixError, UnavailableError
from gradmatrix.files import write_atomically
from gradmatrix.report import checks, histories
from gradmatrix.report import operators as report
from gradmatrix.report.evidence import counted, plain
from gradmatrix.report.terminal import wrap
from gradmatrix.results import findings, sweeps
from gradmatrix.results.sweeps import Sweep
from gradmatrix.results.timelines import Change
from gradmatrix.runner import processor
from gradmatrix.runner.request import Request
from gradmatrix.runner.sweep import TIMEOUT
from gradmatrix.tools import sweep as tool
from gradmatrix.worker.modes.table import EAGER, mode_of
from gradmatrix.worker.modes.table import NAMES as MODES

_MOST_IN_FULL = 12


def _list(chosen: Mapping[str, Operator], as_json: bool) -> None:
    if as_json:
        rows = [{"operator": o.name, "family": o.family, "forms": o.forms} for o in chosen.values()]
        output.emit(table=rows)
        return
    ordered = sorted(chosen.values(), key=lambda each: each.family)
    for family, members in groupby(ordered, key=lambda each: each.family):
        output.say([f"{family}:", *wrap(" ".join(each.name for each in members), 2, 0)])


def _tell(found: Sequence[Sweep], in_full: bool, published: bool, as_json: bool) -> None:
    if in_full and not as_json:
        for history in histories.of_all(found):
            output.say([*report.history(history), ""])
    last = {sweep.device: sweep.torch for sweep in found}
    shown = [sweep for sweep in found if not published or sweep.torch == last[sweep.device]]
    for sweep in shown:
        if not (in_full or as_json):
            output.say([*report.overview(sweep), ""])
        output.say((line for text in report.totals(sweep) for line in wrap(text, hang=0)), as_json)
    if found and not as_json:
        hint = " Name an operator to see its failing calls." * (not in_full)
        ran = {sweep.mode for sweep in shown}
        said = [checks.SUMMARY] * (EAGER in ran) + [checks.OF_MODES] * bool(ran - {EAGER})
        if others := [mode for mode in MODES if mode not in ran and not in_full]:
            said.append(f"These modes are not-run here: {', '.join(others)}. See --mode.")
        output.say(wrap(" ".join(said) + hint, hang=0))


@dataclass
class _News:
    """The checks that fare worse than in the published sweeps."""

    regressions: list[Change] = field(default_factory=list)
    of_machine: list[Change] = field(default_factory=list)
    """The checks that the published release fails too, once it is measured on this machine."""
    confirmed: bool = True


def _listed(heading: str, found: Sequence[Change]) -> list[str]:
    rows = (f"  {change.spot.id}: {' -> '.join(change.verdicts)}" for change in found)
    return [*wrap(plain(heading)), *rows]


def _add_news(news: _News, sweep: Sweep, request: Request) -> Iterator[str]:
    known = tool.held_to(sweep)
    if known is None:
        new = [f for f in findings.of_sweep(sweep) if f.review.status is Status.UNREVIEWED]
        news.confirmed &= not new
        yield from wrap(
            f"Torch {sweep.title} was compared with nothing, since no sweep in that mode is "
            f"published up to that release. It has {counted(len(new), 'unreviewed finding')}."
        )
        return
    found = list(tool.regressions(known, sweep))
    published = f"the published sweep of {known.title}"
    same_gpu = known.environment.gpu in (None, sweep.environment.gpu)
    # Between two devices, a difference is news whatever the machine.
    alike = known.device != sweep.device or (processor.is_this(known.environment) and same_gpu)
    if found and not alike:
        names = {change.spot.operator for change in found}
        try:
            with output.progress() as progress:
                here = tool.on_this_machine(known, names, request, progress)
        except UnavailableError as error:
            news.confirmed = False
            yield from _listed(
                f"These differ from {published}, which is from another machine. Whether torch "
                f"changed is not known, since that release could not be measured here ({error}):",
                found,
            )
            return
        found, own = list(tool.regressions(here, sweep)), list(tool.regressions(known, here))
        news.of_machine += own
        if own:
            yield from _listed(
                f"Torch {known.torch} fails these checks with this machine's kernels "
                f"({processor.name()}), and not in {published}. That is no change in torch:",
                own,
            )
    news.regressions += found
    count = counted(len(found), "check")
    yield from _listed(f"On torch {sweep.torch}, {count} fared worse than in {published}.", found)


def _fields(change: Change) -> dict[str, str]:
    spot, new = change.spot, change.new
    return {"id": spot.id, "mode": mode_of(spot.check), "torch": new.torch, "device": new.device}


@click.command()
@click.argument("words", metavar="[OPERATOR|FAMILY]...", nargs=-1)
@click.option("--published", is_flag=True, help="Run nothing: read the published results.")
@click.option("--list", "listing", is_flag=True, help="Only list the operators of the table.")
@options.modes("The modes to sweep: eager by default, and all with --published.")
@options.measuring_of("probe", TIMEOUT, options.any_device)
@options.out("Where the results and operators.html go.")
@click.option(
    "--resume", is_flag=True, help="Keep the operators that --out holds, and sweep the rest."
)
@options.as_json
def sweep(
    words: tuple[str, ...],
    published: bool,
    listing: bool,
    named_modes: tuple[str, ...],
    out: Path,
    resume: bool,
    as_json: bool,
    **given: Any,
) -> int:
    """Check the derivatives of torch's own operators, by default all on the latest release.

    An OPERATOR is a name such as layer_norm, F.layer_norm or torch.linalg.det. It exits 1 if a
    check fares worse than in the nearest published sweep, on a like machine.
    """
    request = Request(**given)
    by_words = [EAGER, modes.PROGRAMS] if any(map(modes.is_program, words)) else [EAGER]
    chosen = modes.select(words, named_modes or (MODES if published else by_words))
    if not chosen:
        raise GradmatrixError(
            f"{', '.join(words)[:200]} cannot be swept in that mode. Optimizers are swept only in "
            "eager mode, and `programs` has only its own, such as program.attention."
        )
    every = {name: each for of_mode in reversed(chosen.values()) for name, each in of_mode.items()}
    in_full = bool(words) and len(every) <= _MOST_IN_FULL
    if listing:
        _list(every, as_json)
        return 0
    if published:
        if request.python:
            raise click.UsageError("--published runs nothing, so it takes no --python.")
        found, complete = tool.published(request, every if words else None, [*chosen]), True
    else:
        targets, usable = options.matrix_targets(request, default="latest")
        output.require_writable(out, report.PAGE, "sweep")
        keep = partial(sweeps.keep, out=out)
        earlier = partial(sweeps.kept_in, out) if resume else lambda *_: None
        found, complete = sweep_each(chosen, targets, request, keep, earlier, unfinished_too=True)
        complete &= usable
    _tell(found, in_full, published, as_json)
    news = _News()
    for each in () if published else found:
        output.say(list(_add_news(news, each, request)), as_json)
    if as_json:
        worse, own = list(map(_fields, news.regressions)), list(map(_fields, news.of_machine))
        output.emit(operators=report.fields(found), regressions=worse, of_machine=own)
    if found and not published:
        kept = sweeps.read_all(sweeps.paths_in(out / "sweep"))
        write_atomically(out / report.PAGE, report.page(kept))
        click.echo(f"Results and {report.PAGE} are in {plain(str(out))}", err=True)
    if found and not any(each.probes for s in found for each in s.operators.values()):
        output.complain(
            "nothing ran: these releases lack those operators or modes. Try others with --torch."
        )
        return 2
    return 2 if not (found and complete and news.confirmed) else int(bool(news.regressions))
