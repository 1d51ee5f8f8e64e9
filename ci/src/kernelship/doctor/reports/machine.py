"""The GPUs, the driver and the system that a report names."""

import re
from collections.abc import Iterator
from itertools import islice

from kernelship.doctor.parsing.gpus import names_a_gpu, names_an_amd_gpu
from kernelship.doctor.reports.text import GAP, field, near

_DRIVER = r"\d{3}\.\d+(?:\.\d+)?"
_NAME_CHARACTER = r"""[^\n|"']"""
_NAME = f"{_NAME_CHARACTER}{{1,200}}"
# What ends a GPU's name in a report that has lost its line breaks.
_NEXT_LABEL = r" (?:GPU \d|MIG \d|Nvidia driver|Driver version|CUDA_HOME|NVCC|PyTorch)"
# `GPU 0: name` in collect_env, `GPU 0,1  name` in detectron2's, `Device 0: "name"` in deviceQuery.
_NUMBERED = re.compile(
    rf"(?<!\w)(?:GPU|Device) +(\d+(?:, ?\d+)*)({GAP})((?:(?!{_NEXT_LABEL}){_NAME_CHARACTER}){{1,200}})"
)
_SMI_ROW = re.compile(
    r"\| *(\d+) +([A-Za-z][^|\n]{0,80}?)(?: +(?:On|Off|WDDM|TCC|MCDM|N/A))?"
    r" *\| *(?:[\dA-Fa-f]+:[\dA-Fa-f]{2}:|N/A +N/A *\|)"
)
_QUERIED_VALUE = rf", *(?:{_DRIVER}|\d\d?\.\d|\d+ mib)(?:,|\n|$)"
_QUERY_ROW = re.compile(
    rf"^(?:\d+, *)?([A-Za-z][^,\n]{{1,80}})(?=,).{{0,200}}?, *(?:{_DRIVER}|\d\d?\.\d|\d+ MiB)(?:,|$)", re.M
)
_IN_A_WARNING = (
    re.compile(
        r"((?:NVIDIA|GeForce|Tesla|Quadro|TITAN|[A-Z]\d+)[\w -]{0,50}?|) ?with CUDA capability sm_(\d+)"
    ),
    re.compile(
        r"Found GPU ?\d+ ([\w ()-]{1,60}?) which is of (?:cuda|compute) capability (?:\(CC\) )?(\d+\.\d)"
    ),
    re.compile(r"no code for GPU \d+ \(([^,()]+), sm_(\d+)\)"),
)
_IN_PROSE = re.compile(
    r"""(?<![a-z\d/_.=-]) (?:\d\d?\ ?[x*×]\ ?)? (?:
        (?:(?:geforce|[rg]tx|gt(?=\ ?\d)|quadro|tesla|titan|jetson|dgx|cmp|radeon)[ -]?){1,4}
        (?:(?!with|and)[a-z]{1,4}\ )?[a-z\d]+ (?:\ (?:ti|ada|nano|nx|a(?=\ laptop))\b)?
      | (?:[ahbvp]100|[ah]800|g?[hb]200|gb10|a[2456]000|a[134]0g?|l40s?|l4|[kpm][48]0m?|[hl]20|t4|mx[1-5]\d0
          | gfx\d{3,4}|mi[123]\d0x?)
        (?=s?(?![a-z\d/]|\.\w))
      | [1-5]0[5-9]0\ ?(?:ti|super)\b
        # A bare number needs a word that makes it a GPU.
      | (?:[345]0[6-9]0|[12]080) (?![\d.]?\d|p\b)
        (?:(?<=[ay]\ \d{4})|(?<=on\ \d{4})|(?<=nvidia\ \d{4})|(?=\ ?(?:gpu|card|graphics|显卡)))
    )""",
    re.I | re.X,
)
_MENTION = (
    r"geforce|[rg]tx|quadro|tesla|titan|jetson|dgx|cmp|radeon|gfx|\dx[a-z]"
    r"|\b(?:[abhklmptv]\d|g[bht] ?\d|m[ix]\d|[1-5]0[5-9]0)"
)
_MOST_MENTIONS = 200
_DRIVER_IN_PROSE = re.compile(r"[Dd]river[^\n/]{0,60}?(?<![\d.])([3-7]\d\d\.\d{2,3}(?:\.\d\d)?)(?!\d)")
_SYSTEM_IN_PROSE = re.compile(
    r"\b(?:[A-Z]:[\\/]+[A-Za-z]|[c-h]:\\+[a-z]{3}|DLL load failed|WinError"
    r"|WDDM\b|cl\.exe|win[-_]amd64|Visual Studio (?:20|version)|where', 'cl"
    r"|(?P<name>[Ww]indows ?1[01]|[Ww]in ?1[01]\b|WSL|[Uu]buntu))"
)


def gpus(text: str) -> list[str]:
    """From the part of the report that names them best."""
    found = [
        names for reader in (_numbered, _smi, _labelled, _warned, _queried) if (names := list(reader(text)))
    ]
    if usable := next((names for names in found if all(map(names_a_gpu, names))), None):
        return usable
    listed = found[0] if found else []
    # Prose that names several is about the first.
    mentions = (match[0] for match in islice(_IN_PROSE.finditer(near(text, _MENTION, 40)), _MOST_MENTIONS))
    first = next((name for name in mentions if names_a_gpu(name) or names_an_amd_gpu(name)), None)
    return [first] if first and len(listed) < 2 else listed


