"""Making a runtime ready on a device: select a release, install it if necessary, and run a smoke test."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from device_agents.rpc.messages import LaunchConfig
from harness.devices.device_client import DeviceClient
from harness.devices.provisioning.archives import Archive
from harness.devices.provisioning.device_shell import Interpreter, describe_noexec_workdir
from harness.devices.provisioning.interpreter_selection import InterpreterSelector, is_managed_command
from harness.devices.provisioning.managed_python import ManagedPython
from harness.devices.provisioning.package_sources import WHEELS_REMEDY, create_package_source
from harness.devices.provisioning.platforms import Platform, format_version
from harness.devices.provisioning.releases import NEWEST, SYSTEM, accepts_spec, find_catalog, matches_spec
from harness.errors import CaseError
from harness.packages import PackageError
from harness.runtimes.releases import Release, ReleaseCatalog

Source = Literal["device", "index", "wheels"]


@dataclass(frozen=True)
class Environment:
    """A runtime that has passed the smoke test."""

    spec: str  # selects the same runtime again
    runtime: str  # "package==version", as the runtime reports it
    launch: LaunchConfig
    source: Source = "device"
    fact_overrides: dict[str, str] = field(default_factory=dict)  # where it runs on another interpreter than the agent


@dataclass(frozen=True)
class _Candidate:
    """One way to get a runtime. `release` is None for whichever runtime the interpreter can import."""

    catalog: ReleaseCatalog
    spec: str
    release: Release | None
    source: Source
    interpreter: Interpreter | ManagedPython

    def describe_failure(self) -> str:
        if self.release is None:
            return f"the device's own Python has no working {' or '.join(self.catalog.packages)}"
        owner = "the device's own " if self.source == "device" else ""
        return f"{owner}{self.release.package if self.spec == SYSTEM else self.spec} cannot run a model"


class Provisioner:
    """The runtimes of one session. Without a `selector`, every runtime must run on the agent's interpreter."""

    def __init__(self, board: DeviceClient, selector: InterpreterSelector | None = None) -> None:
        agent_info = board.agent_info
        self._recorded_defaults = dict(agent_info["default_runtimes"])
        self.interpreter = Interpreter.from_description(
            agent_info["python"], {**board.facts, "packages": agent_info["packages"]}
        )
        self._board, self._selector = board, selector
        self._source = create_package_source(board.device)
        self._environments: dict[tuple[ReleaseCatalog, str], Environment] = {}
        self._errors: dict[tuple[ReleaseCatalog, str], str] = {}
        self._psutil_paths: dict[Platform, list[str]] = {}

    def get_environment(self, spec: str | None, catalog: ReleaseCatalog | None = None) -> Environment:
        """Return the release of `catalog` for `spec`, else for the device's `runtime`, else its default.

        `catalog` defaults to the first that accepts the spec. Raises CaseError.
        """
        catalog = catalog or find_catalog(spec or self._board.device.runtime)
        if spec := spec or self._get_inventory_spec(catalog):
            return self._get_cached_environment(catalog, spec)
        if not self._recorded_defaults.get(catalog.state_key):
            self.set_default(self._get_cached_environment(catalog, NEWEST).spec, catalog)
        try:
            return self._get_cached_environment(catalog, self._recorded_defaults[catalog.state_key])
        except CaseError as error:
            newest = NEWEST if catalog is find_catalog(NEWEST) else catalog.packages[0]
            remedy = f"To change the device's default runtime: boardbench provision --runtime {newest} --default"
            raise CaseError(f"{error}. {remedy}") from None

    def get_default_spec(self, catalog: ReleaseCatalog | None = None) -> str | None:
        """Return the spec of a run that names no runtime, or None if the device has none yet."""
        catalog = catalog or find_catalog(self._board.device.runtime)
        return self._get_inventory_spec(catalog) or self._recorded_defaults.get(catalog.state_key)

    def set_default(self, spec: str, catalog: ReleaseCatalog | None = None) -> None:
        """Record `spec` on the device as its default for `catalog`, for every controller."""
        key = (catalog or find_catalog(spec)).state_key
        self._board.set_default_runtime(key, spec)
        self._recorded_defaults[key] = spec

    def find_problem(self, *, run_smoke_test: bool) -> str | None:
        """Return why a run with the device's default settings would fail, without installing a runtime."""
        description = self._board.describe_interpreter()
        if defect := Interpreter.from_description(self.interpreter.command, description).defect:
            return f'{defect}. Install what is missing, or set python = "managed"'
        if error := self._board.find_lock_error():
            return error
        reasons: list[str] = []
        catalog = find_catalog(self._board.device.runtime)
        for candidate in self._list_candidates(catalog, self.get_default_spec(catalog) or NEWEST, reasons):
            if candidate.source != "device":
                return describe_noexec_workdir(self._board.device.workdir) if self._is_noexec else None
            if not run_smoke_test or self._try_candidate(candidate, reasons):
                return None
        return "; ".join(reasons)

    def provide_psutil(self, platform: Platform | None = None) -> list[str]:
        """Install psutil if there is a wheel, and return its import path. By default, it is for the agent itself."""
        is_for_agent = platform in (None, self.interpreter.platform)
        platform = platform or self.interpreter.platform
        if platform not in self._psutil_paths:
            self._psutil_paths[platform] = []
            try:
                if not self._is_noexec and (archive := self._source.create_psutil_archive(platform)):
                    self._psutil_paths[platform] = [directory := self._install_packages(archive)]
                    if is_for_agent:
                        self._board.add_import_path(directory)
            except PackageError as error:
                if not self.has_own_psutil:
                    self._log_progress(f"continuing without psutil, so CPU usage and memory are not measured: {error}")
        return self._psutil_paths[platform]

    @cached_property
    def has_own_psutil(self) -> bool:
        """Whether the agent's interpreter could import psutil when this was first read."""
        return self._board.has_psutil()

    @cached_property
    def _is_noexec(self) -> bool:
        return self._board.is_noexec()

    def _get_inventory_spec(self, catalog: ReleaseCatalog) -> str | None:
        spec = self._board.device.runtime
        return spec if spec and accepts_spec(catalog, spec) else None

    def _get_cached_environment(self, catalog: ReleaseCatalog, spec: str) -> Environment:
        """Failures are cached too, so that a hundred cases do not each repeat a slow one."""
        key = catalog, spec
        if key not in self._environments and key not in self._errors:
            reasons: list[str] = []
            if environment := self._create_environment(catalog, spec, reasons):
                self._environments[key] = environment
                self._environments.setdefault((catalog, environment.spec), environment)
            else:
                self._errors[key] = "; ".join(reasons)
        if key not in self._environments:
            raise CaseError(self._errors[key])
        return self._environments[key]

    def _create_environment(self, catalog: ReleaseCatalog, spec: str, reasons: list[str]) -> Environment | None:
        # An installation error ends the search: after a temporary fault, an older runtime would stay the default.
        try:
            for candidate in self._list_candidates(catalog, spec, reasons):
                if candidate.source != "device" and self._is_noexec:
                    reasons.append(describe_noexec_workdir(self._board.device.workdir))
                    break
                if environment := self._try_candidate(candidate, reasons):
                    return environment
        except PackageError as error:
            needs_remedy = self._source.name == "index" and "`wheels`" not in str(error)
            reasons.append(f"{error}. {WHEELS_REMEDY}" if needs_remedy else str(error))
        return None

    def _list_candidates(self, catalog: ReleaseCatalog, spec: str, reasons: list[str]) -> Iterator[_Candidate]:
        """Yield the candidates in order of preference. If none is installable, append the cause to `reasons`."""
        interpreter, source = self.interpreter, self._source
        installed = [
            release
            for release in interpreter.installed_releases
            if release.package in catalog.packages and matches_spec(spec, release)
        ]
        if spec == SYSTEM:
            if is_managed_command(interpreter.command):
                reasons.append("the agent runs on a managed Python; set `python` to the interpreter with the runtime")
            candidates = [_Candidate(catalog, SYSTEM, release, "device", interpreter) for release in installed]
            yield from candidates or [_Candidate(catalog, SYSTEM, None, "device", interpreter)]
            return
        releases = source.list_releases(spec, catalog)
        compatible = [release for release in releases if source.is_compatible(release, interpreter.platform)]
        for release in releases if compatible else []:
            if source.name == "index" and not release.dependencies:
                identical = [own for own in installed if matches_spec(release.spec, own)]
                yield from (_Candidate(catalog, own.spec, own, "device", interpreter) for own in identical)
            if release in compatible:
                yield _Candidate(catalog, release.spec, release, source.name, interpreter)
        if compatible:
            return
        yield from (_Candidate(catalog, own.spec, own, "device", interpreter) for own in installed)
        for release in releases if self._selector and interpreter.platform.has_index_wheels else []:
            if self._selector and (selection := self._selector.select_runtime_interpreter(self._board, release)):
                yield _Candidate(catalog, release.spec, release, source.name, selection)
                return
        reasons.append(source.describe_unavailable(spec, interpreter.platform, catalog))
        if self._selector and (cause := self._selector.describe_absent_python(releases)):
            reasons.append(cause)

    def _try_candidate(self, candidate: _Candidate, reasons: list[str]) -> Environment | None:
        """Install and smoke-test `candidate`. If it fails the test, append the cause to `reasons`."""
        try:
            launch = self._prepare_launch(candidate)
            runtime = self._board.run_smoke_test(launch, candidate.catalog.runtime)
        except CaseError as error:
            cause = str(error).strip().rpartition("\n")[2]  # numpy prints a page of advice before the cause
            reasons.append(f"{candidate.describe_failure()}: {cause}")
            self._log_progress(reasons[-1])
            return None
        return Environment(candidate.spec, runtime, launch, candidate.source, self._get_fact_overrides(candidate))

    def _prepare_launch(self, candidate: _Candidate) -> LaunchConfig:
        agent_info, release, platform = self._board.agent_info, candidate.release, candidate.interpreter.platform
        python, path, env = [self.interpreter.command], [agent_info["source"]], {}
        if release:
            env["BOARDBENCH_RUNTIME"] = release.package.replace("-", "_")
            if self._selector and candidate.interpreter is not self.interpreter:
                python = [self._selector.prepare_runtime_interpreter(self._board, release, candidate.interpreter)]
            if candidate.source != "device":
                path.append(self._install_packages(self._source.create_runtime_archive(release, platform), candidate))
        is_isolated = candidate.source == "index"
        if not self.has_own_psutil:
            self.provide_psutil()
        if is_isolated or candidate.interpreter is not self.interpreter or not self.has_own_psutil:
            path += self.provide_psutil(platform)
        if is_isolated:
            python.append("-S")  # so that no package on the device, now or later, can change the result
            env["PYTHONDONTWRITEBYTECODE"] = ""  # or numpy would be compiled again at every start
        else:
            path += agent_info["python_path"]
        return {"python": python, "path": path, "env": env}

    def _get_fact_overrides(self, candidate: _Candidate) -> dict[str, str]:
        interpreter = candidate.interpreter
        if interpreter is self.interpreter:
            return {}
        platform = interpreter.platform
        version = interpreter.version if isinstance(interpreter, Interpreter) else format_version(platform.python)
        return {"python": version} | ({"glibc": format_version(platform.glibc)} if platform.glibc else {})

    def _install_packages(self, archive: Archive, candidate: _Candidate | None = None) -> str:
        name = f"packages-{archive.key}"
        if not self._board.has_packages(name):
            if candidate:
                self._log_progress(
                    ". ".join(filter(None, [f"installing {candidate.spec}", candidate.catalog.license_notice]))
                )
            self._board.unpack_packages(name, archive.load_blob())
        return f"{self._board.workdir}/{name}"

    def _log_progress(self, text: str) -> None:
        self._board.progress.log(self._board.device.name, text)
