"""The typed interface to a device's agent. No other host module names an agent handler.

Handlers are passed as the functions themselves, so mypy checks each call against the code that runs on the board.
"""

import inspect
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, cast

from device_agents import gpu_adapters, provisioning
from device_agents.fp16.routine import JobResult, run_monitored_job
from device_agents.lock import DEFAULT_LOCK_NAME
from device_agents.measurement import inspection, interleaved, latency, sustained_load
from device_agents.processes.pool import WorkerPool
from device_agents.rpc import messages
from device_agents.rpc.messages import LaunchConfig, WorkerJob
from device_agents.rpc.readings import ComputeUnit, Readings
from device_agents.runtimes.registry import get_engine_module
from device_agents.supervisor import Supervisor
from device_agents.telemetry.cores import describe_cores
from device_agents.telemetry.governor import set_governor
from device_agents.telemetry.monitor import read_snapshot
from device_agents.telemetry.power import get_power_sensor_name
from harness.blobs import Blob
from harness.config.device import Device
from harness.devices.agent import AgentClient
from harness.progress import Progress
from harness.records.device_facts import DeviceFacts
from harness.runtimes.registry import DEFAULT_RUNTIME, load_runtime

if TYPE_CHECKING:
    from device_agents.measurement.profile_worker import ProfileResult

_CHUNK_BYTES = 1 << 18
_PROGRESS_INTERVAL_S = 2

# Named as strings, because importing a worker imports NumPy.
_SMOKE_TEST_WORKER = "device_agents.measurement.smoke_test_worker:SmokeTestWorker"
_EVALUATION_WORKER = "device_agents.measurement.evaluation_worker:EvaluationWorker"
_PROFILE_WORKER = "device_agents.measurement.profile_worker:ProfileWorker"


@dataclass(frozen=True)
class RemoteWorker:
    """A worker process on the device."""

    agent: AgentClient
    handle: int

    def call(self, method: str, /, timeout: float = 60, **arguments: Any) -> Any:
        [result] = self.stream(method, [arguments], timeout)
        return result

    def stream(self, method: str, requests: Iterable[dict[str, Any]], timeout: float = 60) -> Iterator[Any]:
        """Call `method` with each of `requests`, several in flight at once, and yield the results in order."""
        calls = (
            {"handle": self.handle, "method": method, "timeout": timeout, "arguments": arguments}
            for arguments in requests
        )
        return self.agent.stream_requests(Supervisor.call_worker.__name__, calls)


