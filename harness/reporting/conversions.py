"""Terminal tables for FP16 conversion results."""

from rich.console import Console
from rich.table import Table

from harness.command_result import CommandResult
from harness.grouping import group_by
from harness.records.conversion import Conversion
from harness.reporting.formatting import MISSING, format_number, sanitize_text
from harness.reporting.terminal.console import build_rich_table

_DIRECTIONS = {"widen": "FP16 to FP32", "narrow": "FP32 to FP16"}


def show_fp16(console: Console, result: CommandResult) -> None:
    """Print the result of `boardbench fp16`."""
    show_conversions(console, result)
    console.print(f"Stored as run {result.id}.")


def show_conversions(console: Console, result: CommandResult) -> None:
    """Print one table per device and configuration, followed by the device's notes."""
    for device, rows in group_by(result.records["conversions"], lambda row: row.device).items():
        timed = [row for row in rows if row.p50_ms is not None]
        for group in group_by(timed, _format_title).values():
            console.print(_build_pipeline_table(group) if group[0].workload else _build_method_table(group))
            console.print()
        for note in _collect_notes(rows):
            console.print(sanitize_text(f"{device}: {note}"))


def _format_title(row: Conversion) -> str:
    if row.workload:
        return f"{row.device}: {row.workload} post-processing, {row.data}"
    threads = f"{row.threads} thread{'s' * (row.threads > 1)}"
    return f"{row.device}: {_DIRECTIONS[row.direction]}, {row.data}, {'' if row.aligned else 'mis'}aligned, {threads}"


def _format_latency(row: Conversion) -> str:
    spread = row.p50_high_ms and row.p50_low_ms and (row.p50_high_ms - row.p50_low_ms) / 2
    return format_number(row.p50_ms, spread)


def _format_remarks(row: Conversion) -> str:
    return ", ".join(["fastest"] * (row.rank == 1) + row.flags)


def _build_method_table(rows: list[Conversion]) -> Table:
    cells = [
        (
            format_number(size) if row.rank == 1 else "",
            row.method,
            _format_latency(row),
            format_number((row.values_per_s or 0) / 1e6),
            format_number(row.memcpy_pct),
            _format_remarks(row),
        )
        for size, group in group_by(rows, lambda row: row.size).items()
        for row in sorted(group, key=lambda row: row.rank or 0)
    ]
    return build_rich_table(
        _format_title(rows[0]), [">values", "method", ">p50 ms", ">M values/s", ">% of memcpy", ""], cells
    )


def _build_pipeline_table(rows: list[Conversion]) -> Table:
    columns = ["order", "method", ">threads", ">p50 ms", ">convert %", ">saving %", ""]
    cells = [
        (
            row.pipeline,
            row.method,
            row.threads,
            _format_latency(row),
            _format_percent(row.convert_pct),
            _format_percent(row.saving_pct),
            _format_remarks(row),
        )
        for row in rows
    ]
    return build_rich_table(f"{_format_title(rows[0])}, {rows[0].detections} identical detections", columns, cells)


def _format_percent(percent: float | None) -> str:
    return MISSING if percent is None else str(round(percent))


def _collect_notes(rows: list[Conversion]) -> list[str]:
    notes = []
    excluded = {"astype"} | {row.method for row in rows if row.exact is False}
    if exact := dict.fromkeys(row.method for row in rows if row.exact and row.method not in excluded):
        notes.append(f"verified exact: {', '.join(exact)}")
    if casts := {row.direction: row for row in rows if row.method == "numpy" and row.hardware is not None}.values():
        implementations = " and ".join(
            f"{row.direction}s in {'hardware' if row.hardware else 'software'}" for row in casts
        )
        notes.append(f"numpy {next(iter(casts)).numpy} {implementations}")
    for method, (row, *_) in group_by(rows, lambda row: row.method).items():
        if row.setup_ms is not None:
            size = f", and its table takes {row.table_bytes // 1024} KiB" if row.table_bytes else ""
            notes.append(f"{method} sets up once, in {format_number(row.setup_ms)} ms{size}")
    for (status, error), group in group_by(rows, lambda row: (row.status, row.error)).items():
        if status != "ok":
            methods = "" if len(group) == len(rows) else f"{', '.join(dict.fromkeys(row.method for row in group))} "
            notes.append(f"{methods}{status}: {error}")
    return notes
