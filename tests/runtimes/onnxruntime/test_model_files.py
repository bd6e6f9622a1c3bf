import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from harness.config.inputs import InputSettings
from harness.datasets.benchmark_inputs import make_inputs, read_inputs
from harness.errors import UserError
from harness.models.format_detection import PointerFileError
from harness.models.layers import read_constant
from harness.runtimes.model_loading import parse_model, read_model
from tests.support import onnx_models as models
from tests.support.onnx_models import build_model, create_node, write_model

WEIGHTS = models.generate_weights(16, 16)
SCALE = {"scale": np.float32(0.1), "zero": np.uint8(3)}
QUANTIZED_INPUT = [
    create_node("QuantizeLinear", ["x", "scale", "zero"], "q"),
    create_node("DequantizeLinear", ["q", "scale", "zero"], "a"),
]
PLAIN_INPUT = [create_node("Identity", ["x"], "a")]
INTEGER_WEIGHTS = [create_node("DequantizeLinear", ["w", "scale"], "b")]
FLOAT_WEIGHTS = [create_node("Cast", ["w"], "b", to=TensorProto.FLOAT)]


@pytest.mark.parametrize(
    ("nodes", "weight_dtype", "last_operand", "expected"),
    [
        (PLAIN_INPUT + FLOAT_WEIGHTS, "float32", "b", "fp32"),
        (PLAIN_INPUT + FLOAT_WEIGHTS, "float16", "b", "fp16"),
        (PLAIN_INPUT + INTEGER_WEIGHTS, "int8", "b", "dynamic"),
        (QUANTIZED_INPUT + INTEGER_WEIGHTS, "int8", "b", "int8"),
        (QUANTIZED_INPUT + INTEGER_WEIGHTS, "uint8", "b", "uint8"),
        (QUANTIZED_INPUT + INTEGER_WEIGHTS, "int8", "float_weights", "mixed"),
        (QUANTIZED_INPUT + INTEGER_WEIGHTS, "int4", "b", "int4"),
    ],
)
def test_precision_is_read_from_the_graph(nodes, weight_dtype, last_operand, expected):
    nodes = [*nodes, create_node("MatMul", ["a", "b"], "h"), create_node("MatMul", ["h", last_operand], "y")]
    constants = {"w": WEIGHTS.astype(weight_dtype), "float_weights": WEIGHTS, **SCALE}
    model = build_model(nodes, {"x": [1, 16]}, {"y": [1, 16]}, constants, opset=21)
    assert read_model(write_model("model_fp32.onnx", model)).precision == expected


def test_random_token_ids_index_the_table():
    model = read_model(write_model("model.onnx", models.build_token_model(row_count=20)))
    with pytest.raises(UserError, match="--shape ids=1x"):
        make_inputs(model, model.signatures[0], InputSettings())
    ids, mask = read_inputs(make_inputs(model, model.signatures[0], InputSettings(shape="1x50")))
    assert (ids.dtype, ids.shape[1:], ids.min(), ids.max()) == (np.int64, (1, 50), 0, 19)
    assert set(mask.flat) == {0, 1}


def test_external_data_is_part_of_the_stored_model():
    first, second = (
        read_model(write_model(f"{sign}/model.onnx", models.build_linear_model(sign * WEIGHTS), "weights/all.bin"))
        for sign in (1, -1)
    )
    assert Path("1/model.onnx").read_bytes() == Path("-1/model.onnx").read_bytes()
    assert first.blob.hash != second.blob.hash
    stored = parse_model(second.blob, "model.onnx")
    np.testing.assert_array_equal(read_constant(stored, stored.get_operators()[0].inputs[1]), -WEIGHTS.T)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("../outside.bin", "outside the model's directory"),
        ("{directory}/outside.bin", "outside the model's directory"),
        ("link.bin", "outside the model's directory"),
        ("missing.bin", "'missing.bin' is unreadable"),
        ("short.bin", "truncated or damaged"),
        (".", "not a regular file"),
    ],
)
def test_invalid_external_data_is_rejected(tmp_path, location, cause):
    path = write_model("model/model.onnx", models.build_linear_model(WEIGHTS), "weights.bin")
    Path("outside.bin").write_bytes(WEIGHTS.tobytes())
    Path("model/short.bin").write_bytes(WEIGHTS.tobytes()[:-1])
    Path("model/link.bin").symlink_to("../outside.bin")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(directory=tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(UserError, match=rf"model\.onnx .*{cause}"):
        read_model(path)


def test_external_data_in_a_hugging_face_cache_is_read():
    expected = read_model(write_model("snapshot/model.onnx", models.build_linear_model(WEIGHTS), "model.onnx_data"))
    Path("blobs").mkdir()
    for index, path in enumerate(list(Path("snapshot").iterdir())):
        path.rename(f"blobs/{index}")
        path.symlink_to(f"../blobs/{index}")
    assert read_model("snapshot/model.onnx").blob.hash == expected.blob.hash


def test_external_data_that_was_not_fetched_is_named():
    path = write_model("model.onnx", models.build_linear_model(WEIGHTS), "weights.bin")
    Path("weights.bin").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1024\n")
    with pytest.raises(PointerFileError, match=r"weights\.bin is a Git LFS pointer"):
        read_model(path)


def test_a_truncated_file_is_rejected():
    content = models.build_linear_model(WEIGHTS).SerializeToString()
    for size in (3, 40, len(content) // 2, len(content) - 6, len(content) - 1):  # the last 6 bytes are the opset
        Path("model.onnx").write_bytes(content[:size])
        with pytest.raises(UserError, match=r"model\.onnx .*truncated or damaged"):
            read_model("model.onnx")


def test_a_corrupt_file_is_rejected_or_has_valid_inputs():
    content = models.build_conv_chain([1, 1], channels=1).SerializeToString()
    generator, errors = random.Random(0), []
    for _ in range(40):
        corrupt = bytearray(content)
        corrupt[generator.randrange(3, len(content))] = generator.randrange(256)
        Path("model.onnx").write_bytes(corrupt)
        try:
            model = read_model("model.onnx")
            make_inputs(model, model.signatures[0], InputSettings())
        except UserError as error:
            errors.append(str(error))
    assert len(errors) > 10
    assert [error for error in errors if "model.onnx" not in error or "Error" in error] == []
