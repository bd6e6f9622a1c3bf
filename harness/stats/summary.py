"""Summary statistics for the latency samples of several trials."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The minimum sample count for each percentile. A tail percentile needs five samples above it.
MIN_SAMPLE_COUNTS = {50: 3, 90: 50, 99: 500}


def compute_percentile(samples: NDArray[Any], rank: int) -> float | None:
    """Return the percentile `rank` (50, 90 or 99) of `samples`, or None if they are too few."""
    return float(np.percentile(samples, rank)) if len(samples) >= MIN_SAMPLE_COUNTS[rank] else None


def compute_standard_error(trial_medians: Sequence[float]) -> float:
    """Return the standard error of the latency as a log ratio. Trials are independent; their samples are not."""
    return float(np.std(np.log(trial_medians), ddof=1) / math.sqrt(len(trial_medians)))


def compute_margin_of_error(trial_medians: Sequence[float], count: int | None = None) -> float:
    """Return the half-width of the 95% interval of the latency as a log ratio. Infinite for a single trial.

    With `count`, predict it for that many trials of the same variance.
    """
    if len(trial_medians) < 2:
        return math.inf
    from scipy.special import stdtrit

    count = count or len(trial_medians)
    standard_error = compute_standard_error(trial_medians) * math.sqrt(len(trial_medians) / count)
    return float(stdtrit(count - 1, 0.975) * standard_error)
