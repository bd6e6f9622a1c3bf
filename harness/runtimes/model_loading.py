"""Read a model file of any supported format into its format-neutral description."""

from dataclasses import replace
from pathlib import Path

from harness.blobs import Blob
from harness.errors import UserError
from harness.models.format_detection import HEADER_BYTES, describe_file_format, reject_pointer_file
from harness.models.graph import ModelFile
from harness.runtimes.base import Runtime
from harness.runtimes.registry import find_runtime, list_runtimes

MAX_MODEL_BYTES = 4 * 2**30


def read_model(path: str | Path) -> ModelFile:
    """Read and parse the model at `path`. Raise `UserError` if it is unreadable, corrupt or of another format."""
    path = Path(path)
    try:
        if path.is_dir():
            raise UserError(f"{path} is a directory. Name the model files in it.")
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is not a regular file.")
        reject_pointer_file(path)
        with path.open("rb") as file:
            runtime = _require_runtime(file.read(HEADER_BYTES), str(path))
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise UserError(f"{path} exceeds the size limit for a model, {MAX_MODEL_BYTES >> 30} GiB.")
        blob = runtime.read_model_files(path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return replace(runtime.parse_model(blob, str(path)), name=path.name, directory=path.parent)


def list_data_files(path: Path) -> list[Path]:
    """Return the files that the model at `path` refers to. An unreadable or invalid model has none."""
    try:
        with path.open("rb") as file:
            return _require_runtime(file.read(HEADER_BYTES), str(path)).list_data_files(path)
    except OSError, UserError:
        return []


def parse_model(blob: Blob, name: str) -> ModelFile:
    """Parse a model file's content. `name` becomes `ModelFile.name`, and appears in error messages."""
    return _require_runtime(blob.data[:HEADER_BYTES], name).parse_model(blob, name)


def _require_runtime(header: bytes, name: str) -> Runtime:
    if runtime := find_runtime(header):
        return runtime
    formats = " or ".join(runtime.format_name for runtime in list_runtimes())
    raise UserError(f"{name} is not a {formats} model: {describe_file_format(header)}")
