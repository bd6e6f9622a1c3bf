import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.devices.session import open_session
from harness.errors import DeviceError
from tests.support.sessions import create_local_device
from tests.support.ssh_servers import wait_until


@pytest.fixture
def other_session(tmp_path, listener):
    """The same board under another name, with another workdir."""
    with open_session(
        create_local_device(tmp_path, name="alias", workdir=str(tmp_path / "other")), progress=listener
    ) as alias:
        yield alias


def test_a_second_controller_names_the_holder_and_times_out(session, other_session, listener):
    assert other_session.get_status()["holder"] is None
    session.wait_for_lock(0)
    session.wait_for_lock(0)
    holder = other_session.get_status()["holder"]
    assert f"process {os.getpid()}, as local" in holder
    with pytest.raises(DeviceError, match=r"timed out after 0\.3 s") as raised:
        other_session.wait_for_lock(0.3)
    assert holder in str(raised.value)
    assert listener.lines == [f"waiting up to 0.3 s for {holder}"]


def test_a_waiting_controller_acquires_the_released_lock(session, other_session, listener):
    session.wait_for_lock(0)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(other_session.wait_for_lock, 100)
        wait_until(lambda: listener.lines, "the second session to wait")
        assert not waiting.done()
        session.close()
        waiting.result()
    assert "as alias" in other_session.get_status()["holder"]


def test_a_stopped_agent_with_no_controller_releases_the_lock(session, other_session):
    session.wait_for_lock(0)
    pid = session.get_status()["pid"]
    os.kill(pid, signal.SIGSTOP)
    os.kill(pid, signal.SIGHUP)  # stays pending, like the end of its connection
    other_session.wait_for_lock(100)
    assert "as alias" in other_session.get_status()["holder"]


def test_a_stale_lock_file_is_ignored(session, tmp_path):
    (tmp_path / "boardbench.lock").write_text('{"owner": "a ghost, whose name is the longer of the two", "pid": 1}' * 9)
    assert session.get_status()["holder"] is None
    session.wait_for_lock(0)
    assert "as local" in session.get_status()["holder"]


def test_every_user_of_the_board_can_take_the_lock(session, tmp_path):
    session.wait_for_lock(0)
    assert (tmp_path / "boardbench.lock").stat().st_mode & 0o777 == 0o666


def test_a_symlink_at_the_lock_path_is_not_followed(session, tmp_path):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "boardbench.lock").symlink_to(tmp_path / "notes")
    with pytest.raises(DeviceError, match=r"boardbench\.lock"):
        session.wait_for_lock(0)
    assert (tmp_path / "notes").read_text() == "mine"
