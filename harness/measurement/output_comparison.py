"""Compare a reduced precision with FP32 where a model has no validation set, on the inputs that there are."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.config.inputs import Preprocess
from harness.datasets.benchmark_inputs import read_inputs
from harness.datasets.dataset import Dataset
from harness.datasets.source import SampleColumn
from harness.errors import UserError
from harness.measurement.accuracy.scores import add_accuracy
from harness.measurement.planning.plan import PlannedCase, open_model_dataset
from harness.measurement.workload import Workload
from harness.models.graph import Array, Shape, Tensor
from harness.progress import Progress
from harness.records.case import Case
from harness.runtimes.registry import get_model_runtime

if TYPE_CHECKING:
    from harness.devices.session import Session
    from harness.store import Store


def add_output_comparison(
    session: Session, case: Case, planned: PlannedCase, store: Store | None, progress: Progress
) -> None:
    """Set the SQNR and agreement of `case`, on the calibration set or else on the timing inputs.

    The user did not request this measurement, so a failure leaves the accuracy unknown and the status unchanged.
    """
    model = planned.workload.model
    if not (planned.fp32 and get_model_runtime(model).is_deterministic(model)):
        return
    scored = replace(case, flags=[], details={})
    try:
        calibration = open_model_dataset(planned.settings.calibration, planned.settings)
        data = calibration or Dataset(_TimingInputSource(planned.workload), Preprocess())
        data.labels = data.targets = None  # the variant was fitted to these samples, so its top-1 would be biased
        add_accuracy(session, scored, replace(planned, validation=data), planned.fp32, store, progress)
    except UserError as error:
        scored.error = str(error)
    if scored.sqnr_db is None:
        progress.log(
            session.device.name, f"{planned.key.label}: not compared with FP32: {scored.error or 'no outputs'}"
        )
        return
    case.sqnr_db, case.max_error, case.accuracy_samples = scored.sqnr_db, scored.max_error, scored.accuracy_samples
    case.agreement = scored.agreement if calibration else None  # meaningless on a few random inputs
    case.details["accuracy"] = scored.details["accuracy"] | {
        "source": "calibration" if calibration else "timing_inputs"
    }


class _TimingInputSource:
    """The timing inputs of `workload` as real values, so that FP32 receives exactly what the variant does."""

    path = Path("the timing inputs")
    files: list[str] | None = None
    labels: Array | None = None

    def __init__(self, workload: Workload) -> None:
        self._digest = workload.inputs.hash
        self._arrays = {
            tensor.name: tensor.dequantize(samples) if tensor.quantized else samples
            for tensor, samples in zip(workload.signature.inputs, read_inputs(workload.inputs), strict=True)
        }
        self.count = min(map(len, self._arrays.values()), default=0)

    def compute_digest(self) -> str:
        return self._digest

    def get_columns(self, inputs: list[Tensor], shapes: list[Shape], preprocess: Preprocess) -> list[SampleColumn]:
        if len(inputs) != len(self._arrays):
            raise UserError("the two variants have different inputs")
        names = [tensor.name for tensor in inputs]
        arrays = [self._arrays[name] for name in (names if set(names) == set(self._arrays) else self._arrays)]
        return [SampleColumn(array.shape[1:], array.dtype, array.__iter__, self.count) for array in arrays]
