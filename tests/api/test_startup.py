"""A short command must not import the libraries that take longer to import than it takes to run."""

import subprocess
import sys

import pytest

from harness.examples.synthetic_models import build_conv_chain

SLOW_IMPORTS = {"alembic", "pandas", "paramiko", "plotly", "scipy", "PIL", "harness.datasets.dataset"}


@pytest.mark.parametrize(
    ("arguments", "also_unneeded"),
    [
        (["run", "a.tflite", "--trials", "1", "--warmup", "1", "--runs", "5"], set()),
        (["compare", "a.tflite", "b.tflite"], {"sqlalchemy"}),
    ],
    ids=["run", "compare"],
)
def test_measuring_locally_imports_nothing_slow(tmp_path, arguments, also_unneeded):
    (tmp_path / "a.tflite").write_bytes(build_conv_chain(20, side=8))
    (tmp_path / "b.tflite").write_bytes(build_conv_chain(2, side=8))
    command = [sys.executable, "-X", "importtime", "-m", "harness", *arguments]
    stderr = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "harness.reporting.comparisons" in modules  # the command got as far as its output
    assert not modules & (SLOW_IMPORTS | also_unneeded)
