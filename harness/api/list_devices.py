"""`boardbench devices`: each device's hardware, whether a run would work, and what would disturb a measurement."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.analysis.condition_flags import detect_condition_flags
from harness.command_result import CommandResult
from harness.config.device import Device
from harness.config.inventory import load_inventory
from harness.config.load import to_list
from harness.devices.session import Session
from harness.errors import CaseError, DeviceError, ExitCode
from harness.farm.connection_options import ConnectionOptions, DeviceDisabledError
from harness.farm.executor import run_on_devices
from harness.progress import NULL_PROGRESS, Progress
from harness.records.case import Row

_RESULT_COLUMNS = (
    "error",
    *("board", "arch", "cpu", "cpu_count", "cpu_features", "memory_mb", "os", "kernel", "glibc", "python"),
    *("governor", "firmware", "runtime", "free_mb", "holder", "temperature_c", "other_cpu_pct", "flags"),
    *("soc", "android_build", "thermal_status", "battery_pct", "external_power", "battery_saver", "accelerators"),
)


def list_devices(
    *,
    on: str | Sequence[str] | None = None,
    devices: str | Path | None = None,
    ssh_config: str | Path | None = None,
    progress: Progress = NULL_PROGRESS,
) -> CommandResult:
    """Return the table `devices` for the devices in `on`, by default the whole inventory.

    It takes no lock, installs no runtime and runs no hook. A device on which a run would fail is `unusable`.
    """
    inventory = load_inventory(devices)
    selected = inventory.select_devices(to_list(on) or list(inventory.devices))
    without_hooks = [device.model_copy(update={"before": None, "after": None, "recover": None}) for device in selected]
    connection_options = replace(ConnectionOptions.from_options(ssh_config, None, progress), lock=False)
    results = run_on_devices(without_hooks, _inspect_device, connection_options)
    rows = [_create_row(device, results[device.name]) for device in selected]
    return CommandResult(
        ExitCode.from_conditions(incomplete=any(row["status"] not in ("ok", "disabled") for row in rows)), devices=rows
    )


def _inspect_device(session: Session) -> Row:
    runtimes = session.runtimes
    row: Row = {**session.facts, **session.get_status(), "runtime": runtimes.get_default_spec()}
    if not runtimes.has_own_psutil:
        runtimes.provide_psutil()
    try:
        readings = session.read_conditions()
        row |= {**readings, "flags": detect_condition_flags(readings)}
    except CaseError as error:
        row["error"] = f"cannot read its sensors: {error}"
    try:
        row["accelerators"] = _list_accelerators(session)
    except CaseError as error:
        row["error"] = str(error)
    # The smoke test would disturb another controller's measurement.
    if problem := runtimes.find_problem(run_smoke_test=not row["holder"]):
        row |= {"status": "unusable", "error": problem}
    return row


def _list_accelerators(session: Session) -> list[Row]:
    """Return the inventory's delegates, and the adapters of `gpu` unless a delegate has that name."""
    delegates = session.device.backends
    adapters = [] if "gpu" in delegates else session.list_gpu_adapters()
    return [
        *({"backend": "gpu", **adapter} for adapter in adapters),
        *(
            {"backend": name, "name": delegate.library, "driver": None, "is_software": None}
            for name, delegate in delegates.items()
        ),
    ]


def _create_row(device: Device, result: Row | DeviceError) -> Row:
    if isinstance(result, DeviceError):
        result = {
            "status": "disabled" if isinstance(result, DeviceDisabledError) else "unreachable",
            "error": str(result),
        }
    row: Row = {"device": device.name, "host": device.host, "tags": device.tags, "group": device.group}
    row["allow_emulation"] = device.allow_emulation
    return row | {"status": result.get("status", "ok")} | {column: result.get(column) for column in _RESULT_COLUMNS}
