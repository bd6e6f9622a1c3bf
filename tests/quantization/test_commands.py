from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import harness
from harness.errors import ExitCode, UserError
from harness.host_cache import get_cache_root
from harness.runtimes.litert.editor import with_metadata
from harness.runtimes.litert.graph_builder import serialize_model
from harness.runtimes.model_loading import read_model
from tests.quantization import fixture_models
from tests.support import models
from tests.support.models import write_model


def test_quantize_reads_images_with_the_given_preprocessing(boardbench):
    write_model(Path("my net_fp32.tflite"), models.build_dynamic_shape_model())
    Path("images").mkdir()
    Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)).save("images/grey.png")
    options = "--calibration images --scale 1/255 --mean 0.5,0.5,0.5 --std 0.25 --shape 1x16x16x3 -o out --json"
    result = boardbench("quantize", "my net_fp32.tflite", "--to", "fp16,INT8", *options.split())
    assert result.code == 0, result.err
    assert [row["file"] for row in result.json["variants"]] == ["out/my net_fp16.tflite", "out/my net_int8.tflite"]
    (image,) = read_model("out/my net_int8.tflite").signatures[0].inputs
    assert (image.scale, image.dynamic_shape) == (pytest.approx(4 / 255), (-1, -1, -1, 3))
    assert result.json["variants"][1]["notes"] == []
    unscaled = harness.quantize("my net_fp32.tflite", to="int8,fp16", calibration="images", resize=16)
    assert ["raw pixels" in " ".join(notes) for notes in unscaled.variants.notes] == [True, False]


def test_a_file_with_other_content_is_replaced_only_when_asked():
    source, target = (
        write_model(Path("net.tflite"), models.build_tiny_model()),
        write_model(Path("net_dynamic.tflite"), b"mine"),
    )
    with pytest.raises(UserError, match="--force"):
        harness.quantize(source)
    assert target.read_bytes() == b"mine"
    assert not Path("net_fp16.tflite").exists()
    harness.quantize(source, force=True)
    assert list(harness.quantize(source).variants.precision) == ["fp16", "dynamic"]
    assert read_model(target).precision == "dynamic"

    misnamed = write_model(Path("other_fp16.tflite"), models.build_tiny_model())
    with pytest.raises(UserError, match="the FP32 model itself"):
        harness.quantize(misnamed, to="fp16", force=True)


def test_a_suite_gives_the_settings_and_a_missed_budget_is_a_finding(dataset, vectors):
    write_model(Path("a.tflite"), fixture_models.build_outlier_model())
    write_model(Path("b.tflite"), models.build_linear_model(np.eye(4), "int8"))
    dataset(inputs=vectors)
    Path("suite.toml").write_text("""
        [models.net]
        files = ["a.tflite"]
        derive = ["mixed"]
        calibration = "data.npz"
        budget = { sqnr_db = 90 }
        [models.done]
        files = ["b.tflite"]
    """)
    missed = harness.quantize("suite.toml", output="searched")
    assert (missed.exit_code, missed.variants.file[0]) == (ExitCode.FINDING, "searched/net_mixed.tflite")
    assert "misses sqnr_db at least 90" in missed.variants.notes[0][-1]
    listed = harness.quantize("suite.toml", keep_fp32="first,last")
    assert (listed.exit_code, listed.variants.kept_fp32[0]) == (ExitCode.OK, ["first", "last"])
    (signature,) = read_model("net_mixed.tflite").signatures
    assert [tensor.dtype for tensor in (*signature.inputs, *signature.outputs)] == ["float32", "float32"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "fp16,int8"}, "needs calibration data"),
        ({"calibration": "nowhere"}, "no such file"),
        ({"scale": "1/0"}, "scale"),
        ({"meen": 1}, "Did you mean 'mean'"),
        ({"keep_fp32": "y"}, "mixed alone"),
        ({"output": "out.tflite"}, "name a directory"),
    ],
)
def test_a_wrong_request_writes_nothing(options, message):
    with pytest.raises(UserError, match=message):
        harness.quantize(write_model(Path("net.tflite"), models.build_tiny_model()), **options)
    assert list(Path().glob("*.tflite")) == [Path("net.tflite")]


def test_audit_names_the_unsafe_layers(boardbench):
    write_model(Path("net.tflite"), models.build_fp16_unsafe_model())
    result = boardbench("audit", "net.tflite", "--json")
    verdicts = {layer["name"]: layer["fp16"] for layer in result.json["layers"]}
    assert (result.code, verdicts) == (1, {"healthy": "safe", "overflowing": "overflow", "underflowing": "underflow"})
    assert "2 of 3 layers are unsafe" in boardbench("audit", "net.tflite").out


