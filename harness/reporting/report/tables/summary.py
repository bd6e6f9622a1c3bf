"""The tables of the summary panels, the gate's comparisons, and the device × model and case × run cross tables."""

from dataclasses import replace
from functools import partial
from typing import Any

from harness.grouping import group_by
from harness.records.case import Row, flatten_record
from harness.records.comparison import Comparison
from harness.records.metrics import BYTES_PER_MB
from harness.reporting.comparisons import format_value, get_change_unit, has_infinite_sqnr
from harness.reporting.formatting import format_number
from harness.reporting.report.labels import Labeled, get_natural_sort_key
from harness.reporting.report.problems import Problem, ProblemKind
from harness.reporting.report.results import CaseResult, RecommendedResult
from harness.reporting.report.tables.columns import (
    CASE_COLUMNS,
    DEVICE_COLUMN,
    MODEL_COLUMN,
    VARIANT_COLUMN,
    create_text_column,
    format_change,
    format_latency_cell,
    format_speedup,
)
from harness.reporting.report.tables.table import (
    EMPTY_CELL,
    Cell,
    Disclosure,
    ListItem,
    ReportTable,
    TableColumn,
    Tone,
    build_grouped_table,
    build_table,
    collect_scopes,
)

_VERDICT_TONES: dict[str, Tone] = {"worse": "bad", "better": "good"}


def build_recommendations_table(rows: list[Labeled[RecommendedResult]]) -> ReportTable:
    def format_variant(row: Labeled[RecommendedResult]) -> Cell:
        return VARIANT_COLUMN.format_cell(row) if row.record.result else _format_no_variant(row.record)

    def format_latency(row: Labeled[RecommendedResult]) -> Cell:
        result = row.record.result
        return replace(format_latency_cell(result), note=_format_speedup_note(result)) if result else EMPTY_CELL

    columns: list[TableColumn[Labeled[RecommendedResult]]] = [
        DEVICE_COLUMN,
        MODEL_COLUMN,
        TableColumn("Variant", format_variant),
        TableColumn("p50 (ms)", format_latency, "number"),
        TableColumn("Reason", lambda row: Cell(row.record.recommendation.reason), "prose"),
    ]
    return build_table("recommendations", "Recommendations", rows, columns, _export_recommendation)


def build_matrix_table(rows: list[Labeled[RecommendedResult]]) -> ReportTable:
    """Build a table with a row for each device or group, a column for each model, and a recommendation in each cell."""

    def format_cell(subject: str, device_rows: list[Labeled[RecommendedResult]]) -> Cell:
        row = next((row for row in device_rows if row.label.subject == subject), None)
        if row is None:
            return EMPTY_CELL
        if (result := row.record.result) is None:
            return replace(_format_no_variant(row.record), link=row.label.scope)
        spread = result.spread_pct is not None and f"units differ by {result.spread_pct:.1f}%"
        caveats = row.record.recommendation.caveats
        return Cell(
            f"{row.label.variant} · {format_latency_cell(result).text} ms",
            ", ".join(note for note in (row.label.setting, _format_speedup_note(result), spread) if note),
            result.p50_ms,
            result.precision,
            disclosure=Disclosure("caveat", " ".join(caveats)) if caveats else None,
            link=row.label.scope,
        )

    models = {row.label.subject: row.label.scope.model for row in rows}
    columns = [
        TableColumn("Device", lambda group: DEVICE_COLUMN.format_cell(max(group, key=lambda r: r.label.unit_count))),
        *(
            TableColumn(subject, partial(format_cell, subject), model=models[subject])
            for subject in sorted(models, key=get_natural_sort_key)
        ),
    ]
    by_device = group_by(rows, lambda row: row.label.scope.device).values()
    return build_grouped_table(
        "matrix", "Models by device", by_device, columns, lambda row: {"p50_ms": row.result and row.result.p50_ms}
    )


def build_regressions_table(rows: list[Labeled[Comparison]]) -> ReportTable:
    """Build the table of regressions. Cases of a model that fail with the same error share a row."""

    def get_row_key(row: Labeled[Comparison]) -> object:
        comparison = row.record
        if comparison.metric == "status":
            return row.label.subject, comparison.cause, comparison.note
        return comparison.key, comparison.metric

    def format_case(group: list[Labeled[Comparison]]) -> Cell:
        label = group[0].label
        if len({row.label.configuration for row in group}) == 1:
            return Cell(label.subject, label.configuration, precision=label.scope.precision)
        return Cell(label.subject, items=_list_items(group_by(group, lambda row: row.label.configuration)))

    columns: list[TableColumn[list[Labeled[Comparison]]]] = [
        TableColumn("Device", _format_devices_cell),
        TableColumn("Case", format_case),
        TableColumn("Change", lambda group: _format_change_cell(group[0]), "number"),
        TableColumn("Cause", lambda group: _format_cause_cell(group[0]), "prose"),
    ]
    return build_grouped_table("regressions", "Regressions", group_by(rows, get_row_key).values(), columns)


