"""The torch of an environment, read from its files."""

import re
from collections import Counter
from functools import cached_property
from pathlib import Path

from kernelship.binaries import Library, read_library
from kernelship.binaries.torch_use import is_torch_library
from kernelship.compat import Code, Module
from kernelship.doctor.case import Torch
from kernelship.doctor.local.environment import Environment
from kernelship.doctor.local.loader import Loader, nvidia_library
from kernelship.doctor.parsing.cuda import cuda_versions
from kernelship.facts import Target, TorchVersion

# Where its kernels have lived over the years, the most particular first.
_KERNELS = ("torch_cuda_cu", "torch_cuda", "caffe2_gpu", "ATen", "torch")
_OTHER_PARTS = re.compile(r"lib(?:caffe2|caffe2_gpu|ATen|shm|torch_nvshmem)\.so(?:\.\d+)?|_C\..*so")
_SAMPLE = 64
# A string's type is part of the names of the functions that take one.
_NEW_ABI = re.compile(rb"_ZN3c10\w+St7__cxx1112basic_string")


class InstalledTorch:
    def __init__(self, environment: Environment, folder: Path) -> None:
        self.folder = folder
        self._environment = environment
        self.library_folders = [folder / "lib"]

    @cached_property
    def libraries(self) -> dict[Path, Library]:
        """Its own, without their device code."""
        # conda-forge keeps them in the environment's `lib`, and the oldest have symbols in `_C`.
        folders = (self.folder / "lib", self.folder, *self._environment.library_folders)
        files = {file.name: file for folder in reversed(folders) for file in sorted(folder.glob("*.*"))}
        own = (file for name, file in files.items() if is_torch_library(name) or _OTHER_PARTS.fullmatch(name))
        read = ((file, read_library(file, most_fatbins=0)) for file in own if file.is_file())
        return {file: library for file, library in read if library}

    @cached_property
    def _stated(self) -> dict[str, str]:
        text = (self.folder / "version.py").read_text(encoding="utf-8", errors="replace")
        return dict(re.findall(r"""^(\w+)[^=\n]*= *['"]([^'"]*)""", text, re.M))

    @property
    def version(self) -> str:
        """As `torch.__version__` gives it. Empty if the file is damaged."""
        return self._stated.get("__version__", "")

    @cached_property
    def build(self) -> Torch:
        release = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", self.version)
        cuda = next(iter(cuda_versions(self._stated.get("cuda", ""))), None)
        codes = self._own_codes() if cuda else None
        c10 = self._named("c10")
        return Torch(
            version=TorchVersion(int(release[1]), int(release[2])) if release else None,
            patch=int(release[3]) if release and release[3] else None,
            cuda=cuda,
            cpu_only=cuda is None,
            rocm=bool(self._stated.get("hip")),
            cxx11_abi=bool(_NEW_ABI.search(c10.read_bytes())) if c10 and c10.suffix != ".dll" else None,
            module=Module(codes=codes, cuda=cuda) if codes else None,
            custom=not codes and cuda is not None and "a0" in self.version,
        )

    @cached_property
    def symbols(self) -> frozenset[str]:
        """All that it defines, which takes a while to read."""
        return frozenset[str]().union(*(each.read_symbols().defined for each in self.libraries.values()))

    def needs(self, loader: Loader) -> dict[str, Path | None]:
        """The toolkit's libraries that `import torch` loads, and where each is."""
        # It searches NVIDIA's wheels itself when the loader doesn't find one.
        folders = [*self.library_folders, *self._environment.nvidia_folders]
        return {
            name: loader.find(name, library.linkage, path, folders)
            for path, library in self.libraries.items()
            if "linalg" not in path.name
            for name in library.linkage.needed
            if nvidia_library(name)
        }

    def _named(self, stem: str) -> Path | None:
        names = (f"lib{stem}.so", f"{stem}.dll")
        return next((path for path in self.libraries if path.name in names), None)

    def _own_codes(self) -> frozenset[Code] | None:
        """What its ordinary source files were compiled to.

        The same library holds kernels that it picks by architecture, and in older releases all of cuDNN.
        """
        declared = self._declared_targets()
        for path in filter(None, map(self._named, _KERNELS)):
            for most in (_SAMPLE, None) if declared else (None,):
                library = read_library(path, most_fatbins=most)
                counts = Counter(
                    fatbin.codes for fatbin in (library.fatbins if library else ()) if fatbin.codes
                )
                if matching := [codes for codes in counts if Module(codes=codes).targets == declared]:
                    return max(matching, key=counts.__getitem__)
            if counts:
                return max(counts, key=lambda codes: (counts[codes], len(codes)))
        return None

    def _declared_targets(self) -> frozenset[Target]:
        header = self.folder / "include/ATen/cuda/CUDAConfig.h"
        text = header.read_text(encoding="utf-8", errors="replace") if header.is_file() else ""
        return frozenset(map(Target.parse, re.findall(r"code=((?:sm|compute)_\d{2,3}[af]?)\b", text)))
