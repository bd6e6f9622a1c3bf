"""One device, as the inventory describes it."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, NonNegativeFloat, PositiveFloat

from harness.config.section import ConfigSection, ExistingPath, Many, expand_variables

LOCAL = "local"
MANAGED = "managed"  # the `python` value that makes the host send an interpreter


def _validate_address(host: str) -> str:
    host = expand_variables(host).strip()
    if re.fullmatch(r"adb://(?!-)[\w.:%\[\]-]*", host):
        return host
    if not re.fullmatch(r"(?!-)([^\s:]+@)?(?!-)[\w.:%+\[\]-]+", host):
        # Not echoed: the usual mistake is user:password@host.
        raise ValueError("not of the form [user@]host[:port] or adb://SERIAL")
    port = re.fullmatch(r"(?:[^:]*|.*\]):([^:]*)", host)
    if port and not (port[1].isdecimal() and 0 < int(port[1]) < 65536):
        raise ValueError(f"{port[1]!r} is not a port number")
    return host


class Delegate(ConfigSection):
    """An external delegate: a shared library on the board."""

    library: str
    options: dict[str, str | int | float | bool] = {}
    env: dict[str, str] = {}
    arithmetic: str | None = None  # the precision that it computes float models in, if not FP32


class Device(ConfigSection):
    name: str
    host: Annotated[
        str, AfterValidator(_validate_address)
    ]  # `[user@]host[:port]`, an ssh_config alias, `adb://SERIAL` or "local"
    tags: Many[str] = []
    group: str | None = None
    disabled: str | None = None

    password_env: str | None = None  # the name of the variable that holds the password, never the password
    passphrase_env: str | None = None

    reconnect_s: NonNegativeFloat = 90  # how long to retry after the connection is lost

    runtime: str | None = None
    wheels: ExistingPath | None = None
    python: str | None = None  # a command, or "managed"; by default the host selects an interpreter
    workdir: str = "~/.cache/boardbench"
    cache_mb: PositiveFloat = 2048
    env: dict[str, str] = {}  # for the agent and all that it starts
    backends: dict[str, Delegate] = {}
    allow_emulation: bool = False  # lets `gpu` use a software adapter, and `npu` an emulator
    governor: str | None = None

    # Commands for the host's shell, run in the inventory's directory.
    hook_directory: Path = Path()
    before: str | None = None
    after: str | None = None
    recover: str | None = None