def driver(text: str) -> str | None:
    queried = re.search(rf", *({_DRIVER})(?:,|$)", text, re.M)
    text = near(text, r"driver|kmd|nvidia-smi|kernel module|jetpack|l4t|\(release\)|\(found", 200)
    number = field("(?:Driver|KMD) version|NVIDIA driver|Driver|Kernel Module(?: for \\w+)?", _DRIVER, text)
    number = number or field("NVIDIA-SMI", _DRIVER, text) or (queried and queried[1])
    # Elsewhere `CUDA Version` is a toolkit's.
    level = re.search(
        rf"(?:NVIDIA-SMI|(?:Driver|KMD) +Version)[ :]+{_DRIVER}[ |]+CUDA (?:UMD )?Version[ :]+(\d+\.\d)",
        " ".join(text.split()),
    )
    jetson = re.search(
        r"jetpack[ :=]+\d[\d.]*|L4T[ :=]+R?\d\d[\d.]*|R\d\d \(release\), REVISION: \d", text, re.I
    )
    if number:
        return f"{number} (CUDA {level[1]})" if level else number
    if jetson:
        return jetson[0]
    if found := re.search(r"\(found\s+version\s+(\d{4,5})\)", text):
        return found[1]
    stated = field("CUDA Driver Version(?: / Runtime Version)?", r"\d\d?\.\d", text)
    if in_prose := _DRIVER_IN_PROSE.search(text):
        return in_prose[1]
    return (
        f"CUDA {stated}" if stated else field("(?:NVIDIA )?Driver(?: version)?", r"R?\d{3}\b(?!\.\d)", text)
    )


def system(text: str) -> str | None:
    labels = ("OS", "sys.platform", "Libc version", "Python platform", "Operating System", "Platform")
    parts = [field(label, _NAME, text) for label in labels]
    if not any(parts) and (
        named := _SYSTEM_IN_PROSE.search(
            near(text, r":[\\/]+[a-z]|dll load|wddm|cl\.exe|win|visual studio|where|wsl|ubuntu", 30)
        )
    ):
        parts.append(named["name"] or "windows")
    in_a_path = re.search(r"lib/python([23]\.\d+)/", text)
    if python := field("Python(?: version)?", r"[23]\.\d+", text) or (in_a_path and in_a_path[1]):
        parts.append(f"python {python}")
    return " ".join(filter(None, parts)) or None


def _numbered(text: str) -> Iterator[str]:
    names, capabilities = dict[str, str](), dict[str, str]()
    text = near(text, r"gpu +\d|device +\d", 450)
    for match in _NUMBERED.finditer(text):
        numbers, name = re.findall(r"\d+", match[1]), re.sub(r" *\(UUID.*", "", match[3]).strip()
        if capability := re.match(r"Compute Capability\W+(\d+\.\d)", name):
            capabilities |= dict.fromkeys(numbers, capability[1])
        elif _is_a_name(name, after_colon=":" in match[2]):
            names = dict.fromkeys(numbers, name) | names
            following = re.split(r"Device \d", text[match.end() : match.end() + 400])[0]
            if stated := field("CUDA Capability Major/Minor version number", r"\d+\.\d", following):
                capabilities[numbers[0]] = stated
    for number in sorted(names | capabilities, key=int):
        yield _with_capability(names.get(number, ""), capabilities.get(number))


def _is_a_name(text: str, *, after_colon: bool) -> bool:
    """As opposed to prose, such as `GPU 0 has a total capacity of`. An unknown model still counts."""
    if re.match(r"has |is |\(", text):
        return False
    return names_a_gpu(text) or (after_colon and text[:1].isupper())


def _smi(text: str) -> Iterator[str]:
    # A mailer may have broken a row between any two of its words.
    words = " ".join(near(text, r"\|\s*(?:[\da-f]+:[\da-f]{2}:|n/a\s+n/a)", 150).split())
    rows = dict(_SMI_ROW.findall(words))
    return (rows[number] for number in sorted(rows, key=int))


def _labelled(text: str) -> Iterator[str]:
    capability = field("gpu.compute_capability|compute[ _]cap(?:ability)?", r"\d+\.\d(?!\d)", text)
    labels = (
        r"gpu\.name|Product +Name|GPUs?(?: +(?:model|type|name|models +and +configuration))?|Graphics +card"
    )
    names = re.findall(
        rf"(?<![\w.])(?:{labels}) *[:=|][ \"']*({_NAME})",
        near(text, "gpu|product +name|graphics +card", 150),
        re.I,
    )
    names = list(filter(names_a_gpu, map(str.strip, names)))
    if len(set(names)) > 1 or not capability:
        yield from names
    elif names or "gpu.compute_capability" in text:
        yield _with_capability(names[0] if names else "", capability)


def _warned(text: str) -> Iterator[str]:
    text = " ".join(near(text, "capabilit|no code for gpu", 200).split())
    found = (row for pattern in _IN_A_WARNING for row in pattern.findall(text))
    return iter(dict.fromkeys(_with_capability(name, capability) for name, capability in found))


def _queried(text: str) -> Iterator[str]:
    text = near(text, _QUERIED_VALUE, 150)
    for match in _QUERY_ROW.finditer(text):
        if names_a_gpu(match[1]):
            capability = re.search(
                r", *(\d\d?\.\d) *(?:,|$)", text[match.start() : match.end() + 200].partition("\n")[0]
            )
            yield _with_capability(match[1], capability and capability[1])


def _with_capability(name: str, capability: str | None) -> str:
    target = capability and f"sm_{capability.replace('.', '')}"
    return f"{name} ({target})" if name and target else target or name
