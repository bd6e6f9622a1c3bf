"""The engine for the `Interpreter` of ai-edge-litert, and of tflite-runtime 2.7 and later.

It calls the interpreter's native wrapper. The public API reaches other signatures only through a runner that resizes,
allocates and copies on every call.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from device_agents.processes.errors import WorkerError
from device_agents.rpc.messages import EngineSpec
from device_agents.runtimes.base import InferenceEngine
from device_agents.runtimes.litert import package
from device_agents.runtimes.litert.messages import DelegateOptions, InterpreterOptions, InterpreterPlacement, Partition

_tflite = importlib.import_module(f"{package.PACKAGE}.interpreter")


class InterpreterEngine(InferenceEngine):
    def __init__(self, spec: EngineSpec, model: str | bytes, input_shapes: Sequence[Sequence[int]]) -> None:
        self._spec, self._model = spec, model
        self._options = options = cast(InterpreterOptions, spec["options"])
        self._subgraph = options["subgraph"]
        # Tracked here, because `TensorSize` sees only subgraph 0 before tflite-runtime 2.12.
        self._input_shapes = [tuple(shape) for shape in options["input_shapes"]]
        self._delegate = _load_delegate(options["delegate"]) if options["delegate"] else None
        resolver = "AUTO" if options["use_xnnpack"] else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        self._interpreter = _tflite.Interpreter(
            model_path=model if isinstance(model, str) else None,
            model_content=model if isinstance(model, bytes) else None,
            num_threads=spec["threads"] or 1,
            experimental_op_resolver_type=_tflite.OpResolverType[resolver],
        )
        self._native = self._interpreter._interpreter
        self._resize_inputs(input_shapes)
        if self._delegate:
            self._native.ModifyGraphWithDelegate(self._delegate._get_native_delegate_pointer())
        # Allocation appends XNNPACK's nodes, which have the same name as an external delegate's.
        self._node_count_before_xnnpack = self._native.NumNodes() if self._delegate else None
        self._native.AllocateTensors()  # tflite-runtime applies XNNPACK only if no subgraph is passed
        if self._subgraph:
            self._native.AllocateTensors(self._subgraph)
        self.invoke: Callable[[], object] = functools.partial(self._native.Invoke, self._subgraph)

    def __del__(self) -> None:
        self._unload_model()

    @staticmethod
    def get_runtime_version() -> str:
        return package.get_runtime_version()

    def set_inputs(self, inputs: Sequence[NDArray[Any]]) -> None:
        if self._resize_inputs([array.shape for array in inputs]):
            self._native.AllocateTensors(self._subgraph)
        for index, array in zip(self._options["input_tensors"], inputs):
            self._native.SetTensor(index, array, self._subgraph)

    def get_outputs(self) -> list[NDArray[Any]]:
        arrays = [
            np.asarray(self._native.GetTensor(index, self._subgraph)) for index in self._options["output_tensors"]
        ]
        return [array.astype("S") if array.dtype == object else array for array in arrays]

    def reset_state(self) -> None:
        self._native.ResetVariableTensors()

    def get_placement(self) -> InterpreterPlacement:
        if self._subgraph:
            return self._reload_as_first_subgraph().get_placement()
        native, node_count = self._native, self._node_count_before_xnnpack
        partitions = [
            Partition(inputs=native.NodeInputs(node).tolist(), outputs=native.NodeOutputs(node).tolist())
            for node in range(native.NumNodes() if node_count is None else node_count)
            if native.NodeName(node) == "DELEGATE"
        ]
        return {"partitions": partitions, "delegate_hash": _hash_library(self._delegate) if self._delegate else None}

    def _resize_inputs(self, shapes: Sequence[Sequence[int]]) -> bool:
        """Return whether any input's shape has changed."""
        previous_shapes, self._input_shapes = self._input_shapes, [tuple(shape) for shape in shapes]
        for index, previous, shape in zip(self._options["input_tensors"], previous_shapes, self._input_shapes):
            if shape != previous:
                self._native.ResizeInputTensor(index, np.array(shape, np.int32), False, self._subgraph)
        return self._input_shapes != previous_shapes

    def _reload_as_first_subgraph(self) -> InterpreterEngine:
        """The runtime lists the nodes of subgraph 0 only."""
        self._unload_model()
        content = bytearray(Path(self._model).read_bytes() if isinstance(self._model, str) else self._model)
        for offset, patch in self._options["subgraph_swap"]:
            content[offset : offset + len(patch)] = patch
        spec: EngineSpec = {**self._spec, "options": {**self._options, "subgraph": 0}}
        return InterpreterEngine(spec, bytes(content), self._input_shapes)

    def _unload_model(self) -> None:
        # In this order: the interpreter must be destroyed before its delegate.
        for name in "invoke", "_native", "_interpreter", "_delegate":
            vars(self).pop(name, None)


def _load_delegate(delegate: DelegateOptions) -> Any:
    try:
        return _tflite.load_delegate(delegate["library"], delegate["options"])
    except (OSError, ValueError, AttributeError) as error:
        raise WorkerError(f"the delegate {delegate['library']} did not load: {error}") from None


def _hash_library(delegate: Any) -> str:
    """Return the SHA-256 of the file that the dynamic loader resolved the delegate's name to."""
    dl_info = (ctypes.c_char_p * 4)()  # the first field is the path
    ctypes.CDLL(None).dladdr(delegate._library.tflite_plugin_create_delegate, dl_info)
    return hashlib.sha256(Path(os.fsdecode(dl_info[0] or b"")).read_bytes()).hexdigest()
