"""The project to build: where it is, and how it is configured."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from kernelship.project import build_scripts
from kernelship.project.config import (
    OWN_FILE,
    Config,
    parse_config,
    parse_own_file,
    parse_subdirectories,
    pyproject_in,
    read_pyproject,
)
from kernelship.project.discovery import BUILD_FILES, ExtensionFolder
from kernelship.project.folder_choice import choose_folders
from kernelship.project.remote import GitUrl, parse_source
from kernelship.project.sdist import is_sdist, unpack_sdist
from kernelship.system.errors import InputError
from kernelship.system.files import file_digest
from kernelship.system.wording import listed, printable


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where a source came from, if that isn't the folder that kernelship was pointed at."""

    url: str | None = None
    sha256: str | None = None
    commit: str | None = None


@dataclass(frozen=True, kw_only=True)
class Project:
    """One folder that builds one package. A repository may hold several, which have the same `folder`."""

    folder: Path
    config: Config
    static_version: str | None
    """None where only the build backend knows it."""
    extension: ExtensionFolder = field(default_factory=ExtensionFolder)
    name: str = ""
    """Its path in the repository, or for the top, the repository's name."""
    distribution: str = ""
    """The name of its wheel, if its build doesn't make one itself."""
    unpacked: TemporaryDirectory[str] | None = field(default=None, compare=False)
    """Holds `folder` if that was unpacked or cloned, and goes when this does."""
    is_sdist: bool = False
    origin: Origin = field(default_factory=Origin)
    config_folder: Path = field(default_factory=Path)
    """Where the configuration's relative paths start."""
    is_configured: bool = False
    """If so, the configurations in its subfolders don't count."""

    @classmethod
    def load(cls, source: str | Path, config_file: Path | None = None) -> Self:
        """As `load_all`, for a source that must hold just one."""
        projects = cls.load_all(source, config_file)
        if len(projects) > 1:
            names = printable(listed(project.name for project in projects))
            raise InputError(f"there are several extensions: {names}. Name one as `subdirectory`.")
        return projects[0]

    @classmethod
    def load_all(
        cls, source: str | Path, config_file: Path | None = None, *, host_only: bool = False
    ) -> list[Self]:
        """Every extension in a folder, an sdist or a git repository.

        `config_file` takes the place of the project's own configuration. `host_only` also takes the libraries
        without CUDA that lie beside those with it.
        """
        return cls.open(source, config_file).extensions(host_only=host_only)

    @classmethod
    def open(
        cls, source: str | Path, config_file: Path | None = None, *, config: Config | None = None
    ) -> Self:
        """The whole source, before its extensions are looked for. `config` is one that is already read."""
        location = parse_source(source)
        if isinstance(location, Path) and _is_named_config(location) and not config_file:
            location, config_file = location.parent, location
        sdist, unpacked = isinstance(location, Path) and is_sdist(location), None
        if isinstance(location, GitUrl):
            unpacked = TemporaryDirectory(prefix="kernelship-")
            folder, shown = location.clone(Path(unpacked.name)), str(location.address)
            origin = Origin(url=shown)
        elif sdist:
            unpacked = TemporaryDirectory(prefix="kernelship-")
            folder, shown = unpack_sdist(location, Path(unpacked.name)), str(location)
            origin = Origin(url=location.name, sha256=file_digest(location))
        else:
            folder = project_folder(location)
            shown, origin = str(folder.resolve()), Origin()
        is_given = bool(config or config_file)
        config = config or _read_config(folder, config_file)
        if isinstance(location, GitUrl) and location.subdirectory:
            config = replace(config, subdirectories=parse_subdirectories(location.subdirectory))
        return cls(
            folder=folder.resolve(),
            config=config,
            static_version=None,
            name=shown,
            unpacked=unpacked,
            is_sdist=sdist,
            origin=origin,
            config_folder=(config_file.parent if config_file else folder).absolute(),
            is_configured=is_given or bool(config.written),
        )

    def extensions(self, *, host_only: bool = False) -> list[Self]:
        """Of what `open` gave."""
        if self.config.projects:
            raise InputError(
                "the configuration lists `projects`, which only `plan`, `release` and `test` take. "
                "Name one project's source instead."
            )
        chosen = choose_folders(self.folder, self.config, self.name, sdist=self.is_sdist, host_only=host_only)
        return [self._narrowed(extension, root) for extension, root in chosen.items()]

    @property
    def has_recipe(self) -> bool:
        """One that a listed project happens to carry was not written for this channel, unless it is named."""
        is_there = (self.folder / self.config.conda.recipe / "meta.yaml").is_file()
        return "recipe" in self.config.written.get("conda", {}) or (is_there and not self.config.is_listed)

    def _narrowed(self, extension: ExtensionFolder, root: Path) -> Self:
        """`root` is where the extension's files are, which for a fetched submodule is not in `folder`."""
        name, pyproject = str(extension.path), pyproject_in(root)
        if extension.path.name and not self.is_configured and _is_configured(root):
            origin = replace(self.origin, url=self.origin.url and f"{self.origin.url}#subdirectory={name}")
            return replace(
                self.load(root), name=name, origin=origin, unpacked=self.unpacked, is_sdist=self.is_sdist
            )
        config = replace(
            self.config,
            subdirectory=extension.path,
            host_only=not extension.cuda,
            requires_python=build_scripts.requires_python(root, pyproject),
        )
        if "abi3" not in config.written and not config.split:
            config = replace(config, abi3=build_scripts.declares_abi3(root, pyproject))
        metadata = pyproject.get("project")
        version = metadata.get("version") if isinstance(metadata, dict) else None
        if extension.system != "python":
            version = build_scripts.stated_version(root, pyproject)
        distribution = (
            build_scripts.stated_name(root, pyproject) or f"{self.folder.name}-{extension.path.name}"
        )
        return replace(
            self,
            config=config,
            static_version=version,
            extension=extension,
            name=name if extension.path.name else self.folder.name,
            distribution="-".join(re.findall("[A-Za-z0-9]+", distribution)) or "extension",
        )


