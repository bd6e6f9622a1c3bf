"""A temporary git worktree, in which commits are checked out and built."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from harness.errors import BoardbenchError
from harness.file_lock import FileLock
from harness.regression.bisect.git import GitError, Repository, build_environment, run_git
from harness.regression.bisect.revision import RevisionSkippedError

_DIRECTORY_PREFIX = "boardbench-bisect-"
_LOG_LINE_COUNT = 3  # of a failed build's output
_CHECKOUT_SETTINGS = (
    "core.sparseCheckout=false",
    "submodule.recurse=false",
    # LFS files are fetched even if the user's filter skips them. One that cannot be fetched remains a pointer.
    "filter.lfs.process=git-lfs filter-process",
    "filter.lfs.required=true",
    "lfs.skipdownloaderrors=true",
)


class Worktree:
    """A context manager. One thread may check out and build while another exits, which kills the build."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX)).resolve()
        self.path = self._directory / "worktree"
        self._owner_lock = FileLock(self._directory / "lock")
        self._state_lock = threading.Lock()
        self._build_process: subprocess.Popen[bytes] | None = None
        self._is_closed = False

    def __enter__(self) -> Self:
        self._owner_lock.try_acquire()
        self._remove_abandoned_worktrees()
        return self

    def __exit__(self, *_: object) -> None:
        with self._state_lock:
            self._is_closed = True
            if self._build_process:
                _kill_process_group(self._build_process)
            self._remove_worktree(self.path)
        self._owner_lock.release()

    def check_out(self, commit: str) -> None:
        """Check out `commit`, and delete every untracked file, so that no earlier build's output is measured."""
        with self._state_lock:
            self._require_open()
            if not self.path.exists():
                run_git(self.repository.root, "worktree", "add", "--detach", "--no-checkout", self.path, commit)
            try:
                self._run_git("checkout", "--force", "--detach", commit)
                self._run_git("clean", "-ffdx")
            except GitError as error:
                raise RevisionSkippedError(f"the checkout failed: {error}") from None

    def run_build(self, command: str) -> None:
        """Run the shell `command` in the worktree's root. Raises RevisionSkippedError if its exit code is not 0."""
        log_path = self._directory / "build.log"
        with self._state_lock:
            self._require_open()
            with log_path.open("wb") as log:
                self._build_process = process = subprocess.Popen(
                    command,
                    shell=True,
                    cwd=self.path,
                    env=build_environment() | {"BOARDBENCH_CHECKOUT": str(self.repository.root)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        process.wait()
        with self._state_lock:
            self._require_open()
            self._build_process = None
            if process.returncode:
                output = " / ".join(log_path.read_text(errors="replace").splitlines()[-_LOG_LINE_COUNT:])
                raise RevisionSkippedError(
                    f"the build exited with {process.returncode}: {output[-500:] or 'no output'}"
                )

    def list_build_outputs(self, patterns: Sequence[Path], files: Sequence[Path]) -> set[Path]:
        """Return the untracked and modified files that match `patterns` or are in `files`, relative to the worktree.

        Git does not follow symbolic links, so the targets of `files` and the links among their parents are checked too.
        """
        links = [parent for file in files for parent in file.parents if parent.is_symlink()]
        paths = (
            path for path in (*patterns, *files, *map(Path.resolve, files), *links) if path.is_relative_to(self.path)
        )
        pathspecs = (f":({magic}){path}" for path in paths for magic in ("literal", "glob"))
        names = self._run_git("ls-files", "-z", "--others", "--modified", "--", *pathspecs).split("\0")
        outputs = {self.path / name for name in names if name}
        outputs |= {file for file in files if outputs.intersection(file.parents)}
        return {path.relative_to(self.path) for path in outputs if path.is_file()}

    def _run_git(self, *arguments: str | Path) -> str:
        settings = *_CHECKOUT_SETTINGS, f"core.hooksPath={self._directory / 'hooks'}"
        return run_git(self.path, *(word for setting in settings for word in ("-c", setting)), *arguments)

    def _require_open(self) -> None:
        if self._is_closed:
            raise BoardbenchError("interrupted")

    def _remove_abandoned_worktrees(self) -> None:
        """Remove the worktrees of bisections that were killed."""
        for line in run_git(self.repository.root, "worktree", "list", "--porcelain").splitlines():
            path = Path(line.removeprefix("worktree "))
            if line.startswith("worktree ") and path.match(f"{_DIRECTORY_PREFIX}*/{self.path.name}"):
                lock = FileLock(path.with_name("lock"))
                with suppress(PermissionError):  # another user's
                    if lock.try_acquire():
                        self._remove_worktree(path)
                        lock.release()

    def _remove_worktree(self, path: Path) -> None:
        shutil.rmtree(path.parent, ignore_errors=True)
        with suppress(GitError):  # it is not registered until the first checkout
            run_git(self.repository.root, "worktree", "remove", "--force", "--force", path)


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
