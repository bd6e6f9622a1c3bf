"""Deep models, large buffers, and weights in other files."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import harness
from harness.errors import UserError
from harness.quantization import sensitivity
from harness.runtimes.litert.editor import BUFFER_ALIGNMENT, pack_model, serialize_tree, unpack_model
from harness.runtimes.litert.graph_builder import serialize_model
from tests.quantization import fixture_models
from tests.quantization.fixture_models import make_rotation, make_weights
from tests.support import models
from tests.support.models import parse_content, write_model


def test_a_deep_audit_measures_the_worst_layers_and_estimates_the_others(dataset, vectors, monkeypatch):
    weights = [make_rotation(seed) for seed in range(30)]
    weights[7][0], weights[8][:, 0] = 0, 60  # an outlier weight, on an input that is always zero
    weights[20][0], weights[21][:, 0] = 30 * weights[20][0], weights[21][:, 0] / 30  # an outlier channel
    graph = fixture_models.build_dense_chain(*((f"layer_{index}", values) for index, values in enumerate(weights)))
    tree = schema.ModelT.InitFromPackedBuf(serialize_model(graph))
    for tensor in tree.subgraphs[0].tensors:
        if not tensor.buffer:  # as TensorFlow's converter does
            tensor.buffer = len(tree.buffers)
            tree.buffers.append(schema.BufferT())
    source = write_model(Path("net.tflite"), b"".join(serialize_tree(tree)))
    dataset(inputs=vectors[:16])

    def audit_layers():
        return harness.audit(source, calibration="data.npz").layers.set_index("name").drop("x")

    exact = audit_layers()
    monkeypatch.setattr(sensitivity, "MAX_MEASURED_LAYERS", 9)
    monkeypatch.setattr(sensitivity, "EVENLY_SPACED_LAYERS", 5)
    layers = audit_layers()
    assert (exact.harm_estimated.sum(), layers.harm_estimated.sum()) == (0, 21)
    worst = ["layer_8", "layer_20", "layer_21"]
    assert list(layers.harm_rank[worst]) == list(exact.harm_rank[worst])
    assert (sorted(layers.harm_rank[worst]), layers.harm_estimated[worst].any()) == ([1, 2, 3], False)
    assert list(layers.harm_sqnr_db) == pytest.approx(list(exact.harm_sqnr_db), abs=3)


def test_large_buffers_are_aligned_and_readable(outputs):
    layers = [("a", make_weights(513, 515)), ("b", make_weights(3, 513)), ("c", make_weights(90_001, 3))]
    model, sample = parse_content(serialize_model(fixture_models.build_dense_chain(*layers))), make_weights(1, 515)
    assert {tensor.extent[0] % BUFFER_ALIGNMENT for tensor in model.subgraphs[0].tensors if tensor.constant} == {0}
    expected = sample @ layers[0][1].T @ layers[1][1].T @ layers[2][1].T
    np.testing.assert_allclose(outputs(model, sample, "tflite_runtime")["c"][0], expected, atol=1e-5)


def write_external_model(file_name):
    """Write a model with layers that are unsafe in FP16 to `models/`, and its weights to `models/weights.bin`."""
    tree, content = unpack_model(parse_content(models.build_fp16_unsafe_model())), bytes(100)
    tree.externalBufferGroups, tree.externalBuffers = [schema.ExternalBufferGroupT(file_name)], []
    for identifier, tensor in enumerate((tensor for tensor in tree.subgraphs[0].tensors if tensor.buffer), 1):
        buffer = tree.buffers[tensor.buffer]
        tree.externalBuffers.append(schema.ExternalBufferT(identifier, 0, len(content), len(buffer.data)))
        content += buffer.data.tobytes()
        buffer.data, tensor.buffer, tensor.externalBuffer = None, 0, identifier
    Path("models").mkdir()
    Path("models/weights.bin").write_bytes(content)
    return write_model(Path("models/net.tflite"), pack_model(tree))


def test_external_weights_are_audited_and_quantized():
    source = write_external_model("weights.bin")
    assert list(harness.audit(source).layers.fp16) == ["safe", "overflow", "underflow"]
    assert harness.quantize(source, to="fp16").variants.sqnr_db[0] > 60
    Path("models/weights.bin").write_bytes(bytes(200))
    with pytest.raises(UserError, match=r"weights\.bin is truncated"):
        harness.audit(source)


@pytest.mark.parametrize(
    ("file_name", "message"), [("other.bin", "cannot be read"), ("../models/weights.bin", "not in the model's")]
)
def test_external_weights_must_be_beside_the_model(file_name, message):
    with pytest.raises(UserError, match=message):
        harness.audit(write_external_model(file_name))
