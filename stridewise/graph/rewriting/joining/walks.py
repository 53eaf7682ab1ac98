"""How a cluster's loops go over a tensor. Slices, transposes and dims of size 1 only change that, and cost nothing."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...._symbolic import same
from ....primitives.memory import Dims
from ...expressions.tensors import Tensor
from ...expressions.views import Span, long_sizes, reshape, sliced, transpose


class NestLoop(NamedTuple):
    """One of a cluster's axes. It is named by its size, so that clusters over the same shapes agree on their axes."""

    size: int
    ordinal: int
    """Among the loops of that size."""


class Walk(NamedTuple):
    """The index into one dim of a tensor: `start`, plus `step` times the loop's index if there is a loop."""

    loop: NestLoop | None = None
    start: int = 0
    step: int = 1


class Visit(NamedTuple):
    tensor: Tensor
    walks: tuple[Walk, ...]

    @property
    def loops(self) -> frozenset[NestLoop]:
        return frozenset([walk.loop for walk in self.walks if walk.loop])

    @property
    def is_whole(self) -> bool:
        """Whether it meets every element, in the order of the loops."""
        pairs = zip(self.walks, self.tensor.shape)
        return all([same((x.loop.size if x.loop else 1, x.start, x.step), (size, 0, 1)) for x, size in pairs])


class LoopNames:
    """Gives equal sizes one formula, so that loops can be keys."""

    def __init__(self) -> None:
        self._formulas: list[int] = []

    def new(
        self, size: int, taken: Collection[NestLoop | None], preferred: Collection[NestLoop] = ()
    ) -> NestLoop | None:
        """A loop of that size that is not `taken`. A size of 1 needs none."""
        if same(size, 1):
            return None
        if (equal := next((each for each in self._formulas if same(each, size)), None)) is None:
            self._formulas.append(equal := size)
        free = [
            each
            for each in (NestLoop(equal, ordinal) for ordinal in range(len(taken) + len(preferred) + 1))
            if each not in set(taken)
        ]
        return next((each for each in free if each in preferred), free[0])

    def whole(self, tensor: Tensor) -> Visit:
        loops: list[NestLoop | None] = []
        for size in tensor.shape:
            loops.append(self.new(size, loops))
        return Visit(tensor, tuple(map(Walk, loops)))


def of_operand(visit: Visit, operand: Tensor) -> Visit:
    """The visit to an operand that is broadcast to the visited tensor."""
    missing = visit.tensor.rank - operand.rank
    dims = zip(operand.shape, visit.tensor.shape[missing:], visit.walks[missing:])
    return Visit(operand, tuple([Walk() if same(size, 1) or size != whole else walk for size, whole, walk in dims]))


def _long_dims(shape: Dims) -> list[int]:
    return [dim for dim, size in enumerate(shape) if not same(size, 1)]


def is_seen_through(view: Tensor) -> bool:
    if view.op != "reshape":
        return view.op in ("slice", "transpose")
    return same(long_sizes(view.inputs[0].shape), long_sizes(view.shape))


def source_of(tensor: Tensor) -> Tensor:
    while is_seen_through(tensor):
        tensor = tensor.inputs[0]
    return tensor


def through_views(visit: Visit) -> Visit:
    """The visit to the tensor that the views before this one start from."""
    while is_seen_through(view := visit.tensor):
        source, walks = view.inputs[0], [Walk()] * view.inputs[0].rank
        if view.op == "slice":
            for dim, (walk, span) in enumerate(zip(visit.walks, view.params)):
                step = walk.step * span.step if walk.loop else 1
                walks[dim] = Walk(walk.loop, span.start + walk.start * span.step, step)
        else:
            dims = range(view.rank) if view.op == "transpose" else _long_dims(view.shape)
            for dim, there in zip(dims, view.params or _long_dims(source.shape)):
                walks[there] = visit.walks[dim]
        visit = Visit(source, tuple(walks))
    return visit


def on_loops(visit: Visit, loops: Sequence[NestLoop | None]) -> Tensor:
    """What the visit meets, as a view with a dim for each of `loops`."""
    spans = [Span(walk.start, walk.loop.size if walk.loop else 1, walk.step) for walk in visit.walks]
    return rearranged(sliced(visit.tensor, dict(enumerate(spans))), [walk.loop for walk in visit.walks], loops)


def rearranged(x: Tensor, have: Sequence[NestLoop | None], wanted: Sequence[NestLoop | None]) -> Tensor:
    """`x`, whose dims are the loops that it `have`s, with the `wanted` ones. The others' dims have size 1."""
    shared = set(filter(None, have)) & set(wanted)
    before, after = ([loop for loop in loops if loop in shared] for loops in (have, wanted))
    places = {loop: place for place, loop in enumerate(before)}
    if (order := [places[loop] for loop in after]) != sorted(order):
        x = transpose(reshape(x, [loop.size for loop in before if loop]), order)
    return reshape(x, [loop.size if loop and loop in shared else 1 for loop in wanted])
