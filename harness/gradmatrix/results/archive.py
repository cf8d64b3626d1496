"""A folder of results as one zip file, which is easier to bring back from another machine."""

from __future__ import annotations

import io
import zipfile
import zlib
from pathlib import Path

from gradmatrix.errors import GradmatrixError
from gradmatrix.files import write_atomically
from gradmatrix.sizes import GB, format_size

MOST_BYTES = 1 * GB
"""Once it is unpacked. A whole run on a GPU has a few megabytes."""


def path_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.zip")


def pack(folder: Path) -> None:
    """Pages are left out, since they can be rendered again."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for pattern in ("*.json", "results/torch-*", "sweep/torch-*", "logs/*"):
            for path in sorted(folder.glob(pattern)):
                archive.write(path, path.relative_to(folder))
    write_atomically(path_of(folder), content.getvalue())


def unpack(path: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise GradmatrixError(f"{path} holds more than {format_size(MOST_BYTES)}.")
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} is damaged")
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise GradmatrixError(
            f"{path} is truncated, or is not a zip file ({error}). Copy it again."
        ) from error
    return folder
