"""Runtime releases as revisions: each runs the same model file."""

import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from packaging.version import Version
from uv import find_uv_bin

from harness.config.device import Device
from harness.devices.provisioning.managed_python import PYTHON_VERSIONS
from harness.devices.provisioning.package_sources import WheelDirectory
from harness.devices.provisioning.platforms import format_version
from harness.devices.provisioning.releases import find_catalog
from harness.devices.session import Session
from harness.errors import UserError
from harness.measurement.planning.plan import PlannedCase
from harness.measurement.workload import Workload, get_workload_environment
from harness.packages import PackageError
from harness.records.bisection import RUNTIME_PREFIX
from harness.regression.bisect.revision import Candidate, Revision

_UV_NO_SOLUTION = 1  # uv's exit code; another failure, such as that of the network, gives 2


class _Release(NamedTuple):
    """Sorts from oldest to newest."""

    package_rank: int
    version: Version
    package: str


def list_runtime_revisions(session: Session, good: str, bad: str, planned: PlannedCase) -> list[Revision]:
    """Return the runtime specs `good` and `bad`, with the releases between them. Raises CaseError if one is unusable.

    The releases of a superseded package, such as tflite-runtime, precede those of its successor.
    """
    ends = [_resolve_release(session, _load_candidate(planned, spec).workload) for spec in (good, bad)]
    older, newer = sorted(ends)
    if older.package == newer.package:
        between = list_release_specs(session.device, older.package, older.version, newer.version)
    else:
        between = list_release_specs(session.device, older.package, older.version, None)
        between += list_release_specs(session.device, newer.package, None, newer.version)
    if ends[0] != older:
        between.reverse()
    return [
        Revision(RUNTIME_PREFIX + spec, planned.file, partial(_load_candidate, planned, spec))
        for spec in (good, *between, bad)
    ]


def _load_candidate(planned: PlannedCase, spec: str) -> Candidate:
    workload = replace(planned.workload, runtime=spec)
    return Candidate(workload, replace(planned, workload=workload))


def _resolve_release(session: Session, workload: Workload) -> _Release:
    runtime = get_workload_environment(session, workload).runtime
    package, _, version = runtime.partition("==")
    try:
        return _Release(-find_catalog(runtime).packages.index(package), Version(version), package)
    except ValueError, StopIteration:
        raise UserError(f"The runtime {workload.runtime} is {runtime}, which is not a published release.") from None


def list_release_specs(device: Device, package: str, after: Version | None, before: Version | None) -> list[str]:
    """Return the releases of `package` strictly between `after` and `before`, oldest first. None is no limit."""
    bounds = [f"{operator}{version}" for operator, version in ((">", after), ("<", before)) if version]
    if device.wheels:
        releases = WheelDirectory(device.wheels).list_releases(package + ",".join(bounds))
        versions = [Version(release.version) for release in releases]
    else:
        versions = list(_list_index_versions(package, bounds))
    return [f"{package}=={version}" for version in sorted(versions)]


def _list_index_versions(package: str, bounds: list[str]) -> set[Version]:
    """Return the versions within `bounds` that have a wheel for some Python that a device can run.

    uv knows the user's index but cannot list versions, so it resolves repeatedly, excluding those already found.
    """
    command = [find_uv_bin(), "pip", "compile", "-", "--quiet", "--no-deps", "--only-binary", ":all:", "--universal"]
    command += ["--prerelease", "disallow", "--python", sys.executable, "--python-version"]
    versions: set[Version] = set()
    for python in map(format_version, PYTHON_VERSIONS):
        while True:
            requirement = package + ",".join([*bounds, *(f"!={version}" for version in versions)])
            process = subprocess.run([*command, python], input=requirement, capture_output=True, text=True)
            if process.returncode == _UV_NO_SOLUTION:
                break
            if process.returncode:
                raise PackageError(f"uv could not list the releases of {package}: {' '.join(process.stderr.split())}")
            versions.update(map(Version, re.findall(r"^[\w.-]+==(\S+)", process.stdout, re.MULTILINE)))
    return versions
