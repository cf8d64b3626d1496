"""What a run is asked to do, and the files of its recording. Both sides import this."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path

WITHOUT = {"eager": "torch.compile", "no-checkpoint": "torch.utils.checkpoint"}
"""The choices of `--against` for which one side goes without something."""
REGROUPED, RESUMED = "regrouped", "resumed"
AGAINST = (*WITHOUT, REGROUPED, RESUMED)
GRADIENTS = "gradients-{}.jsonl"


@dataclass(frozen=True)
class Settings:
    """The options of one run of a comparison."""

    out: str
    """The folder to record into."""
    lead: str | None
    """The recording whose weights and batches this run takes. None in the run that leads."""
    double: bool
    seed: int
    replay_batches: bool
    jitter: float = 0.0
    """Weights are disturbed by this share of their size, to measure the script's own noise."""
    against: str = ""
    """What is changed on one side: one of `AGAINST`."""
    altered: bool = False
    """Whether this is that side."""

    def of(self, process: str) -> Settings:
        """Each child process records into a folder of its own, and follows its own twin."""
        lead = self.lead and str(Path(self.lead, process))
        return replace(self, out=str(Path(self.out, process)), lead=lead)


@dataclass(frozen=True)
class Resuming:
    """The settings of either run of `--against resumed`."""

    out: str
    steps: int
    """How many are recorded after the checkpoint."""
    seed: int
    is_resumed: bool


def gradients(folder: Path, step: int) -> Path:
    """A JSON line for each tensor that was stepped for the `step`th time, counting from 1."""
    return folder / GRADIENTS.format(step)


def trace(folder: Path, steps_done: int) -> Path:
    """A JSON line for each input, draw, module output and loss, in the order seen."""
    return folder / f"trace-{steps_done}.jsonl"


def append(path: Path, line: object) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")
