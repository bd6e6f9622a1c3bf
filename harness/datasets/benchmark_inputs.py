"""The inputs used for timing: the user's files, else validation samples, else seeded random values."""

import io
import math
import zipfile
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from harness.blobs import Blob
from harness.config.inputs import InputSettings
from harness.errors import UserError
from harness.models.graph import Array, ModelFile, Signature, Tensor
from harness.models.input_ranges import InputRangeAnalyzer, ValueRange
from harness.models.shapes import (
    apply_shape_setting,
    compute_sample_bytes,
    index_by_input,
    validate_input_shapes,
    with_static_shape,
)

if TYPE_CHECKING:
    from harness.datasets.dataset import Dataset

SAMPLE_COUNT = 8  # enough for the output check to distinguish wrong values from rounding error
MAX_TOTAL_BYTES = 8 * 2**20
STRING_VALUES = (b"yes", b"no", b"left", b"right", b"the quick brown fox", b"stop", b"go", b"one two three")


def make_inputs(
    model: ModelFile, signature: Signature, settings: InputSettings, validation: Dataset | None = None
) -> Blob:
    """Return an .npz of the inputs for `signature`: `input_0`, `input_1` and so on, each shaped (samples, *shape).

    Raise `UserError` if `settings` do not fit the model, or leave a dynamic dimension unset.
    """
    for tensor in signature.inputs:
        if tensor.dtype != "string" and tensor.dtype not in np.sctypeDict:
            raise UserError(f"{model.name}: input {tensor.name!r} has the type {tensor.dtype}, which is not supported.")
    signature = apply_shape_setting(model, signature, settings.shape)
    supplied: dict[int, list[Array]] = {}
    if input_files := _resolve_input_files(model, signature, settings):
        from harness.datasets.input_files import read_input_files

        supplied = read_input_files(input_files, signature, settings.preprocess, SAMPLE_COUNT)
    if validation and len(supplied) < len(signature.inputs):
        validation_samples = zip(*islice(validation.iter_inputs(signature), SAMPLE_COUNT), strict=True)
        supplied = {
            tensor.index: list(samples) for tensor, samples in zip(signature.inputs, validation_samples, strict=True)
        } | supplied
    inputs = [with_static_shape(t, supplied[t.index][0].shape) if t.index in supplied else t for t in signature.inputs]
    validate_input_shapes(model, Signature(signature.name, signature.subgraph, inputs, signature.outputs))

    count = min(SAMPLE_COUNT, max(1, MAX_TOTAL_BYTES // max(1, compute_sample_bytes(inputs))))
    if supplied and len(supplied) == len(inputs):
        count = min(count, max(len(samples) for samples in supplied.values()))
    ranges, analyzer = _resolve_ranges(model, signature, settings), InputRangeAnalyzer(model)
    arrays = []
    for index, tensor in enumerate(inputs):
        if tensor.index in supplied:
            arrays.append(np.stack(list(islice(cycle(supplied[tensor.index]), count))))
        else:
            configured = ranges.get(tensor.index)
            value_range = configured or (None if tensor.quantized else analyzer.infer_range(signature.subgraph, tensor))
            arrays.append(_generate_random_values(tensor, count, value_range, seed=index))
    return Blob(_serialize_npz(arrays))


def read_inputs(inputs: Blob) -> list[Array]:
    """Decode the result of `make_inputs`: one array for each input, with samples on the first axis."""
    with np.load(io.BytesIO(inputs.data)) as arrays:
        return [arrays[f"input_{index}"] for index in range(len(arrays.files))]


def _resolve_input_files(model: ModelFile, signature: Signature, settings: InputSettings) -> dict[int, Path]:
    if isinstance(settings.input_files, Path):
        if len(signature.inputs) > 1 and settings.input_files.suffix.lower() != ".npz":
            names = ", ".join(tensor.name for tensor in signature.inputs)
            raise UserError(f"{model.name} has the inputs {names}. Give `input_files` as a table by name, or an .npz.")
        return {tensor.index: settings.input_files for tensor in signature.inputs}
    return index_by_input(model, signature, settings.input_files or {}, "input_files")


def _resolve_ranges(model: ModelFile, signature: Signature, settings: InputSettings) -> dict[int, ValueRange]:
    if isinstance(settings.range, tuple):
        # If the model has real-valued inputs, a single range does not apply to its indices and masks.
        real_inputs = [tensor for tensor in signature.inputs if not _is_integer(tensor)]
        configured = {tensor.index: settings.range for tensor in real_inputs or signature.inputs}
    else:
        configured = index_by_input(model, signature, settings.range or {}, "range")
    for tensor in signature.inputs:
        if tensor.index in configured and tensor.dtype != "string":
            low, high = configured[tensor.index]
            minimum, maximum = _get_dtype_limits(tensor)
            if low < minimum or high > maximum or (_is_integer(tensor) and math.ceil(low) > high):
                raise UserError(f"{model.name}: {tensor.dtype} input {tensor.name!r} cannot hold {low:g} to {high:g}.")
    return {index: ValueRange(low, high, is_integer=False) for index, (low, high) in configured.items()}


def _is_integer(tensor: Tensor) -> bool:
    return not tensor.quantized and not tensor.dtype.startswith(("float", "complex"))


def _get_dtype_limits(tensor: Tensor) -> tuple[float, float]:
    if tensor.dtype == "bool":
        return 0, 1
    if _is_integer(tensor):
        return max(np.iinfo(tensor.dtype).min, -(2**53)), min(np.iinfo(tensor.dtype).max, 2**53)
    maximum = float(np.finfo("float16" if tensor.dtype == "float16" else "float32").max)
    return -maximum, maximum


def _generate_random_values(tensor: Tensor, count: int, value_range: ValueRange | None, seed: int) -> Array:
    shape = (count, *tensor.shape)
    # A bit generator's raw stream, unlike its distributions, is guaranteed to be stable across numpy versions.
    uniform = (np.random.PCG64(seed).random_raw(math.prod(shape)) >> 11).reshape(shape) * 2.0**-53

    def sample_integers(low: float, high: float) -> Array:
        low, high = math.ceil(low), math.floor(high)
        return np.asarray(np.floor(low + uniform * (max(high - low, 0) + 1)))

    if tensor.dtype == "string":
        return np.asarray(np.array(STRING_VALUES)[sample_integers(0, len(STRING_VALUES) - 1).astype(int)])
    if value_range:
        minimum, maximum = _get_dtype_limits(tensor)
        low, high = (min(max(bound, minimum), maximum) for bound in (value_range.low, value_range.high))
        return tensor.quantize(
            sample_integers(low, high)
            if value_range.is_integer or _is_integer(tensor)
            else low + uniform * (high - low)
        )
    if tensor.quantized or tensor.dtype in ("int8", "uint8", "int16", "uint16"):  # pixels and audio samples
        limits = np.iinfo(tensor.dtype)
        return sample_integers(max(limits.min, -(2**31)), min(limits.max, 2**31)).astype(tensor.dtype)
    if _is_integer(tensor):  # a mask, a flag or a count: 0 and 1 are valid, provided that no row is entirely masked
        mask = uniform < 0.75
        (mask[..., :1] if tensor.shape else mask).fill(True)
        return np.asarray(mask, tensor.dtype)
    return np.asarray(2 * uniform - 1, tensor.dtype)


def _serialize_npz(arrays: list[Array]) -> bytes:
    """Like `numpy.savez`, but deterministic: the archive has no timestamps."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"input_{index}.npy"), "w") as member:
                np.save(member, np.ascontiguousarray(array), allow_pickle=False)
    return content.getvalue()
