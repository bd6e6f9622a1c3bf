"""`boardbench check`: the gate."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.analysis.findings import FindingContext, build_verdict_result
from harness.analysis.recommendation import compare_with_budgets
from harness.api.run_selection import load_run_inventory, select_run, select_scope
from harness.command_result import CommandInterrupt, CommandResult
from harness.errors import UserError
from harness.progress import NULL_PROGRESS, Progress
from harness.records.comparison import Comparison
from harness.records.gate import Scope
from harness.records.operator import Operator
from harness.records.run import Run
from harness.regression.baseline_selection import read_run_inputs
from harness.regression.coverage import explain_empty_check
from harness.regression.finding_context import read_workload_changes
from harness.regression.runner import Gate, RemeasurementOptions
from harness.reporting.verdict_files import VerdictFiles
from harness.store import Store, open_store
from harness.store.history import build_series, find_change_points
from harness.store.schema import CONTROL


def check(
    run: str | None = None,
    *,
    baseline: str | None = None,
    branch: str | None = None,
    on: str | Sequence[str] | None = None,
    model: str | Sequence[str] | None = None,
    store: str | Path | None = None,
    devices: str | Path | None = None,
    ssh_config: str | Path | None = None,
    allow_emulation: bool = False,
    threshold: float | None = None,
    max_time: float | None = None,
    wait: float | None = None,
    deadline: str | float | None = None,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
    progress: Progress = NULL_PROGRESS,
) -> CommandResult:
    """Compare each case of a stored run with its baseline, remeasuring on the devices where necessary.

    Args:
        run: The id of the run to check. Default: the latest run of the current branch, or of `branch`.
        baseline: The id of a run whose cases replace the baselines.
        on, model: Check only these devices and models.
        devices, ssh_config: The inventory and the SSH configuration. Default: those of the run.
        threshold: The smallest significant latency change in percent. Default: the suite's.
        max_time, wait, deadline: The time limits for one measurement, for a device's lock and for the whole check.
        junit, markdown: Files to write the verdicts to.

    Returns:
        The tables `findings`, `comparisons`, `operators` and `change_points`. The exit code is 1 for a regression or a
        missed budget, and 3 if a case has no verdict.

    Raises:
        KeyboardInterrupt: After the verdicts so far are stored and written.
    """
    files = VerdictFiles(junit, markdown)
    for option, value in ("--threshold", threshold), ("--max-time", max_time):
        if value is not None and not 0 < value < math.inf:
            raise UserError(f"{option} must be more than 0, not {value}")
    end_time = None
    if deadline is not None:
        from harness.measurement.planning.time_estimates import parse_deadline

        end_time = parse_deadline(deadline)
    with open_store(store, create=False) as database:
        checked_run = select_run(database, run, branch)
        baseline_run = database.read_run(baseline) if baseline is not None else None
        if baseline_run and baseline_run.id == checked_run.id:
            raise UserError(f"--baseline {baseline} is the run that is being checked. Name an earlier one.")
        inventory = load_run_inventory(checked_run, devices, allow_emulation=allow_emulation)
        ssh_config = ssh_config or checked_run.settings.get("ssh_config")

        gate_inputs, missing, recent_timings = read_run_inputs(
            database, checked_run, baseline_run=baseline_run, threshold=threshold
        )
        keys = [gate_input.case.key for gate_input in gate_inputs] + [row.key for row in missing]
        scope = select_scope(on, model, inventory, {key.device for key in keys}, {key.model for key in keys})
        gate_inputs = [gate_input for gate_input in gate_inputs if gate_input.case.key in scope]
        if baseline_run and not any(gate_input.baseline for gate_input in gate_inputs):
            raise UserError(f"--baseline {baseline_run.id} has no working case in common with {checked_run.id}.")

        ssh_config_path = Path(ssh_config) if ssh_config else None
        options = RemeasurementOptions(inventory, ssh_config_path, wait, end_time, max_time, progress)
        gate, is_interrupted = Gate(database, checked_run, gate_inputs, options), False
        try:
            gate.remeasure()
        except KeyboardInterrupt:
            is_interrupted = True
        results = gate.collect_results()
        comparisons = [row for result in results for row in result.comparisons]
        comparisons += [row for row in missing if row.key in scope]
        operators = [operator for result in results for operator in result.operators]
        problems = list(filter(None, [explain_empty_check(checked_run, gate_inputs)]))
        if checked_run.state == "finished":  # otherwise, a variant that meets the budget may not be measured yet
            comparisons += compare_with_budgets([gate_input.case for gate_input in gate_inputs])
        else:
            problems.append("The run is not finished. `boardbench run --resume` measures its remaining cases.")
        _store_results(database, checked_run, scope, comparisons, operators, problems)
        if not baseline_run:
            database.add_cases([result.control for result in results if result.control], CONTROL)
        points = find_change_points(
            database, {key.id: build_series(recent_timings[key.id]) for key in keys if key in scope}
        )
        changes = read_workload_changes(database, checked_run, comparisons)
        context = FindingContext(checked_run, changes, operators, database.name if store else None)

    result = build_verdict_result(comparisons, problems, context).with_tables(operators=operators, change_points=points)
    files.write(result)
    if is_interrupted:
        raise CommandInterrupt(result)
    return result


def _store_results(
    store: Store, run: Run, scope: Scope, comparisons: list[Comparison], operators: list[Operator], problems: list[str]
) -> None:
    """Store the verdicts of `run`. A check with a narrower `scope` replaces only those of its own cases."""
    if scope.models:  # a test of some of a device's cases does not replace that of all
        comparisons = [row for row in comparisons if row.metric != "device" or row.verdict == "worse"]
    case_ids = {row.key.id for row in comparisons}
    tables: dict[str, Sequence[Any]] = {"comparisons": comparisons, "operator_changes": operators}
    for kind, records in tables.items():
        earlier = [] if scope == Scope() else store.read_rows(kind, run=run.id)
        store.add_rows(run.id, kind, [*(row for row in earlier if row["case_id"] not in case_ids), *records])
    if scope == Scope():
        store.add_rows(run.id, "check_problems", [{"message": problem} for problem in problems])
