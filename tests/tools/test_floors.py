"""The README's figures on public reports do not decay, and healthy scripts keep their all-clear."""

import re
import sys

import pytest

from support import ROOT, call

REPORTED = ROOT / "tests" / "scripts" / "reported"
MISSED = {"memory_bank", "route_baseline", "signal_wgan", "staged_unfreeze"}
AT_ANOTHER_LINE = {
    "half_adapter",
    "pair_mask",
    "rotary_table",
    "sine_rnn",
    "summary_token",
    "tagger_groups",
}


def names(kind):
    return sorted(path.stem.partition("_")[2] for path in REPORTED.glob(f"{kind}_*.py"))


def diagnose(script):
    return call("diagnose", "--json", "--torch", "2.16", script, cwd=REPORTED, traceback=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in names("bug") if name not in MISSED])
def test_a_reported_mistake_is_still_found(name):
    result, lines = (
        diagnose(f"bug_{name}.py"),
        (REPORTED / f"bug_{name}.py").read_text().split("\n"),
    )
    named = [lines[each["at"]["line"] - 1] for each in result.json["findings"] if each["at"]]
    assert result.status == 1
    assert name in AT_ANOTHER_LINE or any(line.endswith("# <-") for line in named)


@pytest.mark.slow
@pytest.mark.parametrize("name", names("ok"))
def test_a_healthy_script_is_checked_in_full_and_passes(name):
    result = diagnose(f"ok_{name}.py")
    assert (result.status, result.json["findings"], result.json["unchecked"]) == (0, [], [])


def test_explain_still_ranks_the_causes_of_public_reports():
    table = call(ROOT / "benchmarks" / "explain_reports.py", cwd=ROOT, command=[sys.executable]).out
    reports, _, among_three, first = map(int, re.findall(r"\d+", table.partition("| all |")[2]))
    assert reports == 50 and among_three >= 38 and first >= 33
