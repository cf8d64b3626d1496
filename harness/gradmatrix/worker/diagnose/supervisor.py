"""Keeping a check that raises from harming the script, and noting what could not be watched."""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from typing import Any, Callable, Sequence

from gradmatrix.worker.diagnose import memory
from gradmatrix.worker.diagnose.claims import Names
from gradmatrix.worker.diagnose.findings import Kind
from gradmatrix.worker.observe import names
from gradmatrix.worker.script.unchecked import Part

_OF_TORCH = re.compile(r"'(torch[\w.]*|Tensor|Parameter|\w*Storage|\w+Backward\d*|AccumulateGrad)'")

EVERY_KIND = tuple(kind for kind in Kind if kind is not Kind.WRONG)
"""Finite differences have a recording of their own."""
NEWER_TORCH = "This torch may be newer than gradmatrix. Upgrade gradmatrix, or use --torch latest."


class Supervisor:
    """Runs the checks' code, and records which checks failed and what was not watched."""

    def __init__(self, nameless: bool = False) -> None:
        self.nameless = nameless
        self.relying: dict[type, list[Kind]] = defaultdict(list)
        """For each class that gathers facts, the checks that fail if it raises."""
        self.unwatched: dict[str, None] = {}
        self.unchecked: dict[Part, None] = {}
        self.failed: dict[Kind, str] = {}
        """The checks that raised, each with its first error."""
        self.lock = threading.RLock()
        """One thread takes notes at a time. It is never held while the script's own code runs."""

    def names(self) -> Names:
        """What the script calls its tensors and modules now. This walks the heap."""
        return {} if self.nameless else names.names()

    def note(self, text: str) -> None:
        self.unwatched[text] = None

    def miss(self, part: Part) -> None:
        self.unchecked[part] = None

    def check(self, kinds: Sequence[Kind], function: Callable[..., Any], *args: Any) -> Any:
        """If it raises, the checks for these kinds have failed. The script and the others go on."""
        with self.lock:
            return self.attempt(kinds, function, *args)

    def attempt(self, kinds: Sequence[Kind], function: Callable[..., Any], *args: Any) -> Any:
        """`check` without the lock, for a function that calls backward.

        That may wait for autograd's thread, which may be taking notes for another pass.
        """
        try:
            return function(*args)
        except Exception as error:
            self._fail(kinds, error)
            return None

    def _fail(self, kinds: Sequence[Kind], error: Exception) -> None:
        new = [kind for kind in kinds if kind not in self.failed]
        if not new:
            return
        self.failed.update(dict.fromkeys(new, f"{error!r:.200}"))
        listed = ", ".join(kind.value for kind in new)
        which = "The watcher" if kinds is EVERY_KIND else f"The check for {listed}"
        text = f"{which} failed: {error!r:.200}."
        if isinstance(error, (AttributeError, ImportError)) and _OF_TORCH.search(str(error)):
            text += f" {NEWER_TORCH}"
        self.miss(Part.here(text))

    def guarded(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run code that every check relies on, unseen by the script's own modes."""
        with memory.unseen():
            return self.check(EVERY_KIND, function, *args)
