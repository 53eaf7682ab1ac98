"""The second pass: turns each node into expressions.

The modules have ONNX's operators, and our own primitives. Importing one registers its lowerings. That is put off until
a lowering is asked for, since a model that comes from the model cache may need none.
"""

from collections import UserDict

from ..._guard import import_modules_of, lazy, undisturbed
from ..model import Node
from . import registry


class _AllLowerings(UserDict[str, registry.Lowering]):
    def __init__(self) -> None:
        """Leaves `data` unset."""

    @lazy
    def data(self) -> dict[str, registry.Lowering]:
        with undisturbed():
            import_modules_of(__name__)
        return registry.LOWERINGS


LOWERINGS = _AllLowerings()


def why_not_lowered(node: Node) -> str | None:
    """An attribute that a lowering has never heard of is never ignored: it sends the node to `onnx.reference`."""
    if node.obstacle or node.op not in LOWERINGS:
        return node.obstacle or f"{node.op} is not lowered"
    lowering = LOWERINGS[node.op]
    if strange := [name for name in node.attributes if name not in lowering.parameters - registry.IMPLIED]:
        return f"the attribute {strange[0]!r} is not lowered"
    reason = lowering.unless and lowering.unless(node)
    return str(reason) if reason else None
