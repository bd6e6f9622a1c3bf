"""Choosing the interpreter for the agent and for each runtime, and installing a managed one where none fits.

Each choice is recorded in the device's `workdir`, so that every controller makes the same one from then on.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath

from harness.blobs import Blob
from harness.config.device import MANAGED, Device
from harness.devices.agent import get_configured_python, get_interpreter_key
from harness.devices.device_client import DeviceClient
from harness.devices.provisioning.archives import load_tar_archive
from harness.devices.provisioning.device_shell import DeviceShell, Interpreter
from harness.devices.provisioning.managed_python import (
    LAUNCHER_NAME,
    PYTHON_VERSIONS,
    ManagedPython,
    list_managed_pythons,
)
from harness.devices.provisioning.package_sources import create_package_source, describe_armv7_requirements
from harness.devices.provisioning.platforms import Platform, format_version
from harness.devices.provisioning.releases import NEWEST, find_incompatibility
from harness.errors import CaseError, DeviceError
from harness.packages import PackageError
from harness.progress import Progress
from harness.runtimes.releases import Release
from harness.transports import Transport

_CANDIDATE_COMMANDS = ("python3", *(f"python{format_version(version)}" for version in PYTHON_VERSIONS), "python")
_MANAGED_COMMAND = re.compile(rf".*/(python-[0-9a-f]{{64}})/{LAUNCHER_NAME}")


class InterpreterSelector:
    """`sent_bytes` counts the managed interpreters that were sent over `transport`."""

    def __init__(self, transport: Transport, device: Device, progress: Progress) -> None:
        self.transport, self._device, self._progress = transport, device, progress
        self._shell = DeviceShell(transport, device)
        self._source = create_package_source(device)
        self._key = get_interpreter_key(device)
        self._corrupt_commands: set[str] = set()
        self._selected_command: str | None = None
        self.sent_bytes = 0

    def confirm_agent_interpreter(self, board: DeviceClient) -> bool:
        """Return whether the agent may stay on the interpreter that it started with, and record it if so."""
        if get_configured_python(self._device):
            return True
        command = board.agent_info["python"]
        if not self._verify_files(board, command):
            return False
        if board.read_interpreters().get(self._key) != command:
            if self._selected_command is None:
                interpreter = Interpreter.from_description(command, board.describe_interpreter())
                if not self._supports_agent(interpreter):
                    return False
            with suppress(CaseError):  # on a full disk the session must still open, for `provision --clean`
                board.record_interpreter(self._key, command)
        return True

    def select_agent_interpreter(self) -> str:
        """Return the command of an interpreter for the agent, installing a managed one if necessary."""
        if self._selected_command:  # the agent has failed on it
            self._corrupt_commands.add(self._selected_command)
        recorded = self._shell.system.recorded_interpreters.get(self._key, "")
        selection = self._select_interpreter(recorded, self._source.list_releases(NEWEST), self._supports_agent)
        # One that has no runtime still runs the agent, which can then report the device and what it lacks.
        selection = selection or next((own for own in self._own_interpreters if not own.defect), None)
        if selection is None:
            raise DeviceError(self._describe_missing_interpreter())
        if isinstance(selection, ManagedPython):
            command = self._get_launcher_path(selection)
            if command in self._corrupt_commands or not self._shell.probe_interpreters([command]):
                self._install_python(selection)
            self._selected_command = command
        else:
            self._selected_command = selection.command
        return self._selected_command

    def select_runtime_interpreter(self, board: DeviceClient, release: Release) -> Interpreter | ManagedPython | None:
        """Select an interpreter for a `release` that the agent's cannot run. Nothing is installed."""
        if self._device.python not in (None, MANAGED):
            return None

        def supports_release(interpreter: Interpreter) -> bool:
            return not interpreter.defect and self._source.is_compatible(release, interpreter.platform)

        recorded = board.read_interpreters().get(f"{self._key}:{release.spec}", "")
        return self._select_interpreter(recorded, [release], supports_release)

    def prepare_runtime_interpreter(
        self, board: DeviceClient, release: Release, selection: Interpreter | ManagedPython
    ) -> str:
        """Install `selection` if necessary, record it for `release`, and return its command."""
        if isinstance(selection, ManagedPython):
            command = self._get_launcher_path(selection)
            if not self._verify_files(board, command):
                self._install_python(selection)
                if not self._verify_files(board, command):
                    raise PackageError(f"{selection.file_name} failed verification on the device")
        else:
            command = selection.command
        board.record_interpreter(f"{self._key}:{release.spec}", command)
        return command

    def describe_missing_archive(self) -> str:
        """Return the remedy for a device whose `wheels` directory holds no managed Python for it."""
        arch = self._shell.system.kernel_arch
        return f"Run `boardbench provision --download DIRECTORY --arch {arch}` on a host with internet access"

    def describe_absent_python(self, releases: list[Release]) -> str | None:
        """Return the cause if one of `releases` lacks only its managed Python in the `wheels` directory."""
        candidates = self._list_managed_candidates(releases)
        if not candidates or self._device.python not in (None, MANAGED) or any(map(self._is_available, candidates)):
            return None
        return f"its other wheels need {candidates[0].file_name}, which it lacks. {self.describe_missing_archive()}"

    def _list_managed_candidates(self, releases: list[Release]) -> list[ManagedPython]:
        return [
            candidate
            for release in releases
            for candidate in self._managed_pythons
            if self._source.is_compatible(release, candidate.platform)
            and not find_incompatibility(release, candidate.platform)
        ]

    def _select_interpreter(
        self, recorded: str, releases: list[Release], is_suitable: Callable[[Interpreter], bool]
    ) -> Interpreter | ManagedPython | None:
        """Prefer the `recorded` command, then the device's own interpreters, then a managed one for `releases`."""
        if recorded and not is_managed_command(recorded):
            for interpreter in filter(is_suitable, self._shell.probe_interpreters([recorded])):
                return interpreter
        candidates = self._list_managed_candidates(releases)
        for candidate in candidates:
            if self._get_launcher_path(candidate) == recorded:
                return candidate
        available = [candidate for candidate in candidates if self._is_available(candidate)]
        return next(filter(is_suitable, self._own_interpreters), None) or next(iter(available), None)

    def _supports_agent(self, interpreter: Interpreter) -> bool:
        return not interpreter.defect and bool(
            interpreter.installed_releases or self._has_runtime(interpreter.platform)
        )

    def _has_runtime(self, platform: Platform) -> bool:
        return any(self._source.is_compatible(release, platform) for release in self._source.list_releases(NEWEST))

    @cached_property
    def _own_interpreters(self) -> list[Interpreter]:
        return [] if self._device.python == MANAGED else self._shell.probe_interpreters(_CANDIDATE_COMMANDS)

    @cached_property
    def _managed_pythons(self) -> list[ManagedPython]:
        system = self._shell.system
        # 64-bit timings do not predict those of a 32-bit OS, so there the user must ask for them.
        if not system.is_linux or (system.is_armv7 and self._device.python != MANAGED):
            return []
        return list_managed_pythons(system.kernel_arch, system.glibc)

    def _is_available(self, python: ManagedPython) -> bool:
        return self._device.wheels is None or (self._device.wheels / python.file_name).is_file()

    def _get_launcher_path(self, python: ManagedPython) -> str:
        return f"{self._shell.system.workdir}/python-{python.archive.key}/{LAUNCHER_NAME}"

    def _verify_files(self, board: DeviceClient, command: str) -> bool:
        """Verify a managed interpreter's files, which also protects them from eviction for this session."""
        if is_managed_command(command) and not board.has_packages(PurePosixPath(command).parent.name):
            self._corrupt_commands.add(command)
            return False
        return True

    def _install_python(self, python: ManagedPython) -> None:
        self._shell.check_workdir()
        description = f"Python {format_version(python.platform.python)}{' with glibc' * python.bundles_glibc}"
        self._progress.log(self._device.name, f"installing {description}")
        archive = self._load_archive(python)
        self._shell.install_interpreter(f"python-{python.archive.key}", archive)
        self.sent_bytes += archive.size

    def _load_archive(self, python: ManagedPython) -> Blob:
        try:
            if self._device.wheels:
                return load_tar_archive(self._device.wheels / python.file_name)
            return python.archive.load_blob()
        except (OSError, PackageError) as error:
            raise PackageError(f"{error}. {self.describe_missing_archive()}, and set `wheels` to it") from None

    def _describe_missing_interpreter(self) -> str:
        system = self._shell.system
        defects = dict.fromkeys(own.defect for own in self._own_interpreters if own.defect)
        cause = "; ".join(defects) or "the device has no Python 3.9 or newer"
        if self._device.python == MANAGED:
            cause = f'python = "{MANAGED}" is set'
        if self._managed_pythons:
            missing = f"{self._device.wheels} has no managed Python with a runtime for {system.kernel_arch}"
            return f"{cause}, and {missing}. {self.describe_missing_archive()}"
        if system.is_armv7:
            return f"{cause}. {describe_armv7_requirements(None)}"
        return f"{cause}, and there is a managed Python only for aarch64 and x86_64 Linux. Install one and set `python`"


def is_managed_command(command: str) -> bool:
    """Return whether `command` is the launcher of a managed interpreter."""
    return bool(_MANAGED_COMMAND.fullmatch(command))
