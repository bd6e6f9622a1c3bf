"""Format comparisons for the terminal and as Markdown."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from harness.analysis.findings import VERDICT_ORDER, find_worst_verdict
from harness.command_result import CommandResult
from harness.grouping import group_by
from harness.records.case import CaseKey
from harness.records.comparison import Comparison
from harness.records.finding import Finding
from harness.records.metrics import BYTES_PER_MB, is_change_in_points
from harness.reporting.formatting import MISSING, format_count, format_markdown_table, format_number, sanitize_text
from harness.reporting.terminal.console import build_rich_table
from harness.stats.accuracy import MAX_DB

if TYPE_CHECKING:
    from rich.console import Console

COLUMNS = ("metric", ">before", ">after", ">change", ">interval", "verdict")
_UNCHANGED_VERDICTS = ("new", "not_evaluated", "same")
_STYLES = {"worse": "bold red", "missing": "yellow", "inconclusive": "yellow", "better": "green"}
_MAX_DETAILED_CASES = 6
_MAX_MARKDOWN_CASES = 20
_MAX_MARKDOWN_ROWS = 100  # a pull request comment holds 65,536 characters


def show_comparisons(console: Console, result: CommandResult) -> None:
    """Print the tables of the comparisons in `result`, and the count of each verdict."""
    comparisons = result.records["comparisons"]
    show_comparison_tables(console, comparisons)
    worst = get_case_verdict(comparisons) if comparisons else "missing"
    console.print(summarize_verdicts(comparisons), style=_STYLES.get(worst), highlight=False)


def show_comparison_tables(console: Console, comparisons: Sequence[Comparison], *, show_all: bool = False) -> None:
    """Print a table for each case. With many cases, the unchanged ones are printed only if `show_all` is set."""
    cases = _group_by_case(comparisons)
    for key, rows in cases.items():
        if not show_all and len(cases) > _MAX_DETAILED_CASES and get_case_verdict(rows) in _UNCHANGED_VERDICTS:
            continue
        console.print(build_rich_table(f"{key.device}: {key.label}", COLUMNS, [_format_cells(row) for row in rows]))
        for note in _list_notes(rows):
            console.print(sanitize_text(note), markup=False, highlight=False, emoji=False)
        console.print()


def format_comparisons_markdown(comparisons: Sequence[Comparison]) -> str:
    """Return the count of each verdict, and a table of the changes, worst first. A few cases all show their latency."""
    constant_metrics = ("latency", "status") if len(_group_by_case(comparisons)) <= _MAX_MARKDOWN_CASES else ()
    rows = [row for row in comparisons if row.metric in constant_metrics or row.verdict not in _UNCHANGED_VERDICTS]
    rows.sort(key=lambda row: VERDICT_ORDER.index(row.verdict))
    cells = [(row.key.device, row.key.label, *_format_cells(row)) for row in rows[:_MAX_MARKDOWN_ROWS]]
    blocks = [
        f"**{summarize_verdicts(comparisons)}**",
        format_markdown_table(("device", "case", *COLUMNS), cells) if rows else "",
        f"The first {len(cells)} of {len(rows):,} rows." if len(cells) < len(rows) else "",
    ]
    return "\n\n".join(filter(None, blocks))


def summarize_verdicts(comparisons: Sequence[Comparison]) -> str:
    """Count cases by their most severe verdict, as in "12 cases: 1 worse, 11 same"."""
    cases = _group_by_case(row for row in comparisons if row.metric != "device")
    verdicts = list(map(get_case_verdict, cases.values()))
    if not verdicts:
        return "Nothing was compared"
    counts = ", ".join(
        f"{verdicts.count(verdict):,} {verdict.replace('_', ' ')}" for verdict in VERDICT_ORDER if verdict in verdicts
    )
    return f"{format_count(len(verdicts), 'case')}: {counts}"


def get_case_verdict(rows: Iterable[Comparison]) -> str:
    """Return the verdict that summarizes the comparisons `rows` of one case."""
    return find_worst_verdict((row.metric, row.verdict) for row in rows)


def format_change(metric: str, change_pct: float | None, unit: str | None) -> str:
    """Format the `change_pct` of a comparison of `metric` whose values are in `unit`. None gives ""."""
    return "" if change_pct is None else _format_signed(change_pct) + get_change_unit(metric, unit)


def get_change_unit(metric: str, unit: str | None) -> str:
    """Return the suffix of a change in `metric`, whose values are in `unit`."""
    return " dB" if unit == "dB" else " points" if is_change_in_points(metric) else "%"


def format_comparison_change(row: Comparison) -> str:
    """Format the change of `row`, or return "" if it has none."""
    return "" if has_infinite_sqnr(row) else format_change(row.metric, row.change_pct, row.unit)


def format_interval(low: float | None, high: float | None) -> str:
    """Format the interval of a change, or return "" if it has none."""
    return "" if low is None or high is None else f"{_format_signed(low)} to {_format_signed(high)}"


def format_value(value: float | None, unit: str | None) -> str:
    """Format a compared `value` with its `unit`."""
    if value is None:
        return MISSING
    if unit == "dB" and abs(value) >= MAX_DB:
        return "identical" if value > 0 else "no signal"
    if unit == "bytes":
        value, unit = (value / BYTES_PER_MB, "MB") if value >= BYTES_PER_MB else (value / 1e3, "kB")
    return f"{format_number(value)}{' ' * (unit != '%')}{unit or ''}".rstrip()


def has_infinite_sqnr(row: Comparison | Finding) -> bool:
    """Return whether `row` compares the placeholder for an infinite SQNR, so that its change is not a measurement."""
    return row.unit == "dB" and MAX_DB in (abs(row.before or 0), abs(row.after or 0))


def _group_by_case(comparisons: Iterable[Comparison]) -> dict[CaseKey, list[Comparison]]:
    cases = group_by(comparisons, lambda comparison: comparison.key)
    return dict(sorted(cases.items(), key=lambda case: case[0].device))


def _format_cells(row: Comparison) -> tuple[str, ...]:
    return (
        row.metric,
        format_value(row.before, row.unit),
        format_value(row.after, row.unit),
        format_comparison_change(row) or MISSING,
        format_interval(row.low_pct, row.high_pct),
        row.verdict,
    )


def _format_signed(value: float) -> str:
    return f"{value:+z,.{0 if abs(value) >= 100 else 1 if abs(value) >= 3 else 2}f}"


def _list_notes(rows: Sequence[Comparison]) -> list[str]:
    causes = [f"What differs: {cause}" for cause in _remove_duplicates(row.cause for row in rows)]
    test_details = [
        f"Latency: {row.pairs} pairs of processes, {_format_confidence(row.confidence)} interval, "
        f"threshold {row.threshold_pct:.3g}%"
        for row in rows
        if row.metric == "latency" and row.pairs and row.confidence and row.threshold_pct and row.low_pct is not None
    ]
    notes = [
        f"{', '.join(row.metric for row in group)}: {note}"
        for note, group in group_by(rows, lambda row: row.note).items()
        if note
    ]
    return [*causes, *test_details, *notes]


def _format_confidence(confidence: float) -> str:
    """Format `confidence` as a percentage that ends at the first digit of its distance from 100%."""
    decimals = max(-math.floor(math.log10(100 * (1 - confidence)) + 1e-9), 0)
    return f"{100 * confidence:.{decimals}f}%"


def _remove_duplicates(texts: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(text for text in texts if text))
