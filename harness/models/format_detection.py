"""Identify a file that is not what it should be, for the error message."""

import re
from pathlib import Path

from harness.errors import UserError

HEADER_BYTES = 512
_CONVERSION_HINT = "Convert it to one of these formats first."

_POINTER_PATTERNS = (
    (rb"version https://git-lfs", "Git LFS", "git lfs pull"),
    (rb"/annex/objects/|(\.\./)*\.git/annex/", "git-annex", "git annex get"),
)
_FORMAT_PATTERNS = (
    (rb"\Z", "it is empty. Download or export it again."),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)",
        "it is a web page. Download the raw file, not the page about it.",
    ),
    (rb"\x08\x01\x12|\x0a.{1,3}\x0a.*Placeholder", f"it looks like a TensorFlow graph. {_CONVERSION_HINT}"),
    (rb"\x89HDF", f"it is an HDF5 file, as Keras saves. {_CONVERSION_HINT}"),
    (rb"\x80[\x02-\x05]", f"it looks like a pickle, as PyTorch saves. {_CONVERSION_HINT}"),
    (rb"GGUF", f"it is a GGUF model. {_CONVERSION_HINT}"),
    (rb".{4}ET\d\d", f"it is an ExecuTorch program. {_CONVERSION_HINT}"),
    (rb".{4}\0{4}\{", f"it is a safetensors file. {_CONVERSION_HINT}"),
    (rb".{0,2}PK\x03\x04", "it is a zip archive, such as a .task, .keras or PyTorch file. Unpack or convert it."),
    (rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh|.{257}ustar", "it is an archive or compressed. Unpack it first."),
    (rb".{1,7}\Z", "it holds only a few bytes, so it may be truncated. Download or export it again."),
)


class PointerFileError(UserError):
    """A file holds a version control system's reference to its content, which has not been fetched."""

    def __init__(self, path: Path, system: str, command: str) -> None:
        super().__init__(f"{path} is a {system} pointer. Run `{command}` to fetch its content.")
        self.path, self.system = path, system


def reject_pointer_file(path: Path) -> None:
    """Raise `PointerFileError` if the file at `path` is a pointer, and OSError if it is unreadable."""
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    for pattern, system, command in _POINTER_PATTERNS:
        if re.match(pattern, header):
            raise PointerFileError(path, system, command) from None


def describe_file_format(header: bytes) -> str:
    """Return a clause that names the format of a file that starts with `header`, and the remedy."""
    for pattern, description in _FORMAT_PATTERNS:
        if re.match(pattern, header, re.DOTALL):
            return description
    return "it does not start with the header of such a file, so it may be damaged."
