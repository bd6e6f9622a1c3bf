"""One signature of a model, compiled through LiteRT's C API, with its input and output buffers.

The Python `CompiledModel` has no profiler, and lacks some tensor types.
"""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Mapping, Sequence
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from device_agents.processes.errors import WorkerError
from device_agents.runtimes.litert.c_api import Layout, LiteRtCApi, LiteRtError, TensorType

_HOST_MEMORY = 1
_LOCK_READ, _LOCK_WRITE = 0, 1
_STATUS_UNSUPPORTED = 5
_STRING = 5
_DTYPES = {
    1: "f4",
    2: "i4",
    3: "u1",
    4: "i8",
    6: "?",
    7: "i2",
    9: "i1",
    10: "f2",
    11: "f8",
    13: "u8",
    16: "u4",
    17: "u2",
}


class UnsupportedModelError(WorkerError):
    """The C API refuses a model that the interpreter runs."""


class _Buffer(NamedTuple):
    handle: c_void_p | None  # None for a string input that has not been written, since its size depends on its values
    tensor_type: TensorType


class CompiledModel:
    """Inputs and outputs are in the order of the names passed to `allocate_buffers`."""

    def __init__(
        self,
        api: LiteRtCApi,
        environment: c_void_p,
        model: str | bytes,
        signature: str | None,
        accelerators: int,
        settings: Mapping[str, str],
    ) -> None:
        """`accelerators` is a bit mask. `settings` has the TOML text for each of LiteRT's option groups."""
        self._api, self._environment, self._content = api, environment, model  # LiteRT does not copy the content
        self._model = self._load_model(model)
        self.handle = api.get(
            "CreateCompiledModel", environment, self._model, self._create_options(accelerators, settings)
        )
        self._has_names = signature is not None
        self._index, self._signature = self._find_signature(signature)
        self._inputs: list[_Buffer] = []
        self._outputs: list[_Buffer] = []

    def allocate_buffers(
        self, input_shapes: Sequence[Sequence[int]], input_names: Sequence[str] = (), output_names: Sequence[str] = ()
    ) -> None:
        """Resize the inputs and create the buffers. Without names, the order is LiteRT's."""
        input_types, output_types = self._get_tensor_types("Input"), self._get_tensor_types("Output")
        self._input_order = self._find_positions("Input", input_names, len(input_types))
        self._output_order = self._find_positions("Output", output_names, len(output_types))
        for position, shape in zip(self._input_order, input_shapes):
            dimensions = input_types[position].layout.dimensions
            if dimensions[: len(shape)] != list(shape):
                dimensions[: len(shape)] = shape
                input_id = self.handle, self._index, c_size_t(position)
                self._api.call("CompiledModelResizeInputTensorNonStrict", *input_id, dimensions, c_size_t(len(shape)))
        layouts = (Layout * len(output_types))()
        if output_types:
            signature_id = self.handle, self._index
            self._api.call("GetCompiledModelOutputTensorLayouts", *signature_id, c_size_t(len(layouts)), layouts, True)
        for tensor_type, layout in zip(output_types, layouts):
            tensor_type.layout = layout
        self._inputs = [self._create_buffer("Input", *item) for item in enumerate(input_types)]
        self._outputs = [self._create_buffer("Output", *item) for item in enumerate(output_types)]
        self._bind_buffers()

    def write_inputs(self, arrays: Sequence[NDArray[Any]]) -> None:
        for position, array in zip(self._input_order, arrays):
            if array.dtype.kind == "S":
                array = np.frombuffer(_encode_strings(array), np.uint8)
                self._allocate_string_input(position, array.nbytes)
            array, buffer = np.ascontiguousarray(array), self._inputs[position].handle
            ctypes.memmove(self._lock_buffer(buffer, _LOCK_WRITE), array.ctypes.data, array.nbytes)
            self._api.call("UnlockTensorBuffer", buffer)

    def create_output_arrays(self) -> list[NDArray[Any]]:
        """Return uninitialized arrays for `read_outputs`."""
        tensor_types = [self._outputs[position].tensor_type for position in self._output_order]
        if any(tensor_type.element not in _DTYPES for tensor_type in tensor_types):
            raise UnsupportedModelError("the model has an output that is not numeric")
        return [np.empty(tensor_type.shape, _DTYPES[tensor_type.element]) for tensor_type in tensor_types]

    def read_outputs(self, arrays: Sequence[NDArray[Any]]) -> None:
        """Wait for the last inference to finish, and copy its outputs into `arrays`."""
        for position, array in zip(self._output_order, arrays):
            buffer = self._outputs[position].handle
            ctypes.memmove(array.ctypes.data, self._lock_buffer(buffer, _LOCK_READ), array.nbytes)
            self._api.call("UnlockTensorBuffer", buffer)

    def count_delegated_nodes(self, accelerator: int) -> tuple[int, int]:
        """Return the number of nodes on `accelerator`, and the total, over all of the model's signatures."""
        api = self._api
        metrics = api.get("CompiledModelGetDelegationMetrics", self.handle)
        count = api.get("GetNumDelegationMetricsAccelerators", metrics, kind=c_size_t).value
        entries = [api.get("GetDelegationMetricsAccelerator", metrics, c_size_t(index)) for index in range(count)]
        delegated_count = sum(
            api.get("GetAcceleratorDelegationMetricsDelegatedNodeCount", entry, kind=c_int).value
            for entry in entries
            if api.get("GetAcceleratorDelegationMetricsHardwareType", entry, kind=c_int).value == accelerator
        )
        return delegated_count, api.get("GetDelegationMetricsTotalNodeCount", metrics, kind=c_int).value

    def close(self) -> None:
        """Free the buffers and the model."""
        for buffer in self._inputs + self._outputs:
            self._api.library.LiteRtDestroyTensorBuffer(buffer.handle)
        self._api.library.LiteRtDestroyCompiledModel(self.handle)
        self._api.library.LiteRtDestroyModel(self._model)

    def _load_model(self, model: str | bytes) -> Any:
        try:
            if isinstance(model, bytes):
                return self._api.get("CreateModelFromBuffer", self._environment, model, c_size_t(len(model)))
            return self._api.get("CreateModelFromFile", self._environment, os.fsencode(model))
        except LiteRtError as error:
            if error.status == _STATUS_UNSUPPORTED:
                raise UnsupportedModelError("the model has variable tensors, as in an LSTM") from None
            raise

    def _create_options(self, accelerators: int, settings: Mapping[str, str]) -> c_void_p:
        options: c_void_p = self._api.get("CreateOptions")
        self._api.call("SetOptionsHardwareAccelerators", options, accelerators)
        libc = ctypes.CDLL(None)
        libc.strdup.restype = c_void_p
        for name, text in settings.items():
            identifier, payload = (c_void_p(libc.strdup(value.encode())) for value in (name, text))
            group = self._api.get("CreateOpaqueOptions", identifier, payload, libc.free)
            self._api.call("AddOpaqueOptions", options, group)
        return options

    def _find_signature(self, name: str | None) -> tuple[c_size_t, c_void_p]:
        for index in map(c_size_t, range(self._api.get("GetNumModelSignatures", self._model, kind=c_size_t).value)):
            signature = self._api.get("GetModelSignature", self._model, index)
            if name in (None, self._api.get("GetSignatureKey", signature, kind=c_char_p).value.decode()):
                return index, signature
        raise RuntimeError(f"the model has no signature {name!r}")

    def _get_signature_items(self, function: str, count: int, kind: Any = c_void_p) -> list[Any]:
        return [self._api.get(function, self._signature, c_size_t(index), kind=kind) for index in range(count)]

    def _get_tensor_types(self, direction: str) -> list[TensorType]:
        count = self._api.get(f"GetNumSignature{direction}s", self._signature, kind=c_size_t).value
        tensors = self._get_signature_items(f"GetSignature{direction}TensorByIndex", count)
        return [self._api.get("GetRankedTensorType", tensor, kind=TensorType) for tensor in tensors]

    def _find_positions(self, direction: str, names: Sequence[str], count: int) -> list[int]:
        """Return the index of each of `names` among the signature's `count` inputs or outputs."""
        if not (self._has_names and names):
            return list(range(count))
        known = [
            name.value.decode() for name in self._get_signature_items(f"GetSignature{direction}Name", count, c_char_p)
        ]
        return [known.index(name) for name in names]

    def _create_buffer(self, direction: str, position: int, tensor_type: TensorType) -> _Buffer:
        """The accelerator's requirements decide whether the buffer is in its memory or in the CPU's."""
        if direction == "Input" and tensor_type.element == _STRING:
            return _Buffer(None, tensor_type)
        function = f"GetCompiledModel{direction}BufferRequirements"
        requirements = self._api.get(function, self.handle, self._index, c_size_t(position))
        arguments = self._environment, ctypes.byref(tensor_type), requirements
        return _Buffer(self._api.get("CreateManagedTensorBufferFromRequirements", *arguments), tensor_type)

    def _allocate_string_input(self, position: int, size: int) -> None:
        tensor_type = self._inputs[position].tensor_type
        arguments = self._environment, _HOST_MEMORY, ctypes.byref(tensor_type), c_size_t(size)
        self._inputs[position] = _Buffer(self._api.get("CreateManagedTensorBuffer", *arguments), tensor_type)
        self._bind_buffers()

    def _bind_buffers(self) -> None:
        arguments: list[object] = [self.handle, self._index]
        for buffers in self._inputs, self._outputs:
            arguments += [c_size_t(len(buffers)), (c_void_p * len(buffers))(*(buffer.handle for buffer in buffers))]
        # Starts an inference. On a GPU it returns before the inference has finished.
        self.submit = functools.partial(self._api.call, "RunCompiledModel", *arguments)

    def _lock_buffer(self, buffer: c_void_p | None, mode: int) -> c_void_p:
        address = c_void_p()
        self._api.call("LockTensorBuffer", buffer, ctypes.byref(address), mode)
        return address


def _encode_strings(array: NDArray[Any]) -> bytes:
    """Encode a TFLite string tensor: the count, the offset of each string and of the end, then the bytes."""
    strings = array.ravel().tolist()
    offsets = 4 * (len(strings) + 2) + np.cumsum([0, *map(len, strings)])
    return struct.pack(f"<{len(strings) + 2}i", len(strings), *offsets) + b"".join(strings)
