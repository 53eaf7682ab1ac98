"""Basic indexing, and assignment as an expression for the whole array afterwards."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._symbolic import same, settled
from ..expressions.tensors import Tensor, by_numpy, of_sizes
from ..expressions.views import Span, concat, expand, reshape, sliced, transpose, whole_spans
from .registry import Gives, Varying, fixed, require, size_of, translates

_MOST_CUTS = 12
"""Of one read. Each piece is a step of its own, so with more it is better to put the whole array together."""


def span_of(key: slice, size: int) -> Span:
    """As `slice.indices`, for formulas. A size of 0 or 1 becomes a number, since those broadcast or have no work."""
    step = 1 if key.step is None else int(fixed(key.step))
    require(step, "the step is zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: int) -> int:
        if given is None:
            return default
        index = size_of(given)
        return max(index + size, low) if index < 0 else min(index, high)

    start, stop = (
        (bound(key.start, low), bound(key.stop, high)) if step > 0 else (bound(key.start, high), bound(key.stop, low))
    )
    count = ((stop - start if step > 0 else start - stop) + abs(step) - 1) // abs(step)
    if count > 1:
        return Span(settled(start), settled(count), step)
    return Span(settled(start), 1) if count > 0 else Span(0, 0)


def is_integer(key: Any) -> bool:
    kind = key._type() if isinstance(key, Varying) else type(key)
    return kind is not bool and issubclass(kind, int | np.integer)


def is_basic(key: Any) -> bool:
    """Whether indexing with it gives a view or one element."""
    if type(key) is slice:
        return all([each is None or is_integer(each) for each in (key.start, key.stop, key.step)])
    return all(map(is_basic, key)) if type(key) is tuple else key is None or key is ... or is_integer(key)


@translates("operator.getitem", Gives.VIEW)
def indexed(x: Tensor, key: Any) -> Tensor:
    require(is_basic(key), "it indexes with an array")
    keys = list(key) if type(key) is tuple else [key]
    at = next((place for place, each in enumerate(keys) if each is ...), len(keys))
    missing = x.rank - sum([each is not None and each is not ... for each in keys])
    require(missing >= 0, "there are too many indices")
    keys[at : at + 1] = [slice(None)] * missing
    spans, shape = list[Span](), []
    for each in keys:
        if each is None:
            shape.append(1)
        elif type(each) is slice:
            spans.append(span_of(each, x.shape[len(spans)]))
            shape.append(spans[-1].size)
        else:
            index, size = size_of(each), x.shape[len(spans)]
            require(-size <= index < size, "an index is out of bounds")
            spans.append(Span(index + size if index < 0 else index, 1))
    return reshape(sliced(x, dict(enumerate(spans))), shape)


def between(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    """As `x[start:stop]`, along that axis."""
    return indexed(x, (*[slice(None)] * axis, slice(start, stop)))


def _with(spans: Sequence[Span], dim: int, span: Span) -> list[Span]:
    return [*spans[:dim], span, *spans[dim + 1 :]]


def part_of(x: Tensor, spans: Sequence[Span]) -> Tensor:
    """As `sliced`, but it looks into earlier assignments, so that reading a part needs no copy of the whole."""
    return _part_of(x, spans, iter(range(_MOST_CUTS)))


def _part_of(x: Tensor, spans: Sequence[Span], cuts: Iterator[int]) -> Tensor:
    """It uses up one of `cuts` for each piece that it takes from a concatenation, unless it needs only one."""
    while not same(spans, whole_spans(x.shape)) and (inner := _looked_into(x, spans)):
        x, spans = inner
    if x.op == "expand" and not x.inputs[0].rank:
        return expand(x.inputs[0], [each.size for each in spans])
    # A row or a column is cheap to put together again. A stencil's wide slices had better share one copy.
    is_thin = any([same(span.size, 1) and not same(size, 1) for span, size in zip(spans, x.shape)])
    if x.op == "concat" and is_thin and spans[x.params].step == 1 and len(x.inputs) <= _MOST_CUTS:
        pieces = _overlaps(x.inputs, x.params, spans[x.params])
        if pieces and len(list(itertools.islice(cuts, len(pieces)))) == len(pieces):
            return concat([_part_of(part, _with(spans, x.params, span), cuts) for part, span in pieces], x.params)
    return sliced(x, dict(enumerate(spans)))


def _looked_into(x: Tensor, spans: Sequence[Span]) -> tuple[Tensor, Sequence[Span]] | None:
    """The input of `x` that holds all of that part, if one does, and where."""
    if x.op == "slice":
        return x.inputs[0], [Span(a.start + b.start * a.step, b.size, a.step * b.step) for a, b in zip(x.params, spans)]
    if x.op == "concat":
        start, size, step = spans[x.params]
        for part in x.inputs if step > 0 else ():
            if start >= 0 and start + (size - 1) * step < part.shape[x.params]:
                return part, _with(spans, x.params, Span(start, size, step))
            start -= part.shape[x.params]
    if x.op == "numpy" and x.params.function is _scattered:
        (old, new, starts), (steps,) = x.inputs, x.params.arguments
        written = list(map(Span, (starts.params if starts.value is None else starts.value).tolist(), new.shape, steps))
        if same(spans, written):
            return new, whole_spans(new.shape)
        if any([a.step % b.step == 0 and (a.start - b.start) % b.step != 0 for a, b in zip(spans, written)]):
            return old, spans  # it lies between the elements that were written
    return None


def _overlaps(parts: Sequence[Tensor], dim: int, span: Span) -> list[tuple[Tensor, Span]]:
    """Those of a concatenation's parts that hold some of a span without gaps, each with what it holds."""
    found, start, stop = [], span.start, span.start + span.size
    for part in parts:
        first, last = max(start, 0), min(stop, part.shape[dim])
        if first < last:
            found.append((part, Span(first, last - first)))
        start, stop = start - part.shape[dim], stop - part.shape[dim]
    return found


