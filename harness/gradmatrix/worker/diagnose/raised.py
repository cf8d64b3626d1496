"""Where an error was raised."""

from __future__ import annotations

import traceback
from types import FrameType
from typing import Iterator

from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import places


def chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    return list(traceback.walk_tb(error.__traceback__))


def site_of(error: BaseException) -> Site:
    return Site(places.raised_at(error.__traceback__), "")
