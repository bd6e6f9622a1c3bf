"""The interfaces that a runtime implements on the host. The agent's are in `device_agents.runtimes.base`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from device_agents.rpc.messages import EngineSpec, GpuAdapter, InspectionResult, ProfileEvent, SmokeTest
from harness.blobs import Blob
from harness.config.device import Device
from harness.records.device_facts import DeviceFacts
from harness.records.operator import Operator
from harness.runtimes.releases import ReleaseCatalog

if TYPE_CHECKING:
    from harness.models.graph import ModelFile, Signature


@dataclass(frozen=True)
class BackendContext:
    """The model and the device that a backend is created for."""

    name: str  # of the backend
    model: ModelFile
    signature: Signature
    threads: int | None
    device: Device
    facts: DeviceFacts
    cache_directory: str  # on the device, for compiled models


@dataclass(frozen=True)
class BackendReport:
    """Where a model ran. Each field is the `Case` column of the same name."""

    delegated_pct: float
    partitions: int
    cpu_ops: dict[str, int]
    delegate_hash: str | None = None
    accelerator: str | None = None
    driver: str | None = None
    compile_ms: float | None = None
    input_transfer_ms: float | None = None
    output_transfer_ms: float | None = None
    flags: Sequence[str] = ()
    details: Mapping[str, str | int] = field(default_factory=dict)  # stored as `details["backend"]`


class Backend(ABC):
    """One way to run one model on one device. The properties that planning needs are in `BackendTraits`."""

    uses_compilation_cache = False  # `cache_directory` is emptied before the inspection, which then times compilation
    driver_library: str | None = None  # a shared library; a device that cannot load it lacks this backend

    def __init__(self, context: BackendContext) -> None:
        self.context = context

    def check_support(self) -> None:  # noqa: B027 (optional)
        """Raise CaseSkippedError if this backend cannot run the model on the device."""

    def check_gpu_adapters(self, list_adapters: Callable[[], Sequence[GpuAdapter]]) -> None:  # noqa: B027 (optional)
        """Raise CaseSkippedError if this backend needs a GPU that the device lacks."""

    def prepare_model(self) -> Blob:
        """Return the file to send to the device."""
        return self.context.model.blob

    def list_data_files(self) -> list[Blob]:
        """Return the files to send with the prepared model, which refers to each by its `Blob.file_name`."""
        return []

    def get_environment_variables(self) -> dict[str, str]:
        """Return the variables to set before the worker's process imports the runtime."""
        return {}

    @abstractmethod
    def build_engine_spec(self) -> EngineSpec:
        """Return the agent's engine for this backend, and its options."""

    @abstractmethod
    def interpret_inspection(self, result: InspectionResult) -> BackendReport:
        """Return where the model ran. Raises CaseError if timings would not be those of this backend."""

    @abstractmethod
    def may_reduce_precision(self) -> bool:
        """Return whether float operators may compute in fewer bits than FP32."""

    @abstractmethod
    def determine_arithmetic(self, fp16_observed: bool | None) -> str | None:
        """Return the precision that float operators computed in, or None if it does not apply or is unknown.

        `fp16_observed` is whether the outputs show FP16 rounding, or None if there are no reference outputs.
        Raises CaseSkippedError if the runtime fell back from the arithmetic that the backend's name promises.
        """


class Runtime(ABC):
    """A model format and the library that runs it. Keep heavy imports inside the methods."""

    name: str  # in the registry
    format_name: str
    suffix: str  # of its model files
    catalogs: tuple[ReleaseCatalog, ...]

    # Prefixes of the operator types that select among near-ties, such as an arg max. Rounding can change their
    # outputs completely, so those are not compared with the reference.
    selection_operators: tuple[str, ...]

    @abstractmethod
    def recognizes_model(self, header: bytes) -> bool:
        """Return whether a file that starts with `header` has this runtime's format."""

    def read_model_files(self, path: Path) -> Blob:
        """Return the model at `path`, and any files that it refers to, as one blob. Raises UserError or OSError."""
        return Blob(path.read_bytes())

    def list_data_files(self, path: Path) -> list[Path]:
        """Return the files that the model at `path` refers to, which need not exist. Raises UserError."""
        return []

    def get_catalog(self, backend: str) -> ReleaseCatalog:
        """Return the catalog of the releases that provide `backend`."""
        return self.catalogs[0]

    def install_host_packages(self) -> list[str]:
        """Return the directories that the host adds to its import path to run this runtime. Raises PackageError."""
        return []

    @abstractmethod
    def parse_model(self, blob: Blob, name: str) -> ModelFile:
        """Return the description of the model. Raises UserError, which quotes `name`, if the file is corrupt."""

    @abstractmethod
    def create_backend(self, context: BackendContext) -> Backend:
        """Return the backend `context.name`. Raises CaseSkippedError if the runtime and the device lack it."""

    @abstractmethod
    def build_smoke_test(self) -> SmokeTest:
        """Return the model that verifies an installation of this runtime."""

    @abstractmethod
    def attribute_events(self, context: BackendContext, events: Sequence[ProfileEvent]) -> list[Operator]:
        """Return the time of each of the model's layers, in execution order."""

    @abstractmethod
    def explain_error(self, message: str, model: ModelFile, version: str | None) -> str:
        """Return a worker's error `message` with its cause and remedy. `version` is "package==version"."""

    @abstractmethod
    def is_deterministic(self, model: ModelFile) -> bool:
        """Return whether equal inputs give equal outputs."""

    def detach_outputs(self, model: ModelFile, signature: Signature) -> ModelFile | None:
        """Return a model that does the same work but has no outputs, for a profiler that rejects some outputs."""
        return None

    def repeat_operators(
        self, model: ModelFile, signature: Signature, indices: Sequence[int], count: int
    ) -> ModelFile | None:
        """Return a model that runs each operator in `indices` `count` more times, or None if that is unsupported."""
        return None

    def requires_reload_to_reset(self, model: ModelFile, signature: Signature) -> bool:
        """Return whether the model has state that the engine's `reset_state` cannot clear."""
        return False
