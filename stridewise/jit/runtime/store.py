"""Compiled code on disk. It is disposable: whatever goes wrong here only means compiling again."""

import contextlib
import hashlib
import itertools
import os
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MAX_BYTES = 64 << 20
_WRITES_BETWEEN_PRUNINGS = 128
"""Pruning lists the whole folder, so it is rare. It leaves a quarter of `MAX_BYTES` free for the writes in between."""
_DIGEST_BYTES = 32
USUAL_MODEL_BYTES = 8 << 30
IMPORTED = time.time()
"""When this process imported the library."""

_root: Path | None = None
model_bytes = USUAL_MODEL_BYTES
"""The limit of `model_store`, where 0 turns it off."""
dump_folder: Path | None = None
_writes = itertools.count()


def configure(cache_dir: Path | None, jit_dump: Path | None, model_cache: int | None = None) -> None:
    global _root, dump_folder, model_bytes
    _root, dump_folder, model_bytes = cache_dir, jit_dump, USUAL_MODEL_BYTES if model_cache is None else model_cache


def private_folder(name: str) -> Path:
    """Raises OSError unless it is this user's alone, since whoever can write there can run code here."""
    root = _root or Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "stridewise")
    if not root.is_absolute():
        raise FileNotFoundError("no home folder")
    folder = root / name
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.stat()
    if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        raise PermissionError(f"others can write to {folder}")
    return folder


def kernel_folder() -> Path:
    return private_folder("kernels")


def _seal(key: str, code: bytes) -> bytes:
    """The checksum that a file starts with. A damaged or renamed file fails it, and is never run."""
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str, folder: Callable[[], Path] = kernel_folder) -> bytes | None:
    try:
        content = (folder() / key).read_bytes()
    except OSError:
        return None
    seal, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return code if seal == _seal(key, code) else None


def replace(path: Path, content: bytes) -> None:
    """Readers see the whole file or none. What a killed writer leaves behind is pruned like any old file."""
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix="partial-")
    try:
        with open(descriptor, "wb") as file:
            file.write(_seal(path.name, content) + content)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def write(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = kernel_folder()
        if next(_writes) % _WRITES_BETWEEN_PRUNINGS == 0:
            _prune(folder)
        replace(folder / key, code)


def _prune(folder: Path) -> None:
    """Deletes the oldest of our files until the rest leave room under `MAX_BYTES`."""
    files = []
    for path in itertools.chain(folder.glob("*.kernel"), folder.glob("partial-*")):
        with contextlib.suppress(OSError):
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    kept = 0
    for _, size, path in sorted(files, reverse=True):
        kept += size
        if kept > MAX_BYTES * 3 // 4:
            with contextlib.suppress(OSError):
                path.unlink()
