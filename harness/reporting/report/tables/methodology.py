"""The tables that make a report reproducible: its runs, devices and cases."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.config.backends import get_backend_traits
from harness.grouping import group_by
from harness.records.case import Case, Row
from harness.records.run import Run
from harness.reporting.report.labels import FilterScope, Label, Labeled
from harness.reporting.report.tables.columns import (
    CASE_COLUMNS,
    LATENCY_COLUMN,
    RecordColumn,
    create_number_column,
    create_text_column,
    format_number_cell,
)
from harness.reporting.report.tables.diagnosis import format_cpu_operators
from harness.reporting.report.tables.table import EMPTY_CELL, Cell, ReportTable, TableColumn, Tone, build_table

_RUN_COLUMNS = ("started_at", "suite", "state", "branch", "commit", "labels", "version", "command")


@dataclass(frozen=True)
class DeviceSummary:
    """A device's newest system information, with the runtimes and the highest temperature of its cases."""

    group: str | None
    facts: Mapping[str, Any]
    runtime: str
    temperature_c: float | None


def build_runs_table(runs: list[Run]) -> ReportTable:
    def format_labels(row: Labeled[Run]) -> Cell:
        labels = row.record.labels
        return Cell(", ".join(f"{key}={value}" for key, value in labels.items())) if labels else EMPTY_CELL

    columns: list[RecordColumn] = [
        create_text_column("Run", "id", "state"),
        create_text_column("Suite", "suite"),
        TableColumn("Branch", lambda row: Cell(row.record.branch, (row.record.commit or "")[:12])),
        TableColumn("Labels", format_labels),
        create_text_column("boardbench", "version"),
        create_text_column("Command", "command", kind="code"),
    ]
    rows = [Labeled(Label(FilterScope()), run, run.id) for run in runs]
    return build_table("runs", "Runs", rows, columns, lambda run: {name: getattr(run, name) for name in _RUN_COLUMNS})


def build_devices_table(cases: list[Case]) -> ReportTable:
    rows = []
    for device, device_cases in group_by(cases, lambda case: case.key.device).items():
        summary = DeviceSummary(
            device_cases[0].group,
            max(device_cases, key=lambda case: (bool(case.facts), case.measured_at)).facts,
            ", ".join(sorted({case.runtime for case in device_cases if case.runtime})),
            max((case.temperature_c for case in device_cases if case.temperature_c is not None), default=None),
        )
        rows.append(Labeled(Label(FilterScope(device)), summary))

    def create_fact_column(heading: str, fact: str, note_fact: str = "") -> RecordColumn:
        def format_cell(row: Labeled[DeviceSummary]) -> Cell:
            facts = row.record.facts
            return Cell(str(facts[fact]), str(facts.get(note_fact) or "")) if facts.get(fact) else EMPTY_CELL

        return TableColumn(heading, format_cell)

    def format_temperature(row: Labeled[DeviceSummary]) -> Cell:
        temperature_c = row.record.temperature_c
        return Cell("unknown") if temperature_c is None else format_number_cell(temperature_c, decimals=0)

    def export_device(device: DeviceSummary) -> Row:
        return {"group": device.group, **device.facts, "runtime": device.runtime, "temperature_c": device.temperature_c}

    columns: list[RecordColumn] = [
        TableColumn("Device", lambda row: Cell(row.label.scope.device or "", row.record.group or "")),
        create_fact_column("Board", "board", "firmware"),
        create_fact_column("CPU", "cpu", "arch"),
        TableColumn("Cores", lambda row: format_number_cell(row.record.facts.get("cpu_count")), "number"),
        TableColumn("Memory (MB)", lambda row: format_number_cell(row.record.facts.get("memory_mb"), "", 0), "number"),
        create_fact_column("System", "os", "kernel"),
        create_fact_column("Governor", "governor"),
        TableColumn("Max temperature (°C)", format_temperature, "number"),
        create_fact_column("Python", "python"),
        create_text_column("Runtime", "runtime"),
    ]
    return build_table("devices", "Devices", rows, columns, export_device)


def build_cases_table(rows: list[Labeled[Case]]) -> ReportTable:
    """Build the table of each unit's cases. `facts` are in the devices table, and `details` only in `export`."""

    def format_status(row: Labeled[Case]) -> Cell:
        tone: Tone = "plain" if row.record.status in ("ok", "skipped") else "bad"
        return Cell(row.record.status, ", ".join(row.record.flags), tone=tone, note_tone="warn")

    def format_undelegated(row: Labeled[Case]) -> Cell:
        expects_delegation = get_backend_traits(row.record.key.backend).expects_delegation
        return format_cpu_operators(row.record) if expects_delegation else EMPTY_CELL

    def format_file(row: Labeled[Case]) -> Cell:
        return Cell(row.record.file, (row.record.model_hash or "")[:12]) if row.record.file else EMPTY_CELL

    def export_case(case: Case) -> Row:
        return {column: value for column, value in case.to_row().items() if column not in ("facts", "details")}

    columns = [
        *CASE_COLUMNS,
        TableColumn("Status", format_status),
        LATENCY_COLUMN,
        create_number_column("Trials", "trials"),
        create_number_column("Delegated", "delegated_pct", "%", 0),
        create_number_column("Time delegated", "delegated_time_pct", "%", 0),
        TableColumn("Not delegated", format_undelegated),
        create_text_column("Accelerator", "accelerator", "driver"),
        create_number_column("Input transfer (ms)", "input_transfer_ms"),
        create_number_column("Output transfer (ms)", "output_transfer_ms"),
        create_text_column("Arithmetic", "arithmetic"),
        TableColumn("File", format_file),
        *([create_text_column("Run", "run")] if len({row.record.run for row in rows}) > 1 else []),
        create_text_column("Error", "error", kind="prose"),
    ]
    return build_table("cases", "All cases", rows, columns, export_case)
