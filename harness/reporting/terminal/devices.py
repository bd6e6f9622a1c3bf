"""The terminal output of `boardbench devices`."""

from collections.abc import Iterator

from rich.console import Console

from harness.command_result import CommandResult
from harness.records.case import Row
from harness.reporting.formatting import MISSING, sanitize_text
from harness.reporting.terminal.console import build_rich_table

# The features that determine the speed of each precision. The JSON output lists every feature.
_FEATURE_LABELS = {
    "asimd": "neon",
    "neon": "neon",
    "asimdhp": "fp16",
    "asimddp": "dotprod",
    "i8mm": "i8mm",
    "bf16": "bf16",
    "sve": "sve",
    "sme": "sme",
    "f16c": "f16c",
    "avx2": "avx2",
    "avx512f": "avx512",
    "avx512_fp16": "fp16",
    "avx_vnni": "vnni",
    "avx512_vnni": "vnni",
    "amx_int8": "amx",
}
_FLAG_MESSAGES = {
    "throttled": "it is throttling: let it cool, or fit a heat sink",
    "under_voltage": "its supply voltage is low: check the supply and the cable",
    "busy": "other processes are using its cores",
    "battery_saver": "battery saver is on: turn it off",
}


def show_devices(console: Console, result: CommandResult) -> None:
    rows = result.get_rows("devices")
    console.print(
        build_rich_table(None, ["device", "state", "board", "runtime", ">free GB", ">°C"], map(_format_cells, rows))
    )
    if notes := [sanitize_text(f"{row['device']}: {note}") for row in rows for note in _list_notes(row)]:
        console.print("", *notes, sep="\n", soft_wrap=True)


def _format_cells(row: Row) -> list[str]:
    if row["status"] != "ok":
        return [row["device"], row["status"]]
    features = dict.fromkeys(name for feature, name in _FEATURE_LABELS.items() if feature in row["cpu_features"])
    board = [row["board"], row["soc"], f"{row['cpu_count']} × {row['cpu'] or row['arch']}", " ".join(features)]
    return [
        row["device"],
        "in use" if row["holder"] else ", ".join(row["flags"] or ["ready"]),
        ", ".join(filter(None, board)),
        (row["runtime"] or "none yet").replace("==", " "),
        f"{row['free_mb'] / 1000:.1f}",
        MISSING if row["temperature_c"] is None else f"{row['temperature_c']:.0f}",
    ]


def _list_notes(row: Row) -> Iterator[str]:
    if row["error"]:
        yield row["error"]
    software_note = "software" if row["allow_emulation"] else "software: needs allow_emulation"
    for accelerator in row["accelerators"] or ():
        driver = f", driver {accelerator['driver']}" if accelerator["driver"] else ""
        emulation = f" ({software_note})" if accelerator["is_software"] else ""
        yield f"{accelerator['backend']} is {accelerator['name']}{driver}{emulation}"
    if row["holder"]:
        yield f"in use by {row['holder']}"
    for flag in row["flags"] or ():
        yield _FLAG_MESSAGES.get(flag, flag)
    if row["governor"] == "powersave":
        yield 'its governor is powersave, which may hold the clock down: set governor = "performance"'
