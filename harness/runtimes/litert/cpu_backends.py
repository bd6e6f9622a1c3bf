"""The backends `cpu`, `cpu-fp16` and `cpu-plain`."""

import functools

from device_agents.rpc.messages import EngineSpec, InspectionResult
from harness.blobs import Blob
from harness.errors import CaseSkippedError
from harness.models.graph import ModelFile
from harness.records.device_facts import DeviceFacts
from harness.runtimes.base import Backend, BackendReport
from harness.runtimes.litert.delegation import summarize_delegation
from harness.runtimes.litert.engine_spec import build_interpreter_spec

_FP16_CPU_FEATURES = {"asimdhp", "avx512_fp16"}
_FP16_METADATA_KEY = "reduced_precision_support"
_PRECISIONS_WITH_FLOAT_ACTIVATIONS = ("fp32", "fp16", "dynamic")


class XnnpackBackend(Backend):
    """XNNPACK. It computes in FP32, unless the model's metadata allows FP16 and the CPU supports it."""

    use_xnnpack = True

    @property
    def model(self) -> ModelFile:
        """The model as the device receives it."""
        return self.context.model

    def prepare_model(self) -> Blob:
        return self.model.blob

    def build_engine_spec(self) -> EngineSpec:
        context = self.context
        return build_interpreter_spec(
            self.model, context.signature, backend=context.name, threads=context.threads, use_xnnpack=self.use_xnnpack
        )

    def interpret_inspection(self, result: InspectionResult) -> BackendReport:
        return summarize_delegation(self.context, result)

    def may_reduce_precision(self) -> bool:
        return self.use_xnnpack and _FP16_METADATA_KEY in self.model.metadata and _supports_fp16(self.context.facts)

    def determine_arithmetic(self, fp16_observed: bool | None) -> str | None:
        if self.may_reduce_precision() and fp16_observed is not False:
            return "fp16"
        return "fp32" if self.context.model.precision == "fp16" else None


class BuiltinKernelsBackend(XnnpackBackend):
    """The interpreter's own kernels, with no delegate."""

    use_xnnpack = False


class XnnpackFp16Backend(XnnpackBackend):
    """XNNPACK with FP16 arithmetic, requested through the model's metadata."""

    @property
    def model(self) -> ModelFile:
        return _add_fp16_metadata(self.context.model)

    def check_support(self) -> None:
        # The runtimes report success on any CPU, so its features are checked here.
        if not _supports_fp16(self.context.facts):
            raise CaseSkippedError("this CPU has no FP16 arithmetic (asimdhp, from Armv8.2)")
        if (precision := self.context.model.precision) not in _PRECISIONS_WITH_FLOAT_ACTIVATIONS:
            raise CaseSkippedError(f"FP16 arithmetic does not apply to a model in {precision}")

    def determine_arithmetic(self, fp16_observed: bool | None) -> str | None:
        if fp16_observed is False:
            raise CaseSkippedError("XNNPACK could not run this model in FP16, and fell back to FP32")
        return "fp16"


def _supports_fp16(facts: DeviceFacts) -> bool:
    is_apple_silicon = facts.get("arch") == "arm64"  # macOS lists no CPU features
    return is_apple_silicon or not _FP16_CPU_FEATURES.isdisjoint(facts.get("cpu_features") or ())


@functools.lru_cache(maxsize=4)
def _add_fp16_metadata(model: ModelFile) -> ModelFile:
    from harness.runtimes.litert.editor import with_metadata

    return with_metadata(model, _FP16_METADATA_KEY, "fp16accfp16")
