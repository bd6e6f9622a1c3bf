"""The hardware and software of a device, as stored with each case."""

from typing import TypedDict


class DeviceFacts(TypedDict, total=False):
    """Properties that are constant from run to run, so a difference can explain a change in latency.

    None means unknown. A case whose device was unreachable has no keys.
    """

    board: str | None
    soc: str | None
    arch: str
    cpu: str | None
    cpu_count: int | None
    cpu_features: list[str]
    kernel: str
    os: str
    android_build: str | None
    glibc: str | None
    python: str
    memory_mb: int
    governor: str | None
    firmware: str | None
    numpy: str | None  # FP16 conversions only
