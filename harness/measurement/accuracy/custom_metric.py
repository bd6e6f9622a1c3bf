"""Loads the suite's metric function, and runs it on the host over a device's outputs."""

import functools
import inspect
import math
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np

from harness.datasets.dataset import Dataset
from harness.errors import CaseError, UserError
from harness.measurement.accuracy.evaluation import OutputBatch
from harness.models.graph import Array, Shape

# The user's function may not be thread-safe. Its standard output is redirected, to keep `--json` parseable.
_lock = threading.Lock()


def load_metric(reference: str) -> Callable[..., Any]:
    """Return the function that `reference` names as "file.py:function". Raises UserError if it is unusable."""
    file, _, name = reference.rpartition(":")
    try:
        function = getattr(_execute_module(file, Path(file).read_bytes()), name, None)
    except (Exception, SystemExit) as error:
        raise UserError(f"The metric file {file} failed: {_format_error(error, file)}") from None
    if not callable(function):
        raise UserError(f"The metric file {file} has no function {name!r}.")
    try:
        inspect.signature(function).bind(None, None, **_get_optional_arguments(function, None))
    except TypeError:
        raise UserError(f"{reference} must take (outputs, labels), and may also take `files`.") from None
    return function  # type: ignore[no-any-return]


def compute_metric(reference: str, batches: Iterator[OutputBatch], data: Dataset) -> float:
    """Return the metric function's value. Raises CaseError if it fails or returns a non-finite value."""
    function = load_metric(reference)
    with ExitStack() as stack:
        outputs = _spool_outputs(batches, stack)
        labels = None if data.targets is None else data.targets.copy()
        try:
            with _lock, redirect_stdout(sys.stderr):
                value = float(function(outputs, labels, **_get_optional_arguments(function, data.files)))
        except (Exception, SystemExit) as error:
            raise CaseError(
                f"the metric {reference} failed: {_format_error(error, reference.rpartition(':')[0])}"
            ) from None
    if not math.isfinite(value):
        raise CaseError(f"the metric {reference} returned {value}")
    return value


@functools.cache
def _execute_module(file: str, content: bytes) -> ModuleType:
    module = sys.modules["boardbench_metric"] = ModuleType("boardbench_metric")
    module.__file__ = file
    sys.path.append(str(Path(file).parent))  # so that it can import modules from its own directory
    with _lock, redirect_stdout(sys.stderr):
        exec(compile(content, file, "exec"), vars(module))
    return module


def _get_optional_arguments(function: Callable[..., Any], files: list[str] | None) -> dict[str, Any]:
    return {"files": files and list(files)} if "files" in inspect.signature(function).parameters else {}


def _spool_outputs(batches: Iterator[OutputBatch], stack: ExitStack) -> list[Any]:
    """Return each output for all samples, memory-mapped: one array, or a list of arrays if the shapes differ."""
    spools: list[tuple[IO[bytes], list[tuple[Shape, np.dtype[Any]]]]] = []
    for batch in batches:
        spools = spools or [(stack.enter_context(tempfile.TemporaryFile()), []) for _ in batch.outputs]  # noqa: SIM115
        for (file, layout), values in zip(spools, batch.outputs, strict=True):
            file.write(values.tobytes())
            layout.append((values.shape, values.dtype))
    return [_map_arrays(file, layout) for file, layout in spools]


def _map_arrays(file: IO[bytes], layout: list[tuple[Shape, np.dtype[Any]]]) -> Array | list[Array]:
    file.write(b"\0")  # an empty file cannot be mapped
    file.flush()
    content = np.memmap(file, np.uint8, mode="c")
    if len({(shape[1:], dtype) for shape, dtype in layout}) == 1:
        return np.ndarray((sum(shape[0] for shape, _ in layout), *layout[0][0][1:]), layout[0][1], content)
    samples: list[Array] = []
    offset = 0
    for shape, dtype in layout:
        samples += list(np.ndarray(shape, dtype, content, offset))
        offset += math.prod(shape) * dtype.itemsize
    return samples


def _format_error(error: BaseException, file: str) -> str:
    line_numbers = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{type(error).__name__}: {error}" + (f" (line {line_numbers[-1]})" if line_numbers else "")
