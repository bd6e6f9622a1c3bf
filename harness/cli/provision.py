from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.cli.output import exit_with_result, show_progress


def command(
    on: options.On = None,
    runtime: Annotated[
        list[str] | None,
        typer.Option("--runtime", metavar="SPEC", help="Such as tflite-runtime==2.14.0, newest or system. Repeatable."),
    ] = None,
    default: Annotated[bool, typer.Option("--default", help="Make it the devices' default runtime.")] = False,
    clean: Annotated[bool, typer.Option("--clean", help="Remove everything that boardbench installed.")] = False,
    download: Annotated[
        Path | None,
        typer.Option("--download", metavar="DIRECTORY", help="Fill a directory that an offline host uses as `wheels`."),
    ] = None,
    arch: Annotated[
        list[str] | None,
        typer.Option("--arch", metavar="ARCH", help="For --download: aarch64 (default) or x86_64. Repeatable."),
    ] = None,
    devices: options.Inventory = None,
    ssh_config: options.SshConfig = None,
    wait: options.Wait = None,
    json: options.Json = False,
) -> None:
    """Install the runtime on devices ahead of time, or clean them.

    Without --on it works on every device of the inventory, or on local where there is none.
    """
    keywords = options.to_api_keywords(locals())
    from harness.api.provision import provision
    from harness.reporting.terminal.provisioned import show_provision_results

    with show_progress() as progress:
        result = provision(**keywords, progress=progress)
    exit_with_result(result, json, show_provision_results)
