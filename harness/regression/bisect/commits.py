"""Git commits as revisions: each is checked out, built and planned when the search reaches it."""

import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.config.suite import Suite
from harness.errors import UserError
from harness.measurement.planning.plan import PlannedCase, PlanOptions, plan_suite
from harness.models.format_detection import PointerFileError
from harness.progress import Progress
from harness.records.case import CaseKey
from harness.regression.bisect.checkpoint import Checkpoint
from harness.regression.bisect.commit_suite import CommitSuite
from harness.regression.bisect.git import Commit
from harness.regression.bisect.revision import Candidate, InvalidModelError, Revision, RevisionSkippedError
from harness.regression.bisect.worktree import Worktree


@dataclass
class CommitHistory:
    """The commits of the repository that holds `source`, a suite or a model file."""

    worktree: Worktree
    source: Path
    model: str
    build: str | None
    options: PlanOptions
    checkpoint: Checkpoint
    progress: Progress
    _build_errors: dict[str, RevisionSkippedError] = field(default_factory=dict)

    def list_revisions(self, good: str, bad: str, key: CaseKey) -> list[Revision]:
        """Return the commits from `good` to `bad`, both full hashes, as revisions of the case `key`."""
        commits = self.worktree.repository.list_commits(good, bad)
        return [
            Revision(
                commit.hash,
                commit.description,
                partial(self._load_candidate, commit.hash, key),
                partial(self._list_merged, commit, parent.hash, key),
            )
            for parent, commit in zip([commits[0], *commits], commits, strict=False)
        ]

    def plan_cases(self, commit: str) -> list[PlannedCase]:
        """Return every case of the model at `commit`. Raises RevisionSkippedError."""
        return self._plan_suite(self._load_suite(commit), self.options)

    def _list_merged(self, commit: Commit, searched_parent: str, key: CaseKey) -> list[list[Revision]]:
        try:
            return [self.list_revisions(searched_parent, tip, key) for tip in commit.parents if tip != searched_parent]
        except UserError:  # an unrelated history was merged, so there is no fork point to compare with
            return []

    def _load_candidate(self, commit: str, key: CaseKey) -> Candidate:
        """Plan only the case `key`, whichever devices and settings the commit's suite selects."""
        suite = self._load_suite(commit)
        settings = suite.models[self.model]
        derive = [precision for precision in settings.derive if precision == key.variant]
        settings = settings.model_copy(update={"derive": derive, "ship": None, "devices": None})
        suite = suite.model_copy(update={"models": {self.model: settings}, "exclude": [], "devices": None})
        options = self.options | {"on": key.device, "backend": key.backend, "threads": key.threads, "cores": key.cores}
        cases = self._plan_suite(suite, options | {"runtime": key.runtime_choice or self.options.get("runtime")})
        cases = [case for case in cases if key.signature in (None, case.workload.signature.name)]
        # A model's only file is named after its precision, which may be the change that is searched for.
        matching = [case for case in cases if case.key.variant == key.variant] or cases
        if len(matching) != 1:
            raise RevisionSkippedError(f"the suite has {len(matching)} candidates for the case {key.label}")
        return Candidate(matching[0].workload, matching[0])

    def _plan_suite(self, suite: Suite, options: PlanOptions) -> list[PlannedCase]:
        try:
            return plan_suite(suite, self.source, **options).cases
        except PointerFileError as error:
            raise RevisionSkippedError(f"the {error.system} object of {error.path.name} could not be fetched") from None
        except UserError as error:
            raise InvalidModelError(self._shorten_paths(error)) from None

    def _load_suite(self, commit: str) -> Suite:
        self.worktree.check_out(commit)
        commit_suite = CommitSuite(self.source, self.model, self.worktree.repository.root, self.worktree.path)
        try:
            if self.build:
                self._restore_or_build(commit, self.build, commit_suite)
            return commit_suite.load_suite()
        except UserError as error:
            hint = "" if self.build else ". If the model is not in git, pass --build"
            raise RevisionSkippedError(self._shorten_paths(error) + hint) from None

    def _restore_or_build(self, commit: str, command: str, commit_suite: CommitSuite) -> None:
        """Build each commit once. The outputs that the suite reads are kept, since a build need not be reproducible."""

        is_restored = True

        def build_outputs(directory: Path) -> None:
            nonlocal is_restored
            is_restored = False
            self.progress.log("", f"building {commit[:10]}")
            self.worktree.run_build(command)
            patterns, files = commit_suite.list_worktree_paths(), commit_suite.list_model_files()
            for path in self.worktree.list_build_outputs(patterns, files):
                (directory / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.worktree.path / path, directory / path)

        if commit in self._build_errors:
            raise self._build_errors[commit]
        try:
            outputs = self.checkpoint.get_or_build_directory(["build", commit], build_outputs)
        except RevisionSkippedError as error:
            self._build_errors[commit] = error
            raise
        if is_restored:
            shutil.copytree(outputs, self.worktree.path, dirs_exist_ok=True)

    def _shorten_paths(self, error: UserError) -> str:
        return str(error).replace(f"{self.worktree.path}/", "").rstrip(".")
