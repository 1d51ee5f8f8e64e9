"""Windows DLL, PYD and EXE files, and the COFF objects that they are linked from."""

from struct import Struct
from typing import NamedTuple

from kernelship.binaries.fatbin import Fatbin, FatbinReader
from kernelship.binaries.library import Library, Linkage
from kernelship.binaries.region import Region, Strings

MAGIC = b"MZ"
_MACHINES = {0x14C: "win32", 0x8664: "win_amd64", 0xAA64: "win_arm64"}
_BIG_OBJECT_MAGIC = b"\0\0\xff\xff\x02\0"
_U16, _U32 = Struct("<H"), Struct("<I")
# Machine, sections, symbol table, symbols, size of the optional header.
_COFF_HEADER = Struct("<HH4xIIH2x")
_BIG_OBJECT_HEADER = Struct("<6xH36xIII")
_SECTION = Struct("<8sIIII16x")
# Where the data directories begin in the optional header, for PE32 and PE32+.
_DIRECTORIES = {0x10B: 96, 0x20B: 112}
# The directory of each kind of import, and where its rows keep the DLL's name.
_IMPORTS = {1: Struct("<12xI4x"), 13: Struct("<4xI24x")}
# Far more than any linker writes.
_MAX_IMPORTS = _MAX_IMAGE_SECTIONS = 1000


class _Section(NamedTuple):
    name: bytes
    virtual_size: int
    address: int
    size: int
    offset: int


def is_image(region: Region) -> bool:
    """Whether a file that begins with `MZ` goes on as a PE file does."""
    return region.peek(int.from_bytes(region.peek(0x3C, 4), "little"), 4) == b"PE\0\0"


def is_object(head: bytes) -> bool:
    """COFF has no magic number, so ask this only of a file whose name or place says that it is one."""
    return head.startswith(_BIG_OBJECT_MAGIC) or int.from_bytes(head[:2], "little") in _MACHINES


def read_image(region: Region, reader: FatbinReader) -> Library:
    if not is_image(region):
        raise region.malformed("it has no PE header, so it is truncated or not a Windows binary")
    start = region.unpack(_U32, 0x3C, "the DOS header")[0] + 4
    machine, count, _, _, optional_size = region.unpack(_COFF_HEADER, start, "the PE header")
    if count > _MAX_IMAGE_SECTIONS:
        raise region.malformed(f"it claims more than {_MAX_IMAGE_SECTIONS:,} sections")
    optional = region.part(start + _COFF_HEADER.size, optional_size, "the PE header")
    sections = _read_sections(region, start + _COFF_HEADER.size + optional_size, count)
    platform = _MACHINES.get(machine, f"machine type {machine:#x}")
    return Library(
        path=region.name,
        format="pe",
        size=region.size,
        fatbins=_read_fatbins(region, sections, reader),
        linkage=Linkage(machine=platform, needed=_read_imports(region, optional, sections)),
    )


def read_object(region: Region, reader: FatbinReader) -> Library:
    if region.peek(0, len(_BIG_OBJECT_MAGIC)) == _BIG_OBJECT_MAGIC:
        _, count, symbols, symbol_count = region.unpack(_BIG_OBJECT_HEADER, 0, "the COFF header")
        start, names_offset = _BIG_OBJECT_HEADER.size, symbols + 20 * symbol_count
    else:
        _, count, symbols, symbol_count, optional_size = region.unpack(_COFF_HEADER, 0, "the COFF header")
        start, names_offset = _COFF_HEADER.size + optional_size, symbols + 18 * symbol_count
    sections = _read_sections(region, start, count)
    for index, section in enumerate(sections):
        # In an object, a name of over eight characters is written as its offset among the symbols' names.
        if section.name.startswith(b"/") and (digits := section.name[1:].rstrip(b"\0")).isdigit():
            sections[index] = section._replace(name=region.peek(names_offset + int(digits), 8))
    fatbins = _read_fatbins(region, sections, reader)
    return Library(path=region.name, format="object", size=region.size, fatbins=fatbins)


def _read_sections(region: Region, offset: int, count: int) -> list[_Section]:
    sections = []
    for section in map(_Section._make, region.table(_SECTION, offset, count, "the section table")):
        if section.offset and section.size:
            region.check(section.offset, section.size, "a section")
            sections.append(section)
    return sections


def _read_fatbins(region: Region, sections: list[_Section], reader: FatbinReader) -> tuple[Fatbin, ...]:
    fatbins = []
    for section in sections:
        # ELF's names, cut to eight characters.
        if section.name in (b".nv_fatb", b"__nv_rel"):
            size = min(section.size, section.virtual_size or section.size)
            contents = region.part(section.offset, size, "a section")
            fatbins += reader.read_all(contents, relocatable=section.name == b"__nv_rel")
    return tuple(fatbins)


def _read_imports(region: Region, optional: Region, sections: list[_Section]) -> tuple[str, ...]:
    def offset_of(address: int) -> int:
        for section in sections:
            if 0 <= address - section.address < section.size:
                return section.offset + address - section.address
        raise region.malformed("its import table points outside the file")

    directories = _DIRECTORIES.get(optional.unpack(_U16, 0, "the PE header")[0])
    if directories is None:
        raise region.malformed("its PE header is corrupt")
    (count,) = optional.unpack(_U32, directories - 4, "the PE header")
    names, needed = Strings(region), []
    for index, layout in _IMPORTS.items():
        if index < count and (address := optional.unpack(_U32, directories + 8 * index, "the PE header")[0]):
            table = offset_of(address)
            for row in range(_MAX_IMPORTS):
                if not (name := region.unpack(layout, table + row * layout.size, "the import table")[0]):
                    break
                needed.append(names[offset_of(name)])
    return tuple(needed)
