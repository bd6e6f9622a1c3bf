"""An anytime-valid confidence interval: it can be evaluated after every new score without raising its error rate.

It is Lai's confidence sequence for a normal mean of unknown variance. The likelihood ratio of the t statistic, mixed
over effect sizes, is a martingale, so the chance that it ever reaches 1 / alpha is at most alpha. The interval
contains the means for which it has not.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_PRECISION = 0.25  # of the mixture, which is most powerful for effects of 2 standard deviations. Any value is valid.
_TRIM_EVERY = 8  # one more score is trimmed from each end for every 8 scores


class ConfidenceInterval(NamedTuple):
    """A point estimate and its bounds."""

    estimate: float
    low: float
    high: float


def get_min_score_count(alpha: float) -> int:
    """Return the smallest even number of scores for a verdict at the significance level `alpha`.

    If each process falls into a fast or a slow mode by chance, up to a quarter of all pairs show the same false change.
    """
    return 2 * math.ceil(math.log(4 / alpha, 4) / 2)


def compute_anytime_interval(scores: Sequence[float], alpha: float) -> ConfidenceInterval:
    """Return the interval for the centre of independent, symmetric `scores`. It is unbounded if they are too few.

    It uses the trimmed mean and Yuen's variance, so that one outlier does not delay a verdict by dozens of scores.
    """
    ordered, count, min_count = sorted(scores), len(scores), get_min_score_count(alpha)
    trim_count = max(0, min(count // _TRIM_EVERY, (count - min_count) // 2))
    retained = ordered[trim_count : count - trim_count]
    centre = statistics.fmean(retained)
    radius = _compute_radius(len(retained), alpha) if count >= min_count else math.inf
    if math.isfinite(radius):
        winsorized = [retained[0]] * trim_count + retained + [retained[-1]] * trim_count
        mean = statistics.fmean(winsorized)
        radius *= math.sqrt(sum((score - mean) ** 2 for score in winsorized) / len(retained))
    return ConfidenceInterval(centre, centre - radius, centre + radius)


def _compute_radius(count: int, alpha: float) -> float:
    """Return the radius for `count` scores, in standard deviations of the scores."""
    weight = count + _PRECISION
    bound = (alpha**2 * _PRECISION / weight) ** (1 / count)
    denominator = bound * weight - _PRECISION
    return math.sqrt((1 - bound) * weight / denominator) if denominator > 0 else math.inf
