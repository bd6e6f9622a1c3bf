"""Determine the branch and commit of a run, and the user."""

import getpass
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# In order of precedence. They override git, because CI checks out a detached HEAD.
BRANCH_VARIABLES = (
    "GITHUB_HEAD_REF",
    "GITHUB_REF_NAME",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
    "CI_COMMIT_REF_NAME",
    "BUILDKITE_BRANCH",
    "CIRCLE_BRANCH",
    "CHANGE_BRANCH",
    "BRANCH_NAME",
    "GIT_BRANCH",
)
_PULL_REQUEST_VARIABLES = ("GITHUB_HEAD_REF", "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", "CHANGE_BRANCH")
_REF_PREFIX = re.compile(r"^(refs/heads/|(refs/)?(remotes/)?origin/)")


@dataclass(frozen=True)
class GitRevision:
    branch: str
    on_main: bool
    commit: str | None


def detect_revision(directory: Path, branch: str | None = None, main_branch: str | None = None) -> GitRevision:
    """Return the revision checked out in `directory`. The branch is `branch`, else the CI's, else git's.

    Without `main_branch`, the repository's default branch, `main` and `master` all count as the main branch.
    """
    commit = _run_git(directory, "rev-parse", "--verify", "--quiet", "HEAD")
    main_branches = [main_branch] if main_branch else _list_default_branches(directory if commit else None)
    if branch:
        branch = branch.removeprefix("refs/heads/")
    else:
        branch = next(filter(None, map(os.environ.get, BRANCH_VARIABLES)), "")
        branch = _REF_PREFIX.sub("", branch)
        if branch in main_branches and any(map(os.environ.get, _PULL_REQUEST_VARIABLES)):
            branch = f"pull-request/{branch}"  # from a fork's own main branch
    if not branch and commit:
        branch = _run_git(directory, "branch", "--show-current") or _name_detached_head(directory, main_branches)
    branch = branch or main_branches[0]
    return GitRevision(branch, branch in main_branches, commit)


def _list_default_branches(repository: Path | None) -> list[str]:
    remote = (
        _run_git(repository, "symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD") if repository else None
    )
    configured = [os.environ.get("CI_DEFAULT_BRANCH"), remote and remote.removeprefix("origin/")]
    return [*filter(None, configured), "main", "master"]


def _name_detached_head(directory: Path, main_branches: list[str]) -> str:
    refs = (_run_git(directory, "for-each-ref", "--points-at", "HEAD", "--format=%(refname:short)") or "").splitlines()
    return next((main for main in main_branches if main in refs or f"origin/{main}" in refs), "detached")


def _run_git(directory: Path, *arguments: str) -> str | None:
    try:
        process = subprocess.run(["git", "-C", directory, *arguments], capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return None
    return process.stdout.strip() or None


def get_user_name() -> str:
    """Return the name of the user who runs the command."""
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container may run under a user ID that has no name
        return f"uid {os.getuid()}"
