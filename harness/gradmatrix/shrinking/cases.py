"""From a finding to a case file: shrinking it, and letting `run` prove that it reproduces.

There is one worker for each of a suspect's sides, so the last is the right one if there is any.
"""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec

from gradmatrix.corpus import case as cases
from gradmatrix.results import DEVICES, Cell
from gradmatrix.runner import matrix
from gradmatrix.runner.replays import Answer
from gradmatrix.runner.request import Request
from gradmatrix.runner.sketches import distance
from gradmatrix.shrinking import drafts, simpler, text
from gradmatrix.shrinking.drafts import Draft
from gradmatrix.shrinking.suspects import Suspect, Written
from gradmatrix.shrinking.text import MOST_LINES, Form
from gradmatrix.shrinking.trials import Side, Worker
from gradmatrix.verdict import FAILING, RIGHT, WRONG, Verdict
from gradmatrix.worker.drafts.spelling import UnfitError

_CLEAR = 1e-3
_LATE = "Time ran out while it was shrunk. Raise --timeout."
_MOST_DIFFERENCES = 5000
"""Finite differences make two calls for each element that needs a gradient."""


class Failure(NamedTuple):
    """How a draft fails. A smaller one must fail alike, and not come to rest on an artifact."""

    how: object
    """None if it does not."""
    smooth: bool = False
    """Whether it is away from ties and kinks."""
    clear: bool = False
    """Whether the gap is far wider than rounding."""
    error: str = ""
    """Why it could not be judged."""

    def is_kept_by(self, other: Failure) -> bool:
        return other.how == self.how and other.smooth >= self.smooth and other.clear >= self.clear


def _failure(suspect: Suspect, workers: Sequence[Worker], draft: Draft) -> Failure:
    if suspect.right is None:
        found = workers[0].judge(draft, "alone" if draft.compile is None else "compiled")
        return Failure(found.get("fails"), found.get("smooth", False), error=found.get("error", ""))
    # The right side goes first, since it may turn down a draft that would crash the other.
    first = workers[1].judge(draft, "sides").get("answer", {})
    second = first.get("stage") == "done" and workers[0].judge(draft, "sides").get("answer")
    if not second:
        return Failure(None)
    right, failing = (msgspec.convert(each, Answer) for each in (first, second))
    gap = max(map(distance, right.gradients, failing.gradients), default=0)
    return Failure(suspect.change(right, failing), right.differences == "OK", gap > _CLEAR)


def _indexed(returns: Sequence[str], path: str) -> str:
    """The tensor at a path such as `[1][0]`, in what a function with these returns gives."""
    if len(returns) == 1:
        return returns[0] + path
    first, _, rest = path[1:].partition("]")
    return returns[int(first)] + rest


def _start(suspect: Suspect, workers: Sequence[Worker]) -> Draft:
    """The first draft that fails by itself, returning only tensors that can have a derivative."""
    why = "it does not fail once it is taken out of the script"
    for draft in (each for one in suspect.pieces for each in drafts.of(one, suspect.folder)):
        plain = draft.but(derivative=draft.derivative[0], incoming=())
        told = workers[-1].judge(plain, "results")
        if "paths" not in told:
            why = f"it does not run once it is taken out of the script ({told['error']})"
        elif told["paths"]:
            draft = draft.but(returns=tuple(_indexed(draft.returns, p) for p in told["paths"]))
            if (failure := _failure(suspect, workers, draft)).how:
                return draft
            if failure.error:
                why = f"it cannot be judged once it is taken out of the script ({failure.error})"
    raise UnfitError(why)


def _forms(
    suspect: Suspect, workers: Sequence[Worker], draft: Draft, how: object
) -> Iterator[Form]:
    """The ways to write the draft as a case, the plainest first."""
    name, verdict = _name(suspect, draft), suspect.verdict
    title = f"The derivative of `{name}` is wrong."
    if draft.compile is not None:
        title = f"When it is compiled, `{name}` gives another {how} than in eager mode."
    elif suspect.right:
        what = "has another derivative" if verdict in {*WRONG, Verdict.DIFFERS} else "fails"
        title = f"`{name}` {what} on {suspect.failing}, unlike on {suspect.right}."
    kind = "convention" if verdict is Verdict.DIFFERS else "mistake" if draft.prelude else "defect"
    seeded = workers[-1].judge(draft, "results").get("random", False)
    form = Form(title, kind, of_results=how == "result", seeded=seeded)
    if verdict is Verdict.RAISES:
        error = workers[0].judge(draft, "sides")["answer"]["error"]
        form = replace(form, raises=re.sub(r"\W.*", "", error, flags=re.DOTALL))
    plain = [form, replace(form, weighted=True), replace(form, negated=True)]
    moving = sum(draft.tensors[each].leaf.size for each in draft.wanted)
    if draft.compile is not None:
        yield from plain
    elif verdict is not Verdict.DIFFERS and moving <= _MOST_DIFFERENCES:
        for each in plain:
            if workers[-1].ask({"steady": text.case(draft, each)}).get("steady"):
                yield each
    if suspect.right and moving <= drafts.MOST_LITERALS:
        for each in plain:
            if values := workers[-1].ask({"case": text.case(draft, each)}).get("values"):
                yield replace(each, given=(str(suspect.right.at.target), values))


