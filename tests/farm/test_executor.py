"""Hooks, retries and shutdown, with agents on the local machine."""

import os
import threading
import time

import psutil
import pytest

from harness.config.device import Device
from harness.errors import DeviceError, LinkError, StoreError, UserError
from harness.farm import executor, hooks
from harness.farm.connection_options import ConnectionOptions, DeadlineExceededError, DeviceDisabledError
from harness.farm.executor import run_on_devices
from tests.support.recording_progress import RecordingProgress
from tests.support.ssh_servers import wait_until


@pytest.fixture
def device(tmp_path):
    """A factory of devices whose hooks append their names to a log."""

    def make_device(name="a", **settings):
        commands = {hook: f'echo {hook} >> "$BOARDBENCH_DEVICE.hooks"' for hook in ("before", "after", "recover")}
        defaults = {"host": "local", "hook_directory": tmp_path, "env": {"BOARDBENCH_LOCK_DIR": str(tmp_path / name)}}
        return Device(name=name, **defaults | commands | {"workdir": str(tmp_path / "work")} | settings)

    return make_device


@pytest.fixture
def read_hook_log(tmp_path):
    return lambda name="a": " ".join(file.read_text().split()) if (file := tmp_path / f"{name}.hooks").exists() else ""


def block_until_disconnected(session):
    while True:
        session.get_status()
        time.sleep(0.1)


def test_devices_work_concurrently_between_their_hooks(device, read_hook_log):
    barrier = threading.Barrier(2, timeout=60)

    def work(session):
        barrier.wait()
        assert session.get_status()["holder"]
        return read_hook_log(session.device.name)

    results = run_on_devices([device("b"), device("off", disabled="no fan"), device("a")], work, ConnectionOptions())
    assert list(results) == ["b", "off", "a"] and results["a"] == results["b"] == "before"
    assert isinstance(results["off"], DeviceDisabledError) and "no fan" in str(results["off"])
    assert (read_hook_log("a"), read_hook_log("off")) == ("before after", "")


def test_failed_before_hook_skips_the_work_and_the_after_hook(device, read_hook_log, monkeypatch):
    monkeypatch.setenv("PI", "pw")
    monkeypatch.setenv("PDU", "power-switch-login")
    monkeypatch.setenv("LAB_TOKEN", "t0ken-value")
    progress = RecordingProgress()
    before = 'echo "taken by $PDU"; printenv PI LAB_TOKEN; exit 7 # inline-secret'
    results = run_on_devices(
        [device(before=before, password_env="PI")], pytest.fail, ConnectionOptions(progress=progress)
    )
    assert str(results["a"]) == "its `before` command exited with 7"
    assert progress.lines[:-1] == ["a: before: taken by $PDU", "a: before: $PI", "a: before: $LAB_TOKEN"]
    assert read_hook_log() == ""


def test_failed_after_hook_keeps_the_result(device):
    progress = RecordingProgress()
    assert run_on_devices([device(after="exit 1")], lambda _: 42, ConnectionOptions(progress=progress)) == {"a": 42}
    assert progress.lines == ["a: its `after` command exited with 1"]


def test_hook_timeout_terminates_its_children(device, tmp_path, monkeypatch):
    monkeypatch.setattr(hooks, "HOOK_TIMEOUT_S", 1)
    results = run_on_devices([device(before="sleep 600 & echo $! > pid; wait")], pytest.fail, ConnectionOptions())
    assert "timed out after 1 s" in str(results["a"])
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: pid not in {p.pid for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"]}, "its end")


def test_reconnection_stops_after_max_disconnects(device, read_hook_log, monkeypatch):
    monkeypatch.setattr(executor, "MAX_DISCONNECTS", 3)

    def kill_agent(session):
        os.kill(session.get_status()["pid"], 9)
        session.get_status()

    result = run_on_devices([device()], kill_agent, ConnectionOptions())["a"]
    assert isinstance(result, LinkError) and "3 times" in str(result)
    assert read_hook_log() == "before recover recover after"


def test_permanent_error_is_not_retried(device, read_hook_log):
    assert (
        type(run_on_devices([device(python="/no/such/python")], pytest.fail, ConnectionOptions())["a"]) is DeviceError
    )
    assert read_hook_log() == "before after"


def test_refused_login_is_attempted_once_without_hooks(sshd):
    sshd.authorized_keys.write_text("")
    assert "login as" in str(
        run_on_devices([Device(name="a", host="board")], pytest.fail, ConnectionOptions(sshd.ssh_config))["a"]
    )
    wait_until(lambda: "authenticating user" in sshd.log.read_text(), "the server's log")
    assert sshd.log.read_text().count("authenticating user") == 1


def test_recover_hook_starts_an_offline_board(sshd, device, read_hook_log, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "INITIAL_CONNECT_TIMEOUT_S", 0)
    sshd.stop()
    power_switch = threading.Thread(
        target=lambda: (wait_until(lambda: "recover" in read_hook_log(), "recover"), sshd.start())
    )
    power_switch.start()
    results = run_on_devices([device(host=sshd.target)], lambda _: "measured", ConnectionOptions(sshd.ssh_config))
    power_switch.join()
    assert results == {"a": "measured"} and read_hook_log() == "before recover after"


def test_deadline_stops_work_and_hooks_and_keeps_finished_results(device, read_hook_log):
    devices = [device("quick"), device("slow"), device("queued", before="sleep 600")]
    options = ConnectionOptions(deadline=time.monotonic() + 6)
    results = run_on_devices(
        devices, lambda session: session.device.name == "quick" or block_until_disconnected(session), options
    )
    assert results["quick"] is True
    assert isinstance(results["slow"], DeadlineExceededError) and isinstance(results["queued"], DeadlineExceededError)
    assert (read_hook_log("slow"), read_hook_log("queued")) == ("before after", "after")


def test_nothing_starts_after_the_deadline(device, read_hook_log):
    assert isinstance(
        run_on_devices([device()], pytest.fail, ConnectionOptions(deadline=0))["a"], DeadlineExceededError
    )
    assert read_hook_log() == ""


def test_a_failure_of_the_host_stops_every_device(device, read_hook_log):
    barrier = threading.Barrier(2, timeout=60)

    def work(session):
        barrier.wait()
        if session.device.name == "a":
            raise StoreError("the disk is full")
        block_until_disconnected(session)

    with pytest.raises(StoreError):
        run_on_devices([device("a"), device("b")], work, ConnectionOptions())
    assert read_hook_log("a") == read_hook_log("b") == "before after"


@pytest.mark.parametrize("arguments", [{"ssh_config": "absent"}, {"wait_s": -1}, {"wait_s": float("nan")}])
def test_invalid_connection_options(arguments):
    with pytest.raises(UserError):
        ConnectionOptions(**arguments)
