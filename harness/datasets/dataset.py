"""A data set that supplies inputs to any variant of a model. It is safe to read from several threads."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from harness.config.inputs import Preprocess
from harness.config.task import LabelMapping, Task
from harness.datasets.class_indices import apply_mapping, list_label_mappings, resolve_class_indices
from harness.datasets.image_directory import ImageDirectorySource
from harness.datasets.input_pipeline import InputPipeline
from harness.datasets.mask_files import read_mask
from harness.datasets.source import ImageLayout, SampleSource, hash_file
from harness.errors import UserError
from harness.models.graph import Array, Signature, Tensor
from harness.models.shapes import get_unresolved_shape


class Dataset:
    """The samples of `source`, with their labels and preprocessing."""

    def __init__(
        self, source: SampleSource, preprocess: Preprocess, classes: Path | None = None, task: Task | None = None
    ) -> None:
        self._source, self._preprocess = source, preprocess
        self.path, self.files = source.path, source.files
        self.classes, self.task = classes, task or Task()
        self.objects = source.objects if isinstance(source, ImageDirectorySource) else None
        self._masks = source.masks if isinstance(source, ImageDirectorySource) else None
        self._default_indices = resolve_class_indices(source.path, source.labels, classes)
        self.labels = self._map_labels(self.task.mapping)  # a class index for each sample, or None
        if self.labels is None and self._default_indices.indices is not None:
            raise UserError(f'{self.path}: label_order = "value" needs labels that are integers.')
        self.targets = source.labels if self.labels is None else self.labels  # the labels passed to a metric function
        self._sorted_names = None if self.task.mapping.order else self._default_indices.sorted_names
        self._validated_inputs: set[tuple[Tensor, ...]] = set()

    def __len__(self) -> int:
        return self._source.count

    @cached_property
    def hash(self) -> str:
        """A hash of the samples, the labels and the preprocessing."""
        content = hashlib.sha256(f"{self._source.compute_digest()} {self._preprocess.model_dump_json()}".encode())
        content.update(b"" if self.targets is None else self.targets.tobytes())
        content.update(self.objects.compute_digest().encode() if self.objects else b"")
        content.update("".join(map(hash_file, self._masks or ())).encode())
        if self.task.metric in ("map", "miou"):
            classes = self.classes and hash_file(self.classes)
            detection = self.task.detection.model_dump_json(exclude={"label_format"})  # `objects` already reflects it
            content.update(f"{self.task.mapping} {classes} {detection}".encode())
        return content.hexdigest()

    @property
    def has_masks(self) -> bool:
        return self._masks is not None or self.targets is not None

    def read_mask(self, index: int) -> Array:
        """Return the class of each pixel of sample `index`, as stored. Requires `has_masks`."""
        if self._masks:
            return read_mask(self._masks[index])
        mask = np.squeeze([] if self.targets is None else self.targets[index])
        if mask.ndim != 2 or mask.dtype.kind not in "biuf" or (mask % 1).any():
            raise UserError(f"{self.path}: `miou` needs labels that are class indices of the shape NxHxW.")
        return np.asarray(mask, np.int64)

    def get_image_layout(self, signature: Signature) -> ImageLayout:
        """Return where each sample lies in the first image input of `signature`."""
        for pipeline in self.create_pipelines(signature):
            if len(pipeline.shape) in (3, 4):
                return pipeline.get_image_layout()
        raise UserError(f"`{self.task.metric}` needs a model with an image input.")

    def iter_alternative_labels(self, class_count: int) -> Iterator[tuple[LabelMapping, Array]]:
        """Yield the class indices under each common mapping that keeps them below `class_count`."""
        for mapping in list_label_mappings():
            labels = self._map_labels(mapping)
            if labels is not None and labels.min() >= 0 and labels.max() < class_count:
                yield mapping, labels

    def _map_labels(self, mapping: LabelMapping) -> Array | None:
        stored = self._source.labels
        return None if stored is None else apply_mapping(self._default_indices, stored, mapping)

    def create_pipelines(self, signature: Signature) -> list[InputPipeline]:
        """Return a pipeline for each input of `signature`.

        With several inputs, only those of rank 4 are preprocessed.
        """
        inputs = signature.inputs
        if not inputs:
            raise UserError(f"{self.path} cannot be used: the model has no inputs.")
        shapes = [get_unresolved_shape(signature, tensor) for tensor in inputs]
        columns = self._source.get_columns(inputs, shapes, self._preprocess)
        image_flags = [len(inputs) == 1 or len(shape) == 4 for shape in shapes]
        if not any(image_flags) and self._preprocess != Preprocess():
            raise UserError(
                f"`preprocess` fits none of the model's several inputs. Preprocess the arrays in {self.path}."
            )
        pipelines = [
            InputPipeline(self.path, tensor, shape, column, self._preprocess if is_image else Preprocess())
            for tensor, shape, column, is_image in zip(inputs, shapes, columns, image_flags, strict=True)
        ]
        if len({pipeline.batch_size for pipeline in pipelines}) > 1:
            raise UserError(f"{self.path} fills the model's inputs with batches of different sizes. Check `shape`.")
        return pipelines

    def iter_inputs(self, signature: Signature) -> Iterator[list[Array]]:
        """Iterate over the inputs of each inference, in the model's dtypes."""
        pipelines = self.create_pipelines(signature)
        for pipeline in pipelines:
            pipeline.check_range()
        return map(
            list,
            zip(*[map(pipeline.convert_to_input, pipeline.iter_raw_batches()) for pipeline in pipelines], strict=False),
        )

    def check_samples(self, signature: Signature) -> None:
        """Read every sample once, so that an invalid one raises `UserError` before any device is used."""
        if tuple(signature.inputs) not in self._validated_inputs:
            for pipeline in self.create_pipelines(signature):
                for raw_batch in pipeline.iter_raw_batches():
                    if pipeline.lookup_table is None:
                        pipeline.convert_to_input(raw_batch)
            self._validated_inputs.add(tuple(signature.inputs))

    def check_labels(self, classes: int, model: str) -> None:
        """Raise `UserError` unless the labels are valid for `classes` classes. `model` is a name for the message."""
        if self.labels is None:
            return
        if self._sorted_names and len(self._sorted_names) + self.task.mapping.offset != classes:
            names = ", ".join(map(repr, self._sorted_names[:12])) + "..." * (len(self._sorted_names) > 12)
            raise UserError(
                f"{self.path} has {len(self._sorted_names)} class names and {model} has {classes} classes, so sorting "
                f"the names ({names}) cannot number them. Set `classes` to a file of the model's class names."
                + " If class 0 is the background, set label_offset = 1."
                * (len(self._sorted_names) + 1 == classes)
            )
        for index in ((self.labels < 0) | (self.labels >= classes)).nonzero()[0][:1]:
            sample = self.files[index] if self.files else f"sample {index}"
            raise UserError(
                f"{self.path}: {sample} has the label {self.labels[index]}, and {model} has {classes} classes, "
                f"numbered 0 to {classes - 1}."
                + " If the labels count from 1, set label_offset = -1."
                * bool(self.labels.max() == classes)
            )
