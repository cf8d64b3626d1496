"""Knowing when a device's work is being captured as a graph, as by `torch.cuda.graph`.

No kernel runs during a capture, so there are no values to look at, and whatever waits for the
device spoils the graph. That holds on every thread. So all watching pauses until the capture ends.
"""

from __future__ import annotations

import functools
import weakref
from contextlib import ExitStack
from typing import Any, Callable

from gradmatrix.worker import devices
from gradmatrix.worker.observe.patches import replace

UNSEEN = "The captured graph that holds this backward call. Its replays run no Python."

under_way: list[Any] = []
"""The graphs that are being captured."""
_stepping: weakref.WeakSet[Any] = weakref.WeakSet()


def note_step() -> None:
    _stepping.update(under_way)


def _watch(undo: ExitStack, cls: Any, stepped: Callable[[], object]) -> None:
    begin, end, replay = cls.capture_begin, cls.capture_end, cls.replay

    @functools.wraps(begin)
    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
        begin(graph, *args, **kwargs)
        under_way.append(graph)

    @functools.wraps(end)
    def capture_end(graph: Any) -> None:
        try:
            end(graph)
        finally:
            under_way[:] = [each for each in under_way if each is not graph]

    @functools.wraps(replay)
    def counted(graph: Any) -> None:
        replay(graph)
        if graph in _stepping:
            stepped()

    replace(undo, cls, "capture_begin", capture_begin)
    replace(undo, cls, "capture_end", capture_end)
    replace(undo, cls, "replay", counted)


def install(undo: ExitStack, stepped: Callable[[], object]) -> None:
    """`stepped` hears of each replay of a graph that holds an optimizer's step."""
    for cls in devices.graph_classes():
        _watch(undo, cls, stepped)
