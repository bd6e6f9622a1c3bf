"""Runs the trials of several cases in rounds, so that a device's drift affects them all equally.

A round has one trial of each case. Cases on the same CPU cores with the same thread count are peers. Those that fit in
memory together form a batch, whose processes take turns of a few inferences.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from device_agents.rpc.messages import TrialResult
from harness.analysis.condition_flags import detect_condition_flags
from harness.devices.board_preparation import wait_for_cool_down
from harness.errors import CaseError
from harness.grouping import group_by
from harness.measurement.trials import TrialSeries, compute_median_ms
from harness.records.case import Trial
from harness.stats.pairing import compute_paired_medians
from harness.stats.stopping_rule import (
    can_reach_precision,
    get_max_trial_count,
    has_misleading_medians,
    has_undecided_tie,
    is_undecided,
)

if TYPE_CHECKING:
    from harness.devices.session import Session

MAX_BATCH_SIZE = 16
MAX_RETRIES = 2
COOL_DOWN_S = {"throttled": 30, "under_voltage": 3, "busy": 3, "battery_saver": 0}


def run_rounds(
    session: Session,
    all_series: Sequence[TrialSeries],
    memory_limit_mb: float,
    on_round: Callable[[int], None] | None = None,
) -> None:
    """Add trials to each of `all_series`, or set its `error`. A batch uses at most `memory_limit_mb`."""
    peer_sets = list(group_by(all_series, _get_peer_key).values())
    round_index = 0
    while peer_sets := [peers for peers in map(_select_continuing, peer_sets) if peers]:
        if on_round:
            on_round(round_index)
        for peers in peer_sets:
            offset = round_index % len(peers)  # so that no case always loads first
            for batch in _split_into_batches(peers[offset:] + peers[:offset], memory_limit_mb):
                if _run_batch(session, batch) or len(batch) == 1:
                    continue
                # Only a trial on its own shows which case is at fault. If none is, they cannot run together.
                for series in batch:
                    _run_batch(session, [series])
                if not any(series.error for series in batch):
                    session.progress.log(session.device.name, "cases failed together, so they now run one at a time")
                    memory_limit_mb = 0
        round_index += 1


def _get_peer_key(series: TrialSeries) -> Hashable:
    spec = series.deployed.job["spec"]
    if spec["compute_unit"] != "cpu":
        return series  # an accelerator's memory is not measured, and its driver may serve only one process
    return tuple(spec["cpus"] or ()), spec["engine"]["threads"]


def _select_continuing(peers: list[TrialSeries]) -> list[TrialSeries]:
    """Peers stop together unless one runs out of time, so that their samples cover the same period."""
    peers = [series for series in peers if series.can_continue()]
    if not peers or any(series.is_below_minimum for series in peers):
        return peers
    config, max_count = peers[0].config, get_max_trial_count(len(peers))
    trial_count, paired_medians = len(peers[0].trials), [series.paired_medians_ms for series in peers]
    if trial_count < max_count and (
        any(can_reach_precision(series.medians_ms, max_count) for series in peers)
        or any(config.p50_limit_ms and is_undecided(series.medians_ms, config.p50_limit_ms) for series in peers)
        or has_undecided_tie(paired_medians, config.tie_pct)
    ):
        return peers
    is_misleading = has_misleading_medians([series.pooled_median_ms for series in peers], paired_medians)
    return peers if is_misleading and trial_count <= max_count else []


def _split_into_batches(peers: list[TrialSeries], memory_limit_mb: float) -> Iterator[list[TrialSeries]]:
    batch: list[TrialSeries] = []
    for series in peers:
        total_mb = sum(member.memory_mb for member in [*batch, series])
        if batch and (total_mb > memory_limit_mb or len(batch) == MAX_BATCH_SIZE):
            yield batch
            batch = []
        batch.append(series)
    yield batch


def _run_batch(session: Session, batch: list[TrialSeries]) -> bool:
    """Add a trial to each series of `batch`, and return whether that succeeded. A single series records its error."""
    start_time = time.monotonic()
    try:
        for series in batch:
            if series.needs_cold_load:
                series.cold_loads_ms.append(session.measure_cold_load(series.deployed.job, series.config.timeout_s))
        results, pause_s = _run_with_retries(session, batch)
    except CaseError as error:
        if len(batch) == 1:
            batch[0].error = error
            batch[0].elapsed_s += time.monotonic() - start_time
        return False
    elapsed_s, total_duration_s = time.monotonic() - start_time, sum(result["duration_s"] for result in results)
    trials = [_create_trial(result) for result in results]
    paired_medians_ms = compute_paired_medians(
        [compute_median_ms(trial.samples_ns) for trial in trials],
        [list(map(compute_median_ms, result["turns_ns"])) for result in results],
    )
    for series, result, trial, paired_ms in zip(batch, results, trials, paired_medians_ms, strict=True):
        share = result["duration_s"] / total_duration_s
        series.add_trial(trial, paired_ms)
        series.elapsed_s += share * elapsed_s
        series.exempt_s += share * pause_s
        series.last_trial_s = share * elapsed_s
    return True


def _run_with_retries(session: Session, batch: list[TrialSeries]) -> tuple[list[TrialResult], float]:
    """Return the results, and the seconds spent cooling down. Once retries have failed, later trials get none."""
    jobs, paused_s = [series.deployed.job for series in batch], 0.0
    for retries_left in range(0 if any(series.flags for series in batch) else MAX_RETRIES, -1, -1):
        results = session.run_trials(jobs, [series.build_request() for series in batch])
        flags = detect_condition_flags(results[0]["readings"])
        if not flags or not retries_left:
            break
        pause_start, spec = time.monotonic(), jobs[0]["spec"]
        limit_s = min(max(COOL_DOWN_S[flag] for flag in flags), (batch[0].config.max_time or math.inf) / 4)
        wait_for_cool_down(session, flags, limit_s, spec["cpus"], spec["engine"]["threads"], spec["compute_unit"])
        paused_s += time.monotonic() - pause_start
    for series in batch:
        series.flags.update(flags)
    return results, paused_s


def _create_trial(result: TrialResult) -> Trial:
    samples_ns = b"".join(result["turns_ns"])
    return Trial(
        samples_ns, result["load_ms"], result["first_ms"], result["peak_mb"], result["warmup_runs"], result["readings"]
    )
