"""An in-place operation changes a value that another branch then reads as if it were unchanged.

To torch, reading the result of `relu_` and reading its input are the same. Only the source tells
them apart: the second goes through a variable that the writing statement did not mean to change.
"""

from __future__ import annotations

from dataclasses import dataclass
from types import FrameType
from typing import Iterator

import torch
from torch import Tensor

from gradmatrix.worker.diagnose import memory, sites, source
from gradmatrix.worker.diagnose.births import Births
from gradmatrix.worker.diagnose.book import Claim
from gradmatrix.worker.diagnose.findings import Cause, Kind
from gradmatrix.worker.diagnose.operations import Operation
from gradmatrix.worker.diagnose.records import record_of
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.diagnose.tags import Tags
from gradmatrix.worker.observe import places

_MEANT = ("__setitem__", "copy_", "index_put_", "scatter_", "zero_", "fill_")
"""These fill a tensor that others are meant to read."""


@dataclass
class _Write:
    site: Site
    bystanders: dict[int, tuple[int, frozenset[str]]]
    """By the id of a frame: the line of the write there, and the variables that held the tensor."""
    checksum: int | None
    readers: int = 0


def _holding(frame: FrameType, tensor: Tensor, names: frozenset[str]) -> Iterator[str]:
    variables = frame.f_locals if names else {}
    return (name for name in names if variables.get(name) is tensor)


class Branches:
    def __init__(self, births: Births) -> None:
        self.births = births
        self.writes: Tags[_Write] = Tags()

    def before(self, operation: Operation, target: Tensor) -> None:
        if memory.node(target) is None or not torch.is_grad_enabled() or operation.name in _MEANT:
            return
        found = {}
        for frame in places.user_frames():
            names = source.bystanders(frame.f_code.co_filename, frame.f_lineno)
            if held := frozenset(_holding(frame, target, names)):
                found[id(frame)] = (frame.f_lineno, held)
        if found and not self.writes.get(target):
            self.writes.set(
                target,
                _Write(sites.capture(operation.name), found, memory.checksum(target.detach())),
            )

    def after(self, operation: Operation, inputs: list[Tensor], results: list[Tensor]) -> None:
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
                    found = {"mutated": write.site, "used": record.site}
                    record.claim = Claim(Kind.OVERWRITTEN, Cause.BRANCH, detail, at, found)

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
