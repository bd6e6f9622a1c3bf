"""Read the gate's stored verdicts, which name the case, the metric and the two ends of a regression."""

from dataclasses import dataclass

from harness.records.bisection import BisectMetric
from harness.records.case import Case, Row
from harness.records.run import Run
from harness.regression.finding_context import read_change_ranges
from harness.store import Store

RECENT_RUN_COUNT = 20  # a nightly job may have a run for each device
# By the metric of a comparison, in order of preference.
_BISECT_METRICS: dict[str, BisectMetric] = {
    "status": "failure",
    "latency": "latency",
    "top1": "accuracy",
    "metric": "accuracy",
    "output": "accuracy",
    "memory": "memory",
    "size": "size",
    "load": "load",
}


@dataclass(frozen=True)
class Alert:
    """A `worse` verdict on `case`, which `run` measured."""

    case: Case
    metric: BisectMetric
    run: Run
    good_run: Run  # the baseline's, or the last later run with its workload, which excludes regressions that were fixed


def read_model_runs(store: Store, suite: str | None, model: str, branch: str) -> list[Run]:
    """Return the latest runs that have `model`, oldest first: those of `branch` if it has any."""
    run_ids = {row["run"] for row in store.read_columns(["run"], model=model, suite=suite)}
    runs = [run for run in store.read_runs(suite=suite) if run.id in run_ids]
    return ([run for run in runs if run.branch == branch] or runs)[-RECENT_RUN_COUNT:]


def read_alerts(store: Store, runs: list[Run], model: str) -> list[Alert]:
    """Return the alerts in the latest check of each case of `model` in `runs`, by metric and then by size."""
    rows = [row for row in store.read_rows("comparisons", run=[run.id for run in runs]) if row["model"] == model]
    latest_runs = {row["case_id"]: row["run"] for row in rows}
    worse = [
        row
        for row in rows
        if row["run"] == latest_runs[row["case_id"]]
        and row["verdict"] == "worse"
        and row["baseline_run"]
        and row["metric"] in _BISECT_METRICS
    ]
    return [
        _create_alert(store, case, row)
        for row in sorted(worse, key=_get_priority)
        for case in store.read_cases(run=row["run"], case_id=row["case_id"])
    ]


def _create_alert(store: Store, case: Case, row: Row) -> Alert:
    run = store.read_run(row["run"])
    change = read_change_ranges(store, run, {row["case_id"]: row["baseline_run"]}).get(row["case_id"])
    good_run = change.good if change else store.read_run(row["baseline_run"])
    return Alert(case, _BISECT_METRICS[row["metric"]], run, good_run)


def _get_priority(row: Row) -> tuple[int, float]:
    return list(_BISECT_METRICS).index(row["metric"]), -abs(row["change_pct"] or 0)
