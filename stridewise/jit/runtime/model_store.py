"""Planned and packed models on disk. Like compiled code they are disposable: whatever goes wrong means planning again.

An entry is the files whose names start with its key:

    KEY.record        A pickle, sealed as a kernel is. It lists the data files, each with its size and checksums
    KEY.RANDOM.data   The bytes of the pickle's arrays, which are mapped. Such a file is never changed

An entry grows by a new record, which refers to the old data files and to new ones. Readers take no lock. A writer holds
the file `lock`, so processes that start together store one copy, and the folder's size is known while it writes.
"""

import contextlib
import os
import pickle
import shutil
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._mapped import HUGE_PAGE, bytes_of, drop_pages, mapped
from ..schedule import LINE, WORD, round_up
from . import store

T = TypeVar("T")

FORMAT_VERSION = 1
PIECE = HUGE_PAGE
"""Files are checked in pieces of this size, which bounds the memory that it takes and lets threads share the work."""
_ROW_BYTES = 4096
"""A data file is a whole number of these."""
_MOST_READERS = 8


def folder() -> Path:
    return store.private_folder("models")


def _set_lock(descriptor: int, *, held: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)
        except PermissionError as error:
            raise BlockingIOError(*error.args) from None
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)


@contextlib.contextmanager
def only_writer() -> Iterator[None]:
    """Raises BlockingIOError if another thread or process is writing. The system frees a killed writer's lock."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder() / "lock", os.O_RDWR | os.O_CREAT, 0o600))
        _set_lock(descriptor, held=True)
        stack.callback(_set_lock, descriptor, held=False)  # closing would leave it to a child that was forked meanwhile
        yield


def for_each_piece(function: Callable[[int], T], size: int, threads: int) -> list[T]:
    """`function` gets each piece's offset, and should release the GIL."""
    if threads == 1 or size <= PIECE:
        return list(map(function, range(0, size, PIECE)))
    with ThreadPoolExecutor(min(threads, _MOST_READERS)) as readers:
        return list(readers.map(function, range(0, size, PIECE)))


