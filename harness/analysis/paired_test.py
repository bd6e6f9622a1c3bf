"""A sequential paired test of latency or load time."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from harness.analysis.verdicts import classify_change, compute_threshold_pct, mark_below_floor
from harness.records.case import CaseKey
from harness.records.comparison import Comparison
from harness.stats.pairing import compute_pseudomedian
from harness.stats.sequential import compute_anytime_interval, get_min_score_count


class PairedTest:
    """Accumulates one log ratio for each pair of processes, since timings within a process are not independent."""

    def __init__(self, key: CaseKey, metric: Literal["latency", "load"], percent: float, floor_ms: float, alpha: float):
        self.key, self.metric, self.percent, self.floor_ms, self.alpha = key, metric, percent, floor_ms, alpha
        self.scores: list[float] = []
        self._before_ms: list[float] = []
        self.decided = False

    def add_pair(self, before_ms: Sequence[float], after_ms: Sequence[float]) -> None:
        """Add the interleaved timings of one pair of processes. Pairs after the first verdict are ignored."""
        if self.decided:
            return
        self.scores.append(compute_pseudomedian([math.log(b / a) for a, b in zip(before_ms, after_ms, strict=True)]))
        self._before_ms.append(statistics.median(before_ms))
        # The order of the two workloads alternates, so only an even number of pairs is free of order bias.
        self.decided = len(self.scores) % 2 == 0 and self.get_comparison().verdict != "inconclusive"

    def get_comparison(self) -> Comparison:
        """Return the verdict on the pairs added so far."""
        before = statistics.median(self._before_ms)
        threshold = compute_threshold_pct(self.percent, self.floor_ms, before)
        change, low, high = map(_convert_to_percent, compute_anytime_interval(self.scores, self.alpha))
        bounded = math.isfinite(high)
        row = Comparison(
            self.key,
            self.metric,
            classify_change(change, low, high, threshold),
            change_pct=change,
            low_pct=low if bounded else None,
            high_pct=high if bounded else None,
            before=before,
            after=before * (1 + change / 100),
            unit="ms",
            method="paired",
            pairs=len(self.scores),
            confidence=1 - self.alpha,
            threshold_pct=threshold,
        )
        return mark_below_floor(row, self.percent)

    def estimate_pair_count(self) -> int:
        """Estimate the total number of pairs that a verdict needs at the current noise level."""
        comparison = self.get_comparison()
        min_count = max(get_min_score_count(self.alpha), len(self.scores) + 2)
        if comparison.high_pct is None or comparison.change_pct is None or comparison.threshold_pct is None:
            return min_count
        size = abs(comparison.change_pct)
        margin = max(size, comparison.threshold_pct - size)
        return max(
            min_count, math.ceil(len(self.scores) * ((comparison.high_pct - comparison.change_pct) / margin) ** 2)
        )


def _convert_to_percent(log_ratio: float) -> float:
    return 100 * math.expm1(log_ratio) if log_ratio < 100 else math.inf
