"""The torch and the extensions that a report names."""

import re
from collections.abc import Iterator
from contextlib import suppress

from kernelship.catalog.requirements import TORCH_COMPANIONS
from kernelship.doctor.case import Extension, Remarks
from kernelship.doctor.description import described_extension
from kernelship.doctor.reports.text import GAP, field, near
from kernelship.facts import Capability, Target, architectures
from kernelship.facts.arch_list import parse_arch_list
from kernelship.system.errors import InputError

_VERSION = r"v?\d{1,2}\.\d[\w.+%]{0,60}"
_CUDA = r"\d{1,2}\.\d"
_ARCHS = r"(?:(?:sm_|compute_)?\d[\d.]*[af]?(?:\+PTX)?[ ,;]*)+"
_TARGET = r"(?:sm|compute)_\d{2,3}[af]?"
_GENCODES = re.compile(rf"NVCCarchitectureflags:(?:;?-gencode;arch={_TARGET},code={_TARGET})+")
_PRINTED_TARGETS = re.compile(
    rf"(?:PyTorch install supports CUDA capabilities|get_arch_list\(\))(?:\W+{_TARGET})+"
)
_CONDA_BUILD = re.compile(
    rf"pytorch(?<![\w-]pytorch)[ |=]+({_VERSION})[\s|=]+([\w.]{{0,30}}(?:cu(?:da)?\d|cpu)(?=[\w.]*_)[\w.]*)"
)
_LABELLED_PACKAGE = re.compile(
    r"(?<![\w.-])([A-Za-z][\w.-]{0,60}?)(?:==|[ |]+|-)\d[\w.]*\+([\w.]*(?:torch|pyt|pt)\d[\w.]*)"
)
_CUDA_WHEEL = re.compile(r"(?<![\w.-])(\w+)-[\w.]+\+(cu\d{2,3})-cp\d")
# `pytorch1.7`, `torch is 2.1`, a wheel's name, and a build's own version with no name before it.
_UNLABELLED = (
    re.compile(
        r"[Tt]orch(?<![^\W\dYy][Tt]orch)(?<![\d.][Tt]orch)(?: version is | is |版本\W?|-|)([0-2]\.\d[\w.+%]*)"
    ),
    re.compile(r"(?:^[-*' ]*|[:(,] ?)([12]\.\d\d?\.\d(?:\.dev\d+)?\+cu\d{2,3})\b", re.M),
)


def torch_is_condas(text: str) -> bool:
    asked = re.search(r"conda install [^\n]{0,100}pytorch", text)
    return bool(_CONDA_BUILD.search(text) or (asked and not re.search(r"\d\+cu\d", text)))


def torch(text: str) -> str | None:
    # xformers quotes the torch that it was built for, beside the one that is there.
    have = re.search(rf"PyTorch\s+{_VERSION}\s+with\s+CUDA\s+\w+\s+\(you\s+have\s+({_VERSION})", text)
    text = re.sub(rf"PyTorch\s+{_VERSION}\s+with\s+CUDA\s+\w+\s+\(you\s+have", "", text)
    # At Python's prompt, the value is on the next line.
    text = re.sub(r"(torch\.__version__|torch\.version\.cuda)\)?\n", r"\1 ", text)
    conda = _CONDA_BUILD.search(text)
    version = (
        field(r"PyTorch version|pytorch\.version|torch\.__version__|torch version", _VERSION, text)
        or (have and have[1])
        or field("PyTorch", _VERSION, text)
        or field(r"torch(?: \()?", _VERSION, text.replace("torch (", "torch "))
        or _unlabelled(near(text, r"torch\D{0,12}\d|\+cu\d", 100))
    )
    cuda = field(r"CUDA used to build PyTorch|torch\.version\.cuda", rf"{_CUDA}|None", text)
    cuda = cuda or field("CUDA Runtime", rf"(?<=Runtime ){_CUDA}", text)
    if (cuda or "").lower() == "none" or re.search(
        r"Torch\s+not\s+compiled\s+with\s+CUDA|USE_CUDA=(?:OFF|0)\b", text
    ):
        return f"{(version or '').partition('+')[0]}+cpu".lstrip("+")
    if not version or re.search(r"\+(?:cu\d|cpu|rocm|xpu)|%2B", version, re.I):
        return version.rstrip(".") if version else cuda and f"cuda {cuda}"
    version = version.rstrip(".")
    if not cuda and conda and conda[1].startswith(version):
        return f"{version} {conda[2]}"
    # pip installs the runtime that its torch asks for.
    runtimes = set(re.findall(rf"nvidia-cuda-runtime(?:-cu\d+)?{GAP}({_CUDA})", text))
    cuda = cuda or field("pytorch-cuda", _CUDA, text) or (runtimes.pop() if len(runtimes) == 1 else None)
    beside = re.search(rf"{re.escape(version)},? +(?:with |\+ |and )?cuda ?({_CUDA})", text, re.I)
    cuda = cuda or (beside and beside[1])
    return f"{version} cuda {cuda}" if cuda else version


