import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from gradmatrix.errors import GradmatrixError
from gradmatrix.releases import table
from gradmatrix.releases.selection import select
from gradmatrix.results import baseline

ALL = [release.version for release in table.newest_patches()]
known = st.sampled_from(ALL)


def versions(text):
    return [choice.release.version for choice in select(text)]


def minor(version):
    return f"{version.major}.{version.minor}"


def test_the_default_and_all():
    assert versions(None) == [*map(Version, ["1.4.0", "1.5.1", "1.8.1", "1.10.2"]), ALL[-1]]
    minors = [f"1.{n}" for n in range(4, 14)] + [f"2.{n}" for n in range(17)]
    assert [minor(version) for version in versions("all")][:27] == minors
    assert versions("latest") == [ALL[-1]]


@given(st.lists(st.tuples(known, st.booleans()), min_size=1), st.sampled_from([",", " , "]))
def test_a_list_is_sorted_by_version_without_repeats(picks, comma):
    text = comma.join(minor(version) if short else str(version) for version, short in picks)
    assert versions(text) == sorted({version for version, _ in picks})
    assert all(choice.named for choice in select(text))


@given(known, known)
def test_a_range_includes_both_ends(start, stop):
    text = f"{minor(start)}..{minor(stop)}"
    if start > stop:
        with pytest.raises(GradmatrixError, match="backwards"):
            select(text)
    else:
        assert versions(text) == ALL[ALL.index(start) : ALL.index(stop) + 1]
        assert not any(choice.named for choice in select(text))


@given(st.text(alphabet="0123456789.,- +avlest٣²", max_size=12) | st.text(max_size=8))
def test_any_text_selects_or_is_refused_with_a_message(text):
    try:
        found = versions(text)
    except GradmatrixError as error:
        assert str(error).endswith(".")
    else:
        assert found == sorted(set(found))
        assert found[0] >= Version("1.4.0")


def test_ranges_with_patches_and_open_ends():
    assert list(map(str, versions("1.9.0..1.10.0"))) == ["1.9.0", "1.9.1", "1.10.0"]
    assert list(map(str, versions("..1.5"))) == ["1.4.0", "1.5.1"]
    assert versions("2.15..") == ALL[25:]


def test_a_patch_outside_the_table_follows_its_minor():
    (choice,) = select("1.9.0")
    assert choice.release.pythons == (8, 9)
    assert {"torch==1.9.0", "torchvision==0.10.*"} <= set(choice.release.requirements)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1.3.1", "too old"),
        ("1.14", "1.14.0"),
        ("two", "unknown"),
        ("2.1.0+cpu", "--torch-backend"),
    ],
)
def test_refusals_say_what_to_type(text, words):
    with pytest.raises(GradmatrixError, match=words):
        select(text)


def test_pins_name_their_release_and_no_address():
    for release in table.listed():
        assert f"\ntorch=={release} " in release.pins
        assert "://" not in release.pins


@pytest.mark.parametrize(
    ("torch", "published"),
    [("1.9.1", "1.9.1"), ("1.9.0", "1.9.1"), ("1.14.0.dev1", "1.13.1"), ("1.3.0", None)],
)
def test_a_release_is_held_to_the_nearest_published_one(torch, published):
    sheet = baseline.nearest(torch, "cpu")
    assert (sheet and sheet.torch) == published


def test_the_commands_list_the_releases_and_an_empty_store(gradmatrix):
    listed = gradmatrix("releases", "list", "--json").json
    assert listed["all"] == list(map(str, ALL))
    assert gradmatrix("envs", "list", "--json").json["environments"] == []
    assert gradmatrix("envs", "prune", "1.4", "--json").json["removed"] == []
