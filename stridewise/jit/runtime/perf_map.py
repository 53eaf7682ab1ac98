"""Names for compiled code in /tmp/perf-PID.map, where Linux profilers look for them."""

import os
import warnings

from . import elf

enabled = False
_named: dict[object, str] = {}
"""The lines written for each kernel. This keeps it loaded, since the format cannot say that an address was reused."""


def add(code: object, address: int, machine_code: bytes, name: str) -> None:
    """`address` is that of the one function which the object file exports."""
    functions = [each for each in elf.symbols(machine_code) if each.section and each.is_function]
    base = address - next(each.offset for each in functions if each.is_exported)
    _named[code] = "".join(f"{base + each.offset:x} {each.size:x} stridewise:{name}\n" for each in functions)
    _append(_named[code])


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
