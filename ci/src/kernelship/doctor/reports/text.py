"""Undoes what terminals, loggers and issue trackers do to text."""

import html
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from functools import lru_cache
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from kernelship.causes.phrases import lower_ascii
from kernelship.causes.table import in_english
from kernelship.system.errors import InputError

# What comes between a label and its value: a colon, columns, a table's bar, or the quotes of a dictionary.
GAP = r"""[ :=|,"']+"""

_MOST_BYTES = 16 << 20
_PUNCTUATION = str.maketrans("“”„‘’\t‐‑–−│┃", '"""\'\' ----||', "\ufeff\u200b\u200e\u200f\u2060\u00ad\0")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PREFIX = re.compile(
    r"""^(?:\ *(?:
        >
      | [\w.-]+[-_]\d+\ +\|(?=\ |$)                                                  # docker compose
      | \[(?:rank\ ?\d+|\d[\d:.,\ /TZ-]*|INFO|WARNING|ERROR|[\w./]+\.py:\d+)\]:?      # torchrun, logging
      | \([\w.\ ]*pid=\d+[^)\n]*\)                                                   # vLLM, Ray
      | (?:\d{4}[-/])?\d\d[-/]\d\d[\ T]\d\d:\d\d:\d\d[\d.,]*Z?(?:\ -\ [\w.]+\ -\ [A-Z]+\ -)?
      | (?:INFO|WARNING|ERROR|DEBUG)(?=\ )
      | \#\d+\ \d+\.\d+                                                              # docker build
    ))+\ ?""",
    re.M | re.X,
)
# As in the issue template's `PyTorch Version (e.g., 1.0): 1.7.0`.
_EXAMPLE = re.compile(r" ?\(e\.g\.[^()\n]*\)")
_STARTS_A_FIELD = re.compile(r"[\[|+]|[A-Z][\w .,()-]{1,40}(?::|  )|[a-z][\w.-]{2,60}:? {2,}[^ |]")
# A mailer breaks lines between words, and so may part a label, or the start of an arch list, from the rest.
_PARTED_VALUE = re.compile(
    r"^(.{0,100}:|[\w.-]{1,60}|.{0,40}(?:ARCH_LIST|arch flags).{1,100}[\dX,;])"
    r"\n(?=(?: *+\d[\w.+,;]*+)++$)",
    re.M,
)
_NARROWEST_TERMINAL = 40
_MOST_PLACES, _MOST_LABELS, _MOST_REPEATS = 300, 10_000, 100
_COMPILER_FLAG = re.compile(r" -(?:isystem |[IDULW-])\S+")
_WORKS = re.compile(
    r" (?:(?:work(?:s|ed)(?: \w+ly| fine| well| ok)?|runs? (?:fine|well|ok)) (?:on|with|under|in|for) "
    r"|(?P<subject>(?:is|are|was|works?|worked) (?:fine|ok|OK)\b))"
)
_CLAUSE_START = re.compile(r"[.,;!?] |\n| but ")
_CLAUSE_END = re.compile(r"[.;!?](?: |$)|\n|\b(?:but|while|whereas|however|and (?:not|fails))\b")


def read_text(source: str) -> str:
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"can't read {source!r}: {error.strerror}.") from None
    if len(data) > _MOST_BYTES:
        raise InputError(f"{source!r} is over 16 MiB. Cut it down to the environment report and the error.")
    # A log's colours would be taken for the mess that a wrong decoding makes.
    decoded = from_bytes(re.sub(_ESCAPE.pattern.encode(), b"", data)).best()
    if decoded is None or "\0\0" in str(decoded):
        raise InputError(f"{source!r} is not text. --from takes a pasted report; name a library without it.")
    return str(decoded)


def plain(text: str) -> str:
    """Without colours, markup, or any but the usual form of each character."""
    text = unicodedata.normalize("NFKC", html.unescape(_ESCAPE.sub("", text)))
    # Unless the text is ASCII, `str.translate` is many times slower than this.
    for odd, usual in _PUNCTUATION.items():
        text = text.replace(chr(odd), chr(usual) if usual else "")
    # No table has wider columns, and many patterns skip spaces.
    text = re.sub(f"{' ' * 200} +", " ", text)
    text = re.sub(r"<br ?/?>|\r\n?", "\n", text)
    return re.sub(r"\*\*|`|</?(?:b|code|pre|details|summary)>|\\(?=[_*\[\]|#+-])", "", text)


