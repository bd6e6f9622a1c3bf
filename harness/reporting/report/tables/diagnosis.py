"""The tables that explain a result: bisections, and operator placement."""

from harness.config.backends import get_backend_traits
from harness.records.bisection import BisectChange, Bisection, abbreviate_ref
from harness.records.case import Case, Row
from harness.reporting.comparisons import get_change_unit
from harness.reporting.report.labels import Labeled
from harness.reporting.report.placement import describe_placement
from harness.reporting.report.tables.columns import (
    CASE_COLUMNS,
    LATENCY_COLUMN,
    create_number_column,
    create_text_column,
    format_change,
)
from harness.reporting.report.tables.table import EMPTY_CELL, Cell, ListItem, ReportTable, TableColumn, build_table
from harness.reporting.slow_variants import explain_slow_variants

_PLACEMENT_COLUMNS = (
    "backend",
    "threads",
    "p50_ms",
    "accelerator",
    "delegated_pct",
    "delegated_time_pct",
    "partitions",
    "cpu_ops",
)


def build_bisections_table(rows: list[Labeled[Bisection]]) -> ReportTable:
    def format_range(row: Labeled[Bisection]) -> Cell:
        bisection = row.record
        good, bad = (abbreviate_ref(ref, bisection.kind) for ref in (bisection.good, bisection.bad))
        return Cell(f"{good} to {bad}", f"{bisection.metric}, by {bisection.kind}")

    def format_first_bad(row: Labeled[Bisection]) -> Cell:
        bisection = row.record
        if bisection.first_bad:
            return Cell(abbreviate_ref(bisection.first_bad, bisection.kind), tone="bad")
        return Cell("none") if bisection.outcome == "no_regression" else Cell("undetermined", tone="warn")

    def format_result(row: Labeled[Bisection]) -> Cell:
        texts = (_describe_change(change, row.record) for change in row.record.changes)
        return Cell(row.record.summary, items=tuple(ListItem(text, (row.label.scope,)) for text in texts))

    columns = [
        *CASE_COLUMNS,
        TableColumn("Range", format_range),
        TableColumn("First bad", format_first_bad),
        TableColumn("Result", format_result, "prose"),
    ]
    return build_table("bisections", "Bisections", rows, columns, Bisection.to_row)


def build_placement_table(cases: list[Labeled[Case]]) -> ReportTable:
    """Build the table of the cases that are slow, use an accelerator, or are partly delegated. Slow ones are first."""
    explanations = explain_slow_variants([row.record for row in cases])

    def is_listed(case: Case) -> bool:
        traits = get_backend_traits(case.key.backend)
        is_split = bool(case.cpu_ops and case.delegated_pct)
        return case.status == "ok" and (case.key in explanations or traits.compute_unit != "cpu" or is_split)

    def format_explanation(row: Labeled[Case]) -> Cell:
        return Cell(explanations[row.record.key], tone="warn") if row.record.key in explanations else EMPTY_CELL

    def export_case(case: Case) -> Row:
        row = case.to_row()
        return {column: row[column] for column in _PLACEMENT_COLUMNS} | {
            "ran_on": _format_shares(case),
            "why_slow": explanations.get(case.key),
        }

    columns = [
        *CASE_COLUMNS,
        LATENCY_COLUMN,
        TableColumn("Operators ran on", lambda row: Cell(_format_shares(row.record))),
        create_text_column("Accelerator", "accelerator"),
        create_number_column("Time delegated", "delegated_time_pct", "%", 0),
        create_number_column("Partitions", "partitions"),
        TableColumn("Not delegated", lambda row: format_cpu_operators(row.record)),
        TableColumn("Why it is slow", format_explanation, "prose"),
    ]
    rows = sorted((row for row in cases if is_listed(row.record)), key=lambda row: row.record.key not in explanations)
    return build_table("placement", "Operator placement", rows, columns, export_case)


def format_cpu_operators(case: Case) -> Cell:
    """Format the count of each type of operator that `case` did not delegate."""
    operators = ", ".join(f"{count} {op}" for op, count in (case.cpu_ops or {}).items())
    return Cell(operators) if operators else EMPTY_CELL


def _format_shares(case: Case) -> str:
    """Return the share of the operators on each compute unit, such as "GPU 80%, CPU 20%"."""
    if case.delegated_pct is None:
        return "unknown"
    shares = {True: case.delegated_pct, False: 100 - case.delegated_pct}
    return ", ".join(
        f"{describe_placement(case, delegated)} {share:.3g}%" for delegated, share in shares.items() if share
    )


def _describe_change(change: BisectChange, bisection: Bisection) -> str:
    step = change.step
    parts = [f"{abbreviate_ref(step.ref, bisection.kind)} {step.description}".strip()]
    if step.change_pct is not None:
        parts.append(f"{step.metric} {format_change(step.change_pct, get_change_unit(step.metric or '', step.unit))}")
    if change.cause:
        parts.append(f"differs in {change.cause}")
    if change.operators:
        layer = change.operators[0]
        parts.append(f"largest increase in {layer.name} ({layer.op})")
    return "; ".join(parts)
