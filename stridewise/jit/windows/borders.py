"""Padding that repeats the image: a staged axis is cut into pieces, each of which is a plain copy from the image.

The places on the image are one piece, and each of the others is a piece of its own. So all take the same kernel, with
the same steps. For 5 inputs and "reflect":

    position   -2 | -1 | 0 1 2 3 4 | 5 | 6
    input       2 |  1 | 0 1 2 3 4 | 3 | 2
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..codegen.builder import Builder
from ..codegen.values import Value
from ..isa import BASELINE, Isa
from ..schedule import WORD, Block, Expr, Schedule, register
from .axis import Axis


class BorderPiece(NamedTuple):
    place: Expr
    input: Expr
    size: Expr
    pieces: Expr
    """How many the axis has."""


class LocateArguments(NamedTuple):
    origin: Expr
    """The position of the first of `places`, which are `step` positions apart."""
    step: int
    places: Expr
    inputs: int
    piece: Expr
    register: int


class Locate(NamedTuple):
    """Leaves a `BorderPiece` in the plan's registers."""

    padding_mode: str
    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(LocateArguments)
        step, index = args.step, args.piece
        first, stop = [
            ((gap.at_least(0) + step - 1) // step).at_most(args.places)
            for gap in (-args.origin, args.inputs - args.origin)
        ]
        further = (stop - first - 1).at_least(0)  # the places on the image, after the first
        place = (index > first).choose(index + further, index)
        piece = k.record(BorderPiece, k.parameters[1] + args.register * WORD)
        piece.place, piece.input = place, self._input_at(args.origin + place * step, args.inputs)
        piece.size, piece.pieces = index.equals(first).choose(further + 1, 1), args.places - further
        return k.finish()

    def _input_at(self, position: Value, inputs: Value) -> Value:
        if self.padding_mode == "replicate":
            return position.at_least(0).at_most(inputs - 1)
        period = inputs if self.padding_mode == "circular" else (2 * inputs - 2).at_least(1)
        phase = (position < 0).choose(period - 1 - (-1 - position) % period, position % period)
        return (phase < inputs).choose(phase, period - phase)


@contextmanager
def border_pieces(schedule: Schedule, axis: Axis, *, origin: Expr, step: int, places: Block) -> Iterator[BorderPiece]:
    """A loop of the plan over the pieces of one axis."""
    at, kernel = schedule.locals(len(BorderPiece._fields)), Locate(axis.padding_mode)
    piece = BorderPiece(*[register(at + index) for index in range(len(BorderPiece._fields))])
    arguments = LocateArguments(origin=origin, step=step, places=places.size, inputs=axis.inputs, piece=0, register=at)
    schedule.call(kernel, arguments)
    with schedule.loop(places._replace(size=piece.pieces), 1) as which:
        schedule.call(kernel, arguments._replace(piece=which.start))
        yield piece
