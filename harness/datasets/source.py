"""The interface of a data set's storage format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from harness.blobs import compute_file_hash
from harness.config.inputs import Preprocess
from harness.errors import UserError
from harness.models.graph import Array, Shape, Tensor

MAX_SAMPLES = 1_000_000

# An image's left, top, width and height, as fractions of the model's input. A cropped image extends beyond 0 to 1.
type Region = tuple[float, float, float, float]


@dataclass(frozen=True)
class SampleColumn:
    """The samples for one model input, before preprocessing."""

    shape: Shape  # of one sample
    dtype: np.dtype[Any]
    read: Callable[[], Iterator[Array]]  # returns an independent iterator, so threads can share a column
    count: int
    read_regions: Callable[[], list[Region]] | None = None  # of each image. None if images fill the input


@dataclass(frozen=True)
class ImageLayout:
    """A model's image input, and where each sample's original image lies in it."""

    width: int
    height: int
    channels_first: bool
    regions: list[Region]


class SampleSource(Protocol):
    """A stored data set."""

    path: Path
    count: int
    files: list[str] | None  # the file name of each sample, in an image directory
    labels: Array | None  # as stored: numbers, names, or anything that a metric function reads

    def compute_digest(self) -> str:
        """Return a hash of the samples' content."""

    def get_columns(self, inputs: list[Tensor], shapes: list[Shape], preprocess: Preprocess) -> list[SampleColumn]:
        """Return one column for each of `inputs`. In `shapes`, -1 marks a dimension that the data determines."""


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    try:
        return compute_file_hash(path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def check_sample_count(path: Path, count: int) -> None:
    """Raise `UserError` if `count` exceeds `MAX_SAMPLES`."""
    if count > MAX_SAMPLES:
        raise UserError(f"{path} exceeds the limit of {MAX_SAMPLES:,} samples. Use a subset.")
