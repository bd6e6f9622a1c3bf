"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

On = Annotated[
    list[str] | None,
    typer.Option("--on", metavar="DEVICE", help="A name or tag:TAG from the inventory, or user@host:port. Repeatable."),
]
Models = Annotated[list[str] | None, typer.Option("--model", metavar="NAME", help="Only this model. Repeatable.")]
Inventory = Annotated[
    Path | None,
    typer.Option("--devices", metavar="FILE", help="The inventory. Default: devices.toml beside the suite, or here."),
]
SshConfig = Annotated[Path | None, typer.Option("--ssh-config", metavar="FILE", help="As ssh -F.")]
StoreLocation = Annotated[
    str | None,
    typer.Option("--store", metavar="DIR_OR_URL", help="Default: $BOARDBENCH_STORE, else results/."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print the tables too, not only the summary.")]
Branch = Annotated[str | None, typer.Option("--branch", metavar="NAME", help="Default: the CI's or git's branch.")]
Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="Recorded with the run. Repeatable.")
]
Runtime = Annotated[
    str | None,
    typer.Option("--runtime", metavar="SPEC", help="Such as tflite-runtime==2.14.0, or system for the device's own."),
]
Threads = Annotated[str | None, typer.Option("--threads", metavar="1,4", help="Thread counts. Default: 1.")]
Backends = Annotated[
    list[str] | None,
    typer.Option(
        "--backend", metavar="NAME", help="cpu (default), cpu-fp16, cpu-plain, gpu, gpu-fp32, npu, or the inventory's."
    ),
]
AllowEmulation = Annotated[
    bool, typer.Option("--allow-emulation", help="Let gpu use a software adapter, and npu an emulator.")
]
Cores = Annotated[
    str | None, typer.Option("--cores", metavar="CORES", help="fastest (default), big, little, all, or such as 4,5.")
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="[INPUT=]1x224x224x3", help="The size of a dynamic input. Repeatable."),
]
Signature = Annotated[str | None, typer.Option("--signature", metavar="NAME", help="Only this signature.")]
Threshold = Annotated[
    float | None, typer.Option("--threshold", metavar="PCT", help="The smallest change that matters. Default: 2.")
]
MaxTime = Annotated[float | None, typer.Option("--max-time", metavar="SECONDS", help="The time limit for one case.")]
Wait = Annotated[
    float | None,
    typer.Option("--wait", metavar="SECONDS", help="How long to wait for a device that is in use. Default: 600."),
]
Junit = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Also write the verdicts as JUnit XML.")]
Markdown = Annotated[Path | None, typer.Option("--markdown", metavar="FILE", help="Also write them as Markdown.")]


def to_api_keywords(parameters: dict[str, Any], *excluded: str) -> dict[str, Any]:
    """Convert a command's `locals()` to keywords for its API function, without `json`, `verbose` and `excluded`."""
    return {name: value for name, value in parameters.items() if name not in ("json", "verbose", *excluded)}
