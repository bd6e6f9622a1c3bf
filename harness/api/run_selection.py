"""Select a stored run, and devices and models within it."""

from collections.abc import Collection
from pathlib import Path

from harness.config.inventory import Inventory, load_inventory, matches_selector
from harness.config.load import OneOrMany, to_list
from harness.config.section import format_suggestion
from harness.errors import UserError
from harness.provenance import detect_revision
from harness.records.gate import Scope
from harness.records.run import Run
from harness.store import Store


def select_run(store: Store, ref: str | None, branch: str | None = None) -> Run:
    """Return the run whose ID starts with `ref`, or else the latest run on `branch` (default: the current one)."""
    if ref is not None:
        return store.read_run(ref)
    latest = store.read_run()
    revision = detect_revision(Path(), branch)
    matching = (
        store.read_runs(last=1, on_main=True) if revision.on_main else store.read_runs(last=1, branch=revision.branch)
    )
    if not matching:
        raise UserError(
            f"The store {store.name} has no run on the branch {revision.branch}. Its latest is {latest.id}, on "
            f"{latest.branch}: name a run, or a branch with --branch."
        )
    return matching[0]


def load_run_inventory(run: Run, devices: str | Path | None, *, allow_emulation: bool = False) -> Inventory:
    """Load `devices`, else the run's inventory. If that file no longer exists, use the current directory's.

    Emulation is allowed if `allow_emulation` is set, or if `run` was started with that option.
    """
    allow_emulation = allow_emulation or run.settings.get("options", {}).get("allow_emulation", False)
    recorded_path = run.settings.get("inventory")
    if not (devices or recorded_path):
        return Inventory(allow_emulation=allow_emulation)
    path = devices or (recorded_path if recorded_path and Path(recorded_path).exists() else None)
    return load_inventory(path, allow_emulation=allow_emulation)


def select_scope(
    on: OneOrMany[str] | None,
    model: OneOrMany[str] | None,
    inventory: Inventory,
    devices: Collection[str],
    models: Collection[str],
) -> Scope:
    """Resolve `--on` and `--model`. Raise UserError for a value that matches none of `devices` or `models`."""
    names = set()
    for selector in to_list(on):
        tagged = [device.name for device in inventory.devices.values() if matches_selector(device, selector)]
        if not (matching := {selector, *tagged}.intersection(devices)):
            raise UserError(f"--on {selector} matches no stored device. {format_suggestion(selector, sorted(devices))}")
        names |= matching
    for name in to_list(model):
        if name not in models:
            raise UserError(f"--model {name} matches no stored model. {format_suggestion(name, sorted(models))}")
    return Scope(names or None, set(to_list(model)) or None)
