"""Lists the board's GPUs through the Vulkan loader. It needs only the standard library."""

from __future__ import annotations

import ctypes
import struct
from ctypes import byref, c_uint32, c_void_p
from pathlib import Path

from device_agents.processes.errors import WorkerError
from device_agents.processes.pool import WorkerPool
from device_agents.rpc.messages import GpuAdapter, LaunchConfig

_TIMEOUT_S = 30
_VULKAN_1_1 = 1 << 22 | 1 << 12
_INSTANCE_CREATE_INFO, _PROPERTIES_2, _DRIVER_PROPERTIES = 1, 1000059001, 1000196000  # values of VkStructureType
_CPU_DEVICE_TYPE = 4


class _Structure(ctypes.Structure):
    """A Vulkan output structure, with room for the fields of either type that is queried here."""

    _fields_ = (("type", c_uint32), ("next", c_void_p), ("fields", ctypes.c_uint64 * 128))


def list_gpu_adapters(workers: WorkerPool, python: str) -> list[GpuAdapter]:
    """Query the drivers in a worker process of the interpreter `python`, since one may crash or hang."""
    # A driver opens its shader cache even for this query.
    variables = {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}
    launch = LaunchConfig(python=[python], path=[str(Path(__file__).parents[1])], env=variables)
    with workers.start(launch, f"{__name__}:AdapterQueryWorker") as worker:
        try:
            adapters: list[GpuAdapter] = worker.call("query_adapters", _TIMEOUT_S)
        except WorkerError as error:
            raise WorkerError(f"the Vulkan driver failed to list its adapters: {error}") from None
    return adapters


class AdapterQueryWorker:
    def query_adapters(self) -> list[GpuAdapter]:
        """Return an empty list if there is no loader, or no driver that supports Vulkan 1.1."""
        try:
            vulkan = ctypes.CDLL("libvulkan.so.1")
        except OSError:
            return []
        application = ctypes.create_string_buffer(struct.pack("IPPIPII", 0, 0, 0, 0, 0, 0, _VULKAN_1_1))
        create_info = struct.pack("IPIPIPIP", _INSTANCE_CREATE_INFO, 0, 0, ctypes.addressof(application), 0, 0, 0, 0)
        instance, count = c_void_p(), c_uint32()
        if vulkan.vkCreateInstance(create_info, None, byref(instance)):
            return []
        vulkan.vkEnumeratePhysicalDevices(instance, byref(count), None)
        devices = (c_void_p * count.value)()
        vulkan.vkEnumeratePhysicalDevices(instance, byref(count), devices)
        return [_describe_adapter(vulkan, c_void_p(device)) for device in devices]


def _describe_adapter(vulkan: ctypes.CDLL, device: c_void_p) -> GpuAdapter:
    driver = _Structure(_DRIVER_PROPERTIES)
    properties = _Structure(_PROPERTIES_2, ctypes.addressof(driver))
    vulkan.vkGetPhysicalDeviceProperties2(device, byref(properties))
    _, version, _, _, device_type, name = struct.unpack_from("5I256s", properties.fields)
    _, driver_name, driver_info = struct.unpack_from("I256s256s", driver.fields)
    # Vulkan 1.1 drivers may leave the driver's properties empty. The encoding of `version` depends on the vendor.
    description = f"{_decode_text(driver_name)} {_decode_text(driver_info)}".strip() or f"{version:#x}"
    return {"name": _decode_text(name), "driver": description, "is_software": device_type == _CPU_DEVICE_TYPE}


def _decode_text(field: bytes) -> str:
    return " ".join(field.partition(b"\0")[0].decode(errors="replace").split())
