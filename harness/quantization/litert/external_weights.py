"""Weights that a .tflite file keeps in other files."""

from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import UserError
from harness.models.format_detection import reject_pointer_file
from harness.models.graph import Array, ModelFile
from harness.quantization.mapped_files import MappedBlob
from harness.runtimes.litert.editor import add_buffer, copy_tree, serialize_tree, unpack_model
from harness.runtimes.litert.parser import parse_model


def embed_external_weights(model: ModelFile) -> ModelFile:
    """Return `model` with its external weights inside it. Raise `UserError` if they cannot be read."""
    if not any(tensor.is_external for graph in model.subgraphs for tensor in graph.tensors):
        return model
    tree = copy_tree(unpack_model(model))
    entries = {entry.id: entry for entry in tree.externalBuffers or ()}
    buffers: dict[int, int] = {}
    for graph, description in zip(tree.subgraphs, model.subgraphs, strict=True):
        for tensor in (tensor for tensor in description.tensors if tensor.is_external):
            identifier = graph.tensors[tensor.index].externalBuffer
            entry = entries.get(identifier)
            if not entry or entry.group >= len(tree.externalBufferGroups or ()):
                raise UserError(f"{model.name} is damaged: it does not define the external buffer of {tensor.name!r}.")
            if entry.packing or (tensor.dtype == "float32" and entry.length != 4 * np.prod(tensor.shape)):
                raise UserError(
                    f"{model.name}: the external buffer of {tensor.name!r} is not a plain array of its shape."
                )
            if identifier not in buffers:
                buffers[identifier] = add_buffer(tree, _map_range(model, tree.externalBufferGroups[entry.group], entry))
            graph.tensors[tensor.index].buffer, graph.tensors[tensor.index].externalBuffer = buffers[identifier], 0
    tree.externalBuffers = tree.externalBufferGroups = None
    return parse_model(MappedBlob.from_chunks(serialize_tree(tree)), model.name)


def _map_range(model: ModelFile, group: Any, entry: Any) -> Array:
    name = Path((group.name or b"").decode(errors="replace"))
    if model.directory is None or name.is_absolute() or ".." in name.parts:
        raise UserError(f"{model.name} keeps weights in {str(name)!r}, which is not in the model's directory.")
    path = model.directory / name
    try:
        reject_pointer_file(path)
        return np.memmap(path, np.uint8, "r", entry.offset, entry.length)
    except OSError as error:
        raise UserError(f"{model.name} keeps weights in {path}, which cannot be read: {error.strerror}.") from None
    except ValueError, OverflowError:
        raise UserError(f"{path} is truncated: {model.name} reads {entry.offset + entry.length:,} bytes.") from None
