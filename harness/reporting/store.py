"""Terminal output of `runs`, `store copy` and `store prune`."""

from typing import TYPE_CHECKING

from harness.command_result import CommandResult
from harness.reporting.formatting import sanitize_text
from harness.reporting.terminal.console import build_rich_table

if TYPE_CHECKING:
    from rich.console import Console


def show_runs(console: Console, result: CommandResult) -> None:
    runs = result.get_rows("runs")
    columns = {
        "run (UTC)": [run["id"] for run in runs],
        "suite": [run["suite"] for run in runs],
        "branch": [run["branch"] for run in runs],
        "commit": [(run["commit"] or "")[:7] for run in runs],
        ">ok": [f"{run['ok']}/{run['cases']}" for run in runs],
        "state": ["" if run["state"] == "finished" else run["state"] for run in runs],
        "verdict": [run["verdict"] or "unchecked" for run in runs],
        "labels": [" ".join(f"{name}={value}" for name, value in run["labels"].items()) for run in runs],
    }
    if not runs:
        console.print("No runs.")
        return
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    grid = build_rich_table(None, list(columns), zip(*columns.values(), strict=True))
    grid.columns[0].no_wrap = True  # an id must stay copyable
    console.print(grid)


def show_copied(console: Console, result: CommandResult) -> None:
    (row,) = result.get_rows("copied")
    counts = ", ".join(f"{name}: {row[name]:,}" for name in ("runs", "cases", "files", "acceptances"))
    console.print(sanitize_text(f"Added to {row['target']}. {counts.capitalize()}."))


def show_pruned(console: Console, result: CommandResult) -> None:
    (row,) = result.get_rows("pruned")
    verb = "Would drop" if row["dry_run"] else "Dropped"
    console.print(f"{verb} {row['bytes'] / 1e6:,.1f} MB. Trials: {row['trials']:,}, files: {row['files']:,}.")
