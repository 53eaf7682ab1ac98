"""Turns expressions into steps on memory: chooses layouts, describes the calls, and adds copies."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..._symbolic import possibly, same, typical
from ...definitions.fused import FUSED
from ...definitions.reorder import REORDER
from ...dispatch.executable import check_allocatable
from ...jit.schedule import WORD
from ...primitives import memory
from ...primitives.definition import Operand
from ...primitives.formulate import Signature
from ...primitives.layout import order_like, zero_stride_dim
from ...primitives.memory import MemoryDesc
from ...primitives.primitive import GraphLayout, InPlace
from ...primitives.tensors import Constant
from ..expressions.calls import Recipe, asked_layout, result_of
from ..expressions.tensors import Routine, Tensor, in_order
from ..expressions.turns import Turns, hoist
from ..expressions.views import VIEWS, Span, behind_views, whole_spans
from ..model import blame, blaming
from .places import ARENA, FIRST_ARRAY, FRAME, Buffer, Place, new_place, pack, place_of_weight
from .write_backs import direct_write_backs

_COPY = Recipe(REORDER, (None, None), (True,))
_JOINS = "concat", "repeated"
"""The operations whose result is assembled from parts."""
_BROADCAST = Recipe(FUSED, (), (True,))
"""A copy of a source that is smaller than its target."""
_SHORTEST_RUN = 16
"""A part of a concatenation is computed straight into its slice if that has this many contiguous elements."""


class PlacedStep(NamedTuple):
    work: Signature | Routine
    operands: list[Place | Constant]
    out: Place
    tensor: Tensor
    """The tensor that this step computes, or copies data for."""
    repeats: tuple[int, int] | None = None
    """On the last step of a loop: the index of the loop's first step, and the number of turns."""


def culprit(tensor: Tensor) -> str:
    """The nodes to name in an error about this tensor."""
    return " + ".join(map(str, tensor.nodes or ())) or "an output"


def _is_at(place: Place, other: Place) -> bool:
    mine, others = [(each.offset, each.turn_step, each.desc.shape, each.desc.steps) for each in (place, other)]
    return same(mine, others)


def _prefers(tensor: Tensor, layout: GraphLayout) -> bool:
    """Whether it is the result of a primitive whose `graph_layout` is `layout`."""
    return type(tensor.params) is Recipe and tensor.params.definition.primitive.graph_layout is layout


