"""NumPy's functions as expressions on tensors, with NumPy's shapes and dtypes. `sw.compile` and `sw.Graph` share them.

`registry.py` has the conventions. To cover another function, write one rule under `@translates`.
"""

from . import composed, creating, elementwise, indexing, products, reductions, shapes  # noqa: F401
from .foreign import translation_of
from .registry import NAMED, RULES, Gives, Translation, Untranslated, Varying

__all__ = ["NAMED", "RULES", "Gives", "Translation", "Untranslated", "Varying", "translation_of"]
