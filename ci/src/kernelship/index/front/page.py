"""Lays the front page out. With several projects it lists them, and each has a page with its own builds."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup

from kernelship.catalog.groups import ArtifactGroup, artifact_groups
from kernelship.catalog.manifest import ZIPAPP, Artifact, Manifest, Source
from kernelship.catalog.offers import GpuSupport, measured_support
from kernelship.compat import Support
from kernelship.facts import Architecture, Capability, CudaVersion, Platform, architectures, toolkits
from kernelship.facts.toolkits import driver_branches
from kernelship.index.front.answers import DRIVERS, TORCHES
from kernelship.index.front.lookup import GPUS, gpu_runs, lookup_table
from kernelship.index.front.refusals import driver_name
from kernelship.index.templating import asset, render
from kernelship.system.wording import byte_size, listed

PROJECT_PAGES = "projects/"
_SCRIPTS = ("front.js", "gpu_search.js", "controls.js")
_USUAL_GPU = Capability(8, 9)
_SUPPORT = {
    Support.NATIVE: "native",
    Support.JIT: "JIT",
    Support.PARTLY: "some kernels",
    Support.NONE: "none",
}


def render_front(manifest: Manifest) -> str:
    return _render(manifest, manifest.artifacts, root="")


def project_pages(manifest: Manifest) -> dict[str, str]:
    """By path. The front page of an index with one project is that project's page."""
    projects = defaultdict(list)
    for artifact in manifest.artifacts:
        projects[artifact.project].append(artifact)
    if len(projects) < 2:
        return {}
    return {_page_of(project): _render(manifest, files, root="../../") for project, files in projects.items()}


def _page_of(project: str) -> str:
    return f"{PROJECT_PAGES}{project}/index.html"


def _render(manifest: Manifest, artifacts: Sequence[Artifact], root: str) -> str:
    """`root` leads from the page to the top of the site."""
    found = artifact_groups(artifacts)
    shown = {group.project: group for group in reversed(found)}
    if is_list := len(shown) > 1:
        found = [group for group in found if group.version == shown[group.project].version]
    style, script = asset("front.css"), "\n".join(['"use strict";', *map(asset, _SCRIPTS)])
    return render(
        "front.html",
        root=root,
        projects=[(shown[name].files[0], _page_of(name)) for name in sorted(shown) if is_list],
        first=found[0].files[0] if found else None,
        gpus=_by_generation(architectures()[gpu] for gpu in GPUS if gpu),
        gpu_positions={gpu: position for position, gpu in enumerate(GPUS)},
        first_gpu=_first_gpu(shown.values()),
        drivers=list(_drivers()),
        torches=[version for version in TORCHES if version],
        tables=[] if is_list else list(map(_table, found)),
        support_names=_SUPPORT,
        yanked=_yanked(artifacts),
        has_simple=any(file.kind == "wheel" and not file.slim for file in manifest.artifacts),
        zipapp=ZIPAPP if ZIPAPP in manifest.site_files else None,
        lookup=lookup_table(found, together=is_list),
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}",
    )


def _first_gpu(groups: Iterable[ArtifactGroup]) -> Capability | None:
    """The nearest to the usual one that a file has code for, so that the page doesn't open on a refusal."""
    served = {
        gpu
        for group in groups
        for file in group.files
        for gpu in measured_support(file)
        if gpu and group.platform.can_have(architectures()[gpu])
    }
    offered = (gpu for gpu in GPUS if gpu and gpu in served)
    return min(offered, key=lambda gpu: abs(gpu.number - _USUAL_GPU.number), default=None)


def _drivers() -> Iterable[tuple[int, CudaVersion, int]]:
    """Each branch with its level, and its position in `DRIVERS`: that of the last toolkit that it has."""
    for branch, level in sorted(driver_branches().items(), reverse=True):
        if (toolkit := max(each for each in toolkits() if each <= level)) in DRIVERS:
            yield branch, level, DRIVERS.index(toolkit)


def _by_generation(rows: Iterable[Architecture]) -> dict[str, list[Architecture]]:
    generations = defaultdict(list)
    for row in rows:
        generations[row.generation].append(row)
    return generations


def _table(group: ArtifactGroup) -> dict[str, Any]:
    generations = _by_generation(
        row
        for row in architectures().values()
        if not row.same_as
        and (row.last_cuda is None or row.last_cuda >= CudaVersion(11, 0))
        and group.platform.can_have(row)
    )
    gpus = [row for rows in generations.values() for row in rows]
    # A wheel's builds for several Pythons share a pin, and so a row.
    files = {file.requirement: file for file in group.files}.values()
    full = [file for file in files if not file.slim]
    rows = [
        {
            "pin": file.requirement,
            "label": _label(file),
            "size": byte_size(file.size),
            "cells": [_cell(support.get(row.capability), row, group.platform) for row in gpus]
            if file.cuda
            else None,
        }
        for file in full or files
        for support in [measured_support(file)]
    ]
    partly = any(row["support"] == Support.PARTLY for file in files for row in file.coverage.values())
    notes: dict[str, object] = {"slim": 0 < len(full) < len(files), "partly": partly}
    runs = dict.fromkeys((_label(file), run) for file in group.files for run in gpu_runs(file))
    sources = (file.source for file in group.files if file.source.url or file.source.patches)
    notes["origins"] = dict.fromkeys(map(_origin, sources))
    return {"group": group, "generations": generations, "gpus": gpus, "rows": rows, "runs": runs, **notes}


def _origin(source: Source) -> str:
    commit = source.commit and f" at commit {source.commit[:12]}{', with edits' * source.dirty}"
    patches = listed(patch["name"] for patch in source.patches)
    return f"Built from {source.url or 'its source'}{commit or ''}{patches and f', patched with {patches}'}."


def _label(file: Artifact) -> str:
    return str(file.conda["build"]) if file.conda else file.version


def _cell(support: GpuSupport | None, gpu: Architecture, platform: Platform) -> tuple[Support, str]:
    if support is None:
        return Support.NONE, gpu.examples
    return support.support, f"{gpu.examples}: driver {driver_name(support.driver, platform)} or newer"


def _yanked(artifacts: Iterable[Artifact]) -> dict[tuple[str, str, str], list[str]]:
    """The labels withdrawn from each release, for each reason."""
    labels: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for file in artifacts:
        if file.yanked is not None:
            labels[file.name, str(file.release), file.yanked][file.label] = None
    return {key: list(names) for key, names in labels.items()}


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
