"""Boards without a usable Python, over a real sshd."""

import dataclasses
import io
import json
import os
import platform
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

import harness
from harness.config.device import Device
from harness.devices.provisioning.device_shell import DeviceShell
from harness.devices.provisioning.managed_python import list_managed_pythons
from harness.devices.session import open_session
from harness.errors import CaseError, DeviceError
from harness.examples.synthetic_models import build_demo_model
from harness.transports import open_transport
from tests.support.minimal_boards import BareSshd, BusyBoxSshd
from tests.support.pythons import find_python
from tests.support.sessions import create_local_device, open_local_session
from tests.support.ssh_servers import Sshd

NEWEST_RUNTIME = "ai-edge-litert==2.5.1"
MAX_INTERPRETER_BYTES = 40e6


def open_board_session(board, **settings):
    return open_session(Device(name="board", host="board", **settings), ssh_config=board.ssh_config)


def measure_model(board):
    Path("demo.tflite").write_bytes(build_demo_model())
    run = harness.run("demo.tflite", on="board", ssh_config=board.ssh_config, trials=1, warmup=1, runs=3)
    [case] = run.get_rows("cases")
    # `ok` also means that the outputs match the host's.
    assert (case["status"], case["error"], case["runtime"]) == ("ok", None, NEWEST_RUNTIME)
    return case


def list_managed_directories(board):
    return list(board.workdir.glob("python-*"))


def patch_system_probe(monkeypatch, **changes):
    probe_system = DeviceShell.system.func
    monkeypatch.setattr(
        DeviceShell, "system", property(lambda shell: dataclasses.replace(probe_system(shell), **changes))
    )


def test_a_board_with_no_python_gets_one_once():
    with BareSshd(LogLevel="VERBOSE") as board:
        (board.bin / "uname").unlink()
        with open_board_session(board) as session:
            assert 0 < session.sent_bytes <= MAX_INTERPRETER_BYTES
        assert measure_model(board)["facts"]["python"].startswith("3.14.")
        [directory] = list_managed_directories(board)
        assert not (directory / "glibc").exists()

        session_count = board.log.read_text().count("Starting session")
        with open_board_session(board) as session:
            session.get_environment()
            assert session.sent_bytes == 0
            assert session.runtimes.find_problem(run_smoke_test=True) is None
        assert board.log.read_text().count("Starting session") - session_count == 1


def test_a_board_with_only_python_3_15_gets_a_managed_python():
    with BareSshd(find_python("3.15")) as board, open_board_session(board) as session:
        assert session.facts["python"].startswith("3.14.")
        assert session.get_environment().runtime == NEWEST_RUNTIME
        assert len(list_managed_directories(board)) == 1


def test_another_interpreter_on_the_path_is_selected_and_stays_selected():
    with BareSshd(find_python("3.15")) as board:
        board.add_program("python3.9", f'exec {find_python("3.9")} "$@"')
        with open_board_session(board) as session:
            assert (session.facts["python"][:4], session.sent_bytes) == ("3.9.", 0)
        board.add_program("python3", f'exec {sys.executable} "$@"')
        with open_board_session(board) as session:
            assert session.facts["python"].startswith("3.9.")
        (board.bin / "python3.9").unlink()
        with open_board_session(board) as session:
            assert session.facts["python"] == platform.python_version()


def test_an_incomplete_standard_library_is_not_used(tmp_path):
    archive = list_managed_pythons(platform.machine(), (2, 36))[0].archive.load_blob()
    with tarfile.open(fileobj=io.BytesIO(archive.data)) as file:
        file.extractall(tmp_path / "vendor")
    for pattern in ("statistics.py", "lib-dynload/resource.*"):
        [module] = tmp_path.glob(f"vendor/lib/python3.14/{pattern}")
        module.unlink()
    with BareSshd(tmp_path / "vendor/python") as board:
        measure_model(board)
        assert len(list_managed_directories(board)) == 1
        Path("devices.toml").write_text('[devices.board]\nhost = "board"\npython = "python3"')
        [row] = harness.list_devices(ssh_config=board.ssh_config).get_rows("devices")
    assert row["status"] != "ok"
    assert "resource" in row["error"] or "statistics" in row["error"]


@pytest.mark.parametrize(("architecture", "arch", "glibc"), [("amd64", "x86_64", "2.34"), ("arm64", "aarch64", "2.39")])
def test_a_busybox_root_file_system_gets_python_and_glibc(architecture, arch, glibc):
    with BusyBoxSshd(architecture) as board:
        with open_board_session(board) as session:
            assert 0 < session.sent_bytes <= MAX_INTERPRETER_BYTES
        case = measure_model(board)
    assert (case["facts"]["arch"], case["facts"]["glibc"]) == (arch, glibc)


def test_a_board_whose_glibc_is_too_old_gets_one(tmp_path, monkeypatch):
    patch_system_probe(monkeypatch, glibc=(2, 27))
    with open_local_session(tmp_path, python="managed"):
        assert list(tmp_path.glob("workdir/python-*/glibc/libc.so.6"))


