"""The census names cases that exist, and that show what it says they do."""

import pytest

from gradmatrix import results
from gradmatrix.corpus import census, selection

IDS = {path.stem for path in selection.corpus_paths()}
ENTRIES = [entry for area in census.read() for entry in area.entries]
each_entry = pytest.mark.parametrize("entry", ENTRIES, ids=lambda e: (e.message or e.symptom)[:50])


@pytest.fixture(scope="module")
def said():
    """Every message that each case was measured to give."""
    found = {name: set() for name in IDS}
    for cell in (cell for sheet in results.published() for cell in sheet.cells):
        seen = cell.observation
        found[cell.case].update(each.text for each in (seen.exception, *seen.warnings) if each)
    return found


def test_it_has_messages_and_symptoms():
    assert sum(bool(entry.message) for entry in ENTRIES) >= 50
    assert sum(bool(entry.symptom) for entry in ENTRIES) >= 15


@each_entry
def test_its_cases_exist_and_every_common_cause_has_one(entry):
    assert bool(entry.message) != bool(entry.symptom)
    by_count = "common" if entry.reports >= 6 else "occasional" if entry.reports >= 2 else "rare"
    assert entry.frequency == by_count
    for cause in entry.causes:
        assert set(cause.cases) <= IDS
        assert cause.cases or cause.uncovered
        assert cause.cases or not (cause.common and entry.frequency == "common")


def test_a_message_was_measured_in_one_of_its_cases(said):
    named = {
        entry.message: cases
        for entry in ENTRIES
        if entry.message and (cases := [case for cause in entry.causes for case in cause.cases])
    }
    assert named
    assert [
        m for m, cases in named.items() if not any(m in t for c in cases for t in said[c])
    ] == []
