"""Remeasure the cases that stored results cannot classify."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness.config.conversions import ConversionSettings
from harness.config.device import Device
from harness.config.load import validate_settings
from harness.config.thresholds import Thresholds
from harness.devices.session import Session
from harness.errors import CaseError, UserError
from harness.farm.connection_options import ConnectionOptions
from harness.farm.executor import run_on_devices
from harness.measurement.case_runner import measure_workload
from harness.measurement.fp16_conversions import measure_conversions, restrict_settings
from harness.measurement.operator_profile import profile_changes
from harness.measurement.paired_comparison import compare_paired
from harness.measurement.sampling_config import SamplingConfig
from harness.measurement.workload import Workload, load_stored_workload
from harness.progress import Progress
from harness.records.case import Case, CaseKey
from harness.records.comparison import Comparison
from harness.records.gate import CONVERSION_MODEL_NAME, build_conversion_case
from harness.records.run import Run
from harness.regression.baseline_evaluation import BaselineEvaluator
from harness.regression.gate import Check, Remeasurements
from harness.store import Store
from harness.store.files import MissingFileError

MAX_OPERATOR_COUNT = 10


def run_checks(
    store: Store,
    run: Run,
    checks_by_device: Mapping[str, Sequence[Check]],
    devices: list[Device],
    connection_options: ConnectionOptions,
    max_time: float | None,
    results: Remeasurements,
) -> dict[str, str]:
    """Run the checks on `devices` concurrently, adding each to `results` as it ends. Return the errors by device."""
    evaluator = BaselineEvaluator(store, run, connection_options.progress)

    def run_device_checks(session: Session) -> None:
        checks = checks_by_device[session.device.name]
        conversions = _ConversionQueue(session, run, connection_options.progress)
        remeasurer = _DeviceRemeasurer(
            session, store, run, max_time, connection_options.progress, conversions, evaluator, results
        )
        for number, check in enumerate(checks, 1):
            if check.key not in results.comparisons:  # after a reconnection, finished checks are skipped
                connection_options.progress.log(
                    check.key.device, f"measuring {check.key.label} again ({number}/{len(checks)})"
                )
                results.comparisons[check.key] = check.collect_comparisons(remeasurer)

    errors = run_on_devices(devices, run_device_checks, connection_options)
    return {device: str(error) for device, error in errors.items() if error}


class _ConversionQueue:
    """Buffers conversion measurements, since one benchmark measures every method of a group."""

    def __init__(self, session: Session, run: Run, progress: Progress) -> None:
        self._session, self._run, self._progress = session, run, progress
        self._buffered: dict[CaseKey, list[Case]] = defaultdict(list)

    def pop_measurement(self, case: Case) -> Case:
        if not self._buffered[case.key]:
            try:
                settings = validate_settings(ConversionSettings, self._run.settings.get("fp16") or {}, "[fp16]")
            except UserError as error:  # the run's data file may have been deleted
                raise CaseError(str(error)) from None
            group = restrict_settings(case.details["conversion"], settings)
            for row in measure_conversions(self._session, group, self._progress):
                measurement = build_conversion_case(row, self._run, self._session.facts)
                self._buffered[measurement.key].append(measurement)
        return self._buffered[case.key].pop(0)


@dataclass
class _DeviceRemeasurer:
    """The `Remeasurer` for one device. It adds control measurements and operator changes to `results`."""

    session: Session
    store: Store
    run: Run
    max_time: float | None
    progress: Progress
    conversions: _ConversionQueue
    evaluator: BaselineEvaluator
    results: Remeasurements

    def measure_case(self, case: Case) -> Case:
        if case.key.model == CONVERSION_MODEL_NAME:
            measurement = self.conversions.pop_measurement(case)
        else:
            # Timings are comparable only with the run's own sampling options.
            options = self.run.settings.get("options", {})
            counts = {name: options.get(name) for name in ("trials", "warmup", "runs")}
            sampling = SamplingConfig.model_validate(counts | {"max_time": self.max_time or options.get("max_time")})
            measurement, _ = measure_workload(self.session, self._load_workload(case), case.key, sampling)
        if measurement.status != "ok":
            raise CaseError(measurement.error or measurement.status)
        measurement.run = self.run.id
        if case.run != self.run.id:
            self.results.controls[case.key] = measurement
        return measurement

    def compare_pair(self, before: Case, after: Case, thresholds: Thresholds, alpha: float) -> list[Comparison]:
        workloads = self._load_workload(before), self._load_workload(after)
        rows = compare_paired(
            self.session, *workloads, after.key, thresholds, alpha=alpha, max_time=self.max_time, progress=self.progress
        )
        for row in rows:
            if (row.metric, row.verdict) == ("latency", "worse"):
                row.note = " ".join(filter(None, [row.note, self._attribute_slowdown(after.key, *workloads)]))
        return rows

    def evaluate_accuracy(self, baseline: Case, case: Case) -> Case:
        try:
            return self.evaluator.evaluate_accuracy(self.session, baseline, case)
        except MissingFileError as error:
            raise CaseError(str(error)) from None

    def _attribute_slowdown(self, key: CaseKey, before: Workload, after: Workload) -> str | None:
        try:
            changes = profile_changes(self.session, before, after)
        except CaseError as error:
            return f"Operator profiling failed: {error}."
        slower = sorted(
            (operator for operator in changes if (operator.change_ms or 0) > 0),
            key=lambda operator: -(operator.change_ms or 0),
        )
        self.results.operators[key] = [replace(operator, case_id=key.id) for operator in slower[:MAX_OPERATOR_COUNT]]
        largest = [operator for operator in slower[:3] if 4 * (operator.change_ms or 0) > (slower[0].change_ms or 0)]
        description = ", ".join(
            f"{operator.name} ({operator.op}, {operator.change_ms:+.3g} ms)" for operator in largest
        )
        return f"The largest increases are in {description}." if description else None

    def _load_workload(self, case: Case) -> Workload:
        try:
            return load_stored_workload(case, self.store)
        except MissingFileError as error:
            raise CaseError(str(error)) from None
