"""What the tracing of every error from autograd shares."""

from __future__ import annotations

import re
import traceback
import weakref
from typing import Any

from gradmatrix.worker.diagnose.book import Claim
from gradmatrix.worker.diagnose.findings import Cause, Kind
from gradmatrix.worker.diagnose.sites import Site
from gradmatrix.worker.observe import places

OF_AUTOGRAD = re.compile(
    r"requires?[ _]grad|grad_fn|autograd|gradient|differentia|\bleaf\b|\bbackward"
    r"|[Ii]nference (tensor|mode)"
    r"|unscale_|inf checks|[Gg]rad[Ss]caler|view was created|is a view and|\bgrad\b|derivative"
)
NO_GRAPH = "The result has no graph, so there is nothing to differentiate."


def error_claim(
    cause: Cause, detail: str, at: Site | None, tensors: Any = (), **found: Site | None
) -> Claim:
    kind = Kind.CUT if detail == NO_GRAPH else Kind.ERROR
    return Claim(kind, cause, detail, at, found, [weakref.ref(t) for t in tensors])


def frames_of(error: BaseException) -> list[Any]:
    return list(traceback.walk_tb(error.__traceback__))


def site_of(error: BaseException) -> Site:
    lines = [(frame.f_code.co_filename, line) for frame, line in reversed(frames_of(error))]
    return Site(tuple(each for each in lines if places.is_users(each[0])), "")
