"""Fetches the submodules that a checkout lacks. They go into the cache, and never into the checkout."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelship.project.git import GitError, git, remote_git, shown
from kernelship.system import terminal
from kernelship.system.cache import Cache, Kind, default_root
from kernelship.system.wording import printable

_DEEPEST = 8


@dataclass(frozen=True)
class _Submodule:
    folder: Path
    address: str
    commit: str | None
    """None in a download without git's data, such as GitHub's ZIP file."""
    branch: str


def missing_submodules(project: Path, depth: int = 0) -> dict[Path, Path]:
    """Where each one's files are, by its path in `project`. One that can't be had is told, and left out."""
    found = {}
    for submodule in _declared(project) if depth < _DEEPEST else ():
        folder: Path | None = submodule.folder
        path = submodule.folder.relative_to(project)
        if not any(submodule.folder.iterdir()) and (folder := _fetch(submodule, path)):
            found[path] = folder
        if folder:
            found |= {path / inner: files for inner, files in missing_submodules(folder, depth + 1).items()}
    return found


def _declared(project: Path) -> Iterator[_Submodule]:
    """Those that lie in `project`, which may be one folder of its repository."""
    top = next((folder for folder in (project, *project.parents) if (folder / ".gitmodules").is_file()), None)
    if not top:
        return
    sections: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in git(top, "config", "--null", "--list", "--file=.gitmodules").split("\0"):
        key, _, value = entry.partition("\n")
        section, _, name = key.rpartition(".")
        sections[section][name] = value
    for keys in sections.values():
        folder = (top / keys.get("path", ".")).resolve()
        if "url" in keys and keys.get("update") != "none" and project in folder.parents and folder.is_dir():
            pinned = re.match(r"160000 (\w+)", git(top, "ls-files", "--stage", "--", keys["path"]))
            branch = keys.get("branch", ".").strip(".") or "HEAD"
            yield _Submodule(folder, _absolute(keys["url"], top), pinned[1] if pinned else None, branch)


def _absolute(address: str, repository: Path) -> str:
    """One that begins with ../ starts from the address of the repository that holds it."""
    if not address.startswith(("./", "../")):
        return address
    origin = git(repository, "config", "remote.origin.url").strip() or str(repository)
    host = re.match(r"\w+://[^/]*|[^/]+:|", origin)
    assert host
    return host[0] + posixpath.normpath(f"{origin[host.end() :]}/{address}")


def addresses_to_try(address: str) -> list[str]:
    """Authors write the SSH address that they push to, and GitHub no longer answers at git://."""
    public = re.sub(r"^(?:git://|ssh://git@|git@)([\w.-]+)[:/](?!\d+/)", r"https://\1/", address)
    return list(dict.fromkeys([public, address]))


@functools.cache
def _fetch(submodule: _Submodule, path: Path) -> Path | None:
    said = f"The submodule {printable(str(path))} is not checked out"
    for address in addresses_to_try(submodule.address):
        try:
            folder, commit = _cached(submodule, address)
        except GitError as error:
            reason = error
        else:
            which = "" if submodule.commit else ", the newest, as the source doesn't say which"
            terminal.say(f"{said}; the copy gets {shown(address)} at {commit[:12]}{which}.", "yellow")
            return folder
    terminal.say(f"{said}, and could not be fetched; going on without it. {reason}", "yellow")
    return None


def _cached(submodule: _Submodule, address: str) -> tuple[Path, str]:
    def fill(folder: Path) -> None:
        run = functools.partial(remote_git, folder, trusted=False)
        with terminal.step(f"Fetching {shown(address)}"):
            run("init")
            run("remote", "add", "--", "origin", address)
            try:
                run("fetch", "--depth=1", "origin", commit)
            except GitError:
                # Not every server gives out a single commit.
                run("fetch", "--tags", "origin")
            run("checkout", "--detach", commit)
            # It may hold a password.
            run("remote", "set-url", "origin", re.sub(r"(?<=://)[^/]*:[^/]*@", "", address))

    with Cache.open(default_root()) as cache:
        commit = submodule.commit or _newest(address, submodule.branch, cache.work)
        return cache.entry(Kind.SUBMODULES, "submodule", [address, commit], fill), commit


def _newest(address: str, branch: str, folder: Path) -> str:
    if not (refs := remote_git(folder, "ls-remote", "--", address, branch, trusted=False)):
        raise GitError(f"{shown(address)} has no branch {branch!r}.")
    return refs.split()[0]
