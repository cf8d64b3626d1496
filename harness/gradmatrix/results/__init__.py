"""The stored format: one sheet per release and device. Reading it, and writing it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
from packaging.version import Version

from gradmatrix.corpus.case import Case
from gradmatrix.errors import GradmatrixError
from gradmatrix.files import decoded, write_atomically
from gradmatrix.locations import REPORTS
from gradmatrix.observation import Observation, Outcome, Warned
from gradmatrix.verdict import UNMEASURED, Kind, Verdict, judge

FORMAT = 1
DEVICES = ("cpu", "cuda")

Lines = Annotated[str, msgspec.Meta(pattern=r"^(\d{1,6}(-\d{1,6})?(,|$))*$")]


class Environment(msgspec.Struct, frozen=True, omit_defaults=True):
    """The software and the hardware that results were measured on."""

    build: str
    python: str
    numpy: str
    platform: str
    torchvision: str | None = None
    gpu: str | None = None
    driver: str | None = None
    processor: str | None = None
    """None in results that were stored without it. Several are joined by ` + `."""

    def is_like(self, other: Environment) -> bool:
        """Whether results from the two may share a file. Only the processor may differ."""
        return msgspec.structs.replace(self, processor=other.processor) == other

    def joined(self, other: Environment | None) -> Environment:
        """This environment with the processors of `other` too, for results that come from both."""
        if other is None or other.processor == self.processor:
            return self
        names = {n for each in (self, other) for n in (each.processor or "unknown").split(" + ")}
        return msgspec.structs.replace(self, processor=" + ".join(sorted(names)))


class CaseRecord(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What stored results keep of a case, so as to name it and to tell whether it has changed."""

    hash: str
    topic: str
    title: str
    kind: Kind
    code: str = ""
    lines: Lines = ""
    """This and `code` are the case's fingerprint. The earliest stored results have neither."""

    @classmethod
    def of(cls, case: Case) -> CaseRecord:
        found = case.fingerprint
        return cls(case.hash, case.topic, case.title, case.rules.kind, found.code, found.lines)

    def agrees(self, other: CaseRecord) -> bool:
        """Whether both were measured on one source, with one kit as far as they can tell."""
        return self.hash == other.hash and len({self.code, other.code} - {""}) < 2


class Cell(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The verdict on one variant on one release and device, with the observation behind it."""

    case: str
    variant: str
    torch: str
    device: str
    verdict: Verdict
    observation: Observation
    reason: str = ""
    relevant: tuple[int, ...] = ()

    @classmethod
    def judged(cls, case: Case, variant: str, torch: str, device: str, seen: Observation) -> Cell:
        said = judge(seen, case.rules)
        return cls(case.id, variant, torch, device, said.verdict, seen, said.reason, said.relevant)

    @property
    def name(self) -> str:
        return f"{self.case}.{self.variant} on {self.torch} {self.device}"

    @property
    def warnings(self) -> list[Warned]:
        return [seen for n, seen in enumerate(self.observation.warnings) if n in self.relevant]


class Sheet(msgspec.Struct, frozen=True):
    """All the cells of one release on one device, which are stored as one file."""

    format: int
    torch: str
    device: str
    environment: Environment | None
    """None where nothing ran."""
    cases: dict[str, CaseRecord]
    cells: list[Cell]

    @property
    def order(self) -> tuple[str, Version]:
        return self.device, Version(self.torch)

    @property
    def ran(self) -> bool:
        return any(cell.verdict not in UNMEASURED for cell in self.cells)


class _Header(msgspec.Struct):
    """The format number of a results file, which is read before the rest is trusted."""

    format: int


Pool = dict[Observation, Observation]
"""Most observations repeat from release to release; keeping one of each keeps memory flat."""


def path_of(folder: Path, torch: str, device: str) -> Path:
    return folder / "results" / f"torch-{torch}-{device}.json"


def not_run(cell: Cell, device: str, reason: str) -> Cell:
    seen = Observation(Outcome.UNAVAILABLE, reason)
    return Cell(cell.case, cell.variant, cell.torch, device, Verdict.NOT_RUN, seen, reason)


def write(folder: Path, sheet: Sheet) -> None:
    """One line for each case and each cell, so that a diff shows just what changed."""
    encode = msgspec.json.encode
    head = {name: getattr(sheet, name) for name in ("format", "torch", "device", "environment")}
    cases = b",\n".join(encode({name: record})[1:-1] for name, record in sheet.cases.items())
    cells = b",\n".join(map(encode, sheet.cells))
    content = b'%s,\n"cases":{\n%s\n},\n"cells":[\n%s\n]}\n' % (encode(head)[:-1], cases, cells)
    write_atomically(path_of(folder, sheet.torch, sheet.device), content)


def _check(sheet: Sheet) -> None:
    Version(sheet.torch)
    if sheet.device not in DEVICES:
        raise ValueError(f"unknown device {sheet.device!r}")
    for cell in sheet.cells:
        if cell.case not in sheet.cases or (cell.torch, cell.device) != (sheet.torch, sheet.device):
            raise ValueError(f"{cell.name} does not belong in it")


def read(path: Path, pool: Pool | None = None) -> Sheet:
    try:
        content = decoded(path.read_bytes())
        stated = msgspec.json.decode(content, type=_Header).format
        if stated != FORMAT:
            raise GradmatrixError(
                f"{path} is in results format {stated}, and this gradmatrix reads format {FORMAT}. "
                "Upgrade gradmatrix to open it."
            )
        sheet = msgspec.json.decode(content, type=Sheet)
        _check(sheet)
    except ValueError as error:
        raise GradmatrixError(
            f"{path} is truncated, or is not a results file ({error}). "
            "Copy it again, or move it away and repeat the run that wrote it."
        ) from error
    if pool is not None:
        for cell in sheet.cells:
            shared = pool.setdefault(cell.observation, cell.observation)
            msgspec.structs.force_setattr(cell, "observation", shared)
    return sheet


def paths_in(folder: Path) -> list[Path]:
    """The results files at any depth, as a CI job's downloaded artifacts have them."""
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise GradmatrixError(f"there is no folder {folder}. Check the path.")
    paths = sorted(folder.rglob("torch-*.json"))
    if not paths:
        raise GradmatrixError(f"{folder} holds no results. Give a folder that `run --out` wrote.")
    return paths


def published() -> list[Sheet]:
    pool: Pool = {}
    sheets = [read(path, pool) for path in REPORTS.glob("results/torch-*.json")]
    return sorted(sheets, key=lambda sheet: sheet.order)


def published_sheet(torch: str, device: str) -> Sheet | None:
    path = path_of(REPORTS, torch, device)
    return read(path) if path.exists() else None


def published_releases(device: str) -> list[Version]:
    names = (path.name for path in REPORTS.glob(f"results/torch-*-{device}.json"))
    return sorted(Version(name.split("-")[1]) for name in names)


@cache
def published_cases() -> dict[str, CaseRecord]:
    paths = sorted(REPORTS.glob("results/torch-*-cpu.json"))
    return read(paths[0]).cases if paths else {}


def assemble(
    like: Sheet,
    environment: Environment | None,
    cases: dict[str, CaseRecord],
    cells: Iterable[Cell],
) -> Sheet:
    """A sheet in the order that a single run would give."""
    names = sorted(cases, key=lambda name: (cases[name].topic, name))
    place = {name: n for n, name in enumerate(names)}
    ordered = sorted((cell for cell in cells if cell.case in place), key=lambda c: place[c.case])
    return Sheet(
        FORMAT, like.torch, like.device, environment, {n: cases[n] for n in names}, ordered
    )
