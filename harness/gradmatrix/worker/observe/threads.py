"""Following a script onto the threads that it starts, and onto those of autograd.

torch keeps its function modes for each thread, so a watcher's mode is entered again in each new
one. Backward on an accelerator runs on a thread of torch's own, while its caller waits.
"""

from __future__ import annotations

import _thread
import functools
import sys
import threading
from contextlib import ExitStack
from types import FrameType
from typing import Any, Callable, ContextManager, Iterator

from gradmatrix.worker.observe import places
from gradmatrix.worker.observe.patches import replace

_STARTER = "_gradmatrix_starter"

waiting: list[int] = []
"""The threads that are inside a backward call, the latest last."""


def is_foreign() -> bool:
    """Whether something other than Python's `threading` started this thread, as autograd does."""
    return type(threading.current_thread()).__name__ == "_DummyThread"


def employer() -> int | None:
    """The thread that this one works for: it started this one, or waits for its backward pass."""
    if is_foreign():
        return next(reversed(waiting), None)
    return getattr(threading.current_thread(), _STARTER, threading.main_thread().ident)


def employers_frames() -> Iterator[FrameType]:
    """The user's frames on the thread that this one works for, innermost first.

    A pool may be handed one of torch's modules. The user's only line is then the one that waits.
    """
    other = employer()
    if other is not None and other != threading.get_ident():
        yield from places.user_frames(sys._current_frames().get(other))


def frames() -> Iterator[FrameType]:
    """This thread's stack, innermost first, then its employer's if the user has no line in it."""
    yield from places.stack(sys._getframe(1))
    if not any(places.user_frames()):
        yield from employers_frames()


def start_unwatched(function: Callable[..., object], *args: Any) -> None:
    """Start a thread of our own. It bypasses `threading`, through which threads are followed."""
    _thread.start_new_thread(function, args)


def enter_in_each(undo: ExitStack, context: Callable[[], ContextManager[object]]) -> None:
    """Until `undo` closes, each thread that is started runs inside such a context."""
    start, bootstrap = threading.Thread.start, vars(threading.Thread)["_bootstrap_inner"]

    @functools.wraps(start)
    def noted(thread: Any) -> None:
        setattr(thread, _STARTER, threading.get_ident())
        start(thread)

    @functools.wraps(bootstrap)
    def inside(thread: Any) -> None:
        with context():
            bootstrap(thread)

    replace(undo, threading.Thread, "start", noted)
    replace(undo, threading.Thread, "_bootstrap_inner", inside)
