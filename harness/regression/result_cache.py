"""Keep what a check has measured about a baseline in the store, so that later checks do not measure it again."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.records.case import Case, CaseKey
from harness.records.comparison import Comparison, build_device_key
from harness.records.differences import CAUSE_COLUMNS
from harness.records.run import Run
from harness.regression.gate_input import GateInput, PairedVerdict
from harness.store import Store
from harness.store.schema import to_json

ACCURACY_COLUMNS = ("top1", "metric", "agreement", "sqnr_db", "accuracy_samples")


def cache_results(
    store: Store, run: Run, gate_inputs: Sequence[GateInput], comparisons: Mapping[CaseKey, list[Comparison]]
) -> None:
    """Cache each paired verdict without a regression, and each accuracy that an unchanged model has on new data."""
    for gate_input in gate_inputs:
        case, baseline = gate_input.case, gate_input.baseline
        if baseline and gate_input.lacks_baseline_accuracy and gate_input.reproduces_baseline:
            write_baseline_accuracy(store, baseline, case)
        if gate_input.requires_pairs and run.on_main and not gate_input.baseline_is_explicit:
            # Later timings are compared with this run's, so it must not be that of a slower device.
            rows = comparisons[case.key] + comparisons.get(build_device_key(run.suite, case.key.device), [])
            if not any(row.verdict in ("worse", "inconclusive") for row in rows):
                _write_paired_verdict(store, gate_input, rows)


def read_paired_verdict(store: Store, gate_input: GateInput) -> PairedVerdict | None:
    """Return the verdict of an earlier run on the same workloads, device and thresholds."""
    case = gate_input.case
    if not (cached := store.read_cache(_build_verdict_key(gate_input))):
        return None
    run_id, rows = json.loads(cached)
    earlier = [
        stored for stored in store.read_cases(run=run_id, case_id=case.key.id) if stored.measured_at < case.measured_at
    ]
    return PairedVerdict(earlier[0], [Comparison(case.key, **row) for row in rows]) if earlier else None


def _write_paired_verdict(store: Store, gate_input: GateInput, comparisons: list[Comparison]) -> None:
    """Keep the paired latency comparison among `comparisons`. Stored values suffice for the other metrics."""
    rows = [
        {name: value for name, value in vars(row).items() if name != "key"}
        for row in comparisons
        if (row.metric, row.method) == ("latency", "paired")
    ]
    store.write_cache(_build_verdict_key(gate_input), to_json([gate_input.case.run, rows]).encode())


def read_baseline_accuracy(store: Store, baseline: Case, case: Case) -> Case | None:
    """Return `baseline` with the accuracy of its file on the data of `case`, if that is known."""
    if not (cached := store.read_cache(_build_accuracy_key(baseline, case))):
        return None
    columns, details = json.loads(cached)
    return replace(baseline, **columns, details=baseline.details | {"accuracy": details})


def write_baseline_accuracy(store: Store, baseline: Case, evaluated: Case) -> None:
    """Keep the accuracy of `evaluated`, a measurement of the file of `baseline`."""
    columns = {name: getattr(evaluated, name) for name in ACCURACY_COLUMNS}
    value = to_json([columns, evaluated.details["accuracy"]])
    store.write_cache(_build_accuracy_key(baseline, evaluated), value.encode())


def _build_verdict_key(gate_input: GateInput) -> str:
    case, baseline = gate_input.case, gate_input.baseline
    parts = [
        baseline and baseline.run,
        gate_input.thresholds.model_dump(),
        *(getattr(case, name) for name in CAUSE_COLUMNS),
    ]
    return f"verdict {case.key.id} {hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()}"


def _build_accuracy_key(baseline: Case, case: Case) -> str:
    scored = case.details["accuracy"]
    return f"baseline accuracy {case.key.id} {baseline.run} {scored.get('data')} {scored.get('metric')}"