def project_folder(path: Path) -> Path:
    folder = path.parent if path.name in (*BUILD_FILES, OWN_FILE) and path.is_file() else path
    if path.suffix.lower() == ".toml" and not path.exists():
        raise InputError(f"{path} doesn't exist.")
    if not folder.is_dir():
        raise InputError(f"{path} is not a folder. PROJECT is a project's folder, an sdist or a git URL.")
    return folder


def _is_named_config(path: Path) -> bool:
    return path.suffix.lower() == ".toml" and path.name not in (*BUILD_FILES, OWN_FILE) and path.is_file()


def _is_configured(folder: Path) -> bool:
    tools = pyproject_in(folder).get("tool")
    return (folder / OWN_FILE).is_file() or (isinstance(tools, dict) and "kernelship" in tools)


def _read_config(folder: Path, named: Path | None) -> Config:
    if named and not named.is_file():
        raise InputError(f"{named} is not a file, so it can't be the configuration.")
    file = named or folder / OWN_FILE
    pyproject = {} if named else pyproject_in(folder)
    config = parse_config(pyproject, folder / "pyproject.toml")
    if file.is_file():
        if "kernelship" in pyproject.get("tool", {}):
            raise InputError(f"both {file} and pyproject.toml configure kernelship. Keep one of them.")
        config = parse_own_file(read_pyproject(file), file)
    return with_paths_from(file.parent, config)


def with_paths_from(folder: Path, config: Config) -> Config:
    homes = {cuda: folder / home for cuda, home in config.cuda_home.items()}
    published = folder / config.published if isinstance(config.published, Path) else config.published
    patches = tuple((folder / patch).absolute() for patch in config.patches)
    for patch in patches:
        if not patch.is_file():
            raise InputError(f"`patches` names {patch}, which is not a file.")
    return replace(config, cuda_home=homes, patches=patches, published=published)
