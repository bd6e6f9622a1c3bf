"""`boardbench run`: measure every case and store the run."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness.analysis.recommendation import recommend_variants
from harness.command_result import CommandInterrupt, CommandResult
from harness.config.load import parse_labels, to_list, validate_settings
from harness.errors import ExitCode, UserError
from harness.farm.connection_options import ConnectionOptions
from harness.measurement.planning.plan import Plan, open_model_dataset
from harness.measurement.planning.run_options import RunOptions, check_unchanged, find_resumable_run
from harness.measurement.planning.suite_resolution import read_sources
from harness.measurement.planning.time_estimates import estimate_durations, parse_deadline
from harness.measurement.suite_runner import SuiteRunner
from harness.progress import NULL_PROGRESS, Progress
from harness.records.conversion import Conversion
from harness.records.run import Run, get_timestamp
from harness.store import Store, open_store
from harness.store.run_lock import lock_run


def run(
    *sources: str | Path | Sequence[str | Path],
    store: str | Path | None = None,
    branch: str | None = None,
    label: dict[str, str] | Sequence[str] | str | None = None,
    wait: float | None = None,
    deadline: str | float | None = None,
    dry_run: bool = False,
    resume: bool = False,
    check: bool = False,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
    progress: Progress = NULL_PROGRESS,
    **options: Any,
) -> CommandResult:
    """Measure one suite, or some model files. The result has `id`, `cases`, `conversions` and `recommendations`.

    `options` are the command's other options: on, model, devices, ssh_config, runtime, threads, backend, cores, shape,
    range, input, signature, governor, trials, warmup, runs, max_time, threshold, sustain, rate, profile, audit,
    allow_emulation and require_full_delegation. With `check`, the result has its tables and its exit code too.
    """
    deadline_time, run_labels = parse_deadline(deadline), parse_labels(label)
    explicit_options = {name: value for name, value in options.items() if value is not None and value != []}
    paths = [path for source in sources for path in to_list(source)]
    run_options = validate_settings(RunOptions, {"folder": Path.cwd(), "sources": paths, **explicit_options}, "option")
    with ExitStack() as stack:
        record = verify_lock = None
        if resume:
            database = open_store(store, create=False)
            record, run_options = find_resumable_run(database, read_sources(paths).name if paths else None)
            if not dry_run:
                verify_lock = stack.enter_context(lock_run(database, record.id))
        gate_outputs = _resolve_gate_outputs(
            check, {"junit": junit, "markdown": markdown}, record.settings["gate"] if record else None
        )
        if gate_outputs and not dry_run:  # a run that stops early must not leave the previous run's verdicts
            from harness.reporting.verdict_files import VerdictFiles

            VerdictFiles(**gate_outputs)
        sampling, optional = run_options.build_sampling_config(), run_options.build_optional_measurements()
        connection_options = ConnectionOptions.from_options(run_options.ssh_config, wait, progress, deadline_time)
        plan = run_options.build_plan(progress)
        _validate_accuracy(plan)
        if dry_run:
            return CommandResult(planned=estimate_durations(plan, _open_existing_store(store)))

        if record:
            check_unchanged(record, plan, database)
        else:
            database, record = open_store(store), run_options.create_run(plan, branch, run_labels)
        verify_lock = verify_lock or stack.enter_context(lock_run(database, record.id))
        record.settings["gate"] = gate_outputs
        runner = SuiteRunner(record.id, plan, sampling, optional, database, connection_options, verify_lock)
        _execute_run(record, runner, database, progress)
        if run_options.audit or plan.suite.audit:
            _store_audits(record, plan, database, progress)
        result = _build_result(record, plan, database, runner.pending_count)
        if gate_outputs is None:
            return result
        from harness.api.check import check as check_run

        try:
            return check_run(
                record.id,
                store=store,
                max_time=run_options.max_time,
                wait=wait,
                deadline=deadline_time and max(deadline_time - time.monotonic(), 0.001),
                progress=progress,
                junit=gate_outputs.get("junit"),
                markdown=gate_outputs.get("markdown"),
            ).with_tables(**result.records)
        except CommandInterrupt as interrupt:
            raise CommandInterrupt(interrupt.result.with_tables(**result.records)) from None


def _execute_run(record: Run, runner: SuiteRunner, database: Store, progress: Progress) -> None:
    """Measure the pending cases, and store the run's state before and after, also when interrupted."""
    record.state = "running"
    try:
        database.save_run(record)
        runner.run()
    except KeyboardInterrupt:
        progress.log("", f"Run {record.id} keeps its finished cases. `boardbench run --resume` measures the rest.")
        raise
    finally:
        record.state, record.finished_at = "interrupted" if runner.pending_count else "finished", get_timestamp()
        database.save_run(record)


def _resolve_gate_outputs(
    check: bool, files: dict[str, str | Path | None], stored_paths: dict[str, str] | None
) -> dict[str, str] | None:
    """Return the output files to pass to `check`, or None if there is no check. A resumed run keeps its check."""
    paths = {kind: str(Path(file).absolute()) for kind, file in files.items() if file}
    if not check and stored_paths is None:
        if paths:
            raise UserError("--junit and --markdown hold the gate's verdicts, so they need --check.")
        return None
    for file in paths.values():
        if Path(file).is_dir():
            raise UserError(f"{file} is a directory. Name a file.")
    return (stored_paths or {}) | paths


def _validate_accuracy(plan: Plan) -> None:
    distinct_cases = {(case.key.model, case.key.variant, case.key.signature): case for case in plan.cases}
    for case in distinct_cases.values():
        if case.validation is not None or case.settings.metric or case.settings.budget:
            from harness.measurement.accuracy.scores import validate_accuracy

            validate_accuracy(case)


def _open_existing_store(store: str | Path | None) -> Store | None:
    try:
        return open_store(store, create=False)
    except UserError:
        return None


def _store_audits(record: Run, plan: Plan, database: Store, progress: Progress) -> None:
    from harness.quantization.numerical_audit import audit_model

    layers = []
    for name, case in {case.key.model: case.fp32 for case in plan.cases if case.fp32}.items():
        model, settings = case.workload.model, case.settings
        calibration = open_model_dataset(settings.calibration, settings)
        for layer in audit_model(
            model, calibration, progress, shape=settings.shape, signature=settings.signature or ()
        ):
            layer.model = name
            layers.append(layer)
    database.add_rows(record.id, "layers", layers)


def _build_result(record: Run, plan: Plan, database: Store, pending_count: int) -> CommandResult:
    stored_cases = {case.key: case for case in database.read_cases(run=record.id)}
    cases = [stored_cases[planned.key] for planned in plan.cases if planned.key in stored_cases]
    conversions = [Conversion.from_row(row) for row in database.read_rows("conversions", run=record.id)]
    recommendations = recommend_variants(cases)
    database.add_rows(record.id, "recommendations", recommendations)
    statuses = {case.status for case in cases} | {row.status for row in conversions}
    exit_code = ExitCode.from_conditions(
        finding=not pending_count and any(recommendation.budget_missed for recommendation in recommendations),
        incomplete=bool(pending_count or statuses - {"ok", "skipped"}),
    )
    deadline_message = (
        f"The deadline expired with {pending_count} not measured. `boardbench run --resume` finishes the run."
    )
    return CommandResult(
        exit_code,
        record.id,
        [deadline_message] if pending_count else [],
        cases=cases,
        conversions=conversions,
        recommendations=recommendations,
    )
