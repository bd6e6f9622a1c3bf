"""The summary panels at the top of the report: recommendations, regressions and warnings."""

from collections import Counter
from dataclasses import dataclass, field, replace

from harness.grouping import group_by
from harness.records.comparison import Comparison
from harness.records.gate import CONVERSION_MODEL_NAME
from harness.records.reason_codes import ReasonCode
from harness.reporting.comparisons import get_case_verdict, summarize_verdicts
from harness.reporting.findings import SummaryEntry, describe_finding
from harness.reporting.formatting import format_count
from harness.reporting.report.labels import FilterScope, Labeled
from harness.reporting.report.problems import ProblemKind, collect_problems
from harness.reporting.report.report_data import ReportData
from harness.reporting.report.results import RecommendedResult
from harness.reporting.report.tables.summary import (
    build_problems_table,
    build_recommendations_table,
    build_regressions_table,
)
from harness.reporting.report.tables.table import ReportTable, Scopes, Tone

PRIMARY_PANEL_ROWS = 8  # shown before "Show all", in the first panel
SECONDARY_PANEL_ROWS = 3
MAX_LISTED_MODELS = 6
MAX_ROWS_WITHOUT_BREAKDOWN = 6


@dataclass
class SummaryPanel:
    """A headline, lines of detail, and the table that supports them. Headlines ignore the page's filters."""

    headline: str
    tone: Tone
    details: list[str]
    table: ReportTable
    findings: list[tuple[SummaryEntry, Scopes]] = field(default_factory=list)  # the summary that `check` prints


def build_summary_panels(data: ReportData) -> list[SummaryPanel]:
    """Return the three panels. Regressions come first if the gate has findings, else recommendations."""
    recommendations = _summarize_recommendations(data)
    regressions = replace(_summarize_regressions(data), findings=_list_findings(data))
    panels = [regressions, recommendations] if regressions.findings else [recommendations, regressions]
    return [*panels, _summarize_problems(data)]


def _list_findings(data: ReportData) -> list[tuple[SummaryEntry, Scopes]]:
    """Return the text of each finding, with the filters under which the page shows it."""
    scopes = {row.record.key.id: row.label.scope for row in data.comparisons}
    return [
        (describe_finding(finding), tuple({scopes[case_id]: None for case_id in finding.case_ids}) or (FilterScope(),))
        for finding in data.findings
    ]


def _summarize_recommendations(data: ReportData) -> SummaryPanel:
    def get_priority(row: Labeled[RecommendedResult]) -> tuple[bool, ...]:
        """Rows that need a decision sort first. Unreachable devices sort last, because the warnings list them."""
        return not row.record.reachable, row.record.result is not None, not row.record.recommendation.caveats

    table = build_recommendations_table(sorted(data.recommendations, key=get_priority))
    rows = [row for row in data.recommendations if not row.label.scope.unit_view]
    if not rows:
        return SummaryPanel("No model was measured", "plain", [], table)
    by_subject = group_by(rows, lambda row: row.label.subject)
    is_unanimous = len(set(map(_get_variant_name, rows))) == 1
    details = []
    if (
        not is_unanimous
        and len(rows) > max(len(by_subject), MAX_ROWS_WITHOUT_BREAKDOWN)
        and len(by_subject) <= MAX_LISTED_MODELS
    ):
        details = [f"{subject}: {_format_breakdown(subject_rows)}" for subject, subject_rows in by_subject.items()]
    recommended_count = sum(row.record.result is not None for row in rows)
    unknown_count = sum(not row.record.reachable for row in rows)
    ineligible_count = len(rows) - recommended_count - unknown_count
    if recommended_count < len(rows):
        counts = {
            "recommended": recommended_count,
            "with no eligible variant": ineligible_count,
            "unknown": unknown_count,
        }
        headline = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
        if len(rows) in (ineligible_count, unknown_count):
            headline = "No eligible variant" if ineligible_count else "Unknown"
        is_missed = any(row.record.recommendation.budget_missed for row in rows)
        return SummaryPanel(headline, "bad" if is_missed else "warn", details, table)
    if is_unanimous:
        devices = {row.label.scope.device for row in rows}
        headline = f"Ship {rows[0].label.variant} on {devices.pop() if len(devices) == 1 else 'every device'}"
    else:
        headline = "Every model has a variant to ship" if len(by_subject) > 1 else f"Ship {_format_breakdown(rows)}"
    if any(row.record.recommendation.caveats for row in rows):
        return SummaryPanel(f"{headline}, with caveats", "warn", details, table)
    return SummaryPanel(headline, "good", details, table)


