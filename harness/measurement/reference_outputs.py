"""Computes a model's expected outputs on the host, with the runtime's own kernels and no delegate."""

import atexit
import functools
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from device_agents.interpreter_info import find_installed_packages
from device_agents.measurement import inspection
from device_agents.processes.errors import WorkerError
from device_agents.processes.pool import WorkerPool
from device_agents.rpc import arrays, protocol
from device_agents.rpc.messages import PackedArray
from device_agents.runtimes.registry import get_engine_module
from harness import host_cache
from harness.analysis.output_validation import SampleOutputs
from harness.config.backends import REFERENCE_BACKEND
from harness.config.device import LOCAL, Device
from harness.devices.agent import get_agent_source_hash
from harness.devices.host_python import get_host_launch_config
from harness.errors import BoardbenchError
from harness.measurement.workload import Workload, build_job, create_backend
from harness.runtimes.base import Runtime
from harness.runtimes.registry import get_model_runtime

_TIME_LIMIT_S = 10
_TIMEOUT_S = 300
_CACHE_KIND, _CACHE_FILE = "expected-outputs", "outputs"

_workers = WorkerPool()
atexit.register(_workers.close)
_lock = threading.Lock()


def compute_reference_outputs(workload: Workload) -> SampleOutputs | None:
    """Return the expected outputs, or None if the host cannot run the model or the model is not deterministic."""
    if not get_model_runtime(workload.model).is_deterministic(workload.model):
        return None
    with _lock:
        return _load_outputs(replace(workload, runtime=None, backend=REFERENCE_BACKEND, threads=1, cores="all"))


@contextmanager
def prefetch_reference_outputs(workloads: Iterable[Workload]) -> Iterator[threading.Thread]:
    """Compute the expected outputs of `workloads` in the yielded thread, until the context exits."""
    stop_event = threading.Event()

    def compute_outputs() -> None:
        for workload in workloads:
            if stop_event.is_set():
                return
            with suppress(BoardbenchError):  # it is raised again for the case that needs these outputs
                compute_reference_outputs(workload)

    thread = threading.Thread(target=compute_outputs, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        stop_event.set()


def unpack_outputs(outputs: list[list[PackedArray]]) -> SampleOutputs:
    """Return `outputs` as arrays."""
    return [[arrays.unpack_array(output) for output in sample] for sample in outputs]


@functools.lru_cache(maxsize=64)
def _load_outputs(workload: Workload) -> SampleOutputs | None:
    runtime = _describe_host_runtime(get_model_runtime(workload.model))
    hashes = workload.model.blob.hash, workload.inputs.hash
    key = host_cache.compute_cache_key([*hashes, workload.signature.name, runtime])
    if entry := host_cache.find_entry(_CACHE_KIND, key):
        return unpack_outputs(protocol.read_message(BytesIO((entry / _CACHE_FILE).read_bytes()).read))
    try:
        outputs = _run_on_host(workload)
    except WorkerError:
        return None

    def write_entry(directory: Path) -> None:
        (directory / _CACHE_FILE).write_bytes(protocol.encode_message(outputs))

    with suppress(host_cache.HostCacheError):  # the cache only saves time
        host_cache.get_or_build_entry(_CACHE_KIND, key, write_entry)
    return unpack_outputs(outputs)


@functools.cache
def _describe_host_runtime(runtime: Runtime) -> list[object]:
    """Return what identifies the code that computes the outputs."""
    installed = find_installed_packages()
    versions = [installed.get(package) for package in runtime.get_catalog(REFERENCE_BACKEND).packages]
    return [get_agent_source_hash(), runtime.install_host_packages(), versions]


def _run_on_host(workload: Workload) -> list[list[PackedArray]]:
    with tempfile.TemporaryDirectory(prefix="boardbench-") as directory:
        backend = create_backend(workload, Device(name=LOCAL, host=LOCAL), {}, f"{directory}/compiled")
        model_path, inputs_path = Path(directory, "model"), Path(directory, "inputs")
        model_path.write_bytes(backend.prepare_model().data)
        inputs_path.write_bytes(workload.inputs.data)
        for blob in backend.list_data_files():
            Path(directory, blob.file_name).write_bytes(blob.data)
        launch = get_host_launch_config(get_model_runtime(workload.model).install_host_packages())
        job = build_job(backend, launch, str(model_path), str(inputs_path))
        preload = [get_engine_module(job["spec"]["engine"])]
        with _workers.start(job["launch"], inspection.WORKER, _TIMEOUT_S, preload, spec=job["spec"]) as worker:
            worker.call("load_model", _TIMEOUT_S)
            outputs: list[list[PackedArray]] = worker.call("collect_outputs", _TIMEOUT_S, seconds=_TIME_LIMIT_S)[0]
    return outputs
