"""Functions and a worker class that the tests run in the agent."""

import atexit
import os
import pkgutil
import signal
import threading
import time
from importlib import import_module
from pathlib import Path

from device_agents.processes.errors import UnsupportedError


def echo(workers, value):
    print("a routine that prints")
    os.write(1, b"and native code that does\n")
    return value


def variable(workers, name):
    return os.environ.get(name)


def sleep(workers, seconds, started=None):
    if started:
        Path(started).touch()
    time.sleep(seconds)
    return seconds


def touch_at_exit(workers, path):
    atexit.register(Path(path).touch)


def signal_another_thread(workers, overslept):
    threading.Timer(0.1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
    deadline = time.monotonic() + 20
    try:
        time.sleep(20)
    finally:
        if time.monotonic() >= deadline:
            Path(overslept).touch()


def raise_key_error(workers):
    raise KeyError("oops")


class Helper:
    def get_pid(self):
        return os.getpid()

    def sleep(self, seconds, started=None):
        return sleep(None, seconds, started)

    def raise_unsupported(self):
        raise UnsupportedError("not on this board")

    def crash(self):
        os.abort()

    def origin(self, module):
        return import_module(module).__file__

    def import_agent(self):
        """Import every module of the agent, and return their names."""
        package = import_module("device_agents")
        names = [module.name for module in pkgutil.walk_packages(package.__path__, "device_agents.")]
        for name in names:
            try:
                import_module(name)
            except ModuleNotFoundError as error:  # it has compiled, but this environment has only LiteRT
                if not (".onnxruntime." in name and error.name.startswith("onnxruntime")):
                    raise
        return names
