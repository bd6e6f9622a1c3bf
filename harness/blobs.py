"""Content-addressed bytes: a model or its inputs are named by their SHA-256 on the device and in the store."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Blob:
    data: bytes = field(repr=False)

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def file_name(self) -> str:
        """The name of its file on a device. All uploaded files are in one directory."""
        return f"file-{self.hash}"

    @property
    def size(self) -> int:
        return len(self.data)


def compute_file_hash(path: Path) -> str:
    """Return the `Blob.hash` of the file at `path`, without reading it into memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
