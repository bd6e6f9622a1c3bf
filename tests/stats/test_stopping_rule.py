import math

import numpy as np
import pytest

from harness.stats.stopping_rule import can_reach_precision, get_max_trial_count, has_undecided_tie, is_undecided


def make_medians(deviation, count=4, level=10):
    """Return trial medians whose logarithms have exactly the standard deviation `deviation`."""
    values = np.resize([1.0, -1.0], count)
    return (level * np.exp(values / values.std(ddof=1) * deviation)).tolist()


@pytest.mark.parametrize(
    ("deviation", "count", "expected"),
    [
        (0.005, 4, False),  # already within 1%
        (0.02, 4, True),  # within 1% after 18 trials
        (0.02, 18, False),
        (0.04, 4, False),  # stable, and 1% would take 64 trials
        (0.07, 4, True),  # stable after 8 trials
        (0.07, 8, False),
        (0.15, 4, False),  # unstable even after 20 trials
    ],
)
def test_trials_continue_only_towards_a_reachable_goal(deviation, count, expected):
    assert can_reach_precision(make_medians(deviation, count), 20) is expected


def test_a_limit_inside_the_interval_is_undecided_until_the_interval_is_narrow():
    assert is_undecided(make_medians(0.04), 10.5)
    assert not is_undecided(make_medians(0.04), 11)
    assert not is_undecided(make_medians(0.005), 10)


@pytest.mark.parametrize(("ratio", "expected"), [(1, False), (1.02, True), (1 / 1.03, True), (1.1, False)])
def test_a_tie_is_decided_by_paired_ratios_whatever_the_drift(ratio, expected):
    drift = [10, 14, 9, 20]
    other = [math.prod(values) for values in zip(drift, make_medians(0.01, level=ratio), strict=True)]
    assert has_undecided_tie([drift, other], 2) is expected


def test_more_cases_get_fewer_rounds():
    assert [get_max_trial_count(count) for count in (1, 2, 3, 6, 50)] == [20, 18, 12, 6, 6]
