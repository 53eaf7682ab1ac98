"""Which nodes `onnx.reference` may run. It is no oracle: it often knows only an operator's newest meaning.

Tests hold each entry to its evidence. Sessions lower or expand many of these operators, where `Graph.op` does not.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Trust(NamedTuple):
    versions: tuple[int, ...]
    """The opsets that brought them."""
    attributes: Mapping[str, Sequence[Any] | None]
    """Those that a node may have, with their values, or None for any."""


def _trust(*versions: int, free: str = "", **limited: Sequence[Any]) -> Trust:
    return Trust(versions, {**dict.fromkeys(free.split()), **limited})


_FLOAT8 = 17, 18, 19, 20

COMPARED = {
    "Attention": _trust(
        23,
        24,
        25,
        free="""is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale
            softcap softmax_precision""",
    ),
    "Cast": _trust(19, 21, 23, 24, 25, 28, free="saturate", to=_FLOAT8),  # for graphs that were pickled with it
    "CausalConvWithState": _trust(27, free="activation"),
    "CenterCropPad": _trust(18, free="axes"),
    "LinearAttention": _trust(27, free="chunk_size kv_num_heads q_num_heads scale update_rule"),
    "NegativeLogLikelihoodLoss": _trust(12, 13, 22, free="ignore_index reduction"),
    "QuantizeLinear": _trust(19, 21, 23, 24, 25, free="axis block_size output_dtype precision saturate"),
    "RotaryEmbedding": _trust(23, free="interleaved num_heads rotary_embedding_dim"),
    "SoftmaxCrossEntropyLoss": _trust(12, 13, free="ignore_index reduction"),
}
"""Where it has been compared with ONNX Runtime."""

BY_NODE_CASES = {
    "CausalConvWithState": _trust(29, free="activation dilation"),
    "DequantizePacked": _trust(29, free="format output_dtype shape"),
    "GeGLU": _trust(29, free="approximate"),
    "GroupedMatMul": _trust(29, free="transB"),
    "ImageDecoder": _trust(20, free="pixel_format"),
    "LinearAttention": _trust(29, free="kv_num_heads q_num_heads update_rule v_num_heads"),
    "LogCumSumExp": _trust(29, free="axis"),
    "Pack": _trust(29, free="axis bits group_size output_type radix"),
    "QuantizeLinear": _trust(28, free="axis block_size output_dtype"),
    "ScatterElements": _trust(29, free="axis", reduction=[b"mean"]),
    "ScatterND": _trust(29, reduction=[b"mean"]),
    "SwiGLU": _trust(28, free="alpha"),
    "Unpack": _trust(29, free="axis bits group_size radix"),
    "Adagrad": _trust(1, free="decay_factor epsilon norm_coefficient"),
    "Adam": _trust(1, free="alpha beta epsilon norm_coefficient"),
    "Momentum": _trust(1, free="alpha beta mode norm_coefficient"),
}
"""Where ONNX Runtime runs nothing, and the specification's node cases pass."""


def why_untrusted(node: Any, schema: Any) -> str | None:
    """For a NodeProto and its operator's schema at the model's opset."""
    entries = [table[node.op_type] for table in (COMPARED, BY_NODE_CASES) if node.op_type in table]
    if not (trust := next((each for each in entries if schema.since_version in each.versions), None)):
        return f"it has not been checked for version {schema.since_version} of {node.op_type}"
    given = {each.name: _value(each) for each in node.attribute}
    if given.get("softcap") and any(node.output[3:]) and not given.get("qk_matmul_output_mode"):
        return "it caps the scores that Attention should give raw"
    for each in node.attribute:
        values, default = trust.attributes.get(each.name, ()), schema.attributes[each.name].default_value
        if values is not None and given[each.name] not in (*values, _value(default)):
            return f"it has not been checked for {node.op_type} with this {each.name}"
    return None


def _value(attribute: Any) -> Any:
    """Of one that is a single number or string. Any other is equal to nothing."""
    fields = {attribute.INT: attribute.i, attribute.FLOAT: attribute.f, attribute.STRING: attribute.s}
    return fields.get(attribute.type, object())
