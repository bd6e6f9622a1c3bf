"""`quantize` on the kinds of model that a plain conversion gets wrong. Outputs come from a bare interpreter."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers
from PIL import Image

import harness
from harness.runtimes.litert.editor import pack_model, unpack_model, with_metadata
from harness.runtimes.litert.graph_builder import GraphBuilder, serialize_model
from harness.runtimes.model_loading import read_model
from tests.quantization import fixture_models, transformer_models
from tests.quantization.fixture_models import make_rotation, make_weights
from tests.quantization.transformer_models import FLOAT_MIN
from tests.support.models import parse_content, write_model


def compute_outputs(path, columns, signature_index=0):
    """Return the first output for each sample. `columns` has an array for each input, by name."""
    model = read_model(path)
    signature, interpreter, outputs = model.signatures[signature_index], Interpreter(str(path)), []
    for sample in zip(*(columns[tensor.name] for tensor in signature.inputs), strict=True):
        inputs = {
            tensor: tensor.quantize(values[None]) for tensor, values in zip(signature.inputs, sample, strict=True)
        }
        if signature.name:
            results = interpreter.get_signature_runner(signature.name)(**{t.name: x for t, x in inputs.items()})
            outputs.append(results[signature.outputs[0].name])
        else:
            interpreter.allocate_tensors()
            for tensor, values in inputs.items():
                interpreter.set_tensor(tensor.index, values)
            interpreter.invoke()
            outputs.append(interpreter.get_tensor(signature.outputs[0].index))
    return signature.outputs[0].dequantize(np.array(outputs))


def measure_sqnr(variant, source, columns, signature_index=0):
    actual, expected = (compute_outputs(path, columns, signature_index) for path in (variant, source))
    return 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(actual - expected))


def quantize_content(content, to, columns=None, **options):
    """Write `net.tflite`, and return the rows of its variants, which must all have been made."""
    if columns:
        np.savez("data.npz", **columns)
    result = harness.quantize(
        write_model(Path("net.tflite"), content), to=to, calibration=columns and "data.npz", **options
    )
    rows = result.get_rows("variants")
    assert [row["error"] for row in rows] == [None] * len(rows)
    return rows


def make_samples(*shape):
    return np.random.default_rng(0).uniform(-1, 1, (32, *shape)).astype(np.float32)


def count_partitions(path):
    """Return the number of XNNPACK partitions."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    return sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())


@pytest.mark.parametrize(
    ("mask_form", "mask_value"),
    [("add", -1e4), ("add", FLOAT_MIN), ("subtract", -1e9), ("select", FLOAT_MIN), ("causal", -100), ("input", -1e4)],
)
def test_attention_masks_stay_in_float(mask_form, mask_value):
    columns = transformer_models.make_encoder_data()
    if mask_form == "input":
        columns["mask"] = (1 - columns["mask"]) * np.float32(mask_value)
    (row,) = quantize_content(transformer_models.build_encoder_model(mask_form, mask_value), "int8", columns)
    assert row["precision"] == "int8"
    assert {f"block_{index}/{name}" for index in range(3) for name in ("masked", "softmax")} <= set(row["kept_fp32"])
    assert "Left in FP32 (attention mask)" in " ".join(row["notes"])
    sqnr_db = measure_sqnr(row["file"], "net.tflite", columns)
    assert sqnr_db > 20
    assert row["sqnr_db"] == pytest.approx(sqnr_db, abs=1)


def test_a_mask_is_found_although_the_calibration_data_has_no_padding():
    columns = transformer_models.make_encoder_data()
    unpadded = columns | {"mask": np.ones_like(columns["mask"])}
    (row,) = quantize_content(transformer_models.build_encoder_model("add", -1e4, 1), "int8", unpadded)
    assert measure_sqnr(row["file"], "net.tflite", columns) > 20


def test_every_precision_and_the_audit_accept_the_lowest_float_as_a_mask():
    columns = transformer_models.make_encoder_data()
    content = transformer_models.build_encoder_model("add", FLOAT_MIN, 1)
    for row in quantize_content(content, "fp16,dynamic,int16,mixed", columns):
        assert measure_sqnr(row["file"], "net.tflite", columns) > 20, row["variant"]
    layers = harness.audit("net.tflite", calibration="data.npz").layers.set_index("name")
    assert layers.fp16["block_0/masked"] == "overflow"
    assert layers.harm_sqnr_db.min() > 25


