"""Print derived variants in the terminal."""

from typing import TYPE_CHECKING

from harness.command_result import CommandResult
from harness.reporting.formatting import format_number, sanitize_text
from harness.reporting.terminal.console import build_rich_table

if TYPE_CHECKING:
    from rich.console import Console


def show_variants(console: Console, result: CommandResult) -> None:
    """Print the precision, size and SQNR of each variant, followed by the notes and errors."""
    variants = result.get_rows("variants")
    rows = [
        (
            row["file"],
            row["precision"],
            format_number(row["size_bytes"]),
            f"{row['size_pct']:.0f}%",
            format_number(row["sqnr_db"]),
        )
        for row in variants
        if not row["error"]
    ]
    if rows:
        console.print(build_rich_table(None, ("file", "precision", ">bytes", ">of FP32", ">SQNR dB"), rows))
    for row in variants:
        if row["error"]:
            console.print(sanitize_text(row["error"]), style="red")
        elif row["notes"]:
            style = "red" if row["budget_met"] is False else None
            console.print(sanitize_text(f"{row['model']} {row['variant']}: {' '.join(row['notes'])}"), style=style)
