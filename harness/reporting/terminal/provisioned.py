"""The terminal output of `boardbench provision`."""

from rich.console import Console

from harness.command_result import CommandResult
from harness.records.case import Row
from harness.reporting.formatting import MISSING
from harness.reporting.terminal.console import build_rich_table

_SOURCE_LABELS = {"device": "the device", "index": "the index", "wheels": "your wheels"}


def show_provision_results(console: Console, result: CommandResult) -> None:
    rows = result.get_rows("devices")
    if any(row["freed_mb"] is not None for row in rows):
        cells = [[row["device"], row["status"], _format_megabytes(row["freed_mb"])] for row in rows]
        console.print(build_rich_table(None, ["device", "status", ">freed MB"], cells))
    else:
        console.print(
            build_rich_table(
                None, ["device", "status", "runtime", "from", "default", ">sent MB"], map(_format_cells, rows)
            )
        )


def _format_cells(row: Row) -> list[object]:
    default = {True: "yes", False: "no"}.get(row["default"])
    return [
        row["device"],
        row["status"],
        row["runtime"],
        _SOURCE_LABELS.get(row["source"]),
        default,
        _format_megabytes(row["sent_mb"]),
    ]


def _format_megabytes(megabytes: float | None) -> str:
    return MISSING if megabytes is None else f"{megabytes:.1f}"
