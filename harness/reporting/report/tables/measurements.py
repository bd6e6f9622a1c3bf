"""The detailed tables: precisions, latency, operators, history, FP16 conversions and layers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any

from harness.grouping import group_by
from harness.records.case import Row, flatten_record
from harness.records.conversion import Conversion
from harness.records.layer import Layer
from harness.records.metrics import METRICS
from harness.records.operator import Operator
from harness.reporting.abbreviation import remove_fused_names
from harness.reporting.formatting import format_number
from harness.reporting.report.labels import Labeled
from harness.reporting.report.report_data import LatencyChange
from harness.reporting.report.results import METRIC_COLUMNS, CaseResult
from harness.reporting.report.tables.columns import (
    CASE_COLUMNS,
    DEVICE_COLUMN,
    LATENCY_COLUMN,
    MODEL_COLUMN,
    RecordColumn,
    create_number_column,
    create_sqnr_column,
    create_text_column,
    format_change,
    format_latency_cell,
    format_speedup,
)
from harness.reporting.report.tables.table import (
    EMPTY_CELL,
    Cell,
    Disclosure,
    ReportTable,
    TableColumn,
    Tone,
    build_table,
)
from harness.reporting.task_metric import format_metric_name, format_task_metric

MAX_VERDICT_LENGTH = 140  # a group's verdict has a reason for each unit; the rest is collapsed

_RESULT_COLUMNS = (
    *("status", "error", "units_ok", "case_ids", "flags", *METRIC_COLUMNS),
    *("samples", "size_mb", "power_sensor", "spread_pct", "budget", "recommended", "why", "within_budget"),
)


@dataclass(frozen=True)
class ConversionRanking:
    """The conversion methods that were timed on one input, fastest first."""

    fastest: Conversion
    others: list[Conversion]


def build_precisions_table(results: list[Labeled[CaseResult]]) -> ReportTable:
    def format_loss(row: Labeled[CaseResult]) -> Cell:
        result = row.record
        if result.top1_loss is None or result.precision == "fp32":
            return EMPTY_CELL
        low, high = result.top1_loss_low, result.top1_loss_high
        interval = "" if low is None or high is None else f"{low:z.2f} to {high:z.2f}"
        return Cell(f"{result.top1_loss:z.2f}", interval, result.top1_loss)

    def format_speedup_cell(row: Labeled[CaseResult]) -> Cell:
        speedup, text = row.record.versus_fp32, format_speedup(row.record)
        if not (speedup and text):
            return EMPTY_CELL
        interval = speedup.interval if speedup.is_paired else None
        return Cell(text, "–".join(format_number(bound) for bound in interval or ()), speedup.ratio)

    def format_metric(row: Labeled[CaseResult]) -> Cell:
        value = row.record.metric
        return EMPTY_CELL if value is None else Cell(format_task_metric(value), format_metric_name(row.record), value)

    def format_verdict(row: Labeled[CaseResult]) -> Cell:
        result = row.record
        flags = ", ".join(result.flags)
        if result.recommended:
            return Cell("★ recommended", flags, tone="good", note_tone="warn")
        tone: Tone = "bad" if result.within_budget is False and result.status != "skipped" else "plain"
        cell = Cell(result.why or result.status, flags, tone=tone, note_tone="warn")
        if len(cell.text) <= MAX_VERDICT_LENGTH:
            return cell
        text = shorten(cell.text, MAX_VERDICT_LENGTH, placeholder="…")
        return replace(cell, text=text, disclosure=Disclosure("full text", cell.text))

    def export_result(result: CaseResult) -> Row:
        speedup = result.versus_fp32
        return (
            vars(result.key)
            | {column: getattr(result, column) for column in _RESULT_COLUMNS}
            | {"speedup": speedup and speedup.ratio, "speedup_margin": speedup and speedup.margin}
            | {"higher_metric_is_better": METRICS["metric"].is_higher_better(result)}
            | {"metric_name": None if result.metric is None else format_metric_name(result), "runtime": result.runtime}
        )

    columns = [
        *CASE_COLUMNS,
        LATENCY_COLUMN,
        create_number_column("Spread of units", "spread_pct", "%", 1),
        TableColumn("Speed-up vs FP32", format_speedup_cell, "number"),
        create_number_column("Load (ms)", "load_ms"),
        create_number_column("Memory (MB)", "peak_mb"),
        create_number_column("Size (MB)", "size_mb"),
        create_number_column("Top-1 (%)", "top1", decimals=2),
        TableColumn("Loss (points)", format_loss, "number"),
        create_sqnr_column("SQNR (dB)", "sqnr_db"),
        TableColumn("Metric", format_metric, "number"),
        TableColumn("Verdict", format_verdict, "prose"),
    ]
    return build_table("precisions", "Precision comparison", results, columns, export_result)


def build_tails_table(results: list[Labeled[CaseResult]]) -> ReportTable:
    headings = {
        "p90_ms": "p90 (ms)",
        "p99_ms": "p99 (ms)",
        "max_ms": "Max (ms)",
        "first_ms": "First inference (ms)",
        "cold_load_ms": "Cold load (ms)",
        "compile_ms": "Compile (ms)",
        "samples": "Samples",
    }
    columns = [LATENCY_COLUMN, *_create_number_columns(headings)]
    fields = ["p50_ms", "p50_low_ms", "p50_high_ms", *headings]
    return _build_results_table("tails", "Latency statistics", results, columns, fields)


def build_sustained_table(results: list[Labeled[CaseResult]]) -> ReportTable:
    headings = {
        "settled_ms": "Steady state (ms)",
        "p50_ms": "Short run (ms)",
        "throttled_after_s": "Throttled after (s)",
        "missed_deadlines": "Missed deadlines",
    }
    return _build_results_table("sustained", "Sustained load", results, _create_number_columns(headings), [*headings])


def build_energy_table(results: list[Labeled[CaseResult]]) -> ReportTable:
    headings = {"energy_mj": "Per inference (mJ)", "energy_above_idle_mj": "Above idle (mJ)"}
    columns = [*_create_number_columns(headings), create_text_column("Sensor", "power_sensor")]
    return _build_results_table("energy", "Energy", results, columns, [*headings, "power_sensor"])


def build_operators_table(rows: list[Labeled[Operator]], get_placement: Callable[[Operator], str]) -> ReportTable:
    def format_placement(row: Labeled[Operator]) -> Cell:
        return Cell(get_placement(row.record), tone="plain" if row.record.delegated else "warn")

    def export_operator(operator: Operator) -> Row:
        return flatten_record(operator) | {"ran_on": get_placement(operator)}

    columns = [
        *CASE_COLUMNS,
        *_create_layer_columns(rows),
        TableColumn("Ran on", format_placement),
        create_number_column("Time (ms)", "ms"),
        create_number_column("Share", "share_pct", "%", 1),
    ]
    return build_table("operators", "Slowest operators", rows, columns, export_operator)


def build_operator_changes_table(rows: list[Labeled[Operator]]) -> ReportTable:
    headings = {"before_ms": "Before (ms)", "ms": "After (ms)", "change_ms": "Change (ms)"}
    columns = [*CASE_COLUMNS, *_create_layer_columns(rows), *_create_number_columns(headings)]
    return build_table("operator_changes", "Changes from the baseline", rows, columns)


def build_change_points_table(rows: list[Labeled[LatencyChange]]) -> ReportTable:
    def format_change_cell(row: Labeled[LatencyChange]) -> Cell:
        change = row.record
        note = f"{format_number(change.before_ms)} to {format_number(change.after_ms)} ms"
        tone: Tone = "bad" if change.change_pct > 0 else "good"
        return Cell(format_change(change.change_pct), note, change.change_pct, tone=tone)

    def format_commits(row: Labeled[LatencyChange]) -> Cell:
        before, after = ((commit or "")[:8] for commit in (row.record.previous_commit, row.record.commit))
        return Cell(after if before in ("", after) else f"{before}..{after}") if after else EMPTY_CELL

    columns: list[RecordColumn] = [
        TableColumn("Date", lambda row: Cell(row.record.measured_at[:10], row.record.run)),
        *CASE_COLUMNS,
        TableColumn("Change", format_change_cell, "number"),
        create_text_column("Cause", "cause", kind="prose"),
        TableColumn("Commits", format_commits),
    ]
    return build_table("change_points", "Change points", rows, columns)


def build_conversions_table(rows: list[Labeled[Conversion]]) -> ReportTable:
    """Build the table of the fastest method for each input, with the other methods' relative times."""
    rankings = []
    for timed in group_by(rows, lambda row: (row.label, row.record.direction, row.record.size)).values():
        fastest, *others = sorted((row.record for row in timed), key=lambda conversion: conversion.p50_ms or 0)
        rankings.append(Labeled(timed[0].label, ConversionRanking(fastest, others), timed[0].run_id))

    def format_others(ranking: ConversionRanking) -> str:
        return ", ".join(
            f"{other.method} {(other.p50_ms or 0) / (ranking.fastest.p50_ms or 1):.1f}×"
            + (f" ({', '.join(other.flags)})" if other.flags else "")
            for other in ranking.others
        )

    def apply_to_fastest(column: RecordColumn) -> RecordColumn:
        return replace(column, format_cell=lambda row: column.format_cell(Labeled(row.label, row.record.fastest)))

    fastest_columns: list[RecordColumn] = [
        DEVICE_COLUMN,
        create_text_column("Direction", "direction"),
        TableColumn("Data", lambda row: Cell(row.label.setting)),
        create_number_column("Values", "size"),
        create_text_column("Fastest", "method"),
        TableColumn("p50 (ms)", _format_flagged_latency, "number"),
        create_number_column("Of memcpy throughput", "memcpy_pct", "%", 0),
    ]
    columns = list(map(apply_to_fastest, fastest_columns))
    columns.append(
        TableColumn(
            "Relative time of other methods",
            lambda row: Cell(format_others(row.record)) if row.record.others else EMPTY_CELL,
            "prose",
        )
    )
    return build_table(
        "conversions",
        "Fastest exact method",
        rankings,
        columns,
        lambda ranking: flatten_record(ranking.fastest) | {"others": format_others(ranking)},
    )