def _unlabelled(text: str) -> str | None:
    return next((match[1] for pattern in _UNLABELLED if (match := pattern.search(text))), None)


def torch_targets(text: str) -> frozenset[Target] | None:
    """From its build settings, or from its warning about a GPU."""
    words = " ".join(near(text, "-gencode;|capabilit|get_arch_list|supports hardware", 1500).split())
    # The longest line of a report, so it may have been broken anywhere.
    flags = _GENCODES.search(words.replace(" ", ""))
    if flags:
        names = re.findall(rf"code=({_TARGET})", flags[0])
    else:
        names = re.findall(_TARGET, printed[0]) if (printed := _PRINTED_TARGETS.search(words)) else []
    names = names or [f"sm_{a}{b}" for a, b in re.findall(r"(\d+)\.(\d) which supports hardware CC", words)]
    with suppress(InputError):
        if names:
            return frozenset(map(Target.parse, names))
    span = re.search(r"supported by this version of PyTorch is \((\d+\.\d)\) ?- ?\((\d+\.\d)\)", words)
    least = re.search(
        r"minimum cuda capability (?:supported by this library|that we support) is (\d+\.\d)", words
    )
    if not (bounds := span or least):
        return None
    # A range says only what is missing. Where the tables know the build, they say more.
    if not span and field("PyTorch(?: version)?|torch", _VERSION, text):
        return None
    first, last = Capability.parse(bounds[1]), Capability.parse(span[2]) if span else max(architectures())
    return frozenset(
        Target(gpu) for gpu, row in architectures().items() if first <= gpu <= last and not row.tegra
    )


def extensions(text: str, remarks: Remarks) -> list[Extension]:
    found = dict[str, Extension]()
    for name, archs, cuda, built_for in _extensions(text):
        try:
            targets = parse_arch_list(archs) if archs else frozenset()
            found.setdefault(name, described_extension(name, targets, cuda, built_for, remarks))
        except InputError as error:
            remarks.questions.append(f"What was {name} built for? In the report, {error}")
    if re.search(r"arch +flags +(?:sm_)?\d", text):
        remarks.notes.append("The report's arch flags list machine code only, so no PTX is assumed.")
    return list(found.values())


def _extensions(text: str) -> Iterator[tuple[str, str | None, str | None, str | None]]:
    """Each one's name, arch list, CUDA and torch. A report's TORCH_CUDA_ARCH_LIST is not a build's."""
    compiler = rf"(?:CUDA )?{_CUDA}"
    for name in ("detectron2", "torchvision"):
        cuda = (
            field("Detectron2 CUDA compiler|CUDA(?<!MMCV CUDA) compiler", compiler, text)
            if name == "detectron2"
            else None
        )
        archs = field(f"{name} arch flags", _ARCHS, text)
        if archs or (cuda and name in text.lower()):
            yield name, archs, cuda, None
    for name in ("MMCV", "MMDetection"):
        if cuda := field(f"{name} CUDA Compiler", compiler, text):
            yield name.lower(), None, cuda, None
    if built_for := field(r"build\.torch_version", _VERSION, text):
        archs = field(r"build\.env\.TORCH_CUDA_ARCH_LIST", _ARCHS, text)
        yield "xformers", archs, field(r"build\.cuda_version", r"\d+", text), built_for
    if warning := re.search(rf"PyTorch\s+({_VERSION})\s+with\s+CUDA\s+(\d+)\s+\(you\s+have", text):
        yield "xformers", None, warning[2], warning[1]
    for name, cuda in dict.fromkeys(_CUDA_WHEEL.findall(near(text, r"\+cu\d+-cp", 100))):
        if name not in ("torch", *TORCH_COMPANIONS):
            yield name, None, cuda, None
    for name, label in dict.fromkeys(
        _LABELLED_PACKAGE.findall(near(text, r"\+[\w.]{0,40}(?:torch|pyt|pt)\d", 150))
    ):
        yield name, None, None, label
