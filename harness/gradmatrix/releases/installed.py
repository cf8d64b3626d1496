"""Showing uv's resolver what an environment already has, which the index may not have."""

from __future__ import annotations

import json
import re
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gradmatrix.releases import resolve, uv


@dataclass(frozen=True)
class Base:
    """An environment that a layer lies on."""

    name: str
    python: Path

    @cached_property
    def present(self) -> dict[str, str]:
        """The version of each package that it has."""
        frozen = uv.call(["pip", "list", "--python", self.python, "--format", "freeze"]).split()
        return {canonicalize_name(name): v for name, v in (each.split("==") for each in frozen)}

    @cached_property
    def _distributions(self) -> Mapping[str, metadata.Distribution]:
        shown = uv.call(["pip", "show", "--python", self.python, *self.present])
        folders = dict.fromkeys(re.findall(r"^Location: (.*)", shown, re.MULTILINE))
        found = (
            (name, next(iter(metadata.distributions(name=name, path=list(folders))), None))
            for name in self.present
        )
        return {name: each for name, each in found if each}

    def stand_in(self, name: str, folder: Path) -> str:
        """A requirement for torch or torchvision, with their bounds on what a layer may replace."""
        needs = [
            text
            for text in self._distributions[name].requires or ()
            if (needed := canonicalize_name(Requirement(text).name)) in self.present
            and not re.search("torch|triton|nvidia|cuda", needed)
            and "extra" not in text
        ]
        fields = {"name": name, "version": self.present[name], "dependencies": needs}
        project = folder / name / "pyproject.toml"
        project.parent.mkdir(exist_ok=True)
        lines = (f"{key} = {json.dumps(value)}" for key, value in fields.items())
        project.write_text("\n".join(["[project]", *lines]), "utf-8")
        return f"{name} @ {project.parent.as_uri()}"

    def offer(self, folder: Path) -> str:
        """A requirements file that offers every package here, as wheels with only their metadata.

        As with pip, a package that is installed then needs no index. They are only for resolving.
        """
        wheels = Path(tempfile.mkdtemp(dir=folder))
        for name, each in self._distributions.items():
            stem = f"{name.replace('-', '_')}-{self.present[name]}"
            lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {self.present[name]}"]
            lines += [f"Provides-Extra: {e}" for e in each.metadata.get_all("Provides-Extra", ())]
            lines += [f"Requires-Dist: {text}" for text in each.requires or ()]
            with zipfile.ZipFile(wheels / f"{stem}-py3-none-any.whl", "w") as wheel:
                wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines))
        return resolve.listing(folder / "installed.txt", [f"--find-links {wheels.as_uri()}"])