def _pieces(x: Tensor, dim: int, start: int, stop: int) -> list[Tensor]:
    """Tensors that make up that range of a dim."""
    pieces = _overlaps(x.inputs if x.op == "concat" and x.params == dim else [x], dim, Span(start, stop - start))
    return [part_of(part, _with(whole_spans(x.shape), dim, span)) for part, span in pieces]


def _scattered(x: np.ndarray, new: np.ndarray, starts: np.ndarray, steps: Sequence[int]) -> np.ndarray:
    changed = x.copy()
    changed[tuple([Span(*each).as_slice() for each in zip(starts.tolist(), new.shape, steps)])] = new
    return changed


def _replaced(x: Tensor, spans: Sequence[Span], new: Tensor, dim: int = 0) -> Tensor:
    """`x` with `new` in those spans, which are whole before `dim`."""
    if dim == x.rank:
        return new
    (start, size, step), whole = spans[dim], whole_spans(x.shape)
    if step < 0:
        start, new = start - size + 1, sliced(new, {dim: Span(size - 1, size, -1)})
    middle = _replaced(part_of(x, _with(whole, dim, Span(start, size))), spans, new, dim + 1)
    return concat([*_pieces(x, dim, 0, start), middle, *_pieces(x, dim, start + size, x.shape[dim])], dim)


def views_behind(view: Tensor) -> list[Tensor]:
    """The views that lead to `view` from a tensor without inputs, in that order."""
    chain = []
    while view.inputs:
        chain.append(view)
        (view,) = view.inputs
    return chain[::-1]


def seen_through(x: Tensor, views: Sequence[Tensor]) -> Tensor:
    """Applies to `x` what those views do to their source."""
    for view in views:
        if view.op in ("slice", "transpose"):
            x = (part_of if view.op == "slice" else transpose)(x, view.params)
        else:
            x = (reshape if view.op == "reshape" else expand)(x, view.shape)
    return x


def assigned(x: Tensor, views: Sequence[Tensor], new: Tensor) -> Tensor:
    """`x` after `new` has been written through those views of it, none of which may broadcast."""
    if not views:
        return new
    view = views[0]
    new = assigned(seen_through(x, [view]), views[1:], new)
    if view.op == "slice" and any([abs(each.step) > 1 for each in view.params]):
        starts, _, steps = zip(*view.params)
        return by_numpy(_scattered, (x, new, of_sizes(starts)), x.shape, x.dtype, steps)
    if view.op == "slice":
        return _replaced(x, view.params, new)
    return reshape(new, x.shape) if view.op == "reshape" else transpose(new, map(view.params.index, range(x.rank)))