def _run(sources: Sequence[str], side: Side, request: Request) -> list[dict[str, Cell]]:
    """The cells of each source, by variant."""
    with tempfile.TemporaryDirectory(prefix="gradmatrix-") as folder:
        paths = [Path(folder, f"draft_{n}.py") for n in range(len(sources))]
        for path, source in zip(paths, sources, strict=True):
            path.write_text(source, "utf-8")
        on = replace(request, device=(side.device,))
        with closing(matrix.run(list(map(cases.read, paths)), [side.at.target], on)) as run:
            (sheet,) = next(run).sheets
    return [{c.variant: c for c in sheet.cells if c.case == path.stem} for path in paths]


def _proven(
    suspect: Suspect, draft: Draft, forms: Sequence[Form], request: Request
) -> tuple[str, dict[str, Verdict]]:
    """The first form that `run` gives the finding's verdict, and passes on the right side."""
    alike = WRONG if suspect.verdict in WRONG else FAILING & {suspect.verdict}
    # Each compiled cell costs a cold start of the compiler, so those are run one at a time.
    for some in [[form] for form in forms] if draft.compile is not None else [forms]:
        sources = [text.case(draft, form) for form in some]
        ran = [_run(sources, side, request) for side in suspect.sides]
        for form, *cells in zip(some, *ran, strict=True):
            verdicts = [each["broken"].verdict for each in cells]
            if verdicts[0] in alike and RIGHT.issuperset(verdicts[1:]):
                fixed = "fixed" in cells[0] and cells[0]["fixed"].verdict in RIGHT
                by_side = dict(zip(map(str, suspect.sides), verdicts, strict=True))
                return text.case(draft, replace(form, fixed=fixed)), by_side
    raise UnfitError("`run` does not reproduce it once it is shrunk")


def _stored(folder: Path, name: str, source: str) -> Path:
    """No file is replaced, and the same case is not written twice."""
    folder.mkdir(parents=True, exist_ok=True)
    for n in count(1):
        path = folder / (f"{name}_{n}.py" if n > 1 else f"{name}.py")
        if path.is_file() and path.read_bytes() == source.encode():
            return path
        if not (path.exists() or path.is_symlink()):
            break
    with path.open("xb") as file:
        file.write(source.encode())
    return path


def _shrunk(
    suspect: Suspect, workers: Sequence[Worker], draft: Draft, deadline: float
) -> tuple[Draft, list[Form]]:
    """The smallest draft, with the forms that it can be written in."""
    failure = _failure(suspect, workers, draft)
    if not failure.how:
        return draft, []
    draft = simpler.shrunk(
        draft,
        lambda smaller: failure.is_kept_by(_failure(suspect, workers, smaller)),
        lambda: time.monotonic() < deadline,
    ).tidied()
    if not all(t.is_anonymous for t in draft.tensors.values()):
        why = "it could not be shrunk to a few small numbers, and your data is not written out"
        raise UnfitError(f"{why}. {_LATE}".rstrip(".") if time.monotonic() > deadline else why)
    return draft, list(_forms(suspect, workers, draft, failure.how))


def _name(suspect: Suspect, draft: Draft) -> str:
    """Compiled code is named for what is left of it."""
    left = ", ".join(draft.functions) if draft.compile is not None else ""
    return left or suspect.name.replace("torch.nn.functional.", "F.")


def _write(suspect: Suspect, folder: Path, request: Request) -> Written:
    if suspect.unfit:
        raise UnfitError(suspect.unfit)
    if not {side.device for side in suspect.sides} <= {*DEVICES}:
        raise UnfitError("cases run only on cpu and cuda")
    deadline, short = time.monotonic() + request.timeout, suspect.name.rpartition(".")[2]
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(s, short, request.timeout)) for s in suspect.sides]
        first = _start(suspect, workers)
        draft, forms = _shrunk(suspect, workers, first, deadline)
        if not forms and len(first.derivative) == 1:
            draft, forms = _shrunk(suspect, workers, first.along_ties(), deadline)
    late = _LATE if time.monotonic() > deadline else ""
    if not forms:
        raise UnfitError("finite differences cannot give the right answer of what it shrinks to")
    short_forms = [form for form in forms if text.case(draft, form).count("\n") <= MOST_LINES]
    if not short_forms:
        raise UnfitError(f"it could not be shrunk to a case of under {MOST_LINES + 1} lines")
    source, verdicts = _proven(suspect, draft, short_forms, request)
    word = "compiled" if draft.compile is not None else "changed" if suspect.right else "wrong"
    name = re.findall(r"[A-Za-z0-9]+", _name(suspect, draft).rpartition(".")[2])
    path = _stored(folder, "_".join([word, *name]).lower()[:60], source)
    return Written(suspect.name, suspect.at, str(path), verdicts, late)


def write(
    suspects: Sequence[Suspect], folder: Path, request: Request, announce: Callable[[str], None]
) -> list[Written]:
    found = []
    for each in suspects:
        where = f" at {each.at}" if each.at else ""
        announce(f"Shrinking {each.name}{where} to a case.")
        try:
            found.append(_write(each, folder, request))
        except UnfitError as error:
            found.append(Written(each.name, each.at, note=str(error)))
    return found
