import os
import signal
from contextlib import closing

import psutil
import pytest

from device_agents.processes.pool import WorkerPool
from harness.devices.host_python import get_host_launch_config

LAUNCH = get_host_launch_config()


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr("device_agents.processes.pool._PARALLEL_FORKS", 3)
    with closing(WorkerPool()) as started:
        yield started


def use_worker(pool, launch=LAUNCH, **options):
    """Start and close a prefaulted worker that holds a list. Return its process id."""
    with pool.start(launch, "builtins:list", prefault=True, **options) as worker:
        worker.call("reverse")
        return worker.pid


def list_children(pool):
    return {child.pid for pid in pool.list_pids() for child in psutil.Process(pid).children()}


def test_each_spare_worker_is_used_once_and_replaced_between_requests(pool):
    pids = [use_worker(pool) for _ in range(4)]
    assert (len(set(pids)), list_children(pool)) == (4, set())
    pool.prepare_workers()
    spare_pids = list_children(pool)
    assert {use_worker(pool) for _ in range(3)} == spare_pids


@pytest.mark.parametrize("options", [{"launch": LAUNCH | {"env": {"OTHER": "1"}}}, {"preload": ["fractions"]}])
def test_spare_workers_are_discarded_for_another_server_or_a_new_module(pool, options):
    for _ in range(2):
        use_worker(pool)
    spare_pids = list_children(pool)
    assert len(spare_pids) == 2
    assert spare_pids.isdisjoint({use_worker(pool, **options), *list_children(pool)})


def test_killed_spare_workers_fail_no_case(pool):
    for _ in range(2):
        use_worker(pool)
    for pid in (spare_pids := list_children(pool)):
        os.kill(pid, signal.SIGKILL)
    assert use_worker(pool) not in spare_pids
