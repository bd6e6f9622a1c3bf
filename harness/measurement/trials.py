"""The trials of one case: what the next one requests, the time that they have used, and their summary."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from device_agents.rpc.messages import TrialRequest
from harness.errors import CaseError
from harness.measurement.sampling_config import EXTENDED_MAX_TIME_S, SamplingConfig
from harness.measurement.workload import DeployedWorkload
from harness.records.case import Case, Trial
from harness.stats.stopping_rule import MIN_TRIALS, UNSTABLE_STANDARD_ERROR
from harness.stats.summary import MIN_SAMPLE_COUNTS, compute_margin_of_error, compute_percentile, compute_standard_error

COLD_LOADS = 3
SAMPLING_S = 0.15  # per trial, unless the model needs longer for its share of the required samples


@dataclass(eq=False)
class TrialSeries:
    """The trials of the workload `deployed`. Its times are its own share, without the cases that it alternates with."""

    deployed: DeployedWorkload
    config: SamplingConfig
    memory_mb: float = 0  # an estimate for one trial's process
    elapsed_s: float = 0
    exempt_s: float = 0  # the part of `elapsed_s` that counts only against a time limit that the user has set
    last_trial_s: float = 0
    cold_loads_ms: list[float | None] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    medians_ms: list[float] = field(default_factory=list)
    paired_medians_ms: list[float] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    error: CaseError | None = None

    @property
    def sample_count(self) -> int:
        return sum(len(trial.samples_ns) // 8 for trial in self.trials)

    @property
    def pooled_median_ms(self) -> float:
        return compute_median_ms(b"".join(trial.samples_ns for trial in self.trials))

    @property
    def is_below_minimum(self) -> bool:
        """Whether it needs another trial however precise it is."""
        min_samples = max(self.config.required_samples, MIN_SAMPLE_COUNTS[90])
        return bool(self.config.trials) or len(self.trials) < MIN_TRIALS or self.sample_count < min_samples

    @property
    def needs_cold_load(self) -> bool:
        """Whether a cold load should precede the next trial."""
        return len(self.cold_loads_ms) < min(len(self.trials) + 1, COLD_LOADS)

    def can_continue(self) -> bool:
        """Return whether another trial fits the requested count and the time limit. The first one always does."""
        config, trial_count = self.config, len(self.trials)
        if self.error or trial_count == config.trials:
            return False
        # Only the user's own limit may stop a case before it has the minimum for a meaningful result.
        may_extend = trial_count < 3 or self.sample_count < config.required_samples
        default_limit_s = math.inf if config.trials else EXTENDED_MAX_TIME_S if may_extend else config.time_limit_s
        limit_s = config.max_time or default_limit_s + self.exempt_s
        return not trial_count or self.elapsed_s + self.last_trial_s <= limit_s

    def build_request(self) -> TrialRequest:
        config = self.config
        trial_count = config.trials or MIN_TRIALS
        trial_s = config.time_limit_s / trial_count
        may_extend = config.required_samples and not config.max_time
        max_sampling_s = EXTENDED_MAX_TIME_S / MIN_TRIALS if may_extend else trial_s / 2
        return {
            "sample_index": len(self.trials),
            "warmup_runs": config.warmup,
            "warmup_seconds": min(2, trial_s / 4),
            "runs": config.runs,
            "sampling_seconds": min(SAMPLING_S, max_sampling_s),
            "min_runs": math.ceil(max(config.required_samples, MIN_SAMPLE_COUNTS[90]) / trial_count),
            "max_sampling_seconds": max_sampling_s,
            "timeout": config.timeout_s,
        }

    def add_trial(self, trial: Trial, paired_median_ms: float) -> None:
        self.trials.append(trial)
        self.medians_ms.append(compute_median_ms(trial.samples_ns))
        self.paired_medians_ms.append(paired_median_ms)

    def write_summary(self, case: Case) -> None:
        """Set the latency, load, memory and telemetry columns of `case`."""
        trials = self.trials
        samples = np.frombuffer(b"".join(trial.samples_ns for trial in trials), "<i8") / 1e6
        case.trials, case.samples = len(trials), len(samples)
        case.p50_ms, case.p90_ms, case.p99_ms = (compute_percentile(samples, rank) for rank in (50, 90, 99))
        case.mean_ms, case.min_ms, case.max_ms = float(samples.mean()), float(samples.min()), float(samples.max())
        if case.p50_ms and math.isfinite(log_margin := compute_margin_of_error(self.medians_ms)):
            case.p50_low_ms, case.p50_high_ms = case.p50_ms / math.exp(log_margin), case.p50_ms * math.exp(log_margin)
            if compute_standard_error(self.medians_ms) > UNSTABLE_STANDARD_ERROR:
                self.flags.add("unstable")
        case.load_ms = _compute_median(trial.load_ms for trial in trials)
        case.cold_load_ms = _compute_median(self.cold_loads_ms)
        case.first_ms = _compute_median(trial.first_ms for trial in trials)
        case.peak_mb = _compute_median(trial.peak_mb for trial in trials)
        case.frequency_mhz = _compute_median(trial.readings["frequency_mhz"] for trial in trials)
        case.temperature_c = max(_drop_nulls(trial.readings["temperature_c"] for trial in trials), default=None)
        case.flags += sorted(self.flags)


def compute_median_ms(samples_ns: bytes) -> float:
    """Return the median of `samples_ns`, which are little-endian int64."""
    return float(np.median(np.frombuffer(samples_ns, "<i8"))) / 1e6


def _drop_nulls(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _compute_median(values: Iterable[float | None]) -> float | None:
    return statistics.median(measured) if (measured := _drop_nulls(values)) else None
