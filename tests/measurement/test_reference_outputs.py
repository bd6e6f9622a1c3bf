import shutil

import numpy as np
import pytest

from harness.measurement import reference_outputs
from tests.support.models import build_tiny_model


@pytest.fixture
def compute_outputs(tmp_path, monkeypatch):
    """A function that returns the outputs as a new command would get them, and whether it ran the model."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    calls, run_on_host = [], reference_outputs._run_on_host
    monkeypatch.setattr(reference_outputs, "_run_on_host", lambda workload: calls.append(1) or run_on_host(workload))

    def compute_in_new_command(planned_case):
        calls.clear()
        reference_outputs._load_outputs.cache_clear()
        return np.array(reference_outputs.compute_reference_outputs(planned_case.workload)), bool(calls)

    return compute_in_new_command


def test_outputs_are_reused_only_for_the_same_model_inputs_and_runtime(compute_outputs, planned, monkeypatch):
    expected, has_run = compute_outputs(case := planned(build_tiny_model(0)))
    cached, has_run_again = compute_outputs(case)
    assert (has_run, has_run_again, np.array_equal(cached, expected)) == (True, False, True)
    for other in planned(build_tiny_model(1)), planned(build_tiny_model(0), range="5,6"):
        assert not np.array_equal(compute_outputs(other)[0], expected)
    monkeypatch.setattr(reference_outputs, "_describe_host_runtime", lambda _: ["upgraded"])
    assert compute_outputs(case)[1]


def test_a_corrupt_or_unwritable_cache_gives_the_same_outputs(compute_outputs, planned, tmp_path):
    expected, _ = compute_outputs(case := planned(build_tiny_model()))
    [file] = (tmp_path / "cache").rglob("outputs")
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    assert np.array_equal(compute_outputs(case)[0], expected)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("not a directory")
    assert np.array_equal(compute_outputs(case)[0], expected)
