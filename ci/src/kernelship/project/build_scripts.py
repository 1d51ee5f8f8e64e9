"""Reads a project's build scripts without running them, to name the line behind what a build did."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from kernelship.project.setup_script import setup_argument, setup_cfg
from kernelship.system.wording import printable

ARCH_FLAGS = (
    r"-gencode|--generate-code|-arch[= \"']|--gpu-architecture|CUDA_ARCHITECTURES|\bcode=sm_"
    r"|TORCH_CUDA_ARCH_LIST[\"']\s*\]\s*=[^=]|set\s*\(\s*TORCH_CUDA_ARCH_LIST"
)
CUDA_SWITCHES = (
    r"(?i)(?:FORCE|WITH|USE|BUILD|ENABLE|SKIP|NO|DISABLE)_\w*CUDA|CUDA_\w*(?:ENABLED?|BUILD|EXT)\b|CPU_ONLY"
    r"|nvidia-smi|/dev/nvidia|/usr/local/cuda|\.whl\b|FORCE_BUILD"
)
DEVICE_DEBUG = r"[\"' ](?:-G|--device-debug)[\"' )]"
USES_GIT = (
    r"setuptools[-_]scm|scm_version|hatch-vcs|versioneer|versioningit|dynamic-versioning"
    r"|\bgit\b|\bgit_url\b|\bGIT_(?:DESCRIBE|FULL_HASH)"
)

# Nearest first, so that the project's own line comes before one in a library that it carries.
_SCRIPTS = (
    *("setup.py", "setup.cfg", "pyproject.toml", "CMakeLists.txt", "Makefile", "*build*.py", "*setup*.py"),
    *("*/CMakeLists.txt", "cmake/*.cmake", "*/*build*.py", "*/*setup*.py", "*build*/*.py"),
    *("*/*/CMakeLists.txt", "*/meta.yaml", "*/*/meta.yaml"),
)


@dataclass(frozen=True)
class ScriptLine:
    file: str
    number: int
    text: str

    @property
    def place(self) -> str:
        return printable(f"{self.file}:{self.number}")

    def __str__(self) -> str:
        return f"{self.place} ({printable(self.text[:100])})"


def find_lines(root: Path, pattern: str) -> Iterator[ScriptLine]:
    """The lines of the build scripts in `root` that match, comments apart."""
    for file in dict.fromkeys(file for name in _SCRIPTS for file in files_like(root, name)):
        for number, text in enumerate(file.read_text(encoding="utf-8", errors="replace").split("\n"), 1):
            if not text.lstrip().startswith("#") and re.search(pattern, text):
                yield ScriptLine(file.relative_to(root).as_posix(), number, text.strip())


def files_like(folder: Path, pattern: str) -> Iterator[Path]:
    """As a sorted `glob`, but it enters no linked folder, since that may be a data set of any size."""
    first, _, rest = pattern.partition("/")
    for path in sorted(folder.glob(f"{first}/" if rest else first)):
        if rest and not path.is_symlink():
            yield from files_like(path, rest)
        elif not rest and path.is_file():
            yield path


def see_lines(root: Path, pattern: str) -> str:
    """A sentence that points at the first few such lines, or nothing."""
    lines = list(find_lines(root, pattern))[:3]
    return f" See {'; '.join(map(str, lines))}." if lines else ""


def declares_abi3(root: Path, pyproject: Mapping[str, Any]) -> bool:
    """Whether the project always tags its wheel for every Python. One that does so at times shows later."""
    with suppress(LookupError, TypeError):
        return bool(re.fullmatch(r"cp3\d+|py3", pyproject["tool"]["scikit-build"]["wheel"]["py-api"]))
    with suppress(LookupError, TypeError):
        return bool({"py-limited-api", "py_limited_api"} & set(pyproject["tool"]["distutils"]["bdist_wheel"]))
    settings = setup_cfg(root)
    if any(settings.has_option("bdist_wheel", key) for key in ("py_limited_api", "py-limited-api")):
        return True
    with suppress(LookupError, TypeError):
        return bool(setup_argument(root, "options")["bdist_wheel"]["py_limited_api"])
    return False


def requires_python(root: Path, pyproject: Mapping[str, Any]) -> SpecifierSet:
    """Any Python, where the project doesn't say, or only running it would tell."""
    stated = (
        _metadata(pyproject, "requires-python")
        or setup_argument(root, "python_requires")
        or setup_cfg(root).get("options", "python_requires", fallback="")
    )
    with suppress(ValueError):
        # Old projects write `>=3.5.*`, which setuptools took for years.
        return SpecifierSet(re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", str(stated)))
    return SpecifierSet()


def stated_version(root: Path, pyproject: Mapping[str, Any]) -> str:
    """For a build that makes no wheel itself. Where there is none, it is 0.0.0, as setuptools has it."""
    cmake = (root / "CMakeLists.txt").read_bytes() if (root / "CMakeLists.txt").is_file() else b""
    project = re.search(rb"(?im)^\s*project\s*\([^)]*\bVERSION\s+([\d.]+)", cmake)
    stated = _metadata(pyproject, "version") or setup_argument(root, "version")
    with suppress(ValueError):
        return str(Version(str(stated or (project and project[1].decode()))))
    return "0.0.0"


def stated_name(root: Path, pyproject: Mapping[str, Any]) -> str:
    return str(_metadata(pyproject, "name") or setup_argument(root, "name") or "")


def _metadata(pyproject: Mapping[str, Any], key: str) -> object:
    table = pyproject.get("project")
    return table.get(key) if isinstance(table, dict) else None
