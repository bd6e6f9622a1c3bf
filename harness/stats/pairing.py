"""Estimates from timings that were taken in alternating turns. Drift that they share cancels out."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def compute_pseudomedian(values: Sequence[float] | NDArray[np.float64]) -> float:
    """Return the Hodges-Lehmann estimate of `values`: nearly as efficient as the mean, and robust to outliers."""
    return float(np.median(np.add.outer(values, values)[np.triu_indices(len(values))])) / 2


def pair_adjacent_turns(before: list[float], after: list[float], first_side: int) -> tuple[list[float], list[float]]:
    """Pair each turn with both neighbours, which cancels more drift. `before` went first if `first_side` is 0."""
    if first_side == 0:
        return before + before[1:], after + after[:-1]
    return before + before[:-1], after + after[1:]


def compute_paired_medians(medians: Sequence[float], turn_medians: Sequence[Sequence[float]]) -> list[float]:
    """Return the `medians` of one batch's cases, adjusted so that their ratios are those within a typical turn.

    `turn_medians` is by case, then by turn.
    """
    log_turns = np.log(turn_medians)
    level = statistics.geometric_mean(medians)
    return [level * math.exp(compute_pseudomedian(row)) for row in log_turns - log_turns.mean(axis=0)]
