"""Attributes the profiler's kernels to the model's nodes.

ONNX Runtime fuses and renames nodes. It derives each new name from the name of a node or of its output, with a suffix.
"""

import re
from collections.abc import Sequence
from typing import cast

from device_agents.rpc.messages import ProfileEvent
from device_agents.runtimes.onnxruntime.messages import KernelDetails
from harness.models.graph import Op, format_shape
from harness.records.operator import Operator

# The first group is the fused nodes' last output. It has the prefix where an FP16 node runs in FP32.
_BLOCKED_LAYOUT_NAME = re.compile(r"(?:InsertedPrecisionFreeCast_)?(.*)_nchwc(_token_\d+)?")
_MAX_FUSED_NODES = 4


def build_operator_profile(
    device: str, operators: Sequence[Op], events: Sequence[ProfileEvent], *, is_npu: bool
) -> list[Operator]:
    """Return the layers in execution order. A kernel that the runtime has added gets a row of its own."""
    total_ms = sum(event["ms"] for event in events)
    producers = {tensor.name: op for op in operators for tensor in op.outputs}
    by_name = producers | {op.name: op for op in operators}
    layers: dict[int | str, Operator] = {}
    for event in events:
        details, name = cast(KernelDetails, event["details"]), event["name"]
        kernel, is_delegated = details["kernel"], details["cycles"] is not None or not is_npu
        if op := _find_fused_node(name, kernel, producers) or _find_by_prefix(name.removeprefix("fused "), by_name):
            node_type = op.native_type or op.op
            operator_type = kernel if kernel and node_type not in kernel else node_type
            shapes = _format_shapes(op, [] if "_nchwc" in name else details["output_shapes"])
            layer = layers.setdefault(op.index, Operator(device, op.name, operator_type, 0, None, is_delegated, shapes))
        else:
            layer = layers.setdefault(name, Operator(device, name, kernel or name.split("_")[0], 0, None, is_delegated))
        layer.ms = (layer.ms or 0) + event["ms"]
        layer.share_pct = 100 * layer.ms / total_ms if total_ms else None
        if details["cycles"] is not None:
            layer.cycles = (layer.cycles or 0) + details["cycles"]
    return list(layers.values())


def _find_fused_node(name: str, kernel: str | None, producers: dict[str, Op]) -> Op | None:
    """Return the node of the type `kernel` that precedes the output after which a blocked-layout kernel is named."""
    op = producers.get(match[1]) if (match := _BLOCKED_LAYOUT_NAME.fullmatch(name)) else None
    for _ in range(_MAX_FUSED_NODES):
        if op is None or op.native_type == kernel:
            return op
        op = next((producers[tensor.name] for tensor in op.inputs if tensor and tensor.name in producers), None)
    return None


def _find_by_prefix(name: str, by_name: dict[str, Op]) -> Op | None:
    """Return the node with the longest name that is `name`, or that precedes a separator in it."""
    prefixes = (name[: separator.start()] for separator in reversed(list(re.finditer(r"[_/]|$", name))))
    return next((by_name[prefix] for prefix in prefixes if prefix in by_name), None)


def _format_shapes(op: Op, measured_outputs: list[list[int]]) -> str:
    """Use `measured_outputs` where shape inference has left an output dimension unknown."""
    inputs, outputs = ([tensor.dynamic_shape for tensor in tensors if tensor] for tensors in (op.inputs, op.outputs))
    if measured_outputs and any(-1 in shape[1:] or shape == (-1,) for shape in outputs):
        outputs = [tuple(shape) for shape in measured_outputs]
    return " -> ".join(", ".join(map(format_shape, shapes)) for shapes in (inputs, outputs))
