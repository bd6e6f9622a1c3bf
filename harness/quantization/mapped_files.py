"""Models that are memory-mapped, so that neither the host nor the quantizer process holds a copy of their weights."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Buffer, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

from harness.blobs import Blob, compute_file_hash
from harness.errors import BoardbenchError
from harness.models.graph import ModelFile

LARGE_MODEL_BYTES = 64 * 10**6  # from this size, memory is saved at the cost of time


@dataclass(frozen=True)
class MappedBlob(Blob):
    """The content of the file `path`, which must not change. `data` is an `mmap`, which slices like `bytes`."""

    path: Path

    @classmethod
    def from_path(cls, path: Path) -> MappedBlob:
        with path.open("rb") as file:
            return cls(cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)), path)

    @classmethod
    def from_chunks(cls, chunks: Iterable[Buffer]) -> MappedBlob:
        """Write `chunks` to a temporary file, which is deleted with the returned object."""
        descriptor, name = tempfile.mkstemp(prefix="boardbench-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines(chunks)
        except OSError as error:
            Path(name).unlink()
            raise BoardbenchError(f"cannot write {name}: {error.strerror}. Free disk space, or set TMPDIR") from None
        blob = cls.from_path(Path(name))
        weakref.finalize(blob, blob.path.unlink, missing_ok=True)
        return blob

    @cached_property
    def hash(self) -> str:
        return compute_file_hash(self.path)


def map_blob(blob: Blob) -> MappedBlob:
    """Return `blob` if it is mapped, else a mapped copy."""
    return blob if isinstance(blob, MappedBlob) else MappedBlob.from_chunks([blob.data])


def map_model(model: ModelFile) -> ModelFile:
    """Return `model` with its content mapped."""
    return replace(model, blob=map_blob(model.blob))


def release_pages(model: ModelFile) -> None:
    """Remove the pages of a large mapped `model` from the resident set. They are read again on access."""
    if isinstance(model.blob, MappedBlob) and model.blob.size >= LARGE_MODEL_BYTES:
        cast(mmap.mmap, model.blob.data).madvise(mmap.MADV_DONTNEED)
