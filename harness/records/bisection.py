"""The result of `boardbench bisect` for one case. The field names are stored JSON and part of the JSON output."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from harness.records.case import CaseKey, Row
from harness.records.comparison import Comparison, Verdict
from harness.records.operator import Operator
from harness.records.parsing import parse_record
from harness.records.run import get_timestamp

RUNTIME_PREFIX = "runtime="  # of a ref that is a runtime spec

BisectMetric = Literal["latency", "load", "memory", "size", "accuracy", "failure"]
RevisionKind = Literal["commit", "run", "runtime"]
BisectOutcome = Literal["found", "no_regression", "undetermined"]


@dataclass
class BisectStep:
    """A comparison of the revision `ref` with the earlier revision `against`, or the reason that `ref` was skipped."""

    ref: str
    description: str
    verdict: Verdict | Literal["skipped"]
    against: str | None = None
    metric: str | None = None  # of the `Comparison`
    change_pct: float | None = None
    low_pct: float | None = None
    high_pct: float | None = None
    before: float | None = None
    after: float | None = None
    unit: str | None = None
    pairs: int | None = None
    confidence: float | None = None
    note: str | None = None

    @classmethod
    def from_comparison(cls, ref: str, description: str, against: str, row: Comparison) -> BisectStep:
        return parse_record(cls, vars(row) | {"ref": ref, "description": description, "against": against})


@dataclass
class BisectChange:
    """A revision that is worse than its parent, or than the nearest earlier revision that could be measured."""

    step: BisectStep
    cause: str | None = None  # what differs between the two workloads
    skipped: list[str] = field(default_factory=list)  # the revisions in between, any of which may be the cause
    operators: list[Operator] = field(default_factory=list)  # the layers with the largest latency increases


@dataclass
class Bisection:
    """A row of the stored table `bisections`."""

    key: CaseKey
    metric: BisectMetric
    kind: RevisionKind
    good: str
    bad: str
    outcome: BisectOutcome = "undetermined"
    first_bad: str | None = None
    summary: str = ""
    total: BisectStep | None = None  # `bad` against `good`
    changes: list[BisectChange] = field(default_factory=list)  # oldest first
    steps: list[BisectStep] = field(default_factory=list)  # in the order of measurement
    finished_at: str = field(default_factory=get_timestamp)

    @property
    def is_reproduced(self) -> bool:
        """Whether `bad` was measured to be worse than `good`."""
        return bool(self.total and self.total.verdict == "worse")

    @classmethod
    def from_row(cls, row: Row) -> Bisection:
        """Invert `to_row`. Other columns of `row` are ignored."""
        values = dict(row)
        values["total"] = row["total"] and BisectStep(**row["total"])
        values["steps"] = [BisectStep(**step) for step in row["steps"]]
        values["changes"] = [
            BisectChange(
                BisectStep(**change["step"]),
                change["cause"],
                change["skipped"],
                [Operator(**operator) for operator in change["operators"]],
            )
            for change in row["changes"]
        ]
        return parse_record(cls, values)

    def to_row(self) -> Row:
        """Return the record as JSON data, with the fields of `key` and `case_id` first."""
        row = asdict(self)
        return {**row.pop("key"), "case_id": self.key.id, **row}


def abbreviate_ref(ref: str, kind: RevisionKind) -> str:
    """Return `ref` for display: a commit's hash is shortened, and a runtime has no prefix."""
    return ref[:10] if kind == "commit" else ref.removeprefix(RUNTIME_PREFIX)