class DeviceClient:
    """The methods raise CaseError if a worker fails, LinkError if the connection fails, and otherwise DeviceError."""

    def __init__(self, device: Device, agent: AgentClient, progress: Progress) -> None:
        self.device, self.agent, self.progress = device, agent, progress
        self.agent_info = self._send_request(Supervisor.get_agent_info)
        self.facts = cast(DeviceFacts, self.agent_info["facts"])
        self.workdir = self.agent_info["workdir"]
        self.compilation_cache = self.agent_info["compiled"]  # the inspection creates this directory
        self.uploaded_bytes = 0
        self._verified_hashes: set[str] = set()
        self._handles = itertools.count()
        self._gpu_adapters: list[messages.GpuAdapter] | None = None

    # The board's state and files.

    def get_status(self) -> messages.AgentStatus:
        """Return the free disk space, the lock's holder and the agent's process id."""
        return self._send_request(Supervisor.get_status)

    def acquire_lock(self, owner: str, wait_s: float, name: str = DEFAULT_LOCK_NAME) -> str | None:
        """Hold the lock `name` until the agent exits. Return its holder if it is still taken after `wait_s`."""
        return self._send_request(Supervisor.acquire_lock, owner, wait_s, name)

    def upload_files(self, blobs: Iterable[Blob]) -> list[str]:
        """Upload the `blobs` that are missing or corrupt on the device, and return the remote paths of all."""
        blobs = list(blobs)
        unverified = {blob.hash: blob for blob in blobs if blob.hash not in self._verified_hashes}
        if unverified:
            missing = self._send_request(
                Supervisor.find_missing_files, {digest: blob.size for digest, blob in unverified.items()}
            )
            self._upload_blobs([blob for digest, blob in unverified.items() if digest in missing])
            self._verified_hashes.update(unverified)
        return [f"{self.workdir}/{blob.file_name}" for blob in blobs]

    def clean_cache(self) -> dict[str, int]:
        """Delete the board's cache entries that are not in use, and return the byte counts."""
        return self._send_request(Supervisor.clean_cache)

    # Provisioning.

    def describe_interpreter(self) -> Mapping[str, Any]:
        """Return the platform and the installed runtimes of the Python that runs the agent."""
        return self._call_handler(provisioning.describe_interpreter)

    def read_interpreters(self) -> dict[str, str]:
        """Return the interpreter commands that are recorded on the device, by key."""
        return self._call_handler(provisioning.read_interpreters, self.workdir)

    def record_interpreter(self, key: str, command: str) -> None:
        """Record the interpreter `command` on the device under `key`."""
        self._call_handler(provisioning.record_interpreter, self.workdir, key, command)

    def is_noexec(self) -> bool:
        """Return whether the work directory is mounted noexec."""
        return self._call_handler(provisioning.is_noexec, self.workdir)

    def can_load_library(self, name: str) -> bool:
        """Return whether the agent's dynamic loader can load the shared library `name`."""
        return self._call_handler(provisioning.can_load_library, name)

    def has_psutil(self) -> bool:
        """Return whether the supervisor can import psutil."""
        return self._call_handler(provisioning.has_psutil)

    def add_import_path(self, directory: str) -> None:
        """Make the packages in `directory` importable by the supervisor."""
        self._call_handler(provisioning.add_import_path, directory)

    def find_lock_error(self) -> str | None:
        """Return why the board's lock cannot be acquired, or None, without acquiring it."""
        return self._call_handler(provisioning.find_lock_error)

    def has_packages(self, name: str) -> bool:
        """Return whether the package directory `name` is on the device and intact."""
        return self._send_request(Supervisor.has_packages, name)

    def unpack_packages(self, name: str, archive: Blob) -> None:
        """Upload `archive` and extract it as the package directory `name`."""
        [path] = self.upload_files([archive])
        self._verified_hashes.remove(archive.hash)  # the agent deletes the archive
        self._send_request(Supervisor.unpack_packages, name, path)

    def set_default_runtime(self, key: str, spec: str) -> None:
        """Store `spec` on the device under `key`, as the runtime that every host uses by default."""
        self._send_request(Supervisor.set_default_runtime, key, spec)

    def run_smoke_test(self, launch: LaunchConfig, runtime: str = DEFAULT_RUNTIME) -> str:
        """Run a small model on the registered `runtime` under `launch`, and return its "package==version"."""
        test = load_runtime(runtime).build_smoke_test()
        with self._start_worker(launch, _SMOKE_TEST_WORKER, {"preload": [get_engine_module(test["engine"])]}) as worker:
            return str(worker.call("run_test", test=test))

    # Telemetry.

    def read_conditions(
        self, cpus: list[int] | None = None, threads: int | None = 1, unit: ComputeUnit | None = "cpu"
    ) -> Readings:
        """Sample the sensors of `unit`, and other processes' use of `cpus`, for a fraction of a second."""
        return self._call_handler(read_snapshot, cpus, threads, unit)

    def get_cpu_topology(self) -> dict[str, list[int]]:
        """Return the cores that the agent may use, their relative speeds, and the isolated cores."""
        return self._call_handler(describe_cores)

    def list_gpu_adapters(self) -> list[messages.GpuAdapter]:
        """Return the Vulkan adapters. Raises CaseError if a driver crashes or hangs."""
        if self._gpu_adapters is None:
            self._gpu_adapters = self._call_handler(gpu_adapters.list_gpu_adapters, self.agent_info["python"])
        return self._gpu_adapters

    def find_power_sensor(self) -> str | None:
        """Return the name of the board's power sensor, or None."""
        return self._call_handler(get_power_sensor_name)

    def set_cpu_governor(self, name: str) -> str | None:
        """Set the cpufreq governor until the agent exits. Return the reason if that fails."""
        return self._call_handler(set_governor, name)

    # Measurements. Each starts new worker processes.

    def run_inspection(self, job: WorkerJob, request: messages.InspectionRequest) -> messages.InspectionResult:
        """Return the operators' placement, and the outputs for the input samples."""
        return self._call_handler(inspection.run_inspection, job["launch"], job["spec"], request)

    def measure_cold_load(self, job: WorkerJob, timeout: float) -> float | None:
        """Return the load time in ms from the disk, or None if the file cannot be dropped from the page cache."""
        return self._call_handler(latency.measure_cold_load, job["launch"], job["spec"], timeout)

    def run_trials(
        self, jobs: Sequence[WorkerJob], requests: Sequence[messages.TrialRequest]
    ) -> list[messages.TrialResult]:
        """Load and warm up each job's model, and time them in alternating turns."""
        return self._call_handler(latency.run_trials, jobs, requests)

    def run_pair(self, jobs: Sequence[WorkerJob], request: messages.PairRequest) -> messages.PairResult:
        """Time the baseline and the candidate in `jobs` in alternating turns."""
        return self._call_handler(interleaved.run_pair, jobs, request)

    def run_sustained_load(
        self, job: WorkerJob, request: messages.SustainedLoadRequest
    ) -> messages.SustainedLoadResult:
        """Keep the model running while the sensors are sampled."""
        return self._call_handler(sustained_load.run_sustained_load, job["launch"], job["spec"], request)

    def evaluate_batches(
        self,
        job: WorkerJob,
        tables: list[messages.LookupTable | None],
        requests: Iterable[messages.EvaluationRequest],
        *,
        load_timeout: float,
        batch_timeout: float,
    ) -> Iterator[list[messages.PackedArray]]:
        """Stream `requests` through the model, and yield its outputs in groups of inferences with equal shapes."""
        with self._start_workload_worker(job, _EVALUATION_WORKER, timeout=load_timeout, tables=tables) as worker:
            for groups in worker.stream("evaluate_batch", ({"request": one} for one in requests), batch_timeout):
                yield from groups

    def profile_operators(
        self, jobs: Sequence[WorkerJob], *, use_profiler: bool, rounds: int, turn_seconds: float, timeout: float
    ) -> list[ProfileResult]:
        """Return each job's operator times and latency. The jobs alternate, so that drift affects them equally."""
        with ExitStack() as stack:
            workers = [
                stack.enter_context(self._start_workload_worker(job, _PROFILE_WORKER, use_profiler=use_profiler))
                for job in jobs
            ]
            for _ in range(rounds):
                for worker in workers:
                    worker.call("run_turn", timeout, seconds=turn_seconds)
            return [worker.call("get_profile") for worker in workers]

    def run_conversion_job(
        self, launch: LaunchConfig, cpus: list[int] | None, threads: int, job: str, arguments: Mapping[str, Any]
    ) -> JobResult:
        """Run one `job` of the FP16 conversion benchmark."""
        return self._call_handler(run_monitored_job, launch, cpus, threads, job, arguments)

    def _send_request[**P, R](
        self, method: Callable[Concatenate[Supervisor, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        result: R = self.agent.send_request(method.__name__, **_bind_arguments(method, args, kwargs))
        return result

    def _call_handler[**P, R](
        self, handler: Callable[Concatenate[WorkerPool, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        target = f"{handler.__module__}:{handler.__name__}"
        result: R = self._send_request(Supervisor.routine, target, _bind_arguments(handler, args, kwargs))
        return result

    @contextmanager
    def _start_worker(self, launch: LaunchConfig, target: str, arguments: dict[str, Any]) -> Iterator[RemoteWorker]:
        handle = next(self._handles)
        self._send_request(Supervisor.start_worker, handle, launch, target, arguments)
        try:
            yield RemoteWorker(self.agent, handle)
        finally:
            self.agent.post_request(Supervisor.close_worker.__name__, handle=handle)

    @contextmanager
    def _start_workload_worker(self, job: WorkerJob, target: str, **arguments: Any) -> Iterator[RemoteWorker]:
        arguments |= {"spec": job["spec"], "preload": [get_engine_module(job["spec"]["engine"])]}
        with self._start_worker(job["launch"], target, arguments) as worker:
            yield worker

    def _upload_blobs(self, blobs: list[Blob]) -> None:
        total_bytes = sum(blob.size for blob in blobs)
        last_update = 0.0
        for chunk_count, _ in enumerate(self.agent.stream_requests(Supervisor.put.__name__, _split_into_chunks(blobs))):
            if time.monotonic() - last_update > _PROGRESS_INTERVAL_S and total_bytes > 4 * _CHUNK_BYTES:
                last_update = time.monotonic()
                sent_bytes = min(chunk_count * _CHUNK_BYTES, total_bytes)
                self.progress.status(self.device.name, f"sending {sent_bytes / 1e6:.0f} of {total_bytes / 1e6:.0f} MB")
        self.uploaded_bytes += total_bytes


def _bind_arguments(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments by name, without the function's first parameter, which the agent supplies."""
    _, *arguments = inspect.signature(function).bind(None, *args, **kwargs).arguments.items()
    return dict(arguments)


def _split_into_chunks(blobs: list[Blob]) -> Iterator[dict[str, Any]]:
    for blob in blobs:
        for offset in range(0, blob.size or 1, _CHUNK_BYTES):
            end = offset + _CHUNK_BYTES
            yield {"digest": blob.hash, "offset": offset, "data": blob.data[offset:end], "last": end >= blob.size}
