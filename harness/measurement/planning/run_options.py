"""The options of a run: enough to plan it, resume it, and format the command that repeats it."""

from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from harness.command_line import format_command_line
from harness.config.load import parse_duration, validate_settings
from harness.config.section import ConfigSection, Many
from harness.errors import UserError
from harness.measurement.optional_measurements import OptionalMeasurements
from harness.measurement.planning.plan import Plan, make_plan
from harness.measurement.planning.suite_resolution import ADHOC_SUITE_NAME
from harness.measurement.sampling_config import SamplingConfig
from harness.measurement.sustained_load import validate_sustain
from harness.progress import Progress
from harness.provenance import detect_revision
from harness.records.run import Run, RunSettings

if TYPE_CHECKING:
    from harness.store import Store

Bounds = tuple[float, float]

_PLAN_FIELDS = {
    *("on", "model", "runtime", "threads", "backend", "cores", "shape", "range", "input", "signature"),
    "allow_emulation",
}
_SAMPLING_FIELDS = {"trials", "warmup", "runs", "max_time"}


class RunOptions(ConfigSection):
    """The options of `run` that determine what is measured. The field names are stored with each run."""

    folder: Path  # the command's working directory, which its paths are relative to
    sources: Many[Path] = []
    devices: Path | None = None
    ssh_config: Path | None = None
    on: Many[str] | None = None
    model: Many[str] | None = None
    runtime: Many[str] | None = None
    threads: Many[int | str] | None = None
    backend: Many[str] | None = None
    cores: str | int | list[int] | None = None
    shape: dict[str, str] | Many[str] | None = None
    range: Many[str] | Bounds | dict[str, Bounds] | None = None
    input: Many[str] | Path | dict[str, Path] | None = None
    signature: Many[str] | None = None
    governor: str | None = None
    trials: int | None = None
    warmup: int | None = None
    runs: int | None = None
    max_time: float | None = None
    threshold: PositiveFloat | None = None
    sustain: str | float | None = None
    rate: PositiveFloat | None = None
    profile: bool = False
    audit: bool = False
    require_full_delegation: bool = False
    allow_emulation: bool = False

    @classmethod
    def from_run(cls, run: Run) -> RunOptions:
        """Return the options of the stored `run`, with paths that are valid in the current directory."""
        options = cls(**run.settings["options"])
        if options.folder == Path.cwd():
            return options
        absolute_paths = {
            "sources": [options.folder / path for path in options.sources],
            "devices": run.settings["inventory"],
            "ssh_config": run.settings["ssh_config"],
        }
        return cls.model_validate(run.settings["options"] | absolute_paths)

    def build_sampling_config(self) -> SamplingConfig:
        return validate_settings(SamplingConfig, self.model_dump(include=_SAMPLING_FIELDS), "option")

    def build_optional_measurements(self) -> OptionalMeasurements:
        sustain_s = None if self.sustain is None else parse_duration(self.sustain, "--sustain")
        validate_sustain(sustain_s, self.rate)
        return OptionalMeasurements(sustain_s, self.rate, self.profile, self.require_full_delegation)

    def build_plan(self, progress: Progress) -> Plan:
        """Plan the cases, and apply `governor` and `threshold` to them."""
        plan = make_plan(self.sources, devices=self.devices, **self.model_dump(include=_PLAN_FIELDS), progress=progress)
        if self.governor:
            devices = [device.model_copy(update={"governor": self.governor}) for device in plan.devices]
            plan = replace(plan, devices=devices)
        if self.threshold:
            latency = {"latency_pct": self.threshold}
            cases = [replace(case, thresholds=case.thresholds.model_copy(update=latency)) for case in plan.cases]
            plan = replace(plan, cases=cases)
        return plan

    def create_run(self, plan: Plan, branch: str | None, labels: dict[str, str]) -> Run:
        """Return the record of a new run of `plan`, with the settings that `--resume` and `check` read."""
        revision = detect_revision(plan.directory, branch, plan.suite.main_branch)
        selects_models = self.model or plan.suite.name == ADHOC_SUITE_NAME
        settings: RunSettings = {
            "options": self.model_dump(mode="json", exclude_defaults=True),
            "inventory": str(plan.inventory.path) if plan.inventory.path else None,
            "ssh_config": str(self.ssh_config.absolute()) if self.ssh_config else None,
            "planned": [asdict(case.key) for case in plan.cases],
            "only_devices": [device.name for device in plan.devices]
            if self.on or plan.suite.name == ADHOC_SUITE_NAME
            else None,
            "only_models": list(plan.suite.models) if selects_models else None,
            "renamed_from": {
                name: model.renamed_from for name, model in plan.suite.models.items() if model.renamed_from
            },
            "fp16": plan.suite.fp16.model_dump(mode="json") if plan.suite.fp16 else None,
        }
        return Run(
            plan.suite.name,
            **asdict(revision),
            labels=labels,
            command=format_command_line(
                "run", self.sources, self.model_dump(exclude={"folder", "sources"}, exclude_defaults=True)
            ),
            version=version("boardbench"),
            settings=settings,
        )


def find_resumable_run(store: Store, suite: str | None) -> tuple[Run, RunOptions]:
    """Return the latest run, of `suite` if given, and its options."""
    latest = store.read_runs(suite=suite, last=1)
    if not latest or "options" not in latest[0].settings:
        raise UserError(f"--resume: the store has no run{f' of {suite}' if suite else ''} to finish.")
    return latest[0], RunOptions.from_run(latest[0])


def check_unchanged(run: Run, plan: Plan, store: Store) -> None:
    """Raise UserError if the planned cases, or the file of a stored case, differ from those of `run`."""
    if [asdict(case.key) for case in plan.cases] != run.settings["planned"]:
        raise UserError(f"--resume: the suite or its devices have changed since the run {run.id}. Start a new run.")
    stored_hashes = {
        row["case_id"]: row["model_hash"] for row in store.read_columns(["case_id", "model_hash"], run=run.id)
    }
    for case in plan.cases:
        if stored_hashes.get(case.key.id) not in (None, case.workload.model.blob.hash):
            raise UserError(f"--resume: {case.file} has changed since the run {run.id}. Start a new run.")
