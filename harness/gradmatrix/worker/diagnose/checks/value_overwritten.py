"""An in-place operation changes a value that another branch then reads as if it were unchanged.

To torch, reading the result of `relu_` and reading its input are the same. Only the source tells
them apart: the second goes through a variable that the writing statement did not mean to change.
"""

from __future__ import annotations

from dataclasses import dataclass
from types import FrameType
from typing import ClassVar, Iterator

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, sites, source
from gradmatrix.worker.diagnose.check import Backward, Check, Concern
from gradmatrix.worker.diagnose.claims import Causes
from gradmatrix.worker.diagnose.findings import Wording
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.records import record_of
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import places
from gradmatrix.worker.observe.tags import Tags

_MEANT = ("__setitem__", "copy_", "index_put_", "scatter_", "zero_", "fill_")
"""These fill a tensor that others are meant to read."""


class Cause(Causes):
    """There is one way to make this mistake."""

    BRANCH = (
        "branch",
        "preact_relu_skip",
        "Use the out-of-place form, such as `inplace=False`. If both branches are meant to read "
        "the new value, assign it to the variable first.",
    )


@dataclass
class _Write:
    """An in-place operation on a tensor that other variables still hold."""

    site: Site
    bystanders: dict[int, tuple[int, frozenset[str]]]
    """For each frame's id, the line of the write there and the variables that held the tensor."""
    checksum: int | None
    readers: int = 0


def _holding(frame: FrameType, tensor: Tensor, names: frozenset[str]) -> Iterator[str]:
    variables = frame.f_locals if names else {}
    return (name for name in names if variables.get(name) is tensor)


class ValueOverwritten(Check):
    """Remembers which variables held a tensor when it was written to, and sees who reads them."""

    concern = Concern.VALUES
    wording = Wording(
        "A value was changed in place before another branch read it",
        "changes to values that a branch still reads",
    )
    planted: ClassVar = {
        "Changes to values that a branch still reads": """
            hidden = weight - 2
            branch = torch.nn.functional.relu(hidden, inplace=True)
            backward((2 * branch + hidden).sum())
        """
    }

    def prepare(self) -> None:
        self.writes: Tags[_Write] = Tags()

    def writing(self, operation: Operation, targets: list[Tensor]) -> None:
        target = targets[0]
        if memory.node(target) is None or not torch.is_grad_enabled() or operation.name in _MEANT:
            return
        found = {}
        for frame in places.user_frames():
            names = source.bystanders(frame.f_code.co_filename, frame.f_lineno)
            if held := frozenset(_holding(frame, target, names)):
                found[id(frame)] = (frame.f_lineno, held)
        if found and not self.writes.get(target):
            checksum = memory.checksum(target.detach())
            self.writes.set(target, _Write(sites.capture(operation.name), found, checksum))

    def computed(self, operation: Operation, inputs: list[Tensor], results: list[Tensor]) -> None:
        for tensor in inputs if self.writes else ():
            write = self.writes.get(tensor)
            if write and write.checksum is not None:
                # This is the write itself, which may have changed nothing.
                if memory.checksum(tensor.detach()) == write.checksum:
                    self.writes.drop(tensor)
                write.checksum = None
            elif write and (record := record_of(memory.node(results[0]))):
                write.readers += 1
                if name := self._misread(write, tensor):
                    detail = f"`{name}` was changed in place, and is then read as if it were not."
                    at = self.births.setting(write.site, "inplace", True)
                    record.marks[self.kind] = self.claim(
                        Cause.BRANCH, detail, at, mutated=write.site, used=record.site
                    )

    def before_backward(self, backward: Backward) -> None:
        """The misreading matters only if it reaches a loss."""
        for claim in self.marks(backward.graph.records):
            self.claims.add(claim.places["mutated"].lines[:1], claim)

    def _misread(self, write: _Write, tensor: Tensor) -> str | None:
        for frame in places.user_frames():
            line, names = write.bystanders.get(id(frame), (0, frozenset()))
            file, now = frame.f_code.co_filename, frame.f_lineno
            if not names or now < line:
                continue
            # In the statement of the write, the first reader takes the result as such.
            if source.same_statement(file, line, now) and (
                write.readers < 2 or self._is_inside(write, frame)
            ):
                continue
            for name in _holding(frame, tensor, names.intersection(source.loaded(file, now))):
                if source.same_statement(file, line, now) or name in source.bystanders(file, line):
                    return name
        return None

    def _is_inside(self, write: _Write, frame: FrameType) -> bool:
        """Whether the function that wrote still runs, and so may be reading its own result."""
        innermost = next(places.user_frames())
        return innermost is not frame and len(write.site.lines) > 1
