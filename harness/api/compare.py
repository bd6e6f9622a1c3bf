"""`boardbench compare`: test whether B is slower or less accurate than A."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.analysis.accuracy import compare_accuracy
from harness.analysis.failures import describe_failure
from harness.analysis.findings import build_verdict_result
from harness.analysis.verdicts import compare_statuses
from harness.command_result import CommandResult
from harness.config.load import OneOrMany, validate_settings
from harness.config.thresholds import Thresholds
from harness.devices.session import Session
from harness.errors import CaseError, CaseSkippedError, DeviceError
from harness.farm.connection_options import ConnectionOptions, DeviceDisabledError
from harness.farm.jobs import run_jobs
from harness.measurement.case_runner import inspect_workload
from harness.measurement.paired_comparison import ALPHA, compare_paired
from harness.measurement.planning.comparison_pairs import ComparisonPair, SideOption, plan_comparison_pairs
from harness.measurement.planning.float_models import apply_model_overrides
from harness.measurement.planning.plan import PlanOptions
from harness.measurement.reference_outputs import prefetch_reference_outputs
from harness.measurement.sampling_config import SamplingConfig
from harness.progress import NULL_PROGRESS, Progress
from harness.records.case import Case
from harness.records.comparison import Comparison
from harness.records.reason_codes import ReasonCode
from harness.reporting.verdict_files import VerdictFiles


def compare(
    *sources: str | Path,
    a: SideOption = None,
    b: SideOption = None,
    on: OneOrMany[str] | None = None,
    model: OneOrMany[str] | None = None,
    devices: str | Path | None = None,
    ssh_config: str | Path | None = None,
    runtime: str | None = None,
    threads: OneOrMany[int | str] | None = None,
    backend: OneOrMany[str] | None = None,
    cores: str | OneOrMany[int] | None = None,
    shape: OneOrMany[str] | dict[str, str] | None = None,
    signature: OneOrMany[str] | None = None,
    threshold: float | None = None,
    max_time: float | None = None,
    wait: float | None = None,
    allow_emulation: bool = False,
    validation: str | Path | None = None,
    classes: str | Path | None = None,
    labels: str | Path | None = None,
    metric: str | None = None,
    metric_goal: str | None = None,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
    progress: Progress = NULL_PROGRESS,
    **preprocess: Any,
) -> CommandResult:
    """Measure two model files, or one file or suite under the settings `a` and `b`, in interleaved trials.

    A setting is "threads=4" or {"threads": 4}. `validation`, `classes`, `labels`, `metric`, `metric_goal` and
    `preprocess` (scale, mean, std, resize, crop, letterbox and channels) override a suite's model. `junit` and
    `markdown` are output files. The result has the tables `comparisons` and `findings`. Nothing is stored.
    """
    verdict_files = VerdictFiles(junit, markdown)
    sampling = validate_settings(SamplingConfig, {"max_time": max_time}, "--max-time")
    threshold_overrides = {} if threshold is None else {"latency_pct": threshold}
    validate_settings(Thresholds, threshold_overrides, "--threshold")
    connection_options = ConnectionOptions.from_options(ssh_config, wait, progress)
    options: PlanOptions = {"runtime": runtime, "threads": threads, "backend": backend, "cores": cores}
    options |= {
        "on": on,
        "model": model,
        "devices": devices,
        "shape": shape,
        "signature": signature,
        "allow_emulation": allow_emulation,
        "progress": progress,
    }
    data_options = {"validation": validation, "classes": classes, "labels": labels}
    data_options |= {"metric": metric, "metric_goal": metric_goal}
    override_model = partial(apply_model_overrides, options=data_options, preprocess=preprocess)
    pairs = plan_comparison_pairs(sources, a, b, override_model, **options)
    _validate_accuracy(pairs)

    def compare_on_device(session: Session, pair: ComparisonPair) -> list[Comparison]:
        return _compare_pair(session, pair, threshold_overrides, sampling, ALPHA / len(pairs), progress)

    # Compute the first reference outputs while the devices connect. Timing starts only after they are available.
    with prefetch_reference_outputs([case.workload for case in (pairs[0].a, pairs[0].b) if case]):
        results = run_jobs(pairs, compare_on_device, connection_options)

    comparisons, skipped = [], []
    for pair, result in zip(pairs, results, strict=True):
        if isinstance(result, CaseSkippedError | DeviceDisabledError):
            skipped.append(f"{pair.key.device}: skipped {pair.key.label}: {result}")
            continue
        if isinstance(result, CaseError | DeviceError):
            note = f"Not measured: {result}"
            result = [Comparison(pair.key, "status", "inconclusive", note=note, reason_code=ReasonCode.NOT_MEASURED)]
        for comparison in result:
            comparison.cause = pair.cause
        comparisons += result
    outcome = build_verdict_result(comparisons, [] if comparisons else skipped)
    outcome.problems = skipped  # they change the exit code only if nothing was compared
    verdict_files.write(outcome)
    return outcome


def _validate_accuracy(pairs: list[ComparisonPair]) -> None:
    cases = (case for pair in pairs for case in (pair.a, pair.b) if case and (case.validation or case.settings.metric))
    for case in {(case.key.model, case.workload.model.blob.hash, case.key.signature): case for case in cases}.values():
        from harness.measurement.accuracy.scores import validate_accuracy

        validate_accuracy(case)


def _compare_pair(
    session: Session,
    pair: ComparisonPair,
    threshold_overrides: dict[str, float],
    sampling: SamplingConfig,
    alpha: float,
    progress: Progress,
) -> list[Comparison]:
    key, a, b = pair.key, pair.a, pair.b
    if not (a and b):
        note = f"Only {'A' if a else 'B'} has this signature."
        reason_code = ReasonCode.CASE_REMOVED if a else ReasonCode.NO_BASELINE
        return [Comparison(key, "status", "missing" if a else "new", note=note, reason_code=reason_code)]
    progress.status(key.device, f"{key.label}: checking outputs")
    before, after = (inspect_workload(session, side.workload, side.key, sampling) for side in (a, b))
    for case in before, after:
        if case.status == "skipped":
            raise CaseSkippedError(case.error)
    failures = describe_failure(before, after), describe_failure(after, before)
    if any(failures):
        return [compare_statuses(key, *failures)]
    accuracy_rows = _compare_pair_accuracy(session, pair, before, after, progress) if b.validation else []
    if before.emulated != after.emulated:
        note = f"{'A' if before.emulated else 'B'} is emulated, so its timing is not comparable with hardware."
        return [Comparison(key, "latency", "not_evaluated", note=note, flags=["emulated"]), *accuracy_rows]
    thresholds = b.thresholds.model_copy(update=threshold_overrides)
    rows = compare_paired(
        session, a.workload, b.workload, key, thresholds, alpha=alpha, max_time=sampling.max_time, progress=progress
    )
    for row in rows if after.emulated else ():
        row.flags.append("emulated")
    flag_notes = [
        f"{name} is flagged {', '.join(case.flags)}." for name, case in (("A", before), ("B", after)) if case.flags
    ]
    rows[0].note = " ".join(filter(None, [rows[0].note, *flag_notes])) or None
    return rows + accuracy_rows


def _compare_pair_accuracy(
    session: Session, pair: ComparisonPair, before: Case, after: Case, progress: Progress
) -> list[Comparison]:
    """Score both sides on the validation set. Without labels or a task metric, describe B's outputs against A's."""
    from harness.measurement.accuracy.scores import add_accuracy

    assert pair.a
    assert pair.b
    add_accuracy(session, before, pair.a, pair.a, None, progress)
    add_accuracy(session, after, pair.b, pair.a, None, progress)
    if before.error or after.error:
        return [compare_statuses(pair.key, before.error, after.error)]
    if rows := [row for row in compare_accuracy(before, after, pair.b.thresholds) if row.metric != "output"]:
        return [replace(row, key=pair.key) for row in rows]
    note = "The validation set gives no top-1 and no task metric."
    if after.sqnr_db is not None:
        note += f" The SQNR of B's outputs against A's is {after.sqnr_db:.1f} dB."
    return [Comparison(pair.key, "output", "not_evaluated", note=note, reason_code=ReasonCode.ACCURACY_NOT_MEASURED)]
