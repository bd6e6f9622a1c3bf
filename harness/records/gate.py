"""Records that the gate reads: the scope of a run, and the timings in the history of a case."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from harness.records.case import Case, CaseKey
from harness.records.conversion import Conversion
from harness.records.device_facts import DeviceFacts
from harness.records.run import Run, get_timestamp

CONVERSION_MODEL_NAME = "fp16-conversion"  # the `model` in the key of an FP16 conversion

# The columns that identify a workload. Their order is part of the stored digest.
WORKLOAD_COLUMNS = ("model_hash", "inputs_hash", "runtime_spec")


@dataclass(frozen=True)
class Scope:
    """The devices and models that `--on` and `--model` selected. None selects all."""

    devices: Collection[str] | None = None
    models: Collection[str] | None = None

    @classmethod
    def from_run(cls, run: Run) -> Scope:
        """Return the scope with which `run` was started."""
        return cls(run.settings.get("only_devices"), run.settings.get("only_models"))

    def __contains__(self, key: CaseKey) -> bool:
        return (self.devices is None or key.device in self.devices) and (
            self.models is None or key.model in self.models
        )


class Timing(NamedTuple):
    """One entry in the history of a case. The field names are columns of the store."""

    run: str
    p50_ms: float
    subject: str  # the digest of the workload
    facts: str = ""  # the digest of the device facts
    kind: str = ""
    measured_at: str = ""


def compute_workload_digest(row: Mapping[str, Any]) -> str:
    """Return the digest of the model, inputs and runtime in the case `row`."""
    return hashlib.sha256(repr([row.get(name) for name in WORKLOAD_COLUMNS]).encode()).hexdigest()[:12]


def get_planned_keys(run: Run) -> set[CaseKey]:
    """Return the keys of all cases that `run` planned, measured or not."""
    return {CaseKey(**key) for key in run.settings.get("planned", ())}


def resolve_current_key(key: CaseKey, run: Run) -> CaseKey:
    """Return `key` with the name that its model has in `run`, according to the suite's `renamed_from`."""
    renames = run.settings.get("renamed_from", {})
    return next((replace(key, model=name) for name, earlier in renames.items() if key.model in earlier), key)


def is_device_disabled(case: Case) -> bool:
    """Return whether `case` was skipped without a connection to its device, which would have supplied `facts`."""
    return case.status == "skipped" and not any(case.facts.values())


def build_conversion_case(row: Conversion, run: Run, facts: DeviceFacts) -> Case:
    """Adapt the FP16 conversion `row` to the `Case` that the gate compares. Its key determines `case_id`."""
    data = row.data if row.aligned else f"{row.data} misaligned"
    variant = " ".join(filter(None, [row.workload or row.direction, row.method, row.pipeline]))
    key = CaseKey(run.suite, row.device, CONVERSION_MODEL_NAME, variant, data, str(row.size), threads=row.threads)
    case = Case(key, run.id, get_timestamp(), row.status, row.error, row.flags, runtime=row.runtime, p50_ms=row.p50_ms)
    case.facts = facts | {"numpy": row.numpy}
    case.details = {"conversion": row.identity}
    return case
