"""Fetches a git repository that is named by its address."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import parse_qs, unquote

from kernelship.project.git import GitError, remote_git
from kernelship.project.sdist import SDIST_SUFFIXES
from kernelship.system import terminal
from kernelship.system.addresses import GIT, WEB, Address, parse_address, parse_location
from kernelship.system.errors import InputError

_WEB_PAGE = re.compile(r"(?P<path>/[^@]+?/[^@]+?)/(?:-/)?(?:tree|commit)/(?P<ref>[^/]+)/?(?P<folder>.*)")


def parse_source(source: str | Path) -> "Path | GitUrl":
    """A folder or an sdist, or else a repository to fetch."""
    if isinstance(source, Path) or not re.search("[:/]", source):
        return Path(source)
    location = parse_location(source, "PROJECT", GIT)
    if isinstance(location, Address):
        return GitUrl.of(location)
    is_checkout = location.exists() and not (location / "HEAD").is_file()
    if source.startswith("file://") and (not is_checkout or "#" in source):
        return GitUrl.of(parse_address(source, "PROJECT", GIT))
    return location


@dataclass(frozen=True)
class GitUrl:
    address: Address
    ref: str | None = None
    subdirectory: str | None = None

    @classmethod
    def of(cls, address: Address) -> Self:
        """As pip writes it, `URL@ref#subdirectory=ops`, or as a browser shows it, `URL/tree/ref/ops`."""
        path, at, ref = address.path.partition("@")
        (folder, *_) = parse_qs(address.fragment).get("subdirectory") or [""]
        if address.scheme in WEB and (page := _WEB_PAGE.fullmatch(path)):
            path, ref, folder = page["path"], page["ref"], unquote(page["folder"])
        if (at and not ref) or unquote(ref).startswith("-"):
            raise InputError(f"{address} needs a branch, a tag or a commit after its @.")
        if path.lower().endswith(SDIST_SUFFIXES):
            raise InputError(
                f"{address} is an archive, and not a repository. Download it, and name the file."
            )
        scheme = address.scheme.removeprefix("git+")
        bare = replace(address, scheme=scheme, path=path, query="", fragment="")
        return cls(bare, unquote(ref) or None, folder or None)

    @property
    def name(self) -> str:
        return PurePosixPath(self.address.path).name.removesuffix(".git").strip(".") or "repository"

    def clone(self, parent: Path) -> Path:
        """With its whole history, from which a build may take its version, but only the files of `ref`."""
        folder = parent / self.name
        with terminal.step(f"Fetching {self.address}"):
            address = self.address.with_credentials
            remote_git(parent, "clone", "--filter=blob:none", "--no-checkout", "--", address, str(folder))
            remote_git(folder, "checkout", "--force", "--detach", self._commit(folder))
        return folder

    def _commit(self, clone: Path) -> str:
        for name in (f"origin/{self.ref}", self.ref) if self.ref else ("HEAD",):
            if commit := remote_git(clone, "rev-list", "--ignore-missing", "-n1", name, "--").strip():
                return commit
        try:
            # A clone lacks pull requests, and commits that no branch leads to.
            remote_git(clone, "fetch", "origin", self.ref or "HEAD")
        except GitError:
            lacks = f"branch, tag or commit {self.ref!r}" if self.ref else "default branch"
            raise InputError(f"{self.address} has no {lacks}.") from None
        return "FETCH_HEAD"