class Placement:
    """A partition's `steps`, the places of its `outputs`, and its `arena_size`.

    A backward sweep notes where readers want each tensor, so that it can be computed there without a copy. A forward
    sweep then places each tensor and adds its steps.
    """

    def __init__(self, inputs: dict[Tensor, MemoryDesc], results: Sequence[Tensor], free: Collection[int] = ()) -> None:
        """Each result gets an array of its own, in C order unless it is a reorder to a named layout.

        Those whose indices are in `free` are laid out as intermediate tensors are.
        """
        self.steps: list[PlacedStep] = []
        self._places = {x: new_place(desc, FIRST_ARRAY + index) for index, (x, desc) in enumerate(inputs.items())}
        self._inputs = {each.buffer for each in self._places.values()}
        self._wanted: dict[Tensor, Place] = {}
        """Where to compute a tensor so that its reader need not copy it, such as a slice of a concatenation."""
        self._channels_last: set[Tensor] = set()
        hoist(results)
        ordered = in_order(results)
        self._further: dict[Tensor, list[Tensor]] = defaultdict(list)
        """The further results of each call that has several."""
        for tensor in ordered:
            self._follow_convs(tensor)
            if tensor.op == "further":
                self._further[tensor.inputs[0]].append(tensor)
        first = FIRST_ARRAY + len(inputs)
        self.outputs = [
            new_place(
                asked_layout(x) or (self._usual_layout(x) if i in free else memory.dense(x.shape, x.dtype)), first + i
            )
            for i, x in enumerate(results)
        ]
        for result, place in zip(results, self.outputs):
            with blaming(culprit(result)):
                check_allocatable(place.desc)
            self._want(result, place)
        for change in direct_write_backs(ordered, results):
            self._want(change.inputs[1], self._places[change.inputs[0]].sliced(change.params))
        for tensor in reversed(ordered):
            self._anticipate(tensor)
        first_steps: dict[Turns, int] = {}
        for tensor in ordered:
            if tensor.op == "in_turn":
                first_steps.setdefault(tensor.params, len(self.steps))
            try:
                self._places[tensor] = self._compute(tensor)
            except Exception as error:
                raise blame(culprit(tensor), error) from error
            if tensor.op == "repeated" and len(self.steps) > (start := first_steps[tensor.params]):
                self.steps[-1] = self.steps[-1]._replace(repeats=(start, tensor.params.count))
        for result, place in zip(results, self.outputs):
            self._copy(result, place, result)
        self._write_back([each for each in ordered if each.op == "write_back"])
        self.arena_size = self._pack()

    def _write_back(self, changes: list[Tensor]) -> None:
        changed = {each.inputs[0] for each in changes}
        for change in changes:
            if behind_views(new := change.inputs[1]) in changed:  # as in a swap, it would be changed before it is read
                self._copy(new, place := self._usual_place(new), change)
                self._places[new] = place
        for change in changes:
            self._copy(change.inputs[1], self._places[change].sliced(change.params), change)

    def _follow_convs(self, tensor: Tensor) -> None:
        """Marks a conv's result as channels-last. Readers of the same rank inherit that, unless they reorder dims."""
        if _prefers(tensor, GraphLayout.CHANNELS_LAST) and tensor.inputs[0].op == "reshape":
            self._channels_last.add(tensor.inputs[0])  # if the reshape needs a copy, make that suit the conv
        inherits = tensor.op not in ("reshape", "transpose") and not _prefers(tensor, GraphLayout.ROWS)
        if _prefers(tensor, GraphLayout.CHANNELS_LAST) or (
            inherits and any(each in self._channels_last and each.rank == tensor.rank for each in tensor.inputs)
        ):
            self._channels_last.add(tensor)

    def _usual_layout(self, tensor: Tensor) -> MemoryDesc:
        order = (0, *range(2, tensor.rank), 1) if tensor in self._channels_last else None
        return memory.dense(tensor.shape, tensor.dtype, order)

    def _usual_place(self, tensor: Tensor) -> Place:
        """A new buffer in the arena, channels-last or in C order."""
        check_allocatable(desc := self._usual_layout(tensor))
        return new_place(desc)

    def _want(self, tensor: Tensor, place: Place | None) -> None:
        """Asks for `tensor` to be computed at `place`, looking through reshapes and transposes. The first wish wins."""
        while place and tensor.op in ("reshape", "transpose"):
            tensor, place = tensor.inputs[0], place.before(tensor)
        if place and tensor.inputs and tensor.op not in VIEWS and asked_layout(tensor) in (None, place.desc):
            self._wanted.setdefault(tensor, place)

    def _anticipate(self, tensor: Tensor) -> None:
        """Notes where `tensor` wants its inputs."""
        if tensor.op in _JOINS:
            whole = self._wanted.get(tensor) or self._wanted.setdefault(tensor, self._usual_place(tensor))
            for part, place in self._parts(tensor, whole):
                runs = [typical(size) for size, stride in zip(part.shape, place.desc.strides) if same(stride, 1)]
                if max(runs, default=0) >= _SHORTEST_RUN:
                    self._want(part, place)
        elif tensor.op == "overwrite":
            self._want(tensor.inputs[1], self._places[tensor.inputs[0]].sliced(tensor.params))
        elif tensor.op == "reshape" and (moved := tensor.inputs[0]).op == "transpose":
            # Attention's heads are merged by a transpose and a reshape. Computed in that order, they need no copy.
            merges_heads = _prefers(moved.inputs[0], GraphLayout.ROWS)
            if merges_heads and moved.params[-1] == moved.rank - 1:
                self._want(moved, self._usual_place(moved))

    @staticmethod
    def _parts(joined: Tensor, whole: Place) -> list[tuple[Tensor, Place]]:
        """Each input of one of `_JOINS`, with its slice of the result."""
        last = joined.inputs[-1]
        if joined.op == "repeated":
            return [(last, whole.in_turn(last.shape[0]))]
        places, start, spans = [], 0, whole_spans(joined.shape)
        for part in joined.inputs:
            spans[joined.params] = Span(start, part.shape[joined.params])
            places.append((part, whole.sliced(spans)))
            start += part.shape[joined.params]
        return places

    def _compute(self, tensor: Tensor) -> Place:
        """Adds the steps that compute `tensor`, and returns where it then is."""
        if tensor.op in VIEWS:
            source = tensor.inputs[0]
            place = self._place(source).viewed(tensor)
            if place is None:  # a reshape that needs a copy
                place = self._usual_place(tensor)
                if (copy := place.before(tensor)) is None:
                    place = new_place(memory.dense(tensor.shape, tensor.dtype))
                    copy = place._replace(desc=memory.dense(source.shape, source.dtype))
                self._copy(source, copy, tensor)
            return place
        if tensor.op == "overwrite":
            whole, new = self._place(tensor.inputs[0]), tensor.inputs[1]
            self._copy(new, whole.sliced(tensor.params), tensor)
            return whole
        if tensor.op in ("further", "write_back"):
            return self._places[tensor if tensor.op == "further" else tensor.inputs[0]]
        if type(tensor.params) is Recipe:
            return self._call(tensor)
        out = self._wanted.get(tensor) or self._usual_place(tensor)
        if tensor.op in _JOINS:
            for part, place in self._parts(tensor, out):
                self._copy(part, place, tensor)
        elif tensor.op == "pad":
            self._pad(tensor, out)
        else:
            self._add(PlacedStep(tensor.params, [self._source(each) for each in tensor.inputs], out=out, tensor=tensor))
        return out

    def _call(self, tensor: Tensor) -> Place:
        """Unless a reader wants it elsewhere, each further result is laid out like an input."""
        operands = [self._readable(each) for each in tensor.inputs]
        read = [each for each in operands if isinstance(each, Place)]
        further = sorted(self._further.get(tensor, ()), key=lambda each: each.params)
        works_in_place = tensor.params.definition.primitive.in_place is InPlace.ANY
        works_in_place = works_in_place and all([same(each.shape, tensor.shape) for each in further])

        def wanted(result: Tensor) -> Place | None:
            """Not over an input that the call is still to read."""
            place = self._wanted.get(result)
            under = [each for each in read if place and each.buffer is place.buffer and place.buffer in self._inputs]
            return place if place and all([works_in_place and _is_at(each, place) for each in under]) else None

        for each in further:
            order = order_like(each.shape, *[x.desc for x in read])
            self._places[each] = wanted(each) or new_place(memory.dense(each.shape, each.dtype, order))
        out = wanted(tensor) or (self._usual_place(tensor) if _prefers(tensor, GraphLayout.CHANNELS_LAST) else None)
        out = self._dispatch(tensor.params, operands + [self._places[x] for x in further], out=out, tensor=tensor)
        assert out.desc.dtype == tensor.dtype, "a rewrite has changed a type"
        return out

    def _pad(self, tensor: Tensor, out: Place) -> None:
        """Fills the two borders of each dim in turn, and then copies the input into the middle."""
        (x, fill), spans = tensor.inputs, whole_spans(tensor.shape)
        for dim, (before, after) in enumerate(tensor.params):
            size = tensor.shape[dim]
            for spans[dim] in (Span(0, before), Span(size - after, after)):
                self._fill(out.sliced(spans), self._place(fill).expanded(tensor.shape), tensor)
            spans[dim] = Span(before, x.shape[dim])
        self._copy(x, out.sliced(spans), tensor)

    def _place(self, tensor: Tensor) -> Place:
        if tensor not in self._places:
            desc = memory.dense(tensor.shape, tensor.dtype)
            if tensor.value is not None:  # a constant that is read through a view whose size or start varies
                self._places[tensor] = place_of_weight(tensor.value)
            else:  # a "sizes" tensor: each element is in the low bytes of one 64-bit word of the frame
                spread = [stride * WORD // tensor.dtype.itemsize for stride in desc.strides]
                place = Place(Buffer(0, FRAME, list(tensor.params.flat)), 0, desc)
                self._places[tensor] = place.with_strides(tensor.shape, spread)
        return self._places[tensor]

    def _source(self, tensor: Tensor) -> Place | Constant:
        return self._place(tensor) if tensor.value is None else tensor.constant

    def _readable(self, tensor: Tensor) -> Place | Constant:
        """As `_source`, but a broadcast tensor is first copied, since kernels decline zero strides."""
        source = self._source(tensor)
        if isinstance(source, Place) and zero_stride_dim(source.desc) is not None:
            source = self._usual_place(tensor)
            self._copy(tensor, source, tensor)
            self._places[tensor] = source
        return source

    def _copy(self, tensor: Tensor, out: Place, purpose: Tensor) -> None:
        """Copies `tensor` to `out`, unless it is there already. Reports list the copy under `purpose`."""
        source = self._source(tensor)
        if isinstance(source, Place) and source.buffer is out.buffer and _is_at(source, out):
            return
        if isinstance(source, Place) and zero_stride_dim(source.desc) is not None:
            self._fill(out, source, purpose)
        else:
            self._dispatch(_COPY, [source], out=out, tensor=purpose)

    def _fill(self, out: Place, source: Place, purpose: Tensor) -> None:
        """Copies a source with zero strides. Kernels decline those, so it is given dims of size 1 in their place."""
        shape = tuple([1 if same(stride, 0) else size for size, stride in zip(source.desc.shape, source.desc.strides)])
        self._dispatch(_BROADCAST, [source.with_strides(shape, source.desc.strides)], out=out, tensor=purpose)

    def _dispatch(self, recipe: Recipe, operands: list[Place | Constant], out: Place | None, tensor: Tensor) -> Place:
        """Adds a call of a primitive. Without `out`, the result gets a new buffer in the primitive's own layout."""
        described = [
            Operand(each.desc) if isinstance(each, Place) else Operand(memory.of_expressible(each._array), True)
            for each in operands
        ]
        out = out or new_place(result_of(recipe.signature(described)))
        check_allocatable(out.desc)
        self._add(PlacedStep(recipe.signature(described, out.desc), operands, out=out, tensor=tensor))
        return out

    def _add(self, step: PlacedStep) -> None:
        if 0 not in step.out.desc.shape:
            self.steps.append(step)

    def _keep_through_turns(self, first: int, last: int) -> None:
        """Keeps alive through a whole loop the buffers that were written before it, or that its turns step through."""
        for step in self.steps[first : last + 1]:
            for place in (*step.operands, step.out):
                if isinstance(place, Place) and (place.buffer.first < first or possibly(place.turn_step != 0)):
                    place.buffer.first, place.buffer.last = min(place.buffer.first, first), last

    def _pack(self) -> int:
        """Finds each buffer's first and last step, and packs the arena. Returns its size."""
        buffers = []
        for index, step in enumerate(self.steps):
            for place in (*step.operands, step.out):
                if isinstance(place, Place) and (buffer := place.buffer).base == ARENA:
                    if buffer.first < 0:
                        buffer.first = index
                        buffers.append(buffer)
                    buffer.last = index
            if step.repeats:
                self._keep_through_turns(step.repeats[0], index)
        size = pack(buffers)
        check_allocatable(memory.dense((size,), np.dtype("uint8")))
        return size
