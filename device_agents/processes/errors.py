"""The ways in which a request to a worker can fail."""


class WorkerError(Exception):
    """A worker raised an exception, exited or timed out."""


class WorkerTimeoutError(WorkerError):
    """A worker did not respond within the timeout of the call."""


class UnsupportedError(WorkerError):
    """The request is not supported by this board or runtime."""
