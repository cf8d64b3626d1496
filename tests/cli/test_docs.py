"""The manual's links lead somewhere, its options exist, and its examples are real."""

import re
import subprocess
from functools import cache

import click
import pytest

from gradmatrix.cli import gradmatrix
from support import ROOT, call

PAGES = [ROOT / name for name in ("README.md", "reports/README.md", "CHANGELOG.md")]
PAGES += sorted(ROOT.glob("docs/**/*.md"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links(page):
    for link in re.findall(r"\]\((?!https://)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_commands_and_their_options(page):
    text = page.read_text(encoding="utf-8")
    for name, rest in re.findall(r"(?:^|`|\| )gradmatrix ([a-z]+)([^`#\n]*)", text, re.MULTILINE):
        if name in gradmatrix.list_commands(None):
            command = gradmatrix.get_command(None, name)
            if isinstance(command, click.Group):
                command = command.commands[rest.split()[0]]
            known = {option for parameter in command.params for option in parameter.opts}
            assert set(re.findall(r" (--[\w-]+)", rest.partition(" -- ")[0])) <= known, rest


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page for page in PAGES[2:] if f"({page.relative_to(ROOT)})" not in readme] == []


def transcripts():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for command, shown in re.findall(
            r"```text\n\$ gradmatrix (.*?)\n(.*?)```", text, re.DOTALL
        ):
            if command.startswith("explain"):
                yield pytest.param(command, shown, id=f"{page.stem}-explain")
            elif "examples/" in command:
                name = f"{page.stem}-{command.split()[0]}"
                yield pytest.param(command, shown, id=name, marks=pytest.mark.slow)


@cache
def printed(command):
    return call(*command.split(), cwd=ROOT).out


@pytest.mark.parametrize(("command", "shown"), list(transcripts()))
def test_the_examples_print_what_is_shown(command, shown):
    for part in shown.split("...\n"):
        assert part in printed(command)


@pytest.mark.parametrize(
    ("line", "release"),
    [
        ("torch==2.8.*", "2.8"),
        ("torch == 2.7  # pip takes no later patch", "2.7.0"),
        ("torch==2.10.0+cpu ; python_version >= '3.10'", "2.10.0"),
        ("torch==1.13.1 \\", "1.13.1"),
    ],
)
def test_the_example_workflow_reads_the_pin(line, release):
    (pin,) = re.findall(r"pin\(\) \{.*", (ROOT / "docs/upgrade.md").read_text(encoding="utf-8"))
    requirements = f"torchvision==0.23.0\n{line}\n"
    read = subprocess.check_output(["bash", "-ec", f"{pin}; pin"], input=requirements, text=True)
    assert read == f"{release}\n"
