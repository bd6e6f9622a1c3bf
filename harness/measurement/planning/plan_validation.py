"""Reject a suite whose names or cases are invalid. Each check raises UserError."""

import difflib
from collections import Counter
from pathlib import Path

from harness.config.backends import BUILTIN_BACKENDS
from harness.config.device import LOCAL
from harness.config.inventory import Inventory
from harness.config.load import to_list
from harness.config.section import format_suggestion
from harness.config.suite import ModelConfig, Suite
from harness.errors import UserError
from harness.models.graph import ModelFile
from harness.records.case import CaseKey

MAX_CASES = 50_000


def check_device_references(suite: Suite, inventory: Inventory, on: list[str], source: Path) -> None:
    """Reject a misspelled device in `devices`, `budget` or `ship`, whose settings would otherwise be ignored."""
    for level in suite, *suite.models.values():
        inventory.require_devices(level.devices or [], f"{source}: devices")
    tags = [f"tag:{tag}" for device in inventory.devices.values() for tag in device.tags]
    for name, settings in suite.models.items():
        known = list(dict.fromkeys([*inventory.devices, *tags, *on, *(settings.devices or suite.devices or []), LOCAL]))
        selectors = [
            *(settings.budget.devices if settings.budget else ()),
            *(settings.ship if isinstance(settings.ship, dict) else ()),
        ]
        for selector in selectors:
            if selector not in known:
                suggestion = format_suggestion(selector, known)
                raise UserError(f"{source}: models.{name}: there is no device {selector!r}. {suggestion}")


def check_backend_names(backends: list[str], inventory: Inventory) -> None:
    """Reject a misspelled backend, which every device would otherwise skip without an error."""
    known = [*BUILTIN_BACKENDS, *(name for device in inventory.devices.values() for name in device.backends)]
    for backend in backends:
        if backend not in known and difflib.get_close_matches(backend.lower(), known, cutoff=0.8):
            raise UserError(f"No device has the backend {backend!r}. {format_suggestion(backend, known)}")


def check_shipped_variants(name: str, settings: ModelConfig, variants: dict[str, ModelFile]) -> None:
    for shipped in settings.ship.values() if isinstance(settings.ship, dict) else to_list(settings.ship):
        if shipped not in variants:
            raise UserError(
                f"models.{name}.ship: there is no variant {shipped!r}. {format_suggestion(shipped, [*variants])}"
            )


def check_case_count(count: int, suite: Suite) -> None:
    if count > MAX_CASES:
        raise UserError(f"The suite {suite.name} has more than the limit of {MAX_CASES:,} cases. Split it.")


def check_case_keys(keys: list[CaseKey], suite: Suite) -> None:
    check_case_count(len(keys), suite)
    if not keys and not suite.fp16:
        raise UserError(f"No case of the suite {suite.name} is left after its `exclude`, `devices` and --on.")
    for key, count in Counter(keys).most_common(1):
        if count > 1:
            raise UserError(
                f"Two cases have equal keys: {key.label} on {key.device}. A list contains a duplicate value."
            )
