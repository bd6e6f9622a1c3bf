"""Read user-supplied benchmark inputs: arrays, images, or a tensor's raw bytes."""

import math
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from harness.config.inputs import Preprocess
from harness.datasets.array_file import ARRAY_SUFFIXES, ArraySource
from harness.datasets.dataset import Dataset
from harness.datasets.image_directory import IMAGE_SUFFIXES, ImageDirectorySource
from harness.errors import UserError
from harness.models.graph import Array, Signature, Tensor, format_shape
from harness.models.shapes import get_unresolved_shape


def read_input_files(
    files: dict[int, Path], signature: Signature, preprocess: Preprocess, limit: int
) -> dict[int, list[Array]]:
    """Return up to `limit` samples for each input in `files`. Both dictionaries are keyed by tensor index."""
    samples: dict[int, list[Array]] = {}
    for path in dict.fromkeys(files.values()):
        tensors = [tensor for tensor in signature.inputs if files.get(tensor.index) == path]
        suffix = path.suffix.lower()
        if path.is_dir() or suffix in ARRAY_SUFFIXES | IMAGE_SUFFIXES:
            source = (
                ArraySource(path, allow_single_sample=True)
                if suffix in ARRAY_SUFFIXES
                else ImageDirectorySource(path, limit)
            )
            should_preprocess = len(tensors) == len(signature.inputs) or any(
                len(tensor.shape) == 4 for tensor in tensors
            )
            dataset = Dataset(source, preprocess if should_preprocess else Preprocess())
            columns = zip(*islice(dataset.iter_inputs(replace(signature, inputs=tensors)), limit), strict=True)
            samples |= {tensor.index: list(column) for tensor, column in zip(tensors, columns, strict=True)}
        else:
            samples |= {tensor.index: [_read_raw_tensor(path, signature, tensor)] for tensor in tensors}
    return samples


def _read_raw_tensor(path: Path, signature: Signature, tensor: Tensor) -> Array:
    """Read the tensor's little-endian bytes, the format that `benchmark_model` uses."""
    shape = get_unresolved_shape(signature, tensor)
    if -1 in shape:
        raise UserError(f"{path} holds raw bytes, so input {tensor.name!r} ({format_shape(shape)}) needs a `shape`.")
    try:
        if tensor.dtype == "string":
            return np.full(shape, path.read_bytes().rstrip(b"\r\n"))
        size = math.prod(shape) * np.dtype(tensor.dtype).itemsize
        if path.stat().st_size != size:
            raise UserError(
                f"{path} holds {path.stat().st_size:,} bytes, and input {tensor.name!r} ({format_shape(shape)}, "
                f"{tensor.dtype}) takes {size:,}. Give its raw bytes, an .npy, an .npz or an image."
            )
        return np.fromfile(path, tensor.dtype).reshape(shape)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
