"""The client of the quantizer process, which isolates the host from crashes in native code."""

import atexit
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from device_agents.processes.errors import WorkerError
from device_agents.processes.pool import WorkerPool
from device_agents.rpc import arrays
from harness.devices.host_python import get_host_launch_config
from harness.errors import UserError
from harness.models.graph import Array, ModelFile
from harness.models.layers import NodeId, Ranges
from harness.packages import PackageError, install_packages
from harness.progress import Progress
from harness.quantization.compared_outputs import with_compared_outputs
from harness.quantization.mapped_files import map_blob
from harness.quantization.quantizers import get_quantizer_spec
from harness.quantization.samples import SignatureCall, SignatureDataset
from harness.records.layer import Fp16Verdict
from harness.stats.quantization_error import ErrorColumns

_TIMEOUT_S = 1800

# Importing the quantizer costs more than converting a small model, so one fork server serves every derivation.
_workers = WorkerPool()
atexit.register(_workers.close)


class QuantizationError(UserError):
    """The model cannot be converted or run, although the request is valid. Other variants may still be made."""


class QuantizerClient:
    """A quantizer process that holds one FP32 model, its calibrated ranges, and the latest conversion."""

    def __init__(self, model: ModelFile, progress: Progress, directory: str) -> None:
        """The process keeps its temporary files in `directory`."""
        self.model, self.progress = model, progress
        self.signatures = [with_compared_outputs(model, signature) for signature in model.signatures]
        self._blob = map_blob(model.blob)
        self.report_status("preparing the quantizer")
        spec = get_quantizer_spec(model)
        requirements = [line for line in spec.requirements.read_text().splitlines() if line[0] != "#"]
        try:
            packages = install_packages(sorted(requirements, key=lambda line: "quantizer" not in line))
        except PackageError as error:
            raise QuantizationError(
                f"the quantizer is installed on first use, from PyPI or $UV_INDEX_URL: {error}"
            ) from None
        launch = get_host_launch_config()
        launch = {**launch, "path": [str(packages), *launch["path"]], "env": dict(spec.environment)}
        self._worker = _workers.start(
            launch, spec.worker, _TIMEOUT_S, path=str(self._blob.path), name=model.name, directory=directory
        )

    def report_status(self, text: str, completed: int | None = None, total: int | None = None) -> None:
        self.progress.status("host", f"{self.model.name}: {text}", completed, total)

    def calibrate_ranges(self, samples: SignatureDataset) -> Ranges:
        """Measure each activation's range on `samples`. One that is never computed, or not finite, has none."""
        self._stream_samples("track_ranges", "calibrating", samples)
        return {NodeId(*node_id): (low, high) for node_id, (low, high) in self._call_worker("get_ranges")}

    def measure_activation_errors(self, samples: SignatureDataset) -> dict[NodeId, tuple[Fp16Verdict, ErrorColumns]]:
        """Return the FP16 verdict and error statistics of each activation. Requires `calibrate_ranges` first."""
        self._stream_samples("accumulate_errors", "examining activations", samples)
        return {
            NodeId(*node_id): (verdict, columns)
            for node_id, verdict, columns in self._call_worker("get_activation_errors")
        }

    def measure_local_errors(self, layers: list[NodeId], calls: list[SignatureCall]) -> dict[NodeId, float]:
        """Return the SQNR at the output of each of `layers` that has an INT8 kernel, given exact inputs."""
        self._call_worker("prepare_local_errors", layers=layers)
        self._stream_samples("accumulate_local_errors", "examining layers", calls)
        return {NodeId(*node_id): sqnr_db for node_id, sqnr_db in self._call_worker("get_local_errors")}

    def convert_model(self, to: str, fp32_layers: Iterable[NodeId]) -> None:
        """Convert every layer except `fp32_layers` to the precision `to`."""
        self._call_worker("convert_model", to=to, fp32_layers=sorted(fp32_layers))

    def run(self, sample: SignatureCall, *, converted: bool, final: bool = False) -> list[Array]:
        """Return the dequantized outputs of the latest conversion if `converted`, else those of the FP32 model.

        They are the model's own outputs if `final`, else those in `signatures`, which precede any post-processing.
        """
        outputs = self._call_worker("run_signature" if final else "run", **_encode_call(sample), converted=converted)
        return [arrays.unpack_array(output) for output in outputs]

    def export_model(self, path: Path) -> None:
        """Write the latest conversion to `path`, with the files that are packed into the FP32 model."""
        self._call_worker("export_model", path=str(path))

    def close(self) -> None:
        self._worker.close()

    def _stream_samples(self, method: str, activity: str, samples: SignatureDataset | list[SignatureCall]) -> None:
        for completed, sample in enumerate(samples):
            self.report_status(activity, completed, len(samples))
            self._call_worker(method, **_encode_call(sample))

    def _call_worker(self, method: str, **arguments: Any) -> Any:
        return self._worker.call(method, _TIMEOUT_S, **arguments)


@contextmanager
def open_quantizer(model: ModelFile, progress: Progress) -> Iterator[QuantizerClient]:
    """Start a quantizer process for `model`. A failure in that process is raised as `QuantizationError`."""
    try:
        with (
            tempfile.TemporaryDirectory(prefix="boardbench-") as directory,
            closing(QuantizerClient(model, progress, directory)) as quantizer,
        ):
            yield quantizer
    except WorkerError as error:
        raise QuantizationError(f"{model.name} could not be quantized or run on this host: {error}") from None


def _encode_call(sample: SignatureCall) -> dict[str, Any]:
    return {"signature": sample.signature, "sample": [arrays.pack_array(array) for array in sample.inputs]}
