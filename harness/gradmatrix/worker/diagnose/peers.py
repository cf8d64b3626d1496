"""What the ranks of one script tell each other. They use files, and never a collective."""

from __future__ import annotations

import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

import torch

from gradmatrix.worker.script.job import ROOT

STATUS = "status"
"""The topic whose entries have a `state`."""
FINISHED, STOPPED, FAILED, WAITING = "finished", "stopped", "failed", "waiting"
_PATIENCE = 20.0


class Peers:
    """Each rank appends to a log for each topic, which all of them can read.

    Only the command gives them a folder. Under `watch`, every process is alone.
    """

    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        self._group: Path | None = None
        self._logs: dict[Path, tuple[int, list[Any]]] = {}
        self._pid = 0

    def is_joined(self) -> bool:
        """Whether this is one of several ranks. It stays so after its group is destroyed."""
        group = torch.distributed
        fresh = self._pid != os.getpid() and ROOT in os.environ and group.is_available()
        if fresh and group.is_initialized() and group.get_world_size() > 1:
            self.rank, self.size = group.get_rank(), group.get_world_size()
            # A script may start its ranks twice, as when it resumes.
            folders = (Path(os.environ[ROOT], f"ranks-{n}") for n in itertools.count())
            self._group = next(each for each in folders if not (each / str(self.rank)).exists())
            (self._group / str(self.rank)).mkdir(parents=True)
            self._pid = os.getpid()
        return self._pid == os.getpid()

    def append(self, topic: str, entry: Any) -> None:
        if self.is_joined() and self._group:
            with (self._group / str(self.rank) / topic).open("a", encoding="utf-8") as log:
                log.write(json.dumps(entry) + "\n")

    def _folders(self) -> list[Path]:
        """A process that is no rank reads those of the last ranks that were started."""
        groups = Path(os.environ[ROOT]).glob("ranks-*") if ROOT in os.environ else ()
        latest = max(groups, key=lambda each: int(each.name.partition("-")[2]), default=None)
        group = self._group if self.is_joined() else latest
        return list(group.iterdir()) if group else []

    def read(self, topic: str) -> dict[int, list[Any]]:
        """What each rank on this machine has written under a topic, by rank."""
        folders = sorted(self._folders(), key=lambda each: int(each.name))
        return {int(folder.name): self._log(folder / topic) for folder in folders}

    def _log(self, path: Path) -> list[Any]:
        """A file's entries. Only new lines are parsed, and a half-written one is left for later."""
        size, entries = self._logs.get(path, (0, []))
        if path.exists() and path.stat().st_size > size:
            lines = path.read_bytes()[size:].split(b"\n")[:-1]
            size += sum(len(each) + 1 for each in lines)
            entries = [*entries, *map(json.loads, lines)]
            self._logs[path] = size, entries
        return entries

    def statuses(self) -> dict[int, dict[str, Any]]:
        return {rank: log[-1] if log else {} for rank, log in self.read(STATUS).items()}

    def gather(self, topic: str) -> dict[int, list[Any]]:
        """`read`, once the others have as many entries as this rank, or will write no more."""
        until = time.monotonic() + _PATIENCE
        while self.is_joined():
            still = {rank for rank, each in self.statuses().items() if not each.get("state")}
            logs = self.read(topic)
            late = (len(logs[rank]) < len(logs[self.rank]) for rank in still)
            if not any(late) or time.monotonic() > until:
                return logs
            time.sleep(0.002)
        return {}
