"""Reads and rewrites ONNX files in a worker process.

The process has the host's on-demand packages, and a crash of native code on a corrupt file ends only that process.
"""

import atexit
import functools
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import harness
from device_agents.processes.errors import WorkerError
from device_agents.processes.pool import WorkerPool
from harness.blobs import Blob
from harness.errors import UserError
from harness.models.format_detection import reject_pointer_file
from harness.models.graph import ModelFile, Signature, Subgraph
from harness.packages import PackageError, install_packages
from harness.runtimes.onnxruntime.bundle import MODEL_MEMBER, locate_members
from harness.runtimes.onnxruntime.precision import detect_precision

REQUIREMENTS_PATH = Path(__file__).with_name("requirements.txt")

_WORKER = "harness.runtimes.onnxruntime.worker.model_worker:ModelWorker"
_TIMEOUT_S = 600

_workers = WorkerPool()
atexit.register(_workers.close)


class DeviceFiles(NamedTuple):
    """A model as a device receives it."""

    model: Blob
    data_files: list[Blob]
    dimension_names: dict[str, list[str | None]]  # by input name, then by axis; None for a static dimension


@functools.cache
def install_host_packages() -> Path:
    """Return the directory that holds `onnx` and `onnxruntime` for the host's interpreter."""
    try:
        return install_packages([line for line in REQUIREMENTS_PATH.read_text().splitlines() if line[0] != "#"])
    except PackageError as error:
        raise PackageError(f"ONNX support is installed on first use, from PyPI or $UV_INDEX_URL: {error}") from None


def read_model_files(path: Path) -> Blob:
    """Return the content of `path`, as a bundle if the model has external data."""
    with _create_temporary_path() as bundle_path:
        data_paths = _call_worker("write_bundle", path, str(path), output_path=str(bundle_path))
        for data_path in data_paths:
            reject_pointer_file(Path(data_path))
        return Blob((bundle_path if data_paths else path).read_bytes())


def list_data_files(path: Path) -> list[Path]:
    """Return the paths of the model's external data, without checking or resolving them."""
    return [path.parent / location for location in _call_worker("list_data_locations", path, str(path))]


def parse_model(blob: Blob, name: str) -> ModelFile:
    """Parse a model or a bundle. Raises UserError, naming `name`, if it is truncated or corrupt."""
    with _create_temporary_path() as path:
        path.write_bytes(blob.data)
        subgraphs: list[Subgraph] = pickle.loads(_call_worker("parse_subgraphs", path, name))
    signature = Signature(None, 0, subgraphs[0].inputs, subgraphs[0].outputs)
    return ModelFile(name, blob, detect_precision(subgraphs), [signature], subgraphs, {})


@functools.lru_cache(maxsize=16)  # a run deploys each of a model's variants in turn, several times
def prepare_device_files(model: ModelFile) -> DeviceFiles:
    """Split a bundle into its files, and name the nodes and the dynamic dimensions that have no name."""
    members = {name: Blob(model.blob.data[extent]) for name, extent in locate_members(model.blob.data).items()}
    with _create_temporary_path() as path:
        path.write_bytes(members.pop(MODEL_MEMBER).data)
        dimension_names = _call_worker("add_missing_names", path, model.name)
        named = Blob(path.read_bytes())
    # An unchanged model is neither hashed again nor kept twice.
    return DeviceFiles(model.blob if named == model.blob else named, list(members.values()), dimension_names)


@contextmanager
def _create_temporary_path() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="boardbench-") as directory:
        yield Path(directory, "model")


def _call_worker(method: str, path: Path, name: str, **arguments: str) -> Any:
    import_paths = [str(install_host_packages()), str(Path(harness.__file__).parents[1])]
    launch = {"python": [sys.executable], "path": import_paths, "env": {}}
    try:
        with _workers.start(launch, _WORKER, _TIMEOUT_S, path=str(path.absolute())) as worker:
            return worker.call(method, _TIMEOUT_S, **arguments)
    except WorkerError as error:
        raise UserError(f"{name} cannot be read: {error}") from None