def test_the_shell_finds_the_glibc_version(tmp_path):
    device = create_local_device(tmp_path)
    with open_transport(device) as transport:
        assert DeviceShell(transport, device).system.glibc == tuple(map(int, platform.libc_ver()[1].split(".")))


def test_a_corrupt_or_cleaned_managed_python_is_installed_again(tmp_path):
    def open_and_count_bytes():
        with open_local_session(tmp_path, python="managed", workdir=str(tmp_path / "my böard's $(dir)")) as session:
            return session.sent_bytes

    size = open_and_count_bytes()
    [directory] = tmp_path.glob("*/python-*")
    # The agent starts without the first file, and not without the second.
    for path in (directory / "lib/python3.14/statistics.py", directory / "bin/python3.14"):
        content = path.read_bytes()
        path.write_bytes(content[:1000])
        assert open_and_count_bytes() == size > 0
        assert path.read_bytes() == content
    assert open_and_count_bytes() == 0
    with open_local_session(tmp_path, python="managed", workdir=str(directory.parent)) as session:
        session.clean_cache()
    assert not directory.parent.exists()


def test_a_default_runtime_survives_an_upgrade_of_the_boards_python():
    with BareSshd(find_python("3.15")) as board:
        board.workdir.mkdir(parents=True)
        (board.workdir / "boardbench-state.json").write_text(json.dumps({"runtime": "tflite-runtime==2.14.0"}))
        with open_board_session(board) as session:
            environment = session.get_environment()
            assert (environment.runtime, environment.fact_overrides["python"]) == ("tflite-runtime==2.14.0", "3.11")
        board.add_program("python3.9", f'exec {find_python("3.9")} "$@"')
        with open_board_session(board) as session:
            assert (session.get_environment().launch, session.sent_bytes) == (environment.launch, 0)


def test_an_old_tflite_runtime_gets_a_managed_python_3_9(tmp_path):
    with open_local_session(tmp_path, python="managed") as session:
        environment = session.get_environment("tflite-runtime==2.11.0")
    assert (environment.runtime, environment.fact_overrides["python"]) == ("tflite-runtime==2.11.0", "3.9")


def test_an_offline_host_provisions_a_bare_board_from_a_downloaded_directory(tmp_path, monkeypatch, boardbench):
    assert boardbench("provision", "--download", "offline", "--arch", platform.machine()).code == 0
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("BOARDBENCH_CONDA_CHANNEL", (tmp_path / "no-channel").as_uri())
    with BareSshd() as board:
        with pytest.raises(DeviceError, match=r"cannot download Python 3\.14.*provision --download"):
            open_board_session(board)
        with pytest.raises(DeviceError, match=r"has no managed Python.*provision --download"):
            open_board_session(board, wheels=board.home)
        for wheel in list((tmp_path / "offline").glob("*.whl")):
            wheel.with_name(f"._{wheel.name}").write_text("the metadata that macOS adds")
        shutil.copytree(tmp_path / "offline", damaged := tmp_path / "damaged")
        for archive in damaged.glob("*.tar"):
            os.truncate(archive, archive.stat().st_size // 2)
        with pytest.raises(DeviceError, match=r"damaged/cpython-3\.14-.*tar is truncated.*provision --download"):
            open_board_session(board, wheels=damaged)
        with open_board_session(board, wheels=tmp_path / "offline") as session:
            environment = session.get_environment()
        assert (environment.runtime, environment.source) == (NEWEST_RUNTIME, "wheels")
        assert list(board.workdir.glob("packages-*/psutil"))


def test_an_offline_directory_without_its_python_is_named():
    Path(f"ai_edge_litert-2.5.1-cp314-cp314-manylinux_2_27_{platform.machine()}.whl").touch()
    with (
        Sshd(python=find_python("3.9")) as board,
        open_board_session(board, wheels=Path.cwd()) as session,
        pytest.raises(CaseError, match=r"Python 3\.9.*need cpython-3\.14-.*tar, which it lacks"),
    ):
        session.get_environment()


@pytest.mark.parametrize(
    ("mount_options", "message"), [("noexec", r"does not allow execution \(noexec\)"), ("size=4m", "No space left")]
)
def test_a_workdir_that_cannot_hold_an_interpreter_is_named(mount_options, message):
    with BareSshd(workdir_mount=mount_options) as board, pytest.raises(DeviceError, match=message):
        open_board_session(board)


def test_a_32_bit_board_without_python_is_told_what_it_needs(monkeypatch):
    patch_system_probe(monkeypatch, is_armv7=True)
    with BareSshd() as board, pytest.raises(DeviceError, match=r"needs Python 3\.9 to 3\.11.*64-bit OS"):
        open_board_session(board)


@pytest.mark.parametrize("python", [None, "python3"])
@pytest.mark.parametrize(
    ("stderr", "message"),
    [
        ("Password change required but no TTY available.", "Password change required.*Log in once with `ssh`"),
        ("This account is locked.", "exit code 1.*This account is locked"),
    ],
)
def test_a_failed_login_reports_the_boards_standard_error(python, stderr, message):
    with BareSshd(ForceCommand=f"echo {stderr} >&2; exit 1") as board:
        with pytest.raises(DeviceError, match=message) as raised:
            open_board_session(board, python=python)
        assert type(raised.value) is DeviceError
