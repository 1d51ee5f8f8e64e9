"""`kernelship publish`: adds a verified release to a lasting folder, GitHub or an upload server."""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from kernelship.publish.folder import Elsewhere, publish_to_folder
from kernelship.publish.release import Action, FileOutcome, Release
from kernelship.publish.target import parse_files_url, parse_server, parse_site_folder, parse_target
from kernelship.system import terminal
from kernelship.system.addresses import Address, parse_folder
from kernelship.system.errors import InputError
from kernelship.system.wording import printable

_STYLES = {Action.ADDED: "green", Action.RESTORED: "green", Action.UNCHANGED: "dim"}


_FOLDER, _SERVER, _GITHUB = "a folder", "an upload server", "a GitHub repository"
_FLAGS = {
    _FOLDER: ("files_url", "files_dir"),
    _SERVER: ("index_url",),
    _GITHUB: ("tag", "site_folder", "attach"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dist", type=Path, metavar="DIST", help="the folder that `release` or `gather` wrote")
    add("--to", required=True, metavar="FOLDER|URL", help=f"{_FOLDER}, {_GITHUB}, or {_SERVER}")
    add("--dry-run", action="store_true", help="check everything, and change nothing")
    add("--allow-partial", action="store_true", help="accept files that lack configured cells or GPU targets")
    add("--skip-failed", action="store_true", help="leave out the projects that failed on a GPU")
    add = parser.add_argument_group(f"to {_FOLDER}").add_argument
    add("--files-url", metavar="URL", help="link to the wheels at this address, not beside the pages")
    add("--files-dir", metavar="FOLDER", help="copy the files that belong at --files-url here")
    add = parser.add_argument_group(f"to {_GITHUB}, with a token in GH_TOKEN").add_argument
    add("--tag", help="the tag whose release gets the wheels; default: v and the version")
    add("--site-folder", metavar="FOLDER", help="where on the gh-pages branch the index is; default: the top")
    add("--attach", type=Path, action="append", metavar="PATH", help="a file or folder to add to the release")
    add = parser.add_argument_group(f"to {_SERVER}, with credentials as twine takes them").add_argument
    add("--index-url", metavar="URL", help="where it lists its files; default: URL/simple/")


def run(args: argparse.Namespace) -> int:
    target = parse_target(args.to, "--to")
    kind = _FOLDER if isinstance(target, Path) else _SERVER if isinstance(target, Address) else _GITHUB
    for other, names in _FLAGS.items():
        for name in names:
            if other != kind and getattr(args, name) is not None:
                raise InputError(f"--{name.replace('_', '-')} is for {other}, and --to names {kind}.")
    elsewhere = _elsewhere(args.files_url, args.files_dir)
    index = None if args.index_url is None else parse_server(args.index_url, "--index-url")
    folder, attach = parse_site_folder(args.site_folder or "."), list(_files_in(args.attach or ()))

    release = Release.checked(args.dist, allow_partial=args.allow_partial, skip_failed=args.skip_failed)
    if isinstance(target, Path):
        outcomes = publish_to_folder(release, target, elsewhere=elsewhere, dry_run=args.dry_run)
    elif isinstance(target, Address):
        from kernelship.publish.server import publish_to_server

        outcomes = publish_to_server(release, target, index=index, dry_run=args.dry_run)
    else:
        from kernelship.publish.github.repository import publish_to_github

        outcomes = publish_to_github(
            release, target, tag=args.tag, folder=folder, attach=attach, dry_run=args.dry_run
        )
    outcomes = release.completed(outcomes)

    if args.json:
        terminal.print_json(
            {"to": str(target), "dry_run": args.dry_run, "files": list(map(asdict, outcomes))}
        )
    else:
        _show(outcomes, str(target), args.dry_run)
        if elsewhere and not args.dry_run:
            files = elsewhere.folder or args.dist / "wheels"
            message = f"Put everything in {files} at {elsewhere.url} before the pages go live."
            terminal.results().print(message, soft_wrap=True)
    return 0


def _elsewhere(url: str | None, folder: str | None) -> Elsewhere | None:
    if url is None and folder:
        raise InputError("--files-dir needs --files-url, the address at which its files will be served.")
    if url is None:
        return None
    return Elsewhere(parse_files_url(url), parse_folder(folder, "--files-dir") if folder else None)


def _files_in(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        files = sorted(filter(Path.is_file, path.rglob("*") if path.is_dir() else [path]))
        if not files:
            raise InputError(f"--attach {path} is neither a file nor a folder that holds one.")
        yield from files


def _show(outcomes: list[FileOutcome], target: str, dry_run: bool) -> None:
    console = terminal.results()
    for each in outcomes:
        line = f"{each.action:<9}  {each.file}" + (f" ({each.note})" if each.note else "")
        console.print(printable(line), style=_STYLES.get(each.action, "yellow"), soft_wrap=True)
    counts = ", ".join(f"{count} {action}" for action, count in Counter(o.action for o in outcomes).items())
    summary = (
        f"Dry run, so {target} is as it was. It would have: {counts}." if dry_run else f"{target}: {counts}."
    )
    console.print(summary, style="bold", soft_wrap=True)
