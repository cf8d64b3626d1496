"""A graph as a backward call finds it: which saved tensors changed, and which nodes ran before."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Iterator

from gradmatrix.worker.diagnose import memory, sites
from gradmatrix.worker.diagnose.claims import Names
from gradmatrix.worker.diagnose.findings import Subject
from gradmatrix.worker.diagnose.records import Keeper, Pass, Record, Saved
from gradmatrix.worker.diagnose.sites import Lines

_MODIFIED = "modified by an inplace operation"
_FREED = "backward through the graph a second time"
_DETAILS = re.compile(r"\[[\w.]+ \[([\d, ]*)\]\].*?expected version (\d+)", re.DOTALL)


@dataclass
class Change:
    """A saved tensor that was written to, or whose version counter says so."""

    saved: Saved
    record: Record
    rewritten: bool


def _subject(saved: Saved, names: Names) -> Subject:
    name = names.get(id(memory.follow(saved.shown)))
    if name is None and saved.keeper is Keeper.CTX:
        name = saved.role
    if name is None:
        module = saved.site.module and saved.site.module()
        inside = "" if module is None else f" in {sites.module_name(module, names)}"
        name = f"{saved.role} of {saved.site.operation}{inside}"
    return Subject(name, saved.shape)


@dataclass
class Damage:
    """The changes that one line made, and that matter to this call."""

    changes: list[Change]
    error: str | None
    """torch's message, if it raised on them or would have."""
    carried: Record | None
    """A node among theirs that is left from an earlier step."""

    @property
    def saved(self) -> Saved:
        return self.changes[0].saved

    @property
    def line(self) -> tuple[bool, Lines]:
        """What its repeats share: the line that wrote, or else the line that saved."""
        write = self.saved.write
        return write is None, (write or self.changes[0].record.site).lines[:1]

    def subjects(self, names: Names) -> list[Subject]:
        return list(dict.fromkeys(_subject(change.saved, names) for change in self.changes))


def _named_by(error: str, changes: list[Change]) -> Change | None:
    """The tensor that torch's message is about."""
    counted = [change for change in changes if change.saved.is_recounted()]
    details = _DETAILS.search(error)
    if details:
        size = math.prod(map(int, re.findall(r"\d+", details[1])))
        counted = [change for change in counted if change.saved.version == int(details[2])]
        counted = [c for c in counted if c.saved.alias.numel() == size] or counted
    return max(counted, key=lambda change: change.saved.matters, default=None)


class Survey:
    """It is taken before the call, while the saved tensors are still there, and closed after it."""

    def __init__(self, call: Pass, records: list[Record]) -> None:
        self.call, self.records = call, records
        self.earlier = {record: record.last for record in records if record.last is not None}
        """The nodes that have run before, each with the call that last ran it."""
        self.damage: list[Damage] = []
        self.freed: str | None = None
        """torch's message, if it raised because the graph had been freed."""
        self.untraced: str | None = None
        """torch's message, if it raised on a change that was made out of sight."""
        self._changes = list(self._changed())
        for record in records:
            record.last = call
            if call.frees:
                record.saved = record.recomputed = ()

    def _changed(self) -> Iterator[Change]:
        segments = set()
        for record in self.records:
            held = record.saved
            if record.recomputed and id(record.recomputed) not in segments:
                segments.add(id(record.recomputed))
                held = [*held, *record.recomputed]
            for saved in held:
                rewritten = saved.is_rewritten()
                if rewritten or saved.is_recounted():
                    yield Change(saved, record, rewritten)

    @property
    def is_last_use(self) -> bool:
        """Whether what was noted about this graph is likely to be dead once the call is over."""
        return self.call.frees or not self.earlier

    def is_repeat(self, record: Record) -> bool:
        """Whether the same backward line ran this node before, and so in an earlier step."""
        return record in self.earlier and self.earlier[record].site.lines == self.call.site.lines

    def close(self, error: BaseException | None) -> None:
        text = "" if error is None else str(error)
        if _FREED in text:
            self.freed = text
            return
        named = _named_by(text, self._changes) if _MODIFIED in text else None
        if named is None and _MODIFIED in text:
            self.untraced = text
        by_line: dict[object, list[Change]] = {}
        for change in sorted(self._changes, key=lambda change: change is not named):
            if change.rewritten or change is named:
                write = change.saved.write
                by_line.setdefault(write and write.lines[:1], []).append(change)
        for changes in by_line.values():
            # torch stops at the first, and would have raised on the others that it counted.
            saved = changes[0].saved
            loud = named is not None and saved.keeper is Keeper.AUTOGRAD and saved.is_recounted()
            old = next((c.record for c in changes if self.is_repeat(c.record)), None)
            self.damage.append(Damage(changes, text if loud or changes[0] is named else None, old))

    def written_unseen(self) -> Iterator[Lines]:
        """The lines that saved a tensor which then changed, with no line seen to write to it."""
        changes = (change for damage in self.damage for change in damage.changes)
        return (change.saved.site.lines for change in changes if change.saved.write is None)
