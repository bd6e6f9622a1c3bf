"""Collects the files that a model's tensors refer to."""

import stat
from collections.abc import Iterator
from pathlib import Path

import onnx

from device_agents.processes.errors import WorkerError
from harness.blobs import Blob
from harness.runtimes.model_loading import MAX_MODEL_BYTES
from harness.runtimes.onnxruntime.worker.protos import iterate_tensors


def iterate_location_entries(model: onnx.ModelProto) -> Iterator[onnx.StringStringEntryProto]:
    """Yield the entry that names the data file of each external tensor."""
    for tensor in iterate_tensors(model):
        if tensor.data_location == tensor.EXTERNAL:
            yield from (entry for entry in tensor.external_data if entry.key == "location")


def collect_external_data(model: onnx.ModelProto, model_path: Path) -> dict[Path, Blob]:
    """Return the content of each data file, and change the tensors' locations to its `Blob.file_name`.

    Raises WorkerError if a file is unreadable or outside the directory of `model_path`.
    """
    blobs: dict[Path, Blob] = {}
    total_bytes = 0
    for entry in iterate_location_entries(model):
        try:
            path = _resolve_location(entry.value, model_path)
            if path not in blobs:
                if (total_bytes := total_bytes + path.stat().st_size) > MAX_MODEL_BYTES:
                    raise WorkerError(f"its external data exceeds the limit of {MAX_MODEL_BYTES >> 30} GiB.")
                blobs[path] = Blob(path.read_bytes())
        except OSError as error:
            raise WorkerError(f"its external data file {entry.value!r} is unreadable: {error.strerror}.") from None
        entry.value = blobs[path].file_name
    return blobs


def _resolve_location(location: str, model_path: Path) -> Path:
    """If `model_path` is a symbolic link, as in Hugging Face's cache, its target's directory is allowed too."""
    path = (model_path.parent / location).resolve()
    directories = model_path.parent.resolve(), model_path.resolve().parent
    if Path(location).is_absolute() or not any(map(path.is_relative_to, directories)):
        raise WorkerError(
            f"its external data file {location!r} is outside the model's directory. "
            "The location must be a relative path that stays inside it, after resolving symbolic links."
        )
    if not stat.S_ISREG(path.stat().st_mode):
        raise WorkerError(f"its external data file {location!r} is not a regular file.")
    return path