def test_a_bias_can_overflow_but_a_tiny_one_is_not_a_finding():
    graph = fixture_models.build_dense_chain(
        ("tiny", fixture_models.make_rotation(0)), ("huge", fixture_models.make_rotation(1))
    )
    fixture_models.set_bias(graph, "tiny", np.full(16, 1e-9))
    fixture_models.set_bias(graph, "huge", np.full(16, 1e6))
    assert list(harness.audit(write_model(Path("net.tflite"), serialize_model(graph))).layers.fp16) == [
        "safe",
        "overflow",
    ]


def test_with_data_the_audit_sees_activations_and_ranks_by_output_error(boardbench, dataset, vectors):
    source = write_model(Path("net.tflite"), fixture_models.build_outlier_model())
    dataset(inputs=vectors)
    layers = harness.audit(source, calibration="data.npz").layers.set_index("name")
    assert set(layers.fp16) == {"safe"}
    assert layers.harm_rank["fragile"] == 1
    assert layers.int8_sqnr_db["fragile"] > 30 > layers.harm_sqnr_db["fragile"]  # its weights alone have a small error
    assert layers.output_max["first"] == pytest.approx((vectors @ fixture_models.make_rotation(0).T).max(), rel=1e-5)

    derived = read_model(harness.quantize(source, to="int8", calibration="data.npz").variants.file[0])
    for op in derived.get_operators():
        assert op.outputs[0].scale == pytest.approx(layers.output_scale[op.name], rel=1e-5)
        assert op.outputs[0].zero_point == layers.output_zero_point[op.name]

    result = boardbench("audit", source, "--calibration", "data.npz", "--scale", "60000")
    assert result.code == 1
    assert "output:" in result.out
    assert "overflow" in result.out


def test_the_audit_finds_where_nan_begins(dataset, vectors):
    dataset(inputs=vectors)
    layers = harness.audit(
        write_model(Path("net.tflite"), models.build_nan_output_model()), calibration="data.npz"
    ).layers
    assert list(layers[layers.fp16 == "nonfinite"].name) == ["y"]


@pytest.mark.real_data
def test_real_models(data_dir):
    assert harness.audit(data_dir / "models/mobilenet_v2/mobilenet_v2_fp32.tflite").exit_code == ExitCode.OK
    layers = harness.audit(data_dir / "models/awkward/fp16_unsafe.tflite").layers
    assert [name.split("/")[0] for name in layers[layers.finding.notna()].name] == ["overflowing", "underflowing"]


@pytest.mark.real_data
@pytest.mark.parametrize("to", ["dynamic", "int8"])
def test_a_real_resnet_keeps_its_accuracy_on_both_runtimes(to, data_dir, outputs):
    source, calibration = (
        data_dir / "models/mlperf_tiny/resnet_fp32.tflite",
        data_dir / "datasets/cifar10_calibration.npz",
    )
    derived = read_model(harness.quantize(source, to=to, calibration=calibration).variants.file[0])
    with np.load(data_dir / "datasets/cifar10_validation.npz") as data:
        images, labels = np.float32(data["inputs"][::4]), data["labels"][::4]

    def compute_top1(model, runtime):
        return 100 * np.mean(outputs(model, images, runtime)["Identity"].argmax(axis=-1).ravel() == labels)

    fp32 = compute_top1(read_model(source), "ai_edge_litert")
    assert min(compute_top1(derived, runtime) for runtime in ("ai_edge_litert", "tflite_runtime")) > fp32 - 2


def test_a_corrupt_cached_variant_is_rebuilt(boardbench, tmp_path):
    model = with_metadata(
        models.parse_content(models.build_tiny_model()), "test", str(tmp_path)
    )  # unique in the shared cache
    source = write_model(Path("net.tflite"), model.blob.data)
    assert boardbench("quantize", source, "--to", "fp16", "-o", "first").code == 0
    expected = Path("first/net_fp16.tflite").read_bytes()
    (cached_file,) = (path for path in get_cache_root().glob("variants/*/*/model") if path.read_bytes() == expected)

    cached_file.write_bytes(expected[:-64] + bytes(range(64)))
    assert boardbench("quantize", source, "--to", "fp16", "-o", "second").code == 0
    assert Path("second/net_fp16.tflite").read_bytes() == cached_file.read_bytes() == expected
