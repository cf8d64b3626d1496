"""The stored format: one sheet per release and device. Reading, writing, merging, differences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from gradmatrix.corpus.case import role
from gradmatrix.errors import GradmatrixError
from gradmatrix.files import write_atomically
from gradmatrix.locations import REPORTS
from gradmatrix.observation import Observation, Outcome, Warned
from gradmatrix.verdict import FAILING, Kind, Verdict

FORMAT = 1
DEVICES = ("cpu", "cuda")


class Environment(msgspec.Struct, frozen=True, omit_defaults=True):
    build: str
    python: str
    numpy: str
    platform: str
    torchvision: str | None = None
    gpu: str | None = None
    driver: str | None = None


class CaseRecord(msgspec.Struct, frozen=True, gc=False):
    hash: str
    topic: str
    title: str
    kind: Kind


class Cell(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    case: str
    variant: str
    torch: str
    device: str
    verdict: Verdict
    observation: Observation
    reason: str = ""
    relevant: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.case}.{self.variant} on {self.torch} {self.device}"

    @property
    def warnings(self) -> list[Warned]:
        return [seen for n, seen in enumerate(self.observation.warnings) if n in self.relevant]


class Sheet(msgspec.Struct, frozen=True):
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


class _Header(msgspec.Struct):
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
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    try:
        stated = msgspec.json.decode(content, type=_Header).format
        if stated != FORMAT:
            raise GradmatrixError(
                f"{path} is in results format {stated}, and this gradmatrix reads format {FORMAT}. "
                "Upgrade gradmatrix to open it."
            )
        sheet = msgspec.json.decode(content, type=Sheet)
        _check(sheet)
    except (msgspec.DecodeError, InvalidVersion, ValueError) as error:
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


def updated(old: Sheet, new: Sheet) -> Sheet:
    """`new`, plus what `old` measured and `new` did not. Another build starts afresh."""
    if old.environment and new.environment and old.environment != new.environment:
        return new
    same = {name for name, record in new.cases.items() if old.cases.get(name) == record}
    earlier = {(cell.case, cell.variant): cell for cell in old.cells if cell.case in same}
    cells = [cell for cell in old.cells if cell.case not in new.cases]
    for cell in new.cells:
        before = earlier.get((cell.case, cell.variant), cell)
        keep = cell.verdict is Verdict.NOT_RUN and before.verdict is not Verdict.NOT_RUN
        cells.append(before if keep else cell)
    return assemble(new, new.environment or old.environment, old.cases | new.cases, cells)


def _merged(group: Sequence[tuple[Path, Sheet]], conflicts: list[str]) -> Sheet:
    cells: dict[tuple[str, str], tuple[Path, Cell]] = {}
    environments = {sheet.environment: path for path, sheet in group if sheet.environment}
    first = group[0][1]
    builds = {(found.build, found.gpu): path for found, path in environments.items()}
    if len(builds) > 1:
        sides = (
            f"{build}{f' on {gpu}' if gpu else ''} in {at}" for (build, gpu), at in builds.items()
        )
        conflicts.append(f"{first.torch} {first.device} is {' but '.join(sides)}")
    for path, sheet in group:
        for cell in sheet.cells:
            other_path, other = cells.setdefault((cell.case, cell.variant), (path, cell))
            if other.verdict is Verdict.NOT_RUN:
                cells[cell.case, cell.variant] = (path, cell)
            elif cell.verdict not in (other.verdict, Verdict.NOT_RUN):
                conflicts.append(
                    f"{cell.name} is {other.verdict} in {other_path} but {cell.verdict} in {path}"
                )
    cases = {name: record for _, sheet in group for name, record in sheet.cases.items()}
    environment = next(iter(environments), None)
    return assemble(first, environment, cases, (cell for _, cell in cells.values()))


def merge(paths: Iterable[Path]) -> list[Sheet]:
    """Join separate runs. A measured cell replaces a `not-run` one; disagreement is refused."""
    pool: Pool = {}
    groups: dict[tuple[str, Version], list[tuple[Path, Sheet]]] = defaultdict(list)
    sources: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in paths:
        sheet = read(path, pool)
        groups[sheet.order].append((path, sheet))
        for name, record in sheet.cases.items():
            sources[name].setdefault(record.hash, path)
    conflicts = [
        f"{name} was measured from different sources in {' and '.join(map(str, found.values()))}"
        for name, found in sources.items()
        if len(found) > 1
    ]
    sheets = [_merged(groups[key], conflicts) for key in sorted(groups)]
    if conflicts:
        raise GradmatrixError(
            "these results conflict, so nothing was written. Run the cells again, or leave "
            "one side out:\n" + "\n".join(f"  {conflict}" for conflict in conflicts)
        )
    return sheets


@dataclass(frozen=True)
class Finding:
    """A cell that someone must act on."""

    cell: Cell
    message: str
    published: Verdict | None = None


def findings(sheet: Sheet, baseline: Sheet | None) -> Iterator[Finding]:
    """Cells in error, fixes that are not right, and verdicts other than the baseline's."""
    known = {}
    platforms = {s.environment.platform for s in (sheet, baseline) if s and s.environment}
    elsewhere = len(platforms) > 1
    if baseline:
        # A user's own file that shares a name with a corpus case is not that case.
        ours = {
            name
            for name, record in sheet.cases.items()
            if name in baseline.cases and (record.topic or record.hash == baseline.cases[name].hash)
        }
        known = {(c.case, c.variant): c.verdict for c in baseline.cells if c.case in ours}
    for cell in sheet.cells:
        before = known.get((cell.case, cell.variant), cell.verdict)
        # Another platform's build may lack what the published one has.
        skipped = elsewhere and cell.verdict is Verdict.NOT_APPLICABLE
        if (
            before is not cell.verdict
            and Verdict.NOT_RUN not in (before, cell.verdict)
            and not skipped
        ):
            yield Finding(cell, f"{cell.verdict}, but published as {before}", before)
        elif cell.verdict is Verdict.ERROR:
            yield Finding(cell, "the case file is in error")
        elif cell.verdict in FAILING and role(cell.variant) == "fixed":
            yield Finding(cell, f"a fix, yet {cell.verdict}")
