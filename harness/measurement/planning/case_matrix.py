"""The devices, runtimes, backends and thread counts that a suite and the command's options select for a model."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from harness.config.backends import DEFAULT_BACKEND, get_backend_traits
from harness.config.device import Device
from harness.config.inventory import Inventory, matches_selector
from harness.config.suite import Exclusion, Matrix, ModelConfig, Suite
from harness.devices.provisioning.releases import accepts_spec
from harness.records.case import CaseKey
from harness.runtimes.base import Runtime


class Configuration(NamedTuple):
    runtime: str | None
    runtime_choice: str | None  # the runtime, only where it is part of the case key
    backend: str
    threads: int | None
    cores: str


class CaseMatrix:
    """`on` and `options` are the command's, and override `suite`."""

    def __init__(self, suite: Suite, inventory: Inventory, on: list[str], options: Matrix) -> None:
        self._suite, self._inventory, self._on, self._options = suite, inventory, on, options

    def select_devices(self, settings: ModelConfig) -> list[Device]:
        if not self._on:
            return self._inventory.select_devices(settings.devices or self._suite.devices or [])
        selected = self._inventory.select_devices(self._on)
        return [
            device
            for device in selected
            if any(matches_selector(device, selector) for selector in settings.devices or [device.name])
        ]

    def list_backends(self, settings: ModelConfig) -> list[str]:
        return self._get_setting("backends", settings) or [DEFAULT_BACKEND]

    def expand_configurations(self, settings: ModelConfig, runtime: Runtime | None) -> Iterator[Configuration]:
        """Yield each combination of the model's runtime specs, backends and thread counts.

        With `runtime`, the specs of other runtimes are left out. A backend that no spec applies to gets the default.
        """

        def filter_specs(specs: list[str] | None, backend: str) -> list[str]:
            return [spec for spec in specs or [] if not runtime or accepts_spec(runtime.get_catalog(backend), spec)]

        specs, configured_specs = self._get_setting("runtime", settings) or [], settings.runtime or self._suite.runtime
        cores = self._get_setting("cores", settings) or "fastest"
        thread_counts = self._get_setting("threads", settings) or [1]
        # An option overrides the suite's specs only for its own runtime.
        for spec, backend in itertools.product([*specs, None], self.list_backends(settings)):
            applicable, configured = filter_specs(specs, backend), filter_specs(configured_specs, backend)
            selected: list[str | None] = [spec] if spec in applicable else []
            if spec is None and not applicable:
                selected = [*configured] or [None]
            is_choice = len(applicable) > 1 or len(configured) > 1
            uses_threads = get_backend_traits(backend).uses_cpu_threads
            for one, threads in itertools.product(selected, thread_counts if uses_threads else [None]):
                yield Configuration(one, one if is_choice else None, backend, threads, cores)

    def is_excluded(self, key: CaseKey, device: Device, runtime: str | None) -> bool:
        return any(_matches_rule(rule, key, device, runtime) for rule in self._suite.exclude)

    def count_minimum_cases(self, limit: int) -> int:
        """Return a lower bound on the number of cases without reading a model file. Stops counting past `limit`."""
        count = 0
        for name, settings in self._suite.models.items():
            variant_count = len(settings.files) + len(set(settings.derive))
            for device in self.select_devices(settings):
                for runtime, _, backend, threads, _ in self.expand_configurations(settings, None):
                    key = CaseKey(self._suite.name, device.name, name, "", backend=backend, threads=threads)
                    # Variant and signature names are in the files, so a rule is assumed to match the ones it names.
                    excluded_variants = {
                        rule.variant
                        for rule in self._suite.exclude
                        if _matches_rule(
                            rule, replace(key, variant=rule.variant or "", signature=rule.signature), device, runtime
                        )
                    }
                    if None not in excluded_variants:
                        count += max(variant_count - len(excluded_variants), 0)
                    if count > limit:
                        return count
        return count

    def _get_setting(self, name: str, settings: ModelConfig) -> Any:
        return getattr(self._options, name) or getattr(settings, name) or getattr(self._suite, name)


def _matches_rule(rule: Exclusion, key: CaseKey, device: Device, runtime: str | None) -> bool:
    case = asdict(key) | {"runtime": runtime or device.runtime}
    conditions = rule.model_dump(exclude_none=True).items()
    return all(
        matches_selector(device, value) if name == "device" else case[name] == value for name, value in conditions
    )
