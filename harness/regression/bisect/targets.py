"""Turn the options of `bisect`, and the gate's alerts, into the jobs to try."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from harness.analysis.budgets import get_thresholds
from harness.config.device import Device
from harness.config.section import format_suggestion
from harness.config.thresholds import Thresholds
from harness.errors import UserError
from harness.measurement.planning.plan import PlannedCase, make_plan
from harness.records.bisection import RUNTIME_PREFIX, BisectMetric
from harness.records.case import Case, CaseKey
from harness.records.run import Run
from harness.regression.bisect.alerts import Alert
from harness.regression.bisect.commits import CommitHistory
from harness.regression.bisect.request import BisectRequest, CommitRef, Ends, RuntimeRef
from harness.regression.bisect.revision import RevisionSkippedError
from harness.regression.bisect.runner import BisectJob
from harness.regression.bisect.runtime_versions import list_runtime_revisions
from harness.regression.bisect.stored_runs import MEASURED_STATUSES, list_run_revisions
from harness.store import Store


@dataclass(frozen=True)
class JobPlanner:
    """`commits` is None if the suite is not in a git repository."""

    request: BisectRequest
    store: Store | None
    commits: CommitHistory | None

    def plan_jobs(self) -> Iterator[list[BisectJob]]:
        """Yield the jobs of each case in the order to try them. A later job is a fallback for an earlier one."""
        if self.request.ends is None:
            yield from map(self._plan_alert, self.request.alerts)
            return
        alerted_keys = [alert.case.key for alert in self.request.alerts]
        jobs = self._plan_between(self.request.ends)
        yield from ([job] for job in sorted(jobs, key=lambda job: job.key not in alerted_keys))

    def _plan_alert(self, alert: Alert) -> list[BisectJob]:
        """Commits are the finer history. Stored runs also cover changes that git does not have."""
        key, thresholds = alert.case.key, get_thresholds(alert.case)
        jobs = [self._create_run_job(alert.case, alert.metric, alert.good_run, alert.run)]
        good, bad = alert.good_run.commit, alert.run.commit
        if self.commits and good and bad and good != bad:
            try:
                self.request.validate_commits(good, bad)
                jobs.insert(0, self._create_commit_job(key, thresholds, alert.metric, good, bad))
            except UserError as error:
                self.commits.progress.log("", f"{error} Stored runs are bisected instead of commits.")
        return jobs

    def _plan_between(self, ends: Ends) -> list[BisectJob]:
        request, metric = self.request, self.request.metric or "latency"
        match ends:
            case Run() as good, Run() as bad:
                assert self.store
                stored = self.store.read_cases(run=bad.id, model=request.model, status=MEASURED_STATUSES)
                return [self._create_run_job(case, metric, good, bad) for case in self._filter_cases(stored)]
            case RuntimeRef(good), RuntimeRef(bad):
                planned = make_plan([request.require_source()], **request.plan_options | {"runtime": bad}).cases
                return [self._create_runtime_job(case, metric, good, bad) for case in self._filter_cases(planned)]
            case CommitRef(good), CommitRef(bad):
                return [
                    self._create_commit_job(case.key, case.thresholds, metric, good, bad)
                    for case in self._filter_cases(self._plan_commit_cases(good, bad))
                ]
        raise AssertionError(ends)

    def _plan_commit_cases(self, good: str, bad: str) -> list[PlannedCase]:
        assert self.commits
        with suppress(RevisionSkippedError):  # its search reports why
            return self.commits.plan_cases(bad)
        try:
            return self.commits.plan_cases(good)
        except RevisionSkippedError as error:
            raise UserError(f"Neither commit can be measured. At {good[:10]}, {error}.") from None

    def _filter_cases[C: (Case, PlannedCase)](self, cases: Sequence[C]) -> list[C]:
        if selected := [case for case in cases if self.request.selects_key(case.key)]:
            return selected
        labels = [f"{case.key.device}: {case.key.label}" for case in cases]
        raise UserError(f"No case of the model {self.request.model} is selected. {format_suggestion('', labels)}")

    def _create_run_job(self, case: Case, metric: BisectMetric, good: Run, bad: Run) -> BisectJob:
        store, key = self.store, case.key
        assert store
        return BisectJob(
            *self._resolve_settings(key, get_thresholds(case)),
            metric,
            "run",
            good.id,
            bad.id,
            lambda _: list_run_revisions(store, good, bad, key),
        )

    def _create_commit_job(
        self, key: CaseKey, thresholds: Thresholds, metric: BisectMetric, good: str, bad: str
    ) -> BisectJob:
        assert self.commits
        revisions = self.commits.list_revisions(good, bad, key)
        return BisectJob(*self._resolve_settings(key, thresholds), metric, "commit", good, bad, lambda _: revisions)

    def _create_runtime_job(self, case: PlannedCase, metric: BisectMetric, good: str, bad: str) -> BisectJob:
        return BisectJob(
            *self._resolve_settings(case.key, case.thresholds),
            metric,
            "runtime",
            RUNTIME_PREFIX + good,
            RUNTIME_PREFIX + bad,
            partial(list_runtime_revisions, good=good, bad=bad, planned=case),
        )

    def _resolve_settings(self, key: CaseKey, thresholds: Thresholds) -> tuple[CaseKey, Device, Thresholds]:
        request = self.request
        (device,) = request.inventory.select_devices([key.device])
        device = device.model_copy(update={"governor": request.governor or device.governor})
        return key, device, thresholds.model_copy(update=request.threshold_overrides)
