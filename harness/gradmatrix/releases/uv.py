"""Calling uv."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from gradmatrix.credentials import hidden
from gradmatrix.errors import UnavailableError
from gradmatrix.locations import home

_INDEX_VARIABLES = (
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_TORCH_BACKEND",
)
# These would change what an environment holds, or where it is put.
_DROPPED = ("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_NO_CACHE", "UV_CONSTRAINT", "UV_OVERRIDE")

_REQUIRED_VERSION = re.compile(rb"(?m)^[ \t]*[\w.]*[\"']?required-version[\"']?[ \t]*=.*")

_running: set[subprocess.Popen[str]] = set()


class UvError(UnavailableError):
    """uv failed; the message is its own."""

    @property
    def is_of_the_network(self) -> bool:
        return bool(re.search(r"dns error|client error \(Connect", str(self)))


@dataclass(frozen=True)
class Index:
    """Where wheels come from. What is left unset follows the user's own uv settings."""

    url: str | None = None
    backend: str | None = None
    of_a_file: bool = False
    """Whether a requirements file names the index. uv would let every setting outweigh that."""
    offline: bool = False

    def variables(self) -> dict[str, str]:
        found = {name: os.environ[name] for name in _INDEX_VARIABLES if os.environ.get(name)}
        if self.url:
            found.pop("UV_INDEX_URL", None)
            found["UV_DEFAULT_INDEX"] = self.url
        elif os.environ.get("PIP_INDEX_URL") and "UV_INDEX_URL" not in found:
            found.setdefault("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
        if self.backend:
            found["UV_TORCH_BACKEND"] = self.backend
        if self.of_a_file:
            others = {
                n: v for n, v in found.items() if n not in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
            }
            return others | {"UV_NO_CONFIG": "1"}
        return found


def cache_folder() -> Path:
    """A private cache: space in the user's own could not be given back."""
    return home() / "uv"


def _variables(index: Index) -> dict[str, str]:
    dropped = (*_DROPPED, *_INDEX_VARIABLES)
    return {
        **{name: value for name, value in os.environ.items() if name not in dropped},
        **index.variables(),
        "UV_CACHE_DIR": str(cache_folder()),
        "UV_LINK_MODE": "hardlink",
        **({"UV_OFFLINE": "1"} if index.offline else {}),
    }


def _without_version(folders: Iterable[Path], copy: Path) -> bool:
    """Copy the first of these settings that demand a version of uv, without that demand."""
    for folder in folders:
        paths = filter(Path.is_file, (folder / "uv.toml", folder / "pyproject.toml"))
        texts = {path.name: path.read_bytes() for path in paths}
        if any(map(_REQUIRED_VERSION.search, texts.values())):
            copy.mkdir(parents=True)
            for name, text in texts.items():
                (copy / name).write_bytes(_REQUIRED_VERSION.sub(b"", text))
            for other in folder.iterdir():  # so that relative paths lead where they did
                with suppress(OSError):
                    (copy / other.name).symlink_to(other)
            return True
    return False


def call(
    arguments: Sequence[str | Path],
    index: Index | None = None,
    on_line: Callable[[str], None] = lambda line: None,
) -> str:
    """Run uv and return its output. `on_line` sees its progress as it comes."""
    variables = _variables(index or Index())
    try:
        return _call(arguments, variables, on_line)
    except UvError as error:
        if "Required uv version" not in str(error):
            raise
    # That demand is about the user's own uv, and not ours. Their other settings still hold.
    with tempfile.TemporaryDirectory() as name:
        if _without_version([Path.cwd(), *Path.cwd().parents], Path(name, "project")):
            arguments = ["--project", Path(name, "project"), *arguments]
        setting = "APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME"
        personal = Path(os.environ.get(setting) or Path.home() / ".config", "uv")
        if _without_version([personal], Path(name, "uv")):
            variables[setting] = name
        return _call(arguments, variables, on_line)


def _call(
    arguments: Sequence[str | Path], variables: dict[str, str], on_line: Callable[[str], None]
) -> str:
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        process = subprocess.Popen(
            [find_uv_bin(), "--color", "never", *map(str, arguments)],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        _running.add(process)
        log = []
        try:
            assert process.stderr is not None
            with process.stderr:
                for line in process.stderr:
                    log.append(line)
                    on_line(line.strip())
            process.wait()
        finally:
            process.kill()
            process.wait()
            _running.discard(process)
        if process.returncode:
            text = "".join(log)
            cause = re.split(r"^(?=error:|\s*×)", text, maxsplit=1, flags=re.MULTILINE)[-1]  # noqa: RUF001
            message = hidden(" ".join(cause.split())).removeprefix("error: ")[:900].rstrip(".")
            raise UvError(message or f"uv ended with status {process.returncode}")
        output.seek(0)
        return output.read()


def stop_all() -> None:
    """End the calls that other threads are waiting on."""
    for process in _running.copy():
        process.kill()
