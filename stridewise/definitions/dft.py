"""The discrete Fourier transform of many lines. It has no public function: graphs call it for ONNX's DFT and STFT.

Its tensors are (batch, lines, elements, parts), with one part for real numbers and two for complex ones.
"""

from typing import NamedTuple

from .._symbolic import minimum
from ..primitives import dtypes
from ..primitives.attributes import FLAG, NATURAL, POSITIVE, Attribute
from ..primitives.definition import Definition, Operand, Outline, TensorParameter
from ..primitives.errors import ArgumentError
from ..primitives.layout import memory_order
from ..primitives.primitive import LogFields, Primitive
from ..primitives.problem import Problem
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts

_RANK = 4


class DftDetails(NamedTuple):
    """Also the attributes, in order."""

    length: int
    """Each line is cut to this, multiplied by the window if there is one, and padded to this with zeros."""
    bins: int
    """How many of the results are kept, from the first on."""
    hop: int
    """If not 0, `x` has one line, of which a frame starts every so many elements. The frames are the result's lines."""
    inverse: bool
    """Whether the exponent is positive, and the sums are divided by `length`."""
    real: bool
    """Whether only the real parts are kept."""
    nudged: bool
    """Whether an imaginary part of 0 becomes the least normal float32. Otherwise it is +0."""


def _result_shape(shape: tuple[int, ...], details: DftDetails) -> tuple[int, ...]:
    batch, lines, elements, count = shape
    if count not in (1, 2) or details.bins > details.length:
        raise ArgumentError(f"x of shape {shape} has no transform of length {details.length} with {details.bins} bins")
    if details.hop:
        if lines != 1 or elements < details.length:
            raise ArgumentError(f"x of shape {shape} is not one line with frames of {details.length}")
        lines = (elements - details.length) // details.hop + 1
    return batch, lines, details.bins, 1 if details.real else 2


def _rule(x: Operand, window: Operand | None, *attributes: int) -> Outline:
    details, dtype = DftDetails._make(attributes), x.desc.dtype
    if window and window.desc.shape != (minimum(details.length, x.desc.shape[2]),):
        raise ArgumentError(f"a window of shape {window.desc.shape} does not fit x of shape {x.desc.shape}")
    return Outline(
        [each.desc for each in (x, window) if each],
        _result_shape(x.desc.shape, details),
        order=None if details.hop else (*[dim for dim in memory_order(x.desc) if dim != _RANK - 1], _RANK - 1),
        dtype=dtype,
        accumulator=dtypes.widened(dtype),
        steps=[],
        details=details,
    )


def _log(problem: Problem) -> LogFields:
    auxiliary = " ".join([f"{name}:{value:d}" for name, value in problem.details._asdict().items()])
    return LogFields(parts.described(problem, whole=2), parts.shapes(problem.inputs[0]), auxiliary)


def _read(draft: Draft) -> None:
    (shape,) = draft.shapes(1)
    if len(shape) != _RANK:
        raise ArgumentError(f"dft needs a shape of rank {_RANK}, not {shape}")
    draft.values |= {
        each.name: each.parse(spelling.integer(draft.word(each.name)), each.name) for each in DFT.attributes
    }
    details = DftDetails(**draft.values)
    draft.definition, draft.out = DFT, draft.desc("dst", _result_shape(shape, details))
    draft.tensors = {"x": draft.desc("src", shape)}
    if "window" in draft.memories:
        draft.tensors["window"] = draft.desc("window", (min(details.length, shape[2]),))


DFT = Definition(
    "dft",
    Primitive("dft", log=_log, readers={"dft": _read}, propagation="undef", public=False),
    doc="",
    tensors=(
        TensorParameter("x", "src", range(_RANK, _RANK + 1), kinds="f"),
        TensorParameter("window", "window", range(1, 2), optional=True, kinds="f"),
    ),
    attributes=(
        Attribute("length", POSITIVE),
        Attribute("bins", POSITIVE),
        Attribute("hop", NATURAL, 0),
        *[Attribute(name, FLAG, False) for name in ("inverse", "real", "nudged")],
    ),
    rule=_rule,
)
