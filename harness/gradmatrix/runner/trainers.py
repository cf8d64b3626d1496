"""Which of a script's training processes an answer says nothing of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gradmatrix.credentials import hidden_in_command
from gradmatrix.worker.script import roster
from gradmatrix.worker.script.job import FIRST
from gradmatrix.worker.script.unchecked import Part

_NOT_FOLLOWED = "It can be followed only if it runs this torch, in a Python without -I, -E or -S."


def failed(folder: Path, finished: Sequence[str]) -> Iterator[Part]:
    """The commands that exited with an error, although the watch saw their process finish."""
    entered = roster.read(folder, roster.ENTERED)
    for name in roster.read(folder, roster.FAILED):
        if any(process.startswith(name) for process in finished):
            command = hidden_in_command(entered[name].at.what)
            what = f"The rest of the work of `{command}`, which exited with an error."
            yield replace(entered[name].at, what=what)


def others(folder: Path, seen: Sequence[str], rank: int | None, ranks: int) -> Iterator[Part]:
    """`seen` are those that answer. A part stands at the line that started its process."""
    entered, training = roster.read(folder, roster.ENTERED), roster.read(folder, roster.TRAINING)
    own, *_ = [training.pop(process or FIRST, None) for process in seen]

    def start_of(name: str) -> Part | None:
        starts = (each.at for parent, each in reversed(entered.items()) if name.startswith(parent))
        return next((at for at in starts if at.file), None)

    which = "the first that trained" if rank is None else f"rank {rank}"
    which = f"{len(seen)} of them" if len(seen) > 1 else which
    what = f"Any other training process: this is the result of {which}."
    names = sorted(training.keys() | roster.pending_peers(folder, seen[0]) - set(seen))
    for name in names:
        calls = training.get(name, own)
        yield from (replace(at, what=what) for at in (start_of(name), calls and calls.at) if at)
    if ranks > len(seen) and not names:
        yield replace(own.at, what=what) if own else Part(what)
    strangers = roster.read(folder, roster.STRANGERS)
    for name, entry in entered.items():
        # If nothing was seen to train, any command may have done it.
        if entry.at.what and (name in strangers or not (own or training)):
            command = hidden_in_command(entry.at.what)
            yield replace(entry.at, what=f"The command `{command}`, started here. {_NOT_FOLLOWED}")
    if strangers.keys() - {name for name, entry in entered.items() if entry.at.what}:
        yield Part(f"A process that imports another torch. {_NOT_FOLLOWED}")