def build_comparisons_table(rows: list[Labeled[Comparison]]) -> ReportTable:
    def format_value_cell(field: str, row: Labeled[Comparison]) -> Cell:
        value, unit = getattr(row.record, field), row.record.unit or ""
        if value is None:
            return EMPTY_CELL
        if unit == "dB":
            return Cell(format_value(value, unit), value=value)
        if unit == "bytes":
            value, unit = value / BYTES_PER_MB, "MB"
        return Cell(f"{format_number(value)} {unit}".rstrip(), value=value)

    columns = [
        *CASE_COLUMNS,
        create_text_column("Verdict", "verdict", "method"),
        TableColumn("Change", _format_change_cell, "number"),
        *(
            TableColumn(field.capitalize(), partial(format_value_cell, field), "number")
            for field in ("before", "after")
        ),
        TableColumn("Cause and notes", _format_cause_cell, "prose"),
    ]
    return build_table("comparisons", "Comparison with the baselines", rows, columns)


def build_problems_table(rows: list[Labeled[Problem]]) -> ReportTable:
    """Build the table of warnings: one row for each problem, with the devices and cases that have it."""

    def format_name(group: list[Labeled[Problem]]) -> Cell:
        problem = group[0].record
        return Cell(problem.name, tone="plain" if problem.kind is ProblemKind.SKIPPED else "warn")

    def format_detail(group: list[Labeled[Problem]]) -> Cell:
        cases = group_by(group, lambda row: f"{row.label.subject} {row.label.configuration}".strip())
        return Cell(group[0].record.detail, items=_list_items(cases))

    columns = [
        TableColumn("Device", _format_devices_cell),
        TableColumn("Problem", format_name),
        TableColumn("Detail", format_detail, "prose"),
    ]
    groups = group_by(rows, lambda row: row.record).values()
    return build_grouped_table(
        "doubts", "Warnings", groups, columns, lambda problem: {"problem": problem.name, "detail": problem.detail}
    )


def build_runs_comparison_table(results: list[Labeled[CaseResult]], run_ids: list[str]) -> ReportTable:
    """Build a table with a row for each case and a column for each run. Cases of different suites share a row."""
    rows = []
    by_case = group_by(results, lambda row: (replace(row.record.key, suite=""), row.label.emulated))
    for (key, _), case_results in by_case.items():
        label = replace(case_results[-1].label, subject=" ".join(filter(None, (key.model, key.signature, key.shape))))
        rows.append(Labeled(label, {row.record.run: row.record for row in case_results}))

    def format_cell(run_id: str, row: Labeled[dict[str, CaseResult]]) -> Cell:
        if (result := row.record.get(run_id)) is None:
            return EMPTY_CELL
        if not result.p50_ms:
            return Cell(result.status, tone="warn")
        first_run_id, first_ms = next((first.run, first.p50_ms) for first in row.record.values() if first.p50_ms)
        cell = format_latency_cell(result)
        if run_id == first_run_id:
            return cell
        return replace(cell, text=f"{cell.text} ({format_change(100 * (result.p50_ms / first_ms - 1))})")

    def export_latencies(results_by_run: dict[str, CaseResult]) -> Row:
        return {f"{run_id} p50_ms": result.p50_ms for run_id, result in results_by_run.items()}

    columns = [TableColumn(f"{run_id}: p50 (ms)", partial(format_cell, run_id), "number") for run_id in run_ids]
    return build_table("side_by_side", "Run comparison", rows, [*CASE_COLUMNS, *columns], export_latencies)


def _export_recommendation(row: RecommendedResult) -> Row:
    speedup = row.result.versus_fp32 if row.result else None
    return (
        {column: value for column, value in flatten_record(row.recommendation).items() if column != "device"}
        | {
            column: getattr(row.result, column, None)
            for column in ("p50_ms", "p50_low_ms", "p50_high_ms", "spread_pct")
        }
        | {"speedup": speedup and speedup.ratio, "speedup_margin": speedup and speedup.margin, "reached": row.reachable}
    )


def _list_items[T](rows_by_text: dict[str, list[Labeled[T]]]) -> tuple[ListItem, ...]:
    return tuple(ListItem(text, collect_scopes(rows)) for text, rows in rows_by_text.items() if text)


def _format_devices_cell(group: list[Labeled[Any]]) -> Cell:
    devices = _list_items(group_by(group, lambda row: row.label.scope.device or ""))
    if len(devices) > 1:
        return Cell("", items=devices)
    return Cell(devices[0].text) if devices else EMPTY_CELL


def _format_no_variant(row: RecommendedResult) -> Cell:
    return Cell("none", tone="bad") if row.reachable else Cell("unknown", tone="warn")


def _format_speedup_note(result: CaseResult) -> str:
    return f"{speedup} vs FP32" if (speedup := format_speedup(result)) else ""


def _format_change_cell(row: Labeled[Comparison]) -> Cell:
    comparison = row.record
    tone = _VERDICT_TONES.get(comparison.verdict, "plain")
    if comparison.change_pct is None or has_infinite_sqnr(comparison):
        return Cell(comparison.metric, tone=tone)
    low, high = comparison.low_pct, comparison.high_pct
    interval = ""
    if low is not None and high is not None and low != high:
        interval = f"{format_change(low, '')} to {format_change(high, '')}"
    change = format_change(comparison.change_pct, get_change_unit(comparison.metric, comparison.unit))
    return Cell(f"{comparison.metric} {change}", interval, comparison.change_pct, tone=tone)


def _format_cause_cell(row: Labeled[Comparison]) -> Cell:
    cause, note = row.record.cause or "", row.record.note or ""
    return Cell(cause or note, cause and note) if cause or note else EMPTY_CELL
