"""Format the results of `check` and `accept` for the terminal and as Markdown."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from harness.command_result import CommandResult
from harness.errors import ExitCode
from harness.records.case import Row
from harness.records.parsing import parse_key
from harness.reporting.comparisons import format_comparisons_markdown, show_comparison_tables
from harness.reporting.findings import Summary, build_summary, format_entry_markdown
from harness.reporting.formatting import escape_markdown, format_markdown_table, sanitize_text
from harness.reporting.terminal.console import build_rich_table

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

MAX_CHANGE_POINTS = 10
_STYLES = {ExitCode.OK: "green", ExitCode.FINDING: "red", ExitCode.INCOMPLETE: "yellow"}
_POINT_COLUMNS = ("case", "first seen in", ">change", "cause")


def show_check(console: Console, result: CommandResult, *, verbose: bool = False) -> None:
    """Print the summary of the `result` of `check`. With `verbose`, the tables precede it."""
    if verbose:
        if points := result.get_rows("change_points"):
            console.print(build_change_point_table(_format_points_title(points), points[-MAX_CHANGE_POINTS:]), "")
        show_comparison_tables(console, result.records["comparisons"], show_all=True)
    summary = _summarize_result(result)
    # Lines are not wrapped, so that a command can be copied and a log can be searched.
    print_line = partial(console.print, soft_wrap=True)
    print_line(summary.headline, style=f"bold {_STYLES[result.exit_code]}")
    for entry in summary.entries:
        print_line(entry.headline, style="red" if entry.finding.verdict == "worse" else "yellow")
        for line in *entry.details, *entry.commands:
            print_line(f"  {line}")
    for remark in summary.remarks:
        print_line(remark)


def format_check_markdown(result: CommandResult) -> str:
    """Return the summary of `result`, then its tables in a collapsed section, as a pull request comment."""
    summary, comparisons = _summarize_result(result), result.records["comparisons"]
    blocks = [f"### {escape_markdown(summary.headline)}", *map(format_entry_markdown, summary.entries)]
    blocks += map(escape_markdown, summary.remarks)
    tables = [format_comparisons_markdown(comparisons)] if comparisons else []
    if points := result.records.get("change_points"):
        rows = map(_format_point, points[-MAX_CHANGE_POINTS:])
        tables += [f"#### {_format_points_title(points)}", format_markdown_table(_POINT_COLUMNS, rows)]
    if tables:
        blocks += ["<details><summary>Tables</summary>", *tables, "</details>"]
    return "\n\n".join(blocks) + "\n"


def show_acceptances(console: Console, result: CommandResult) -> None:
    """Print the log entries in the `result` of `accept`, and the cases that were not accepted cleanly."""
    entries = result.get_rows("acceptances")
    for entry in entries:
        name = f"Undone: {entry['id']}" if entry["undone_at"] else entry["id"]
        lines = [
            f"{name}: {len(entry['accepted']):,} accepted, {len(entry['retired']):,} retired",
            f"  run {entry['run']} of {entry['suite']}, by {entry['user']}",
            entry["reason"] and f"  {entry['reason']}",
            entry["undone_at"] and f"  undone by {entry['undone_by']} on {entry['undone_at'][:10]}",
        ]
        console.print("\n".join(sanitize_text(line) for line in lines if line))
    if not entries:
        console.print("Nothing has been accepted yet.")
    if "cases" in result.records:
        rows = [
            (
                format_case_name(case),
                case["action"],
                case["status"] if case["action"] == "left" else ", ".join(case["flags"]),
            )
            for case in result.get_rows("cases")
            if case["action"] != "accepted" or case["flags"]
        ]
        if rows:
            console.print(build_rich_table(None, ("case", "baseline", "note"), rows))
        console.print("`boardbench accept --undo` reverts this.")


def build_change_point_table(title: str, points: Sequence[Row]) -> Table:
    """Build the terminal table of the change points `points`."""
    return build_rich_table(title, _POINT_COLUMNS, map(_format_point, points))


def _summarize_result(result: CommandResult) -> Summary:
    return build_summary(result.records["findings"], result.records["comparisons"], result.id)


def _format_points_title(points: Sequence[Row]) -> str:
    return "Recent change points" + f" (the latest {MAX_CHANGE_POINTS} of {len(points):,})" * (
        len(points) > MAX_CHANGE_POINTS
    )


def _format_point(point: Row) -> tuple[str, ...]:
    commits = [(point[side] or "")[:7] for side in ("previous_commit", "commit")]
    span = f" {'..'.join(commits)}" if all(commits) and commits[0] != commits[1] else ""
    return format_case_name(point), point["run"] + span, f"{point['change_pct']:+.1f}%", point["cause"] or "unknown"


def format_case_name(row: Row) -> str:
    """Return the device and the label of the case in `row`."""
    return f"{row['device']}: {parse_key(row).label}"