def build_pipelines_table(rows: list[Labeled[Conversion]]) -> ReportTable:
    columns = [
        DEVICE_COLUMN,
        *(create_text_column(field.capitalize(), field) for field in ("workload", "pipeline", "method")),
        create_number_column("Threads", "threads"),
        TableColumn("p50 (ms)", _format_flagged_latency, "number"),
        create_number_column("Conversion share", "convert_pct", "%", 0),
        create_number_column("Saving", "saving_pct", "%", 0),
    ]
    return build_table("pipelines", "End-to-end post-processing", rows, columns)


def build_layers_table(rows: list[Labeled[Layer]]) -> ReportTable:
    def format_fp16(row: Labeled[Layer]) -> Cell:
        layer = row.record
        if layer.is_unsafe_in_fp16:
            return Cell(str(layer.fp16), layer.finding or "", tone="bad")
        if layer.fp16 is None:
            return Cell("not measured", tone="warn")
        return Cell("safe", "weights only" if layer.output_nan_pct is None else "")

    columns = [
        MODEL_COLUMN,
        *_create_layer_columns(rows),
        TableColumn("FP16", format_fp16),
        *_create_number_columns({"min": "Min", "max": "Max"}),
        create_sqnr_column("INT8 SQNR (dB)", "int8_sqnr_db"),
        create_number_column("Sensitivity rank", "harm_rank"),
        create_sqnr_column("Output SQNR, only this layer in INT8 (dB)", "harm_sqnr_db"),
    ]
    return build_table(
        "layers",
        "Most sensitive layers",
        rows,
        columns,
        flatten_record,
    )


