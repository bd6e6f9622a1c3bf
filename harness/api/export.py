"""`boardbench export`."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING

from harness.api.selection import resolve_selection
from harness.command_result import CommandResult
from harness.config.load import to_list
from harness.errors import UserError
from harness.records.case import KEY_COLUMNS, Row
from harness.reporting.export import FORMATS, write_frames, write_rows
from harness.reporting.output_files import validate_output_path
from harness.reporting.selection import Selection
from harness.store import open_store

if TYPE_CHECKING:
    import pandas as pd

TABLES = (
    "cases",
    "samples",
    "recommendations",
    "comparisons",
    "conversions",
    "operators",
    "operator_changes",
    "layers",
)


def export(
    runs: str | Sequence[str] | None = None,
    *,
    output: str | Path,
    table: str = "cases",
    all: bool = False,
    on: str | Sequence[str] | None = None,
    model: str | Sequence[str] | None = None,
    devices: str | Path | None = None,
    store: str | Path | None = None,
) -> CommandResult:
    """Write `table` to `output`, a .csv, .json or .parquet file.

    `runs` are run ids or prefixes (default: the latest run), and `all` selects every run. `on` and `model` filter the
    rows by device or group, and by model. The result's table `files` has the path and the row count.
    """
    path = validate_output_path(output, FORMATS)
    if table not in TABLES:
        raise UserError(f"--table {table}: the tables are {', '.join(TABLES)}")
    if all and runs:
        raise UserError("Give either runs or --all.")
    database = open_store(store, create=False)
    selected_runs = (database.read_runs() if all else [database.read_run(ref) for ref in to_list(runs)]) or [
        database.read_run()
    ]
    selection = resolve_selection(database, selected_runs, to_list(on), to_list(model), devices)
    if table == "samples":
        row_count = write_frames(_require_rows(_iterate_samples(selection), table), path)
    else:
        batches = _iterate_case_rows(selection) if table == "cases" else [selection.read_rows(table)]
        row_count = write_rows(_require_rows(batches, table), path)
    file_row = {
        "path": str(path),
        "content": f"{row_count:,} row{'s' * (row_count != 1)} of {table}",
        "rows": row_count,
    }
    return CommandResult(id=selection.run_ids[-1], files=[file_row])


def _require_rows[T: Sized](batches: Iterable[T], table: str) -> Iterator[T]:
    """Return the `batches` that have rows. Raises UserError if none has."""
    nonempty = filter(len, batches)
    if (first := next(nonempty, None)) is None:
        raise UserError(
            f"The chosen runs hold no {table}. `boardbench runs` lists the runs, and --table selects the table."
        )
    return chain([first], nonempty)


def _iterate_case_rows(selection: Selection) -> Iterator[list[Row]]:
    """Yield the cases one run at a time, because a year of a farm's runs would take gigabytes."""
    for run in selection.runs:
        cases = selection.store.read_cases(run=run.id, device=selection.devices, model=selection.models)
        yield [case.to_row() | {"branch": run.branch, "commit": run.commit, "labels": run.labels} for case in cases]


def _iterate_samples(selection: Selection) -> Iterator[pd.DataFrame]:
    """Yield the samples in batches of cases, because one run on a farm has millions."""
    store = selection.store
    # Explicit dtypes, because none can be inferred for a column that is all null in a batch.
    dtypes = dict.fromkeys((*KEY_COLUMNS, "case_id", "run"), "string") | {"threads": "Int64"}
    for run in selection.run_ids:
        cases = store.read_columns(["case_id"], run=run, device=selection.devices, model=selection.models)
        for batch in batched((case["case_id"] for case in cases), 20, strict=False):
            yield store.samples(run, case_id=batch).astype(dtypes)
