"""Read everything that a report shows from the store, as typed and labeled records."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from harness.analysis.findings import FindingContext, collect_findings
from harness.grouping import group_by
from harness.records.bisection import Bisection
from harness.records.case import CaseKey, Row, Trial
from harness.records.comparison import Comparison
from harness.records.conversion import Conversion
from harness.records.finding import Finding
from harness.records.gate import get_planned_keys
from harness.records.layer import Layer
from harness.records.operator import Operator
from harness.records.parsing import parse_record
from harness.regression.finding_context import read_workload_changes
from harness.reporting.report.labels import FilterScope, Label, Labeled, Labeler, get_natural_sort_key
from harness.reporting.report.placement import describe_placement
from harness.reporting.report.results import CaseResult, aggregate_results, recommend_results
from harness.reporting.selection import Selection
from harness.store import history

MAX_HISTORY_LENGTH = 500  # measurements plotted for each case


@dataclass(frozen=True)
class LatencyChange:
    """A change point in one case's history."""

    key: CaseKey
    case_id: str  # under the model's current name, which `key` may precede
    run: str
    previous_run: str
    commit: str | None
    previous_commit: str | None
    measured_at: str
    before_ms: float
    after_ms: float
    change_pct: float
    cause: str | None
    facts: dict[str, object]
    previous_facts: dict[str, object]


@dataclass(frozen=True)
class LatencyHistory:
    """One case's p50 latency in each run, oldest first."""

    measured_at: list[str]
    p50_ms: list[float]


