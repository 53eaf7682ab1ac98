"""Lets a session start from what an earlier one has planned and packed.

The key is a digest of all that this depends on: each byte of the model and of its external data, the session's options,
the settings, the CPU and the software. Names, sizes and times of files play no part.
"""

import hashlib
import itertools
import os
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._guard import undisturbed
from .._mapped import is_mapped
from ..dispatch.settings import Settings
from ..graph.running import snapshots
from ..jit.runtime import identity, model_store, store
from ..jit.runtime.model_store import DataFile, NewData
from . import files, package
from .logs import LOGGER

LEAST_BYTES = 128 << 10
"""A smaller model is planned in about the time that storing it takes."""
_SAVED_AFTER = frozenset([1, 2, *[16**power for power in range(1, 8)]])
"""The runs after which an entry is brought up to date. The first two plan a decoder's prompt and its tokens. Saving
takes about as long as planning, so later it is rare."""


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _planned(model: Any) -> list[tuple[int, int]]:
    """Changes whenever an `OpenModel` has made something that is worth saving."""
    return [(id(plan), plan.programs()) for plan in model.engine.plans()]


class _StoredArray(NamedTuple):
    array: weakref.ref[np.ndarray]
    file: str
    offset: int


class CacheEntry:
    """One model's place in the cache. Whatever goes wrong with it is logged, and costs only time."""

    def __init__(self, path: Path, options: Any, settings: Settings) -> None:
        """`options` are those that bear on the model, as plain values."""
        self._path, self.opened, self._threads = path, files.Opened(), settings.threads
        software = model_store.FORMAT_VERSION, identity.of_planning(), package.identity()
        self._key = self._own_key = _digest(software, settings.fingerprint, options, self._digest_of(path))
        """The two differ if there is external data. The entry of `_own_key` then only lists its locations."""
        self._locations: list[str] = []
        self._files: dict[str, DataFile] = {}
        self._arrays: dict[int, _StoredArray] = {}
        """By `id`."""
        self._runs, self._given_up = itertools.count(1), False
        self._saved: list[tuple[int, int]] = []

    def _digest_of(self, path: Path) -> str:
        def of_piece(start: int) -> bytes:
            with self.opened.open(path) as file:
                file.seek(start)
                return hashlib.sha256(file.read(model_store.PIECE)).digest()

        with self.opened.open(path) as file:
            size = file.seek(0, os.SEEK_END)
        return _digest(*model_store.for_each_piece(of_piece, size, self._threads))

    def _include(self, locations: Iterable[str]) -> None:
        """Makes the key depend on the model's external data."""
        if (locations := sorted(locations)) != self._locations:
            digests = [self._digest_of(files.external_file(each, self._path)) for each in locations]
            self._key, self._locations = _digest(self._own_key, locations, digests), locations

    def load(self) -> Any:
        """The `OpenModel` that was last saved, or None."""
        try:
            found = model_store.read(self._key, self._threads)
            if found and isinstance(found[0], list):
                self._include(found[0])
                found = model_store.read(self._key, self._threads)
            if not found:
                return None
            with undisturbed():  # it imports modules and loads kernels
                restored = snapshots.restored(found[0], {each.name: content for each, content in found[1]})
        except Exception as error:
            LOGGER.info("%s is not taken from the model cache: %s", self._path, error)
            return None
        for each, content in found[1]:
            self._files[each.name] = each
            self._arrays[id(content)] = _StoredArray(weakref.ref(content), each.name, 0)
        self._saved = _planned(restored)
        LOGGER.info("%s is taken from the model cache", self._path)
        return restored

    def accepts(self, read: files.Opened) -> bool:
        """For a model that had to be read after all: whether it is of a size to be stored, and is what the key says."""
        try:
            if not LEAST_BYTES <= sum([each.size for each in read.values()]) <= store.model_bytes:
                return False
            self._include(read.locations)
            now = files.Opened()
            for path in read:
                with now.open(path):
                    pass
        except (OSError, ValueError, RuntimeError):
            return False
        return self.opened == read == now

    def is_due(self) -> bool:
        """Counts a run, and says whether to save after it."""
        return next(self._runs) in _SAVED_AFTER and not self._given_up

    def save(self, model: Any) -> None:
        """Of an `OpenModel`, if it has planned something new. Other threads may be running it."""
        if (planned := _planned(model)) == self._saved:
            return
        try:
            with model_store.only_writer():
                self._write(model)
                self._saved = planned
        except BlockingIOError:
            LOGGER.info("%s is not put in the model cache now, since another session is writing there", self._path)
        except Exception as error:
            LOGGER.info("%s is not put in the model cache: %s", self._path, error)
            self._given_up = True

    def _write(self, model: Any) -> None:
        if not all((model_store.folder() / name).exists() for name in self._files):  # evicted or deleted
            self._files, self._arrays = {}, {}
        if self._files or not model_store.has(self._key):
            self._write_snapshot(model)
        else:  # another session was quicker, and adding to its entry would store every weight again
            self._given_up = True
        if self._locations:
            model_store.write(self._own_key, self._locations)

    def _write_snapshot(self, model: Any) -> None:
        """Arrays that are stored already are not written again."""
        # What runs read is kept apart from the sources of packed weights, which would else be mapped along with it.
        in_use, sources = NewData(self._key), NewData(self._key)
        arrays: dict[int, _StoredArray] = {}

        def storing(array: np.ndarray) -> tuple[str, int]:
            stored = arrays.get(id(array)) or self._arrays.get(id(array))
            if not stored or stored.array() is not array:
                data = sources if is_mapped(array) else in_use
                stored = _StoredArray(weakref.ref(array), data.name, data.add(array))
            arrays[id(array)] = stored
            return stored.file, stored.offset

        snapshot = snapshots.taken(model, storing)
        old = [self._files[name] for name in self._files.keys() & {each.file for each in arrays.values()}]
        written = model_store.write(self._key, snapshot, old, [each for each in (in_use, sources) if each.size])
        self._files, self._arrays = {each.name: each for each in (*old, *written)}, arrays
