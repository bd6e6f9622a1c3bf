"""Measures workloads on one device, and records the result of each as a case."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast
from uuid import uuid4

from device_agents.rpc.messages import InspectionRequest, InspectionResult
from harness.errors import CaseError, CaseSkippedError, CaseTimeoutError
from harness.measurement.inspection import record_placement, verify_outputs
from harness.measurement.sampling_config import SamplingConfig
from harness.measurement.trial_rounds import run_rounds
from harness.measurement.trials import TrialSeries
from harness.measurement.workload import DeployedWorkload, Workload, deploy_workload, explain_failure
from harness.models.unavailable_variant import UnavailableVariant
from harness.records.case import Case, CaseKey, Trial
from harness.records.case_details import CaseDetails
from harness.records.device_facts import DeviceFacts
from harness.records.metrics import BYTES_PER_MB
from harness.records.run import get_timestamp

if TYPE_CHECKING:
    from harness.devices.session import Session

_PROCESS_MB = 30  # a worker before it loads a model
_MEMORY_SHARE = 0.5  # of the device's available memory, for the trials that run together


class CaseRequest(NamedTuple):
    workload: Workload
    key: CaseKey
    config: SamplingConfig


class Measurement(NamedTuple):
    case: Case
    trials: list[Trial]


def create_unmeasured_case(key: CaseKey, workload: Workload) -> Case:
    """Return a case with only the columns that do not depend on the device."""
    model = workload.model
    if isinstance(model, UnavailableVariant):
        details: CaseDetails = {"signature": workload.signature.name}
        return Case(key, measured_at=get_timestamp(), runtime_spec=workload.runtime, details=details)
    return Case(
        key,
        measured_at=get_timestamp(),
        file=model.name,
        model_hash=model.blob.hash,
        inputs_hash=workload.inputs.hash,
        precision=model.precision,
        size_bytes=model.blob.size,
        runtime_spec=workload.runtime,
        details={"signature": workload.signature.name},
    )


def measure_workloads(
    session: Session, requests: Sequence[CaseRequest], on_round: Callable[[int], None] | None = None
) -> list[Measurement]:
    """Inspect each of `requests`, then time them in interleaved rounds. `on_round` receives each round's index.

    A failure of a case is returned as its status; a DeviceError is raised.
    """
    runners = [_CaseRunner(session, request, cold_load=True) for request in requests]
    # Each inspection empties the compilation cache, so only the last one's model is still in it.
    for runner in [runner for runner in runners if runner.uses_compilation_cache][:-1]:
        runner.refill_compilation_cache()
    available_mb = min((runner.available_memory_mb for runner in runners), default=0)
    run_rounds(session, [runner.series for runner in runners if runner.series], _MEMORY_SHARE * available_mb, on_round)
    trial_group = uuid4().hex[:12] if len(requests) > 1 else None
    return [runner.finish(trial_group) for runner in runners]


def measure_workload(session: Session, workload: Workload, key: CaseKey, config: SamplingConfig) -> Measurement:
    """Inspect and time `workload` on its own."""
    return measure_workloads(session, [CaseRequest(workload, key, config)])[0]


def inspect_workload(session: Session, workload: Workload, key: CaseKey, config: SamplingConfig) -> Case:
    """Return a case with the status, flags and delegation of `workload`, but no timings."""
    return _CaseRunner(session, CaseRequest(workload, key, config), cold_load=False).finish().case


class _CaseRunner:
    """Deploys and inspects a workload when created. If that succeeds, it has a `series` to receive its trials."""

    def __init__(self, session: Session, request: CaseRequest, *, cold_load: bool) -> None:
        self._session, self._request = session, request
        self._deployed: DeployedWorkload | None = None
        self.series: TrialSeries | None = None
        self.available_memory_mb = float(session.facts["memory_mb"])
        config, start_time = request.config, time.monotonic()
        self._inspection_request = InspectionRequest(
            seconds=config.time_limit_s / 8, cold_load=cold_load, keep_compilation_cache=False, timeout=config.timeout_s
        )
        try:
            self._deployed = deployed = deploy_workload(session, request.workload)
            start_time = time.monotonic()
            self._case = self._create_case()
            self._inspection = session.run_inspection(deployed.job, self._inspection_request)
            record_placement(deployed, self._case, self._inspection)
        except CaseError as error:
            self._case = self._create_failed_case(error, time.monotonic() - start_time)
            return
        self.series = self._create_series(deployed, self._inspection, time.monotonic() - start_time)
        self.available_memory_mb = self._inspection["available_memory_mb"] or self.available_memory_mb / 2

    @property
    def uses_compilation_cache(self) -> bool:
        return bool(self._deployed and self._deployed.job["spec"]["compilation_cache"])

    def refill_compilation_cache(self) -> None:
        if not (series := self.series):
            return
        start_time = time.monotonic()
        try:
            request: InspectionRequest = {**self._inspection_request, "seconds": 0, "keep_compilation_cache": True}
            self._session.run_inspection(series.deployed.job, request)
        except CaseError as error:
            series.error = error
        series.elapsed_s += (elapsed_s := time.monotonic() - start_time)
        series.exempt_s += elapsed_s

    def finish(self, trial_group: str | None = None) -> Measurement:
        """Summarize the trials and verify the outputs. `trial_group` is shared by the cases of the same rounds."""
        case, series, start_time = self._case, self.series, time.monotonic()
        if not series:
            return Measurement(case, [])
        try:
            if series.error:
                raise series.error
            if series.trials:
                series.write_summary(case)
            verify_outputs(series.deployed, case, self._inspection)
        except CaseError as error:
            return Measurement(self._create_failed_case(error, series.elapsed_s), [])  # without partial results
        if trial_group:
            case.trial_group = trial_group
            case.paired_medians_ms = [float(f"{ms:.5g}") for ms in series.paired_medians_ms]
        case.wall_s = series.elapsed_s + time.monotonic() - start_time
        return Measurement(case, series.trials)

    def _create_series(self, deployed: DeployedWorkload, inspection: InspectionResult, elapsed_s: float) -> TrialSeries:
        file_bytes = deployed.workload.model.blob.size + deployed.workload.inputs.size
        series = TrialSeries(
            deployed,
            self._request.config,
            memory_mb=_PROCESS_MB + inspection["peak_mb"] + file_bytes / BYTES_PER_MB,
            elapsed_s=elapsed_s,
            exempt_s=(self._case.compile_ms or 0) / 1e3,  # compilation can outlast the default time limit
        )
        if inspection["read_from_disk"]:
            series.cold_loads_ms.append(inspection["load_ms"])
        return series

    def _create_case(self) -> Case:
        session, deployed = self._session, self._deployed
        case = create_unmeasured_case(self._request.key, self._request.workload)
        case.facts, case.group = session.facts.copy(), session.device.group
        if deployed:
            # The runtime may use another Python and glibc than the agent.
            case.facts.update(cast(DeviceFacts, deployed.environment.fact_overrides))
            case.runtime, case.runtime_spec = deployed.environment.runtime, deployed.environment.spec
            case.details["pinned"] = deployed.job["spec"]["cpus"]
        return case

    def _create_failed_case(self, error: CaseError, wall_s: float) -> Case:
        case, timed_out = self._create_case(), isinstance(error, CaseTimeoutError)
        case.status, case.wall_s = "skipped" if isinstance(error, CaseSkippedError) else "failed", wall_s
        case.error = explain_failure(self._request.workload, str(error), case.runtime, timed_out=timed_out)
        return case
