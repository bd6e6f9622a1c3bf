"""`boardbench demo`: a built-in model in each precision, measured and reported, with no set-up."""

from pathlib import Path
from typing import Any

from harness.api.report import report
from harness.api.run import run
from harness.blobs import Blob
from harness.command_result import CommandResult
from harness.examples.suite import SUITE_ENTRY, write_example
from harness.examples.synthetic_models import build_demo_model
from harness.host_cache import compute_cache_key, get_or_build_entry
from harness.reporting.output_files import validate_output_path

_SECONDS_PER_CASE = 1.5
_SUITE_FILE = "demo.toml"


def demo(*, output: str | Path = "report.html", store: str | Path | None = None, **options: Any) -> CommandResult:
    """Benchmark the built-in model in each precision, and write a report to `output`. `options` are passed to `run`."""
    validate_output_path(output, (".html", ".md"))
    key = compute_cache_key([SUITE_ENTRY, Blob(build_demo_model()).hash])
    suite = get_or_build_entry("demo", key, _write_demo_suite) / _SUITE_FILE
    options.setdefault("max_time", _SECONDS_PER_CASE)
    result = run(suite, store=store, **options)
    report(result.id, output=output, store=store)
    return result


def _write_demo_suite(directory: Path) -> None:
    write_example(directory)
    (directory / _SUITE_FILE).write_text(SUITE_ENTRY)
