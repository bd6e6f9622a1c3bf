"""Per-operator times from the profiler in LiteRT's C library. The Python API has no profiler."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_size_t, c_uint64
from typing import Any, cast

from numpy.typing import NDArray

from device_agents.processes.errors import UnsupportedError
from device_agents.rpc.messages import EngineSpec
from device_agents.runtimes.base import OperatorProfiler, OperatorTimes
from device_agents.runtimes.litert import package
from device_agents.runtimes.litert.c_api import CPU, LiteRtCApi
from device_agents.runtimes.litert.compiled_model import CompiledModel, UnsupportedModelError
from device_agents.runtimes.litert.messages import InterpreterOptions

MIN_LITERT_VERSION = (2, 2)  # the C functions have other signatures in earlier releases
PROFILING_SETTINGS = {"runtime_options_string": "enable_profiling = true\n"}
BUILTIN_KERNELS = 'kernel_mode = "builtin"'

_NODE, _DELEGATE_OPERATOR = 2, 8


class _ProfilerEvent(ctypes.Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("kind", c_int),
        ("start_us", c_uint64),
        ("elapsed_us", c_uint64),
        ("memory", c_size_t * 6),
        ("node", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


class CompiledModelProfiler(OperatorProfiler):
    """Profiles a `model` that was compiled with `PROFILING_SETTINGS`, and has its buffers."""

    def __init__(self, api: LiteRtCApi, model: CompiledModel, subgraph: int, inputs: Sequence[NDArray[Any]]) -> None:
        self._api, self._model, self._subgraph = api, model, subgraph
        self._profiler = api.get("CompiledModelGetProfiler", model.handle)
        model.write_inputs(inputs)
        operators = [
            (event.tag.decode(), event.node if event.kind == _NODE else None) for event in self._record_events()
        ]
        self._times = OperatorTimes(operators, [])

    def invoke(self) -> None:
        self._times.durations_us.append([event.elapsed_us for event in self._record_events()])

    def get_operator_times(self) -> OperatorTimes:
        return self._times

    def _record_events(self) -> list[_ProfilerEvent]:
        api, profiler = self._api, self._profiler
        api.call("ResetProfiler", profiler)
        api.call("StartProfiler", profiler)
        self._model.submit()
        api.call("StopProfiler", profiler)
        events = (_ProfilerEvent * api.get("GetNumProfilerEvents", profiler, kind=c_int).value)()
        api.call("GetProfilerEvents", profiler, len(events), events)
        # The time of a WHILE or IF node already includes the operators of the subgraphs that it calls.
        return [
            event for event in events if event.kind in (_NODE, _DELEGATE_OPERATOR) and event.subgraph == self._subgraph
        ]


class LiteRtProfiler(CompiledModelProfiler):
    """The profiler for the interpreter engine's CPU backends."""

    def __init__(self, spec: EngineSpec, model_path: str, inputs: Sequence[NDArray[Any]]) -> None:
        options = cast(InterpreterOptions, spec["options"])
        if options["delegate"]:
            raise UnsupportedError(
                f"backend {spec['backend']} has no profiler: LiteRT cannot profile an external delegate"
            )
        package.require_c_api(MIN_LITERT_VERSION, "profiler")
        api = LiteRtCApi()
        kernel_mode = "" if options["use_xnnpack"] else BUILTIN_KERNELS
        settings = {**PROFILING_SETTINGS, "xnnpack": f"num_threads = {spec['threads']}\n{kernel_mode}\n"}
        try:
            model = CompiledModel(
                api, api.get("CreateEnvironment", 0, None), model_path, options["signature"], CPU, settings
            )
        except UnsupportedModelError as error:
            raise UnsupportedError(f"LiteRT's profiler cannot load it: {error}") from None
        model.allocate_buffers([array.shape for array in inputs], options["input_names"])
        super().__init__(api, model, options["subgraph"], inputs)
