"""`boardbench fp16`: verify and time the FP16 conversion methods, and store the run."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from harness.command_line import format_command_line
from harness.command_result import CommandResult
from harness.config.conversions import ConversionSettings, Data
from harness.config.inventory import load_inventory
from harness.config.load import OneOrMany, parse_labels, split_values, to_list, validate_settings
from harness.devices.session import Session
from harness.errors import DeviceError, ExitCode
from harness.farm.connection_options import ConnectionOptions, DeviceDisabledError
from harness.farm.executor import run_on_devices
from harness.measurement.fp16_conversions import (
    build_unmeasured_conversions,
    has_incomplete_conversions,
    measure_conversions,
)
from harness.progress import NULL_PROGRESS, Progress
from harness.provenance import detect_revision
from harness.records.case import Status
from harness.records.conversion import Conversion
from harness.records.run import Run, get_timestamp
from harness.store import open_store

_FULL_OPTIONS = {"data": list(get_args(Data)), "alignment": ["aligned", "misaligned"], "threads": ["all"]}


def fp16(
    *,
    size: OneOrMany[int | str] | None = None,
    data: str | Sequence[str] | None = None,
    file: str | Path | None = None,
    byte_order: str | None = None,
    alignment: str | Sequence[str] | None = None,
    threads: OneOrMany[int | str] | None = None,
    full: bool = False,
    workload: str | None = None,
    candidates: OneOrMany[int | str] | None = None,
    on: str | Sequence[str] | None = None,
    devices: str | Path | None = None,
    ssh_config: str | Path | None = None,
    wait: float | None = None,
    store: str | Path | None = None,
    branch: str | None = None,
    label: dict[str, str] | Sequence[str] | str | None = None,
    progress: Progress = NULL_PROGRESS,
) -> CommandResult:
    """Benchmark the FP16 conversion methods on the devices `on`. The result has `id` and `conversions`.

    Keywords are the options of `boardbench fp16`. `full` uses every kind of data, alignment and thread count, except
    where that option is given.
    """
    lists = {"sizes": size, "data": data, "alignment": alignment, "threads": threads, "candidates": candidates}
    arguments: dict[str, Any] = {name: split_values(value) for name, value in lists.items()}
    arguments |= {"file": file, "byte_order": byte_order, "workload": workload}
    requested = (_FULL_OPTIONS if full else {}) | {name: value for name, value in arguments.items() if value}
    settings = validate_settings(ConversionSettings, requested, "option")
    inventory = load_inventory(devices)
    targets = inventory.select_devices(to_list(on))
    connection_options = ConnectionOptions.from_options(ssh_config, wait, progress)
    options = requested | {"on": to_list(on), "devices": devices, "ssh_config": ssh_config}
    run = Run(
        "fp16",
        **asdict(detect_revision(Path.cwd(), branch)),
        labels=parse_labels(label),
        command=format_command_line(
            "fp16", [], {"size" if name == "sizes" else name: value for name, value in options.items()}
        ),
        version=version("boardbench"),
        settings={
            "inventory": str(inventory.path) if inventory.path else None,
            "ssh_config": str(connection_options.ssh_config.absolute()) if connection_options.ssh_config else None,
            "only_devices": [device.name for device in targets],
            "only_models": [],
            "fp16": settings.model_dump(mode="json"),
        },
    )
    database = open_store(store)
    database.save_run(run)

    def save_rows(device: str, rows: list[Conversion]) -> list[Conversion]:
        database.add_rows(run.id, "conversions", rows, device=device)
        return rows

    def measure_device(session: Session) -> list[Conversion]:
        return save_rows(session.device.name, measure_conversions(session, settings, progress))

    rows = []
    run.state = "interrupted"
    try:
        for name, result in run_on_devices(targets, measure_device, connection_options).items():
            if isinstance(result, DeviceError):
                status: Status = "skipped" if isinstance(result, DeviceDisabledError) else "unreachable"
                result = save_rows(name, build_unmeasured_conversions(name, settings, status, str(result)))
            rows += result
        run.state = "finished"
    finally:
        run.finished_at = get_timestamp()
        database.save_run(run)
    return CommandResult(
        ExitCode.from_conditions(incomplete=has_incomplete_conversions(rows)), run.id, conversions=rows
    )
