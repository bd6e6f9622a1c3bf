"""Bisect one case on its device, and state the outcome."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.config.device import Device
from harness.config.thresholds import Thresholds
from harness.devices.session import Session
from harness.errors import CaseError, DeviceError
from harness.farm.connection_options import ConnectionOptions
from harness.farm.executor import run_on_devices
from harness.measurement.case_runner import create_unmeasured_case
from harness.measurement.operator_profile import profile_changes
from harness.measurement.sampling_config import SamplingConfig
from harness.measurement.workload import Workload, get_workload_environment
from harness.packages import PackageError
from harness.records.bisection import BisectChange, Bisection, BisectMetric, BisectStep, RevisionKind, abbreviate_ref
from harness.records.case import CaseKey, Row
from harness.records.differences import list_workload_changes
from harness.records.run import get_timestamp
from harness.regression.bisect.checkpoint import Checkpoint
from harness.regression.bisect.comparer import DeviceComparer
from harness.regression.bisect.revision import Revision
from harness.regression.bisect.search import MAX_SEARCHES, Search, Transition

MAX_OPERATOR_COUNT = 5
# By the verdict of the bad end against the good one.
_UNCHANGED_STATEMENTS = {
    "same": "The good and the bad {kind} do not differ in {metric}.",
    "not_evaluated": "The good and the bad {kind} do not differ in {metric} by the threshold.",
    "better": "The bad {kind} is better in {metric} than the good one.",
}
_UNKNOWN_STATEMENT = "It is unknown whether the good and the bad {kind} differ in {metric}."


@dataclass(frozen=True)
class BisectJob:
    """One case, one metric and one history to search."""

    key: CaseKey
    device: Device
    thresholds: Thresholds
    metric: BisectMetric
    kind: RevisionKind
    good: str
    bad: str
    list_revisions: Callable[[Session], list[Revision]]


def run_bisection(
    job: BisectJob, sampling: SamplingConfig, options: ConnectionOptions, checkpoint: Checkpoint
) -> Bisection:
    """Search the history of `job`. Raises DeviceError if the device cannot be used."""

    def search_on_device(session: Session) -> Bisection:
        # After a reconnection the search starts again, and reads its earlier steps from the checkpoint.
        result = Bisection(job.key, job.metric, job.kind, job.good, job.bad)
        try:
            revisions = job.list_revisions(session)
        except (CaseError, PackageError) as error:
            result.summary = f"The revisions cannot be listed: {str(error).rstrip('.')}."
            return result
        result.good = revisions[0].ref  # the merge base, if the two commits diverged
        extent = f"{len(revisions) - 1:,} {job.kind}{'s' * (len(revisions) != 2)}"
        options.progress.log(job.key.device, f"bisecting the {job.metric} of {job.key.label} over {extent}")
        _search_revisions(
            DeviceComparer(session, result, job.thresholds, sampling, checkpoint, options.progress), revisions
        )
        result.finished_at = get_timestamp()
        return result

    result = run_on_devices([job.device], search_on_device, options)[job.device.name]
    if isinstance(result, DeviceError):
        raise DeviceError(f"{job.device.name}: {result}")
    return result


def _search_revisions(comparer: DeviceComparer, revisions: Sequence[Revision]) -> None:
    result, good, bad = comparer.result, revisions[0], revisions[-1]
    total = comparer.compare_revisions(good, bad, len(revisions) - 1)
    if total is None:
        step = result.steps[-1]
        end = "good" if step.ref == good.ref else "bad"
        result.summary = f"The {end} {result.kind} cannot be measured: {(step.note or '').rstrip('.')}."
        if end == "bad" and result.metric != "failure":
            result.summary += " `--metric failure` finds where a model began to fail."
        return
    result.total = BisectStep.from_comparison(bad.ref, bad.description, good.ref, total)
    if total.verdict != "worse":
        statement = _UNCHANGED_STATEMENTS.get(total.verdict, _UNKNOWN_STATEMENT).format_map(vars(result))
        result.outcome = "no_regression" if total.verdict in _UNCHANGED_STATEMENTS else "undetermined"
        result.summary = " ".join(filter(None, [statement, total.note]))
        return
    search = Search(comparer)
    result.changes = [_describe_change(comparer, transition) for transition in search.find_transitions(revisions)]
    if result.changes and not result.changes[0].skipped:
        result.outcome, result.first_bad = "found", result.changes[0].step.ref
    result.summary = " ".join(_list_conclusions(result, search))


def _describe_change(comparer: DeviceComparer, transition: Transition) -> BisectChange:
    before, after, skipped, comparison = transition
    change = BisectChange(BisectStep.from_comparison(after.ref, after.description, before.ref, comparison))
    change.skipped = [revision.ref for revision in skipped]
    old, new = comparer.get_workload(before), comparer.get_workload(after)
    if not (old and new):
        return change
    cases = (_describe_workload(comparer.session, comparison.key, workload) for workload in (old, new))
    change.cause = ", ".join(list_workload_changes(*cases)) or None
    if comparison.metric == "latency":
        try:
            operators = profile_changes(comparer.session, old, new)
        except CaseError as error:
            comparer.progress.log(comparison.key.device, f"operator profiling failed: {error}")
        else:
            slower = [operator for operator in operators if (operator.change_ms or 0) > 0]
            change.operators = slower[:MAX_OPERATOR_COUNT]
    return change


def _describe_workload(session: Session, key: CaseKey, workload: Workload) -> Row:
    environment = get_workload_environment(session, workload)
    return vars(create_unmeasured_case(key, workload)) | {
        "runtime": environment.runtime,
        "runtime_spec": environment.spec,
    }


def _list_conclusions(result: Bisection, search: Search) -> list[str]:
    kind, sentences = result.kind, []
    if result.first_bad:
        sentences.append(f"The first bad {kind} is {result.first_bad}.")
    elif result.changes:
        first = result.changes[0]
        refs = ", ".join(abbreviate_ref(ref, kind) for ref in (*first.skipped, first.step.ref))
        sentences.append(f"The first bad {kind} is one of {refs}: all but the last were skipped.")
    elif search.has_inconclusive_range:
        sentences.append(f"The ends differ, but no {kind} was confirmed against its parent.")
    else:
        sentences.append(
            f"The ends differ, but no tested {kind} is worse than its parent by the threshold: "
            "the regression came in several smaller steps."
        )
    if len(result.changes) > 1:
        sentences.append(f"The regression came in several steps: {len(result.changes)} were confirmed.")
    if search.is_truncated:
        sentences.append(f"The limit of {MAX_SEARCHES} searches was reached, so part of the change is not attributed.")
    if search.has_inconclusive_range:
        sentences.append("A comparison was inconclusive, so a step may have been missed. Raise --max-time.")
    return sentences
