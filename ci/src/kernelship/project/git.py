"""Runs git: to ask a checkout about itself, and to fetch from a server."""

import os
import re
import subprocess
from pathlib import Path

from kernelship.system.deadlines import git_deadline
from kernelship.system.errors import InputError
from kernelship.system.wording import printable, redact


def git(folder: Path, *arguments: str) -> str:
    """Nothing, if there is no git or no repository."""
    command, env = ["git", "--no-optional-locks", *arguments], os.environ | {"LC_ALL": "C"}
    try:
        answer = subprocess.run(command, cwd=folder, env=env, capture_output=True)
    except FileNotFoundError:
        return ""
    # Going on without git would take in the files that it ignores, and lose the commit.
    if answer.returncode and arguments[0] == "ls-files" and b"not a git repository" not in answer.stderr:
        raise InputError(f"git can't read the repository of {folder}:\n{os.fsdecode(answer.stderr).strip()}")
    return "" if answer.returncode else os.fsdecode(answer.stdout)


class GitError(InputError):
    pass


def shown(address: str) -> str:
    return printable(redact(address))


def remote_git(folder: Path, *arguments: str, trusted: bool = True) -> str:
    """An address that a repository names, and not the user, isn't `trusted` to be a path on this machine."""
    # GIT_DIR and its like would send the command to the user's repository.
    local = "GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY)"
    env = {name: value for name, value in os.environ.items() if not re.fullmatch(local, name)}
    env |= {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    env["GIT_PROTOCOL_FROM_USER"] = str(int(trusted))
    env = git_deadline() | env
    try:
        answer = subprocess.run(
            ["git", *arguments], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
    except FileNotFoundError:
        raise GitError("git is needed for this, and is not on PATH.") from None
    if answer.returncode:
        lines = os.fsdecode(answer.stderr).strip().splitlines()
        cause = next((line for line in lines if line.startswith(("fatal:", "error:"))), " ".join(lines))
        raise GitError(f"git {arguments[0]} failed: {shown(cause.partition(': ')[2] or cause).rstrip('.')}.")
    return os.fsdecode(answer.stdout)
