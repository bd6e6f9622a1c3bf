"""The results for one FP16 conversion method, in one configuration, on one device."""

from dataclasses import dataclass, field
from typing import Literal, cast

from harness.records.case import Row, Status
from harness.records.case_details import ConversionIdentity
from harness.records.parsing import parse_record

Direction = Literal["widen", "narrow"]

IDENTITY = tuple(ConversionIdentity.__annotations__)


@dataclass
class Conversion:
    device: str
    method: str
    direction: Direction
    size: int
    data: str = "normal"
    aligned: bool = True
    threads: int = 1
    status: Status = "ok"
    error: str | None = None
    exact: bool | None = None
    p50_ms: float | None = None
    values_per_s: float | None = None
    memcpy_pct: float | None = None
    rank: int | None = None  # 1 is the fastest exact method among rows that were timed together
    setup_ms: float | None = None
    table_bytes: int | None = None
    hardware: bool | None = None  # whether it uses the CPU's conversion instructions
    p50_low_ms: float | None = None  # 95% interval, across the rounds of one process
    p50_high_ms: float | None = None
    memcpy_ms: float | None = None  # one thread copying the same number of bytes, in the same rounds
    flags: list[str] = field(default_factory=list)
    runtime: str | None = None
    numpy: str | None = None

    # Only for a workload, where `p50_ms` is the whole post-processing.
    workload: str | None = None
    pipeline: str | None = None
    convert_ms: float | None = None
    before_nms_ms: float | None = None
    convert_pct: float | None = None
    saving_pct: float | None = None  # relative to `astype` followed by decoding every row
    detections: int | None = None

    @property
    def identity(self) -> ConversionIdentity:
        return cast(ConversionIdentity, {name: getattr(self, name) for name in IDENTITY})

    @classmethod
    def from_row(cls, row: Row) -> Conversion:
        """Build a record from `row`, ignoring columns that are not fields."""
        return parse_record(cls, row)
