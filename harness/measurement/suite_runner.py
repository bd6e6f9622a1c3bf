"""Measure a plan's cases on all devices, one model at a time, storing each case as it finishes."""

import copy
import importlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from harness.analysis.accuracy_floor import describe_floor_violation
from harness.analysis.budgets import resolve_limits, resolve_ship_variant
from harness.analysis.speedup import compute_speedup
from harness.config.device import LOCAL, Device
from harness.errors import CaseError, DeviceError, LinkError
from harness.farm.connection_options import ConnectionOptions, DeadlineExceededError, DeviceDisabledError
from harness.farm.executor import run_on_devices
from harness.grouping import group_by
from harness.measurement.case_runner import CaseRequest, Measurement, create_unmeasured_case, measure_workloads
from harness.measurement.optional_measurements import OptionalMeasurements, add_optional_measurements
from harness.measurement.planning.plan import Plan, PlannedCase
from harness.measurement.reference_outputs import prefetch_reference_outputs
from harness.measurement.sampling_config import SamplingConfig
from harness.measurement.workload import Workload, deploy_workload
from harness.records.case import Case, CaseKey, CaseReason, Status, Trial

if TYPE_CHECKING:
    from harness.devices.session import Session
    from harness.store import Store

_MAX_ATTEMPTS = 2  # if the connection is lost in each, the model itself probably crashes the board


