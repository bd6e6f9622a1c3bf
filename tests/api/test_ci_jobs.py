"""A CI job whose run does not start must not publish an earlier run's results."""

from pathlib import Path

import pytest

import harness
from harness.errors import UserError
from tests.support.models import build_tiny_model


@pytest.fixture(autouse=True)
def _earlier_run(_isolated_working_directory):
    Path("net.tflite").write_bytes(build_tiny_model())
    harness.run("net.tflite", check=True, markdown="summary.md", trials=1, warmup=1, runs=5)
    assert "Passed" in Path("summary.md").read_text()


def test_an_empty_run_id_does_not_select_the_latest_run(boardbench):
    for command in ["report"], ["export", "-o", "cases.csv"], ["check"], ["check", "--baseline"], ["accept"]:
        result = boardbench(*command, "")
        assert (result.code, "The run id is empty" in result.err) == (2, True), command


@pytest.mark.parametrize(("command", "arguments"), [("run", {"check": True}), ("check", {})])
def test_a_usage_error_replaces_the_earlier_verdicts(command, arguments):
    with pytest.raises(UserError, match="missing"):
        getattr(harness, command)("missing.tflite", markdown="summary.md", **arguments)
    assert "stopped before it had any verdict" in Path("summary.md").read_text()