class ReportData:
    """The records in `selection`. Except in `results_by_run`, a case is represented by its newest measurement.

    `cases` has a record for each unit. `results` and `recommendations` aggregate the units of a group.
    """

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.runs = selection.runs
        self._cases_by_run = {
            run.id: selection.store.read_cases(run=run.id, device=selection.devices, model=selection.models)
            for run in self.runs
        }
        cases = list({case.key: case for run_cases in self._cases_by_run.values() for case in run_cases}.values())
        self.labeler = Labeler(cases)
        cases.sort(key=self.labeler.get_sort_key)
        self.cases = [
            Labeled(self.labeler.create_label(case.key, case.precision, emulated=case.emulated), case) for case in cases
        ]
        self._cases_by_id = {row.record.key.id: row for row in self.cases}
        self.results = aggregate_results(cases, self.labeler)
        self.recommendations = recommend_results(cases, self.results, self.labeler)

    @cached_property
    def devices(self) -> list[str]:
        """Every device with a record, with the units of a group adjacent."""
        tables = self.cases, self.conversions, self.comparisons, self.unmeasured_cases
        devices = {row.label.scope.device or "" for table in tables for row in table}
        groups = self.labeler.group_by_device
        return sorted(devices, key=lambda name: list(map(get_natural_sort_key, (groups.get(name, name), name))))

    @cached_property
    def results_by_run(self) -> list[Labeled[CaseResult]]:
        """The results of every run, oldest run first."""
        return [
            result
            for cases in self._cases_by_run.values()
            for result in aggregate_results(sorted(cases, key=self.labeler.get_sort_key), self.labeler)
        ]

    @cached_property
    def unmeasured_cases(self) -> list[Labeled[CaseKey]]:
        """The planned cases for which no run stored a result."""
        planned = {key for run in self.runs for key in get_planned_keys(run) if key.id not in self._cases_by_id}
        keys = (key for key in planned if self.selection.is_selected(key.device, key.model))
        return [
            Labeled(self.labeler.create_label(key), key)
            for key in sorted(keys, key=lambda key: get_natural_sort_key(f"{key.device} {key.label}"))
        ]

    @cached_property
    def comparisons(self) -> list[Labeled[Comparison]]:
        rows = []
        for row in self._read_case_rows("comparisons"):
            comparison = parse_record(Comparison, row)
            case = self._cases_by_id.get(row["case_id"])
            rows.append(
                Labeled(case.label if case else self.labeler.create_label(comparison.key), comparison, row["run"])
            )
        return rows

    @cached_property
    def findings(self) -> list[Finding]:
        """The gate's findings among `comparisons`, newest run first. Their commands assume the default store."""
        store, findings = self.selection.store, []
        operators = [row.record for row in self.operator_changes]
        comparisons_by_run = group_by(self.comparisons, lambda row: row.run_id)
        for run in reversed(self.runs):
            comparisons = [row.record for row in comparisons_by_run.get(run.id, [])]
            problems = [row["message"] for row in store.read_rows("check_problems", run=run.id)]
            context = FindingContext(run, read_workload_changes(store, run, comparisons), operators)
            findings += collect_findings(comparisons, problems, context)
        return findings

    @cached_property
    def bisections(self) -> list[Labeled[Bisection]]:
        rows = []
        for row in self._read_newest_rows("bisections", "case_id"):
            bisection, case = Bisection.from_row(row), self._cases_by_id.get(row["case_id"])
            rows.append(
                Labeled(case.label if case else self.labeler.create_label(bisection.key), bisection, row["run"])
            )
        return rows

    @cached_property
    def operators(self) -> list[Labeled[Operator]]:
        return [row for row in self._read_operators("operators") if row.record.ms is not None]

    @cached_property
    def operator_changes(self) -> list[Labeled[Operator]]:
        return [row for row in self._read_operators("operator_changes") if row.record.change_ms is not None]

    @cached_property
    def conversions(self) -> list[Labeled[Conversion]]:
        return [
            Labeled(Label(FilterScope(row["device"])), parse_record(Conversion, row), row["run"])
            for row in self._read_newest_rows("conversions", "device")
        ]

    @cached_property
    def layers(self) -> list[Labeled[Layer]]:
        """For each model, the layers that are unsafe in FP16, then the others by their sensitivity to INT8."""
        rows = [
            Labeled(Label(FilterScope(model=row["model"]), row["model"]), parse_record(Layer, row), row["run"])
            for row in self._read_newest_rows("layers", "model")
        ]
        return sorted(
            rows,
            key=lambda row: (
                get_natural_sort_key(row.record.model),
                not row.record.is_unsafe_in_fp16,
                row.record.harm_rank or len(rows) + 1,
            ),
        )

    @cached_property
    def histories(self) -> dict[str, LatencyHistory]:
        """By case id, up to the reported measurement. Cases with fewer than two measurements are omitted."""
        histories = {}
        for case_id, series in self._series.items():
            end = bisect_right(series.measured_at, self._cases_by_id[case_id].record.measured_at)
            window = slice(max(end - MAX_HISTORY_LENGTH, 0), end)
            if end > 1:
                histories[case_id] = LatencyHistory(list(series.measured_at[window]), list(series.p50_ms[window]))
        return histories

    @cached_property
    def change_points(self) -> list[Labeled[LatencyChange]]:
        """The change points within `histories`, newest first."""
        changes = (
            parse_record(LatencyChange, row) for row in history.find_change_points(self.selection.store, self._series)
        )
        return [
            Labeled(self._cases_by_id[change.case_id].label, change)
            for change in sorted(changes, key=lambda change: change.measured_at, reverse=True)
            if (window := self.histories.get(change.case_id))
            and window.measured_at[0] <= change.measured_at <= window.measured_at[-1]
        ]

    def get_placement(self, operator: Operator) -> str:
        """Return where `operator`, which is one of `operators`, ran."""
        return describe_placement(self._cases_by_id[operator.case_id or ""].record, operator.delegated)

    def read_samples(self, results: list[CaseResult]) -> list[NDArray[np.float64]]:
        """Return each result's latency samples in ms, from every trial of its successful units."""
        cases = [self._cases_by_id[case_id].record for result in results for case_id in result.case_ids]
        trials: dict[str, list[Trial]] = {}
        for run_id, run_cases in group_by(
            (case for case in cases if case.status == "ok"), lambda case: case.run
        ).items():
            trials |= self.selection.store.read_trials(run_id, [case.key.id for case in run_cases])
        buffers = (
            b"".join(trial.samples_ns for case_id in result.case_ids for trial in trials.get(case_id, ()))
            for result in results
        )
        return [np.frombuffer(buffer, "<i8") / 1e6 for buffer in buffers]

    @cached_property
    def _series(self) -> dict[str, history.Series]:
        # A series has only hardware's timings, so it is not the history of a case that is now emulated.
        case_ids = [case_id for case_id, row in self._cases_by_id.items() if not row.record.emulated]
        return history.read_series(self.selection.store, case_id=case_ids)

    def _read_operators(self, table: str) -> list[Labeled[Operator]]:
        return [
            Labeled(case.label, parse_record(Operator, row), row["run"])
            for row in self._read_case_rows(table)
            if (case := self._cases_by_id.get(row["case_id"]))
        ]

    def _read_case_rows(self, table: str) -> list[Row]:
        """Read the rows of `table` in case order, except those that describe an older measurement of their case."""
        rows = [
            row
            for row in self._read_newest_rows(table, "case_id")
            if (case := self._cases_by_id.get(row["case_id"])) is None or case.record.run == row["run"]
        ]
        indexes = {case_id: index for index, case_id in enumerate(self._cases_by_id)}
        return sorted(rows, key=lambda row: indexes.get(row["case_id"], len(indexes)))

    def _read_newest_rows(self, table: str, column: str) -> list[Row]:
        """Read the rows of `table` from the newest run that has each value of `column`."""
        rows = self.selection.read_rows(table)
        newest_runs = {row[column]: row["run"] for row in rows}
        return [row for row in rows if row["run"] == newest_runs[row[column]]]