class SuiteRunner:
    """Measures the cases and conversions of `plan` that the store does not yet hold for `run_id`."""

    def __init__(
        self,
        run_id: str,
        plan: Plan,
        sampling: SamplingConfig,
        optional: OptionalMeasurements,
        store: Store,
        options: ConnectionOptions,
        verify_lock: Callable[[], None],
    ) -> None:
        self._verify_lock = verify_lock
        self._run_id, self._plan, self._sampling = run_id, plan, sampling
        self._optional = replace(optional, profile=optional.profile or plan.suite.profile)
        self._store, self._options, self._progress = store, options, options.progress
        self._cases_by_device: dict[str, list[PlannedCase]] = {device.name: [] for device in plan.devices}
        for planned in plan.cases:
            self._cases_by_device[planned.key.device].append(planned)
        self._disconnect_counts: Counter[Hashable] = Counter()  # by the case, or the group, that was running
        self._timed: dict[CaseKey, Measurement] = {}  # awaiting optional measurements; kept over a reconnection
        self._stored_hashes: set[str] = set()
        # Non-empty when the run is resumed.
        self._completed_keys = {case.key for case in store.read_cases(run=run_id) if not _is_retryable(case)}
        converted = {
            row["device"] for row in store.read_rows("conversions", run=run_id) if row["status"] != "unreachable"
        }
        self._pending_conversion_devices = {device.name for device in plan.suite_devices} - converted

    @property
    def pending_count(self) -> int:
        return sum(planned.key not in self._completed_keys for planned in self._plan.cases) + len(
            self._pending_conversion_devices
        )

    def run(self) -> None:
        """Measure until every device has finished or failed, or the deadline expires."""
        devices = [
            device
            for device in self._plan.devices
            if self._list_pending_cases(device) or device.name in self._pending_conversion_devices
        ]
        import_thread = threading.Thread(target=self._preload_scipy)
        import_thread.start()
        with prefetch_reference_outputs(self._list_workloads_to_prefetch(devices)) as prefetch_thread:
            measure_device = partial(self._measure_device, [import_thread, prefetch_thread])
            results = run_on_devices(devices, measure_device, self._options)
        for device in devices:
            error = results[device.name]
            if isinstance(error, DeviceError) and not isinstance(error, DeadlineExceededError):
                self._record_device_failure(
                    device, "skipped" if isinstance(error, DeviceDisabledError) else "unreachable", str(error)
                )

    def _preload_scipy(self) -> None:
        """The interval of two or more trials needs it, and importing it takes as long as connecting does."""
        if self._sampling.trials != 1:
            importlib.import_module("scipy.special")

    def _list_pending_cases(self, device: Device) -> list[PlannedCase]:
        return [planned for planned in self._cases_by_device[device.name] if planned.key not in self._completed_keys]

    def _list_pending_groups(self, device: Device) -> list[list[PlannedCase]]:
        return list(group_by(self._list_pending_cases(device), _get_group_key).values())

    def _list_workloads_to_prefetch(self, devices: list[Device]) -> list[Workload]:
        """The host's work would disturb a local device's trials, so it then overlaps only with connecting."""
        for device in devices:
            if device.host == LOCAL:
                return [planned.workload for group in self._list_pending_groups(device)[:1] for planned in group]
        cases = [planned for planned in self._plan.cases if planned.key not in self._completed_keys]
        return [planned.workload for planned in cases if not planned.device.disabled]

    def _measure_device(self, host_threads: list[threading.Thread], session: Session) -> None:
        name = session.device.name
        total = len(self._cases_by_device[name])
        completed_count = total - len(self._list_pending_cases(session.device))

        def show_status(text: str) -> None:
            self._progress.status(name, text, completed_count, total)

        for group in self._list_pending_groups(session.device):
            show_status(_format_cases(group))
            for planned in group:
                # A connection lost while deploying is not the model's fault, so it does not count as an attempt.
                with suppress(CaseError):  # measure_workloads records it as the case's status
                    deploy_workload(session, planned.workload)
            if session.device.host == LOCAL:
                for thread in host_threads:
                    thread.join()
            # If the cases keep crashing the board together, timing each on its own shows which is at fault.
            is_split = self._disconnect_counts[_get_group_key(group[0])] >= _MAX_ATTEMPTS
            if len(group) > 1 and group[0].key not in self._timed and not is_split:
                self._time_cases(session, group, show_status)
            for planned in group:
                case, trials = self._finish_case(session, planned, show_status)
                self._store_case(planned, case, trials)
                self._progress.log(name, f"{planned.key.label}: {_format_summary(case)}")
                completed_count += 1
        if name in self._pending_conversion_devices and self._plan.suite.fp16:
            from harness.measurement.fp16_conversions import measure_conversions

            rows = measure_conversions(session, self._plan.suite.fp16, self._progress)
            self._store.add_rows(self._run_id, "conversions", rows, device=name)
            self._pending_conversion_devices.remove(name)
        self._progress.status(name, "done", total, total)

    def _time_cases(self, session: Session, cases: list[PlannedCase], show_status: Callable[[str], None]) -> None:
        requests = []
        for planned in cases:
            limits = resolve_limits(planned.settings, planned.device)
            sampling = self._sampling.adapt_to_decisions(limits, planned.thresholds)
            requests.append(CaseRequest(planned.workload, planned.key, sampling))
        label = _format_cases(cases)
        with self._count_disconnects(cases):
            results = measure_workloads(session, requests, lambda index: show_status(f"{label}: trial {index + 1}"))
        self._timed.update((result.case.key, result) for result in results)

    def _finish_case(self, session: Session, planned: PlannedCase, show_status: Callable[[str], None]) -> Measurement:
        """Time the case unless its group has been timed, and add the optional measurements."""
        if self._disconnect_counts[planned.key] >= _MAX_ATTEMPTS:
            case = _create_unmeasured_case(planned)
            case.status, case.reason_code = "failed", CaseReason.CONNECTION_LOST
            case.error = f"connection lost in {_MAX_ATTEMPTS} of {_MAX_ATTEMPTS} attempts to run this case"
            return Measurement(case, [])
        if planned.key not in self._timed:
            self._time_cases(session, [planned], show_status)
        case = copy.deepcopy(self._timed[planned.key].case)  # a lost connection must leave no partial results in it
        if case.status == "ok":
            show_status(planned.key.label)
            case.run, start_time = self._run_id, time.monotonic()
            try:
                with self._count_disconnects([planned]):
                    add_optional_measurements(session, planned, case, self._optional, self._store)
            except CaseError as error:
                case.status, case.error = "failed", str(error)
            case.wall_s = (case.wall_s or 0) + time.monotonic() - start_time
        return Measurement(case, self._timed.pop(planned.key).trials)

    @contextmanager
    def _count_disconnects(self, cases: list[PlannedCase]) -> Iterator[None]:
        try:
            yield
        except LinkError:
            self._disconnect_counts[cases[0].key if len(cases) == 1 else _get_group_key(cases[0])] += 1
            raise

    def _record_device_failure(self, device: Device, status: Status, error: str) -> None:
        for planned in self._list_pending_cases(device):
            self._store_case(planned, replace(_create_unmeasured_case(planned), status=status, error=error), [])
        if device.name in self._pending_conversion_devices and self._plan.suite.fp16:
            from harness.measurement.fp16_conversions import build_unmeasured_conversions

            rows = build_unmeasured_conversions(device.name, self._plan.suite.fp16, status, error)
            self._store.add_rows(self._run_id, "conversions", rows, device=device.name)
            self._pending_conversion_devices.remove(device.name)

    def _store_case(self, planned: PlannedCase, case: Case, trials: list[Trial]) -> None:
        case.run = self._run_id
        case.details |= {
            "thresholds": planned.thresholds.model_dump(),
            "budget": resolve_limits(planned.settings, planned.device),
            "ship": resolve_ship_variant(planned.settings, planned.device),
        }
        fp32_case = self._read_fp32_case(planned, case) if case.status == "ok" else None
        if case.status == "ok" and describe_floor_violation(case, fp32_case):
            case.flags.append("degraded_output")
        if fp32_case and (speedup := compute_speedup(case, fp32_case)):
            case.speedup, (case.speedup_low, case.speedup_high) = speedup.ratio, speedup.interval or (None, None)
        for blob in planned.workload.model.blob, planned.workload.inputs:
            if blob.hash not in self._stored_hashes:
                self._store.add_files([blob])
                self._stored_hashes.add(blob.hash)
        self._verify_lock()
        self._store.add_case(case, trials)
        self._completed_keys.add(planned.key)

    def _read_fp32_case(self, planned: PlannedCase, case: Case) -> Case | None:
        """Return the FP32 variant's case, which precedes `case` in the plan."""
        if not planned.fp32:
            return None
        if planned.fp32.key == planned.key:
            return case
        return next(iter(self._store.read_cases(run=self._run_id, case_id=planned.fp32.key.id)), None)


def _is_retryable(case: Case) -> bool:
    return case.status == "unreachable" or case.reason_code == CaseReason.CONNECTION_LOST


def _create_unmeasured_case(planned: PlannedCase) -> Case:
    return replace(create_unmeasured_case(planned.key, planned.workload), group=planned.device.group)


def _get_group_key(planned: PlannedCase) -> Hashable:
    """A group is the cases that one recommendation chooses among."""
    return planned.key.device, planned.key.model, planned.key.signature, planned.key.shape


def _format_cases(cases: list[PlannedCase]) -> str:
    return cases[0].key.label if len(cases) == 1 else f"{cases[0].key.model}, {len(cases)} cases"


def _format_summary(case: Case) -> str:
    if case.status != "ok":
        return f"{case.status}: {case.error}"
    latency = "too few samples" if case.p50_ms is None else f"{case.p50_ms:.4g} ms"
    return ", ".join([latency, *case.flags])
