"""GPU names: `NVIDIA A100-SXM...`, `2080ti`, `2 * RTX 2080 + GTX 1070`, `sm_86`."""

import re
import unicodedata
from functools import cache

from kernelship.doctor.case import Gpu, Remarks
from kernelship.facts import Capability, CudaVersion, architectures, toolkits
from kernelship.facts.gpus import Model, geforce_series, models

HOW_TO_NAME = "`nvidia-smi -L` prints the full name, and --gpu also takes a compute capability such as 8.6."

_SEPARATOR = re.compile(r"(?:[+,;&/]|\band\b)(?![^()]*\))")
_AMD = re.compile(
    r"\b(?:amd(?! (?:ryzen|epyc))|radeon|instinct|rx ?\d{3,4}\w*|gfx\d{2,4}\w?|mi ?\d{2,3}[ax]?)\b"
)
_OTHER_MAKER = re.compile(rf"{_AMD.pattern}|\b(?:amd|rx|intel|arc|iris|apple|ascend|m\d (?:pro|max|ultra))\b")
_COUNT = re.compile(r"^\W*\d{1,2}\s*[x*×]\s*|[x*×]\s*\d{1,2}\W*$(?<!\dx\d\d)(?<![tgm]x\d)(?<!gx10)")
_BARE_COUNT = re.compile(r"(?:[2-8]|16) (?=[a-z])")
_MEMORY = re.compile(r"(?<![a-z0-9])(?:\d{1,3}\s?g(?:i?b)?|\d+\s?mi?b)(?![a-z0-9])|\(uuid.*")
_BRANDS = "nvidia|geforce|quadro|tesla|titan|jetson|agx|rtx|gtx|pro"
_WORD = re.compile(rf"{_BRANDS}|(?:rt|gt|cmp)(?=\d)|\d+hx|[a-z]{{0,2}}\d+|ti(?=super)|[a-z]+")
_CAPABILITY = re.compile(
    r"(?<![a-z0-9])(?:sm|cc|arch|compute(?:[ _]cap(?:ability)?| compatibility)?|capability)[\s_=:-]*"
    r"\(?(\d{1,2})(?:\.|, ?)?([\dx])[af]?(?![\d.]*\d)"
)
_BARE_CAPABILITY = re.compile(r"(?:cuda\s*)?\(?([1-9]\d?)(?:\.|,\s*)?([\dx])[af]?(?:\+ptx)?\)?")
_SERIES = re.compile(r"(?<![a-z0-9])(?:[rg]tx)?([1-5][06x])(?:(?:00|x0|xx)?[\s-]*(?:series|系)|xx\b|x0\b|s$)")
# The words that name a model where no number does.
_NAMED = frozenset({"titan", "nano", "xavier", "orin", "thor", "spark"})
# Leaving one of these out means that the model has none. Leaving out `Ada` or `Quadro` doesn't.
_SUFFIXES = frozenset({"a", "m", "mx", "ti", "g", "s"})
_MAKER = frozenset({"nvidia", "geforce", "tesla", "jetson"})


def read_gpus(text: str, remarks: Remarks) -> list[Gpu]:
    """One name, or several joined by `+` or commas."""
    text = " ".join(unicodedata.normalize("NFKC", text).split()).strip("\"'“”‘’` ")
    pieces = [piece.strip() for piece in _SEPARATOR.split(text)]
    named = [piece for piece in pieces if _models(piece.lower()) or _OTHER_MAKER.search(piece.lower())]
    if len(named) > 1:
        # CUDA doesn't see the processor's own graphics.
        nvidias = [piece for piece in named if not _OTHER_MAKER.search(piece.lower())]
        return [gpu for piece in nvidias or named for gpu in _counted(piece, remarks)]
    if len(pieces) > 1 and all(_stated(piece.lower()) for piece in pieces):
        return [read_gpu(piece, remarks) for piece in pieces]
    return _counted(text, remarks)


def _counted(text: str, remarks: Remarks) -> list[Gpu]:
    count = _COUNT.search(text.lower()) or _BARE_COUNT.match(text.lower())
    name = f"{text[: count.start()]}{text[count.end() :]}".strip() if count else ""
    if count and _models(name.lower()):
        return [read_gpu(name, remarks)] * max(1, int(re.sub(r"\D", "", count[0])))
    return [read_gpu(text, remarks)]


def read_gpu(text: str, remarks: Remarks) -> Gpu:
    lower = text.lower()
    found = _models(lower)
    by_name = tuple(sorted({model.capability for model in found}))
    if stated := _stated(lower):
        name = re.sub(r"\s*\([^()]*\d[^()]*\)\s*$", "", text) if found or " (" in text else ""
        if by_name and not set(by_name) & set(stated):
            remarks.notes.append(
                f'"{text}" names one GPU and the capability of another. The capability counts.'
            )
        return Gpu(name=name, capabilities=stated)
    if family := _series(lower) or (() if found else _generation(lower)):
        gpu = Gpu(name=text, capabilities=family)
        remarks.notes.append(f'Read "{text}" as a family of GPUs: {Gpu(name="", capabilities=family)}.')
        return gpu
    if not found:
        problem = "is not an NVIDIA GPU" if _OTHER_MAKER.search(lower) else "names no GPU that doctor knows"
        remarks.questions.append(f'Which GPU is it? "{text}" {problem}. {HOW_TO_NAME}')
        return Gpu(name=text, capabilities=())
    if (generation := _generation(lower)) and not _generations(by_name) & _generations(generation):
        gpu = Gpu(name=text, capabilities=tuple(sorted({*by_name, *generation})))
        remarks.notes.append(f'"{text}" names a model of one generation, and another. Both are tried.')
        return gpu
    if len(by_name) > 1:
        readings = {model.capability: model.name for model in reversed(found)}
        choices = " or ".join(f"{readings[each]} (sm_{each.number})" for each in by_name)
        remarks.notes.append(f'"{text}" could be {choices}.')
    elif not _is_spelled_as(text, found[0]):
        remarks.notes.append(f'Read "{text}" as {found[0].name} (sm_{by_name[0].number}).')
        return Gpu(name=found[0].name, capabilities=by_name)
    return Gpu(name=text, capabilities=by_name)


