"""The functions of `form.DEFINITIONS` inside `numba.njit`.

When Numba compiles a call, it knows the call's *form* (`form`): the function, and the dtypes and ranks. At run time
the compiled code writes the addresses, sizes and strides into a *frame* on its stack (`frame`). It passes that to the
form's *site*, an array of words that says which code serves the form. Three things are tried in turn:

1. a kernel that takes any small problem of that form (`small`), with no plan and no GIL;
2. the `router`, which looks for the problem's plan in a `table`, or else fits one of the site's templates
   (`site_templates`), also without the GIL;
3. Python (`sites`), which checks, plans and runs the problem as for a plain call, and leaves its plan and any template.

Only `declarations` and `lowering` import Numba, and only Numba's compiler needs them.
"""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any


def register() -> None:
    """Teaches Numba the functions. It calls this through an entry point, before it compiles anything."""
    from . import declarations  # noqa: F401


def register_from_checkout() -> None:
    """A checkout that is merely on the path has no entry point, so it registers once Numba has been imported."""
    if not (Path(__file__).parents[2] / "pyproject.toml").exists():
        return
    if "numba" in sys.modules:
        register()
    else:
        sys.meta_path.insert(0, _AfterNumba())


class _AfterNumba:
    """Lets the other finders find Numba, and has its loader call `register` at the end."""

    _searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "numba" or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                register()

            spec.loader.exec_module = execute_and_register
        return spec