def test_a_variance_with_a_wide_range_stays_in_float():
    graph = transformer_models.TransformerBuilder()
    hidden = graph.add_projection("hidden", graph.add_input("x", (1, 4, 64)), 64)
    content = serialize_model(graph.add_outputs(graph.add_layer_norm("norm", hidden)))
    columns = {"x": make_samples(4, 64) * np.float32([[1], [1], [1], [12]])}
    (row,) = quantize_content(content, "int8", columns)
    assert row["kept_fp32"] == ["norm/square", "norm/variance", "norm/add", "norm/rsqrt"]
    assert measure_sqnr(row["file"], "net.tflite", columns) > 18


def build_matmul_model(is_first_operand_constant):
    graph = GraphBuilder()
    operands = [graph.add_input("x", (1, 48, 48)), graph.add_constant("weights", make_weights(48, 48))]
    operands = operands[::-1] if is_first_operand_constant else operands
    return serialize_model(
        graph.add_outputs(
            graph.add_operator("BATCH_MATMUL", operands, "y", (1, 48, 48), options=schema.BatchMatMulOptionsT())
        )
    )


@pytest.mark.parametrize("is_first_operand_constant", [True, False])
def test_a_matrix_product_converts_with_either_operand_constant(is_first_operand_constant, outputs):
    samples, content = make_samples(48, 48), build_matmul_model(is_first_operand_constant)
    expected = outputs(parse_content(content), samples)["y"]
    for row in quantize_content(content, "fp16,dynamic,int8", {"x": samples}):
        assert (row["precision"], row["size_pct"] < 60) == (row["variant"], True)
        for runtime in ("ai_edge_litert", "tflite_runtime"):
            error = outputs(read_model(row["file"]), samples, runtime)["y"] - expected
            assert np.linalg.norm(error) < 0.03 * np.linalg.norm(expected), (row["variant"], runtime)


def test_a_dynamic_size_before_an_unpadded_convolution_stays_dynamic():
    graph = GraphBuilder()
    frames = graph.add_conv(graph.add_input("x", (1, -1, 1, 16)), "conv", make_weights(32, 5, 1, 16))
    graph.operators[0][2].builtinOptions.padding = schema.Padding.VALID
    content = serialize_model(graph.add_outputs(graph.add_operator("EXP", [frames], "y", (1, -1, 1, 32))))
    rows = quantize_content(content, "fp16,dynamic") + quantize_content(content, "int8", {"x": make_samples(40, 1, 16)})
    for row in rows:
        assert measure_sqnr(row["file"], "net.tflite", {"x": make_samples(23, 1, 16)}) > 25
        assert read_model(row["file"]).signatures[0].outputs[0].dynamic_shape == (1, -1, 1, 32)


def test_an_if_with_an_empty_branch_converts():
    main, empty_branch = fixture_models.build_dense_chain(("hidden", make_rotation(0))), GraphBuilder(None)
    empty_branch.add_outputs(empty_branch.add_input("x", (1, 16)))
    total = main.add_operator(
        "SUM", [0, main.add_constant("axis", np.int32([1]))], "sum", (1,), options=schema.ReducerOptionsT()
    )
    condition = main.add_operator(
        "GREATER", [total, main.add_constant("zero", np.float32([0]))], "condition", (1,), "bool"
    )
    result = main.add_operator("IF", [condition, main.outputs.pop()], "if", (1, 16), options=schema.IfOptionsT(1, 2))
    main.add_outputs(main.add_dense(result, "y", make_rotation(1)))
    content = serialize_model(
        main, fixture_models.build_dense_chain(("then", make_rotation(2)), signature=None), empty_branch
    )
    samples = make_samples(16)
    columns = {"x": samples[abs(samples.sum(axis=1)) > 0.2]}  # so that rounding cannot change the branch
    for row in quantize_content(content, "fp16,dynamic,int8,int16", columns):
        assert measure_sqnr(row["file"], "net.tflite", columns) > 30


def build_postprocessed_model(operator_type):
    """Return a backbone whose boxes and scores go to a custom operator with the options of SSD's post-processing."""
    graph = GraphBuilder(None)
    features = graph.add_conv(graph.add_input("x", (1, 4, 4, 8)), "backbone", make_weights(32, 3, 3, 8))
    shape = graph.add_constant("shape", np.int32([1, 16, 4]))
    boxes, logits = (
        graph.add_operator(
            "RESHAPE",
            [graph.add_conv(features, f"{name}_head", make_weights(4, 3, 3, 32, seed=seed), relu=False), shape],
            name,
            (1, 16, 4),
        )
        for seed, name in enumerate(("boxes", "logits"))
    )
    scores = graph.add_operator("LOGISTIC", [logits], "scores", (1, 16, 4))
    anchors = graph.add_constant("anchors", np.full((16, 4), 0.5, np.float32))
    graph.add_outputs(graph.add_operator(operator_type, [boxes, scores, anchors], "detections", (1, 1, 4)))
    graph.add_outputs(
        *(graph.add_tensor(name, size) for name, size in (("classes", (1, 1)), ("confidence", (1, 1)), ("count", (1,))))
    )
    options = {"max_detections": 1, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.5} | {f"{axis}_scale": 10.0 for axis in "xywh"}
    operator = graph.operators[-1][2]
    operator.outputs, operator.customOptions = graph.outputs, list(flexbuffers.Dumps(options))
    return serialize_model(graph)


