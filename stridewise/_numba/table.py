"""The planned problems that compiled callers can find. `router` has the layout, and the rule for freeing."""

import ctypes
from typing import NamedTuple

import numpy as np

from ..jit.runtime import layouts
from ..jit.runtime.compiler import load
from ..jit.schedule import WORD
from .router import GUARD_BYTES, GUARDS, SETS, WAYS, Publish, Slot, set_of

_free = layouts.python_function("PyMem_RawFree", None, ctypes.c_void_p)


class Kept(NamedTuple):
    route: np.ndarray
    referents: object
    """Whatever the route has the address of."""


class Table:
    """Any number of threads may follow routes while one adds to it."""

    def __init__(self) -> None:
        guard_words = GUARDS * GUARD_BYTES // WORD
        words = np.zeros(guard_words + SETS * WAYS * len(Slot._fields), np.int64)
        self.address: int = words.ctypes.data
        self._guards, self._slots = words[: guard_words : GUARD_BYTES // WORD], words[guard_words:].reshape(-1, 2)
        self._kept: dict[int, Kept] = {}
        """By the route's address. The others in the table are the router's."""
        self._replaced: set[int] = set()
        """Routes that are out of the table, but were still being followed."""
        self._added = 0
        self._publish_code = load(Publish())
        self.publish = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(self._publish_code.address)

    def add(self, hash_: int, new: Kept) -> None:
        """Takes the slot of an earlier route for the call, or else a free one, or else any of the set's."""
        first = set_of(hash_) * WAYS
        hashes, routes = self._slots[first : first + WAYS].T.tolist()
        self._added += 1
        way = hashes.index(hash_) if hash_ in hashes else routes.index(0) if 0 in routes else self._added % WAYS
        slot, address = self._slots[first + way], new.route.ctypes.data
        self._kept[address] = new
        slot[0] = hash_
        if old := self.publish(slot[1:].ctypes.data, address):
            self._replaced.add(old)
        for unused in [each for each in self._replaced if each not in self._guards]:
            self._replaced.remove(unused)
            if self._kept.pop(unused, None) is None:
                _free(unused)
