"""`upgrade --script` starts the script on the new release, with the user's packages."""

import subprocess
from xml.etree import ElementTree

import pytest
from uv import find_uv_bin

from support import call

pytestmark = pytest.mark.slow

TRAIN = "import torch\n{}\ntorch.ones(2, requires_grad=True).sin().sum().backward()\n"
ONLY_ON_OLD = "assert torch.__version__ < '1.5', 'gone'"


@pytest.fixture
def upgrade(python_of, tmp_path):
    def upgrade(line, *options, new="1.5"):
        python_of("1.4"), python_of(new)
        (tmp_path / "train.py").write_text(TRAIN.format(line))
        command = ("upgrade", "1.4", new, "--script", "train.py", "--json", *options)
        return call(*command, cwd=tmp_path, traceback=True)

    return upgrade


@pytest.mark.parametrize("recorded_on", ["1.4", "1.5"])
def test_an_error_there_is_a_regression_that_can_be_accepted(upgrade, tmp_path, recorded_on):
    files = ("--markdown", "u.md", "--junit", "u.xml")
    result = upgrade(ONLY_ON_OLD, "--torch", recorded_on, *files)
    error = result.json["start"]["error"]
    assert (result.status, error["message"], error["place"]["line"]) == (1, "gone", 2)
    assert "fails on torch 1.5.1 at train.py:2" in (tmp_path / "u.md").read_text().replace("\\", "")
    tests = ElementTree.parse(tmp_path / "u.xml").iter("testcase")
    assert [test.get("name") for test in tests if test.find("failure") is not None] == ["start"]
    accepted = upgrade(ONLY_ON_OLD, "--torch", recorded_on, "--accepted", "a.txt", "--accept")
    assert "script:start ok -> raises" in (tmp_path / "a.txt").read_text()
    assert accepted.status == (0 if recorded_on == "1.4" else 2)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("torch.__version__ < '1.5' or __import__('absent')", "missing: absent"),
        ("torch.__version__ < '1.5' or exit()", "without a backward call"),
    ],
)
def test_what_cannot_be_tried_is_unchecked(upgrade, line, said):
    result = upgrade(line, "--torch", "1.4")
    (part,) = result.json["unchecked"]
    assert (result.status, result.json["start"]["checked"]) == (2, False) and said in part


def test_an_error_that_the_old_release_has_too_is_no_regression(upgrade, python_of):
    result = upgrade("torch.linalg", "--python", python_of("1.8"))
    assert result.status == 2 and "fails on the old release too" in result.json["unchecked"][0]


def test_private_and_editable_packages_are_found_where_they_are(upgrade, own_environment, tmp_path):
    python, site = own_environment("torch", "numpy")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "edited.py").write_text(f"import torch\ndef use(): {ONLY_ON_OLD}")
    (site / "edited.pth").write_text(str(tmp_path / "elsewhere"))
    (site / "private.py").touch()
    nowhere = ("--python", python)
    assert upgrade("import private, edited", *nowhere).status == 0
    result = upgrade("import private, edited; edited.use()", *nowhere)
    assert result.status == 1 and result.json["start"]["error"]["place"]["line"] == 2


def test_a_compiled_package_is_resolved_for_another_python(upgrade, own_environment):
    python, _ = own_environment("torch", "numpy")
    install = [find_uv_bin(), "-q", "pip", "install", "--python", python, "--no-deps"]
    subprocess.run([*install, "xxhash==3.4.1"], check=True)
    line = "import numpy, xxhash; assert (xxhash.VERSION, numpy.__version__[0]) == ('3.4.1', '1')"
    result = upgrade(line, "--python", python, new="2.8")
    assert (result.status, result.json["start"]["checked"]) == (0, True), result.text
