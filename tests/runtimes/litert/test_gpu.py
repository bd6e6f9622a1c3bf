"""The GPU backends on a software Vulkan driver. The models are tiny, since compiling shaders is slow."""

import sys
from contextlib import closing

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import harness
from device_agents import gpu_adapters
from device_agents.processes.errors import WorkerError
from device_agents.processes.pool import WorkerPool
from harness.blobs import Blob
from harness.devices.session import Session
from harness.runtimes.litert.gpu_profile import build_gpu_profile
from harness.runtimes.litert.graph_builder import GraphBuilder, serialize_model
from harness.runtimes.model_loading import parse_model
from harness.store import open_store
from tests.support import models
from tests.support.software_gpu import build_faulty_driver, get_lavapipe_manifest

QUICK = {"trials": 1, "warmup": 1, "runs": 5}


@pytest.fixture(autouse=True)
def _software_driver(monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", get_lavapipe_manifest())


def measure_model(directory, content, backends, **options):
    path = models.write_model(directory / "net.tflite", content)
    result = harness.run(path, backend=backends, **QUICK | {"allow_emulation": True} | options)
    return result, {row["backend"]: row for row in result.get_rows("cases")}


def test_fp16_arithmetic_breaks_an_unsafe_model_and_the_error_names_its_layers(tmp_path):
    result, cases = measure_model(tmp_path, models.build_fp16_unsafe_model(), ["gpu", "gpu-fp32"])
    assert (cases["gpu"]["status"], cases["gpu"]["arithmetic"]) == ("wrong_output", "fp16")
    assert "overflowing (overflow), underflowing (underflow)." in cases["gpu"]["error"]
    assert (cases["gpu-fp32"]["status"], cases["gpu-fp32"]["arithmetic"]) == ("ok", None)
    assert cases["gpu-fp32"]["output_error"] < 1e-5
    assert result.exit_code == 3


def test_the_error_names_a_layer_whose_activations_overflow(tmp_path):
    graph = GraphBuilder()
    hidden = graph.add_dense(graph.add_input("x", (1, 4)), "large", 1e3 * np.eye(4))
    hidden = graph.add_dense(hidden, "too_large", 1e3 * np.eye(4))
    content = serialize_model(graph.add_outputs(graph.add_dense(hidden, "scaled_down", 1e-3 * np.eye(4))))
    _, cases = measure_model(tmp_path, content, ["gpu"])
    assert "unsafe layers: too_large (overflow)." in cases["gpu"]["error"]


def test_a_case_records_its_adapter_and_placement_and_leaves_the_users_cache_alone(tmp_path, monkeypatch):
    user_cache = tmp_path / "user_cache"
    user_cache.mkdir()
    (user_cache / "entry").touch()
    monkeypatch.setenv("MESA_SHADER_CACHE_DIR", str(user_cache))
    (tmp_path / "devices.toml").write_text(f'[devices.local]\nworkdir = "{tmp_path}/board"\nruntime = "system"')
    result, cases = measure_model(tmp_path, models.build_embedding_model(), ["gpu"], profile=True)
    case = cases["gpu"]
    assert (case["status"], case["threads"], case["arithmetic"]) == ("ok", None, "fp16")
    assert "emulated" in case["flags"]
    assert case["accelerator"].startswith("llvmpipe")
    assert "Mesa 26.2" in case["driver"]
    assert (round(case["delegated_pct"]), case["partitions"], case["cpu_ops"]) == (67, 1, {"GATHER": 1})
    for column in "compile_ms", "load_ms", "first_ms", "input_transfer_ms", "output_transfer_ms":
        assert case[column] > 0
    assert [path.name for path in user_cache.iterdir()] == ["entry"]
    assert any(path.is_file() for path in (tmp_path / "board/boardbench-compiled").rglob("*"))
    with open_store(None) as store:
        placement = {row["op"]: row["delegated"] for row in store.read_rows("operators", run=result.id)}
    assert placement == {"GATHER": False, "CAST": True, "MUL": True}


def test_interleaved_cases_compile_from_scratch_and_their_trials_find_the_cache_warm(tmp_path, monkeypatch):
    (tmp_path / "devices.toml").write_text(f'[devices.local]\nworkdir = "{tmp_path}/board"\nruntime = "system"')
    snapshots, run_inspection = [], Session.run_inspection

    def inspect_and_list_cache(*arguments):
        result = run_inspection(*arguments)
        snapshots.append({path for path in (tmp_path / "board/boardbench-compiled").rglob("*") if path.is_file()})
        return result

    monkeypatch.setattr(Session, "run_inspection", inspect_and_list_cache)
    result, _ = measure_model(tmp_path, models.build_tiny_model(), ["gpu", "gpu-fp32"])
    first, second, before_trials = snapshots
    assert list(result.cases.status) == ["ok", "ok"]
    # Mesa writes entries in a background thread, so a worker that exits may lose its last ones.
    assert len((first - second) & before_trials) > len(first - second) / 2
    assert len(second & before_trials) > len(second) / 2


def test_inputs_and_outputs_follow_the_signature_and_dynamic_inputs_are_resized(tmp_path):
    graph = GraphBuilder()
    z, a = graph.add_input("z", (-1, 4)), graph.add_input("a", (1, 4))
    difference = graph.add_operator("SUB", [z, a], "y", (-1, 4), options=schema.SubOptionsT())
    content = serialize_model(graph.add_outputs(difference, graph.add_operator("ABS", [a], "b", (1, 4))))
    _, cases = measure_model(tmp_path, content, ["gpu-fp32"], shape="z=3x4")
    assert (cases["gpu-fp32"]["status"], cases["gpu-fp32"]["output_error"]) == ("ok", 0)


@pytest.mark.parametrize(
    ("build_model", "error"),
    [(models.build_string_input_model, "took no operator"), (models.build_stateful_model, "variable tensors")],
)
def test_a_model_that_cannot_use_the_gpu_gets_no_cpu_time(tmp_path, build_model, error):
    _, cases = measure_model(tmp_path, build_model(), ["gpu"])
    assert (cases["gpu"]["status"], cases["gpu"]["p50_ms"]) == ("failed", None)
    assert error in cases["gpu"]["error"]


def test_a_software_adapter_needs_allow_emulation(tmp_path):
    result, cases = measure_model(tmp_path, models.build_tiny_model(), ["gpu"], allow_emulation=False)
    assert (cases["gpu"]["status"], result.exit_code) == ("skipped", 0)
    assert all(text in cases["gpu"]["error"] for text in ("llvmpipe", "mesa-vulkan-drivers", "--allow-emulation"))


def test_a_device_without_an_adapter_skips_the_backend(tmp_path, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "missing.json"))
    _, cases = measure_model(tmp_path, models.build_tiny_model(), ["gpu"])
    assert cases["gpu"]["status"] == "skipped"
    assert "no Vulkan adapter. Install libvulkan1" in cases["gpu"]["error"]


