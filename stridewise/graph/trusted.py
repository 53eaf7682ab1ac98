"""Which nodes `onnx.reference` may run. It is no oracle: it often knows only an operator's newest meaning."""

from typing import Any


def why_untrusted(node: Any, schema: Any) -> str | None:
    """For a NodeProto and its operator's schema at the model's opset."""
    if any(each.type == each.GRAPH for each in node.attribute):
        return "it may run no subgraph"
    return None
