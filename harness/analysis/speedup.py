"""The ratio of two cases' latencies, and the speed-up over FP32."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace

from harness.grouping import group_by
from harness.records.case import Case, CaseKey
from harness.stats.summary import compute_margin_of_error


@dataclass(frozen=True)
class Speedup:
    """How many times as fast a case is as its reference."""

    ratio: float
    log_margin: float | None  # the half-width of the 95% interval of the ratio's logarithm
    is_paired: bool = False
    is_reference: bool = False

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.log_margin is None:
            return None
        return self.ratio / math.exp(self.log_margin), self.ratio * math.exp(self.log_margin)

    @property
    def margin(self) -> float:
        """The half-width of `interval`, or 0 if there is none."""
        return self.ratio * math.sinh(self.log_margin or 0)

    def __str__(self) -> str:
        if self.ratio < 0.1:
            return f"{self.ratio:.2g}×"
        return f"{self.ratio:.{1 if self.margin >= 0.05 else 2}f}×"


def compute_speedup(case: Case, reference: Case) -> Speedup | None:
    """Return the speed-up of `case` over `reference`, or None unless both have a latency on hardware.

    If their trials were interleaved, it is the geometric mean of the ratios within each round.
    """
    if not (case.p50_ms and reference.p50_ms and _is_comparable(case) and _is_comparable(reference)):
        return None
    if case.key == reference.key:
        return Speedup(1.0, None, is_reference=True)
    if case.trial_group and case.trial_group == reference.trial_group:
        # A case that reached its time limit has no trial in the last rounds.
        rounds = zip(reference.paired_medians_ms or [], case.paired_medians_ms or [], strict=False)
        ratios = [reference_ms / case_ms for reference_ms, case_ms in rounds]
        log_margin = compute_margin_of_error(ratios) if len(ratios) > 1 else None
        return Speedup(statistics.geometric_mean(ratios), log_margin, is_paired=True)
    margins = [math.log(high / low) / 2 for low, high in map(_get_latency_interval, (case, reference)) if low and high]
    return Speedup(reference.p50_ms / case.p50_ms, math.hypot(*margins) if len(margins) == 2 else None)


def compute_speedups(cases: Iterable[Case]) -> dict[CaseKey, Speedup]:
    """Return the speed-up of each successful case that has a reference and is not emulated.

    The reference is the FP32 case whose key differs only in the variant: same device, backend, threads and cores.
    """
    speedups: dict[CaseKey, Speedup] = {}
    for peers in group_by(filter(_is_comparable, cases), lambda case: replace(case.key, variant="")).values():
        if fp32 := [case for case in peers if case.precision == "fp32"]:
            reference = min(fp32, key=lambda case: (case.key.variant != "fp32", case.key.variant))
            speedups |= {case.key: speedup for case in peers if (speedup := compute_speedup(case, reference))}
    return speedups


def get_latency_margin(case: Case) -> float | None:
    """Return the half-width of the p50 interval in ms, or None if the case has no interval."""
    low, high = _get_latency_interval(case)
    return None if low is None or high is None else (high - low) / 2


def _get_latency_interval(case: Case) -> tuple[float | None, float | None]:
    return case.p50_low_ms, case.p50_high_ms


def _is_comparable(case: Case) -> bool:
    return case.status == "ok" and bool(case.p50_ms) and not case.emulated
