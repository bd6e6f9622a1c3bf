"""Measures the time of each operator. This is a separate pass, because the profiler slows the model down."""

import math
from collections.abc import Sequence
from dataclasses import replace

from device_agents.measurement.profile_worker import ProfileResult
from harness.analysis.operator_changes import compute_operator_changes
from harness.analysis.profile_correction import check_times, correct_times, divide_time
from harness.devices.session import Session
from harness.errors import CaseError, CaseSkippedError, CaseTimeoutError
from harness.measurement.workload import Workload, deploy_workload
from harness.models.graph import ModelFile
from harness.records.operator import Operator
from harness.runtimes.registry import get_model_runtime

ROUNDS = 15
TURN_S = 0.02
TIMEOUT_S = 600
MAX_AMPLIFICATION = 16
MAX_SEPARATELY_TIMED_NODES = 6  # more control flow nodes than this are timed together


def profile_workload(session: Session, workload: Workload) -> list[Operator]:
    """Return the layers of `workload` in execution order. Raises CaseSkippedError if its backend has no profiler."""
    return _profile_workloads(session, [workload])[0]


def profile_changes(session: Session, baseline: Workload, candidate: Workload) -> list[Operator]:
    """Return each layer's change in time, the largest first. Raises CaseSkippedError if a backend has no profiler."""
    before, after = _profile_workloads(session, [baseline, candidate])
    if any(layer.ms is None for layer in (*before, *after)):
        raise CaseSkippedError("the backend reports no operator times, so there are no changes to compute")
    warning = next((layer.warning for layer in (*after, *before) if layer.warning), None)
    return [replace(layer, warning=warning) for layer in compute_operator_changes(before, after)]


def _profile_workloads(session: Session, workloads: Sequence[Workload]) -> list[list[Operator]]:
    try:
        results = _run_workloads(session, workloads, use_profiler=True)
    except CaseSkippedError, CaseTimeoutError:
        raise
    except CaseError:  # the profiler may have rejected an output: only running the model shows which are dynamic
        models = [get_model_runtime(one.model).detach_outputs(one.model, one.signature) for one in workloads]
        if not any(models):
            raise
        detached = [_replace_model(one, model or one.model) for one, model in zip(workloads, models, strict=True)]
        results = _run_workloads(session, detached, use_profiler=True)
    return [_build_profile(session, *pair) for pair in zip(workloads, results, strict=True)]


def _run_workloads(session: Session, workloads: Sequence[Workload], *, use_profiler: bool) -> list[ProfileResult]:
    jobs = [deploy_workload(session, workload).job for workload in workloads]
    return session.profile_operators(
        jobs, use_profiler=use_profiler, rounds=ROUNDS, turn_seconds=TURN_S, timeout=TIMEOUT_S
    )


def _replace_model(workload: Workload, model: ModelFile) -> Workload:
    """Return `workload` for a rewritten `model`. The inputs keep the shapes that the user has set."""
    outputs = next(other.outputs for other in model.signatures if other.name == workload.signature.name)
    return replace(workload, model=model, signature=replace(workload.signature, outputs=outputs))


def _build_profile(session: Session, workload: Workload, result: ProfileResult) -> list[Operator]:
    operators, latency_ms = workload.model.get_operators(workload.signature.subgraph), result["latency_ms"]
    events = [event for event in result["events"] if (event["node"] or 0) < len(operators)]  # none that were appended
    context = deploy_workload(session, workload).backend.context
    layers = get_model_runtime(workload.model).attribute_events(context, events)
    timed_layers = [layer for layer in layers if layer.ms is not None]
    times_ms = [layer.ms or 0 for layer in timed_layers]
    control_flow = {op.name: op.index for op in operators if op.calls}
    nodes = {row: control_flow[layer.name] for row, layer in enumerate(timed_layers) if layer.name in control_flow}
    known_ms = _measure_control_flow(session, workload, times_ms, nodes, latency_ms)
    is_accelerator = workload.threads is None
    if is_accelerator:  # its own timers measure its kernels
        known_ms = dict(enumerate(times_ms)) | known_ms
    times_ms = correct_times(times_ms, known_ms, latency_ms)
    total_ms = sum(times_ms)
    for layer, ms in zip(timed_layers, times_ms, strict=True):
        layer.ms, layer.share_pct = ms, 100 * ms / total_ms if total_ms else layer.share_pct
    warning = check_times(times_ms, latency_ms, is_accelerator=is_accelerator) if times_ms else None
    return [replace(layer, latency_ms=latency_ms, warning=warning) for layer in layers]


def _measure_control_flow(
    session: Session, workload: Workload, times_ms: list[float], nodes: dict[int, int], latency_ms: float
) -> dict[int, float]:
    """Return the time of each control flow layer, by row. `nodes` has their operator indices, by row.

    The profiler can slow a loop a thousandfold, so these times come from unprofiled runs. The first estimate is the
    latency that the other layers leave, which carries all of their noise.
    """
    remainder_ms = latency_ms - sum(ms for row, ms in enumerate(times_ms) if row not in nodes)
    known_ms = divide_time(times_ms, nodes, remainder_ms)
    for rows in [[row] for row in nodes] if len(nodes) <= MAX_SEPARATELY_TIMED_NODES else [list(nodes)]:
        estimate_ms = sum(known_ms[row] for row in rows)
        estimate_ms = _time_by_repetition(session, workload, [nodes[row] for row in rows], estimate_ms, latency_ms)
        known_ms |= divide_time(times_ms, rows, estimate_ms)
    return known_ms


def _time_by_repetition(
    session: Session, workload: Workload, indices: list[int], estimate_ms: float, latency_ms: float
) -> float:
    """Refine `estimate_ms` for the operators at `indices`, by repeating them until they dominate the latency."""
    runtime, previous_count = get_model_runtime(workload.model), 0
    while (count := math.ceil(3 * latency_ms / max(estimate_ms, latency_ms / MAX_AMPLIFICATION))) > 2 * previous_count:
        if not (model := runtime.repeat_operators(workload.model, workload.signature, indices, count)):
            break
        plain, repeated = _run_workloads(session, [workload, _replace_model(workload, model)], use_profiler=False)
        estimate_ms, previous_count = (repeated["latency_ms"] - plain["latency_ms"]) / count, count
    return estimate_ms