@pytest.mark.parametrize("operator_type", ["TFLite_Detection_PostProcess", "VendorDecoder"])
def test_the_backbone_before_a_custom_operator_is_quantized(operator_type):
    columns, is_builtin = {"x": make_samples(4, 4, 8)}, operator_type != "VendorDecoder"
    for row in quantize_content(build_postprocessed_model(operator_type), "fp16,int8", columns):
        derived = read_model(row["file"])
        assert (derived.precision, derived.custom_ops) == (row["variant"], [operator_type])
        assert [tensor.dtype for tensor in derived.get_operators()[-1].inputs] == ["float32"] * 3
        assert row["sqnr_db"] > 30
        assert any("no kernel for VendorDecoder" in note for note in row["notes"]) != is_builtin
        if is_builtin:
            errors = abs(compute_outputs(row["file"], columns) - compute_outputs("net.tflite", columns))
            assert np.median(errors) < 0.001


def test_mixed_scores_map_on_the_final_detections():
    write_model(Path("net.tflite"), build_postprocessed_model("TFLite_Detection_PostProcess"))
    np.savez("data.npz", x=make_samples(4, 4, 8))
    settings = 'files = ["net.tflite"]\ncalibration = "data.npz"\nvalidation = "data.npz"\nmetric = "map"'
    Path("suite.toml").write_text(f"[models.net]\n{settings}\nbudget = {{ metric = 0.5 }}")
    (row,) = harness.quantize("suite.toml", to="mixed").get_rows("variants")
    assert row["budget_met"], row
    assert "map at least 0.5" in row["notes"][-1]


def test_tied_weights_are_stored_once_and_signatures_may_differ_in_length():
    ids = np.random.default_rng(0).integers(0, transformer_models.VOCABULARY, (64, 16), np.int32)
    for row in quantize_content(transformer_models.build_tied_decoder_model(), "fp16,dynamic,int8,int16", {"ids": ids}):
        graphs = read_model(row["file"]).subgraphs
        matrices = {t.extent for graph in graphs for t in graph.tensors if t.constant and len(t.shape) == 2}
        assert (len(matrices), row["precision"]) == (2, row["variant"])
        for index, length in enumerate((1, 16, 64)):
            assert measure_sqnr(row["file"], "net.tflite", {"ids": ids.reshape(-1, length)[:16]}, index) > 25


def test_a_layer_that_is_kept_in_fp32_keeps_the_layers_tied_to_it():
    ids = np.arange(256, dtype=np.int32).reshape(16, 16)
    (row,) = quantize_content(
        transformer_models.build_tied_decoder_model([16]), "mixed", {"ids": ids}, keep_fp32="logits"
    )
    assert (row["kept_fp32"], row["size_pct"] < 90) == (["embeddings", "logits"], True)


def test_packed_files_are_copied():
    content = serialize_model(fixture_models.build_dense_chain(("y", make_weights(64, 16))))
    source = write_model(
        Path("packed.tflite"), with_metadata(parse_content(content), "TFLITE_METADATA", "labels.txt").blob.data
    )
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    columns = {"x": make_samples(16)}
    for row in quantize_content(source.read_bytes(), "fp16,dynamic,int8", columns):
        with zipfile.ZipFile(row["file"]) as archive:
            assert archive.read("labels.txt") == b"cat\ndog\n"
        assert read_model(row["file"]).metadata == {"TFLITE_METADATA": b"labels.txt"}
        assert measure_sqnr(row["file"], source, columns) > 30


