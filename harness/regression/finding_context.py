"""Read from the store when the workload of each regressed case changed."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.grouping import group_by
from harness.records.case import Row
from harness.records.comparison import Comparison
from harness.records.finding import WorkloadChange
from harness.records.gate import WORKLOAD_COLUMNS
from harness.records.run import Run
from harness.store import Store

COMMIT_LENGTH = 7


class ChangeRange(NamedTuple):
    """The workload's `columns` changed after `good`, the last run with the baseline's workload, and up to `bad`."""

    good: Run
    bad: Run
    columns: list[str]


def read_workload_changes(store: Store, run: Run, comparisons: Sequence[Comparison]) -> dict[str, WorkloadChange]:
    """Return, by case id, the workload change of each case of `run` that is `worse` and has one."""
    baseline_runs = {row.key.id: row.baseline_run for row in comparisons if row.verdict == "worse" and row.baseline_run}
    return {
        case_id: WorkloadChange(columns == ["runtime_spec"], _format_commit_range(good.commit, bad.commit))
        for case_id, (good, bad, columns) in read_change_ranges(store, run, baseline_runs).items()
    }


def read_change_ranges(store: Store, run: Run, baseline_runs: dict[str, str]) -> dict[str, ChangeRange]:
    """Return a range for each case whose workload in `run` differs from its baseline's. The keys are case ids."""
    if not baseline_runs:
        return {}
    runs = {other.id: other for other in store.read_runs()}
    rows = store.read_columns(["case_id", "run", "status", *WORKLOAD_COLUMNS], case_id=list(baseline_runs))
    ranges = {}
    for case_id, case_rows in group_by(rows, lambda row: row["case_id"]).items():
        rows_by_run = {row["run"]: row for row in case_rows}
        baseline, current = rows_by_run.get(baseline_runs[case_id]), rows_by_run.get(run.id)
        if not (baseline and current and (columns := _list_changed_columns(baseline, current))):
            continue
        # A baseline may be months old. The range starts at the last run that still had its workload.
        start, end = runs[baseline["run"]].started_at, run.started_at
        between = [row for row in case_rows if runs[row["run"]].on_main and start < runs[row["run"]].started_at < end]
        good, bad = baseline, current
        for row in reversed(between):
            if not _list_changed_columns(baseline, row):
                if row["status"] == "ok":
                    good = row
                    break
            elif not _list_changed_columns(current, row):
                bad = row
        ranges[case_id] = ChangeRange(runs[good["run"]], runs[bad["run"]], columns)
    return ranges


def _list_changed_columns(before: Row, after: Row) -> list[str]:
    return [name for name in WORKLOAD_COLUMNS if before[name] and after[name] and before[name] != after[name]]


def _format_commit_range(good: str | None, bad: str | None) -> str | None:
    return f"{good[:COMMIT_LENGTH]}..{bad[:COMMIT_LENGTH]}" if good and bad and good != bad else None
