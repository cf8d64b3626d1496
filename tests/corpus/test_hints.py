"""Search data lives in each topic's hints.toml, and is still accepted in `CASE`."""

import msgspec
import pytest

from gradmatrix.corpus import hints, selection
from gradmatrix.corpus.case import read
from gradmatrix.errors import GradmatrixError
from support import HEALTHY, ROOT, write_case


def test_each_topic_has_a_table_for_each_of_its_cases_and_no_case_keeps_its_own():
    for topic in ROOT.glob("cases/[!_.]*/"):
        tables = msgspec.toml.decode((topic / hints.FILE).read_bytes())
        assert set(tables) == {path.stem for path in topic.glob("*.py")}
    for case in selection.select([]):
        assert not [key for key in hints.KEYS if f'\n    "{key}":' in case.source], case.id


def test_a_users_case_keeps_them_in_its_dict(tmp_path):
    keys = '{"apis": "torch.relu", "clues": ["relu"], "tell": "It is yours.", "common": 2}'
    case = read(write_case(tmp_path, f"{HEALTHY}CASE = {keys}"))
    assert case.hints == hints.Hints(("torch.relu",), 2, ("relu",), "It is yours.")
    assert "common" in read(write_case(tmp_path, HEALTHY + 'CASE = {"common": 9}')).problem


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / hints.FILE).write_text('[mine]\ntell = "café"\n', encoding, newline="\r\n")
    assert hints.of(tmp_path / "mine.py").tell == "café"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[mine", "is not valid"),
        ("common = 1", "table for each case"),
        ("[mine]\nclue = 'a'", "Did you mean clues"),
        ("[mine]\nclues = ['(']", "no regular expression"),
        ("[mine]\ncommon = 'very'", "common"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(tmp_path, text, cause):
    (tmp_path / hints.FILE).write_text(text)
    with pytest.raises(GradmatrixError, match=f"hints.toml.*{cause}"):
        hints.of(tmp_path / "mine.py")


def test_a_new_corpus_case_gets_a_table(checkout):
    path = checkout.folder / "cases" / "hooks" / hints.FILE
    before = path.read_text()
    assert checkout.call("new", "fresh_one", "--topic", "hooks").status == 0
    assert path.read_text().startswith(before)
    assert hints.of(path.with_name("fresh_one.py")).apis
