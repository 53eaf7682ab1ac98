"""Names for compiled code in /tmp/perf-PID.map, where Linux profilers look for them."""

import os
import struct
import warnings
from collections.abc import Iterator

enabled = False
_named: dict[object, str] = {}
"""The lines written for each kernel. This keeps it loaded, since the format cannot say that an address was reused."""

_SECTION, _SYMBOL = struct.Struct("=IIQQQQIIQQ"), struct.Struct("=IBBHQQ")
_SYMBOL_TABLE, _FUNCTION, _GLOBAL = 2, 2, 1


def add(code: object, address: int, machine_code: bytes, name: str) -> None:
    """`address` is that of the one function which the object file exports."""
    functions = list(_functions(machine_code))
    base = address - next(offset for offset, _, exported in functions if exported)
    _named[code] = "".join(f"{base + offset:x} {size:x} stridewise:{name}\n" for offset, size, _ in functions)
    _append(_named[code])


def _functions(elf: bytes) -> Iterator[tuple[int, int, bool]]:
    """The offset and size of each function in a 64-bit ELF object, and whether it is exported."""
    start, count = struct.unpack_from("=40xQ12xH", elf)
    for _, kind, _, _, at, length, *_ in _SECTION.iter_unpack(elf[start : start + count * _SECTION.size]):
        if kind == _SYMBOL_TABLE:
            for _, info, _, section, offset, size in _SYMBOL.iter_unpack(elf[at : at + length]):
                if section and info & 15 == _FUNCTION:
                    yield offset, size, info >> 4 == _GLOBAL


def _append(lines: str) -> None:
    """Appends, since Python's `-X perf` writes there too. Follows no link, since anyone can leave one in /tmp."""
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        with open(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "w", encoding="utf-8") as file:
            file.write(lines)
    except OSError as error:
        warnings.warn(f"STRIDEWISE_PERF_MAP: {error}", RuntimeWarning, stacklevel=1)


def _repeat_for_child() -> None:
    if _named:
        _append("".join(_named.values()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_repeat_for_child)
