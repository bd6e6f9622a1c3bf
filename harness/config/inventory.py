"""Load the inventory, and select devices from it by name, tag or address."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.config.backends import BUILTIN_BACKENDS
from harness.config.device import LOCAL, Device
from harness.config.load import read_toml, validate_settings
from harness.config.section import ConfigSection, format_suggestion
from harness.errors import UserError

INVENTORY_NAME = "devices.toml"
MAX_DEVICES = 1000
# An inventory may replace a built-in accelerator with a delegate of the same name, but not a CPU backend.
_RESERVED_BACKENDS = {name for name, traits in BUILTIN_BACKENDS.items() if traits.uses_cpu_threads}


class _InventoryFile(ConfigSection):
    devices: dict[str, Device] = {}


@dataclass(frozen=True)
class Inventory:
    path: Path | None = None
    devices: dict[str, Device] = field(default_factory=dict)
    allow_emulation: bool = False  # `--allow-emulation`: sets that key on every selected device

    def select_devices(self, on: Sequence[str]) -> list[Device]:
        """Return the distinct devices that the names, `tag:TAG`s and addresses in `on` select, or `local` if none."""
        selected = {device.name: device for selector in on or [LOCAL] for device in self._resolve_selector(selector)}
        overrides = {"allow_emulation": True} if self.allow_emulation else {}
        return [device.model_copy(update=overrides) for device in selected.values()]

    def _resolve_selector(self, selector: str) -> list[Device]:
        if matching := [device for device in self.devices.values() if matches_selector(device, selector)]:
            return matching
        if selector.startswith("tag:"):
            tags = sorted({f"tag:{tag}" for device in self.devices.values() for tag in device.tags})
            location = self.path or f"the inventory: there is no {INVENTORY_NAME}"
            raise UserError(
                f"No device has {selector} in {location}. {format_suggestion(selector, tags) if tags else ''}".strip()
            )
        return [validate_settings(Device, {"name": selector, "host": selector}, "--on")]

    def require_devices(self, selectors: Sequence[str], location: str) -> None:
        """Raise UserError for a selector that is neither in the inventory file nor an address: it is likely a typo."""
        for selector in selectors:
            if self.path and selector not in (*self.devices, LOCAL) and not re.search("[@:.]", selector):
                hint = format_suggestion(selector, [*self.devices, LOCAL])
                raise UserError(f"{location}: {self.path} has no device {selector!r}. {hint}")


def matches_selector(device: Device, selector: str) -> bool:
    """Return whether `selector` is the device's name, or `tag:TAG` for one of its tags."""
    return selector == device.name or (selector.startswith("tag:") and selector.removeprefix("tag:") in device.tags)


def load_inventory(path: Path | str | None, beside: Path | None = None, *, allow_emulation: bool = False) -> Inventory:
    """Load `path`, else `devices.toml` in `beside` or in the current directory, else an empty inventory."""
    if path is None:
        candidates = [directory / INVENTORY_NAME for directory in (beside, Path()) if directory]
        path = next((candidate for candidate in candidates if candidate.exists()), None)
        if path is None:
            return Inventory(allow_emulation=allow_emulation)
    path = Path(path)
    table = read_toml(path)
    entries = table.get("devices")
    if isinstance(entries, dict):
        if len(entries) > MAX_DEVICES:
            raise UserError(f"{path}: {len(entries):,} devices exceed the limit of {MAX_DEVICES:,}")
        for name, entry in entries.items():
            if isinstance(entry, dict):
                entries[name] = (
                    ({"host": LOCAL} if name == LOCAL else {})
                    | entry
                    | {"name": name, "hook_directory": path.absolute().parent}
                )
    devices = validate_settings(_InventoryFile, table, str(path), path.parent).devices
    for device in devices.values():
        if reserved_names := set(device.backends) & _RESERVED_BACKENDS:
            raise UserError(
                f"{path}: devices.{device.name}.backends: {reserved_names.pop()} is built in. Choose another name."
            )
    return Inventory(path.absolute(), devices, allow_emulation)
