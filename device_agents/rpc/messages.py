"""The requests and results that the host and the agent exchange. Each is JSON data that may also contain `bytes`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from device_agents.rpc.readings import ComputeUnit, Readings, SensorSample

MAX_RUNS = 20_000  # inferences in one trial


class LaunchConfig(TypedDict):
    """How to start a Python process that can import a runtime."""

    python: list[str]  # the command
    path: list[str]  # PYTHONPATH
    env: dict[str, str]


class AgentInfo(TypedDict):
    facts: Mapping[str, Any]  # the keys of the host's `DeviceFacts`
    workdir: str
    compiled: str  # the directory for compiled models
    source: str  # the directory that contains `device_agents`
    python: str  # the command that starts the agent's Python
    python_path: list[str]
    packages: dict[str, str]  # the version of each package that this Python has, by package name
    default_runtimes: dict[str, str]  # the recorded spec, by the state key of the host's release catalog


class AgentStatus(TypedDict):
    free_mb: int
    holder: str | None  # the owner of the board's lock
    pid: int


class GpuAdapter(TypedDict):
    """A Vulkan physical device."""

    name: str
    driver: str  # name and version
    is_software: bool


class PackedArray(TypedDict):
    dtype: str  # includes the byte order
    shape: Sequence[int]
    data: bytes


class EngineSpec(TypedDict):
    """Selects and configures an inference engine."""

    name: str  # a key of `runtimes.registry.ENGINES`
    backend: str  # for error messages
    threads: int | None
    options: Mapping[str, Any]  # a TypedDict that the engine's own package defines


class WorkloadSpec(TypedDict):
    """A model and its inputs on the board, and how to run them."""

    model: str  # path
    data_files: list[str]  # paths of the files beside the model that hold its weights
    inputs: str  # path of an .npz file with the arrays input_0, input_1, ..., and the samples along their first axis
    input_count: int
    engine: EngineSpec
    cpus: list[int] | None  # CPU affinity
    compute_unit: ComputeUnit | None  # None if it is not known
    reload_to_reset: bool  # the model has state that `InferenceEngine.reset_state` cannot clear
    compilation_cache: str | None  # the directory where an accelerator stores compiled models


class WorkerJob(TypedDict):
    launch: LaunchConfig
    spec: WorkloadSpec


class SmokeTest(TypedDict):
    """A small model with a known result."""

    engine: EngineSpec
    model: bytes
    inputs: list[PackedArray]
    expected_outputs: list[PackedArray]


class InspectionRequest(TypedDict):
    seconds: float  # for the input samples beyond the first few
    keep_compilation_cache: bool
    cold_load: bool  # load the model from the disk, unless that would add to the time of a compilation
    timeout: float


class InspectionResult(TypedDict):
    outputs: list[list[PackedArray]]  # by sample, then by output; flattened, and subsampled if large
    all_finite: bool
    load_ms: float  # with an empty compilation cache
    read_from_disk: bool  # whether that load was a cold one
    first_ms: float  # the first inference after that load
    peak_mb: float
    available_memory_mb: float | None  # on the board, after the worker has exited
    placement: Mapping[str, Any]  # from `InferenceEngine.get_placement`


class TrialRequest(TypedDict):
    sample_index: int  # modulo the number of input samples
    warmup_runs: int | None  # None: until the latency stops falling, for at most `warmup_seconds`
    warmup_seconds: float
    runs: int | None  # None: fill `sampling_seconds`, and reach `min_runs` if `max_sampling_seconds` allows
    sampling_seconds: float
    min_runs: int
    max_sampling_seconds: float
    timeout: float  # for the load, and for one inference


class TrialResult(TypedDict):
    turns_ns: list[bytes]  # the samples of each turn, as little-endian int64
    load_ms: float
    first_ms: float
    peak_mb: float
    warmup_runs: int
    duration_s: float  # the time that the worker ran
    readings: Readings


class PairRequest(TypedDict):
    first_side: int  # 0 or 1: the side that loads first, and runs first in each round
    seconds: float  # limit on the total inference time; with 0 the models are only loaded
    precision: float  # target standard error of the log latency ratio
    exclude_preemption: bool  # subtract the time for which another process held the core
    restart_servers: bool  # start new fork servers, for a new address space layout
    reload_page_cache: bool
    timeout: float


class PairSide(TypedDict):
    load_ms: float
    peak_mb: float
    latencies_ms: list[float]  # the median latency of each turn


class PairFailure(TypedDict):
    side: int
    error: str
    unsupported: bool
    timed_out: bool


class PairResult(TypedDict):
    failure: PairFailure | None  # if set, the other values are empty
    sides: list[PairSide]
    readings: Readings


class SustainedLoadRequest(TypedDict):
    seconds: float
    rate: float | None  # frames per second; None runs inferences back to back
    idle_seconds: float  # before the load, to measure idle power


class LatencyWindows(TypedDict):
    t_s: list[float]  # the end of each window
    p50_ms: list[float]
    inferences: int
    frames: int  # 0 without a rate
    missed: int  # frames that were late or dropped


class SustainedLoadResult(TypedDict):
    """All times are seconds since the start of the load."""

    windows: LatencyWindows
    readings: Readings
    sensor_samples: list[SensorSample]
    power: list[tuple[float, float]]  # (time, watts)


class LookupTable(TypedDict):
    """Maps an input's uint8 values to the values that the model receives."""

    values: PackedArray  # (channels, 256)
    axis: int  # of the channels


class EvaluationRequest(TypedDict):
    inputs: list[PackedArray]  # with the inferences along the first axis
    inference_count: int


class ProfileEvent(TypedDict):
    name: str
    node: int | None  # the operator's index in the graph; None for an operator inside a delegate
    ms: float
    details: Mapping[str, Any]  # a TypedDict that the profiler's own package defines; may be empty