def tidy(text: str) -> str:
    """Plain, with no log prefixes and a line for each field."""
    # A Windows path may hold a `\n` or two, but a line with more is a string that a logger escaped.
    lines = [
        line.replace("\\n", "\n") if line.count("\\n") > 2 else line
        for line in _condensed(in_english(plain(text)))
    ]
    lines = _unwrap(_EXAMPLE.sub("", "\n".join(lines)).split("\n"))
    # A dictionary printed on one line has `\n` in its values.
    text = re.sub(r""", (?<=['"\w\])], )\(?(?=['"][\w .,]{1,60}['"][:,] )""", "\n", "\n".join(lines))
    text = re.sub(r"""\\n(?=[ '"-])""", "\n", text)
    text = "\n".join(line.rstrip() for line in _PREFIX.sub("", text).split("\n"))
    return _PARTED_VALUE.sub(r"\1 ", text)


def _condensed(text: str) -> Iterator[str]:
    """The lines of a long log, without the flags and the lines that it has often had before."""
    seen = Counter[str | bytes]()

    def if_new(flag: re.Match[str]) -> str:
        seen[flag[0]] += 1
        return flag[0] if seen[flag[0]] < _MOST_REPEATS else ""

    text = _COMPILER_FLAG.sub(if_new, text)
    shapes = text.encode(errors="replace").translate(None, b"0123456789").split(b"\n")
    for line, shape in zip(text.split("\n"), shapes, strict=True):
        seen[shape] += 1
        if seen[shape] < _MOST_REPEATS:
            yield line


def without_what_works(text: str) -> str:
    """In "it works on a 1080 but not on my 3090", the first GPU is another machine's."""
    kept, position = [], 0
    for match in _WORKS.finditer(text):
        before = text[max(position, match.start() - 100) : match.start()]
        if match.start() < position or re.search(r"(?:not|n'?t|never|longer|nothing)$", before):
            continue
        start = match.start() - len(_CLAUSE_START.split(before)[-1]) if match["subject"] else match.start()
        end = _CLAUSE_END.search(text, match.end(), match.end() + 200)
        kept.append(text[position:start])
        position = end.start() if end else match.end() + 200
        # The rest of the sentence may give only the number.
        kept.append(" driver " * ("driver" in text[start:position]))
    return "".join([*kept, text[position:]])


def _unwrap(lines: list[str]) -> list[str]:
    """Join the lines that a terminal broke at its edge, which are those of the greatest length."""
    width = max(map(len, lines))
    if width < _NARROWEST_TERMINAL or sum(len(line) == width for line in lines) < 2:
        return lines
    joined, was_full = list[str](), False
    for line in lines:
        if was_full and not _PREFIX.match(line) and not _STARTS_A_FIELD.match(line):
            joined.append(line)
        else:
            joined += ("\n", line)
        was_full = len(line) == width
    return "".join(joined[1:]).split("\n")


def field(label: str, value: str, text: str) -> str | None:
    """The first value after a label, wherever on its line that stands. Both are patterns."""
    label = re.sub(r"(\[[^\]]*\]|\(\?<[^)]*\))| ", lambda match: match[1] or "(?: +)", label)
    whole = re.compile(rf"(?<![\w./-])(?:{label}){GAP}({value})", re.I)
    # A search that begins with plain letters, in one case, is many times faster.
    places = re.finditer(f"(?:{label.lower()}){GAP}", _lower(text))
    matches = (whole.match(text, place.start()) for place in islice(places, _MOST_LABELS))
    return next((match[1].strip() for match in matches if match), None)


def near(text: str, pattern: str, reach: int) -> str:
    """The parts around the first matches of a pattern in lower case: all that a slower one needs to see."""
    spans = list[list[int]]()
    for match in islice(re.finditer(pattern, _lower(text)), _MOST_PLACES):
        start, end = max(0, match.start() - reach), match.end() + reach
        if spans and start <= spans[-1][1]:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    return "\n".join(text[start:end] for start, end in spans)


_lower = lru_cache(maxsize=2)(lower_ascii)
