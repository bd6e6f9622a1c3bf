"""A workload, which is a model with its inputs and settings, and its deployment to a device."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from device_agents.rpc.messages import LaunchConfig, WorkerJob, WorkloadSpec
from device_agents.system_info import ANDROID
from harness.blobs import Blob
from harness.config.backends import DEFAULT_BACKEND, get_backend_traits
from harness.config.device import Device
from harness.devices.board_preparation import choose_cpus
from harness.devices.provisioning.releases import accepts_spec
from harness.errors import CaseError, CaseSkippedError
from harness.models.graph import ModelFile, Signature
from harness.models.unavailable_variant import UnavailableVariant
from harness.records.case import Case
from harness.records.device_facts import DeviceFacts
from harness.runtimes.base import Backend, BackendContext
from harness.runtimes.model_loading import parse_model
from harness.runtimes.registry import get_model_runtime

if TYPE_CHECKING:
    from harness.devices.provisioning.provisioner import Environment
    from harness.devices.session import Session
    from harness.store import Store


@dataclass(frozen=True)
class Workload:
    model: ModelFile
    signature: Signature
    inputs: Blob
    runtime: str | None = None  # a requirement such as "tflite-runtime==2.14.0"; None is the device's default
    backend: str = DEFAULT_BACKEND
    threads: int | None = 1
    cores: str = "fastest"


@dataclass(frozen=True)
class DeployedWorkload:
    """A workload whose files and runtime are on the device."""

    workload: Workload
    backend: Backend
    environment: Environment
    job: WorkerJob


def deploy_workload(session: Session, workload: Workload) -> DeployedWorkload:
    """Provision the runtime and upload the files. Raises CaseSkippedError if the device cannot run `workload`."""
    backend = create_backend(workload, session.device, session.facts, session.compilation_cache)
    backend.check_gpu_adapters(session.list_gpu_adapters)
    cpus = choose_cpus(session, workload.cores, workload.threads)
    if backend.driver_library and not session.can_load_library(backend.driver_library):
        raise CaseSkippedError(f"{workload.backend} needs {backend.driver_library}, which this device lacks")
    environment = get_workload_environment(session, workload)
    model_path, inputs_path, *_ = session.upload_files(
        [backend.prepare_model(), workload.inputs, *backend.list_data_files()]
    )
    return DeployedWorkload(
        workload, backend, environment, build_job(backend, environment.launch, model_path, inputs_path, cpus)
    )


def get_workload_environment(session: Session, workload: Workload) -> Environment:
    """Return the release of the model's runtime that runs `workload`, installing it if necessary."""
    catalog, spec = get_model_runtime(workload.model).get_catalog(workload.backend), workload.runtime
    # An accuracy reference inherits the spec of the variant under test, whose format may differ.
    return session.get_environment(spec if spec and accepts_spec(catalog, spec) else None, catalog)


def create_backend(workload: Workload, device: Device, facts: DeviceFacts, cache_directory: str) -> Backend:
    """Return the backend of `workload` on `device`. Raises CaseSkippedError if it is not supported there."""
    model = workload.model
    if isinstance(model, UnavailableVariant):
        raise CaseError(model.error)
    if facts.get("os", "").startswith(ANDROID) and get_backend_traits(workload.backend).compute_unit != "cpu":
        raise CaseSkippedError(
            "only the CPU backends work on Android: its GPU and NPU drivers require bionic, and the agent uses glibc"
        )
    context = BackendContext(
        workload.backend, model, workload.signature, workload.threads, device, facts, cache_directory
    )
    backend = get_model_runtime(model).create_backend(context)
    backend.check_support()
    return backend


def build_job(
    backend: Backend, launch: LaunchConfig, model_path: str, inputs_path: str, cpus: list[int] | None = None
) -> WorkerJob:
    """Return what a worker needs to run the files at `model_path` and `inputs_path` on `backend`."""
    context = backend.context
    spec = WorkloadSpec(
        model=model_path,
        data_files=[str(PurePosixPath(model_path).with_name(blob.file_name)) for blob in backend.list_data_files()],
        inputs=inputs_path,
        input_count=len(context.signature.inputs),
        engine=backend.build_engine_spec(),
        cpus=cpus,
        compute_unit=get_backend_traits(context.name).compute_unit,
        reload_to_reset=get_model_runtime(context.model).requires_reload_to_reset(context.model, context.signature),
        compilation_cache=context.cache_directory if backend.uses_compilation_cache else None,
    )
    return {"launch": {**launch, "env": launch["env"] | backend.get_environment_variables()}, "spec": spec}


def explain_failure(workload: Workload, message: str, runtime_version: str | None, *, timed_out: bool) -> str:
    """Return the error `message` of a worker that ran `workload`, with its cause and remedy where they are known."""
    if timed_out:
        return f"{message}. If the model is only slow, raise --max-time."
    return get_model_runtime(workload.model).explain_error(message, workload.model, runtime_version)


def load_stored_workload(case: Case, store: Store) -> Workload:
    """Return the workload that the stored `case` measured, with its files read from `store`."""
    if not (case.model_hash and case.inputs_hash):
        raise CaseError(f"{case.key.label} has no stored model")
    model = parse_model(store.read_file(case.model_hash), case.file or case.key.model)
    signature = next(signature for signature in model.signatures if signature.name == case.details["signature"])
    key = case.key
    return Workload(
        model, signature, store.read_file(case.inputs_hash), case.runtime_spec, key.backend, key.threads, key.cores
    )
