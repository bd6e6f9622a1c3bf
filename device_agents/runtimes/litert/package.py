"""Which of the two LiteRT packages this process uses."""

from __future__ import annotations

import importlib
import importlib.util
import os

from device_agents.processes.errors import UnsupportedError

PACKAGE = os.environ.get("BOARDBENCH_RUNTIME") or (
    "ai_edge_litert" if importlib.util.find_spec("ai_edge_litert") else "tflite_runtime"
)


def get_runtime_version() -> str:
    """Return "package==version"."""
    return f"{PACKAGE.replace('_', '-')}=={importlib.import_module(PACKAGE).__version__}"


def has_c_api(min_version: tuple[int, int]) -> bool:
    """Return whether the runtime is ai-edge-litert `min_version` or later."""
    version = get_runtime_version().partition("==")[2]
    return PACKAGE == "ai_edge_litert" and tuple(map(int, version.split(".")[:2])) >= min_version


def require_c_api(min_version: tuple[int, int], feature: str) -> None:
    """Raise UnsupportedError, which names `feature`, unless `has_c_api(min_version)`."""
    if not has_c_api(min_version):
        required = f"ai-edge-litert {min_version[0]}.{min_version[1]}"
        raise UnsupportedError(f"{get_runtime_version()} has no {feature}; it requires {required} or later")
