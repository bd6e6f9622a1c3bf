"""Prepares a board for a measurement: CPU affinity, the cpufreq governor, and cool-down."""

import math
import time
from collections.abc import Collection
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from device_agents.rpc.readings import ComputeUnit
from harness.analysis.condition_flags import detect_condition_flags
from harness.errors import CaseSkippedError, DeviceError

if TYPE_CHECKING:
    from harness.devices.session import Session

_SAME_SPEED_RATIO = 0.95  # cores of one type differ slightly in their maximum frequency
_COOL_TEMPERATURE_C = 70
_THERMAL_HEADROOM_C = 5

_topologies: WeakKeyDictionary[Session, dict[str, list[int]]] = WeakKeyDictionary()


def choose_cpus(session: Session, cores: str, threads: int | None) -> list[int] | None:
    """Return the CPU affinity for the setting `cores`, or None if the device does not support affinity."""
    if session not in _topologies:
        _topologies[session] = session.get_cpu_topology()
    topology = _topologies[session]
    return select_cpus(
        dict(zip(topology["cpus"], topology["speeds"], strict=True)), cores, threads, topology["isolated"]
    )


def select_cpus(
    speeds: dict[int, int], cores: str, threads: int | None, isolated: Collection[int] = ()
) -> list[int] | None:
    """Return the CPU affinity for the setting `cores`, given the relative speed of each CPU in `speeds`.

    The scheduler does not balance load across `isolated` CPUs, so only an explicit list selects them.
    Raises CaseSkippedError if the device has no such cores.
    """
    if not speeds:
        if cores in ("fastest", "all"):
            return None
        raise CaseSkippedError(f"cores = {cores}: this system cannot pin threads")
    ranked = sorted(speeds, key=lambda cpu: -speeds[cpu])
    fastest = [cpu for cpu in ranked if speeds[cpu] >= speeds[ranked[0]] * _SAME_SPEED_RATIO]
    little = [cpu for cpu in ranked if speeds[cpu] * _SAME_SPEED_RATIO <= speeds[ranked[-1]] and cpu not in fastest]
    big = [cpu for cpu in ranked if cpu not in little]
    if cores == "fastest":
        # Every core of the fastest type, so that the scheduler can avoid a busy one. An accelerator has no
        # thread count, and its driver may start any number of threads.
        return sorted(ranked[: max(threads, len(fastest))] if threads else big)
    if cores == "little" and not little:
        raise CaseSkippedError("cores = little: this device's cores are all alike")
    if cores in (groups := {"big": big, "little": little, "all": ranked}):
        return sorted(groups[cores])
    requested = [int(cpu) for cpu in cores.split(",")]
    if not set(requested) <= (available := {*speeds, *isolated}):
        raise CaseSkippedError(f"cores = {cores}: this device offers only {','.join(map(str, sorted(available)))}")
    return requested


def wait_for_cool_down(
    session: Session,
    flags: Collection[str],
    seconds: float,
    cpus: list[int] | None = None,
    threads: int | None = 1,
    unit: ComputeUnit | None = "cpu",
) -> bool:
    """Keep the board idle until `flags` have cleared or `seconds` have passed. Return whether they cleared."""
    if "battery_saver" in flags:
        return False  # a setting, which no idle time changes
    deadline = time.monotonic() + seconds
    target_c = math.inf
    while time.monotonic() < deadline:
        readings = session.read_conditions(cpus, threads, unit)
        # Throttling stops as soon as the load does, and would resume immediately without thermal headroom.
        temperature = readings["temperature_c"] if "throttled" in flags else None
        if temperature is not None and target_c == math.inf:
            target_c = max(_COOL_TEMPERATURE_C, temperature - _THERMAL_HEADROOM_C)
        if set(flags).isdisjoint(detect_condition_flags(readings)) and (temperature is None or temperature <= target_c):
            return True
    return False


def apply_governor(session: Session) -> None:
    """Set the governor that the inventory specifies, if any, until the session ends."""
    if governor := session.device.governor:
        if error := session.set_cpu_governor(governor):
            raise DeviceError(f"cannot set the governor to {governor!r}: {error}")
        session.facts["governor"] = governor
