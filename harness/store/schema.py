"""Table definitions. A table that stores a record has a column for each of its fields."""

import json
from dataclasses import fields
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, is_typeddict

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Dialect,
    Double,
    FromClause,
    Index,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    TypeDecorator,
    case,
    cast,
    func,
    literal,
    null,
    select,
)

from harness.records.acceptance import Acceptance
from harness.records.case import Case, CaseKey, Trial
from harness.records.conversion import Conversion
from harness.records.gate import CONVERSION_MODEL_NAME, compute_workload_digest
from harness.records.run import Run

REVISION = "0003"  # of the newest migration


class EscapedText(TypeDecorator[str]):
    """Text with escapes for what databases reject: NUL in a crash message, or a file name that is not UTF-8."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else value.replace("\0", "\\0").encode(errors="backslashreplace").decode()


class JsonText(TypeDecorator[Any]):
    """JSON as text, because PostgreSQL's JSON types reject infinities and NUL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else to_json(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


def to_json(value: object) -> str:
    """Serialize `value` compactly. numpy values become numbers or lists, and paths become strings."""
    return json.dumps(value, separators=(",", ":"), default=_convert_to_builtin)


def _convert_to_builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


_TYPES: dict[Any, Any] = {
    int: BigInteger,
    float: Double,
    bool: Boolean,
    bytes: LargeBinary,
    dict: JsonText,
    list: JsonText,
}


def _derive_columns(record: Any, *, exclude: tuple[str, ...] = ()) -> list[Column[Any]]:
    def get_column_type(hint: Any) -> Any:
        if get_origin(hint) in (Union, UnionType):
            (hint,) = set(get_args(hint)) - {NoneType}
        return JsonText if is_typeddict(hint) else _TYPES.get(get_origin(hint) or hint, EscapedText)

    return [Column(field.name, get_column_type(field.type)) for field in fields(record) if field.name not in exclude]


metadata = MetaData()

# JSON values that repeat from run to run, stored once under their hash.
documents = Table("documents", metadata, Column("hash", Text, primary_key=True), Column("value", JsonText))

runs = Table(
    "runs",
    metadata,
    *_derive_columns(Run),
    Column("planned", Text),  # hash of the document that holds settings["planned"]
    PrimaryKeyConstraint("id"),
)

# Values of `kind`. A control is a baseline's model, remeasured by the gate. CONVERSION is only in `conversion_cases`.
MODEL, CONVERSION, CONTROL = "model", "conversion", "control"
GATED = [MODEL, CONVERSION]

CASE_DOCUMENTS = ("facts", "details")
INTERNAL_COLUMNS = ("clean", "kind", "subject")  # columns of `cases` that are not fields of `Case`
cases = Table(
    "cases",
    metadata,
    *_derive_columns(CaseKey),
    Column("case_id", Text),
    *_derive_columns(Case, exclude=("key", *CASE_DOCUMENTS)),
    *(Column(name, Text) for name in CASE_DOCUMENTS),
    Column("clean", Boolean),
    Column("kind", Text, default=MODEL),
    Column("subject", Text, default=lambda context: compute_workload_digest(context.get_current_parameters())),
    PrimaryKeyConstraint("run", "kind", "case_id"),
    # Covering indexes: queries for baselines, history and counts never read the wide rows.
    Index("cases_in_order", "case_id", "measured_at", "run", "kind", "status", "clean", "p50_ms", "subject", "facts"),
    Index("cases_by_status", "run", "kind", "status"),
    Index("cases_by_device", "device", "model", "run"),
)

conversions = Table(
    "conversions",
    metadata,
    *_derive_columns(Conversion),
    Column("run", Text),
    Column("case_id", Text),  # identifies the conversion across runs, and in acceptances
    Column("suite", EscapedText),
    Column("position", BigInteger),  # the order of a device's rows
    Column("measured_at", Text),
    Column("clean", Boolean),
    Column("facts", Text),  # hash of a document
    PrimaryKeyConstraint("run", "case_id"),
    Index("conversions_in_order", "case_id", "measured_at", "run", "status", "clean", "p50_ms", "facts"),
)


def _select_conversion_cases() -> FromClause:
    """Project `conversions` onto the columns of `cases`: the SQL equivalent of `conversion_case`."""
    source = conversions.c
    operation = func.coalesce(source.workload, source.direction)
    derived: dict[str, ColumnElement[Any]] = {
        "model": literal(CONVERSION_MODEL_NAME),
        "variant": operation + " " + source.method + func.coalesce(" " + source.pipeline, ""),
        "signature": source.data + case((source.aligned, ""), else_=" misaligned"),
        "shape": cast(source.size, Text),
        "backend": literal(CaseKey.backend),
        "cores": literal(CaseKey.cores),
        "kind": literal(CONVERSION),
        "subject": literal(compute_workload_digest({})),
    }
    columns = {column.name: cast(null(), column.type) for column in cases.c} | dict(source.items()) | derived
    return select(*(columns[column.name].label(column.name) for column in cases.c)).subquery("conversion_cases")


conversion_cases = _select_conversion_cases()

# The sources of baselines and history. Both have the columns of `cases`, and a case id occurs in only one.
GATED_TABLES: tuple[FromClause, ...] = (cases, conversion_cases)

trials = Table(
    "trials",
    metadata,
    Column("run", Text),
    Column("case_id", Text),
    Column("trial", BigInteger),
    *_derive_columns(Trial),
    PrimaryKeyConstraint("run", "case_id", "trial"),
)

# A run's other result tables. They are only read in full, so each device's rows are one compressed JSON list.
results = Table(
    "results",
    metadata,
    Column("run", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("device", EscapedText, primary_key=True),
    Column("position", BigInteger),
    Column("content", LargeBinary),
)

files = Table(
    "files", metadata, Column("hash", Text, primary_key=True), Column("parts", BigInteger), Column("used_at", Text)
)
file_parts = Table(
    "file_parts",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("part", BigInteger, primary_key=True),
    Column("data", LargeBinary),
)

# Cache keys for files that hold recomputable results.
cache = Table("cache", metadata, Column("key", EscapedText, primary_key=True), Column("hash", Text))

acceptances = Table("acceptances", metadata, *_derive_columns(Acceptance), PrimaryKeyConstraint("id"))

# Alembic's own table, declared here so that reading it and stamping a new store need no alembic.
version = Table("boardbench_version", MetaData(), Column("version_num", Text, primary_key=True))
