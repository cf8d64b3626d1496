"""What fixes cost is published on the default releases, and a real change is told from noise."""

from gradmatrix.locations import REPORTS
from gradmatrix.report import cost_page
from gradmatrix.results import costs
from gradmatrix.results.costs import Cost, Costs


def run(torch, *rows, hardware="cpu"):
    found = [Cost("family", n, "a", time, spread, 0, peak, 0, ()) for n, time, spread, peak in rows]
    return Costs(1, torch, "cpu", hardware, 7, found)


def flagged(*runs):
    return [(shift.fix, shift.what, shift.ratios) for shift in cost_page.shifts(runs)]


def test_only_a_change_beyond_the_noise_is_flagged():
    old = run("1.4", ("a", 1, 0.01, 100), ("b", 2, 0.01, 100))
    assert flagged(old, run("1.5", ("a", 1, 0.01, 100), ("b", 3, 0.01, 150))) == [
        ("b", "time", (2, 3)),
        ("b", "memory", (1, 1.5)),
    ]
    assert not flagged(old, run("1.5", ("a", 1, 0.3, 100), ("b", 3, 0.3, 105)))
    assert not flagged(old, run("1.5", ("a", 3, 0.01, 100), ("b", 6, 0.01, 100)))
    assert not flagged(old, run("1.5", ("a", 1, 0, 100), ("b", 3, 0, 100), hardware="other"))


def test_a_new_cheapest_fix_moves_no_other():
    old = run("1.4", ("a", 2, 0, 100), ("b", 4, 0, 100))
    assert not flagged(old, run("1.5", ("a", 2, 0, 100), ("b", 4, 0, 100), ("c", 1, 0, 10)))


def test_the_default_releases_have_time_and_memory_against_the_cheapest_fix():
    runs = costs.read(REPORTS)
    assert {each.torch for each in runs} >= {"1.4.0", "1.5.1", "1.8.1", "1.10.2", "2.16.0"}
    for each in runs:
        for family in {cost.family for cost in each.costs}:
            fixes = [cost for cost in each.costs if cost.family == family and cost.is_fix]
            assert min(c.time_ratio for c in fixes) == min(c.memory_ratio for c in fixes) == 1
