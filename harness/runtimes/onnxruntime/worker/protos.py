"""Loading, traversing and naming the parts of a `ModelProto`."""

from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError

from device_agents.processes.errors import WorkerError


class CorruptModelError(WorkerError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"it is truncated or damaged: {cause}. Download or export it again.")


def load_proto(data: bytes) -> onnx.ModelProto:
    """Decode `data` without reading external data. Raises CorruptModelError."""
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise CorruptModelError("it is not a complete protobuf message") from None
    # A file that ends between two fields still decodes.
    if not model.graph.output or not model.opset_import:
        raise CorruptModelError(f"it has no {'operator set' if model.graph.output else 'graph outputs'}")
    return model


def list_subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for field in node.attribute for graph in ([field.g] if field.HasField("g") else field.graphs)]


def iterate_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield `graph` and every graph that is nested in it."""
    yield graph
    for node in graph.node:
        for subgraph in list_subgraphs(node):
            yield from iterate_graphs(subgraph)


def iterate_tensors(message: object) -> Iterator[onnx.TensorProto]:
    """Yield every tensor that is nested in the protobuf `message`, in the order of the file."""
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, value in message.ListFields():  # type: ignore[attr-defined]
            if field.message_type:
                for child in value if field.is_repeated else [value]:
                    yield from iterate_tensors(child)


def add_missing_names(model: onnx.ModelProto) -> bool:
    """Name each unnamed node after its first output, and each unnamed dynamic dimension. Return whether any changed.

    The profiler and the quantizer identify nodes by name, and a dimension's size can be fixed only by its name.
    """
    is_changed = False
    for graph in iterate_graphs(model.graph):
        used_names = {node.name for node in graph.node}
        for node in graph.node:
            if not node.name:
                name = next(filter(None, node.output), node.op_type)
                while name in used_names:
                    name += "_"
                node.name, is_changed = name, True
                used_names.add(name)
    for value in model.graph.input:
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            if is_dynamic(dimension) and not dimension.dim_param:
                dimension.dim_param, is_changed = f"{value.name}_{axis}", True
    return is_changed


def is_dynamic(dimension: onnx.TensorShapeProto.Dimension) -> bool:
    return not dimension.HasField("dim_value") or dimension.dim_value < 0
