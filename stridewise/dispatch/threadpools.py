"""Shows the pool to threadpoolctl, if that is installed."""

from collections.abc import Callable

from .._version import VERSION


def expose(get_threads: Callable[[], int], set_threads: Callable[[int], None]) -> None:
    try:
        from threadpoolctl import LibController, register
    except ImportError:  # absent, or older than 3.2
        return

    class Controller(LibController):
        user_api = internal_api = "stridewise"
        # A controller needs a loaded library to stand for. LLVM's comes only with the first call, which is too late
        # for a limit around that call, so this one borrows NumPy's.
        filename_prefixes = ("_multiarray_umath",)
        get_num_threads, set_num_threads = staticmethod(get_threads), staticmethod(set_threads)

        def get_version(self) -> str:
            return VERSION

    register(Controller)
