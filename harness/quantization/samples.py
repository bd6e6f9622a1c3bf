"""Present a data set, or random values, as a sequence of calls to a model's signatures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from harness.config.inputs import InputSettings
from harness.config.section import format_suggestion
from harness.datasets.benchmark_inputs import make_inputs, read_inputs
from harness.errors import UserError
from harness.models.classifier_head import find_classifier_head
from harness.models.graph import Array, ModelFile, Shape, Signature
from harness.models.layers import get_weights, is_weighted
from harness.models.shapes import apply_shape_setting, get_unresolved_shape, with_static_shape
from harness.quantization.compared_outputs import with_compared_outputs

if TYPE_CHECKING:
    from harness.datasets.dataset import Dataset

ShapeSetting = str | dict[str, str] | None


@dataclass(frozen=True)
class SignatureCall:
    """The inputs of one inference."""

    signature: int  # index in `ModelFile.signatures`
    inputs: list[Array]
    count: int  # samples in the batch, excluding padding
    batch_size: int


class SignatureDataset:
    """Iterates over `dataset` once for each of `signatures` (default: all). Raises `UserError` if it does not fit.

    A signature that the data does not fit takes the samples of one that differs from it only in length.
    """

    def __init__(self, model: ModelFile, dataset: Dataset, shape: ShapeSetting, signatures: Sequence[str]) -> None:
        names = [signature.name or "" for signature in model.signatures]
        for name in set(signatures) - set(names):
            raise UserError(
                f"{model.name} has no signature {name!r}. {format_suggestion(name, list(filter(None, names)))}"
            )
        self.dataset = dataset
        self.signatures = {
            index: with_compared_outputs(model, apply_shape_setting(model, signature, shape))
            for index, signature in enumerate(model.signatures)
            if not signatures or signature.name in signatures
        }
        self.heads = {index: find_classifier_head(model, signature) for index, signature in self.signatures.items()}
        self._sources = {index: self._find_source(model, signature) for index, signature in self.signatures.items()}
        self._batch_sizes = {
            index: dataset.create_pipelines(source)[0].batch_size for index, source in self._sources.items()
        }

    def _find_source(self, model: ModelFile, signature: Signature) -> Signature:
        """Return the signature whose samples `signature` takes: itself if the data fits it."""
        others = [other for other in self.signatures.values() if _differ_only_in_length(model, signature, other)]
        errors = []
        for candidate in (signature, *sorted(others, key=_count_input_values, reverse=True)):
            try:
                self.dataset.create_pipelines(candidate)
                return candidate
            except UserError as error:
                errors.append(error)
        if len(self.signatures) == 1:
            raise errors[0]
        raise UserError(
            f"{errors[0]} That is for the signature {signature.name!r}. Give an .npz with an array for each input, "
            "or choose signatures with `signature`: the others stay in FP32."
        )

    @property
    def key(self) -> list[object]:
        """JSON data that identifies the calls, for a cache key."""
        shapes = {
            index: [tensor.dynamic_shape for tensor in signature.inputs] for index, signature in self.signatures.items()
        }
        return [self.dataset.hash, shapes]

    def select_evenly(self, count_per_signature: int) -> list[SignatureCall]:
        """Return about `count_per_signature` calls per signature, evenly spaced since data is often sorted by class."""
        count = count_per_signature * len(self.signatures)
        selected = {index * len(self) // count for index in range(count)}
        return [sample for index, sample in enumerate(self) if index in selected]

    def __len__(self) -> int:
        return sum(-(-len(self.dataset) // batch_size) for batch_size in self._batch_sizes.values())

    def __iter__(self) -> Iterator[SignatureCall]:
        for index, signature in self.signatures.items():
            source, batch_size = self._sources[index], self._batch_sizes[index]
            for call_index, inputs in enumerate(self.dataset.iter_inputs(source)):
                if source is not signature:
                    inputs = [_resize_axes(x, t.dynamic_shape) for x, t in zip(inputs, signature.inputs, strict=True)]
                count = min(batch_size, len(self.dataset) - call_index * batch_size)
                yield SignatureCall(index, inputs, count, batch_size)


def generate_random_calls(model: ModelFile, index: int, shape: ShapeSetting, default_size: int) -> list[SignatureCall]:
    """Return a benchmark's default inputs for signature `index`, with `default_size` where `shape` sets no size."""
    signature = apply_shape_setting(model, model.signatures[index], shape)
    inputs = [
        with_static_shape(
            tensor, tuple(default_size if size < 0 else size for size in get_unresolved_shape(signature, tensor))
        )
        for tensor in signature.inputs
    ]
    columns = read_inputs(make_inputs(model, replace(signature, inputs=inputs), InputSettings()))
    samples = [list(map(np.asarray, sample)) for sample in zip(*columns, strict=True)]
    return [SignatureCall(index, sample, 1, 1) for sample in samples or [[]]]


def _differ_only_in_length(model: ModelFile, first: Signature, second: Signature) -> bool:
    """Return whether the inputs agree in type and rank, and the signatures share their input names or all weights."""

    def get_types(signature: Signature) -> list[tuple[str, int]]:
        return [(tensor.dtype, len(tensor.shape)) for tensor in signature.inputs]

    def get_weight_extents(signature: Signature) -> list[object]:
        operators = model.get_operators(signature.subgraph)
        return [(op.op, weights.extent) for op in operators if is_weighted(op) and (weights := get_weights(op))]

    return (
        first is not second
        and get_types(first) == get_types(second)
        and (
            [tensor.name for tensor in first.inputs] == [tensor.name for tensor in second.inputs]
            or get_weight_extents(first) == get_weight_extents(second) != []
        )
    )


def _count_input_values(signature: Signature) -> int:
    return sum(int(np.prod(tensor.shape)) for tensor in signature.inputs)


def _resize_axes(values: Array, shape: Shape) -> Array:
    """Truncate or repeat `values` along each axis that has a static size in `shape`."""
    for axis, size in enumerate(shape):
        values = values if size < 0 else values.take(range(size), axis, mode="wrap")
    return values
