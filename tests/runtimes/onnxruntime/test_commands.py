"""The commands on ONNX models, on the CPU execution provider."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

import harness
from harness.errors import UserError
from harness.measurement.planning.plan import make_plan
from tests.support import models as tflite_models
from tests.support import onnx_models as models
from tests.support.arm import get_arm_python
from tests.support.onnx_models import create_node, write_model

QUICK = {"trials": 1, "warmup": 1, "runs": 3}
WEIGHTS = models.generate_weights(10, 64)


def write_mixed_suite(settings=""):
    """Write a model whose TFLite file is FP32, and whose ONNX files are a copy of it and another classifier."""
    tflite_models.write_model(Path("m.tflite"), tflite_models.build_linear_model(WEIGHTS))
    write_model("m.onnx", models.build_linear_model(WEIGHTS), "m.data")
    Path("suite.toml").write_text(f'[models.m]\nfiles = ["m.onnx", "m.tflite"]\n{settings}')


def test_the_recommendation_chooses_among_both_formats():
    write_mixed_suite()
    write_model("other.onnx", models.build_linear_model(WEIGHTS[::-1]))
    inputs = np.random.default_rng(0).normal(size=(400, 64)).astype(np.float32)
    np.savez("data.npz", x=inputs, labels=(inputs @ WEIGHTS.T).argmax(1))
    files = '{ fp32 = "m.tflite", copy = "m.onnx", other = "other.onnx" }'
    Path("suite.toml").write_text(
        f'[models.m]\nfiles = {files}\nvalidation = "data.npz"\nbudget = {{ top1_loss = 2 }}\n'
        '[[exclude]]\nvariant = "fp32"'
    )
    run = harness.run("suite.toml", runtime="onnxruntime==1.32.0", **QUICK)
    cases = {case["variant"]: case for case in run.get_rows("cases")}
    assert {(case["status"], case["runtime"]) for case in cases.values()} == {("ok", "onnxruntime==1.32.0")}
    assert (cases["copy"]["top1_loss"], cases["copy"]["output_error"]) == (0, 0)
    assert cases["other"]["top1_loss"] > 90
    assert [row["variant"] for row in run.get_rows("recommendations")] == ["copy"]


def test_adding_an_onnx_file_and_runtime_keeps_the_existing_case_ids():
    write_mixed_suite('runtime = ["ai-edge-litert==2.5.1", "onnxruntime==1.32.0", "onnxruntime==1.31.0"]')
    tflite, *others = make_plan(["suite.toml"]).cases
    assert [(case.key.variant, case.key.runtime_choice, case.fp32.key) for case in others] == [
        ("onnx-fp32", f"onnxruntime=={version}", tflite.key) for version in ("1.32.0", "1.31.0")
    ]
    Path("suite.toml").write_text('[models.m]\nfiles = ["m.tflite"]\nruntime = "ai-edge-litert==2.5.1"')
    assert [case.key.id for case in make_plan(["suite.toml"]).cases] == [tflite.key.id]
    with pytest.raises(UserError, match=r"--runtime onnxruntime==1\.32\.0 cannot run any"):
        make_plan(["suite.toml"], runtime="onnxruntime==1.32.0")


def test_check_measures_a_stored_model_with_external_data_again():
    Path("suite.toml").write_text('[models.m]\nfiles = ["m.onnx"]')
    write_model("m.onnx", models.build_conv_chain([3, 3, 3]), "first.data")
    harness.run("suite.toml", **QUICK)
    Path("first.data").unlink()
    write_model("m.onnx", models.build_conv_chain([3, 11, 3]), "second.data")
    harness.run("suite.toml", **QUICK)
    check = harness.check()
    assert ("latency", "worse") in [(row["metric"], row["verdict"]) for row in check.get_rows("comparisons")]


@pytest.mark.parametrize(("named", "expected"), [(True, "conv_1"), (False, "c1")])
def test_profile_names_the_layer_that_regressed(named, expected):
    before = write_model("before.onnx", models.build_conv_chain([3, 3, 3], named=named))
    after = write_model("after.onnx", models.build_conv_chain([3, 11, 3], named=named))
    largest, *_ = harness.profile(before, after).get_rows("operators")
    assert (largest["name"], largest["op"], largest["shapes"]) == (
        expected,
        "Conv",
        "?x16x16x16, 16x16x11x11 -> ?x16x16x16",
    )


def test_the_profile_of_an_fp16_variant_names_its_nodes():
    harness.quantize(write_model("m.onnx", models.build_conv_chain([3, 3, 3])), to="fp16")
    rows = harness.profile("m_fp16.onnx").get_rows("operators")
    assert [row["name"] for row in rows if "Conv" in row["op"]] == ["conv_0", "conv_1", "conv_2"]


def test_the_profile_of_a_loop_has_only_the_nodes_of_the_main_graph():
    scalars = {"index": (TensorProto.INT64, []), "condition": (TensorProto.BOOL, [])}
    body = models.build_model(
        [create_node("Identity", ["condition"], "next_condition"), create_node("Tanh", ["value"], "next_value")],
        {**scalars, "value": [1, 4096]},
        {"next_condition": scalars["condition"], "next_value": [1, 4096]},
    )
    nodes = [
        create_node("Relu", ["x"], "start", "relu"),
        helper.make_node("Loop", ["count", "", "start"], ["y"], "loop", body=body.graph),
    ]
    path = write_model("loop.onnx", models.build_model(nodes, {"x": [1, 4096]}, {"y": [1, 4096]}, {"count": 50}))
    assert [row["name"] for row in harness.profile(path).get_rows("operators")] == ["relu", "loop"]


def test_derived_variants_of_a_masked_token_model_match_fp32():
    generator = np.random.default_rng(0)
    mask = (np.arange(12) < generator.integers(4, 13, (32, 1))).astype(np.int64)
    np.savez("data.npz", ids=generator.integers(0, 200, (32, 12)), mask=mask)
    write_model("m.onnx", models.build_token_model(row_count=200), "m.data")
    data = 'calibration = "data.npz"\nvalidation = "data.npz"'
    Path("suite.toml").write_text(f'[models.m]\nfiles = ["m.onnx"]\nderive = ["fp16", "dynamic", "int8"]\n{data}')
    _, *cases = harness.run("suite.toml", **QUICK).get_rows("cases")
    assert [(case["file"], case["precision"], case["status"]) for case in cases] == [
        (f"m_{precision}.onnx", precision, "ok") for precision in ("fp16", "dynamic", "int8")
    ]
    assert min(case["sqnr_db"] for case in cases) > 20


def test_mixed_needs_a_list_of_layers_and_audit_is_unsupported():
    path = write_model("m.onnx", models.build_conv_chain([3, 3], side=4))
    np.savez("data.npz", x=models.generate_weights(8, 16, 4, 4))
    with pytest.raises(UserError, match="cannot be audited"):
        harness.audit(path)
    with pytest.raises(UserError, match="--keep-fp32"):
        harness.quantize(path, to="mixed", calibration="data.npz")
    [row] = harness.quantize(path, to="mixed", calibration="data.npz", keep_fp32="conv_0").get_rows("variants")
    assert (row["precision"], row["kept_fp32"]) == ("mixed", ["conv_0"])


@pytest.mark.parametrize(
    ("node", "opset", "cause"),
    [
        (create_node("Mystery", ["x"], "y", domain="custom"), 17, "needs the custom operator custom:Mystery"),
        (create_node("Relu", ["x"], "y"), 99, "onnxruntime==1.32.0 lacks opset 99"),
    ],
)
def test_a_model_that_the_runtime_rejects_fails_with_the_cause(node, opset, cause):
    model = models.build_model([node], {"x": [1, 4]}, {"y": [1, 4]}, opset=opset)
    model.opset_import.append(helper.make_opsetid("custom", 1))
    [case] = harness.run(write_model("m.onnx", model), **QUICK).get_rows("cases")
    assert case["status"] == "failed"
    assert cause in case["error"]


def test_an_aarch64_board_runs_on_the_cpu_and_lacks_the_npu():
    write_model("m.onnx", models.build_conv_chain([3], side=4), "m.data")
    device = f'host = "local"\npython = "{get_arm_python()}"\nworkdir = "workdir"\nruntime = "tflite-runtime==2.14.0"'
    Path("devices.toml").write_text(f"[devices.pi]\n{device}")
    cpu, npu = harness.run("m.onnx", on="pi", backend="cpu,npu", **QUICK).get_rows("cases")
    assert (cpu["status"], cpu["runtime"], cpu["facts"]["arch"]) == ("ok", "onnxruntime==1.32.0", "aarch64")
    assert cpu["output_error"] < 1e-5
    assert (npu["status"], npu["error"]) == ("skipped", "npu needs libcdsprpc.so, which this device lacks")


def test_telemetry_is_disabled_before_the_import():
    Path("onnxruntime.py").write_text("import os\nprint(os.environ.get('ORT_DISABLE_TELEMETRY'))\nraise SystemExit")
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0", "PYTHONPATH": str(Path(harness.__file__).parents[1])}
    command = [sys.executable, "-c", "import device_agents.runtimes.onnxruntime.session"]
    assert subprocess.check_output(command, env=environment, text=True) == "1\n"


def test_a_tflite_model_installs_nothing_for_onnx(tmp_path, boardbench):
    path = tflite_models.write_model(tmp_path / "m.tflite", tflite_models.build_tiny_model())
    result = boardbench("run", path, "--trials", 1, "--runs", 3, env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
    assert result.code == 0
    assert not list(tmp_path.rglob("onnx*"))
