"""Results and recommendations for each device and each group of devices."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from harness.analysis.recommendation import recommend_for_group, recommend_variants
from harness.analysis.speedup import Speedup, compute_speedups
from harness.grouping import group_by
from harness.records.case import Case, CaseKey
from harness.records.metrics import BYTES_PER_MB
from harness.records.recommendation import Recommendation
from harness.reporting.report.labels import FilterScope, Label, Labeled, Labeler

METRIC_COLUMNS = (
    *("p50_ms", "p50_low_ms", "p50_high_ms", "p90_ms", "p99_ms", "max_ms", "first_ms"),
    *("load_ms", "cold_load_ms", "compile_ms", "peak_mb", "size_bytes", "delegated_pct"),
    *("top1", "top5", "top1_loss", "top1_loss_low", "top1_loss_high", "agreement", "sqnr_db", "metric"),
    *("settled_ms", "throttled_after_s", "missed_deadlines", "energy_mj", "energy_above_idle_mj"),
)


@dataclass
class CaseResult(Case):
    """A case aggregated over the units of a group, or of one device. Only `METRIC_COLUMNS` and `samples` are set.

    With several successful units, `p50_low_ms` and `p50_high_ms` are the fastest and the slowest unit's p50.
    """

    case_ids: list[str] = field(default_factory=list)  # one for each unit
    units_ok: int = 0
    spread_pct: float | None = None  # the range of the units' p50, relative to their median
    versus_fp32: Speedup | None = None
    recommended: bool = False
    within_budget: bool | None = None
    why: str | None = None  # the reason that it is not recommended

    @property
    def size_mb(self) -> float | None:
        return self.size_bytes and self.size_bytes / BYTES_PER_MB

    @property
    def budget(self) -> dict[str, float]:
        return self.details.get("budget") or {}


@dataclass(frozen=True)
class RecommendedResult:
    """A recommendation, with the result that it selects, if any."""

    recommendation: Recommendation
    result: CaseResult | None
    reachable: bool  # whether at least one unit was reachable


def aggregate_results(cases: list[Case], labeler: Labeler) -> list[Labeled[CaseResult]]:
    """Return a result for each configuration on each group or ungrouped device, then each unit's own results."""
    results = []
    for name, unit_view, view_cases in _iter_views(cases, labeler):
        by_key: dict[CaseKey, list[Case]] = {}
        for case in view_cases:
            by_key.setdefault(replace(case.key, device=name), []).append(case)
        view_results = [_aggregate_units(key, units) for key, units in by_key.items()]
        speedups = compute_speedups(view_results)
        for result in view_results:
            result.versus_fp32 = speedups.get(result.key)
            label = labeler.create_label(
                result.key,
                result.precision,
                unit_count=len(result.case_ids),
                unit_view=unit_view,
                emulated=result.emulated,
            )
            results.append(Labeled(label, result))
    return results


def recommend_results(
    cases: list[Case], results: list[Labeled[CaseResult]], labeler: Labeler
) -> list[Labeled[RecommendedResult]]:
    """Recommend a variant for each model on each group and device, and record the verdicts in `results`.

    The stored recommendations are not used, because a report aggregates units and may span several runs.
    """
    result_by_case = {
        (row.record.key.device, case_id): row.record for row in results for case_id in row.record.case_ids
    }
    rows = []
    for name, unit_view, view_cases in _iter_views(cases, labeler):
        for subject, candidates in group_by(view_cases, lambda case: labeler.format_subject(case.key)).items():
            unit_count = len({case.key.device for case in candidates})
            reachable = any(case.status != "unreachable" for case in candidates)
            for recommendation in recommend_for_group(candidates) if unit_count > 1 else recommend_variants(candidates):
                for loser in recommendation.losers:
                    rejected = result_by_case[name, loser["case_id"]]
                    rejected.why, rejected.within_budget = loser["why"], loser["within_budget"]
                if selected := result_by_case.get((name, recommendation.case_id or "")):
                    selected.recommended = selected.within_budget = True
                scope = FilterScope(name, recommendation.model, recommendation.precision, unit_view)
                setting = labeler.format_setting(selected.key, selected.emulated) if selected else ""
                label = Label(scope, subject, recommendation.variant or "", setting, unit_count)
                rows.append(Labeled(label, RecommendedResult(recommendation, selected, reachable)))
    return rows


def _iter_views(cases: list[Case], labeler: Labeler) -> Iterator[tuple[str, bool, list[Case]]]:
    """Yield the name, `unit_view` and cases of each group or ungrouped device, then of each unit of a group."""
    for name, view_cases in group_by(cases, lambda case: labeler.get_aggregate_name(case.key.device)).items():
        yield name, False, view_cases
    for device, view_cases in group_by(cases, lambda case: case.key.device).items():
        if labeler.get_aggregate_name(device) != device:
            yield device, True, view_cases


def _aggregate_units(key: CaseKey, units: list[Case]) -> CaseResult:
    """Take each metric's median over the successful units, and the maximum for `max_ms`.

    A unit whose output was wrong has a latency, which is excluded. So is an emulated unit beside real ones.
    """
    successful = [case for case in units if case.status == "ok"]
    successful = [case for case in successful if not case.emulated] or successful
    first = (successful or units)[0]
    metrics: dict[str, Any] = {}
    for column in METRIC_COLUMNS:
        if values := [value for case in successful if (value := getattr(case, column)) is not None]:
            metrics[column] = max(values) if column == "max_ms" else median(values)
    result = CaseResult(
        key,
        run=first.run,
        status=first.status,
        error=first.error,
        flags=sorted({flag for case in units for flag in case.flags if flag != "emulated" or first.emulated}),
        precision=first.precision,
        runtime=", ".join(sorted({case.runtime for case in successful if case.runtime})) or None,
        power_sensor=first.power_sensor,
        details=first.details,
        samples=sum(case.samples or 0 for case in successful) or None,
        case_ids=[case.key.id for case in units],
        units_ok=len(successful),
        **metrics,
    )
    if len(successful) == 1:
        result.trial_group, result.paired_medians_ms = first.trial_group, first.paired_medians_ms
    if len(latencies := [case.p50_ms for case in successful if case.p50_ms]) > 1:
        result.p50_low_ms, result.p50_high_ms = min(latencies), max(latencies)
        result.spread_pct = 100 * (max(latencies) - min(latencies)) / median(latencies)
    return result
