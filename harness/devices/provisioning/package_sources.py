"""Where a device's packages come from: the package index, or the directory that its `wheels` setting names."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from harness.config.device import Device
from harness.devices.provisioning import releases as runtimes
from harness.devices.provisioning.archives import Archive, create_index_archive, create_wheel_archive
from harness.devices.provisioning.platforms import Platform, format_version
from harness.devices.provisioning.releases import NEWEST, find_catalog, find_incompatibility, list_requirements
from harness.runtimes.releases import Release, ReleaseCatalog

PSUTIL_REQUIREMENT = "psutil==7.2.2"

WHEELS_REMEDY = 'Set `wheels` to a directory of wheels for it, or install a runtime on it and set runtime = "system"'


class PackageSource(Protocol):
    @property
    def name(self) -> Literal["index", "wheels"]: ...

    def list_releases(self, spec: str, catalog: ReleaseCatalog | None = None) -> list[Release]:
        """Return the releases that match `spec`, for any platform, in order of preference.

        `catalog` defaults to the first that accepts `spec`.
        """

    def is_compatible(self, release: Release, platform: Platform) -> bool: ...

    def describe_unavailable(self, spec: str, platform: Platform, catalog: ReleaseCatalog | None = None) -> str:
        """Return why no release that matches `spec` is compatible with `platform`, and the remedy."""

    def create_runtime_archive(self, release: Release, platform: Platform) -> Archive: ...

    def create_psutil_archive(self, platform: Platform) -> Archive | None:
        """Return None if there is no psutil wheel for `platform`."""


def create_package_source(device: Device) -> PackageSource:
    return WheelDirectory(device.wheels) if device.wheels else PackageIndex()


class PackageIndex:
    """PyPI, or the mirror that uv is configured with."""

    name: Literal["index"] = "index"

    def list_releases(self, spec: str, catalog: ReleaseCatalog | None = None) -> list[Release]:
        return runtimes.list_index_releases(spec, catalog)

    def is_compatible(self, release: Release, platform: Platform) -> bool:
        return platform.has_index_wheels and not find_incompatibility(release, platform)

    def describe_unavailable(self, spec: str, platform: Platform, catalog: ReleaseCatalog | None = None) -> str:
        catalog = catalog or find_catalog(spec)
        if platform.arch == "armv7l":
            return (
                f"PyPI has no armv7l wheels of numpy or {catalog.packages[0]}. {describe_armv7_requirements(platform)}"
            )
        if not platform.has_index_wheels:
            target = f"{platform.arch}{' macOS' * platform.is_macos}"
            return f"PyPI has no {catalog.packages[0]} wheels for {target}. {WHEELS_REMEDY}"
        if releases := self.list_releases(spec, catalog):
            return "; ".join(filter(None, (find_incompatibility(release, platform) for release in releases)))
        pinned = ", ".join(release.spec for release in catalog.pinned)
        return f"{spec} allows none of the pinned runtimes ({pinned}). Name one version, with =="

    def create_runtime_archive(self, release: Release, platform: Platform) -> Archive:
        return create_index_archive(list_requirements(release, platform), platform.build_uv_options())

    def create_psutil_archive(self, platform: Platform) -> Archive | None:
        if not platform.has_index_wheels:
            return None
        # Its wheels use the stable ABI, so the one for the oldest platform serves every runtime on the device.
        oldest = replace(platform, python=(3, 9), glibc=platform.glibc and (2, 17))
        return create_index_archive([PSUTIL_REQUIREMENT], oldest.build_uv_options())


@dataclass(frozen=True)
class _Wheel:
    package: str
    version: Version
    tags: frozenset[Tag]
    path: Path

    @property
    def spec(self) -> str:
        return f"{self.package}=={self.version}"


class WheelDirectory:
    """A directory of wheels on the host. It may hold wheels for several platforms."""

    name: Literal["wheels"] = "wheels"

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._wheels: list[_Wheel] = []
        for path in sorted(directory.glob("[!.]*.whl")):  # macOS adds a ._NAME file for each file that it copies
            with suppress(InvalidWheelFilename):
                package, version, _, tags = parse_wheel_filename(path.name)
                self._wheels.append(_Wheel(package, version, tags, path))
        self._wheels.sort(key=lambda wheel: wheel.version, reverse=True)

    def list_releases(self, spec: str, catalog: ReleaseCatalog | None = None) -> list[Release]:
        catalog = catalog or find_catalog(spec)
        wheels = [wheel for package in catalog.packages for wheel in self._wheels if wheel.package == package]
        releases = dict.fromkeys(
            runtimes.create_release(catalog, wheel.package, str(wheel.version)) for wheel in wheels
        )
        return [release for release in releases if runtimes.matches_spec(spec, release)]

    def is_compatible(self, release: Release, platform: Platform) -> bool:
        available = {wheel.spec for wheel in self._list_compatible_wheels(platform)}
        return available.issuperset([release.spec, *release.dependencies])

    def describe_unavailable(self, spec: str, platform: Platform, catalog: ReleaseCatalog | None = None) -> str:
        missing = " or ".join((catalog or find_catalog(spec)).packages) if spec == NEWEST else spec
        cause = f"{self._directory} has no wheel of {missing} for {platform}"
        return f"{cause}. {describe_armv7_requirements(platform)}" if platform.arch == "armv7l" else cause

    def create_runtime_archive(self, release: Release, platform: Platform) -> Archive:
        return create_wheel_archive(list(self.select_wheels(release, platform).values()))

    def create_psutil_archive(self, platform: Platform) -> Archive | None:
        paths = [wheel.path for wheel in self._list_compatible_wheels(platform) if wheel.package == "psutil"]
        return create_wheel_archive(paths[:1]) if paths else None

    def select_wheels(self, release: Release, platform: Platform) -> dict[str, Path]:
        """Return, by package, the wheel of `release` and the newest compatible wheel of every other package."""
        selected: dict[str, Path] = {}
        runtime_packages = runtimes.list_runtime_packages()
        for wheel in self._list_compatible_wheels(platform):
            if wheel.package in runtime_packages and wheel.spec not in (release.spec, *release.dependencies):
                continue
            if wheel.package == "numpy" and release.requires_numpy_1 and wheel.version.major > 1:
                continue
            selected.setdefault(wheel.package, wheel.path)
        return selected

    def _list_compatible_wheels(self, platform: Platform) -> list[_Wheel]:
        tags = platform.list_wheel_tags()
        return [wheel for wheel in self._wheels if wheel.tags & tags]


def describe_armv7_requirements(platform: Platform | None) -> str:
    """Return what a 32-bit ARM device needs. `platform` is that of its interpreter, if it has a usable one."""
    if platform and platform.python <= (3, 11):
        version = "2.14.0" if platform.python == (3, 11) or (platform.glibc or ()) >= (2, 34) else "2.13.0"
        return (
            "Install numpy 1 on the device (Debian's python3-numpy), download the armv7l wheel of tflite-runtime "
            f"{version} for Python {format_version(platform.python)}, and set `wheels` to its directory"
        )
    actual = f", not {format_version(platform.python)}" if platform else ""
    return (
        f"The only 32-bit ARM runtime is tflite-runtime, which needs Python 3.9 to 3.11{actual}, and there is no "
        "managed Python for 32-bit ARM. Install a 64-bit OS (Raspberry Pi 3, Zero 2 and later), or 32-bit "
        "Raspberry Pi OS "
        'Bookworm and set `wheels`. If `uname -m` prints aarch64, python = "managed" measures 64-bit code on this OS'
    )