@pytest.mark.parametrize("activation", ["RELU", "RELU6"])
def test_standalone_activations_do_not_split_the_int8_graph(activation, outputs):
    graph = GraphBuilder()
    shape = (1, 8, 8, 16)
    current = graph.add_input("x", shape)
    for index in range(3):
        convolved = graph.add_conv(current, f"conv_{index}", 4 * make_weights(16, 3, 3, 16, seed=index), relu=False)
        # The first cannot be fused, because the addition reads its input too.
        shared = graph.add_operator(activation, [convolved], f"shared_{index}", shape)
        total = graph.add_operator("ADD", [convolved, shared], f"add_{index}", shape, options=schema.AddOptionsT())
        current = graph.add_operator(activation, [total], f"y_{index}", shape)
    samples, content = make_samples(*shape[1:]), serialize_model(graph.add_outputs(current))
    (row,) = quantize_content(content, "int8", {"x": samples})
    derived = read_model(row["file"])
    assert [op.op for op in derived.get_operators()] == ["CONV_2D", "ADD", "ADD"] * 3
    assert count_partitions(row["file"]) == 1
    expected = outputs(parse_content(content), samples)["y_2"]
    for runtime in ("ai_edge_litert", "tflite_runtime"):
        assert np.linalg.norm(outputs(derived, samples, runtime)["y_2"] - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_convert_with_any_layers_in_fp32(seed):
    """Outputs that other layers also read, repeated operands and tied weights, with float layers between them."""
    random, graph = np.random.default_rng(seed), GraphBuilder()
    tensors = [graph.add_input("x", (1, 16))]
    tied = graph.add_constant("tied", np.float32(make_rotation(seed)))
    tensors.append(graph.add_dense(tensors[0], "first", make_rotation(99)))
    for index in range(14):
        first, second = map(int, random.choice(tensors[-4:], 2))
        op, inputs, options = [
            ("FULLY_CONNECTED", [first, tied, -1], schema.FullyConnectedOptionsT()),
            ("ADD", [first, second], schema.AddOptionsT()),
            ("MAXIMUM", [first, second], None),
            ("RESHAPE", [first, graph.add_constant(f"shape_{index}", np.int32([1, 16]))], None),
            *((name, [first], None) for name in ("RELU", "TANH", "ABS")),
        ][random.integers(7)]
        tensors.append(graph.add_operator(op, inputs, f"layer_{index}", (1, 16), options=options))
    graph.add_outputs(*map(int, random.choice(tensors[1:-1], 3, replace=False)), tensors[-1])
    fp32_layers = [f"layer_{index}" for index in random.choice(14, 3)]
    for row in quantize_content(serialize_model(graph), "int8,mixed", {"x": make_samples(16)}, keep_fp32=fp32_layers):
        assert row["sqnr_db"] > 20
        assert len({tensor.dtype for tensor in read_model(row["file"]).signatures[0].outputs}) == 1


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "to", "expected_sqnr_db"),
    [
        ("constant_lhs_matmul", "dynamic", 40),
        ("matmul_only", "dynamic", 37),
        ("padding_mask_1e4", "int8", 30),
        ("padding_mask_float_min", "int8", 30),
        ("dynamic_length_frames", "int8", 42),
        ("identity_branch", "int8", 37),
        ("detector", "int8", 65),
    ],
)
def test_regression_models(name, to, expected_sqnr_db, data_dir):
    source = data_dir / f"models/regressions/{name}.tflite"
    if to == "int8":
        with np.load(source.with_suffix(".npz")) as arrays:
            columns = dict(arrays)
    else:
        columns = {tensor.name: make_samples(*tensor.shape[1:]) for tensor in read_model(source).signatures[0].inputs}
    (row,) = quantize_content(source.read_bytes(), to, columns)
    assert measure_sqnr(row["file"], source, columns) > expected_sqnr_db - 2


@pytest.mark.real_data
def test_the_regression_model_with_shared_buffers_shrinks(data_dir):
    content = (data_dir / "models/regressions/shared_buffer_signatures.tflite").read_bytes()
    rows = quantize_content(content, "fp16,dynamic,int8", {"inputs": np.arange(256, dtype=np.int32).reshape(4, 64)})
    assert [row["size_pct"] < limit for row, limit in zip(rows, (55, 33, 33), strict=True)] == [True] * 3


@pytest.mark.real_data
def test_int8_blazeface_is_one_partition(data_dir):
    model = read_model(data_dir / "models/mediapipe/face_detection_short_range.tflite")
    tree = unpack_model(model)
    (graph,) = tree.subgraphs
    for op in (op for op in model.get_operators() if op.op == "DEQUANTIZE"):  # widen the FP16 weights
        stored, widened = graph.tensors[op.inputs[0].index], graph.tensors[op.outputs[0].index]
        buffer = tree.buffers[stored.buffer]
        buffer.data = buffer.data.view(np.float16).astype(np.float32).view(np.uint8)
        widened.buffer, stored.buffer = stored.buffer, 0
    graph.operators = [graph.operators[op.index] for op in model.get_operators() if op.op != "DEQUANTIZE"]
    paths = sorted((data_dir / "datasets/imagenet/calibration").rglob("*.jpg"))[:32]
    images = np.float32([Image.open(path).convert("RGB").resize((128, 128)) for path in paths]) / 127.5 - 1
    (row,) = quantize_content(pack_model(tree), "int8", {"input": images})
    assert (row["precision"], count_partitions(row["file"])) == ("int8", 1)
