"""One `boardbench run` on a farm where each board has a different fault."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.farm.workspace import MODELS, FaultyBoard, Workspace
from tests.support.relay import Relay
from tests.support.ssh_servers import Dropbear, require_program, wait_until

RELAYED = ("cut-upload", "silent-upload", "cut-trial", "silent-trial")
PAUSED = ("cut-trial", "silent-trial", "rebooted", "frozen", "agent-killed", "out-of-memory", "powered-off")

# Sets the wall clock of each process that loads it back by nine years. The kernel's clock is unchanged, so absolute
# deadlines are shifted forward again: in a CPython built without sem_clockwait, every timed wait would otherwise
# expire immediately, which no real board does.
WRONG_CLOCK_SOURCE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#define OFFSET_S (9 * 365 * 86400)
int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec -= OFFSET_S;
    return failed;
}
int sem_timedwait(sem_t *semaphore, const struct timespec *deadline) {
    struct timespec shifted = {deadline->tv_sec + OFFSET_S, deadline->tv_nsec};
    return ((typeof(sem_timedwait) *)dlsym(RTLD_NEXT, "sem_timedwait"))(semaphore, &shifted);
}
"""


def inject_fault(name, board):
    worker = board.wait_until_paused()
    agent = worker.parent().parent()
    match name:
        case "cut-trial":
            board.relay.close_connections()
        case "silent-trial":
            board.relay.drop_traffic()
        case "frozen":
            agent.suspend()
        case "agent-killed":
            agent.kill()
        case "out-of-memory":
            worker.kill()  # as the kernel does
        case "powered-off":
            board.stop()
        case "rebooted":
            board.stop()
            connections = board.relay.connections
            wait_until(lambda: board.relay.connections > connections + 1, "two attempts to reconnect")
            board.start()


@pytest.fixture(scope="module")
def farm_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("farm")
    clock = directory / "clock.so"
    subprocess.run(
        [require_program("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", clock],
        input=WRONG_CLOCK_SOURCE.encode(),
        check=True,
    )
    boards = {
        name: FaultyBoard(pause=name in PAUSED)
        for name in (*RELAYED[:2], *PAUSED, "verbose-login", "refused", "locked-out")
    }
    boards |= {"full": FaultyBoard(mount="size=2m"), "read-only": FaultyBoard(mount="ro"), "busybox": Dropbear()}
    boards["wrong-clock"] = FaultyBoard(env={"LD_PRELOAD": str(clock)})
    with contextlib.ExitStack() as stack:
        for board in boards.values():
            stack.enter_context(board)
        for name in (*RELAYED, "rebooted"):
            boards[name].relay = stack.enter_context(Relay(boards[name].port))
        boards["cut-upload"].relay.schedule_fault(1_500_000, boards["cut-upload"].relay.close_connections)
        boards["silent-upload"].relay.schedule_fault(1_500_000, boards["silent-upload"].relay.drop_traffic)
        boards["refused"].stop()
        boards["locked-out"].authorized_keys.write_text("")
        (boards["verbose-login"].home / ".bashrc").write_text(
            "touch ~/sourced; seq 20000; printf 'Welcome \\377'; echo warning >&2\n"
        )
        workspace = Workspace(directory, boards)
        inventory = directory / "devices.toml"
        inventory.write_text(
            inventory.read_text().replace("[devices.powered-off]", "[devices.powered-off]\nreconnect_s = 1")
        )

        run = workspace.start_run()
        stack.callback(run.process.kill)
        with ThreadPoolExecutor(len(PAUSED)) as pool:
            list(pool.map(lambda name: inject_fault(name, boards[name]), PAUSED))
        exit_code = run.wait()
        yield SimpleNamespace(workspace=workspace, boards=boards, exit_code=exit_code, log=run.log, json=run.json)


def read_statuses(farm_run, name):
    cases = farm_run.workspace.read_cases(name)
    return [cases[model].status for model in MODELS]


def test_run_reports_every_case_and_runs_each_hook_once(farm_run):
    assert farm_run.exit_code == 3 and len(farm_run.json["cases"]) == len(farm_run.boards) * len(MODELS)
    assert all(farm_run.workspace.read_hook_log(name) == ["before", "after"] for name in farm_run.boards)


@pytest.mark.parametrize("name", [*RELAYED, "rebooted", "frozen", "agent-killed"])
def test_transient_fault_loses_no_case(farm_run, name):
    assert read_statuses(farm_run, name) == ["ok"] * 3
    assert farm_run.log.count(f" {name}: connection lost") == 1
    # The interrupted case restarts, and the finished one is not repeated.
    assert len(farm_run.boards[name].read_trial_pids()) == (8 if name in PAUSED else 6)


@pytest.mark.parametrize("name", ["silent-upload", "silent-trial", "frozen"])
def test_heartbeat_timeout_is_detected(farm_run, name):
    assert f" {name}: connection lost: heartbeat timeout: no data received for 15 s" in farm_run.log


@pytest.mark.parametrize("name", ["cut-upload", "silent-upload"])
def test_partial_upload_is_discarded(farm_run, name):
    board = farm_run.boards[name]
    assert not list(board.workdir.glob("*.partial*"))
    uploaded_file = board.workdir / f"file-{farm_run.workspace.read_cases(name)['second'].model_hash}"
    assert uploaded_file.read_bytes() == farm_run.workspace.files["second"].read_bytes()


@pytest.mark.parametrize(
    ("name", "finished_count", "reason"),
    [
        ("refused", 0, "connection refused"),
        ("locked-out", 0, "login as"),
        ("read-only", 0, "Read-only file system"),
        ("full", 1, "No space left"),
        ("powered-off", 1, "connection refused"),
    ],
)
def test_permanent_fault_is_reported_and_keeps_finished_cases(farm_run, name, finished_count, reason):
    assert read_statuses(farm_run, name) == ["ok"] * finished_count + ["unreachable"] * (3 - finished_count)
    assert reason in farm_run.workspace.read_cases(name)["third"].error


def test_failed_login_is_attempted_once_on_each_side_of_the_before_hook(farm_run):
    assert farm_run.boards["locked-out"].log.read_text().count("authenticating user") == 2


def test_out_of_memory_fails_one_case(farm_run):
    assert read_statuses(farm_run, "out-of-memory") == ["ok", "failed", "ok"]
    assert "out of memory" in farm_run.workspace.read_cases("out-of-memory")["second"].error


@pytest.mark.parametrize("name", ["verbose-login", "busybox", "wrong-clock"])
def test_unusual_board_finishes_without_waiting_for_faulty_boards(farm_run, name):
    assert read_statuses(farm_run, name) == ["ok"] * 3
    measured_at = farm_run.workspace.read_cases(name)["third"].measured_at
    assert datetime.now(UTC) - datetime.fromisoformat(measured_at) < timedelta(days=1)
    assert measured_at < farm_run.workspace.read_cases("silent-trial")["third"].measured_at


def test_login_script_and_wrong_clock_are_in_effect(farm_run):
    assert (farm_run.boards["verbose-login"].home / "sourced").exists()
    command = [
        "ssh",
        "-nF",
        farm_run.workspace.directory / "ssh_config",
        "wrong-clock",
        "python3 -c 'import time; print(time.time())'",
    ]
    assert datetime.fromtimestamp(float(subprocess.check_output(command))).year < datetime.now().year - 7


def test_no_process_or_lock_remains(farm_run):
    for name, board in farm_run.boards.items():
        wait_until(lambda board=board: not board.list_processes(), f"the processes of {name} to end")
        assert not list(board.lock_dir.iterdir()) or name == "powered-off"
