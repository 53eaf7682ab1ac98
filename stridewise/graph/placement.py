"""Turns expressions into steps on memory: chooses layouts, has the primitives dispatched, and adds copies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..dispatch.executable import Executable, check_allocatable
from ..dispatch.execution import create
from ..dispatch.settings import Settings
from ..primitives import memory
from ..primitives.definition import Operand
from ..primitives.eltwise import REORDER
from ..primitives.layout import zero_stride_dim
from ..primitives.memory import MemoryDesc
from ..primitives.tensors import Constant
from .calls import Primitive, asked_layout
from .model import blame, blaming
from .places import ARENA, FIRST_ARRAY, Place, new_place, pack
from .tensors import Routine, Tensor, in_order
from .views import VIEWS

_COPY = Primitive(REORDER, (None, None), (True,))
_CONVS = "conv", "conv_transpose"
_BROADCAST = Routine(np.asarray, ())
_SHORTEST_RUN = 16
"""Neighbouring elements that make it worth writing a part of a concatenation in its place."""


class Step(NamedTuple):
    work: Executable | Routine
    operands: list[Place | Constant]
    out: Place
    tensor: Tensor
    """What it makes, or makes a part or a copy of."""


def culprit(tensor: Tensor) -> str:
    return " + ".join(map(str, tensor.nodes or ())) or "an output"


def _primitive_of(tensor: Tensor) -> str | None:
    return tensor.params.definition.primitive if type(tensor.params) is Primitive else None


class Placement:
    def __init__(self, inputs: dict[Tensor, MemoryDesc], results: Sequence[Tensor], settings: Settings) -> None:
        """Each result gets a base of its own, in C order unless another was asked for."""
        self.steps: list[Step] = []
        self._settings = settings
        self._places = {x: new_place(desc, FIRST_ARRAY + index) for index, (x, desc) in enumerate(inputs.items())}
        self._wanted: dict[Tensor, Place] = {}
        """Where a reader would otherwise have to copy a tensor to."""
        self._channels_last: set[Tensor] = set()
        ordered = in_order(results)
        for tensor in ordered:
            self._follow_convs(tensor)
        first = FIRST_ARRAY + len(inputs)
        self.outputs = [
            new_place(asked_layout(x) or memory.dense(x.shape, x.dtype), first + index)
            for index, x in enumerate(results)
        ]
        for result, place in zip(results, self.outputs):
            with blaming(culprit(result)):
                check_allocatable(place.desc)
            self._want(result, place)
        for tensor in reversed(ordered):
            self._anticipate(tensor)
        for tensor in ordered:
            try:
                self._places[tensor] = self._compute(tensor)
            except Exception as error:
                raise blame(culprit(tensor), error) from error
        for result, place in zip(results, self.outputs):
            self._copy(result, place, result)
        self.arena_size = self._pack()

    def _follow_convs(self, tensor: Tensor) -> None:
        """A conv's result is channels-last, and so is what is made of that element by element or piece by piece."""
        if _primitive_of(tensor) in _CONVS and tensor.inputs[0].op == "reshape":  # in case that must be a copy
            self._channels_last.add(tensor.inputs[0])
        inherits = tensor.op not in ("reshape", "transpose") and _primitive_of(tensor) not in ("matmul", "attention")
        if _primitive_of(tensor) in _CONVS or (
            inherits and any(each in self._channels_last and each.rank == tensor.rank for each in tensor.inputs)
        ):
            self._channels_last.add(tensor)

    def _usual_place(self, tensor: Tensor) -> Place:
        order = (0, *range(2, tensor.rank), 1) if tensor in self._channels_last else None
        desc = memory.dense(tensor.shape, tensor.dtype, order)
        check_allocatable(desc)
        return new_place(desc)

    def _want(self, tensor: Tensor, place: Place | None) -> None:
        while place and tensor.op in ("reshape", "transpose"):
            tensor, place = tensor.inputs[0], place.before(tensor)
        if place and tensor.inputs and tensor.op not in VIEWS and asked_layout(tensor) in (None, place.desc):
            self._wanted.setdefault(tensor, place)

    def _anticipate(self, tensor: Tensor) -> None:
        if tensor.op == "concat":
            whole = self._wanted.get(tensor) or self._wanted.setdefault(tensor, self._usual_place(tensor))
            for part, place in zip(tensor.inputs, self._parts(tensor, whole)):
                if any(stride == 1 and size >= _SHORTEST_RUN for size, stride in zip(part.shape, place.desc.strides)):
                    self._want(part, place)
        elif tensor.op == "reshape" and (moved := tensor.inputs[0]).op == "transpose":
            merges_heads = _primitive_of(moved.inputs[0]) in ("matmul", "attention")
            if merges_heads and moved.params[-1] == moved.rank - 1:
                self._want(moved, self._usual_place(moved))

    @staticmethod
    def _parts(concat: Tensor, whole: Place) -> list[Place]:
        places, start, ranges = [], 0, list(map(range, concat.shape))
        for part in concat.inputs:
            ranges[concat.params] = range(start, start := start + part.shape[concat.params])
            places.append(whole.sliced(ranges))
        return places

    def _compute(self, tensor: Tensor) -> Place:
        if tensor.op in VIEWS:
            source = tensor.inputs[0]
            place = self._places[source].viewed(tensor)
            if place is None:
                copy = self._usual_place(tensor).before(tensor) or new_place(memory.dense(source.shape, source.dtype))
                self._copy(source, copy, tensor)
                place = copy.viewed(tensor)
            assert place is not None
            return place
        out = self._wanted.get(tensor)
        if type(tensor.params) is Primitive:
            if out is None and _primitive_of(tensor) in _CONVS:
                out = self._usual_place(tensor)
            return self._dispatch(tensor.params, [self._readable(each) for each in tensor.inputs], out, tensor)
        out = out or self._usual_place(tensor)
        if tensor.op == "concat":
            for part, place in zip(tensor.inputs, self._parts(tensor, out)):
                self._copy(part, place, tensor)
        elif tensor.op == "pad":
            self._pad(tensor, out)
        else:
            self._add(Step(tensor.params, [self._source(each) for each in tensor.inputs], out, tensor))
        return out

    def _pad(self, tensor: Tensor, out: Place) -> None:
        (x, fill), ranges = tensor.inputs, list(map(range, tensor.shape))
        for dim, (before, after) in enumerate(tensor.params):
            size = tensor.shape[dim]
            for ranges[dim] in (range(before), range(size - after, size)):
                self._add(Step(_BROADCAST, [self._source(fill)], out.sliced(ranges), tensor))
            ranges[dim] = range(before, size - after)
        self._copy(x, out.sliced(ranges), tensor)

    def _source(self, tensor: Tensor) -> Place | Constant:
        return self._places[tensor] if tensor.value is None else tensor.constant

    def _readable(self, tensor: Tensor) -> Place | Constant:
        """Kernels decline zero strides."""
        source = self._source(tensor)
        if isinstance(source, Place) and zero_stride_dim(source.desc) is not None:
            source = self._usual_place(tensor)
            self._copy(tensor, source, tensor)
            self._places[tensor] = source
        return source

    def _copy(self, tensor: Tensor, out: Place, purpose: Tensor) -> None:
        source = self._source(tensor)
        if source == out:
            return
        if isinstance(source, Place) and zero_stride_dim(source.desc) is not None:
            self._add(Step(_BROADCAST, [source], out, purpose))
        else:
            self._dispatch(_COPY, [source], out, purpose)

    def _dispatch(
        self, primitive: Primitive, operands: list[Place | Constant], out: Place | None, tensor: Tensor
    ) -> Place:
        described = [
            Operand(each.desc) if isinstance(each, Place) else Operand(memory.of_expressible(each._array), True)
            for each in operands
        ]
        executable = create(primitive.signature(described, out and out.desc), self._settings)
        out = out or new_place(executable.result)
        self._add(Step(executable, operands, out, tensor))
        return out

    def _add(self, step: Step) -> None:
        if 0 not in step.out.desc.shape:
            self.steps.append(step)

    def _pack(self) -> int:
        buffers = []
        for index, step in enumerate(self.steps):
            for place in (*step.operands, step.out):
                if isinstance(place, Place) and (buffer := place.buffer).base == ARENA:
                    if buffer.first < 0:
                        buffer.first = index
                        buffers.append(buffer)
                    buffer.last = index
        size = pack(buffers)
        check_allocatable(memory.dense((size,), np.dtype("uint8")))
        return size
