"""`install`, which makes `import onnxruntime` give this package."""

import sys

from .._guard import undisturbed
from . import backend, capi


def install() -> None:
    """From here on, `import onnxruntime` gives stridewise, whether or not the real one is installed.

    A module that has imported the real one already keeps it. A second call changes nothing.
    """
    with undisturbed():
        from .finding import NAME, Finder, tool  # whose imports are slow

    package = sys.modules[__name__.rpartition(".")[0]]
    if sys.modules.get(NAME) is package:
        return
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == NAME]:
        del sys.modules[name]
    modules = {"backend": backend, "capi": capi}
    modules |= {f"capi.{name}": capi for name in capi.SUBMODULES}
    sys.modules.update({NAME: package} | {f"{NAME}.{name}": module for name, module in modules.items()})
    vars(package)["__getattr__"] = tool
    if not any(isinstance(each, Finder) for each in sys.meta_path):
        sys.meta_path.insert(0, Finder())
