from harness.cli import options
from harness.cli.output import exit_with_result, show_progress


def command(
    on: options.On = None,
    devices: options.Inventory = None,
    ssh_config: options.SshConfig = None,
    json: options.Json = False,
) -> None:
    """Show each device's hardware, and whether it is ready to measure."""
    from harness.api.list_devices import list_devices
    from harness.reporting.terminal.devices import show_devices

    with show_progress() as progress:
        result = list_devices(on=on, devices=devices, ssh_config=ssh_config, progress=progress)
    exit_with_result(result, json, show_devices)
