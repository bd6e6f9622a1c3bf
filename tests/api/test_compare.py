from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import harness
from harness.command_result import CommandResult
from harness.errors import UserError
from harness.records.case import CaseKey
from harness.records.comparison import Comparison
from harness.reporting.comparisons import format_comparisons_markdown, show_comparisons
from harness.reporting.terminal.console import create_console
from tests.support.delegate import build_delegate, build_negating_model
from tests.support.models import build_conv_chain, build_linear_model, build_nan_output_model, write_model
from tests.support.ssh_servers import Sshd, find_free_port


@pytest.fixture(autouse=True)
def _model_files(tmp_path):
    write_model(tmp_path / "a.tflite", build_conv_chain(10, side=16))
    write_model(tmp_path / "b.tflite", build_conv_chain(30, side=16))


def test_a_slower_model_exits_1(boardbench):
    result = boardbench("compare", "a.tflite", "b.tflite", "--json")
    latency = result.json["comparisons"][0]
    assert (result.code, latency["metric"], latency["verdict"], latency["device"]) == (1, "latency", "worse", "local")
    assert latency["cause"].startswith("model")
    assert not Path("results").exists()


def test_a_faster_model_exits_0_and_fits_the_terminal(boardbench):
    result = boardbench("compare", "b.tflite", "a.tflite", "--threshold", "20")
    assert result.code == 0
    assert "1 case: 1 better" in result.out
    assert "threshold 20%" in result.out
    assert max(map(len, result.out.splitlines())) <= 80


def test_suite_thresholds_apply_on_each_device_and_an_unreachable_one_is_incomplete():
    with Sshd() as board:
        Path("devices.toml").write_text(
            f'[devices.up]\nhost = "{board.target}"\nruntime = "system"\n'
            f'[devices.down]\nhost = "127.0.0.1:{find_free_port()}"\n'
            '[devices.off]\nhost = "local"\ndisabled = "on loan"'
        )
        Path("s.toml").write_text(
            'devices = ["up", "down", "off"]\nthresholds = { latency_pct = 40 }\n[models.m]\nfiles = ["a.tflite"]'
        )
        result = harness.compare("s.toml", a="cores=all", b={"cores": "all"}, ssh_config=board.ssh_config)
    rows = {(row.key.device, row.metric): row for row in result.records["comparisons"]}
    assert (rows["up", "latency"].verdict, rows["up", "latency"].threshold_pct) == ("same", 40)
    assert rows["down", "status"].verdict == "inconclusive"
    assert result.exit_code == 3
    assert "on loan" in result.problems[0]


def test_wrong_outputs_are_never_better(tmp_path):
    write_model(tmp_path / "m.tflite", build_negating_model())
    Path("devices.toml").write_text(
        f'[devices.local.backends.npu]\nlibrary = "{build_delegate(tmp_path)}"\noptions = {{ mode = "garbage" }}'
    )
    result = harness.compare("m.tflite", a="backend=cpu", b="backend=npu")
    (row,) = result.records["comparisons"]
    assert (result.exit_code, row.metric, row.verdict) == (1, "status", "worse")
    assert "wrong output" in row.note


def test_outputs_that_turned_nan_are_never_better(tmp_path):
    write_model(tmp_path / "nan.tflite", build_nan_output_model())
    assert harness.compare("b.tflite", "nan.tflite").comparisons[["metric", "verdict"]].values.tolist() == [
        ["status", "worse"]
    ]


def test_no_comparison_exits_incomplete():
    result = harness.compare("a.tflite", b="backend=npu")
    assert (result.exit_code, result.records["comparisons"]) == (3, [])
    assert "no backend 'npu'" in result.problems[0]


@pytest.mark.parametrize("option", [{"threshold": 0}, {"threshold": float("nan")}, {"max_time": -1}])
def test_out_of_range_options_are_rejected(option):
    with pytest.raises(UserError, match=r"^--"):
        harness.compare("a.tflite", "b.tflite", **option)


def test_a_long_list_omits_unchanged_cases_and_escapes_user_text(capsys):
    rows = [Comparison(CaseKey("s", "pi", f"calm{n}", "fp32"), "latency", "same", 0.1, -0.2, 0.4) for n in range(9)]
    rows.append(Comparison(CaseKey("s", "pi", "[red]a|b", "fp32"), "status", "worse", note="<b>[/x]\x1b[2J"))
    show_comparisons(create_console(), CommandResult(comparisons=rows))
    output = capsys.readouterr().out
    assert "[red]a|b" in output
    assert "calm" not in output
    assert "\x1b" not in output
    lines = format_comparisons_markdown(rows).splitlines()
    assert lines[0] == "**10 cases: 1 worse, 9 same**"
    assert r"\[red\]a\|b" in lines[4]
    assert "<b>" not in lines[-1]


def test_an_accuracy_loss_fails_the_check_in_junit_and_markdown(boardbench):
    labels = np.arange(80) % 4
    np.savez("labelled.npz", inputs=255 * np.eye(4, dtype=np.float32)[labels], labels=labels)
    write_model(Path("a.tflite"), build_linear_model(np.eye(4)))
    write_model(Path("b.tflite"), build_linear_model(np.eye(4)[[1, 0, 2, 3]]))
    options = "--validation", "labelled.npz", "--scale", "1/255", "--junit", "out/j.xml", "--markdown", "out/c.md"
    result = boardbench("compare", "a.tflite", "b.tflite", "--threshold", "500", "--json", *options)
    (row,) = (row for row in result.json["comparisons"] if row["verdict"] == "worse")
    assert (result.code, row["metric"], row["before"], row["after"]) == (1, "top1", 100, 50)
    assert "top" in ElementTree.parse("out/j.xml").find(".//failure").text
    assert "-50" in Path("out/c.md").read_text()
    assert not Path("results").exists()

    np.savez("unlabelled.npz", inputs=np.eye(4, dtype=np.float32))
    row = harness.compare("a.tflite", "b.tflite", validation="unlabelled.npz", threshold=500).records["comparisons"][-1]
    assert (row.metric, row.verdict, "0.0 dB" in row.note) == ("output", "not_evaluated", True)


def test_a_note_names_its_metrics(capsys):
    key = CaseKey("suite", "board", "net", "fp32")
    notes = {"latency": "No verdict.", "load": "No verdict.", "memory": "Below the floor.", "size": None}
    rows = [Comparison(key, metric, "inconclusive", note=note) for metric, note in notes.items()]
    show_comparisons(create_console(), CommandResult(0, comparisons=rows))
    assert "latency, load: No verdict.\nmemory: Below the floor.\n" in capsys.readouterr().out