def names_a_gpu(text: str) -> bool:
    return bool(_models(text.lower()) or _CAPABILITY.search(text.lower()))


def names_an_amd_gpu(text: str) -> bool:
    return bool(_AMD.search(text.lower()))


def names_an_arm_gpu(text: str) -> bool:
    found = _models(text.lower())
    return bool(found) and all(model.arm_only for model in found)


def capabilities_named(text: str) -> frozenset[Capability]:
    return frozenset(each for gpu in read_gpus(text, Remarks()) for each in gpu.capabilities)


def _stated(text: str) -> tuple[Capability, ...]:
    """The capability that is written out, alone or beside a name."""
    bare = None if _models(text) else _BARE_CAPABILITY.fullmatch(text)
    matches = [bare] if bare else [*_CAPABILITY.finditer(text), *re.finditer(r"\((\d\d?)\.(\d)\)", text)]
    stated = set[Capability]()
    for major, minor in (match.groups() for match in matches):
        if minor == "x":
            stated.update(each for each in architectures() if each.major == int(major))
            continue
        capability = Capability(int(major), int(minor))
        # One that is newer than the tables is taken on trust, unless it may be a CUDA version or a model.
        trusted = not bare or ("." in text and CudaVersion(int(major), int(minor)) not in toolkits())
        if capability in _known_capabilities() or (trusted and capability > max(architectures())):
            stated.add(capability)
    return tuple(sorted(stated))


def _series(text: str) -> tuple[Capability, ...]:
    if not (match := _SERIES.search(text)):
        return ()
    pattern = match[1].replace("x", ".")
    return tuple(sorted({each for name, each in geforce_series().items() if re.fullmatch(pattern, name)}))


def _generation(text: str) -> tuple[Capability, ...]:
    words = _words(text)
    rows = architectures().values()
    # Whoever has a Jetson calls it that.
    on_a_board = bool(words & {"jetson", "tegra"})
    return tuple(
        row.capability for row in rows if row.generation.lower() in words and row.tegra == on_a_board
    )


def _generations(capabilities: tuple[Capability, ...]) -> set[str]:
    return {architectures()[each].generation for each in capabilities if each in architectures()}


def _models(text: str) -> list[Model]:
    """The models that share the most words with `text`, among those whose number or name it holds."""
    if _OTHER_MAKER.search(text):
        return []
    cut = re.search(r"(\w*)(?:\.\.\.|…)", text)
    typed = _words(_CAPABILITY.sub(" ", text))
    keys = typed & _by_key().keys()
    if cut and (last := _WORD.findall(cut[1])) and len(last[-1]) > 1:
        keys |= {key for key in _by_key() if key.startswith(last[-1])}
    candidates = [row for key in sorted(keys) for row in _by_key()[key]]
    # `a 3050` is no 3050 A.
    candidates = [row for row in candidates if "a" not in row[1] or re.search(r"\d ?a\b", text)]
    if not cut and (exact := [model for model, words in candidates if words - _MAKER == typed - _MAKER]):
        return exact

    def score(words: frozenset[str]) -> tuple[int, int]:
        return len(words & (typed | keys)), 0 if cut else -len(words & _SUFFIXES - typed)

    best = max((score(words) for _, words in candidates), default=None)
    return [model for model, words in candidates if score(words) == best]


def _words(text: str) -> frozenset[str]:
    text = re.sub(r"tegra x(?=[12])", "tx", text)
    text = _MEMORY.sub(" ", _COUNT.sub(" ", text).replace("_", " "))
    # `A 100` and `MX-150` are one word, but `a 3090` is two.
    text = re.sub(
        r"\b([a-z]{1,2})[ -](\d+)", lambda m: m[1] + m[2] if m[1] + m[2] in _by_key() else m[0], text
    )
    return frozenset(_WORD.findall(text))


def _is_spelled_as(text: str, model: Model) -> bool:
    name = re.escape(model.name.removeprefix("GeForce "))
    return bool(re.search(rf"(?<!\w){name}(?!\d|\s?[Tt][Ii])", text))


@cache
def _by_key() -> dict[str, list[tuple[Model, frozenset[str]]]]:
    table = dict[str, list[tuple[Model, frozenset[str]]]]()
    for model in models():
        words = frozenset(_WORD.findall(model.name.lower()))
        for key in (word for word in words if word in _NAMED or word.removesuffix("hx")[-1:].isdigit()):
            table.setdefault(key, []).append((model, words))
    return table


@cache
def _known_capabilities() -> frozenset[Capability]:
    return frozenset(architectures()).union(model.capability for model in models())
