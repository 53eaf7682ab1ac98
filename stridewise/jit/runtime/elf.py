"""Reads the object files that LLVM makes, and loads the plain ones itself.

LLVM's loader takes any, but importing it costs 30 ms and 40 MB, which is much of a warm start.
"""

import ctypes
import mmap
import struct
import sys
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from ..._mapped import libc

_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ("=IIQQQQIIQQ", "=IBBHQQ", "=QIIq"))
_PROGRAM_BITS, _SYMBOL_TABLE, _RELOCATIONS = 1, 2, 4
_WRITTEN, _ALLOCATED = 1, 2
_FUNCTION, _GLOBAL = 2, 1
_X86_64, _ABSOLUTE_64 = 62, 1


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    """For symbols, the section with their names."""
    target: int
    """For relocations, the section that they change."""
    alignment: int
    entry_size: int

    def of(self, elf: bytes) -> bytes:
        return elf[self.offset : self.offset + self.size]


class ElfSymbol(NamedTuple):
    name: str
    section: int
    """0 for one that the process is to supply."""
    offset: int
    size: int
    is_function: bool
    is_exported: bool


def _sections(elf: bytes) -> list[_Section]:
    start, count = struct.unpack_from("=40xQ12xH", elf)
    return list(map(_Section._make, _SECTION.iter_unpack(elf[start : start + count * _SECTION.size])))


def symbols(elf: bytes) -> Iterator[ElfSymbol]:
    sections = _sections(elf)
    for table in [each for each in sections if each.kind == _SYMBOL_TABLE]:
        names = sections[table.link].of(elf)
        for at, info, _, section, offset, size in _SYMBOL.iter_unpack(table.of(elf)):
            name, kind, binding = names[at : names.index(0, at)].decode(), info & 15, info >> 4
            yield ElfSymbol(name, section, offset, size, is_function=kind == _FUNCTION, is_exported=binding == _GLOBAL)


class Image:
    """An object file in executable memory, which is freed with this object.

    Raises LookupError or OSError unless it is for x86-64 Linux, has no variables, and needs only absolute addresses
    of itself and of the process's symbols. That is so for all but a few of `jit:numba`'s loops.
    """

    def __init__(self, elf: bytes) -> None:
        if sys.platform != "linux" or struct.unpack_from("=18xH", elf) != (_X86_64,):
            raise LookupError("it is for another system")
        sections, content, self._starts = _sections(elf), bytearray(), dict[int, int]()
        for number, section in enumerate(sections):
            if section.flags & _ALLOCATED:
                if section.kind != _PROGRAM_BITS or section.flags & _WRITTEN:
                    raise LookupError("a section is neither code nor constants")
                content += bytes(-len(content) % max(section.alignment, 1))
                self._starts[number] = len(content)
                content += section.of(elf)
        self._symbols, size = list(symbols(elf)), len(content)
        self._base = libc().mmap(None, size, mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        if self._base == -1:
            raise OSError("there is no memory for it")
        weakref.finalize(self, libc().munmap, self._base, size).atexit = False  # a daemon thread may still run it
        for table in [each for each in sections if each.kind == _RELOCATIONS]:
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(table.of(elf)):
                if kind != _ABSOLUTE_64:
                    raise LookupError(f"it has a relocation of kind {kind}")
                address = self._address(self._symbols[symbol]) + addend
                struct.pack_into("=Q", content, self._starts[table.target] + offset, address)
        ctypes.memmove(self._base, bytes(content), size)
        if libc().mprotect(self._base, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError("its memory cannot be made executable")

    def _address(self, symbol: ElfSymbol) -> int:
        if symbol.section:
            return self._base + self._starts[symbol.section] + symbol.offset
        try:
            return ctypes.cast(libc()[symbol.name], ctypes.c_void_p).value or 0
        except AttributeError:
            raise LookupError(f"the process has no {symbol.name}") from None

    def address_of(self, name: str) -> int:
        return self._address({each.name: each for each in self._symbols}[name])