def _checksum(piece: np.ndarray) -> int:
    """The CRC of the sums along the rows and the columns, with a page in each row. NumPy adds at the memory's speed,
    which is several times zlib's. Damage would have to cancel out both ways, which within one page it cannot."""
    words = piece.view(np.uint64).reshape(-1, _ROW_BYTES // WORD)
    return zlib.crc32(np.concatenate([words.sum(axis=0), words.sum(axis=1)]).data)


class DataFile(NamedTuple):
    name: str
    size: int
    checksums: list[int]

    @classmethod
    def of(cls, name: str, content: np.ndarray, threads: int) -> "DataFile":
        def checksum(start: int) -> int:
            found = _checksum(piece := content[start : start + PIECE])
            drop_pages(piece)
            return found

        return cls(name, content.size, for_each_piece(checksum, content.size, threads))


class NewData:
    """The arrays for one new data file."""

    def __init__(self, key: str) -> None:
        self.name, self._end = f"{key}.{os.urandom(8).hex()}.data", 0
        self._parts: list[tuple[int, np.ndarray]] = []

    @property
    def size(self) -> int:
        return round_up(self._end, _ROW_BYTES)

    def add(self, dense: np.ndarray) -> int:
        """Its offset in the file, where it has the same place in a cache line as it has now."""
        start = self._end + (dense.ctypes.data - self._end) % LINE
        self._parts.append((start, dense))
        self._end = start + max(dense.nbytes, 1)
        return start

    def _pieces(self) -> Iterable[np.ndarray]:
        """The file's content in pieces of `PIECE` bytes, each valid until the next is taken.

        Linux can cache a piece that is written at once in one huge page, and map it as such.
        """
        piece, at = np.zeros(PIECE, np.uint8), 0
        for start, dense in [*self._parts, (self.size, np.empty(0, np.uint8))]:
            for rest in (np.zeros(start - at, np.uint8), bytes_of(dense)):
                while rest.size:
                    part, rest = np.split(rest, [PIECE - at % PIECE])
                    piece[at % PIECE :][: part.size] = part
                    drop_pages(part)
                    if (at := at + part.size) % PIECE == 0:
                        yield piece
        if at % PIECE:
            yield piece[: at % PIECE]

    def write(self, into: Path) -> DataFile:
        checksums = []
        with open(into / self.name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            for piece in self._pieces():
                file.write(piece.data)
                checksums.append(_checksum(piece))
        return DataFile(self.name, self.size, checksums)


def has(key: str) -> bool:
    return store.read(f"{key}.record", folder) is not None


def _content(listed: DataFile, threads: int) -> np.ndarray:
    with (folder() / listed.name).open("rb") as file:
        if os.fstat(file.fileno()).st_size != listed.size:
            raise OSError(f"{listed.name} has another size than was written")
        content = mapped(file, 0, listed.size)
    if DataFile.of(listed.name, content, threads) != listed:
        raise OSError(f"{listed.name} is damaged")
    return content


def read(key: str, threads: int) -> tuple[Any, list[tuple[DataFile, np.ndarray]]] | None:
    """An entry's record, and its data files with their contents. Raises OSError if one is missing or damaged."""
    if (sealed := store.read(f"{key}.record", folder)) is None:
        return None
    record, files = pickle.loads(sealed)
    try:
        contents = [(each, _content(each, threads)) for each in files]
    except OSError:
        _delete([folder() / f"{key}.record"])  # the next writer deletes the data
        raise
    with contextlib.suppress(OSError):
        os.utime(folder() / f"{key}.record")  # so that it is evicted last
    return record, contents


def write(key: str, record: Any, old: Sequence[DataFile] = (), new: Sequence[NewData] = ()) -> list[DataFile]:
    """For the `only_writer`. Returns the new files. Raises OSError, and leaves none of them, if there is no room."""
    into, added = folder(), sum([each.size for each in new])
    size = added + sum([each.size for each in old]) + len(record)
    if size > store.model_bytes:
        raise OSError(f"its {size:,} bytes are more than the cache may hold")
    _make_room(size, key, [each.name for each in old])
    if 2 * added > shutil.disk_usage(into).free:
        raise OSError("it would take more than half of the disk's free space")
    try:
        written = [each.write(into) for each in new]
        store.replace(into / f"{key}.record", pickle.dumps((record, [*old, *written])))
    except BaseException:
        _delete([into / each.name for each in new])
        raise
    return written


def entries() -> list[dict[Path, os.stat_result]]:
    """The files of each entry, with the most recently used first. What a killed writer has left counts as one too."""
    by_key = defaultdict[str, dict[Path, os.stat_result]](dict)
    for path in folder().iterdir():
        with contextlib.suppress(OSError):
            if path.suffix in (".record", ".data") or path.name.startswith("partial-"):
                by_key[path.name.partition(".")[0]][path] = path.stat()
    return sorted(by_key.values(), key=lambda files: -max([each.st_mtime_ns for each in files.values()], default=0))


def _make_room(size: int, key: str, kept: Sequence[str]) -> None:
    """For the entry of `key`, whose `size` includes the data files that it keeps.

    Whatever no record needs is deleted, and then the entries that were used longest ago.
    """
    others = []
    for files in entries():
        if any(path.name.startswith(f"{key}.") for path in files):
            unneeded = [path for path in files if path.suffix == ".data" and path.name not in kept]
        elif any(path.suffix == ".record" for path in files):
            others.append(files)
            continue
        else:
            unneeded = list(files)
        size += sum([files[path].st_size for path in _delete(unneeded)])
    size += sum([each.st_size for files in others for each in files.values()])
    while size > store.model_bytes:
        if not others:
            raise OSError("the cache is full of files that cannot be deleted")
        files = others.pop()
        size -= sum([files[path].st_size for path in files.keys() - _delete(files)])


def _delete(paths: Iterable[Path]) -> set[Path]:
    """Returns those that stay. Windows refuses to delete a mapped file; elsewhere its mapping outlives it."""
    left = set()
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError:
            left.add(path)
    return left
