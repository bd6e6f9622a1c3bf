"""A case: the results for one model variant, in one configuration, on one device."""

import functools
import hashlib
import json
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Literal

from device_agents.rpc.readings import Readings
from harness.records.case_details import CaseDetails
from harness.records.device_facts import DeviceFacts

Row = dict[str, Any]  # one row of an output table, by column name
Status = Literal["ok", "failed", "unreachable", "wrong_output", "skipped"]
Precision = Literal["fp32", "fp16", "dynamic", "int8", "uint8", "int16", "int4", "mixed"]

# Flags that exclude a case's timings from baselines and history.
UNRELIABLE_TIMING_FLAGS = frozenset({"throttled", "under_voltage", "busy", "unstable", "battery_saver", "emulated"})


class CaseReason(StrEnum):
    """Values of `Case.reason_code`: stable identifiers for the cause that `Case.error` describes."""

    CONNECTION_LOST = "connection_lost"  # in every attempt; `--resume` measures the case again


@dataclass(frozen=True)
class CaseKey:
    """Identifies a case across runs. File names, hashes and versions are not part of it.

    The field names are hashed into `id`, so renaming one detaches every stored baseline.
    """

    suite: str
    device: str
    model: str
    variant: str
    signature: str | None = None  # only if the model has several
    shape: str | None = None  # only if the user sets one
    backend: str = "cpu"
    threads: int | None = 1  # null on an accelerator
    cores: str = "fastest"
    runtime_choice: str | None = None  # only if the suite lists several runtimes

    @property
    @functools.cache  # noqa: B019 (keys are small, and a check reads each id many times)
    def id(self) -> str:
        # Nulls are left out, so that adding a field does not change existing ids.
        parts = {name: value for name, value in vars(self).items() if value is not None}
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]

    @property
    def label_parts(self) -> dict[str, str]:
        """The text of each field that distinguishes cases within one suite and device, by field name."""
        parts = vars(self) | {
            "suite": None,
            "device": None,
            "threads": self.threads and f"{self.threads} thread{'s' * (self.threads > 1)}",
            "cores": self.cores != "fastest" and f"cores {self.cores}",
        }
        return {name: text for name, text in parts.items() if text}

    @property
    def label(self) -> str:
        return " ".join(self.label_parts.values())


KEY_COLUMNS = tuple(column.name for column in fields(CaseKey))


@dataclass
class Case:
    key: CaseKey
    run: str = ""
    measured_at: str = ""  # ISO 8601 in UTC, by the host's clock
    status: Status = "ok"
    error: str | None = None
    flags: list[str] = field(default_factory=list)
    reason_code: str | None = None  # a `CaseReason`

    # The workload and the device.
    file: str | None = None
    model_hash: str | None = None
    inputs_hash: str | None = None
    precision: Precision | None = None
    size_bytes: int | None = None
    runtime: str | None = None  # as reported by the board, such as "ai-edge-litert==2.5.1"
    runtime_spec: str | None = None  # as requested; reproduces the environment
    accelerator: str | None = None  # the GPU adapter or NPU, as its driver names it
    driver: str | None = None  # of `accelerator`: its name and version
    group: str | None = None
    facts: DeviceFacts = field(default_factory=DeviceFacts)

    load_ms: float | None = None
    cold_load_ms: float | None = None
    compile_ms: float | None = None  # an accelerator's first load, with no compilation cached
    first_ms: float | None = None
    input_transfer_ms: float | None = None  # to an accelerator's memory; not part of the latency
    output_transfer_ms: float | None = None  # from an accelerator's memory; part of the latency
    p50_ms: float | None = None
    p50_low_ms: float | None = None  # 95% interval, across trials
    p50_high_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    mean_ms: float | None = None
    min_ms: float | None = None
    max_ms: float | None = None
    samples: int | None = None
    trials: int | None = None
    peak_mb: float | None = None
    wall_s: float | None = None
    speedup: float | None = None  # over the FP32 variant with the same settings
    speedup_low: float | None = None  # 95% interval
    speedup_high: float | None = None
    trial_group: str | None = None  # shared by the cases whose trials ran in the same rounds
    paired_medians_ms: list[float] | None = None  # by round; their ratios within a `trial_group` are free of drift

    delegated_pct: float | None = None
    delegated_time_pct: float | None = None  # share of the latency spent in delegated operators
    partitions: int | None = None
    cpu_ops: dict[str, int] | None = None  # count of non-delegated operators, by type
    arithmetic: str | None = None  # only if it differs from the file's precision
    delegate_hash: str | None = None
    output_error: float | None = None  # distance from the host's outputs: 0 is equal, about 1 is unrelated

    top1: float | None = None
    top5: float | None = None
    top1_loss: float | None = None
    top1_loss_low: float | None = None
    top1_loss_high: float | None = None
    agreement: float | None = None
    sqnr_db: float | None = None
    max_error: float | None = None
    metric: float | None = None  # the suite's own metric function
    accuracy_samples: int | None = None

    temperature_c: float | None = None
    frequency_mhz: float | None = None
    settled_ms: float | None = None
    throttled_after_s: float | None = None
    missed_deadlines: int | None = None
    energy_mj: float | None = None
    energy_above_idle_mj: float | None = None
    power_sensor: str | None = None

    details: CaseDetails = field(default_factory=CaseDetails)

    @property
    def clean(self) -> bool:
        """Whether its timings can serve as a baseline or as history."""
        return self.status == "ok" and not UNRELIABLE_TIMING_FLAGS.intersection(self.flags)

    @property
    def emulated(self) -> bool:
        """Whether it ran on a software adapter or an emulator, so that its outputs count and its timings do not."""
        return "emulated" in self.flags

    def to_row(self) -> Row:
        """Return the case as one flat row."""
        return flatten_record(self)


@dataclass
class Trial:
    """The measurements of one worker process."""

    samples_ns: bytes  # little-endian int64, one per timed inference
    load_ms: float
    first_ms: float
    peak_mb: float | None
    warmup_runs: int
    readings: Readings = field(default_factory=Readings)


def flatten_record(record: Any) -> Row:
    """Return the dataclass `record` as a row. The fields of its `key`, and `case_id`, are the first columns."""
    row = {column.name: getattr(record, column.name) for column in fields(record)}
    key = row.pop("key", None)
    return row if key is None else {**vars(key), "case_id": key.id, **row}
