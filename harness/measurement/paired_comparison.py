"""Compares two workloads on one device, with as many interleaved pairs of processes as a verdict requires."""

import math
import random
import statistics
import time
from collections.abc import Sequence

from device_agents.rpc.messages import PairRequest, PairResult, PairSide, WorkerJob
from harness.analysis.condition_flags import detect_condition_flags
from harness.analysis.paired_test import PairedTest
from harness.analysis.verdicts import compare_exact_values, compare_statuses
from harness.config.thresholds import Thresholds
from harness.devices.board_preparation import wait_for_cool_down
from harness.devices.session import Session
from harness.errors import CaseError, CaseSkippedError
from harness.measurement.sampling_config import SamplingConfig
from harness.measurement.workload import DeployedWorkload, Workload, deploy_workload, explain_failure
from harness.progress import NULL_PROGRESS, Progress
from harness.records.case import CaseKey
from harness.records.comparison import Comparison
from harness.records.reason_codes import ReasonCode
from harness.stats.pairing import pair_adjacent_turns
from harness.stats.sequential import get_min_score_count

ALPHA = 0.01
DEFAULT_MAX_TIME_S = 60
LOAD_SHARE = 0.2  # of alpha; latency gets the rest
PAIR_S = 0.6  # maximum inference time of one pair
PRECISION = 0.3  # target standard error of one pair, as a fraction of the threshold
PAIRS_PER_SERVER = 12
MAX_COOL_DOWNS = 2
COOL_DOWN_S = 20


class _SideFailedError(Exception):
    def __init__(self, side: int, error: str) -> None:
        self.side, self.error = side, error


def compare_paired(
    session: Session,
    baseline: Workload,
    candidate: Workload,
    key: CaseKey,
    thresholds: Thresholds,
    *,
    alpha: float = ALPHA,
    max_time: float | None = None,
    progress: Progress = NULL_PROGRESS,
) -> list[Comparison]:
    """Return the latency, load, memory and size of `candidate` against `baseline`.

    If a side fails, return one `status` comparison instead. The probability that the latency interval or the load
    interval excludes the true change is at most `alpha`. Raises CaseSkippedError if the device does not support a side.
    """
    latency = PairedTest(key, "latency", thresholds.latency_pct, thresholds.latency_ms, alpha * (1 - LOAD_SHARE))
    load = PairedTest(key, "load", thresholds.load_pct, thresholds.load_ms, alpha * LOAD_SHARE)
    min_pairs = get_min_score_count(load.alpha)
    pair_s = min(PAIR_S, (max_time or math.inf) / min_pairs / 3)
    try:
        sides = [_deploy_side(session, side, workload) for side, workload in enumerate((baseline, candidate))]
        pairs = _PairRunner(session, sides, max_time)
        while not (latency.decided and load.decided) and pairs.has_time_left(min_pairs):
            progress.status(key.device, f"{key.label}: pair {pairs.count + 1}")
            first_side = pairs.first_side
            before, after = pairs.measure_pair(
                0 if latency.decided else pair_s, PRECISION * thresholds.latency_pct / 100
            )
            latency.add_pair(*pair_adjacent_turns(before["latencies_ms"], after["latencies_ms"], first_side))
            load.add_pair([before["load_ms"]], [after["load_ms"]])
    except _SideFailedError as failure:
        return [compare_statuses(key, *(failure.error if side == failure.side else None for side in (0, 1)))]
    before_mb, after_mb = map(statistics.median, pairs.peaks_mb)
    return [
        _build_comparison(latency, pairs),
        _build_comparison(load, pairs),
        compare_exact_values(key, "memory", before_mb, after_mb, thresholds),
        compare_exact_values(key, "size", baseline.model.blob.size, candidate.model.blob.size, thresholds),
    ]


def _deploy_side(session: Session, side: int, workload: Workload) -> DeployedWorkload:
    try:
        return deploy_workload(session, workload)
    except CaseSkippedError:
        raise
    except CaseError as error:
        raise _SideFailedError(side, str(error)) from None


