"""Shows the pool to threadpoolctl, if that is installed."""

import itertools
from collections.abc import Callable

from .._version import VERSION


class _Count(int):
    """A thread count, with the number of the limit that was in force when it was read.

    When a limit on any library ends, threadpoolctl hands every library its earlier count back. The number tells whether
    that limit was on us too. If not, the count is ignored, or it would undo a `set_config` that was made meanwhile.
    """

    limit: int

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        """The number means nothing in another process."""
        return int, (int(self),)


def expose(get_threads: Callable[[], int], set_threads: Callable[[int], None]) -> None:
    try:
        from threadpoolctl import LibController, register
    except ImportError:  # absent, or older than 3.2
        return
    numbers = itertools.count(1)

    class Controller(LibController):
        limit = 0
        """The serial number of the limit in force."""
        user_api = internal_api = "stridewise"
        # A controller needs a loaded library to stand for. LLVM's comes only with the first call, which is too late
        # for a limit around that call, so this one borrows NumPy's.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            count = _Count(get_threads())
            count.limit = Controller.limit
            return count

        def set_num_threads(self, count: int) -> None:
            limit = count.limit if isinstance(count, _Count) else next(numbers)
            if limit != Controller.limit:
                Controller.limit = limit
                set_threads(int(count))

        def get_version(self) -> str:
            return VERSION

    register(Controller)
