"""Run the gate: from stored results where they are sufficient, and otherwise on the devices."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.config.device import Device
from harness.config.inventory import Inventory
from harness.grouping import group_by
from harness.progress import Progress
from harness.records.case import CaseKey
from harness.records.comparison import Comparison
from harness.records.run import Run
from harness.regression.gate import GateResult, Remeasurements, create_checks, group_comparisons
from harness.regression.gate_input import GateInput
from harness.regression.result_cache import cache_results
from harness.store import Store

_INVENTORY_NOT_FOUND = "the run's inventory file was not found. Pass it with --devices."
_INTERRUPTED = "the check was interrupted."


@dataclass(frozen=True)
class RemeasurementOptions:
    """How to connect to the devices of a run, and the time limits for measuring on them."""

    inventory: Inventory
    ssh_config: Path | None
    wait_s: float | None  # for a device's lock
    deadline: float | None  # of the whole check, as a value of time.monotonic()
    max_time: float | None  # seconds for each measurement
    progress: Progress

    def select_devices(self, run: Run, names: list[str]) -> list[Device]:
        """Return the devices `names`, with the governor that `run` used."""
        if run.settings.get("inventory") and not self.inventory.path:
            return []  # without the inventory, a device name would be resolved as a host name
        governor = run.settings.get("options", {}).get("governor")
        devices = self.inventory.select_devices(names)
        return [device.model_copy(update={"governor": governor or device.governor}) for device in devices]


class Gate:
    """The checks of one run. `collect_results` works at any time, also after `remeasure` was interrupted."""

    def __init__(self, store: Store, run: Run, gate_inputs: Sequence[GateInput], options: RemeasurementOptions) -> None:
        self._store, self._run, self._gate_inputs, self._options = store, run, gate_inputs, options
        self._checks = create_checks(gate_inputs)
        self._measured = Remeasurements()
        self._errors: dict[str, str] = {}

    def remeasure(self) -> None:
        """Run the checks that stored results cannot classify, connecting only to their devices."""
        pending = [check for check in self._checks if check.requires_device]
        if checks := group_by(pending, lambda check: check.key.device):
            from harness.farm.connection_options import ConnectionOptions
            from harness.regression.remeasurement import run_checks

            options = self._options
            connection_options = ConnectionOptions.from_options(
                options.ssh_config, options.wait_s, options.progress, options.deadline
            )
            devices = options.select_devices(self._run, list(checks))
            errors = run_checks(
                self._store, self._run, checks, devices, connection_options, options.max_time, self._measured
            )
            self._errors = dict.fromkeys(checks, _INVENTORY_NOT_FOUND) | errors
        cache_results(self._store, self._run, self._gate_inputs, self._collect_comparisons())

    def collect_results(self) -> list[GateResult]:
        """Return the verdicts so far. A check that still requires its device is `inconclusive`."""
        return [
            GateResult(rows, self._measured.operators.get(key, []), self._measured.controls.get(key))
            for key, rows in self._collect_comparisons().items()
        ]

    def _collect_comparisons(self) -> dict[CaseKey, list[Comparison]]:
        rows = []
        for check in self._checks:
            error = self._errors.get(check.key.device, _INTERRUPTED)
            rows += self._measured.comparisons.get(check.key) or check.collect_comparisons(device_error=error)
        return group_comparisons(self._gate_inputs, rows)
