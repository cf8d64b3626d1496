"""pytest's hooks. Every pytest run loads this, so the harness is imported only for a case."""

from __future__ import annotations

import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from gradmatrix.locations import CASES


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gradmatrix")
    group.addoption(
        "--gradmatrix", action="store_true", help="Also run the corpus, one test per variant."
    )
    group.addoption(
        "--gradmatrix-python",
        metavar="PATH",
        default=sys.executable,
        help="The interpreter whose torch the corpus runs on. Default: this one.",
    )
    group.addoption("--gradmatrix-device", choices=("cpu", "cuda"), default="cpu")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("gradmatrix"):
        config.args.append(str(CASES))


@pytest.hookimpl(hookwrapper=True)
def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Generator[None, Any, None]:
    """Another collector, such as that of doctests, would import a case into this process."""
    outcome = yield
    if file_path.suffix == ".py" and file_path.resolve().parent.parent == CASES:
        from gradmatrix.testing.items import CaseFile

        nodeid = f"cases/{file_path.parent.name}/{file_path.name}"
        outcome.force_result([CaseFile.from_parent(parent, path=file_path, nodeid=nodeid)])
