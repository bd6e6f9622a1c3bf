"""The worker that `model_files` calls."""

import pickle
from pathlib import Path

from harness.runtimes.onnxruntime.bundle import MODEL_MEMBER, iterate_bundle_chunks
from harness.runtimes.onnxruntime.worker import parser, protos
from harness.runtimes.onnxruntime.worker.external_data import collect_external_data, iterate_location_entries


class ModelWorker:
    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def write_bundle(self, output_path: str) -> list[str]:
        """Write the model and its external data, if it has any, to `output_path`. Return the data files' paths."""
        model = protos.load_proto(self._path.read_bytes())
        if data_files := collect_external_data(model, self._path):
            members = {blob.file_name: blob.data for blob in data_files.values()}
            with Path(output_path).open("wb") as file:
                file.writelines(iterate_bundle_chunks({MODEL_MEMBER: model.SerializeToString(), **members}))
        return list(map(str, data_files))

    def list_data_locations(self) -> list[str]:
        return sorted({entry.value for entry in iterate_location_entries(protos.load_proto(self._path.read_bytes()))})

    def parse_subgraphs(self) -> bytes:
        """Return a pickled `list[Subgraph]`. Both processes run on the host."""
        return pickle.dumps(parser.parse_subgraphs(self._path.read_bytes()))

    def add_missing_names(self) -> dict[str, list[str | None]]:
        """Rewrite the file if it lacks names, and return the names of each input's dimensions."""
        model = protos.load_proto(self._path.read_bytes())
        if protos.add_missing_names(model):
            self._path.write_bytes(model.SerializeToString())
        return {
            value.name: [dimension.dim_param or None for dimension in value.type.tensor_type.shape.dim]
            for value in model.graph.input
        }
