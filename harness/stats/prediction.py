"""Prediction intervals for a latency, from earlier runs. Values are natural logarithms, so differences are ratios."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.stats.sequential import ConfidenceInterval

MIN_HISTORY_RUNS = 5
LEVEL_RUNS = 7  # the most runs that set the expected latency; with more, slow drift exceeds the interval too often
MIN_STANDARD_DEVIATION = 0.001  # a coarse timer can repeat a timing exactly
PRIOR_STANDARD_DEVIATION = 0.15  # between runs: that of a shared virtual machine, which a board rarely exceeds
_CLIP_FACTOR = 6  # times the median difference, which is about four standard deviations
_OUTLIER_DEVIATIONS = 4
_MEDIAN_DIFFERENCE = 0.954  # between two normal values, in standard deviations


@dataclass(frozen=True)
class LatencyPrediction:
    """The predictive t distribution of the logarithm of the next latency."""

    level: float
    standard_error: float = math.inf  # of the difference between a new value and `level`; infinite without history
    degrees_of_freedom: float = 1
    prior_error: float = math.inf  # an upper bound on the true standard error, which limits the t interval
    level_count: int = 1  # the number of runs that set `level`
    min_radius: float = 0  # covers transient slowdowns, which the standard error does not describe

    @property
    def has_history(self) -> bool:
        return math.isfinite(self.standard_error)

    def compute_radius(self, alpha: float) -> float:
        """Return the radius of the two-sided prediction interval at confidence 1 - `alpha`."""
        radius = -statistics.NormalDist().inv_cdf(alpha / 2) * self.prior_error
        if self.has_history:
            radius = min(radius, compute_t_quantile(self.degrees_of_freedom, alpha) * self.standard_error)
        return max(radius, self.min_radius)

    def estimate_change(self, latency_ms: float, alpha: float) -> ConfidenceInterval:
        """Return the change of `latency_ms` from the level in percent, with its interval at confidence 1 - `alpha`."""
        radius = self.compute_radius(alpha)
        change = math.log(latency_ms) - self.level
        log_ratios = change, change - radius, change + radius
        return ConfidenceInterval(*(100 * math.expm1(min(log_ratio, 50)) for log_ratio in log_ratios))


@functools.lru_cache(maxsize=256)
def compute_t_quantile(degrees_of_freedom: float, alpha: float) -> float:
    """Return the radius of a two-sided t interval at confidence 1 - `alpha`, in standard errors."""
    from scipy.special import stdtrit

    return -float(stdtrit(degrees_of_freedom, alpha / 2))


def estimate_standard_deviation(differences: Sequence[float]) -> float:
    """Estimate the standard deviation of one run from the `differences` between consecutive runs.

    Unlike deviations from a mean, successive differences are barely inflated by a drift or a level shift.
    They are clipped, so that one outlier does not widen the interval for weeks.
    """
    magnitudes = sorted(map(abs, differences))
    clipped = np.minimum(magnitudes, _CLIP_FACTOR * max(statistics.median(magnitudes), MIN_STANDARD_DEVIATION))
    return max(math.sqrt(clipped @ clipped / len(magnitudes) / 2), MIN_STANDARD_DEVIATION)


def compute_excursions(differences: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each interior run, the part of its deviation that the next run reverts. A level shift gives 0."""
    incoming, outgoing = differences[:-1], differences[1:]
    return np.where(incoming * outgoing < 0, np.minimum(np.abs(incoming), np.abs(outgoing)), 0)


def estimate_min_radius(excursions: NDArray[np.float64], factor: float) -> float:
    """Return `factor` times the largest of the past `excursions` (cases by runs), ignoring the single worst run."""
    return factor * float(sorted([0, 0, *excursions.max(axis=0).tolist()])[-2])


def predict_from_history(
    log_latencies: Sequence[float], trusted_count: int, differences: Sequence[float]
) -> LatencyPrediction:
    """Predict the next latency from `log_latencies`, which start at the baseline, and from successive `differences`.

    The level is the median of the first `trusted_count`, and of later ones up to `LEVEL_RUNS` that are not outliers.
    It is then fixed, so small shifts accumulate and are reported until accepted.
    """
    inliers = list(log_latencies[: max(trusted_count, 1)])
    if len(differences) >= MIN_HISTORY_RUNS - 1:
        deviation = estimate_standard_deviation(differences)
        for value in log_latencies[len(inliers) : LEVEL_RUNS]:
            if abs(value - statistics.median(inliers)) < _OUTLIER_DEVIATIONS * deviation:
                inliers.append(value)
    return predict_from_level(statistics.median(inliers), len(inliers), differences)


def predict_from_level(level: float, level_count: int = 1, differences: Sequence[float] = ()) -> LatencyPrediction:
    """Predict a value around `level`, the median of `level_count` runs.

    If `differences` span fewer than `MIN_HISTORY_RUNS` runs, only the prior sets the interval.
    """
    scale = math.sqrt(1 + (1 if level_count < 3 else math.pi / 2) / level_count)  # adds the variance of a median
    if len(differences) < MIN_HISTORY_RUNS - 1:
        return LatencyPrediction(level, prior_error=PRIOR_STANDARD_DEVIATION * scale, level_count=level_count)
    # The median difference shows noise that exceeds the prior, and ignores the level shift that is being tested.
    bound = max(PRIOR_STANDARD_DEVIATION, statistics.median(map(abs, differences)) / _MEDIAN_DIFFERENCE)
    degrees_of_freedom = 2 * len(differences) ** 2 / (3 * len(differences) - 1)  # adjacent differences share a run
    standard_error = estimate_standard_deviation(differences) * scale
    return LatencyPrediction(level, standard_error, degrees_of_freedom, bound * scale, level_count)


def predict_from_trials(level_ms: float, intervals: Sequence[tuple[float, float, int]]) -> LatencyPrediction:
    """Apply Welch's method to two measurements, each given as its 95% interval in ms and its trial count."""
    variances = [
        (max(math.log(high / low) / 2 / compute_t_quantile(trials - 1, 0.05), MIN_STANDARD_DEVIATION) ** 2, trials - 1)
        for low, high, trials in intervals
    ]
    total = sum(variance for variance, _ in variances)
    degrees_of_freedom = total**2 / sum(variance**2 / count for variance, count in variances)
    return LatencyPrediction(math.log(level_ms), math.sqrt(total), degrees_of_freedom)