def test_a_crashing_driver_fails_only_the_gpu_case(tmp_path, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", build_faulty_driver(tmp_path, "abort()"))
    _, cases = measure_model(tmp_path, models.build_tiny_model(), ["gpu", "cpu"])
    assert (cases["gpu"]["status"], cases["cpu"]["status"]) == ("failed", "ok")
    assert "the Vulkan driver failed to list its adapters: the process crashed" in cases["gpu"]["error"]


def test_a_hanging_driver_times_out(tmp_path, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", build_faulty_driver(tmp_path, "pause()"))
    monkeypatch.setattr(gpu_adapters, "_TIMEOUT_S", 0.5)
    with closing(WorkerPool()) as workers, pytest.raises(WorkerError, match="hung"):
        gpu_adapters.list_gpu_adapters(workers, sys.executable)


def test_devices_lists_the_adapter(boardbench):
    assert "local: gpu is llvmpipe" in boardbench("devices").out


def test_an_emulated_case_counts_for_accuracy_but_is_not_recommended_or_timed_by_the_gate(tmp_path, boardbench):
    weights = np.eye(4) + 0.1
    models.write_model(tmp_path / "net.tflite", models.build_linear_model(weights))
    np.savez(
        tmp_path / "data.npz", inputs=np.tile(np.eye(4, dtype=np.float32), (2, 1)), labels=[0, 1, 2, 3, 0, 1, 3, 2]
    )
    (tmp_path / "suite.toml").write_text(
        'backends = ["gpu"]\n[models.net]\nfiles = "net.tflite"\nvalidation = "data.npz"'
    )
    options = {"allow_emulation": True, "branch": "main", **QUICK}
    first = harness.run("suite.toml", sustain=1, **options)
    [case] = first.get_rows("cases")
    assert case["top1"] == 75
    assert case["details"]["sustain"]["inferences"] > 0
    assert [row["variant"] for row in first.get_rows("recommendations")] == [None]

    second = harness.run("suite.toml", check=True, **options)
    verdicts = {row["metric"]: row["verdict"] for row in second.get_rows("comparisons")}
    assert (verdicts["latency"], verdicts["top1"], second.exit_code) == ("not_evaluated", "same", 0)


def test_kernels_are_attributed_only_where_their_count_matches_the_operators():
    graph = GraphBuilder()
    current = graph.add_conv(graph.add_input("x", (1, 4, 4, 4)), "first", np.ones((4, 1, 1, 4)))
    current = graph.add_conv(
        graph.add_operator("TANH", [current], "fused", (1, 4, 4, 4)), "second", np.ones((4, 3, 3, 4))
    )
    current = graph.add_operator("ABS", [graph.add_operator("ABS", [current], "a", (1, 4, 4, 4))], "b", (1, 4, 4, 4))
    operators = parse_model(Blob(serialize_model(graph.add_outputs(current))), "net").get_operators(0)
    kernels = {"convolution1x1(conv_generic) -> tanh": 1, "convolution3x3(conv_generic)": 6, "abs -> abs": 3}
    rows = build_gpu_profile(
        "board", operators, [{"name": name, "node": None, "ms": ms} for name, ms in kernels.items()]
    )
    assert [(row.name, row.share_pct) for row in rows] == [
        *(("first", 10), ("fused", 0), ("second", 60), ("a", 0), ("b", 0)),
        ("GPU abs -> abs #1", 30),
    ]