def _format_flagged_latency(row: Labeled[Conversion]) -> Cell:
    cell = format_latency_cell(row.record)
    return replace(cell, note=", ".join(row.record.flags), tone="warn", note_tone="warn") if row.record.flags else cell


def _create_number_columns(headings: dict[str, str]) -> list[RecordColumn]:
    return [create_number_column(heading, field) for field, heading in headings.items()]


def _create_layer_columns(rows: list[Labeled[Operator]] | list[Labeled[Layer]]) -> list[RecordColumn]:
    names = remove_fused_names(row.record.name for row in rows)

    def format_name(row: Labeled[Any]) -> Cell:
        return Cell(names[row.record.name], getattr(row.record, "shapes", None) or "")

    return [TableColumn("Layer", format_name, "prose"), create_text_column("Type", "op")]


def _build_results_table(
    name: str, title: str, results: list[Labeled[CaseResult]], columns: list[RecordColumn], fields: list[str]
) -> ReportTable:
    """Build a table of the results that have a value for `fields[0]`, which exports only `fields`."""

    def export_fields(result: CaseResult) -> Row:
        setting = {"backend": result.key.backend, "threads": result.key.threads}
        return setting | {field: getattr(result, field) for field in fields}

    rows = [row for row in results if getattr(row.record, fields[0]) is not None]
    return build_table(name, title, rows, [*CASE_COLUMNS, *columns], export_fields)
