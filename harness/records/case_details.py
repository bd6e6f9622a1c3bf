"""The nested results of a case, which are stored as JSON in `Case.details`."""

from typing import Literal, TypedDict


class ConversionIdentity(TypedDict):
    """The columns that identify an FP16 conversion across runs."""

    device: str
    method: str
    direction: str
    size: int
    data: str
    aligned: bool
    threads: int
    workload: str | None
    pipeline: str | None


class OutputDetails(TypedDict):
    """The error of one output tensor against the FP32 variant."""

    name: str
    sqnr_db: float
    max_error: float | None
    collapsed: int  # number of channels that vary in FP32 and are constant in this variant
    collapsed_channels: list[int]  # the first few of their indices


class AccuracyDetails(TypedDict, total=False):
    data: str  # hash of the validation set
    source: Literal["calibration", "timing_inputs"]  # only without a validation set
    class_count: int  # only with top-1
    hits: str  # top-1 correctness of each sample, as encoded bits
    outputs: list[OutputDetails]
    metric: str  # name of the suite's metric function
    metric_goal: Literal["max", "min"]
    metric_reference: Literal["labels", "fp32"]  # what a built-in metric was scored against
    note: str  # why a figure was not measured
    reused: bool  # whether the score came from the store's cache


class SustainCurve(TypedDict):
    """A sustained load. Each list has one value per time window."""

    t_s: list[float]  # end of each window
    p50_ms: list[float]
    temperature_c: list[float | None]
    frequency_mhz: list[float | None]
    power_w: list[float | None]
    throttled: bool | None
    inferences: int
    rate: float | None  # requested frames per second
    frames: int | None


class CaseDetails(TypedDict, total=False):
    """Nested results. The keys, here and in the nested types, are stored JSON and part of the JSON output."""

    signature: str | None  # the signature that was invoked
    pinned: list[int] | None  # CPU affinity
    thresholds: dict[str, float]  # the fields of `Thresholds`
    budget: dict[str, float]  # the fields of `Limits` that are set for this device
    ship: str | None  # the variant that the suite ships on this device
    backend: dict[str, str | int]  # an accelerator's settings and node counts
    accuracy: AccuracyDetails
    sustain: SustainCurve
    cpu_op_time_pct: dict[str, float]  # share of the latency in undelegated operators, by type
    conversion: ConversionIdentity  # only in the gate's view of an FP16 conversion
