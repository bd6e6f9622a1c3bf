"""Whether another trial can change a decision or usefully narrow an interval."""

import math
import statistics
from collections.abc import Sequence
from itertools import combinations

from harness.stats.summary import compute_margin_of_error, compute_standard_error

MIN_TRIALS = 4
TARGET_MARGIN = 0.01
UNSTABLE_STANDARD_ERROR = 0.025  # with many trials, a confidence interval of ±5%

_MAX_TRIALS = 20
_MAX_TRIALS_OF_MANY = 6
_MAX_TOTAL_TRIALS = 36


def get_max_trial_count(case_count: int) -> int:
    """Return the most trials of each of `case_count` cases that alternate, and so span more time together."""
    return min(max(_MAX_TOTAL_TRIALS // case_count, _MAX_TRIALS_OF_MANY), _MAX_TRIALS)


def can_reach_precision(medians: Sequence[float], max_count: int) -> bool:
    """Return whether the trial `medians` miss the target margin, or stability, and would reach it in `max_count`."""
    shrinkage = math.sqrt(len(medians) / max_count)
    standard_error = compute_standard_error(medians)
    return standard_error * shrinkage <= UNSTABLE_STANDARD_ERROR < standard_error or compute_margin_of_error(
        medians, max_count
    ) <= TARGET_MARGIN < compute_margin_of_error(medians)


def has_misleading_medians(pooled_medians: Sequence[float], paired_medians: Sequence[Sequence[float]]) -> bool:
    """Return whether the ratios of the cases' `pooled_medians` are far from those of their `paired_medians`.

    If a device was fast for half of the samples and slow for the rest, each median falls in either mode by chance.
    """
    offsets = [
        math.log(pooled / statistics.geometric_mean(paired))
        for pooled, paired in zip(pooled_medians, paired_medians, strict=True)
    ]
    return max(offsets) - min(offsets) > 2 * TARGET_MARGIN


def is_undecided(values: Sequence[float], limit: float) -> bool:
    """Return whether the interval of `values` contains `limit`, and is wider than the target margin."""
    distance = abs(math.log(statistics.geometric_mean(values) / limit))
    return compute_margin_of_error(values) > max(distance, TARGET_MARGIN)


def has_undecided_tie(paired_medians: Sequence[Sequence[float]], tie_pct: float) -> bool:
    """Return whether any two cases' `paired_medians` may or may not differ by more than `tie_pct`."""
    return any(
        is_undecided([one / other for one, other in zip(*pair, strict=True)], limit)
        for pair in combinations(paired_medians, 2)
        for limit in (1 + tie_pct / 100, 1 / (1 + tie_pct / 100))
    )