def _get_variant_name(row: Labeled[RecommendedResult]) -> str:
    return row.label.variant or ("none" if row.record.reachable else "unknown")


def _format_breakdown(rows: list[Labeled[RecommendedResult]]) -> str:
    """Return the devices of each recommended variant, such as "int8 on 12 of 13, fp16 on pi3"."""
    parts = []
    for variant, matches in sorted(group_by(rows, _get_variant_name).items(), key=lambda item: -len(item[1])):
        devices = [row.label.scope.device or "" for row in matches]
        parts.append(f"{variant} on {' and '.join(devices) if len(devices) < 3 else f'{len(devices)} of {len(rows)}'}")
    return ", ".join(parts)


def _summarize_regressions(data: ReportData) -> SummaryPanel:
    """The headline is "No regressions" only if every case that was not skipped has a verdict."""
    regressions = [row for row in data.comparisons if row.record.verdict == "worse"]
    regressions.sort(key=lambda row: (row.record.metric != "status", -abs(row.record.change_pct or 0)))
    table = build_regressions_table(regressions)
    comparisons = [row.record for row in data.comparisons]
    if not comparisons:
        return SummaryPanel("Not checked", "plain", ["“boardbench check” has not been run on these results."], table)
    by_case = group_by((row for row in comparisons if row.metric != "device"), lambda comparison: comparison.key)
    counts = Counter(map(get_case_verdict, by_case.values()))
    unchecked_count = sum(row.record.key not in by_case and row.record.status != "skipped" for row in data.cases)
    by_kind = group_by(comparisons, _is_conversion)
    details = [
        f"{title}{summarize_verdicts(by_kind[is_conversion])}."
        for is_conversion, title in ((False, "Models, " * (len(by_kind) > 1)), (True, "FP16 conversions, "))
        if is_conversion in by_kind
    ]
    if unchecked_count:
        details.append(f"Not checked: {format_count(unchecked_count, 'case')}.")
    if regressions:
        device_count = sum(row.record.metric == "device" for row in regressions)
        subjects = [format_count(*pair) for pair in ((counts["worse"], "case"), (device_count, "device")) if pair[0]]
        return SummaryPanel(f"{' and '.join(subjects)} regressed", "bad", details, table)
    if undecided_count := counts["missing"] + counts["inconclusive"] + unchecked_count:
        return SummaryPanel(f"No verdict on {format_count(undecided_count, 'case')}", "warn", details, table)
    if data.findings:
        return SummaryPanel("Incomplete", "warn", details, table)
    if counts["new"] == len(by_case):
        return SummaryPanel("No baseline yet", "plain", ["Every case is new, so none was compared."], table)
    if short_history_keys := {row.key for row in comparisons if row.reason_code == ReasonCode.INSUFFICIENT_HISTORY}:
        details.append(f"Too little history to detect a small change: {format_count(len(short_history_keys), 'case')}.")
        return SummaryPanel("No regression detected, on a short history", "plain", details, table)
    if not counts["same"] + counts["better"]:
        return SummaryPanel("No regression detected, but latency was not evaluated", "plain", details, table)
    return SummaryPanel("No regressions", "good", details, table)


def _is_conversion(comparison: Comparison) -> bool:
    return comparison.key.model == CONVERSION_MODEL_NAME


def _summarize_problems(data: ReportData) -> SummaryPanel:
    rows = collect_problems(data)
    table = build_problems_table(rows)
    problems = dict.fromkeys(row.record for row in rows if not row.label.scope.unit_view)
    details = []
    if len(problems) > SECONDARY_PANEL_ROWS:
        counts = Counter(problem.name for problem in problems)
        details.append(", ".join(f"{count:,} {name}" for name, count in counts.items()) + ".")
    cases = [row.record for row in data.cases]
    if sensorless := {case.key.device for case in cases if case.status == "ok" and case.temperature_c is None}:
        devices = sensorless.pop() if len(sensorless) == 1 else format_count(len(sensorless), "device")
        details.append(f"No temperature reading on {devices}, so throttling may be undetected.")
    if not problems:
        return SummaryPanel("No warnings", "good", ["Every case was measured, and none is flagged.", *details], table)
    tone: Tone = "plain" if all(problem.kind is ProblemKind.SKIPPED for problem in problems) else "warn"
    return SummaryPanel(format_count(len(problems), "warning"), tone, details, table)
