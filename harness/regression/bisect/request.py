"""The options of `bisect`, completed from the gate's alert and from the run that raised it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, cast

from harness.config.inventory import Inventory, load_inventory
from harness.config.section import format_suggestion
from harness.devices.provisioning.releases import validate_spec
from harness.errors import UserError
from harness.measurement.planning.plan import PlanOptions
from harness.measurement.planning.suite_resolution import is_suite
from harness.measurement.planning.variants import derive_model_name
from harness.provenance import detect_revision
from harness.records.bisection import RUNTIME_PREFIX, BisectMetric
from harness.records.case import CaseKey
from harness.records.run import Run
from harness.regression.bisect.alerts import Alert, read_alerts, read_model_runs
from harness.regression.bisect.commit_suite import read_suite_table
from harness.regression.bisect.git import Repository
from harness.store import Store

# The options of the alert's run that determine its workloads.
_INHERITED_OPTIONS = ("runtime", "shape", "range", "input", "signature", "allow_emulation")
_THRESHOLD_KEYS: dict[BisectMetric, tuple[str, ...]] = {
    "latency": ("latency_pct",),
    "load": ("load_pct",),
    "memory": ("memory_pct",),
    "size": ("size_pct",),
    "accuracy": ("top1_points", "metric_pct"),
}


class CommitRef(NamedTuple):
    hash: str


class RuntimeRef(NamedTuple):
    spec: str


type Ref = CommitRef | RuntimeRef | Run
type Ends = tuple[Ref, Ref]  # good and bad, of one kind


@dataclass
class BisectRequest:
    """What to bisect. The caller sets the first fields, and `complete` derives the others."""

    source: Path | None
    model: str
    metric: BisectMetric | None
    variant: str | None
    threshold: float | None
    plan_options: PlanOptions

    repository: Repository | None = None
    runs: list[Run] = field(default_factory=list)  # the latest that have the model, oldest first
    alerts: list[Alert] = field(default_factory=list)
    ends: Ends | None = None  # None takes them from each alert
    reference_run: Run | None = None  # the run whose inventory and options apply
    inventory: Inventory = field(default_factory=Inventory)

    @property
    def governor(self) -> str | None:
        return self.reference_run.settings.get("options", {}).get("governor") if self.reference_run else None

    @property
    def threshold_overrides(self) -> dict[str, float]:
        keys = _THRESHOLD_KEYS.get(self.metric or "latency", ())
        return dict.fromkeys(keys, self.threshold) if self.threshold else {}

    def complete(self, store: Store | None, good: str | None, bad: str | None) -> None:
        """Read the alerts, and resolve the suite, the two ends and the inventory. Raises UserError."""
        suite_name = self._resolve_model()
        if store:
            branch = detect_revision(self.source.parent if self.source else Path()).branch
            self.runs = read_model_runs(store, suite_name, self.model, branch)
        self.source = self.source or self._find_run_source()
        self.repository = Repository.from_path(self.source) if self.source else None
        good_ref, bad_ref = (self._parse_ref(store, *option) for option in (("--good", good), ("--bad", bad)))
        alerts = read_alerts(store, self.runs, self.model) if store else []
        self.reference_run = bad_ref if isinstance(bad_ref, Run) else alerts[0].run if alerts else None
        self._inherit_options()
        # With explicit ends the default metric is latency. Otherwise it is that of the most important alert.
        self.alerts = [alert for alert in alerts if self.selects_key(alert.case.key)]
        self.metric = self.metric or (self.alerts[0].metric if self.alerts and not good else "latency")
        self.alerts = [alert for alert in self.alerts if alert.metric == self.metric]
        if good_ref or bad_ref:
            self.ends = self._resolve_ends(good_ref, bad_ref)
            alerted_devices = list(dict.fromkeys(alert.case.key.device for alert in self.alerts))
            self.plan_options["on"] = self.plan_options.get("on") or alerted_devices
        elif not self.alerts:
            raise UserError(
                f"No stored check has a {self.metric} regression of the model {self.model} in the selected cases. "
                "Name the two ends with --good and --bad."
            )

    def selects_key(self, key: CaseKey) -> bool:
        options = self.plan_options
        on = cast(Sequence[str], options.get("on"))
        return (
            (not on or key.device in {device.name for device in self.inventory.select_devices(on)})
            and self.variant in (None, key.variant)
            and options.get("backend") in (None, key.backend)
            and (key.threads is None or options.get("threads") in (None, key.threads))
        )

    def require_source(self) -> Path:
        if not self.source:
            raise UserError(f"Name the suite or the file of the model {self.model}.")
        return self.source

    def validate_commits(self, good: str, bad: str) -> None:
        """Raise UserError unless the repository has both commits, and `bad` is not an ancestor of `good`."""
        for commit in good, bad:
            if not (self.repository and self.repository.resolve_commit(commit)):
                raise UserError(f"The suite's repository has no commit {commit[:10]}. `git fetch` may get it.")
        assert self.repository
        if good != bad and len(self.repository.list_commits(good, bad)) == 1:
            raise UserError(f"The bad commit {bad[:10]} is an ancestor of the good commit {good[:10]}.")

    def _resolve_model(self) -> str | None:
        """Default `model` to the only one of `source`, and return the suite's name."""
        if not self.source:
            if not self.model:
                raise UserError("Name the model to bisect with --model, or a suite that has one model.")
            return None
        table = read_suite_table(self.source, derive_model_name(self.source))
        names = list(models) if isinstance(models := table.get("models"), dict) else []
        if not self.model and len(names) == 1:
            self.model = names[0]
        if self.model not in names:
            problem = f"there is no model {self.model!r}" if self.model else "name one model"
            raise UserError(f"--model: {problem}. {format_suggestion(self.model, names)}")
        return str(table["name"])

    def _find_run_source(self) -> Path | None:
        """Return the suite or model file of the latest run, looking in the current directory and then in the run's."""
        options = self.runs[-1].settings.get("options", {}) if self.runs else {}
        paths = (
            Path(directory, source)
            for directory in (Path.cwd(), options.get("folder", ""))
            for source in options.get("sources", ())
            if is_suite(Path(source)) or derive_model_name(Path(source)) == self.model
        )
        return next((normalize_source(path) for path in paths if path.exists()), None)

    def _parse_ref(self, store: Store | None, option: str, text: str | None) -> Ref | None:
        if text is None:
            return None
        if text.startswith(RUNTIME_PREFIX):
            validate_spec(spec := text.removeprefix(RUNTIME_PREFIX))
            return RuntimeRef(spec)
        if self.repository and (commit := self.repository.resolve_commit(text)):
            return CommitRef(commit)
        if store and text and any(run.id.startswith(text) for run in store.read_runs()):
            return store.read_run(text)
        commit_kind = f"a commit of {self.repository.root}" if self.repository else "a commit (no git repository)"
        raise UserError(f"{option} {text!r} is not {commit_kind}, a stored run, or runtime=SPEC.")

    def _resolve_ends(self, good: Ref | None, bad: Ref | None) -> Ends:
        good = good or (self.alerts[0].good_run if self.alerts else None)
        if bad is None and isinstance(good, CommitRef):
            bad = self._parse_ref(None, "--bad", "HEAD")
        elif bad is None and self.runs:
            bad = self.runs[-1]
        if not (good and bad) or isinstance(good, RuntimeRef) != isinstance(bad, RuntimeRef):
            raise UserError("Give both --good and --bad: two commits, two stored runs, or two runtime=SPEC values.")
        if isinstance(good, Run) and isinstance(bad, Run):
            if good.started_at > bad.started_at:
                raise UserError(f"The bad run {bad.id} is earlier than the good run {good.id}.")
        elif not (isinstance(good, RuntimeRef) or isinstance(bad, RuntimeRef)):
            good, bad = _convert_to_commit(good), _convert_to_commit(bad)
            self.validate_commits(good.hash, bad.hash)
        return good, bad

    def _inherit_options(self) -> None:
        settings = self.reference_run.settings if self.reference_run else {}
        inherited = {name: value for name, value in settings.get("options", {}).items() if name in _INHERITED_OPTIONS}
        explicit = {name: value for name, value in self.plan_options.items() if value}
        self.plan_options = options = cast(PlanOptions, inherited | explicit)
        recorded = settings.get("inventory")
        self.inventory = load_inventory(
            options.get("devices") or (recorded if recorded and Path(recorded).exists() else None),
            beside=self.source.parent if self.source else None,
            allow_emulation=options.get("allow_emulation", False),
        )
        if recorded and not self.inventory.path:  # without it, a device's name would be resolved as a host name
            raise UserError(f"The run's inventory {recorded} was not found. Pass it with --devices.")
        options["devices"] = self.inventory.path


def normalize_source(path: str | Path) -> Path:
    """Return `path` with its directory resolved, as git reports its root. The file itself may be a symbolic link."""
    path = Path(path).expanduser()
    return path.parent.resolve() / path.name


def _convert_to_commit(ref: CommitRef | Run) -> CommitRef:
    if isinstance(ref, CommitRef):
        return ref
    if not ref.commit:
        raise UserError(f"The run {ref.id} has no commit. Name two runs, or two commits.")
    return CommitRef(ref.commit)
