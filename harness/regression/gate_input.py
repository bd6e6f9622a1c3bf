"""The stored data from which the detectors classify one case."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from harness.config.thresholds import Thresholds
from harness.records.case import Case
from harness.records.comparison import Comparison
from harness.records.differences import list_device_changes, list_workload_changes
from harness.regression.noise_model import NoiseModel


class PairedVerdict(NamedTuple):
    """An earlier paired comparison of the same two workloads, which found no regression."""

    case: Case  # the changed workload, as measured in that run
    comparisons: list[Comparison]


@dataclass(frozen=True)
class GateInput:
    """A case of the checked run, with its baseline and the history of `timing_baseline`."""

    case: Case
    baseline: Case | None
    noise_model: NoiseModel | None = None  # None without a `timing_baseline` that has a latency
    thresholds: Thresholds = field(default_factory=Thresholds)
    baseline_is_explicit: bool = False  # selected with --baseline
    fails_on_main: bool = False  # set only for a run on another branch
    paired_verdict: PairedVerdict | None = None
    evaluated_baseline: Case | None = (
        None  # the baseline with its accuracy on the data of `case`, from an earlier check
    )

    @property
    def comparable_baseline(self) -> Case | None:
        """The baseline, unless the case failed or is itself the baseline."""
        return (
            self.baseline if self.case.status == "ok" and self.baseline and self.baseline.run != self.case.run else None
        )

    @cached_property
    def timing_baseline(self) -> Case | None:
        """The measurement that timings and memory are compared with. None if either side is emulated."""
        baseline = self.comparable_baseline
        if not baseline or baseline.emulated or self.case.emulated:
            return None
        return self.paired_verdict.case if self.paired_verdict else baseline

    @cached_property
    def requires_pairs(self) -> bool:
        """Whether the model, the inputs or the runtime differ from those of `timing_baseline`."""
        return bool(self.timing_baseline and list_workload_changes(vars(self.timing_baseline), vars(self.case)))

    @property
    def lacks_baseline_accuracy(self) -> bool:
        """Whether the case was scored on data, or with a metric, that the baseline was not scored on."""
        baseline, scored = self.evaluated_baseline or self.comparable_baseline, self.case.details.get("accuracy")
        if not (baseline and scored):
            return False
        stored = baseline.details.get("accuracy", {})
        return stored.get("data") != scored.get("data") or scored.get("metric") not in (None, stored.get("metric"))

    @property
    def reproduces_baseline(self) -> bool:
        """Whether the case ran the baseline's file and runtime on an unchanged device, so has the same outputs."""
        case, baseline = self.case, self.comparable_baseline
        if not baseline or (baseline.model_hash, baseline.runtime) != (case.model_hash, case.runtime):
            return False
        return not list_device_changes(vars(baseline), vars(case))
