"""Columns and cell formats that several tables share."""

from typing import Any

from harness.records.case import Case
from harness.records.conversion import Conversion
from harness.reporting.formatting import format_count, format_number
from harness.reporting.report.labels import Labeled
from harness.reporting.report.results import CaseResult
from harness.reporting.report.tables.table import EMPTY_CELL, Cell, ColumnKind, TableColumn
from harness.stats.accuracy import MAX_DB

type RecordColumn = TableColumn[Labeled[Any]]


def create_text_column(
    heading: str, field: str, note_field: str | None = None, kind: ColumnKind = "name"
) -> RecordColumn:
    """Create a column of the record's attribute `field`, with `note_field` as the secondary text."""

    def format_cell(row: Labeled[Any]) -> Cell:
        if (value := getattr(row.record, field)) in (None, ""):
            return EMPTY_CELL
        return Cell(str(value), str((note_field and getattr(row.record, note_field)) or ""))

    return TableColumn(heading, format_cell, kind)


def create_number_column(heading: str, field: str, suffix: str = "", decimals: int | None = None) -> RecordColumn:
    """Create a column of the record's attribute `field`, with `decimals` decimals or else three significant digits."""
    return TableColumn(heading, lambda row: format_number_cell(getattr(row.record, field), suffix, decimals), "number")


def create_sqnr_column(heading: str, field: str) -> RecordColumn:
    """Create a column of the SQNR in the record's attribute `field`, which names the limits instead of showing them."""

    def format_cell(row: Labeled[Any]) -> Cell:
        value = getattr(row.record, field)
        return Cell(limit, value=value) if (limit := describe_sqnr_limit(value)) else format_number_cell(value, "", 1)

    return TableColumn(heading, format_cell, "number")


def describe_sqnr_limit(sqnr_db: float | None) -> str:
    """Describe ±`MAX_DB`, which stands for an infinite SQNR and is not a measurement. Return "" for other values."""
    if sqnr_db is None or abs(sqnr_db) < MAX_DB:
        return ""
    return "identical" if sqnr_db > 0 else "no signal"


def format_number_cell(value: float | None, suffix: str = "", decimals: int | None = None) -> Cell:
    if value is None:
        return EMPTY_CELL
    return Cell((format_number(value) if decimals is None else f"{value:z,.{decimals}f}") + suffix, value=value)


def format_latency_cell(measurement: Case | Conversion) -> Cell:
    """Format p50, with its confidence interval or the range of a group's units as the note."""
    if measurement.p50_ms is None:
        return EMPTY_CELL
    low, high = measurement.p50_low_ms, measurement.p50_high_ms
    if low is None or high is None:
        return format_number_cell(measurement.p50_ms)
    text = format_number(measurement.p50_ms, (high - low) / 2)
    decimals = len(text.partition(".")[2])
    return Cell(text, f"{low:,.{decimals}f}–{high:,.{decimals}f}", measurement.p50_ms)


def format_speedup(result: CaseResult) -> str:
    """Format the speed-up. Return "" for the FP32 reference, and for a result without one."""
    return str(result.versus_fp32) if result.versus_fp32 and not result.versus_fp32.is_reference else ""


def format_change(value: float, unit: str = "%") -> str:
    return f"{value:+z,.1f}{unit}"


def _format_device_cell(row: Labeled[Any]) -> Cell:
    unit_count = row.label.unit_count
    return Cell(row.label.scope.device or "", format_count(unit_count, "unit") if unit_count > 1 else "")


DEVICE_COLUMN: RecordColumn = TableColumn("Device", _format_device_cell)
MODEL_COLUMN: RecordColumn = TableColumn("Model", lambda row: Cell(row.label.subject))
VARIANT_COLUMN: RecordColumn = TableColumn(
    "Variant", lambda row: Cell(row.label.variant, row.label.setting, precision=row.label.scope.precision)
)
LATENCY_COLUMN: RecordColumn = TableColumn("p50 (ms)", lambda row: format_latency_cell(row.record), "number")
CASE_COLUMNS = (DEVICE_COLUMN, MODEL_COLUMN, VARIANT_COLUMN)
