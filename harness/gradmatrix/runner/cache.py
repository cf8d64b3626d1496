"""Observations already made, so that an edit re-runs one case and a killed run resumes.

Only the corpus is cached: a user's file may depend on anything.

Each environment and device has an append-only log. A line torn by a kill is skipped on reading.
"""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from gradmatrix.corpus.case import Case
from gradmatrix.locations import PACKAGE, home
from gradmatrix.observation import Observation
from gradmatrix.results import CaseRecord, Environment, published_cases, renewal
from gradmatrix.runner import gpu, processor
from gradmatrix.verdict import Verdict
from gradmatrix.worker.accelerators import ACCELERATORS
from gradmatrix.worker.case.job import Settings

_STEERS_TORCH = re.compile(
    r"(PY)?TORCH|(ATEN|MKL|MKLDNN|DNNL|ONEDNN|OPENBLAS|CUBLAS|CUDNN|NVIDIA_TF32|NPY|GLOO|WANDB)_"
    r"|(DY)?LD_|CUDA_(?!VISIBLE)|(CC|CXX)$"
)


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One cached observation, with the case and the environment that it was made from."""

    key: str
    record: CaseRecord
    environment: Environment
    observation: Observation
    seconds: float

    def renewed(self, case: Case) -> Observation | None:
        return renewal.observation(self.observation, self.record, case)


@dataclass(frozen=True)
class Log:
    """The file of cached observations for one environment and device. It is only appended to."""

    path: Path

    def read(self) -> dict[str, Entry]:
        entries = {}
        decode = msgspec.json.Decoder(Entry).decode
        with suppress(OSError), self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    entry = decode(line)
                    entries[entry.key] = entry
        return entries

    def append(self, entry: Entry) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab", buffering=0) as file:
            file.write(b"\n" + msgspec.json.encode(entry))


def folder() -> Path:
    return home() / "results"


@cache
def _harness() -> str:
    """What shapes an observation, beyond a case's own fingerprint. Verdicts are derived afresh."""
    names = ["devices", "probes/accelerated"]
    names += ["observe/graph", "observe/patches", "observe/wrappers"]
    files = [PACKAGE / "worker" / f"{name}.py" for name in names]
    of_cases = sorted(PACKAGE.glob("worker/case/*.py"))
    assert of_cases
    files += [PACKAGE / "observation.py", *of_cases]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def log_for(environment: str, device: str, settings: Settings) -> Log:
    chosen = [os.environ.get(each.chosen_by) for each in ACCELERATORS.values() if each.chosen_by]
    hardware = None if device == "cpu" else (gpu.visible(), chosen)
    variables = sorted(item for item in os.environ.items() if _STEERS_TORCH.match(item[0]))
    limits = (settings.fork, settings.threads, settings.memory)
    # Machines may share a home folder.
    facts = (_harness(), processor.facts(), hardware, variables, limits)
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:10]
    return Log(folder() / f"{environment}-{device}-{digest}.jsonl")


def key(case: Case, variant: str) -> str:
    return f"{case.id} {case.fingerprint.code} {variant}"


def is_known(case: Case) -> bool:
    """Whether its code is published, and so held by the tests to depending on its source alone."""
    return renewal.has_code(published_cases().get(case.id), case)


def is_lasting(verdict: Verdict, observation: Observation) -> bool:
    """False for what a second try, or a mended machine, might change."""
    if verdict is Verdict.CRASHES:
        return not any(name in observation.detail for name in ("SIGKILL", "SIGTERM"))
    return verdict not in (Verdict.TIMEOUT, Verdict.NOT_RUN, Verdict.ERROR)