class _PairRunner:
    """Runs pairs, and tracks the elapsed time and the board's condition flags."""

    def __init__(self, session: Session, sides: Sequence[DeployedWorkload], max_time: float | None) -> None:
        self.session, self.sides, self.max_time = session, sides, max_time
        self.single_threaded = all(side.workload.threads == 1 for side in sides)  # an accelerator's count is None
        # Forks share their server's library addresses. That bias cancels only if both sides use the same server.
        self.pairs_per_server = PAIRS_PER_SERVER if sides[0].job["launch"] == sides[1].job["launch"] else 1
        self.offset = random.randrange(1 << 16)  # decides which side and which core come first
        self.started = time.monotonic()
        self.count = 0
        self.cool_down_count = 0
        self.flags: set[str] = set()
        self.busy: list[bool] = []
        self.peaks_mb: tuple[list[float], list[float]] = [], []

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.started

    @property
    def first_side(self) -> int:
        """The side that goes first in the next pair."""
        return (self.offset + self.count) % 2

    def has_time_left(self, min_pairs: int) -> bool:
        """The first pair always runs. Without `max_time`, so do enough pairs for a verdict on a slow model."""
        if self.max_time is None:
            return self.count < 2 * min_pairs or self.elapsed_s < DEFAULT_MAX_TIME_S
        return not self.count or self.elapsed_s * (1 + 1 / self.count) < self.max_time

    def measure_pair(self, seconds: float, precision: float) -> list[PairSide]:
        while True:
            pair = self._run_pair(seconds, precision)
            # Other processes affect both sides equally, but a reduced clock frequency can change their ratio.
            flags = detect_condition_flags(pair["readings"])
            clock_flags = [flag for flag in flags if flag != "busy"]
            wait_s = min(COOL_DOWN_S, (self.max_time or math.inf) / 2 - self.elapsed_s)
            if not clock_flags or self.cool_down_count == MAX_COOL_DOWNS or wait_s <= 0:
                break
            self.cool_down_count += 1
            wait_for_cool_down(self.session, clock_flags, wait_s, unit=None)
        self.count += 1
        self.flags.update(clock_flags)
        if seconds:
            self.busy.append("busy" in flags)
        for peaks, side in zip(self.peaks_mb, pair["sides"], strict=True):
            peaks.append(side["peak_mb"])
        return pair["sides"]

    def _run_pair(self, seconds: float, precision: float) -> PairResult:
        request = PairRequest(
            first_side=self.first_side,
            seconds=seconds,
            precision=precision,
            exclude_preemption=self.single_threaded,
            restart_servers=self.count > 0 and self.count % self.pairs_per_server == 0,
            reload_page_cache=self.count == 0,
            timeout=SamplingConfig(max_time=self.max_time).timeout_s,
        )
        pair = self.session.run_pair(self._build_jobs(), request)
        if failure := pair["failure"]:
            if failure["unsupported"]:
                raise CaseSkippedError(failure["error"])
            side = self.sides[failure["side"]]
            version = side.environment.runtime
            message = explain_failure(side.workload, failure["error"], version, timed_out=failure["timed_out"])
            raise _SideFailedError(failure["side"], message)
        return pair

    def _build_jobs(self) -> list[WorkerJob]:
        """Two single-threaded sides are pinned to the same core, since even identical cores differ in their noise."""
        jobs = [side.job for side in self.sides]
        cpus = jobs[0]["spec"]["cpus"]
        if not (self.single_threaded and cpus and cpus == jobs[1]["spec"]["cpus"]):
            return jobs
        cpu = cpus[(self.offset // 2 + self.count // 2) % len(cpus)]
        return [{"launch": job["launch"], "spec": {**job["spec"], "cpus": [cpu]}} for job in jobs]


def _build_comparison(timing: PairedTest, pairs: _PairRunner) -> Comparison:
    comparison = timing.get_comparison()
    comparison.flags = sorted(pairs.flags)
    if pairs.flags:
        comparison.verdict, comparison.reason_code = "inconclusive", ReasonCode.TIMING_FLAGGED
        comparison.note = (
            f"The board was flagged {' and '.join(comparison.flags)}, and waiting did not help. "
            "Improve its cooling or its power supply."
        )
    elif comparison.verdict == "inconclusive":
        comparison.reason_code = ReasonCode.TIME_LIMIT_REACHED
        required_s = math.ceil(1.5 * pairs.elapsed_s * timing.estimate_pair_count() / pairs.count)
        comparison.note = (
            f"No verdict after {pairs.count} pair{'s' * (pairs.count > 1)} in {pairs.elapsed_s:.1f} s. "
            f"Try --max-time {required_s}, a larger threshold, or a quieter device."
        )
    elif timing.metric == "latency" and not pairs.single_threaded and statistics.mean(pairs.busy) > 0.5:
        comparison.flags, comparison.reason_code = ["busy"], ReasonCode.TIMING_FLAGGED
        comparison.note = "Other processes were using the cores, which costs several threads more than one."
    return comparison
