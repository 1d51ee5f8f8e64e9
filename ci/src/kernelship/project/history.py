"""A project's git history, for builds that take their version or their list of files from it."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kernelship.project.git import git
from kernelship.system.errors import KernelshipError


@dataclass(frozen=True, kw_only=True)
class History:
    repository: Path
    prefix: str
    """From the top of the repository to the project."""
    commit: str
    description: str
    """Changes when a tag is added, as the version then does."""
    dirty: bool

    @classmethod
    def of(cls, project: Path, commit: str, dirty: bool) -> Self:
        return cls(
            repository=Path(git(project, "rev-parse", "--show-toplevel").removesuffix("\n")),
            prefix=git(project, "rev-parse", "--show-prefix").removesuffix("\n"),
            commit=commit,
            description=git(project, "describe", "--tags", "--long", "--always")
            + git(project, "tag", "--points-at"),
            dirty=dirty,
        )

    def lend(self, top: Path) -> None:
        """Make `top` a repository of its own at this commit, with no files checked out."""

        def run(*arguments: str, stdin: bytes = b"") -> bytes:
            # GIT_DIR and its like would send these commands to the user's repository.
            env = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG)", name)}
            answer = subprocess.run(["git", *arguments], cwd=top, env=env, input=stdin, capture_output=True)
            if answer.returncode:
                raise KernelshipError(f"the git history could not be copied: {os.fsdecode(answer.stderr)}")
            return answer.stdout

        top.mkdir()
        run("clone", "--quiet", "--no-checkout", "--", str(self.repository), ".")
        run("read-tree", self.commit)
        # The submodules' files are there already, and `git submodule update` would stumble over them.
        names = git(top, "config", "--blob=HEAD:.gitmodules", "--name-only", "--get-regexp", r"\.path$")
        for name in names.splitlines():
            run("config", f"{name.removesuffix('.path')}.update", "none")
        if not self.dirty:
            # The copy has files in place of links, and nothing outside the project. Neither is an edit.
            run("update-index", "--assume-unchanged", "-z", "--stdin", stdin=run("ls-files", "-z"))
