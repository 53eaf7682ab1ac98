"""Keeps int4 and uint4 weights two to a byte, as the file has them, for the nodes that can read them so.

Those are GatherBlockQuantized, and a MatMul, Gemm or Gather of a DequantizeLinear in blocks. Any other reader gets
NumPy's form, which has a byte for each value.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..graph.expressions.tensors import set_aside
from ..graph.lowering import why_not_lowered
from ..graph.lowering.helpers import UNPACKED
from ..graph.lowering.microsoft.blocks import GATHER_OF_PAIRS, PRODUCT_BY_PAIRS, paired
from ..graph.model import Model, Node
from ..graph.partitioning.simplify import needed
from ..primitives import dtypes
from .package import onnx

PAIR_TYPES = {"int4": np.dtype("int8"), "uint4": np.dtype("uint8")}
_GATHER_OF_BLOCKS, _PRODUCT_OF_BLOCKS = "com.microsoft.GatherBlockQuantized", "com.microsoft.MatMulNBits"
_SAMPLE = 64
"""Scales that are tried first. Most that need float32 show it there."""


@dataclass(frozen=True, eq=False)
class Nibbles:
    """Stands for an array among a model's weights."""

    pairs: np.ndarray
    """Each byte has two neighbours along the last dim, the lower half first."""

    @property
    def dtype(self) -> dtypes.DType:
        """Not kept, or unpickling it would import ml_dtypes."""
        signed = self.pairs.dtype == PAIR_TYPES["int4"]
        return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4 if signed else onnx.TensorProto.UINT4)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.pairs.shape[:-1], 2 * self.pairs.shape[-1]

    @property
    def size(self) -> int:
        return 2 * self.pairs.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        halves = np.stack([self.pairs & 15, self.pairs >> 4 & 15], -1)
        return halves.view(self.dtype).reshape(self.shape)


def can_pair(dtype: dtypes.DType, shape: tuple[int, ...]) -> bool:
    return dtypes.name(dtype) in PAIR_TYPES and len(shape) > 1 and shape[-1] % 2 == 0 and min(shape) > 0


class _Rewriter:
    def __init__(self, model: Model) -> None:
        self.constants = dict(model.constants)
        self._makers = {name: node for node in model.nodes for name in node.outputs if not why_not_lowered(node)}

    def _maker(self, name: str, op: str) -> Node | None:
        return self._makers[name] if name in self._makers and self._makers[name].op == op else None

    def _weight(self, name: str) -> Any:
        """The constant that a value is, or that the importer has unpacked it from."""
        unpacking = self._maker(name, UNPACKED)
        return self.constants.get(unpacking.inputs[0] if unpacking else name)

    def _pairs(self, name: str) -> str | None:
        """Adds a constant with the bytes of that value, if it is a weight of 4 bits."""
        weight, own = self._weight(name), f"{name}\0pairs"
        if not isinstance(weight, Nibbles | np.ndarray) or not can_pair(weight.dtype, weight.shape):
            return None
        if own not in self.constants:
            dtype = PAIR_TYPES[dtypes.name(weight.dtype)]
            self.constants[own] = weight.pairs if isinstance(weight, Nibbles) else paired(weight.view(dtype))
        return own

    def _blocks(self, name: str) -> tuple[tuple[str, ...], tuple[int, ...], dict[str, int]] | None:
        """For the result of a valid DequantizeLinear in blocks: its inputs with pairs, its shape and attributes."""
        node = self._maker(name, "DequantizeLinear")
        if not node or node.attributes.get("output_dtype") or not (pairs := self._pairs(node.inputs[0])):
            return None
        shape, parts = self._weight(node.inputs[0]).shape, [self._weight(each) for each in node.inputs[1:] if each]
        axis, size = node.attributes.get("axis", 1), node.attributes.get("block_size", 0)
        if size < 1 or not -len(shape) <= axis < len(shape):
            return None
        axis %= len(shape)
        blocks = (*shape[:axis], -(-shape[axis] // size), *shape[axis + 1 :])
        if any(each is None or each.shape != blocks or each.size == 1 for each in parts):
            return None
        return (pairs, *node.inputs[1:], "")[:3], shape, {"block_axis": axis, "block_size": size}

    def _product(self, node: Node) -> Node:
        a, b, *addend = node.inputs
        attributes = dict(node.attributes)
        transposed = bool(attributes.pop("transB", 0))
        if (swap := self._maker(b, "Transpose")) and list(swap.attributes.get("perm", [1, 0])) == [1, 0]:
            b, transposed = swap.inputs[0], not transposed
        if not (found := self._blocks(b)):
            return node
        inputs, shape, blocks = found
        if len(shape) != 2 or blocks["block_axis"] != transposed or shape[transposed] % 8 or blocks["block_size"] % 8:
            return node  # no kernel takes it
        return replace(node, op=PRODUCT_BY_PAIRS, inputs=(a, *inputs, *addend), attributes=attributes | blocks)

    def with_narrow_scales(self, node: Node) -> Node:
        """Decoding waits on memory, and with blocks of 32, float32 scales are a fifth of what it reads. Those of a
        model that was trained in 16 bits are often 16-bit numbers, and then lose nothing as float16."""
        is_product = node.op in (_PRODUCT_OF_BLOCKS, PRODUCT_BY_PAIRS) and len(node.inputs) > 2
        scales = self.constants.get(node.inputs[2]) if is_product else None
        if not isinstance(scales, np.ndarray) or scales.dtype != dtypes.FLOAT32:
            return node
        with np.errstate(all="ignore"):
            if not all((part.astype(dtypes.FLOAT16) == part).all() for part in (scales.flat[:_SAMPLE], scales)):
                return node
        own = f"{node.inputs[2]}\0narrow"
        self.constants[own] = set_aside(scales.astype(dtypes.FLOAT16), [scales])
        return replace(node, inputs=(*node.inputs[:2], own, *node.inputs[3:]))

    def rewritten(self, node: Node) -> Node:
        if node.op not in ("MatMul", "Gemm", "Gather", _GATHER_OF_BLOCKS) or why_not_lowered(node):
            return node
        if node.op in ("MatMul", "Gemm"):
            return self._product(node)
        if node.op == "Gather" and (found := self._blocks(node.inputs[0])):
            inputs, attributes = (node.inputs[1], *found[0]), {**node.attributes, **found[2]}
            return replace(node, op=GATHER_OF_PAIRS, inputs=inputs, attributes=attributes)
        if node.op == _GATHER_OF_BLOCKS and (pairs := self._pairs(node.inputs[0])):
            return replace(node, inputs=(pairs, *node.inputs[1:]), attributes={**node.attributes, "in_pairs": True})
        return node


def with_pairs(model: Model) -> Model:
    """The model with the nodes that read pairs, and with no `Nibbles` left among its constants."""
    has_blocks = any(node.op in (UNPACKED, _PRODUCT_OF_BLOCKS) for node in model.nodes)
    if not has_blocks and Nibbles not in map(type, model.constants.values()):
        return model
    rewriter = _Rewriter(model)
    nodes = needed([rewriter.with_narrow_scales(rewriter.rewritten(node)) for node in model.nodes], model.outputs)
    read = {*model.outputs, *[name for node in nodes for name in node.reads]}
    return model._replace(nodes=nodes, constants=as_arrays({k: v for k, v in rewriter.constants.items() if k in read}))


def as_arrays(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(each) if type(each) is Nibbles else each for name, each in weights.items()}
